"""Recall: can the model repeat a few random words from its prompt?

The right answer is known, so this works with no logprobs and with forced sampling. A small model is
sound without being perfect, so the check fails only on a clear result: no try at all gives the
words back, or the same prompts are right when idle and cold, and wrong when busy or cached. A
slight fault passes.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress, pairwise

from askagain.analysis.health.messages import is_spent_on_reasoning
from askagain.analysis.health.signs import quotation
from askagain.diagnosis import effort
from askagain.diagnosis.checks import questions
from askagain.diagnosis.checks.check import NOT_ASKED, Check, Examination, Fault, Outcome
from askagain.diagnosis.checks.errors import ERRORS
from askagain.diagnosis.checks.nonsense import NONSENSE
from askagain.diagnosis.checks.questions import FAR, LONG, NEAR, PLAIN, answers_to
from askagain.diagnosis.checks.template import TEMPLATE
from askagain.diagnosis.checks.truncation import TRUNCATION
from askagain.diagnosis.evidence import Result, is_answer
from askagain.diagnosis.onset import bisect_length, from_this_length
from askagain.diagnosis.planner import Steps
from askagain.diagnosis.speed import lengths_of
from askagain.diagnosis.state import DiagnosisState
from askagain.dialects.request_parts import text_length, texts_of
from askagain.difference.alignment import generated_text
from askagain.difference.repetition import has_collapsed
from askagain.runner.long_text import tokens_in_long_text
from askagain.schema.checks import Rule
from askagain.schema.findings import Claim
from askagain.schema.run import Run

# An answer recalls its line if it has this share of the neighbouring pairs of words.
_RECALLED = 0.6
_REFUSAL = re.compile(
    r"\b(?:sorry|unable|cannot|can[’']t|won[’']t|not (?:able|allowed|permitted)|can only|blocked"
    r"|polic(?:y|ies))\b",
    re.IGNORECASE,
)
_SENTENCE = re.compile(r"\s*\S+(?: \S+){3,}[.!。]\s*")
# A classifier answers in a word or two, whatever it is asked.
_MAX_LABEL_WORDS = 2
_CACHED, _BUSY = "when the prompt is cached", "under load"

Contrast = list[tuple[Result, list[Result]]]
"""For each line, its answer when idle and cold, and its answers under one condition."""


class Recall(Check):
    code = "recall"

    def send(self, exam: Examination) -> Steps[None]:
        is_explained = any(exam.state.memo(other.fault) for other in (TEMPLATE, NONSENSE))
        if not answers_to(exam.state, NEAR):
            return
        for tried in range(1, 1 if is_explained else effort.RECALL_TRIES):
            answers = answers_to(exam.state, NEAR)
            if any(map(_recalls, answers)):
                break
            # A model may need more room, to reason or to say something first.
            cap = effort.WHOLE_ANSWER_TOKENS if tried == effort.RECALL_TRIES - 1 else None
            if any(is_spent_on_reasoning(result.response) for result in answers):
                cap = effort.REASONING_TOKENS
            line = questions.line_to_recall(exam.planner)
            result = yield from questions.ask(exam, self.code, line, cap=cap)
            if is_spent_on_reasoning(result.response) and cap == effort.REASONING_TOKENS:
                break
        yield from self._contrast(exam, _CACHED, FAR, 1)
        k = min(exam.max_k, ERRORS.safe_load(exam.state) or exam.max_k, effort.CHECK_K)
        if k > 1 and not exam.state.memo(self.fault):
            yield from self._contrast(exam, _BUSY, NEAR, k)

    def _contrast(self, exam: Examination, condition: str, family: str, k: int) -> Steps[None]:
        """Ask for a recalled line again under a condition, and for fresh ones if it is lost."""
        idle = next(filter(_recalls, answers_to(exam.state, family)), None)
        for tried in range(effort.RECALL_TRIES if idle else 0):
            assert idle
            if tried:
                words = effort.ORDINARY_PROMPT_WORDS if family == FAR else 0
                line = questions.line_to_recall(exam.planner, words, family)
                (idle,) = yield from exam.send(self.code, idle.setup, [line])
            again = yield from exam.send(
                self.code, idle.setup.but(k=k), [idle.prompt] * k, "confirm"
            )
            if _is_kept(again) or _lost_lines(exam.state, condition):
                return

    def follow_up(self, exam: Examination, results: Sequence[Result]) -> Steps[None]:
        """Look into a long prompt whose key words were lost, where no logprob can show a fault."""
        for result in results:
            if not (result.has_a_long_prompt and result.reference) or result.response.tokens:
                continue
            pair = result, replace(result, response=result.reference)
            is_lost = any(map(_recalls, pair)) and any(map(_forgets, pair))
            if is_lost and result.setup.openings and not answers_to(exam.state, LONG):
                yield from self._contrast_at_length(exam, result.setup.openings[0], result.setup.k)

    def retry(self, exam: Examination, fault: Fault, tries: int, earlier: Run) -> Steps[None]:
        if (prompt := fault.shown[0].prompt).family == LONG:
            length = tokens_in_long_text(" ".join(texts_of(prompt.body)))
            yield from self._contrast_at_length(exam, length, min(fault.from_k or 1, exam.max_k))

    def _contrast_at_length(self, exam: Examination, length: int, k: int) -> Steps[None]:
        """Ask fresh long prompts cold and then cached or busy, and find the onset of any loss."""
        planner, condition = exam.planner, _BUSY if k > 1 else _CACHED
        planner.activity = "checking recall in a long prompt"

        def is_lost(length: int) -> Steps[bool]:
            line = questions.line_to_recall(planner, length, LONG)
            idle = yield from questions.ask(
                exam, self.code, line, cap=effort.LONG_RECALL_TOKENS, may_be_cached=k == 1
            )
            setup = idle.setup.but(k=k, company=("alike",) if k > 1 else ())
            again = yield from exam.send(self.code, setup, [line], "confirm")
            return not _is_kept(again)

        for _ in range(effort.RECALL_TRIES):
            if not (yield from is_lost(length)):
                return
            if _lost_lines(exam.state, condition):
                yield from bisect_length(length, is_lost)
                return

    def why_not_retried(self, state: DiagnosisState, claim: Claim, tries: int) -> str | None:
        # A second condition is the length from which the fault showed.
        families = (LONG,) if claim.only_when[1:] else (NEAR, FAR)
        for condition in claim.only_when[:1]:
            if not any(
                _is_kept(again) and again[0].setup.k >= claim.at_once
                for idle, again in _contrast_of(state, condition)
                if idle.prompt.family in families
            ):
                return f"no line was repeated {' and '.join(claim.only_when)}"
        return None

    def explained_by(self, fault: Fault) -> Sequence[Check]:
        return () if fault.only_when else (TEMPLATE, NONSENSE, TRUNCATION)

    def fault(self, state: DiagnosisState) -> Fault | None:
        return _never(state) or _under(state, _CACHED) or _under(state, _BUSY)

    def without_a_fault(self, state: DiagnosisState) -> Outcome:
        near, far = answers_to(state, NEAR), answers_to(state, FAR)
        if not near:
            return "untested", NOT_ASKED
        if not any(map(_recalls, near + far)):
            return "untested", _why_unclear(state, near)
        held = [
            word
            for word, condition in (("cached", _CACHED), ("busy", _BUSY))
            if any(_is_kept(again) for _, again in _contrast_of(state, condition))
        ]
        how = " and ".join(filter(None, [", ".join(["idle", *held][:-1]), ["idle", *held][-1]]))
        back = f"from {effort.ORDINARY_PROMPT_WORDS} words back"
        reach = f", and {back}" if any(map(_recalls, far)) else f", but not {back}" if far else ""
        long = [r for r in state.evidence.results if r.has_a_long_prompt and r.side == "anchor"]
        if tokens := max((lengths_of(result)[0] for result in long if _recalls(result)), default=0):
            reach = f", and words from all through a prompt of {tokens:,} tokens"
        if lost := list(filter(has_lost_the_key_words, long)):
            reach += f", but none from a prompt of {lengths_of(lost[0])[0]:,} tokens"
        return "passed", f"It repeats a line when {how}{reach}. A slight fault would pass."


def has_lost_the_key_words(result: Result) -> bool:
    """Tell whether a whole answer to the long prompt has none of its key words."""
    words = re.findall(r"[a-z]+", generated_text(result.response).lower())
    is_cut_in_thought = result.response.capped and not result.response.content.strip()
    return (
        _forgets(result) and not is_cut_in_thought and set(words).isdisjoint(result.prompt.expected)
    )


def _share_recalled(result: Result) -> float:
    """Return the share of the line's neighbouring pairs of words that the answer has in order."""
    expected = result.prompt.expected
    words = re.findall(r"[a-z]+", generated_text(result.response).lower())
    said = set(pairwise(word for word in words if word in expected))
    return sum(pair in said for pair in pairwise(expected)) / max(len(expected) - 1, 1)


