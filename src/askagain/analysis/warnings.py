"""The ways in which a figure could mislead. Each warning has a code, its evidence and a remedy."""

from collections import Counter
from collections.abc import Callable, Iterator

from askagain.analysis.backends import replay_evidence
from askagain.analysis.first_responses import first_responses
from askagain.analysis.rates import FEWEST_FAMILIES
from askagain.analysis.samples import Sample
from askagain.engines import advice_for, engine_named
from askagain.schema.phrases import clipped, counted, listed, percent
from askagain.schema.rates import ArmReport
from askagain.schema.report import RunWarning
from askagain.schema.run import Run

Seen = tuple[str, str] | None
"""The evidence and the remedy."""

_LOW_CONCURRENCY = 0.75
_LAGGING = 0.1
_SAME_ANSWER = 0.8


def warning(code: str, evidence: str, remedy: str, arms: list[str] | None = None) -> RunWarning:
    return RunWarning(
        code=code, message=f"{evidence} {remedy}", evidence=evidence, remedy=remedy, arms=arms or []
    )


def run_warnings(
    run: Run, samples: dict[str, Sample], arms: dict[str, ArmReport]
) -> list[RunWarning]:
    warnings = list(_of_the_whole(run, arms))
    order = sorted(samples, key=lambda name: name != run.headline_arm)
    for code, check in _ARM_CHECKS.items():
        if run.kind == "diagnosis" and code in _NOT_IN_A_DIAGNOSIS:
            continue
        seen = {name: found for name in order if (found := check(samples[name], arms[name]))}
        if seen:
            name, (evidence, remedy) = next(iter(seen.items()))
            where = (
                f"In arm {name}, {evidence}"
                if len(arms) > 1
                else evidence[0].upper() + evidence[1:]
            )
            also = f" Also in: {listed(list(seen)[1:])}." if len(seen) > 1 else ""
            warnings.append(warning(code, f"{where}.{also}", remedy, list(seen)))
    return warnings


def lacks_outcomes(report: ArmReport) -> bool:
    classes = report.levels["outcome"].outcome_classes if "outcome" in report.levels else {}
    return 2 * (classes.get("answered", 0) + classes.get("grader_error", 0)) < sum(classes.values())


def _of_the_whole(run: Run, arms: dict[str, ArmReport]) -> Iterator[RunWarning]:
    if not run.intact:
        yield warning(
            "digest_mismatch",
            "The run file's content does not match its digest, so it was edited or damaged.",
            "Get an unedited copy before you trust these figures.",
        )
    if run.status != "complete":
        done, planned = (
            sum(a.requests for a in arms.values()),
            sum(a.planned for a in arms.values()),
        )
        yield warning(
            "partial_run",
            f"The run is partial ({run.status}): {done:,} of {planned:,} requests have a result."
            f" {run.status_detail}".strip(),
            "Repeat its command with --resume to finish it.",
        )
    if run.server.model_listed is False:
        yield warning(
            "model_not_listed",
            "The server does not list the model that was asked for, and answered anyway. "
            "The report names the model that the responses name.",
            "Check --model: llama-server answers for any name.",
        )
    engine = engine_named(run.server.engine)
    sent = {key for arm in run.arms for group in arm.requests for key in group.parameters}
    ignored = [name for name in engine.ignored_fields if name in sent] if engine else []
    dropped = {c.field: c.reason for c in run.preflight if c.action == "dropped"}
    if dropped or ignored:
        causes = [
            f"The server refused {field}, so it was left out"
            + (f" ({clipped(why, 160)})." if why else ".")
            for field, why in dropped.items()
        ]
        causes += [f"{run.server.engine} ignores {name} on this API." for name in ignored]
        remedy = "The figures hold for the requests without that."
        remedy += (
            " For logprobs, try --no-stream."
            if "logprobs" in dropped and "stream" not in dropped
            else ""
        )
        yield warning("parameter_dropped", " ".join(causes), remedy)
    if mixed := {name: arm for name, arm in arms.items() if arm.backends}:
        names = list(dict.fromkeys(b.backend for arm in mixed.values() for b in arm.backends))
        arm_name = run.headline_arm if run.headline_arm in mixed else next(iter(mixed))
        rates = [
            f"{clipped(b.backend, 80)}: "
            + (
                "no rate"
                if b.text.rate is None or not b.text.shown
                else f"{percent(b.text.rate)} (at most {percent(b.text.shown[1])})"
            )
            for b in mixed[arm_name].backends
        ]
        yield warning(
            "backends",
            f"The fingerprint, model or provider changed, so {len(names)} backends answered. "
            f"Text rate within each, in arm {arm_name}: {listed(rates, 4)}.",
            advice_for("backends", run.server.engine),
            list(mixed),
        )


