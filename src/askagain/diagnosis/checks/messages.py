"""Special tokens and parsing: does the server turn the model's tokens into the right message?

Both need whole answers, streamed and not, which the first of them asks for. Both also look at
every answer to the user's request.
"""

import re
from collections.abc import Sequence

from askagain.analysis.health.messages import (
    CALL_MARKUP,
    MARKER,
    NEXT_TURN,
    is_spent_on_reasoning,
    may_hold_markers,
    parsing_sign,
    special_token_sign,
)
from askagain.analysis.health.signs import Sign, is_finished
from askagain.diagnosis import effort
from askagain.diagnosis.checks.check import (
    NOT_ASKED,
    Check,
    Examination,
    Fault,
    Outcome,
    alone,
    given_results,
    opening_results,
    request_of,
)
from askagain.diagnosis.checks.narrowing import Finder, ResponseCheck, Sighting, is_streamed
from askagain.diagnosis.checks.nonsense import NONSENSE, is_all_nonsense
from askagain.diagnosis.checks.questions import PLAIN, answers_to
from askagain.diagnosis.checks.recall import RECALL
from askagain.diagnosis.checks.template import TEMPLATE
from askagain.diagnosis.evidence import Result, is_answer
from askagain.diagnosis.planner import Steps
from askagain.diagnosis.state import DiagnosisState
from askagain.schema.checks import CheckCode, Rule
from askagain.schema.formatting import counted

# So many characters of reasoning do not also open an answer by chance.
_OPENING = 40


class SpecialTokens(ResponseCheck):
    code = "special_tokens"

    def send(self, exam: Examination) -> Steps[None]:
        yield from _get_whole_answers(exam, self.code)
        if not _is_past_helping(exam.state):
            yield from self.narrow(exam)

    def finder(self, state: DiagnosisState) -> Finder:
        return lambda result: special_token_sign(request_of(state, result), result.response)

    def candidates(self, state: DiagnosisState) -> list[Result]:
        """List the answers that ended, or that show a marker before their cap."""
        find = self.finder(state)
        return [r for r in _answers(state) if is_finished(r.response) or find(r)]

    def rule(self, sighting: Sighting) -> Rule:
        pattern = MARKER if sighting.sign.kind == "marker" else NEXT_TURN
        return Rule(test="content_matches", pattern=pattern.pattern)

    def explained_by(self, fault: Fault) -> Sequence[Check]:
        return (TEMPLATE, NONSENSE, RECALL)

    def without_a_fault(self, state: DiagnosisState) -> Outcome:
        if state.run.api == "completions":
            return "untested", "A raw completion may hold any token."
        if rare := self.unconfirmed(state):
            return "untested", rare
        whole = [r for r in self.candidates(state) if not may_hold_markers(request_of(state, r))]
        if not whole:
            return "untested", _why_no_whole_answer(state)
        return "passed", f"None showed in {counted(len(whole), 'whole answer')}."