def _recalls(result: Result) -> bool:
    return _share_recalled(result) >= _RECALLED


def _forgets(result: Result) -> bool:
    """Tell whether the model tried, and gave back no two words of the line in order."""
    response = result.response
    if not is_answer(response) or response.empty or has_collapsed(response):
        return False
    return not (_REFUSAL.search(response.content) or _share_recalled(result))


def _only_labels(state: DiagnosisState) -> bool:
    answers = answers_to(state, PLAIN, NEAR)
    return not any(map(questions.is_right, answers_to(state, PLAIN))) and all(
        len(result.response.content.split()) <= _MAX_LABEL_WORDS for result in answers
    )


def _is_canned(state: DiagnosisState, lost: list[Result]) -> bool:
    """Tell whether every line got one reply, which is a sentence or answers other questions too.

    That is a guardrail's refusal, in whatever language.
    """
    text, *others = {result.response.content for result in lost}
    plain = {result.response.content for result in answers_to(state, PLAIN)}
    return not others and (text in plain or bool(_SENTENCE.fullmatch(text)))


def _never(state: DiagnosisState) -> Fault | None:
    idle = answers_to(state, NEAR, FAR)
    lost = [result for result in answers_to(state, NEAR) if _forgets(result)]
    if len(lost) < effort.RECALL_TRIES - 1 or _only_labels(state) or _is_canned(state, lost):
        return None
    # One pair of words may come by luck, or from a faint trace of the prompt.
    if sum(map(bool, map(_share_recalled, idle))) > 1 or any(map(_recalls, idle)):
        return None
    example = max(lost, key=lambda result: len(result.response.content))
    return Fault(
        "forgets",
        f"In {len(lost)} of {len(answers_to(state, NEAR))} tries it gave back no two words in"
        f" order. Asked to repeat"
        f" {quotation(' '.join(example.prompt.expected))}, it said"
        f" {quotation(example.response.content)}.",
        lost,
        Rule(test="lacks_words", words=[result.prompt.expected for result in lost]),
    )


