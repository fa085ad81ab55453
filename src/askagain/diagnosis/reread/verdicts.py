"""Whether the server would have given each answer, and from which token it would not."""

from collections.abc import Sequence
from dataclasses import dataclass

from askagain import limits
from askagain.diagnosis.reread.experiment import OWN
from askagain.diagnosis.reread.given import GIVEN
from askagain.diagnosis.reread.ranks import WIDE_NATS, Lag, lags_in
from askagain.difference.alignment import has_skips, said_by
from askagain.difference.places import places_between, places_reread
from askagain.difference.requests import samples, sets_a_penalty, tempering_of
from askagain.difference.size import Series, size_of
from askagain.difference.size_words import in_brief, in_full
from askagain.engines.request_fields import CONSTRAINTS
from askagain.option_names import flag_of
from askagain.schema.base import canonical
from askagain.schema.findings import Conclusions, Finding, FindingStatus, Symptom
from askagain.schema.formatting import clipped, counted
from askagain.schema.plan import Prompt, RequestGroup
from askagain.schema.readings import Reading, RereadAnswer
from askagain.schema.response import Response
from askagain.schema.run import Run
from askagain.schema.sizes import Size, SizeKind

_BY_GRAVITY: tuple[SizeKind, ...] = ("corruption", "unknown", "rounding")
_STATUS: dict[SizeKind, FindingStatus] = {
    "corruption": "found",
    "unknown": "inconclusive",
    "rounding": "not_seen",
}
_MISSES_IN_ONE, _MISSES_IN_ALL, _SHARE_IN_ALL = 2, 3, 0.01
_PROMPT_SHOWN = 200


@dataclass(frozen=True)
class _Case:
    response: Response
    prompt: Prompt
    group: RequestGroup
    reading: Reading | None
    series: Series


def reread_conclusions(run: Run) -> Conclusions:
    own_series = [_case(run, each).series for each in run.responses if each.arm == OWN]
    own = size_of(own_series)
    harmless = [own_series] if own and own.kind == "rounding" else []
    cases = [_case(run, each) for each in run.responses if each.arm == GIVEN]
    answers = [_answer(case, size_of([case.series], harmless)) for case in cases]
    size = size_of([case.series for case in cases], harmless)
    kinds = {answer.kind for answer in answers} | {size.kind if size else "rounding"}
    kind = "corruption" if _miss_together(cases) else min(kinds, key=_BY_GRAVITY.index)
    read = sum(answer.basis is not None for answer in answers)
    finding = Finding(
        code="generation",
        status=_STATUS[kind] if read else "untested",
        evidence=_evidence(answers, cases, size),
        kind=kind if kind == "corruption" else None,
        size=size,
    )
    return Conclusions(
        symptom=Symptom(seen=kind == "corruption", kind=kind, responses=read, size=size),
        findings=[finding, _of_the_reader(own)],
        reread=sorted(answers, key=lambda each: _BY_GRAVITY.index(each.kind)),
    )


def shown_by_gaps(response: Response, series: Series) -> list[tuple[str, float | None]]:
    if response.tokens is None or has_skips(response):
        return [(said_by(response), None)]
    gaps = dict(series.gaps)
    pieces = response.tokens.text[: limits.REREAD_TOKENS]
    return [(text, gaps.get(position)) for position, text in enumerate(pieces)]


def _case(run: Run, response: Response) -> _Case:
    prompt = next(each for each in run.prompts if each.id == response.prompt_id)
    group = run.arm(response.arm).group_of(prompt.id) or RequestGroup(parameters={})
    reading = next((each for each in run.readings if each.key == response.key), None)
    tempering, places = tempering_of(run, group.flat()), []
    if reading and reading.way:
        places = places_reread(response, reading, tempering)
    elif response.arm == GIVEN:
        calm = (
            r for r in run.responses if (r.arm, r.prompt_id) == (OWN, prompt.id) and not r.error
        )
        places = next((places_between(response, each, tempering) for each in calm), [])
    return _Case(response, prompt, group, reading, Series.of(prompt.id, places))


def _answer(case: _Case, size: Size | None) -> RereadAnswer:
    response, reading = case.response, case.reading
    answer = RereadAnswer(
        prompt_id=case.prompt.id,
        prompt=clipped(case.prompt.text, _PROMPT_SHOWN),
        repeat=response.repeat,
        kind="unknown",
        basis=None,
        evidence=f"It could not be read: {reading.why_not if reading else 'the run ended first'}.",
        size=size,
        shown=shown_by_gaps(response, case.series),
    )
    if reading and reading.way:
        _by_ranks(answer, case, reading)
    if size and (size.kind == "corruption" or answer.kind != "corruption"):
        is_read = bool(reading and reading.way)
        by_ranks = answer.kind
        answer.basis = "logprobs" if is_read else "before_fork"
        answer.shown = shown_by_gaps(response, case.series)
        answer.kind, answer.evidence = size.kind, in_brief(size)
        if size.kind == "corruption":
            answer.wrong_from = size.stretch.begins_at if size.stretch else 1
        elif size.kind == "unknown" and by_ranks == "rounding" and _is_short(size):
            answer.kind = "rounding"
        elif size.kind == "unknown":
            answer.evidence += f" Unknown: {size.why}."
        if not is_read and answer.kind == "rounding" and not _is_whole(case):
            answer.kind = "unknown"
            answer.evidence += f" Only its first {counted(size.places, 'token')} were compared."
    if reading and reading.positions and reading.positions[-1] + 1 == reading.most:
        answer.evidence += f" It was read up to token {reading.most:,}."
    return answer


