"""Judging whether a server would have given each answer, and from which token it would not.

A reading holds the logprobs that the server gave to an answer's tokens when it reread them. An
answer that came with logprobs is judged by their size of change. One without is judged by ranks: a
miss is a token that was well behind the server's first choice.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from askagain import limits
from askagain.analysis.server_paths import paths_in
from askagain.difference.alignment import (
    generated_text,
    has_skips,
    is_end_marker,
    is_marker,
    is_spelled_by_its_tokens,
)
from askagain.difference.floor import NEAR_TIE_NATS, Floor, Limits
from askagain.difference.gaps import Series
from askagain.difference.judge import (
    are_too_many_misses,
    judge_ranks,
    judge_rereading,
    samples,
    server_penalises,
    sets_a_penalty,
    tempering_of,
)
from askagain.difference.positions import positions_between, positions_reread
from askagain.difference.ranks import Lag, lags_in
from askagain.difference.size import needs_a_floor, size_of
from askagain.difference.size_words import in_brief, in_full
from askagain.engines.request_fields import CONSTRAINTS
from askagain.option_names import flag_of
from askagain.rereading.answers import FENCED, GIVEN, OWN
from askagain.schema.findings import Conclusions, Finding, FindingStatus, Symptom
from askagain.schema.formatting import counted, prompt_excerpt
from askagain.schema.plan import CAP_FIELDS, Prompt, RequestGroup
from askagain.schema.readings import Continuation, Reading, Reread, RereadAnswer
from askagain.schema.response import Response
from askagain.schema.run import Run
from askagain.schema.sizes import GENERATION, Size, SizeKind

# A text may be split into a few tokens fewer than the model generated.
_SHARE_OF_THE_CAP = 0.95
_BY_SEVERITY: tuple[SizeKind, ...] = ("corruption", "unknown", "rounding")
_STATUS: dict[SizeKind, FindingStatus] = {
    "corruption": "found",
    "unknown": "inconclusive",
    "rounding": "not_seen",
}
_NEARLY_ALL = 0.9


@dataclass(frozen=True)
class _Case:
    """One answer, with everything that is needed to judge it."""

    response: Response
    prompt: Prompt
    group: RequestGroup
    reading: Reading | None
    series: Series
    has_penalty: bool
    own: Response | None
    """The server's own answer to the same request."""
    limits: Limits


def why_not_comparable(
    answer: Response, reading: Reading | None, own: Response | None
) -> str | None:
    """Say why the server's reading is not of this answer after this prompt, if it is not.

    `own` is the server's own answer to the same request. The result completes "It could not be
    read:".
    """
    counted_now = reading.prompt_tokens if reading and reading.way else own and own.prompt_tokens
    if answer.prompt_tokens and counted_now and answer.prompt_tokens != counted_now:
        return (
            f"its reply counts {counted(answer.prompt_tokens, 'prompt token')} and this server"
            f" {counted_now:,}, so the request, the chat template or the tokenizer is another"
        )
    if reading is None or reading.positions[:1] != [0] or not (top := reading.tokens.top[0]):
        return None
    first_choice, first_token = top[0][0], reading.tokens.text[0]
    if first_token == first_choice:
        return None
    if is_marker(first_choice) and not is_end_marker(first_choice):
        return "this model reasons first. Give its whole reply, with logprobs"
    is_plain_text = answer.finish_reason is None and not answer.tokens
    if is_plain_text and FENCED.fullmatch(answer.content) and first_token not in dict(top):
        return (
            "it stands in a Markdown fence, which the server would not have begun with. If the"
            " fence was added when it was saved, take it off. If not, give the whole reply"
        )
    return None


def why_not_passed(
    answer: Response,
    reading: Reading | None,
    own: Response | None,
    request: RequestGroup,
    near_tie: float,
) -> str | None:
    """Say in a sentence why an answer whose tokens all agree still cannot be passed."""
    stop = request.flat().get("stop")
    stops = [
        text
        for text in (stop if isinstance(stop, list) else [stop])
        if isinstance(text, str) and text
    ]
    if not is_spelled_by_its_tokens(answer, stops):
        return "But its text is not what its logprobs spell, so something changed it afterwards."
    if reading and reading.way:
        continuation, length = reading.continuation, reading.positions[-1] + 1
    else:
        continuation, length = (
            _rest_of(own, answer),
            len(answer.tokens.text if answer.tokens else ""),
        )
    cap = request.cap if set(request.added).isdisjoint(CAP_FIELDS) else None
    if continuation is None or (
        cap and (answer.completion_tokens or length) >= _SHARE_OF_THE_CAP * cap
    ):
        return None
    if continuation.has_ended is None:
        return "But whether the server would have ended there could not be read."
    if _could_end(continuation, stops, near_tie, is_sampled=samples(request.flat())):
        return None
    return (
        f"But the server would have gone on after token {length:,}. A token cap or a stop string"
        " that the request does not show may explain the cut."
    )


