"""Checks of whether a difference between answers would have shown.

"Fixed", "passed", "identical" and "not seen" each claim that it would. Every command checks here
whether the answers are real answers, whether the intended load was reached, and whether a failure
hides anything. A blind spot is a reason why agreement would prove nothing.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import median_low
from typing import NamedTuple, Self

import numpy as np

from askagain.analysis.arm_results import MAX_UNSCORABLE, ArmResults
from askagain.dialects import DIALECTS, dialect_named
from askagain.difference.alignment import generated_text
from askagain.difference.repetition import has_collapsed
from askagain.difference.vectors import has_a_zero_vector, values_of
from askagain.engines.catalogue import where_to_look
from askagain.schema.base import canonical
from askagain.schema.formatting import counted
from askagain.schema.response import Exchange, Response
from askagain.schema.run import Run
from askagain.schema.sizes import Reach

# Two texts may share a vector by differing only in case, or only past where they are cut.
_TEXTS_FOR_CONSTANT = 3
PROMPTS_FOR_CONSTANT = 5
# The share of the background requests that must succeed for the load to count.
_MIN_SERVED = 0.75


class BlindSpot(NamedTuple):
    """A reason why a difference might not have shown, and what to do about it."""

    evidence: str
    """What was observed, as a clause in askagain's own words."""
    remedy: str

    @property
    def said(self) -> str:
        """Return the evidence as a sentence."""
        return f"{self.evidence[0].upper()}{self.evidence[1:]}."

    @property
    def sentences(self) -> str:
        """Return the evidence as a sentence, followed by the remedy."""
        return f"{self.said} {self.remedy}"


@dataclass(frozen=True)
class Observed:
    """The responses received under one condition, and what that condition was meant to be."""

    run: Run
    responses: Sequence[Response]
    """The measured responses, including the failed ones."""
    beside: Sequence[Exchange] = ()
    """The unmeasured requests that were sent to create load."""
    resent: Sequence[Response] = ()
    at_once: int = 1
    """The number of requests that were meant to be in flight together."""
    needs_logprobs: bool = False

    @classmethod
    def of(cls, results: ArmResults) -> Self:
        """Describe the responses and the intended concurrency of one arm."""
        arm = results.arm
        # With nothing to fill the slots, an arm can hold only so many.
        max_in_flight = arm.n if arm.mode == "burst" else len(results.prompts)
        at_once = arm.k if arm.filler else min(arm.k or 1, max_in_flight)
        return cls(results.run, results.responses, results.filler, results.resent, at_once or 1)

    @property
    def answers(self) -> list[Response]:
        """Return the responses that neither failed nor were cut by a content filter."""
        return [
            response
            for response in self.responses
            if response.error is None and not response.filtered
        ]


def blind_spot(observed: Observed) -> BlindSpot | None:
    """Return the first reason why agreement here would show nothing, or None."""
    checks = (lost_responses, empty_answers, false_answers, missing_load, missing_logprobs)
    return next(filter(None, (check(observed) for check in checks)), None)


def lost_responses(observed: Observed) -> BlindSpot | None:
    """Report failed, filtered and resent requests, each of which counts as if it had differed.

    A resent request counts only under load, because its second try did not meet the same load.
    """
    resent = len(observed.resent) if observed.at_once > 1 else 0
    lost = len(observed.responses) - len(observed.answers) + resent
    if not lost:
        return None
    total = counted(len(observed.responses) + resent, "request")
    return BlindSpot(
        f"{lost:,} of {total} failed, were cut or were refused, and may have differed",
        where_to_look(observed.run.server),
    )


def empty_answers(observed: Observed) -> BlindSpot | None:
    """Report a blind spot if more than half of the answers are empty."""
    answers = [row for response in observed.answers for row in response.rows or [response]]
    # The first token of an answer may well be blank.
    empty = sum(not generated_text(answer).strip() and not answer.capped for answer in answers)
    if 2 * empty <= len(answers):
        return None
    return BlindSpot(
        f"{empty:,} of {counted(len(answers), 'answer')} were empty",
        "Check that the prompts fit the server's context.",
    )


def false_answers(observed: Observed) -> BlindSpot | None:
    """Report answers that would agree with each other whatever the model computed."""
    answers = observed.answers
    by_text = {generated_text(answer): answer for answer in answers}
    texts = Counter(map(generated_text, answers))
    collapsed = sum(count for text, count in texts.items() if has_collapsed(by_text[text]))
    if collapsed > MAX_UNSCORABLE * len(answers):
        return BlindSpot(
            f"{collapsed:,} of {counted(len(answers), 'answer')} collapse into repetition",
            "Read them: that is a fault of the server or of its weights.",
        )
    if _are_degenerate_vectors(observed.run, list(by_text.values())):
        return BlindSpot(
            "the server gave vectors of zeros, or one vector or score for every item",
            "That is a fault of the server, or the wrong kind of model.",
        )
    if len(texts) == 1 and (
        _matches_trial_answer(observed) or _is_shared_by_many_prompts(observed)
    ):
        return BlindSpot(
            "the server gave one and the same answer to every prompt",
            "Read it: it may be an error sent as an answer. If it is right, add a prompt that has"
            " another.",
        )
    return None


