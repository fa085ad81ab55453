"""What a diagnosis concludes from its evidence: the symptom, and each cause's finding and advice.

The symptom is what was seen, whatever it goes with. Each cause writes its own finding. Nothing here
sends a request, so a run file that someone sent gives the same conclusions as it did to them.
"""

from typing import get_args

from askagain.analysis.blind_spots import Observed, false_answers, lost_responses, max_lengths_of
from askagain.analysis.retrieval import retrieval_of
from askagain.diagnosis.checks.errors import ERRORS
from askagain.diagnosis.checks.examination import checks_of
from askagain.diagnosis.evidence import Result, is_answer
from askagain.diagnosis.findings import best_example, kind_among, layer_among, pair_of
from askagain.diagnosis.fix_verdict import against_of
from askagain.diagnosis.not_tried import not_tried
from askagain.diagnosis.registry import (
    DETECTORS,
    cause_named,
    cause_that_hides_the_engine,
    in_report_order,
)
from askagain.diagnosis.state import DiagnosisState
from askagain.difference.size import size_of
from askagain.difference.size_words import in_brief
from askagain.rereading.verdicts import shown_by_gaps
from askagain.schema.checks import failed
from askagain.schema.findings import (
    UNFINISHED,
    Conclusions,
    CutShort,
    DifferenceKind,
    Finding,
    Symptom,
)
from askagain.schema.formatting import prompt_excerpt
from askagain.schema.plan import SamplingRole
from askagain.schema.readings import RereadAnswer
from askagain.schema.sizes import GENERATION, Retrieval
from askagain.wording.recheck_command import recheck_command

_WORST_FIRST: tuple[DifferenceKind, ...] = (
    "leak",
    "corruption",
    "mismatch",
    "sampling",
    "unknown",
    "rounding",
)
_MAX_ANSWERS_SHOWN = 3


def conclusions_of(state: DiagnosisState) -> Conclusions:
    """Draw every conclusion of a diagnosis, or of the check of a fix."""
    run, findings = state.run, _findings(state)
    symptom = _symptom(state, findings)
    checks = [check.unquoted() if symptom.leaked else check for check in checks_of(state)]
    against = against_of(state, run.earlier, findings, checks) if run.earlier else None
    for check in failed(checks):
        check.command = None if against else recheck_command(run)
    rechecks = {recheck.code: recheck for recheck in against.findings} if against else {}
    for finding in findings:
        if (recheck := rechecks.get(finding.code)) and recheck.verdict in ("not_fixed", "partly"):
            cause_named(finding.code).mark_as_still_there(finding, recheck, state)
        if finding.status == "found":
            cause_named(finding.code).advise(finding, state)
            finding.command = None if against else recheck_command(run)
        if symptom.leaked:
            # Any answer may then hold a stranger's text.
            finding.pair = symptom.pair = None
    return Conclusions(
        symptom=symptom,
        checks=checks,
        findings=findings,
        not_tried=list(not_tried(state, findings)),
        against=against,
        retrieval=_retrieval(state),
        reread=[] if symptom.leaked else _answers_to_show(state, findings),
    )


def _findings(state: DiagnosisState) -> list[Finding]:
    causes = [cause for cause in in_report_order() if cause.is_reported(state)]
    if why := _why_untestable(state):
        return [
            cause.conclude(state)
            if cause.concludes_when_untestable(state)
            else cause.finding("untested", why)
            for cause in causes
        ]
    findings = {cause.code: cause.conclude(state) for cause in causes}
    for cause in causes:
        cause.revise(findings, state)
    return [findings[cause.code] for cause in causes]


def _why_untestable(state: DiagnosisState) -> str | None:
    if state.no_real_answers and not cause_that_hides_the_engine(state):
        return state.no_real_answers.said
    return state.stopped_by.reason_to_stop(state) if state.stopped_by else None


def _symptom(state: DiagnosisState, findings: list[Finding]) -> Symptom:
    evidence, found = state.evidence, [finding for finding in findings if finding.status == "found"]
    observed = (result for detector in DETECTORS for result in detector.observations(state))
    compared = [*state.compared, *(result for result in observed if result.difference)]
    moved = [result for result in compared if result.divergence]
    leaked = {word for result in moved if result.difference for word in result.difference.leaked}
    for result in evidence.results:
        leaked.update(evidence.leaks.canary_in(result.response, result.prompt))
    in_text = any(result.in_text for result in moved) or _has_two_answers(evidence.results)
    in_text = in_text or any(finding.reaches_text for finding in found)
    kinds = {finding.kind for finding in found if finding.kind}
    reread = [result for result, _ in state.sizes.reread_idle_answers]
    retried = [result for result in evidence.checked if result.has_purpose("recheck")]
    symptom = Symptom(
        seen=bool(moved or leaked or in_text or kinds & {"corruption", "mismatch"}),
        in_text=in_text,
        responses=len(compared),
        leaked=sorted(leaked),
        has_collapsed=state.has_collapsed,
        blind_spots=_blind_spots(state, findings),
        has_no_answers=state.no_real_answers is not None,
        reach=max_lengths_of(result.response for result in [*compared, *reread, *retried]),
        cut_short=_what_cut_it_short(state),
    )
    if not symptom.seen:
        return symptom
    from_a_reference = [result for result in state.compared if result.divergence]
    symptom.size = size = state.sizes.overall if from_a_reference else None
    overall = "leak" if leaked else kind_among(state, from_a_reference, size) or "unknown"
    # One severe response leads, even if nothing confirmed what it goes with. But between two
    # backends, or across a lasting change, any size is to be expected.
    is_explained = "mismatch" in kinds and overall != "leak"
    if not is_explained and (
        overall in ("leak", "corruption") or not kinds or (size and size.stretch)
    ):
        kinds.add(overall)
    symptom.kind = next(kind for kind in _WORST_FIRST if kind in kinds)
    if leading := [finding for finding in found if finding.kind == symptom.kind]:
        symptom.layer = next((finding.layer for finding in leading if finding.layer), None)
    else:
        symptom.layer = layer_among(state, moved, symptom.kind)
    if example := best_example(moved):
        symptom.pair = pair_of(example, ("usual", "odd"))
    return symptom


