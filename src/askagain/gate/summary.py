"""Build the summaries that `pin` and `check` show to the user.

A gate is one test within a check, and a baseline holds the pinned answers.
"""

from collections.abc import Iterator, Sequence

from askagain.comparison.summary import change_example, distance_figures, gap_chart
from askagain.dialects import dialect_named
from askagain.difference.size_words import floor_sentence
from askagain.evaluations.summary import flip_rows, items_check
from askagain.render.blocks import Block, Paragraph
from askagain.render.summary import MINOR, Caveat, Check, Section, Step, Summary, TestCase
from askagain.schema.baseline import Baseline, CheckResult, Gate, GateStatus, PinSummary
from askagain.schema.formatting import counted, listed, p_text
from askagain.wording.commands import path_word
from askagain.wording.conditions import coverage_sentence, server_title
from askagain.wording.plan import spent_text
from askagain.wording.sections import caveats_of
from askagain.wording.tables import table_of
from askagain.wording.terms import TERMS

_VERDICTS: dict[GateStatus, str] = {
    "pass": "Passed",
    "fail": "Failed",
    "inconclusive": "Inconclusive",
    "unusable": "Unusable",
}
_MARKS: dict[GateStatus, str] = {"pass": "✓", "fail": "✗", "inconclusive": "?", "unusable": "!"}
# An inconclusive gate is an error, because CI systems show a skip as green.
_FAULTS = {"fail": "failure", "inconclusive": "error", "unusable": "error"}
_NOT_FIXED_BY_PINNING = ("max_rate", "collapsed", "corruption", "leak")
"""Gates whose failure no new pin should accept."""
_TITLES = {"changed": "Answers", "max_rate": "Rate", "noisier": "Noise", "exact": "Exact match"}
_CACHED = Caveat(
    "Warning",
    "The engine's prompt cache was in use, so a restart alone may change some answers, and a check"
    " cannot then decide.",
    "“askagain pin --base-url” avoids that.",
)


def summary_of_a_check(result: CheckResult, pin_again: Sequence[str] = ()) -> Summary:
    """Summarise a check. `pin_again` holds the words of the command that would accept a change."""
    gates, distance = result.gates, result.distance
    deciding = next(gate for gate in gates if gate.status == result.status)
    checks = [_check(gate) for gate in gates if gate is not deciding]
    checks += [Check(MINOR, "Spent", spent_text(result.spent))] if result.spent else []
    drop = result.score if any(gate.name == "score" for gate in gates) else None
    checks += [items_check(drop)] if drop else []
    changes = [] if drop else result.changes
    coded = {warning.coded for warning in result.warnings}
    notes = [Caveat("Note", note, mark=MINOR) for note in result.notes if note not in coded]
    has_changed = any(
        gate.status == "fail" and gate.name not in _NOT_FIXED_BY_PINNING for gate in gates
    )
    may_be_meant = (
        pin_again and has_changed and all(gate.status != "inconclusive" for gate in gates)
    )
    return Summary(
        verdict=_verdict(result, deciding)
        + _new_name(result, deciding)
        + _lengths_covered(result, deciding),
        labels=["Simulated"] if result.simulated else [],
        caveats=caveats_of(result.warnings, notes),
        steps=[Step("If that is meant", words=pin_again)] if may_be_meant else [],
        chart=gap_chart({"this server": distance}, "the baseline") if distance else None,
        checks=checks,
        table=table_of(flip_rows(drop, "was → now")) if drop else None,
        examples=[change_example(change, ("was", "now")) for change in changes],
        sections=[
            Section(
                f"Gates, under the condition {result.arm}, by {result.level}", list(_gates(result))
            )
        ],
        terms=TERMS,
        tests=[_test(result, gate) for gate in gates],
    )


def _verdict(result: CheckResult, gate: Gate) -> str:
    """State the check's status, with the message of the gate that decided it."""
    head, changed, distance = _VERDICTS[result.status], len(result.changes), result.distance
    if gate.name == "changed" and distance and 0 < changed <= distance.changed:
        count = f"{changed:,} of {counted(distance.answered, 'prompt')}"
        return f"{head}: the answer changed on {count}. {gate.message}"
    if result.status == "pass" and changed and not gate.prompts:
        return f"{head}. {gate.message} But {counted(changed, 'prompt')} got no pinned answer."
    return f"{head}. {gate.message}"


def _new_name(result: CheckResult, gate: Gate) -> str:
    """Say that the replies name another model, unless the deciding gate has said so."""
    if result.renamed is None or gate.name == "model":
        return ""
    return " The model is now {1}, and was {0} when pinned.".format(*result.renamed)


def _lengths_covered(result: CheckResult, gate: Gate) -> str:
    """Say, for a gate that passed, up to what lengths of prompt and answer the check holds."""
    return coverage_sentence(result.reach) if gate.status == "pass" else ""


def _check(gate: Gate) -> Check:
    title = _TITLES.get(gate.name, gate.name.replace("_", " ").capitalize())
    return Check(_MARKS[gate.status], title, gate.message)