def is_one_right_answer(observed: Observed) -> bool:
    """Tell whether all prompts share one answer that may still be right, so a user may pin it.

    This requires that the preflight's trial prompt, at least, got a different answer.
    """
    texts = {generated_text(answer) for answer in observed.answers}
    is_plain = not any(answer.vectors or has_collapsed(answer) for answer in observed.answers)
    has_another = bool(observed.run.server.trial_answer) and not _matches_trial_answer(observed)
    return len(texts) == 1 and is_plain and has_another


def missing_load(observed: Observed) -> BlindSpot | None:
    """Report that the background load failed, or that too few requests were in flight together."""
    if observed.at_once == 1:
        return None
    background = [exchange for exchange in observed.beside if exchange.company]
    failed = sum(exchange.error is not None for exchange in background)
    if failed > (1 - _MIN_SERVED) * len(background):
        return BlindSpot(
            f"{failed:,} of the {counted(len(background), 'request')} beside them failed",
            where_to_look(observed.run.server),
        )
    peaks = in_flight_with(observed.answers, observed.beside)
    if peaks and (peak := median_low(peaks)) < max(observed.at_once / 2, 2):
        return BlindSpot(
            f"only {peak:,} of the {observed.at_once:,} requests meant were in flight together",
            "Raise --max-rps or --max-cost if one is set, or lower --k.",
        )
    return None


def missing_logprobs(observed: Observed) -> BlindSpot | None:
    """Report that logprobs were needed and that at least half of the answers lack them."""
    answers = observed.answers
    if not observed.needs_logprobs or 2 * sum(map(_has_logprobs, answers)) > len(answers):
        return None
    return BlindSpot("no logprobs came back", "Have the server give them, as it did before.")


def in_flight_with(responses: Sequence[Response], others: Iterable[Exchange]) -> list[int]:
    """Return the peak number of successful requests in flight during each timed response."""
    spans = _spans(responses)
    if not len(spans):
        return []
    starts, ends = np.sort(np.concatenate([spans, _spans(others)]), axis=0).T
    at_each_start = np.arange(1, len(starts) + 1) - np.searchsorted(ends, starts)
    first = np.searchsorted(starts, spans[:, 0])
    last = np.searchsorted(starts, spans[:, 1], "right")
    return [int(at_each_start[a:b].max(initial=1)) for a, b in zip(first, last, strict=True)]


def max_lengths_of(responses: Iterable[Response]) -> Reach:
    """Return the maximum answer and prompt lengths seen, and whether any answer called a tool."""
    answers = [response for response in responses if response.error is None]
    return Reach(
        answer_tokens=max(map(_tokens_shown, answers), default=0) or None,
        prompt_tokens=max((answer.prompt_tokens or 0 for answer in answers), default=0) or None,
        has_tool_call=any(answer.tool_calls for answer in answers),
    )


def _tokens_shown(answer: Response) -> int:
    """Count an answer's tokens without any reasoning that is hidden, and so was not compared."""
    hidden = 0 if answer.reasoning else answer.reasoning_tokens or 0
    return max((answer.completion_tokens or 0) - hidden, 0)


def _matches_trial_answer(observed: Observed) -> bool:
    """Tell whether the first answer is also what the preflight's trial prompt got.

    A few prompts may share an answer, and many may share an opening, but not with the trial prompt.
    """
    text, trial = (
        generated_text(observed.answers[0]).strip(),
        observed.run.server.trial_answer or "",
    )
    return bool(text and trial) and text.startswith(trial) and (text == trial or " " in trial)


def _is_shared_by_many_prompts(observed: Observed) -> bool:
    """Tell whether the one answer is whole, is not blank, and was given to many prompts."""
    first = observed.answers[0]
    sources = {prompt.id: prompt.source or prompt.id for prompt in observed.run.prompts}
    prompts = {sources.get(answer.prompt_id) for answer in observed.answers}
    return (
        bool(generated_text(first).strip())
        and len(prompts) >= PROMPTS_FOR_CONSTANT
        and not first.capped
    )


def _are_degenerate_vectors(run: Run, answers: Sequence[Response]) -> bool:
    """Tell whether a vector is all zeros, or many different items got one and the same vector."""
    vectors = {vector for answer in answers for vector in answer.vectors if vector}
    if has_a_zero_vector(vectors):
        return True
    if len(vectors) != 1 or run.api not in DIALECTS:
        return False
    asked = {answer.prompt_id for answer in answers}
    bodies = (prompt.body for prompt in run.prompts if prompt.id in asked and prompt.body)
    items = {canonical(item) for body in bodies for item in dialect_named(run.api).items_of(body)}
    is_a_score = len(values_of(*vectors)) == 1
    return len(items) >= (PROMPTS_FOR_CONSTANT if is_a_score else _TEXTS_FOR_CONSTANT)


def _has_logprobs(response: Response) -> bool:
    return bool(response.vectors or (response.tokens and response.tokens.text))


def _spans(exchanges: Iterable[Exchange]) -> np.ndarray:
    """Return the start and end times of the successful requests, one row for each."""
    served = (exchange for exchange in exchanges if exchange.error is None)
    timed = [
        (exchange.start, exchange.end)
        for exchange in served
        if exchange.start is not None and exchange.end is not None
    ]
    return np.array(timed, float).reshape(-1, 2)