class Parsing(ResponseCheck):
    code = "parsing"

    def send(self, exam: Examination) -> Steps[None]:
        """Send the user's request the other way too, and often if it samples a call or JSON."""
        if _is_past_helping(exam.state):
            return
        whole = [r for r in opening_results(exam.state) if is_finished(r.response)]
        like = next((r for r in whole if _is_parsed(r)), None)
        if like and not exam.state.memo(self.sightings):
            setup = alone(like.setup)
            is_structured = like.response.tool_calls or "response_format" in like.parameters
            if exam.planner.run.can_stream:
                other_way = setup.but(stream=not is_streamed(exam.state, like), logprobs=False)
                yield from exam.send(self.code, other_way, [like.prompt])
            is_sampled = is_structured and like.parameters.get("temperature") != 0
            for _ in range(effort.TRIES_OF_A_RARE_FAULT if is_sampled else 0):
                if exam.state.memo(self.sightings):
                    break
                yield from exam.send(self.code, setup, [like.prompt])
        yield from self.narrow(exam)

    def finder(self, state: DiagnosisState) -> Finder:
        reasonings = state.memo(_openings_of_reasoning)

        def find(result: Result) -> Sign | None:
            response = result.response
            if sign := parsing_sign(request_of(state, result), response):
                return sign
            opening = response.content.strip()[:_OPENING]
            if not response.reasoning and (result.prompt.id, opening) in reasonings:
                seen = "had in its content what the same request otherwise has as reasoning"
                return Sign("reasoning_as_text", seen, response.content)
            return None

        return find

    def candidates(self, state: DiagnosisState) -> list[Result]:
        return [result for result in _answers(state) if is_finished(result.response)]

    def rule(self, sighting: Sighting) -> Rule:
        kind, opening = sighting.sign.kind, sighting.sign.quote.strip()[:_OPENING]
        if kind in ("only_reasoning", "broken_call", "not_json"):
            return Rule.model_validate({"test": kind})
        pattern = CALL_MARKUP.pattern if kind == "call_as_text" else re.escape(opening)
        return Rule(test="content_matches", pattern=pattern)

    def explained_by(self, fault: Fault) -> Sequence[Check]:
        return (NONSENSE,)

    def without_a_fault(self, state: DiagnosisState) -> Outcome:
        if state.run.api == "completions":
            return "untested", "A raw completion has no parser."
        if rare := self.unconfirmed(state):
            return "untested", rare
        whole = [result for result in self.candidates(state) if not result.response.empty]
        if not whole:
            return "untested", _why_no_whole_answer(state)
        ways = {is_streamed(state, result) for result in whole}
        how = (
            "streamed and not" if len(ways) > 1 else "streamed" if True in ways else "not streamed"
        )
        calls = sum(bool(result.response.tool_calls) for result in whole)
        with_calls = f"{calls:,} with" if calls else "none with"
        return "passed", (
            f"{counted(len(whole), 'whole answer')} came in the right fields, {how},"
            f" {with_calls} a tool call."
        )


def _answers(state: DiagnosisState) -> list[Result]:
    own = (result for result in state.evidence.checked if result.setup.checks == "own")
    return [result for result in [*own, *given_results(state)] if is_answer(result.response)]


def _is_parsed(result: Result) -> bool:
    """Tell whether the server had more to do for this answer than pass its text on."""
    response = result.response
    return bool(response.tool_calls or response.reasoning or "response_format" in result.parameters)


def _openings_of_reasoning(state: DiagnosisState) -> set[tuple[str, str]]:
    """Return how each prompt's reasoning begins, where it was followed by an answer."""
    return {
        (result.prompt.id, reasoning[:_OPENING])
        for result in _answers(state)
        if len(reasoning := result.response.reasoning.strip()) >= _OPENING
        if not result.response.empty and reasoning[:_OPENING] not in result.response.content
    }


def _get_whole_answers(exam: Examination, code: CheckCode) -> Steps[None]:
    """Have one plain question answered to its end, and then again as a stream."""
    answers = answers_to(exam.state, PLAIN)
    if not answers or _is_past_helping(exam.state) or exam.planner.run.api == "completions":
        return
    result = next((r for r in answers if is_finished(r.response)), answers[0])
    for cap in (effort.WHOLE_ANSWER_TOKENS, effort.REASONING_TOKENS):
        needs_more = cap == effort.WHOLE_ANSWER_TOKENS or is_spent_on_reasoning(result.response)
        if result.response.capped and needs_more and cap > (result.setup.cap or 0):
            (result,) = yield from exam.send(
                code, result.setup.but(cap=cap, logprobs=False), [result.prompt]
            )
    if is_finished(result.response) and exam.planner.run.can_stream:
        yield from exam.send(code, result.setup.but(stream=True, logprobs=False), [result.prompt])


def _is_past_helping(state: DiagnosisState) -> bool:
    """Tell whether the answers are so wrong that their form says nothing more."""
    forgets = state.memo(RECALL.fault)
    return bool(
        is_all_nonsense(state) or state.memo(TEMPLATE.fault) or (forgets and not forgets.only_when)
    )


def _why_no_whole_answer(state: DiagnosisState) -> str:
    return "No answer ended before its token cap." if answers_to(state, PLAIN) else NOT_ASKED


SPECIAL_TOKENS = SpecialTokens()
PARSING = Parsing()
