"""askagain's own questions, whose right answers are known. Several checks read the same answers.

They are model-written, and were tried on a model of 135M parameters at 4 bits, so that any sound
model can answer them. They carry only those of the user's fields that choose how the model is
served, such as a context size or a thinking switch.
"""

import random
from collections.abc import Sequence

from askagain.analysis.health.messages import is_spent_on_reasoning
from askagain.diagnosis import effort
from askagain.diagnosis.checks.check import Examination
from askagain.diagnosis.evidence import Result, is_answer
from askagain.diagnosis.planner import Planner, Steps
from askagain.diagnosis.state import DiagnosisState
from askagain.dialects.neutral import conversation
from askagain.difference.alignment import generated_text
from askagain.engines.request_fields import (
    CONSTRAINTS,
    KEEP_MARKERS,
    PENALTIES,
    PROMPT_BOUND,
    SERVING,
)
from askagain.runner.batch_bodies import plain_words
from askagain.runner.long_text import KEY_WORDS, QUESTION, long_text
from askagain.runner.routing import in_dialect
from askagain.runner.settings import single_overrides, values_of
from askagain.schema.base import Json
from askagain.schema.batches import Setup
from askagain.schema.checks import CheckCode
from askagain.schema.plan import CAP_FIELDS, Prompt

# The families of the questions.
GREETING, PLAIN = "askagain/greeting", "askagain/plain"
NEAR, FAR = "askagain/recall", "askagain/far-recall"
LONG = "askagain/long-recall"
LONGER, FILLING, EARLIER = "askagain/longer", "askagain/filling", "askagain/earlier-turn"

# Each has a question, the same for a model that only continues text, and the answer.
_PLAIN_QUESTIONS = (
    ("What is the capital of France?", "The capital of France is the city of", "paris"),
    ("What is the capital of Japan?", "The capital of Japan is the city of", "tokyo"),
    ("What is the capital of Italy?", "The capital of Italy is the city of", "rome"),
)
NOUNS = (
    "apple barrel blanket bottle cabin camel carpet castle cherry cotton curtain dolphin eagle"
    " finger guitar helmet honey kettle lantern lizard magnet monkey onion parrot pillow pirate"
    " potato pumpkin ribbon spider sugar temple tomato turtle umbrella wagon wallet wizard"
).split()
_RECALLED_WORDS = 6
_NOT_FOR_A_QUESTION = {*PROMPT_BOUND, *CONSTRAINTS, *PENALTIES, *KEEP_MARKERS}


def answers_to(state: DiagnosisState, *families: str) -> list[Result]:
    """List the answers to the questions of these families, in order."""
    return [result for result in results_for(state, *families) if is_answer(result.response)]


def results_for(state: DiagnosisState, *families: str) -> list[Result]:
    """List the results for the questions of these families, including the failed ones."""
    return [
        result
        for result in state.evidence.checked
        if result.prompt.own and result.prompt.family in families and result.has_purpose("screen")
    ]


def is_right(result: Result) -> bool:
    """Tell whether the answer to a plain question, or the reasoning before it, is the known one."""
    text = generated_text(result.response).lower()
    return any(word in text for word in result.prompt.expected)


def ask_the_basics(exam: Examination, code: CheckCode) -> Steps[None]:
    """Greet the model, ask the plain questions and have it repeat one line."""
    planner = exam.planner
    greeting = question(planner, GREETING, "Hi")
    (result,) = yield from exam.send(code, own_setup(planner, effort.GREETING_TOKENS), [greeting])
    if _is_refused(result):
        # `own_setup` now leaves the temperature out, which some models refuse.
        (result,) = yield from exam.send(
            code, own_setup(planner, effort.GREETING_TOKENS), [greeting]
        )
    if _is_refused(result):
        return
    for asked, begun, answer in _PLAIN_QUESTIONS:
        plain = question(planner, PLAIN, begun if _is_raw(planner) else asked, [answer])
        yield from ask(exam, code, plain, logprobs=True)
    yield from ask(exam, code, line_to_recall(planner))