def _unscorable(sample: Sample, report: ArmReport) -> Seen:
    if not report.unscorable:
        return None
    reasons = ", ".join(f"{count} {reason}" for reason, count in report.unscorable_reasons.items())
    example = next((r.error.message for r in sample.responses if r.error and r.error.message), "")
    said = f"; the first said: {clipped(example, 160).rstrip('.')}" if example else ""
    effect = "The arm's rates are withheld." if sample.withheld("text") else "They are in no rate."
    remedy = "Pace the run with --max-rps." if "HTTP 429" in reasons else "See the server's log."
    return (
        f"{report.unscorable:,} of {report.requests:,} responses were unscorable ({reasons}{said})",
        f"{effect} {remedy}",
    )


def _replayed(sample: Sample, _: ArmReport) -> Seen:
    evidence = replay_evidence(sample)
    remedy = advice_for("replayed", sample.run.server.engine)
    return (
        (f"{evidence}, so a response cache answered and agreement means nothing", remedy)
        if evidence
        else None
    )


def _empty_responses(sample: Sample, _: ArmReport) -> Seen:
    empty = [response for response in sample.scorable if response.empty]
    if not empty or sample.arm.one_token or sample.arm.role in ("greedy", "one_seed", "many_seeds"):
        return None
    evidence = (
        f"{len(empty):,} of {len(sample.scorable):,} responses have nothing visible, and empty"
        " responses agree with each other"
    )
    if spent := sum(r.capped and bool(r.reasoning or r.reasoning_tokens) for r in empty):
        return (
            f"{evidence}; in {spent:,}, reasoning used up the token cap",
            "Raise --max-tokens, or turn the model's thinking off.",
        )
    return evidence, "Check that the prompts fit the server's context, and raise --max-tokens."


def _no_outcome(_: Sample, report: ArmReport) -> Seen:
    if not lacks_outcomes(report):
        return None
    classes = ", ".join(
        f"{n} {name}" for name, n in report.levels["outcome"].outcome_classes.items()
    )
    return (
        (
            f"most responses have no outcome ({classes}), so agreeing outcomes mean little and the"
            " text rate leads"
        ),
        "Raise --max-tokens, or choose an --outcome that fits the answers.",
    )


def _grader_errors(sample: Sample, _: ArmReport) -> Seen:
    errors = Counter(str(r.outcome) for r in sample.scorable if r.outcome_class == "grader_error")
    if not errors:
        return None
    return (
        (
            f"the grader failed on {counted(errors.total(), 'response')} ({listed(list(errors))}),"
            " which the outcome rate leaves out"
        ),
        "Rescore with `askagain report --grader` or --outcome; no new requests are needed.",
    )


def _same_answer_everywhere(sample: Sample, _: ArmReport) -> Seen:
    usual = [
        counts.most_common(1)[0][0]
        for p, counts in sample.counts("text").items()
        if not sample.by_prompt[p][0].empty
    ]
    shared = max(Counter(usual).values(), default=0)
    if shared < max(2, _SAME_ANSWER * len(usual)):
        return None
    return (
        (
            f"{shared:,} of {len(usual):,} different prompts got the very same answer, so agreement"
            " shows little"
        ),
        "Read it: it may be a refusal, a canned reply, or an opening cut short by --max-tokens.",
    )


def _low_concurrency(sample: Sample, report: ArmReport) -> Seen:
    arm, achieved = sample.arm, report.in_flight_mean
    if achieved is None or arm.k in (None, 1) or achieved >= _LOW_CONCURRENCY * (arm.k or 1):
        return None
    if (report.client_lag_share or 0) > _LAGGING:
        remedy = "The client was the bottleneck: lower --k, or run it on a freer machine."
    elif arm.mode == "burst":
        remedy = "A burst holds at most N and drains between prompts: raise --n, or use sweep mode."
    elif not arm.filler:
        remedy = "Without filler, slots idle for want of prompts: allow filler, or add prompts."
    else:
        remedy = "Raise --max-rps or --max-total-tokens if one was set, or lower --k."
    return (
        (
            f"only {achieved:.1f} of the {arm.k} requested requests were in flight on average, so"
            " this understates the load"
        ),
        remedy,
    )


