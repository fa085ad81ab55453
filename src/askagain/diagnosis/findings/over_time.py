"""The findings `first` and `lasting`. Each happens once, so it is an observation and no test."""

from askagain.analysis.backends import are_comparable
from askagain.diagnosis.factors import FACTORS
from askagain.diagnosis.findings.evidence import Evidence, Result, is_answer
from askagain.diagnosis.findings.lasting import LASTING, Change, written_change
from askagain.diagnosis.findings.of_factors import kind_among
from askagain.diagnosis.findings.pairs import pair_of
from askagain.diagnosis.findings.so_far import SoFar
from askagain.difference.alignment import generated_text
from askagain.schema.findings import Finding
from askagain.schema.formatting import counted, listed
from askagain.schema.plan import Prompt

_THROUGH_THE_CACHE = {"cache", "prefix", "previous"}


def first_result(evidence: Evidence) -> Result | None:
    """The first response of all, set against the next. None if some request went before it."""
    written = [s for s in evidence.results if s.arm.role == "written" and is_answer(s.response)]
    if not written or written[0].response is not evidence.run.responses[0]:
        return None
    first, *later = written
    if any((each.start or 0) <= (first.response.start or 0) for each in evidence.filler[:1]):
        return None
    for result in later:
        is_later = not first.setup.rows or result.response.turn != first.response.turn
        if (
            is_later
            and result.source == first.source
            and are_comparable(result.response, first.response)
        ):
            return evidence.compared(first, result.response)
    return None


def first(so_far: SoFar) -> Finding:
    """It counts only where nothing else ever strays as far."""
    result = first_result(so_far.evidence)
    if result is None or result.difference is None:
        said = "The first response failed, was empty, or had no repeat to be set against."
        return Finding(code="first", status="untested", evidence=said)
    if not result.distance:
        said = "The first response was like the next. It would show only just after a start."
        return Finding(code="first", status="not_seen", evidence=said)
    later = [each for each in so_far.results if each.arm.role == "written"] + so_far.calm
    is_noisy = any(each.in_text if result.in_text else each.distance for each in later)
    if is_noisy or so_far.was_steadied:
        said = "Later answers varied too, so the first one's difference says nothing."
        return Finding(code="first", status="untested", evidence=said)
    is_like_cold = _is_like_cold(so_far, result)
    if "rows" in so_far.found and result.setup.rows:
        said = "The items of a list differ, which explains the first response."
        return Finding(code="first", status="not_seen", evidence=said)
    if "previous" in so_far.found or ("cache" in so_far.found and is_like_cold is not False):
        cause = "the prompt cache" if "cache" in so_far.found else "the request before"
        said = f"The first response differed from the next, as {cause} explains."
        return Finding(code="first", status="not_seen", evidence=said)
    if so_far.may_act(["cache"]) and is_like_cold is not False:
        said = (
            "The first response differed from the next, as a cold cache may. --only left that out."
        )
        return Finding(code="first", status="untested", evidence=said)
    what, size = "answer" if result.in_text else "answer's logprobs", so_far.sizes.alone([result])
    return Finding(
        code="first",
        status="found",
        summary=f"The first {what} differed from the later ones, which agree.",
        evidence=f"The first {what} differed from the next, and none of"
        f" {counted(len(later), 'later response')} alone differed from its usual one. It happens"
        " once, so this is an observation and no test.",
        reaches_text=result.in_text,
        kind=kind_among(so_far, [result], size),
        size=size,
        pair=pair_of(result, ("later", "first")) if result.in_text else None,
    )


def _is_like_cold(so_far: SoFar, first: Result) -> bool | None:
    """Whether a cold prompt gives the first response's text. None where that cannot be told."""
    cold = so_far.evidence.usual_answers("reference", first.source)
    if not (so_far.can_bypass and cold) or first.response.cached_tokens:
        return None
    return generated_text(first.response).startswith(generated_text(cold[0]).rstrip("\ufffd) \n"))


def lasting_change(so_far: SoFar) -> Change | None:
    if so_far.watched_change:
        return so_far.watched_change
    change = written_change(so_far.evidence)
    if change is None or any(result.in_text for result in so_far.calm) or so_far.was_steadied:
        return None
    may_be_cached = so_far.may_act(_THROUGH_THE_CACHE) or (
        so_far.evidence.run.server.engine and not so_far.can_bypass
    )
    is_like_cold = _is_like_cold(so_far, change.before)
    if is_like_cold is False or (is_like_cold is None and not may_be_cached):
        return change
    # A cache may keep another rounding for as long as it keeps the prompt.
    ends = {result.response.finish_reason for result in (change.before, change.after)}
    texts = sorted((generated_text(r.response) for r in (change.before, change.after)), key=len)
    runs_on = len(ends) > 1 and texts[1].startswith(texts[0])
    return change if runs_on and not is_like_cold else None


def trigger_of(so_far: SoFar, change: Change) -> Prompt | None:
    """The user's request, where one alone came between the last answer as it was and the next."""
    sent = {result.source for result in change.between if result.arm.role == "written"}
    return change.between[0].prompt if len(sent) == 1 and not so_far.watched_change else None


def lasting(so_far: SoFar) -> Finding:
    change = lasting_change(so_far)
    if change is None:
        looks = [r for r in so_far.results if r.probe and r.probe.factor == LASTING]
        if not looks:
            said = "The reference was not asked again."
            return Finding(code=LASTING, status="untested", evidence=said)
        said = f"Asked again {counted(len(looks), 'time')}, the reference never changed for good."
        return Finding(code=LASTING, status="not_seen", evidence=said)
    what = "Answers" if change.after.in_text else "Logprobs"
    summary = f"{what} changed after {_what_came_before(so_far, change)}, and stayed changed."
    return Finding(
        code=LASTING,
        status="found",
        summary=summary,
        evidence=f"{summary} The {change.repeats} tries since have all been as new. It happens"
        " once, so this is an observation and no test.",
        reaches_text=change.after.in_text,
        kind="mismatch",
        size=so_far.sizes.alone([change.after]),
        is_in_state=trigger_of(so_far, change) is None,
        pair=pair_of(change.after, ("before", "after")) if change.after.in_text else None,
    )


def _what_came_before(so_far: SoFar, change: Change) -> str:
    if trigger := trigger_of(so_far, change):
        users = [prompt.id for prompt in so_far.evidence.run.prompts if not prompt.own]
        return f"your request {users.index(trigger.id) + 1}"
    tried = dict.fromkeys(
        FACTORS[result.probe.factor].condition(result.setup)
        for result in change.between
        if result.probe and result.side == "tried" and result.probe.factor in FACTORS
    )
    if len(tried) > 2:
        return "some request of this diagnosis"
    return f"requests {listed(list(tried))}" if tried else "askagain's plain or trial requests"