def ask(
    exam: Examination,
    code: CheckCode,
    prompt: Prompt,
    *,
    cap: int | None = None,
    logprobs: bool = False,
    may_be_cached: bool = False,
) -> Steps[Result]:
    """Ask one question briefly, and with a higher cap if the model reasons where none can see."""
    planner = exam.planner
    setup = own_setup(planner, cap or effort.QUESTION_TOKENS)
    setup = setup.but(
        logprobs=logprobs and planner.run.server.logprobs,
        cache="asis" if may_be_cached else setup.cache,
    )
    if not reasons_unseen(exam.state):
        (result,) = yield from exam.send(code, setup, [prompt])
        if not reasons_unseen(exam.state):
            return result
    (result,) = yield from exam.send(code, setup.but(cap=effort.REASONING_TOKENS), [prompt])
    return result


def reasons_unseen(state: DiagnosisState) -> bool:
    """Tell whether hidden reasoning has used up the cap of a question."""
    responses = (result.response for result in state.evidence.checked if result.prompt.own)
    return any(is_spent_on_reasoning(response) and not response.reasoning for response in responses)


def own_setup(planner: Planner, cap: int) -> Setup:
    """Return the setup of a question: greedy, not streamed, and with nothing to constrain it."""
    is_zero_refused = any(map(_is_refused, results_for(planner.state, GREETING)))
    is_left_out = values_of(planner.settings, "temperature") == [None]
    given = planner.dialect.common_form(single_overrides(planner.settings))
    return Setup(
        checks="own",
        before=(),
        cap=cap,
        cache="bypass" if planner.state.can_bypass else "asis",
        stream=False,
        logprobs=False,
        sampling=(("temperature", None if is_zero_refused or is_left_out else 0),),
        without=tuple(name for name in given if name in _NOT_FOR_A_QUESTION),
    )


def line_to_recall(planner: Planner, words_between: int = 0, family: str = NEAR) -> Prompt:
    """Make a question that asks for a few random words, which no earlier diagnosis has sent."""
    nonce = planner.run.spec and planner.run.spec.nonce
    chance = random.Random(f"{nonce}/{len(planner.evidence.checked)}")
    if family == LONG:
        words = chance.sample(NOUNS, KEY_WORDS)
        return question(planner, family, f"{long_text(words_between, words)}\n\n{QUESTION}", words)
    words = chance.sample(NOUNS, _RECALLED_WORDS)
    line, between = " ".join(words), plain_words(words_between)
    if _is_raw(planner):
        text = f'The line: "{line}"\n{between}\nThe same line again: "{words[0]}'
        return question(planner, family, text, words[1:])
    if not words_between:
        return question(planner, family, f'Repeat this exactly: "{line}"', words)
    asked = "What is on my list? Give the words in order."
    text = f"My list is: {', '.join(words)}.\n\n{between}.\n\n{asked}"
    return question(planner, family, text, words)


def greeting_after_a_turn(planner: Planner) -> Prompt:
    """Make the greeting the second turn of a short conversation."""
    turns = [*conversation(_PLAIN_QUESTIONS[0][0]), {"role": "assistant", "content": "Paris."}]
    return question(planner, EARLIER, "Hi", after=turns)


def question(
    planner: Planner,
    family: str,
    text: str,
    expected: Sequence[str] = (),
    *,
    after: Sequence[Json] = (),
) -> Prompt:
    """Add a question to the run, in the form that its API takes. `after` are earlier turns."""
    dialect = planner.dialect
    theirs = dialect.common_form(dialect.parameters_of(planner.prompts[0].body))
    # The cap's value is replaced, but its spelling is one that this server takes.
    carried = {name: value for name, value in theirs.items() if name in (*SERVING, *CAP_FIELDS)}
    number = 1 + sum(prompt.family == family for prompt in planner.known_prompts)
    own = Prompt(
        id=f"{family}-{number}",
        family=family,
        body={"messages": [*after, *conversation(text)]},
        own=True,
        expected=list(expected),
    )
    own = in_dialect(own, planner.run.api or "", None)
    return planner.adopt(own.model_copy(update={"body": own.body | dialect.wire_form(carried)}))


def _is_raw(planner: Planner) -> bool:
    return planner.run.api == "completions"


def _is_refused(result: Result) -> bool:
    error = result.response.error
    return error is not None and error.rejects_request