def _rest_of(own: Response | None, answer: Response) -> Continuation | None:
    """Return what the server's own answer has beyond the given one, if it begins with that."""
    if own is None or not generated_text(own).startswith(generated_text(answer)):
        return None
    rest = generated_text(own).removeprefix(generated_text(answer))
    return Continuation(text=rest, has_ended=None if own.capped and not rest else not own.capped)


def _could_end(
    continuation: Continuation, stops: list[str], near_tie: float, *, is_sampled: bool
) -> bool:
    """Tell whether the server could have ended there, by an end token or by a stop string."""
    text, top = continuation.text, continuation.top
    if continuation.has_ended and not text.strip():
        return True
    for rest in filter(None, (text, text.lstrip())):
        if any(rest.startswith(stop) or stop.startswith(rest) for stop in stops):
            return True
    endings = (logprob for token, logprob in top if is_end_marker(token))
    return any(is_sampled or top[0][1] - logprob <= near_tie for logprob in endings)


def reread_conclusions(run: Run) -> Conclusions:
    """Judge each given answer, all of them together, and the server's rereading of its own."""
    floor = _floor_of(run)
    cases = _cases(run, GIVEN, floor)
    own = _own_size(run, floor)
    answers = [_judge_answer(case, size_of([case.series], floor)) for case in cases]
    size = size_of([case.series for case in cases], floor)
    kinds = {answer.kind for answer in answers}
    kinds |= {size.kind} if size and (size.kind == "corruption" or size.stretch) else set()
    kind = "corruption" if _miss_together(cases) else min(kinds, key=_BY_SEVERITY.index)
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
        findings=[finding, _reader_finding(own)],
        reread=sorted(answers, key=lambda answer: _BY_SEVERITY.index(answer.kind)),
    )


def lacks_a_floor(run: Run) -> bool:
    """Tell whether some verdict depends on the server's rounding, which no two paths agree on."""
    floor = _floor_of(run)
    if floor.limits().is_firm:
        return False
    cases = _cases(run, GIVEN, floor)
    sizes = [_own_size(run, floor), *(size_of([case.series], floor) for case in cases)]
    lags = (lag for case in cases if case.reading for lag in lags_in(case.reading))
    return any(map(needs_a_floor, sizes)) or any(lag.is_over(NEAR_TIE_NATS) for lag in lags)


def _floor_of(run: Run) -> Floor:
    return Floor.of(paths_in(run, run.arm(OWN)))


def _own_size(run: Run, floor: Floor) -> Size | None:
    """Return how far the server's own answer is from its rereading, beside the other paths."""
    return size_of([case.series for case in _cases(run, OWN, floor)], floor.without(GENERATION))


def _cases(run: Run, arm: str, floor: Floor) -> list[_Case]:
    return [_case(run, response, floor) for response in run.responses if response.arm == arm]


def shown_by_gaps(response: Response, series: Series) -> list[tuple[str, float | None]]:
    """Split an answer into tokens for display, each with its gap, or None if not compared."""
    if response.tokens is None or has_skips(response):
        return [(generated_text(response), None)]
    gaps = dict(series.gaps)
    pieces = response.tokens.text[: limits.REREAD_TOKENS]
    return [(text, gaps.get(position)) for position, text in enumerate(pieces)]


