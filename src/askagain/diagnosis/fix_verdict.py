"""Whether what an earlier diagnosis found is gone.

The check of a fix stores each earlier finding as a claim, so its file can be judged by itself. Each
cause judges its own claim. "Fixed" then also needs proof that a difference would have shown: enough
answers, as much load as before, and the same model.
"""

from collections.abc import Sequence
from statistics import median_low

from askagain.analysis.blind_spots import in_flight_with
from askagain.analysis.conditions import differences, prompt_cache_use, run_conditions
from askagain.diagnosis import effort
from askagain.diagnosis.checks.examination import check_named
from askagain.diagnosis.detector import Detector, tries_to_clear
from askagain.diagnosis.evidence import Result, is_answer
from askagain.diagnosis.onset import token_where_it_repeats
from askagain.diagnosis.registry import (
    all_triggers,
    cause_named,
    cause_that_hides_the_engine,
)
from askagain.diagnosis.speed import lengths_of
from askagain.diagnosis.state import DiagnosisState
from askagain.diagnosis.timing import speed_of, timed_load_of
from askagain.diagnosis.triggers import Trigger
from askagain.difference.repetition import has_collapsed
from askagain.schema.base import Json
from askagain.schema.checks import HealthCheck, failed
from askagain.schema.comparisons import ConditionDifference
from askagain.schema.findings import (
    Against,
    Claim,
    Conclusions,
    Earlier,
    Finding,
    FixVerdict,
    Recheck,
    most_severe,
)
from askagain.schema.response import Response
from askagain.schema.run import Run

# What a fix may change, as far as a run shows it.
_SERVER_CONDITIONS = (
    "model",
    "engine",
    "engine_version",
    "slots",
    "context",
    "quantisation",
    "weights",
)
_SAMPLING_FIELDS = ("temperature", "seed", "top_p", "top_k")
_ANOTHER_MODEL = "another model answers now. Diagnose this one afresh."


def earlier_of(state: DiagnosisState, conclusions: Conclusions) -> Earlier:
    """Gather what the check of a fix must keep of a diagnosis."""
    findings, broken = conclusions.findings, failed(conclusions.checks)
    found = [f for f in most_severe(findings, broken) if not cause_named(f.code).is_only_a_note]
    advised = [
        *(check.setting or check.advice for check in broken),
        *(finding.setting or finding.advice for finding in found),
    ]
    speed = speed_of(state.evidence)
    return Earlier(
        run_sha256=state.run.sha256,
        claims=[
            *(_claim_of_a_check(state, check) for check in broken),
            *(_claim_of(state, finding) for finding in found),
        ],
        tokens_per_second=speed.tokens_per_second,
        advised=list(dict.fromkeys(advised)),
        conditions=_changeable(state.run),
        speed=speed,
        paths=list(state.sizes.floor.own_limits.paths),
        unsure=[finding.code for finding in findings if finding.status == "inconclusive"],
        # A broken server's answers identify no model.
        answers=[] if broken else _identifying_answers(state, found),
    )


def against_of(
    state: DiagnosisState, earlier: Earlier, findings: list[Finding], checks: list[HealthCheck]
) -> Against:
    """Judge every claim, and say what the fix cost. `findings` and `checks` are this run's own."""
    now, checked = {f.code: f for f in findings}, {str(check.code): check for check in checks}
    rechecks = [
        _recheck_of_a_check(state, claim, checked[claim.code])
        if claim.code in checked
        else _recheck(state, earlier, claim, now.get(claim.code))
        for claim in earlier.claims
    ]
    verdict = _overall({recheck.verdict for recheck in rechecks})
    if verdict == "fixed" and failed(checks):
        # What was wrong is gone, but the server is broken in another way.
        verdict = "partly"
    then, speed = earlier.speed, speed_of(state.evidence)
    before, after = earlier.tokens_per_second, speed.tokens_per_second
    waits = then and then.first_token_seconds, speed.first_token_seconds
    alone = then and then.request_seconds, speed.request_seconds
    return Against(
        run_sha256=earlier.run_sha256,
        verdict=verdict,
        findings=rechecks,
        tokens_per_second_before=before,
        tokens_per_second_now=after,
        throughput_ratio=after / before if before and after else None,
        first_token_ratio=waits[1] / waits[0] if waits[0] and waits[1] else None,
        first_token_seconds=(waits[0], waits[1]) if waits[0] and waits[1] else None,
        timed_load=timed_load_of(state.evidence, then),
        request_seconds=(alone[0], alone[1]) if alone[0] and alone[1] else None,
        held_to=_held_to(earlier, state.run),
        unsure=earlier.unsure,
        advised=earlier.advised,
        differences=_what_changed(earlier, state.run),
        file=earlier.file,
    )


