"""What a run's warnings add to a verdict."""

from collections.abc import Sequence

from askagain.render.summary import Caveat
from askagain.schema.report import Report, RunWarning

SIMULATED = "Simulated: these figures come from askagain's simulator, not from a real model."
BURST = (
    "Burst mode sends a prompt's copies together. It is a different experiment from a sweep, and"
    " the rates are not comparable."
)

_GRAVE = ("leak", "digest_mismatch", "partial_run")
_NAMES_A_CAUSE = ("prompt_tokens_differ", "penalty_differs")
# Any other warning may quote a server or name a prompt.
_IN_OUR_OWN_WORDS = (
    *_NAMES_A_CAUSE,
    *"digest_mismatch model_not_listed empty_responses no_outcome same_answer_everywhere".split(),
    *"first_response_differs mostly_censored low_concurrency client_bottleneck queued".split(),
    *"cache_not_bypassed false_answers no_load rows_differ changed_during_run".split(),
)
_TOPICS = {
    "unscorable": "failed requests",
    "replayed": "a response cache",
    "partial_run": "a run that did not finish",
    "parameter_dropped": "a parameter that was left out",
    "backends": "several backends",
    "resent": "requests that were sent again",
}


def caveats_of(warnings: Sequence[RunWarning], own: Sequence[Caveat] = ()) -> list[Caveat]:
    """The gravest first. A feature's `own` follow the warnings that bear on the verdict."""
    # The range beside a rate says how few the prompts were.
    shown = [each for each in warnings if each.code != "few_prompts"]
    shown.sort(key=lambda each: (each.code not in _GRAVE, each.code not in _NAMES_A_CAUSE))
    weighty = [w for w in shown if w.blocks or w.doubt or w.code in (*_GRAVE, *_NAMES_A_CAUSE)]
    others = [each for each in shown if each not in weighty]
    return [*map(_caveat, weighty), *own, *map(_caveat, others)]


def doubts_of(warnings: Sequence[RunWarning]) -> str:
    """The sentence that a verdict must end with, if any."""
    doubts = dict.fromkeys(each.doubt for each in warnings if each.doubt)
    return f" But {' and '.join(doubts)}: see the warnings." if doubts else ""


def is_blind(warnings: Sequence[RunWarning]) -> bool:
    """Agreement is then no evidence."""
    return any(each.blocks == "gates" for each in warnings)


def labels_of(report: Report) -> dict[str, str | None]:
    """Each with the note that explains it."""
    labels: dict[str, str | None] = {"Simulated": SIMULATED} if report.simulated else {}
    if any(warning.code == "partial_run" for warning in report.warnings):
        labels["Partial run"] = None
    other = report.comparison.conditions.get("mode") if report.comparison else None
    if other == "burst" or any(arm.mode == "burst" and arm.k != 1 for arm in report.arms.values()):
        labels["Burst mode"] = BURST
    return labels


def _caveat(warning: RunWarning) -> Caveat:
    topic = _TOPICS.get(warning.code, warning.code.replace("_", " "))
    return Caveat(
        "Warning",
        warning.summary or warning.evidence,
        warning.remedy,
        unquoted="" if warning.code in _IN_OUR_OWN_WORDS else f"The report warns of {topic}.",
        is_grave=warning.code in _GRAVE,
    )
