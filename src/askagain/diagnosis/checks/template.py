"""The chat template: does the user's text reach the model, inside the markers that it expects?"""

import re

from askagain.analysis.health.nonsense import nonsense_sign
from askagain.analysis.health.prompts import is_rendered_bare, parts_not_rendered
from askagain.analysis.health.signs import Request, quotation
from askagain.diagnosis import effort
from askagain.diagnosis.checks import questions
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
from askagain.diagnosis.checks.questions import GREETING, NEAR, PLAIN, answers_to
from askagain.diagnosis.evidence import Result, is_answer
from askagain.diagnosis.planner import Steps
from askagain.diagnosis.state import DiagnosisState
from askagain.difference.alignment import generated_text
from askagain.difference.repetition import repetition_in
from askagain.engines.request_fields import TOOL_FIELDS
from askagain.schema.checks import Rule
from askagain.schema.formatting import counted

# "Hi" is one token, and a start-of-text token makes two. The shortest templates add two more.
_BARE_GREETING_TOKENS = 2
# A reply begins with a word. Text that goes on from "Hi" often begins with a comma or a stop.
_GOES_ON = re.compile(r"\s*[,.!;:]")
_MIN_PROMPTS, _MIN_WORDS = 4, 3


class Template(Check):
    code = "template"

    def send(self, exam: Examination) -> Steps[None]:
        """Ask the basic questions. Count the request's tokens without any part that seems lost."""
        yield from questions.ask_the_basics(exam, self.code)
        if (lost := _lost_part(exam.state)) is None:
            return
        result, part = lost
        setup = alone(result.setup).but(cap=effort.GREETING_TOKENS, stream=False, logprobs=False)
        without = TOOL_FIELDS if part == "tools" else ("system",)
        for variant in (setup, setup.but(without=without)):
            yield from exam.send(self.code, variant, [result.prompt], "confirm")

    def fault(self, state: DiagnosisState) -> Fault | None:
        return (
            _lost_prompt(state)
            or _no_template(state)
            or _one_answer(state)
            or _lost_part_by_count(state)
        )

    def without_a_fault(self, state: DiagnosisState) -> Outcome:
        if state.run.api == "completions":
            return "untested", "Raw completions have no chat template."
        if not (greetings := answers_to(state, GREETING)):
            return "untested", NOT_ASKED
        count = greetings[0].response.prompt_tokens
        if not counts_grow(state):
            return "untested", "The server gives no token counts that follow the prompt's length."
        if (count or 0) <= _BARE_GREETING_TOKENS:
            return "untested", "The server's token counts leave the template out, or are estimates."
        return "passed", f"The prompt reaches the model, and “Hi” becomes {count:,} tokens."


def counts_grow(state: DiagnosisState) -> bool:
    """Tell whether the server counted more tokens for a question than for the greeting."""
    short, longer = answers_to(state, GREETING), answers_to(state, NEAR)
    counts = [results[0].response.prompt_tokens for results in (short, longer) if results]
    return len(counts) == 2 and counts[0] is not None and counts[0] < (counts[1] or 0)


def _basic_answers(state: DiagnosisState) -> list[Result]:
    """List the first answer to each basic question."""
    by_prompt = {r.prompt.id: r for r in reversed(answers_to(state, GREETING, PLAIN, NEAR))}
    return list(by_prompt.values())[::-1]


def _lost_prompt(state: DiagnosisState) -> Fault | None:
    """Find that every prompt becomes the same few tokens, and that no answer fits its question."""
    answers = _basic_answers(state)
    counts = {result.response.prompt_tokens for result in answers}
    if len(answers) < _MIN_PROMPTS or len(counts) > 1 or not (count := counts.pop()):
        return None
    # A gateway may make one count up, in front of a model that works.
    request = request_of(state, answers[0])
    if any(map(questions.is_right, answers)) or not (
        request.is_counted_exactly or _shared_text(answers)
    ):
        return None
    evidence = (
        f"{len(answers)} prompts of different lengths each became {counted(count, 'token')}."
        f"{_rendering(state)}"
    )
    if text := _shared_text(answers):
        evidence += f" All got one answer: {quotation(text)}"
    return Fault(
        "text_dropped",
        evidence,
        [answers[0], answers[-1]],
        Rule(test="tokens_apart_at_most", number=0),
        summary="The chat template drops the prompt, so the model never sees it",
    )