def _is_short(size: Size) -> bool:
    """Too short for an interval, and with nothing that speaks against rounding."""
    return size.stretch is None and size.gap <= size.resolution


def _is_whole(case: _Case) -> bool:
    tokens = case.response.tokens
    return tokens is not None and len(case.series.gaps) >= len(tokens.text) - 1


def _by_ranks(answer: RereadAnswer, case: _Case, reading: Reading) -> None:
    lags = lags_in(reading)
    by_offset = {lag.offset: lag.nats for lag in lags}
    misses = [lag for lag in lags if lag.is_miss]
    answer.basis = "ranks"
    answer.shown = _with_the_unread(said_by(case.response), reading, by_offset)
    answer.evidence = f"{len(misses):,} of {counted(len(lags), 'token')} were not its first choice"
    if not misses:
        # Steps whose count of tokens did not fit were dropped.
        is_read = len(lags) >= 0.9 * (reading.positions[-1] + 1) and _reaches_the_end(case, reading)
        answer.kind = "rounding" if is_read else "unknown"
        answer.evidence = f"Each of {counted(len(lags), 'token')} was its first choice, or near it"
        answer.evidence += "." if is_read else ", but the rest could not be read."
    elif excuse := _excuse(case, misses):
        answer.evidence += f", {excuse}."
    elif len(misses) >= _MISSES_IN_ONE or misses[0].nats > WIDE_NATS:
        answer.kind, answer.wrong_from = "corruption", misses[0].position + 1
        answer.evidence += f", by up to {max(lag.nats for lag in misses):.2g} nats."
    else:
        answer.evidence += f", by {misses[0].nats:.2g} nats, which rounding rarely gives."


def _reaches_the_end(case: _Case, reading: Reading) -> bool:
    end = reading.offsets[-1] + len(reading.tokens.text[-1])
    return reading.positions[-1] + 1 == reading.most or end >= 0.9 * len(said_by(case.response))


def _excuse(case: _Case, misses: Sequence[Lag]) -> str | None:
    """What lets a sound server take another token than its first choice."""
    sent = case.group.flat()
    if "temperature" in case.group.added or "temperature" not in sent:
        return f"but it may have been sampled. If not, pass {flag_of('temperature')} 0"
    if samples(sent):
        return "but it was sampled. Its logprobs would decide"
    if sets_a_penalty(sent) or not CONSTRAINTS.isdisjoint(sent):
        return "but its request has a penalty or a format. Its logprobs would decide"
    text, asked = said_by(case.response), canonical(case.prompt.body)
    if all(lag.passed_over and lag.passed_over in asked + text[: lag.offset] for lag in misses):
        return "each time a repeated one, as under a repetition penalty"
    return None


def _miss_together(cases: Sequence[_Case]) -> bool:
    """Too many misses over all answers, though no one of them has enough."""
    misses = tokens = 0
    for case in cases:
        lags = lags_in(case.reading) if case.reading else []
        own = [lag for lag in lags if lag.is_miss]
        misses += 0 if own and _excuse(case, own) else len(own)
        tokens += len(lags)
    return misses >= max(_MISSES_IN_ALL, _SHARE_IN_ALL * tokens)


def _with_the_unread(
    text: str, reading: Reading, values: dict[int, float]
) -> list[tuple[str, float | None]]:
    shown: list[tuple[str, float | None]] = []
    end = 0
    for offset, token in zip(reading.offsets, reading.tokens.text, strict=True):
        shown += [(text[end:offset], None)] if offset > end else []
        shown.append((token, values.get(offset)))
        end = offset + len(token)
    return [*shown, (text[end:], None)] if text[end:] else shown


def _evidence(answers: Sequence[RereadAnswer], cases: Sequence[_Case], size: Size | None) -> str:
    wrong = sum(each.kind == "corruption" for each in answers)
    said = f"The server would not have given {wrong:,} of {counted(len(answers), 'answer')}."
    if size:
        return f"{said} {in_full(size)}"
    lags = [lag for case in cases if case.reading for lag in lags_in(case.reading)]
    if not lags:
        return answers[0].evidence
    misses = sum(lag.is_miss for lag in lags)
    return f"{said} {misses:,} of {counted(len(lags), 'token')} were not its first choice."


def _of_the_reader(own: Size | None) -> Finding:
    if own is None:
        said = "The server could not reread an answer of its own."
        return Finding(code="reader", status="untested", evidence=said)
    return Finding(
        code="reader",
        status=_STATUS[own.kind],
        evidence=f"The server read an answer of its own again. {in_full(own)}",
        kind=own.kind if own.kind == "corruption" else None,
        size=own,
    )
