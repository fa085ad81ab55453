"""askagain's own long prompt and long answer: how each is asked for, and how it is read again.

`long_prompts.py` and `long_answers.py` try them under each condition. They are sent with the user's
parameters, apart from those that would bind the answer to another prompt.
"""

import random
from collections.abc import Sequence

from askagain import limits
from askagain.diagnosis import effort
from askagain.diagnosis.checks.questions import NOUNS
from askagain.diagnosis.evidence import Result
from askagain.diagnosis.planner import PlannedBatch, Planner, Steps
from askagain.diagnosis.search import Search
from askagain.diagnosis.sizing import has_logprobs
from askagain.diagnosis.speed import Work, lengths_of
from askagain.dialects.neutral import conversation
from askagain.engines.request_fields import CONSTRAINTS, PROMPT_BOUND
from askagain.runner.long_text import KEY_WORDS, QUESTION, STORY
from askagain.runner.routing import in_dialect
from askagain.schema.batches import Probe, Setup
from askagain.schema.plan import LONG_ANSWER, LONG_PROMPT, Prompt

_SUBJECT = "a girl who crosses a desert"
# A model that only continues text needs the story begun.
_RAW_OPENING = "\n\nChapter 1\n\nOnce upon a time,"


def story_prompt(planner: Planner) -> Prompt:
    """Return the request for a long answer, which is added to the run on first use."""
    opening = _RAW_OPENING if planner.run.api == "completions" else ""
    return _own_prompt(planner, LONG_ANSWER, STORY.format(_SUBJECT) + opening)


def long_question(planner: Planner) -> Prompt:
    """Return the question on a long text. A setup's `openings` put that text before it."""
    nonce = planner.run.spec and planner.run.spec.nonce
    words = random.Random(f"{nonce}/{LONG_PROMPT}").sample(NOUNS, KEY_WORDS)
    return _own_prompt(planner, LONG_PROMPT, QUESTION, words)


def unbound(search: Search, cap: int) -> Setup:
    """Return the reference with this cap, and without the fields that constrain an answer."""
    planner, reference = search.planner, search.reference
    fields = planner.dialect.common_form(planner.arm(reference).requests[0].parameters)
    bound = tuple(name for name in fields if name in PROMPT_BOUND or name in CONSTRAINTS)
    cap = min(cap, planner.settings.get("max_tokens") or cap)
    return reference.but(cap=cap, kept=None, without=bound)


def story_setup(search: Search) -> Setup:
    """Return the setup of an idle long answer."""
    parameters = search.planner.arm(search.reference).requests[0].flat()
    return unbound(
        search, max(search.effort.answer_tokens, search.planner.dialect.min_cap_for(parameters))
    )


def reread(search: Search, results: Sequence[Result]) -> Steps[None]:
    """Have the server read these long answers again, at as many positions as the effort allows."""
    for result in filter(has_logprobs, results):
        answer = lengths_of(result)[1]
        yield from search.planner.reread([result], _stride(search, answer), limits.REREAD_TOKENS)


def work_of_a_reading(search: Search, prompt: int, answer: int) -> Work:
    """Estimate `reread` on one answer. It takes logprobs."""
    if not search.reference.logprobs:
        return Work()
    return search.planner.work_of_rereading(prompt, answer, _stride(search, answer), 0)


def reread_another(search: Search, setup: Setup, prompt: Prompt, probe: Probe) -> Steps[None]:
    """Get an answer to a fresh variant of the prompt, and have it read again."""
    batch = PlannedBatch("tried", setup.but(fresh=True), [prompt])
    yield from reread(search, (yield from search.planner.send([batch], probe)))


def _stride(search: Search, answer: int) -> int:
    return max(-(-answer // search.effort.reread_positions), effort.REREAD_STRIDE)


def _own_prompt(planner: Planner, family: str, text: str, expected: Sequence[str] = ()) -> Prompt:
    known = (p for p in planner.known_prompts if p.own and p.family == family and not p.source)
    if prompt := next(known, None):
        return prompt
    body = {"messages": conversation(text)}
    own = Prompt(id=f"{family}-1", family=family, body=body, own=True, expected=list(expected))
    return planner.adopt(in_dialect(own, planner.run.api or "", planner.settings.get("system")))