def _gates(result: CheckResult) -> Iterator[Block]:
    """Yield a paragraph for each gate, each figure of the distance and each warning."""
    for gate in result.gates:
        p_value = "" if gate.p_value is None else f" ({p_text(gate.p_value)})"
        yield Paragraph(gate.message + p_value, f"{gate.name}, {gate.status}")
    figures = distance_figures(result.distance) if result.distance else {}
    yield from (Paragraph(value, name) for name, value in figures.items())
    yield from (Paragraph(warning.message, warning.code, "warning") for warning in result.warnings)


def _test(result: CheckResult, gate: Gate) -> TestCase:
    """Turn a gate into a test case for a CI report."""
    group, fault = f"askagain.{result.arm}.{result.level}", _FAULTS.get(gate.status)
    message = gate.message + _lengths_covered(result, gate)
    return TestCase(group, gate.name, gate.status, message, fault, bool(fault and gate.prompts))


def summary_of_a_pinned_run(baseline: Baseline, out: str, arm: str | None) -> Summary:
    """Summarise a baseline that was pinned from a stored run and written to `out`."""
    pinned = counted(len(baseline.prompts), "prompt")
    varied = sum(len(prompt.variants["text"]) > 1 for prompt in baseline.prompts)
    check = ["askagain check run.json", f"--baseline {path_word(out)}"]
    check += [f"--arm {path_word(arm)}"] if arm else []
    return Summary(
        verdict=f"Pinned {pinned} in {out}; {varied:,} had more than one text.",
        labels=["Simulated"] if baseline.simulated else [],
        caveats=[_CACHED] if baseline.cached else [],
        steps=[Step("For a new run", words=check)],
    )


def summary_of_a_pinned_endpoint(pinned: PinSummary, out: str, check: Sequence[str]) -> Summary:
    """Summarise a baseline that was pinned from an endpoint. `check` is the command to use it."""
    times = f", {pinned.pins} times over," if pinned.pins > 1 else ""
    return Summary(
        subject=[f"{server_title(pinned.conditions)} · {pinned.conditions['set']}"],
        verdict=f"Pinned {counted(pinned.prompts, 'prompt')}{times} in {out}. It holds them and"
        f" their answers as text, and no key or URL.{coverage_sentence(pinned.reach)}",
        labels=["Simulated"] if pinned.simulated else [],
        caveats=list(_caveats(pinned)),
        steps=[Step("Check with", words=check)],
        checks=list(_checks(pinned)),
    )


def _checks(pinned: PinSummary) -> Iterator[Check]:
    """Yield lines on how a later check will judge, and on the noise and cost of pinning."""
    if pinned.has_logprobs:
        gives = dialect_named(pinned.conditions["api"]).gives
        what = "Logprobs" if gives == "text" else gives.capitalize()
        yield _rounding_check(pinned, what)
    elif pinned.text_allowance is not None:
        allowed = f"{pinned.text_allowance:,} of {counted(pinned.prompts, 'answer')}"
        message = f"So a check matches text, and allows {allowed} to change."
        message += " A change to no more than that passes." if pinned.text_allowance else ""
        yield Check(MINOR, "No logprobs", message)
    if pinned.providers[1:]:
        names = listed(pinned.providers, len(pinned.providers))
        yield Check(MINOR, "Providers", f"Each prompt is held to one of {names}.")
    if pinned.outcome_allowance is not None:
        yield Check(MINOR, "Outcomes", f"A check allows {pinned.outcome_allowance:,} to change.")
    if pinned.varied and not pinned.is_sampled:
        yield Check(MINOR, "Noise", f"{counted(pinned.varied, 'prompt')} got more than one text.")
    yield Check(MINOR, "Spent", spent_text(pinned.spent))


def _rounding_check(pinned: PinSummary, what: str) -> Check:
    """Say how far the pinned server rounds, and so how well a check can tell a real change."""
    if pinned.floor is None:
        message = (
            "No path of this server showed how far it rounds. A check can pass a small"
            " change and fail a large one, and is inconclusive in between."
        )
        return Check(MINOR, what, message)
    rounding = floor_sentence(pinned.floor, pinned.paths, pinned.paths[0].unit)
    if pinned.is_floor_firm:
        return Check("✓", what, f"{rounding} A check can tell that from a real change.")
    doubt = "No two of its paths agree on that, so a moderate change makes a check inconclusive."
    return Check(MINOR, what, f"{rounding} {doubt}")


def _caveats(pinned: PinSummary) -> Iterator[Caveat]:
    if pinned.is_sampled and pinned.has_logprobs:
        yield Caveat("Sampled", "A check weighs the token probabilities, and not the sampler.")
    elif pinned.is_sampled:
        yield Caveat(
            "Sampled",
            "The model samples, so a check sees only whether its favourite answers are others. It"
            " may well miss new quantisation or a small update, and says nothing of long answers.",
        )
    if pinned.failed_under_load:
        failed = counted(pinned.failed_under_load, "request")
        message = f"{failed} failed with four at once, which was sent to measure its rounding."
        yield Caveat("Load", message, "“askagain diagnose” can say why.")
    if pinned.dropped:
        yield Caveat("Dropped", f"These never repeated: {listed(pinned.dropped)}.")
    if pinned.pins < 3 and not (pinned.has_logprobs and pinned.is_cache_bypassed):
        message = (
            "Answers may move with it, or from day to day. “pin --add” teaches a check how far."
        )
        yield Caveat("A restart", message, mark=MINOR if pinned.text_allowance else "!")