def _one_answer(state: DiagnosisState) -> Fault | None:
    """Find one answer to every question and to the user's prompts too.

    One that only askagain's questions get is a refusal, and a word or two may be a classifier's.
    """
    own, given = _basic_answers(state), [r for r in opening_results(state) if is_answer(r.response)]
    text = _shared_text([*own, *given])
    if len(own) < _MIN_PROMPTS or len(text.split()) < _MIN_WORDS or repetition_in(text):
        return None
    if any(nonsense_sign(request_of(state, result), result.response) for result in own):
        return None
    prompts = len({result.source for result in [*own, *given]})
    evidence = (
        f"{prompts} different prompts all got one answer: {quotation(text)}{_rendering(state)}"
    )
    return Fault("one_answer", evidence, own[1:3], Rule(test="same_answer"))


def _shared_text(answers: list[Result]) -> str:
    """Return the text of which every answer is the whole or, if its cap cut it, the start."""
    texts = [generated_text(result.response).strip() for result in answers]
    longest = max(texts, key=len, default="")
    is_shared = all(
        longest.startswith(text) if result.response.capped and text else text == longest
        for result, text in zip(answers, texts, strict=True)
    )
    return longest if is_shared else ""


def _no_template(state: DiagnosisState) -> Fault | None:
    """Find that the model gets bare text. A low count alone may leave the template out."""
    greeting = next(iter(answers_to(state, GREETING)), None)
    if greeting is None or (request := request_of(state, greeting)).is_raw:
        return None
    response, count = greeting.response, greeting.response.prompt_tokens
    is_bare = bool(count and count <= _BARE_GREETING_TOKENS and not response.cached_tokens)
    # Some sound models begin every reply with a space.
    replies = (
        r for r in answers_to(state, PLAIN) if questions.is_right(r) and not r.response.capped
    )
    rambles = response.content.startswith(" ") and response.capped and not any(replies)
    goes_on = rambles or bool(_GOES_ON.match(response.content))
    is_shown = is_bare and (goes_on or (request.is_counted_exactly and response.capped))
    rendered = _rendered_request(state)
    if not (is_shown and counts_grow(state)) and not (rendered and is_rendered_bare(*rendered[1:])):
        return None
    evidence = f"“Hi” got the answer {quotation(response.content)}"
    if goes_on:
        evidence = f"“Hi” was continued as raw text: {quotation('Hi' + response.content)}"
    if is_bare:
        evidence += f" It became {counted(count or 0, 'token')}, which leaves none for a template."
    rule = Rule(test="tokens_at_most", number=_BARE_GREETING_TOKENS) if is_bare else None
    return Fault("no_template", evidence + _rendering(state), [greeting], rule)


def _rendered_request(state: DiagnosisState) -> tuple[Result, Request, str] | None:
    """Return an answer to the prompt that the engine rendered, its request, and that rendering."""
    prompt_id, rendered = state.run.server.rendered or (None, "")
    result = next((r for r in opening_results(state) if r.prompt.id == prompt_id), None)
    return (result, request_of(state, result), rendered) if result else None


def _rendering(state: DiagnosisState) -> str:
    """Quote the engine's rendering of the first prompt in a sentence, if it shows the fault."""
    found = _rendered_request(state)
    if found and (is_rendered_bare(*found[1:]) or any(parts_not_rendered(*found[1:]))):
        return f" The engine renders your prompt as {quotation(found[2])}."
    return ""


def _lost_part(state: DiagnosisState) -> tuple[Result, str] | None:
    """Name the system message or the tools, if the engine's rendering lacks them."""
    if (found := _rendered_request(state)) is None or not counts_grow(state):
        return None
    result, request, rendered = found
    texts = [r.response.text for r in given_results(state) if r.source == result.source]
    knows_a_tool = any(name in text for name in request.tools for text in texts)
    for part in parts_not_rendered(request, rendered):
        if part == "system message" or (part == "tools" and not knows_a_tool):
            return result, part
    return None


def _lost_part_by_count(state: DiagnosisState) -> Fault | None:
    """Confirm a part that the rendering lacks: the request has as many tokens without it."""
    pair = [
        result
        for result in state.evidence.checked
        if result.has_purpose("confirm") and result.is_for(Template.code)
    ]
    counts = [result.response.prompt_tokens for result in pair]
    if (lost := _lost_part(state)) is None or len(pair) < 2 or not counts[0] or not counts[1]:
        return None
    if counts[0] > counts[1]:
        return None
    return Fault(
        "text_dropped",
        f"Your request has {counts[0]:,} tokens with its {lost[1]} and {counts[1]:,} without, and"
        " the engine's rendering of it lacks that part.",
        pair[::-1],
        Rule(test="tokens_apart_at_most", number=0),
        summary=f"The chat template drops the request's {lost[1]}",
    )


TEMPLATE = Template()