def _contrast_of(state: DiagnosisState, condition: str) -> Contrast:
    first = {result.prompt.id: result for result in answers_to(state, NEAR, FAR, LONG)}
    again = [
        result
        for result in state.evidence.checked
        if result.has_purpose("confirm") and result.is_for(Recall.code)
        if (result.setup.k > 1) == (condition == _BUSY)
    ]
    return [
        (first[name], [result for result in again if result.prompt.id == name])
        for name in dict.fromkeys(result.prompt.id for result in again)
        if name in first
    ]


def _is_kept(again: list[Result]) -> bool:
    """Tell whether half of a batch recalls. The first of a busy batch may meet an idle server."""
    return 2 * sum(map(_recalls, again)) >= len(again) > 0


def _lost_lines(state: DiagnosisState, condition: str) -> Contrast:
    """List the lines that were lost under a condition, if enough were and none as long was kept."""
    contrast = _contrast_of(state, condition)
    lost = [
        (idle, again)
        for idle, again in contrast
        if _recalls(idle) and 2 * sum(map(_forgets, again)) > len(again)
    ]
    kept = [text_length(idle.prompt.body) for idle, again in contrast if _is_kept(again)]
    if kept:
        is_long = [idle.prompt.family == LONG for idle, _ in lost]
        lost = [
            line for line in compress(lost, is_long) if text_length(line[0].prompt.body) > max(kept)
        ]
    return lost if len(lost) >= effort.LINES_FOR_A_CONTRAST else []


def _under(state: DiagnosisState, condition: str) -> Fault | None:
    if not (lost := _lost_lines(state, condition)):
        return None
    idle, again = lost[0]
    wrong = next(filter(_forgets, again))
    shown = again if condition == _BUSY else [idle, *again]
    onset = min(lengths_of(line)[0] for line, _ in lost) if idle.prompt.family == LONG else None
    return Fault(
        "forgets",
        f"It repeated {len(lost)} lines when idle and cold, and lost them {condition}. For"
        f" {quotation(' '.join(idle.prompt.expected))} it then said"
        f" {quotation(wrong.response.content)}.",
        shown,
        Rule(test="lacks_words", words=[[] if r is idle else r.prompt.expected for r in shown]),
        only_when=[condition, *([from_this_length(onset)] if onset else [])],
        from_tokens=onset,
        from_k=again[0].setup.k if condition == _BUSY else None,
    )


def _why_unclear(state: DiagnosisState, near: list[Result]) -> str:
    if any(state.memo(other.fault) for other in (TEMPLATE, NONSENSE)):
        return "This cannot be told while the prompt is lost or the answers are nonsense."
    if any(is_spent_on_reasoning(result.response) for result in near):
        return "Reasoning used up the token cap before the model repeated the line."
    if any(_REFUSAL.search(result.response.content) for result in near):
        return "The model declined to repeat a line."
    return f"In {len(near)} tries, the model neither repeated a line nor clearly failed to."


RECALL = Recall()