def _case(run: Run, response: Response, floor: Floor) -> _Case:
    """Gather a response's request, reading and gaps from the run."""
    prompt = next(prompt for prompt in run.prompts if prompt.id == response.prompt_id)
    group = run.arm(response.arm).group_of(prompt.id) or RequestGroup(parameters={})
    reading = next((reading for reading in run.readings if reading.key == response.key), None)
    tempering, positions = tempering_of(run, group.flat()), []
    own_answers = [answer for answer in run.responses if answer.arm == OWN and not answer.error]
    own = next((answer for answer in own_answers if answer.prompt_id == prompt.id), None)
    why_not = why_not_comparable(response, reading, own) if response.arm == GIVEN else None
    if any(answer.reasoning for answer in own_answers) and not response.reasoning:
        why_not = "this model reasons first. Give its whole reply, with logprobs"
    if reading and why_not:
        reading = Reading(**reading.model_dump(include=set(Reread.model_fields)), why_not=why_not)
    elif reading and reading.way:
        positions = positions_reread(response, reading, tempering)
    elif response.arm == GIVEN and own:
        positions = positions_between(response, own, tempering)
    has_penalty = sets_a_penalty(group.flat()) or server_penalises(run)
    return _Case(
        response,
        prompt,
        group,
        reading,
        Series.of(prompt.id, positions),
        has_penalty,
        own,
        floor.limits(),
    )


def _judge_answer(case: _Case, size: Size | None) -> RereadAnswer:
    """Judge one answer by its ranks, by its logprobs where it has them, and by how it ends."""
    response, reading = case.response, case.reading
    answer = RereadAnswer(
        prompt_id=case.prompt.id,
        prompt=prompt_excerpt(case.prompt.text),
        repeat=response.repeat,
        kind="unknown",
        basis=None,
        evidence=f"It could not be read: {reading.why_not if reading else 'the run ended first'}.",
        size=size,
        shown=shown_by_gaps(response, case.series),
        near_tie=case.limits.near_tie,
    )
    if reading and reading.way:
        _judge_by_ranks(answer, case, reading)
    if size:
        _judge_by_size(answer, case, size)
    if answer.kind == "rounding" and (
        why := why_not_passed(response, reading, case.own, case.group, case.limits.near_tie)
    ):
        answer.kind, answer.evidence = "unknown", f"{answer.evidence} {why}"
    if reading and reading.positions and reading.positions[-1] + 1 == reading.most:
        answer.evidence += f" It was read up to token {reading.most:,}."
    return answer


def _judge_by_size(answer: RereadAnswer, case: _Case, size: Size) -> None:
    """Replace the verdict by ranks with the verdict by logprobs, and word its evidence.

    A verdict of corruption that rests on the ranks alone is left as it is.
    """
    reading = case.reading if case.reading and case.reading.way else None
    by_ranks, by_ranks_evidence = answer.kind, answer.evidence
    kind = judge_rereading(by_ranks, size)
    if kind == "corruption" != size.kind:
        return
    answer.basis = "logprobs" if reading else "before_fork"
    answer.shown = shown_by_gaps(case.response, case.series)
    answer.kind, answer.evidence, answer.wrong_from = kind, in_brief(size), None
    if kind == "corruption":
        answer.wrong_from = size.stretch.begins_at if size.stretch else 1
    elif kind == size.kind == "unknown":
        answer.evidence += f" Whether that is rounding is unknown: {size.why}."
    elif kind == "unknown":
        answer.evidence += f" Yet {by_ranks_evidence} That points to the sampler's settings."
    elif not (_is_read(case, reading) if reading else _is_compared(case)):
        answer.kind = "unknown"
        answer.evidence += f" Only {counted(size.places, 'token')} of it could be compared."


def _is_compared(case: _Case) -> bool:
    """Tell whether every token of the answer, but for at most one, was compared."""
    tokens = case.response.tokens
    return tokens is not None and len(case.series.gaps) >= len(tokens.text) - 1


def _is_read(case: _Case, reading: Reading) -> bool:
    """Tell whether the reading covers nearly all of the answer, or of as much as it may read.

    A reading can have holes, because steps whose count of tokens did not fit were dropped.
    """
    count = reading.positions[-1] + 1
    end = reading.offsets[-1] + len(reading.tokens.text[-1])
    reaches_the_end = count == reading.most or end >= _NEARLY_ALL * len(
        generated_text(case.response)
    )
    return reaches_the_end and sum(map(bool, reading.tokens.top)) >= _NEARLY_ALL * count