def repeatable_triggers(state: DiagnosisState) -> list[Trigger]:
    """List the triggers that have a rate, so that sending them again can show a change in it."""
    return [trigger for trigger in all_triggers(state) if not trigger.is_an_observation]


def _claim_of_a_check(state: DiagnosisState, result: HealthCheck) -> Claim:
    check = check_named(result.code)
    fault = check and check.own_fault(state)
    return Claim(
        code=result.code,
        hits=result.hits,
        tries=result.tries,
        at_once=result.from_k or 1,
        only_when=result.only_when,
        answer_tokens=_where_it_collapsed(fault.shown) if fault else None,
    )


def _where_it_collapsed(shown: Sequence[Result]) -> int | None:
    collapsed = (r for r in shown if r.has_a_long_answer and has_collapsed(r.response))
    return min(map(token_where_it_repeats, collapsed), default=None)


def _why_too_short(state: DiagnosisState, claim: Claim) -> str | None:
    """Say in a clause that no answer reached the place where an earlier one collapsed."""
    sent = (r for r in state.evidence.sent if r.has_a_long_answer and r.setup.k >= claim.at_once)
    if claim.answer_tokens and all(lengths_of(r)[1] <= claim.answer_tokens for r in sent):
        return f"no answer went past token {claim.answer_tokens:,}, where the fault began"
    return None


def _claim_of(state: DiagnosisState, finding: Finding) -> Claim:
    claim = Claim(code=finding.code, is_in_state=finding.is_in_state)
    cause_named(finding.code).add_to_claim(claim, finding, state)
    triggers = reversed(state.memo(repeatable_triggers))
    if trigger := next((trigger for trigger in triggers if finding.code in trigger.codes), None):
        claim.hits, claim.tries = trigger.confirmed.hits, trigger.confirmed.tries
        claim.varied_alone = not state.is_steady(trigger.threshold)
        shown = state.evidence.observed(trigger.confirmed.batch)
        claim.at_once = min(
            max(in_flight_with(shown.answers, shown.beside), default=1), shown.at_once
        )
        claim.answer_tokens = _where_it_collapsed(trigger.confirmed.batch)
        claim.needs_logprobs = not any(result.in_text for result in trigger.confirmed.batch)
        if finding.size and finding.size.kind == "corruption" and trigger.threshold.is_by_size:
            stretch = finding.size.stretch
            claim.gap = stretch.gap if stretch else finding.size.gap
            if trigger.needs_rereading:
                claim.begins_at = stretch.begins_at if stretch else 1
    return claim


def _identifying_answers(state: DiagnosisState, found: list[Finding]) -> list[Response]:
    """Pick a few reference answers, by which the same model can be known later."""
    if state.was_steadied or any(cause_named(f.code).spoils_the_reference(f) for f in found):
        return []
    idle = [
        result
        for result in state.evidence.results
        if result.arm.role == "reference" and result.side == "anchor" and is_answer(result.response)
        if not (result.prompt.own or result.divergence or result.probe)
    ]
    by_prompt = {result.source: result.response for result in idle if result.arm is idle[0].arm}
    return list(by_prompt.values())[: effort.IDENTIFYING_ANSWERS]


def tries_to_recheck(claim: Claim) -> int:
    """Return how often the traffic of a failed check is sent again. A sure fault needs few."""
    return effort.TRIES_OF_A_SURE_FAULT if claim.hits == claim.tries else tries_to_clear(claim)


def _recheck_of_a_check(state: DiagnosisState, claim: Claim, now: HealthCheck) -> Recheck:
    """Call a failed check fixed if it passes now, and the traffic that failed it was sent again."""
    check = check_named(claim.code)
    assert check
    if now.status != "passed":
        verdict: FixVerdict = "not_fixed" if now.status == "failed" else "undecided"
        return Recheck(
            code=claim.code, verdict=verdict, evidence=now.summary, hits=now.hits, tries=now.tries
        )
    why = check.why_not_retried(state, claim, tries_to_recheck(claim))
    why = why or _why_too_short(state, claim)
    if state.run.status != "complete" or state.run.ending == "budget":
        why = "the check did not get to its end"
    if why:
        return Recheck(code=claim.code, verdict="undecided", evidence=f"{now.summary} But {why}.")
    return Recheck(code=claim.code, verdict="fixed", evidence=now.summary)


def _recheck(state: DiagnosisState, earlier: Earlier, claim: Claim, now: Finding | None) -> Recheck:
    cause, stop = cause_named(claim.code), cause_that_hides_the_engine(state)
    if stop and stop is not cause:
        return Recheck(
            code=claim.code, verdict="undecided", evidence=stop.reason_to_stop(state) or ""
        )
    if state.no_real_answers:
        return Recheck(code=claim.code, verdict="undecided", evidence=state.no_real_answers.said)
    recheck = cause.recheck(state, claim, now)
    if recheck.verdict in ("fixed", "partly") and (why := _why_unproven(state, earlier, claim)):
        # With a hit, it is at least not gone.
        recheck.verdict = "not_fixed" if recheck.hits else "undecided"
        recheck.evidence, recheck.upper_bound = f"{recheck.evidence} But {why}", None
    return recheck


