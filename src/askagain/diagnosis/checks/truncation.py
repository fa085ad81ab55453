"""Truncation: does the server read the whole prompt, or say that it cannot?

A server may refuse a prompt that is too long, but it must not drop part of one in silence. The sign
is a token count that does not follow the prompt's length. That is tried on the user's own longest
request, and on one ordinary prompt of askagain's own. Longer prompts of ours are fitted to the
context, and what happens to them is no fault.
"""

import copy
from functools import partial

from askagain.analysis.health.prompts import (
    SLACK,
    asks_for_truncation,
    context_of,
    tokens_needed,
    truncation_sign,
)
from askagain.diagnosis import effort
from askagain.diagnosis.checks import questions
from askagain.diagnosis.checks.check import (
    NOT_ASKED,
    Check,
    Examination,
    Fault,
    Outcome,
    alone,
    opening_results,
    request_of,
)
from askagain.diagnosis.checks.questions import EARLIER, FAR, FILLING, GREETING, LONGER, answers_to
from askagain.diagnosis.checks.template import counts_grow
from askagain.diagnosis.evidence import Result, is_answer
from askagain.diagnosis.planner import Steps
from askagain.diagnosis.state import DiagnosisState
from askagain.dialects.neutral import SYSTEM_ROLES, objects_in
from askagain.dialects.request_parts import text_length, text_locations
from askagain.engines.replies import is_about_the_context
from askagain.runner.batch_bodies import plain_words
from askagain.schema.base import Json
from askagain.schema.checks import Rule
from askagain.schema.findings import Claim
from askagain.schema.formatting import counted
from askagain.schema.plan import Prompt
from askagain.schema.response import Failure

# A count follows the text if it moves by this share of the fewest tokens that were removed.
_MIN_SHARE_COUNTED = 0.25
_MIN_CONTEXT = 256
# In characters.
_MIN_REMOVED_OF_A_TURN, _MIN_REMOVED, _MAX_REMOVED = 16, 100, 400
# No tokenizer puts more letters than this into a token, on average.
_MAX_LETTERS_A_TOKEN = 6
# The prompt that fills a small context leaves this many tokens, which its answer then passes.
_TOKENS_LEFT, _TOKENS_A_WORD = 32, 1.1