def _has_two_answers(results: list[Result]) -> bool:
    """Tell whether one request got two texts, whatever the reason, and across a resume too."""
    texts: dict[tuple[str, str], str] = {}
    return any(
        texts.setdefault((result.arm.name, result.prompt.id), result.response.text)
        != result.response.text
        for result in results
        if is_answer(result.response)
        and not (result.is_a_sampled_choice or result.arm.role in get_args(SamplingRole))
    )


def _blind_spots(state: DiagnosisState, findings: list[Finding]) -> list[str]:
    """List, in sentences, why a difference might not have shown."""
    idle = [result.response for result in state.evidence.results if result.arm.role == "reference"]
    are_false = None if state.has_collapsed else false_answers(Observed(state.run, idle))
    if blind_spot := state.no_real_answers or are_false:
        return [blind_spot.said]
    spots = [finding.blind_spot for finding in findings if finding.blind_spot]
    # A factor that was found has no blind spot of its own, and a bug may hide behind its rounding.
    long = [result for result in state.evidence.results if result.prompt.is_long_input]
    is_explained = ERRORS.own_fault(state)
    if not (spots or is_explained) and (
        lost := lost_responses(Observed(state.run, [r.response for r in long]))
    ):
        spots.append(f"With a long prompt or answer, {lost.evidence}.")
    return spots if state.run.status == "complete" else [*spots, UNFINISHED]


def _what_cut_it_short(state: DiagnosisState) -> CutShort | None:
    run = state.run
    if run.ending == "budget":
        return "time" if run.spec and "max_time" in run.spec.settings else "tokens"
    return "stopped" if run.status in ("interrupted", "stopped") else None


def _retrieval(state: DiagnosisState) -> Retrieval | None:
    """Measure what the differences between vectors do to a search among them."""
    if not state.is_of_vectors:
        return None
    own = [
        result.response
        for result in state.compared
        if result.reference and not result.prompt.source
    ]
    idle = [r for r in state.evidence.results if r.arm.role == "reference" and not r.prompt.source]
    references = {r.prompt.id: r.response for r in reversed(idle) if is_answer(r.response)}
    return retrieval_of(references, own, state.run.prompts)


def _answers_to_show(state: DiagnosisState, findings: list[Finding]) -> list[RereadAnswer]:
    """Pick the answers whose logprobs moved furthest, for the page to colour.

    Where a cause moves them beyond rounding, they are that cause's answers. Otherwise they are
    those that were read again.
    """
    sizes, evidence = state.sizes, state.evidence
    reread = [(r, series) for r in evidence.results if (series := evidence.reread_series(r))]
    measured, floor = reread, sizes.floor.without(GENERATION)
    for finding in findings:
        codes = [finding.code, *finding.only_with]
        is_far = finding.size and finding.size.kind == finding.kind == "corruption"
        if is_far and finding.code != GENERATION and (own := sizes.measured(codes)):
            measured, floor = own, sizes.floor_beside(codes)
            break
    answers = {}
    for result, series in measured:
        if series.unit == "nats" and (size := size_of([series], floor)):
            stretch = size.stretch if size.kind == "corruption" else None
            answers[result.source, result.response.text] = RereadAnswer(
                prompt_id=result.prompt.id,
                prompt=prompt_excerpt(result.prompt.shown_text),
                repeat=result.response.repeat,
                kind=size.kind,
                basis="logprobs" if evidence.reread_series(result) else "before_fork",
                evidence=in_brief(size),
                size=size,
                wrong_from=stretch.begins_at if stretch else None,
                shown=shown_by_gaps(result.response, series),
            )
    return sorted(answers.values(), key=_severity, reverse=True)[:_MAX_ANSWERS_SHOWN]


def _severity(answer: RereadAnswer) -> tuple[bool, float]:
    assert answer.size
    return answer.kind == "corruption", (answer.size.stretch or answer.size).gap