def _judge_by_ranks(answer: RereadAnswer, case: _Case, reading: Reading) -> None:
    """Set the answer's verdict and evidence from how its tokens rank in the reading."""
    lags = lags_in(reading)
    by_offset = {lag.offset: lag.nats for lag in lags}
    misses = [lag for lag in lags if lag.is_over(case.limits.near_tie)]
    answer.basis = "ranks"
    answer.shown = _shown_with_unread_text(generated_text(case.response), reading, by_offset)
    answer.evidence = f"{len(misses):,} of {counted(len(lags), 'token')} were not its first choice"
    excuse = _excuse(case, misses) if misses else None
    answer.kind = judge_ranks(lags, case.limits, is_excused=excuse is not None)
    if not misses:
        unsure = sum(not lag.is_certain for lag in lags)
        answer.kind = answer.kind if _is_read(case, reading) else "unknown"
        agreeing = counted(len(lags) - unsure, "token")
        rest = "" if answer.kind == "rounding" else ", but the rest could not be judged"
        answer.evidence = f"Each of {agreeing} was its first choice, or near it{rest}."
    elif excuse:
        answer.evidence += f", {excuse}."
    elif answer.kind == "corruption":
        answer.wrong_from = misses[0].position + 1
        answer.evidence += f", by up to {max(lag.nats for lag in misses):.2g} nats."
    else:
        is_known = case.limits.is_firm
        why = "rounding rarely gives" if is_known else "rounding may give on a large model"
        answer.evidence += f", by up to {max(lag.nats for lag in misses):.2g} nats, which {why}."


def _excuse(case: _Case, misses: Sequence[Lag]) -> str | None:
    """Return a clause that says why a sound server may have missed its first choice, or None."""
    sent = case.group.flat()
    if "temperature" in case.group.added or "temperature" not in sent:
        return f"but it may have been sampled. If not, pass {flag_of('temperature')} 0"
    if samples(sent):
        return "but it was sampled. Its logprobs would decide"
    if case.has_penalty or not CONSTRAINTS.isdisjoint(sent):
        return "but it may have met a penalty or a format. Its logprobs would decide"
    text, asked = generated_text(case.response), json.dumps(case.prompt.body, ensure_ascii=False)
    if all(lag.passed_over and lag.passed_over in asked + text[: lag.offset] for lag in misses):
        return "each time a repeated one, as under a repetition penalty"
    return None


def _miss_together(cases: Sequence[_Case]) -> bool:
    """Tell whether the answers together have too many unexcused misses, even if none does alone."""
    misses = tokens = 0
    for case in cases:
        lags = lags_in(case.reading) if case.reading else []
        case_misses = [lag for lag in lags if lag.is_over(case.limits.possible_tie)]
        is_excused = case_misses and (case.series.gaps or _excuse(case, case_misses))
        misses += 0 if is_excused else len(case_misses)
        tokens += len(lags)
    return are_too_many_misses(misses, tokens)


def _shown_with_unread_text(
    text: str, reading: Reading, values: dict[int, float]
) -> list[tuple[str, float | None]]:
    """Split the text into the tokens that were read, with their values, and the text between."""
    shown: list[tuple[str, float | None]] = []
    end = 0
    for offset, token in zip(reading.offsets, reading.tokens.text, strict=True):
        shown += [(text[end:offset], None)] if offset > end else []
        shown.append((token, values.get(offset)))
        end = offset + len(token)
    return [*shown, (text[end:], None)] if text[end:] else shown


def _evidence(answers: Sequence[RereadAnswer], cases: Sequence[_Case], size: Size | None) -> str:
    """Sum up the rereading of all the answers, as the evidence of the finding."""
    wrong = sum(answer.kind == "corruption" for answer in answers)
    sentence = f"Of {counted(len(answers), 'answer')}, {wrong or 'none'} went wrong on rereading."
    if size:
        return f"{sentence} {in_full(size)}"
    lags = [lag for case in cases if case.reading for lag in lags_in(case.reading)]
    if not lags:
        return answers[0].evidence
    misses = sum(lag.is_over(cases[0].limits.near_tie) for lag in lags)
    return f"{sentence} {misses:,} of {counted(len(lags), 'token')} were not its first choice."


def _reader_finding(own: Size | None) -> Finding:
    """Return the finding on whether the server agrees with its rereading of its own answer."""
    if own is None:
        evidence = "The server could not reread an answer of its own."
        return Finding(code="reader", status="untested", evidence=evidence)
    return Finding(
        code="reader",
        status=_STATUS[own.kind],
        evidence=f"The server read an answer of its own again. {in_full(own)}",
        kind=own.kind if own.kind == "corruption" else None,
        size=own,
    )