class Truncation(Check):
    code = "truncation"

    def send(self, exam: Examination) -> Steps[None]:
        if counts_grow(exam.state):
            yield from self._try_the_given_request(exam)
        if not answers_to(exam.state, GREETING) or exam.state.no_real_answers:
            return
        far = questions.line_to_recall(exam.planner, effort.ORDINARY_PROMPT_WORDS, FAR)
        result = yield from questions.ask(exam, self.code, far, may_be_cached=True, logprobs=True)
        if counts_grow(exam.state) and not exam.state.memo(self.fault):
            yield from self._try_our_own(exam, result)

    def _try_the_given_request(self, exam: Examination) -> Steps[None]:
        """Count the longest request's tokens as it is, and with some of its first words removed.

        Adding words could itself overflow the context. Both are fresh, since a count may leave out
        cached tokens.
        """
        answered = [r for r in opening_results(exam.state) if is_answer(r.response)]
        longest = max(answered, key=lambda r: text_length(r.prompt.body), default=None)
        if longest is None or asks_for_truncation(request_of(exam.state, longest)):
            return
        if shorter := _with_fewer_words(longest.prompt):
            setup = alone(longest.setup).but(
                cap=effort.GREETING_TOKENS, stream=False, logprobs=False, fresh=True
            )
            shorter = exam.planner.adopt(shorter)
            for prompt in (shorter, longest.prompt):
                yield from exam.send(self.code, setup, [prompt], "confirm")
            request = request_of(exam.state, longest)
            has_turns = len(objects_in(request.body.get("messages"))) > 1
            if has_turns and not request.is_counted_exactly and exam.state.memo(self.fault):
                greeting = questions.greeting_after_a_turn(exam.planner)
                yield from exam.send(self.code, questions.own_setup(exam.planner, 1), [greeting])
            if any(_may_be_cut(exam.state, r) for r in answered if r.source == longest.source):
                yield from exam.send(self.code, alone(longest.setup), [shorter], "show")

    def _try_our_own(self, exam: Examination, ordinary: Result) -> Steps[None]:
        """Follow up a low count with a longer prompt, or have an answer pass a small context."""
        planner, words = exam.planner, effort.ORDINARY_PROMPT_WORDS
        request, count = request_of(exam.state, ordinary), ordinary.response.prompt_tokens
        if count and (count < words or truncation_sign(request, ordinary.response)):
            longer = questions.line_to_recall(planner, 2 * words, LONGER)
            yield from exam.send(self.code, questions.own_setup(planner, 1), [longer])
        elif (context := context_of(request)) and context < effort.ORDINARY_CONTEXT:
            template = answers_to(exam.state, GREETING)[0].response.prompt_tokens or 0
            filler = plain_words(max(int((context - template - _TOKENS_LEFT) / _TOKENS_A_WORD), 0))
            story = questions.question(planner, FILLING, f"{filler}\n\nWrite a long story of this.")
            setup = questions.own_setup(planner, 3 * _TOKENS_LEFT)
            yield from exam.send(self.code, setup, [story])

    def why_not_retried(self, state: DiagnosisState, claim: Claim, tries: int) -> str | None:
        pair = (r for r in state.evidence.checked if r.is_for(self.code))
        errors = (result.response.error for result in [*opening_results(state), *pair])
        if other := next((error for error in errors if error and not _is_too_long(error)), None):
            return f"a long request failed ({other.label}), and may still be cut"
        return None

    def fault(self, state: DiagnosisState) -> Fault | None:
        given, own = _pairs(state)
        return (
            _by_growth(state, given, "Your request")
            or _by_one_count(state, opening_results(state), "your request")
            or _by_one_total(state)
            or _by_growth(state, own, "An ordinary prompt")
            or _by_one_count(state, answers_to(state, FAR, FILLING), "an ordinary prompt")
        )

    def without_a_fault(self, state: DiagnosisState) -> Outcome:
        if not answers_to(state, GREETING):
            return "untested", NOT_ASKED
        if not counts_grow(state):
            return "untested", "The server gives no token counts that follow the prompt's length."
        read = [*answers_to(state, FAR, FILLING), *_pairs(state)[0]]
        longest = max((result.response.prompt_tokens or 0 for result in read), default=0)
        refusals = (result.response.error for result in questions.results_for(state, FAR))
        if any(error and _is_too_long(error) for error in refusals):
            return "passed", "The server refuses a prompt that is too long, and does not cut it."
        if not longest:
            return "untested", NOT_ASKED
        if _counts_only_the_last_turn(state):
            return "untested", "The server's token counts leave earlier turns out."
        context = state.run.server.context
        limit = f" The context is {context:,}." if context else ""
        return "passed", f"A prompt of {longest:,} tokens was read whole.{limit}"


def _is_too_long(error: Failure) -> bool:
    return error.status == 413 or is_about_the_context(error)


def _pairs(state: DiagnosisState) -> tuple[list[Result], list[Result]]:
    """Return the shorter and the longer form of the user's request, and of our own prompt."""
    given = [
        result
        for result in state.evidence.checked
        if result.has_purpose("confirm") and result.is_for(Truncation.code)
        if is_answer(result.response)
    ]
    return given, [*answers_to(state, FAR)[:1], *answers_to(state, LONGER)]


def _counts_only_the_last_turn(state: DiagnosisState) -> bool:
    """Tell whether a short conversation was counted as its last turn alone, as an estimate may."""
    greetings, conversations = answers_to(state, GREETING), answers_to(state, EARLIER)
    counts = [
        results[0].response.prompt_tokens for results in (greetings, conversations) if results
    ]
    return len(counts) == 2 and counts[0] == counts[1]


def _by_growth(state: DiagnosisState, pair: list[Result], name: str) -> Fault | None:
    """Find that two prompts of different lengths were counted alike."""
    counts = [count for result in pair if (count := result.response.prompt_tokens)]
    if len(counts) != 2:
        return None
    shorter, longer = (request_of(state, result) for result in pair)
    words, apart = len(longer.text.split()), len(longer.text.split()) - len(shorter.text.split())
    letters = sum(map(str.isalnum, longer.text)) - sum(map(str.isalnum, shorter.text))
    limit = _MIN_SHARE_COUNTED * letters / _MAX_LETTERS_A_TOKEN
    if counts[1] - counts[0] > limit or limit < 1 or _counts_only_the_last_turn(state):
        return None
    size, less = counted(words, "word"), f"{apart:,} words"
    if letters > _MAX_LETTERS_A_TOKEN * 2 * apart:
        size, less = counted(len(longer.text), "character"), f"{letters:,} letters"
    context = context_of(longer)
    return Fault(
        "prompt_cut",
        f"{name} of {size} was counted as {counts[1]:,} tokens, and as"
        f" {counts[0]:,} with {less} fewer." + (f" The context is {context:,}." if context else ""),
        pair,
        Rule(test="tokens_apart_at_most", number=limit),
        from_tokens=counts[1],
        tokens_needed=tokens_needed(longer, pair[1].response),
    )