def _client_bottleneck(sample: Sample, report: ArmReport) -> Seen:
    if (report.client_lag_share or 0) <= _LAGGING or sample.arm.k == 1:
        return None
    return (
        (
            f"the client's event loop lagged for {percent(report.client_lag_share or 0)} of the"
            " requests' time, which is not counted as in flight and lengthens the latencies"
        ),
        "Lower --k, pass --no-logprobs, or run the client on a freer machine.",
    )


def _queued(sample: Sample, report: ArmReport) -> Seen:
    if not report.queued:
        return None
    slots = sample.run.server.slots
    facts = [f"the server has {counted(slots, 'slot')}"] if slots else []
    if report.generating_mean is not None and not sample.arm.one_token:
        facts.append(f"only {report.generating_mean:.1f} were generating at once")
    return (
        (
            f"{report.in_flight_mean:.1f} requests were in flight but {' and '.join(facts)}, so the"
            " rest waited and that load was not tested"
        ),
        advice_for("queued", sample.run.server.engine),
    )


def _cache_not_bypassed(sample: Sample, _: ArmReport) -> Seen:
    warm = sum(bool(response.cached_tokens) for response in sample.scorable)
    if sample.arm.cache != "bypass" or (sample.run.server.cache_switch and not warm):
        return None
    cause = (
        f"{counted(warm, 'response')} used cached tokens"
        if warm
        else "the server has no known switch for it"
    )
    return f"the prompt cache was not bypassed: {cause}", advice_for(
        "cache", sample.run.server.engine
    )


def _first_response_differs(sample: Sample, report: ArmReport) -> Seen:
    text = report.levels["text"]
    if not text.rate or text.rate_without_first is None or text.rate_without_first > text.rate / 2:
        return None
    first = first_responses([sample], "text")
    is_plain = not first.later_differ and 2 * first.alone >= first.prompts
    is_bypassed = sample.arm.cache == "bypass" and sample.run.server.cache_switch
    if is_bypassed or not (first.p_value <= 0.05 or is_plain):
        return None
    return (
        (
            f"the first response stands alone on {first.alone:,} of"
            f" {counted(first.prompts, 'prompt')}, and without first responses the text rate falls"
            f" from {percent(text.rate)} to {percent(text.rate_without_first)}, which is consistent"
            " with a cold prompt cache rather than load"
        ),
        "Run `askagain diagnose`, or repeat with --cache bypass.",
    )


def _mostly_censored(_: Sample, report: ArmReport) -> Seen:
    text = report.levels["text"]
    if 2 * text.censored_pairs <= text.pairs:
        return None
    return (
        (
            f"{text.censored_pairs:,} of {text.pairs:,} pairs agree only as far as the token cap,"
            " so the rate is a lower bound for longer output"
        ),
        "Raise --max-tokens to see whole answers.",
    )


def _few_prompts(sample: Sample, report: ArmReport) -> Seen:
    text = report.levels["text"]
    if not text.these_prompts_only or sample.arm.name != sample.run.headline_arm:
        return None
    return (
        f"there are only {counted(text.prompts, 'prompt')} in {counted(text.families, 'family')},"
        " so the intervals hold for these prompts only".replace("are only 1 ", "is only 1 "),
        f"For prompts like them, measure at least {FEWEST_FAMILIES} families, and better 20.",
    )


_ARM_CHECKS: dict[str, Callable[[Sample, ArmReport], Seen]] = {
    "unscorable": _unscorable,
    "replayed": _replayed,
    "empty_responses": _empty_responses,
    "no_outcome": _no_outcome,
    "grader_errors": _grader_errors,
    "same_answer_everywhere": _same_answer_everywhere,
    "low_concurrency": _low_concurrency,
    "client_bottleneck": _client_bottleneck,
    "queued": _queued,
    "cache_not_bypassed": _cache_not_bypassed,
    "first_response_differs": _first_response_differs,
    "mostly_censored": _mostly_censored,
    "few_prompts": _few_prompts,
}
# A diagnosis uses few prompts and short outputs on purpose, and tests first responses itself.
_NOT_IN_A_DIAGNOSIS = (
    "same_answer_everywhere",
    "first_response_differs",
    "mostly_censored",
    "few_prompts",
)