def _why_unproven(state: DiagnosisState, earlier: Earlier, claim: Claim) -> str | None:
    """Say why clean tries do not prove a fix, as the rest of a sentence that begins with "But"."""
    evidence, cause = state.evidence, cause_named(claim.code)
    if state.run.status != "complete":
        return "the check did not get to its end."
    if why := _why_too_short(state, claim):
        return f"{why}."
    sent = [
        r
        for r in evidence.results
        if r.probe and claim.code in (r.probe.factor, *r.probe.only_with)
    ]
    treatments = [result for result in sent if result.side == "tried"]
    others = [result for result in sent if result.side != "tried"]
    needs_logprobs = claim.needs_logprobs and all(r.arm.logprobs is not False for r in treatments)
    blind_spot = evidence.blind_spot(treatments, needs_logprobs=needs_logprobs)
    if blind_spot := blind_spot or evidence.blind_spot(others):
        return f"{blind_spot.evidence}."
    observed = evidence.observed([result for result in treatments if result.has_purpose("recheck")])
    held = median_low(in_flight_with(observed.answers, observed.beside) or [1])
    if held < min(claim.at_once, observed.at_once):
        return f"only {held} requests were in flight together, against {claim.at_once} before."
    if claim.is_in_state and not cause.is_turned_off(state, treatments):
        return (
            "any restart clears a fault in the server's state, and its trigger is unknown. Put the"
            " server through what it went through before, and check again."
        )
    return _why_another_model(state, earlier, cause)


def _why_another_model(state: DiagnosisState, earlier: Earlier, cause: Detector) -> str | None:
    """Say so if the weights, the model's name or its idle answers are, or may be, others."""
    weights = (earlier.conditions or {}).get("weights"), state.run.server.weights
    if all(weights) and weights[0] != weights[1] and not cause.fix_changes_the_weights:
        return _ANOTHER_MODEL
    now = {r.source: r for r in reversed(state.evidence.results) if r.arm.name == "reference"}
    pairs = [(now[old.prompt_id], old) for old in earlier.answers if old.prompt_id in now]
    if any(r.response.model and old.model and r.response.model != old.model for r, old in pairs):
        return _ANOTHER_MODEL
    compared = [state.evidence.compared(result, old) for result, old in pairs]
    size = None if cause.fix_changes_idle_answers else state.sizes.of_results(compared)
    if (size and size.kind == "corruption") or (compared and all(map(_is_unrelated, compared))):
        return _ANOTHER_MODEL
    if size and size.gap > size.resolution:
        return (
            "idle answers have moved further than this server is known to round, so another model"
            " may answer now. Diagnose this one afresh."
        )
    return None


def _is_unrelated(result: Result) -> bool:
    difference = result.difference
    return bool(difference and difference.divergence_point == 0 and not difference.is_near_tie)


def _overall(verdicts: set[FixVerdict]) -> FixVerdict:
    if len(verdicts) == 1:
        return min(verdicts)
    if "partly" in verdicts or {"fixed", "not_fixed"} <= verdicts:
        return "partly"
    return "not_fixed" if "not_fixed" in verdicts else "undecided"


def _changeable(run: Run) -> Json:
    server, sent = run_conditions(run), run.arms[0].parameters()
    return (
        {name: server[name] for name in _SERVER_CONDITIONS}
        | {"prompt_cache": prompt_cache_use(run)}
        | {name: sent.get(name) for name in _SAMPLING_FIELDS}
    )


def _what_changed(earlier: Earlier, run: Run) -> list[ConditionDifference] | None:
    """List the conditions that differ. One that a server does not tell may well be as before."""
    if earlier.conditions is None:
        return None
    before, now = earlier.conditions, _changeable(run)
    changes = differences(before, now)
    if (total := _total_context(before)) and total == _total_context(now):
        # llama.cpp divides its context among its slots, so that is one change and not two.
        changes = [change for change in changes if change.name != "context"]
    return [c for c in changes if c.name in _SAMPLING_FIELDS or None not in (c.a, c.b)]


def _total_context(conditions: Json) -> int | None:
    slots, context = conditions.get("slots"), conditions.get("context")
    return slots * context if isinstance(slots, int) and isinstance(context, int) else None


def _held_to(earlier: Earlier, run: Run) -> int | None:
    """Return the value of `--k`, if that kept the check below a load that had shown a fault."""
    given = run.spec.settings.get("k") if run.spec else None
    k = min(given) if isinstance(given, list) else given
    return k if k and any(k < (claim.at_once or 1) for claim in earlier.claims) else None