def _by_one_count(state: DiagnosisState, results: list[Result], name: str) -> Fault | None:
    """Find a response whose own counts show that it did not fit the context."""
    for result in results:
        request, response = request_of(state, result), result.response
        sign = truncation_sign(request, response)
        context = context_of(request)
        fills_it = bool(context and (response.prompt_tokens or 0) > context - SLACK)
        # A count that is merely low may leave out cached tokens, which a fresh pair has told.
        if sign is None or (
            sign.kind == "prompt_cut" and not fills_it and _pairs(state)[result.prompt.own]
        ):
            continue
        is_shift = sign.kind == "context_shift"
        rule = Rule(test="tokens_at_most", number=response.prompt_tokens or 0)
        return Fault(
            sign.kind,
            f"The response to {name} {sign.seen}.",
            [result],
            Rule(test="passes_context", number=context or 0) if is_shift else rule,
            from_tokens=context or response.prompt_tokens,
            tokens_needed=tokens_needed(request, response),
        )
    return None


def _total(result: Result) -> int:
    return (result.response.prompt_tokens or 0) + (result.response.completion_tokens or 0)


def _may_be_cut(state: DiagnosisState, result: Result) -> bool:
    """Tell whether an answer to a long prompt ended short of its cap, just where a context does.

    After a short prompt, it is an answer that never ends that fills the context.
    """
    request, response, total = request_of(state, result), result.response, _total(result)
    context = context_of(request) or 1 << max(total - 1, _MIN_CONTEXT - 1).bit_length()
    is_capped = request.cap is not None and (response.completion_tokens or 0) >= request.cap
    return (
        abs(total - context) <= SLACK
        and not is_capped
        and 2 * (response.prompt_tokens or 0) > total
    )


def _by_one_total(state: DiagnosisState) -> Fault | None:
    """Find that the answer to a shorter prompt is longer, and ends at the very same token."""
    for again in (
        r for r in state.evidence.checked if r.is_for(Truncation.code) and r.has_purpose("show")
    ):
        alike = (r for r in opening_results(state) if r.source == again.source)
        cut = next(filter(partial(_may_be_cut, state), alike), None)
        if cut and _total(cut) == _total(again):
            prompts = [result.response.prompt_tokens or 0 for result in (cut, again)]
            return Fault(
                "answer_cut",
                f"After prompts of {prompts[0]:,} and {prompts[1]:,} tokens, the answer ended at"
                f" token {_total(cut):,} both times.",
                [cut],
                Rule(test="ends_at", number=_total(cut)),
                from_tokens=_total(cut),
                tokens_needed=2 * _total(cut),
            )
    return None


def _with_fewer_words(prompt: Prompt) -> Prompt | None:
    """Copy a prompt without some words of its first turns, which a server would drop first."""
    body, neutral = copy.deepcopy(prompt.body), copy.deepcopy(prompt.neutral)
    if not all(map(_remove_words, filter(None, [body, neutral]))):
        return None
    made = {"id": f"{prompt.id}~shorter", "body": body, "neutral": neutral}
    return prompt.model_copy(update=made | {"own": True, "source": prompt.id})


def _remove_words(body: Json) -> bool:
    """Take up to half of each of the first user turns out, and tell whether that was enough."""
    turns = objects_in(body.get("messages") or body.get("input"))
    by_role = (
        [turn for turn in turns if turn.get("role") == "user"],
        [turn for turn in turns if turn.get("role") in SYSTEM_ROLES],
        [] if turns else [body],
    )
    removed = 0
    for holder, key in (place for part in by_role for place in text_locations(part)):
        text = holder[key]
        start = min(len(text) // 2, _MAX_REMOVED - removed)
        if start >= _MIN_REMOVED_OF_A_TURN:
            # Begin at a word, where the text has words.
            holder[key] = text[text.rfind(" ", start // 2, start) + 1 or start :]
            removed += len(text) - len(holder[key])
        if removed >= _MIN_REMOVED:
            return True
    return False


TRUNCATION = Truncation()
