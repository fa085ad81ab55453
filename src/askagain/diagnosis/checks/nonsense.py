"""Nonsense: are greedy answers language at all?

A model that is computed wrongly has no idea which token comes next, says one thing for ever, or
says nothing. A late loop in a long answer is no fault, since small models do that.
"""

from collections.abc import Sequence

from askagain.analysis.health.nonsense import (
    FLAT_ON_A_PLAIN_QUESTION,
    FLAT_ON_ANY_PROMPT,
    confidence,
    flat_sign,
    is_a_jumble,
    nonsense_sign,
)
from askagain.analysis.health.signs import Sign, is_finished
from askagain.diagnosis.checks.check import (
    NOT_ASKED,
    Check,
    Examination,
    Fault,
    Outcome,
    given_results,
    request_of,
)
from askagain.diagnosis.checks.narrowing import Finder, ResponseCheck, Sighting
from askagain.diagnosis.checks.questions import GREETING, NEAR, PLAIN, answers_to, is_right
from askagain.diagnosis.checks.template import TEMPLATE
from askagain.diagnosis.evidence import Result, is_answer
from askagain.diagnosis.onset import token_where_it_repeats
from askagain.diagnosis.planner import Steps
from askagain.diagnosis.state import DiagnosisState
from askagain.difference.alignment import generated_text
from askagain.difference.repetition import has_collapsed, repetition_in
from askagain.schema.checks import Rule

# So many last characters of a long answer are quoted.
_ENDING = 60


class Nonsense(ResponseCheck):
    code = "nonsense"

    def send(self, exam: Examination) -> Steps[None]:
        if not is_all_nonsense(exam.state):
            yield from self.narrow(exam)

    def finder(self, state: DiagnosisState) -> Finder:
        def find(result: Result) -> Sign | None:
            # A model that only continues text may take the long prompt to be complete.
            asks = result.prompt.own and result.prompt.family in (GREETING, PLAIN, NEAR)
            asks = asks or (result.has_a_long_prompt and state.run.api != "completions")
            if asks and _is_blank(result):
                return Sign("empty", "had no text at all")
            if result.prompt.own and result.prompt.family == PLAIN:
                return _sign_on_a_plain_question(result)
            sign = nonsense_sign(request_of(state, result), result.response)
            if sign and result.has_a_long_answer and sign.kind == "collapse":
                text, start = generated_text(result.response), token_where_it_repeats(result)
                return Sign(sign.kind, f"{sign.seen} from about token {start:,}", text[-_ENDING:])
            return sign

        return find

    def candidates(self, state: DiagnosisState) -> list[Result]:
        """List idle answers. Nonsense under load or the like is a finding with its own test."""
        own = [r for r in state.evidence.checked if r.setup.checks == "own" and r.setup.k == 1]
        long = (result for result in state.evidence.sent if result.prompt.is_long_input)
        given = (r for r in [*given_results(state), *long] if not r.probe or r.is_for(self.code))
        return [result for result in [*own, *given] if is_answer(result.response)]

    def rule(self, sighting: Sighting) -> Rule | None:
        prompt = sighting.result.prompt
        if sighting.sign.kind == "empty":
            return Rule(test="empty")
        if prompt.own and prompt.family == PLAIN and not is_right(sighting.result):
            return Rule(test="lacks_words", words=[prompt.expected])
        if sighting.sign.kind == "flat":
            return Rule(test="flat", number=FLAT_ON_ANY_PROMPT)
        result = sighting.result
        start = token_where_it_repeats(result) if result.has_a_long_answer else 0
        return Rule(test="collapse", number=start)

    def explained_by(self, fault: Fault) -> Sequence[Check]:
        return (TEMPLATE,)

    def without_a_fault(self, state: DiagnosisState) -> Outcome:
        if rare := self.unconfirmed(state):
            return "untested", rare
        answers = list({result.prompt.id: result for result in answers_to(state, PLAIN)}.values())
        if not answers:
            return "untested", NOT_ASKED
        right = sum(map(is_right, answers))
        if 2 * right > len(answers):
            return "passed", f"{right} of {len(answers)} plain questions were answered rightly."
        if state.memo(TEMPLATE.fault):
            return "untested", "This cannot be told while the template check fails."
        if 2 * sum(confidence(result.response) is not None for result in answers) > len(answers):
            return "passed", "The model was sure of its tokens in answers to plain questions."
        return "untested", "Plain questions got no right answer, and no logprobs to judge them by."


def is_all_nonsense(state: DiagnosisState) -> bool:
    """Tell whether every plain question got nonsense for an answer."""
    answers = answers_to(state, PLAIN)
    return len(answers) > 1 and all(_is_blank(r) or _sign_on_a_plain_question(r) for r in answers)


def _is_blank(result: Result) -> bool:
    """Tell whether the model ended its answer before any text or reasoning."""
    response = result.response
    has_text = generated_text(response).strip() or response.reasoning_tokens
    return is_finished(response) and not has_text and (response.completion_tokens or 0) < 3


def _sign_on_a_plain_question(result: Result) -> Sign | None:
    response, text = result.response, generated_text(result.response)
    if is_right(result) and not has_collapsed(response):
        return None
    if sign := flat_sign(response, FLAT_ON_A_PLAIN_QUESTION):
        return sign
    if repetition_in(text) == "collapse":
        return Sign("collapse", "collapsed into repetition", text)
    return Sign("flat", "were a jumble of scripts", text) if is_a_jumble(text) else None


NONSENSE = Nonsense()
