"""Whether a difference would have shown.

"Fixed", "passed", "identical" and "not seen" each claim that it would. Every command asks here:
whether the answers are answers, whether the condition held, and whether a failure hides anything.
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
from askagain.schema.base import canonical
from askagain.schema.formatting import counted
from askagain.schema.response import Exchange, Response
from askagain.schema.run import Run
from askagain.schema.sizes import Reach

# Two texts may share a vector by differing only in case, or past where they are cut.
_TEXTS_FOR_CONSTANT = 3
PROMPTS_FOR_CONSTANT = 5
_MIN_SERVED = 0.75


class BlindSpot(NamedTuple):
    evidence: str
    """A clause, in askagain's own words."""
    remedy: str

    @property
    def said(self) -> str:
        return f"{self.evidence[0].upper()}{self.evidence[1:]}."

    @property
    def sentences(self) -> str:
        return f"{self.said} {self.remedy}"


@dataclass(frozen=True)
class Observed:
    """What came back under one condition, and what that condition was to be."""

    run: Run
    responses: Sequence[Response]
    """The measured ones, failures included."""
    beside: Sequence[Exchange] = ()
    resent: Sequence[Response] = ()
    at_once: int = 1
    needs_logprobs: bool = False

    @classmethod
    def of(cls, results: ArmResults) -> Self:
        arm = results.arm
        # With nothing to fill the slots, an arm can hold only so many.
        most = arm.n if arm.mode == "burst" else len(results.prompts)
        at_once = arm.k if arm.filler else min(arm.k or 1, most)
        return cls(results.run, results.responses, results.filler, results.resent, at_once or 1)

    @property
    def answers(self) -> list[Response]:
        return [each for each in self.responses if each.error is None and not each.filtered]


def blind_spot(observed: Observed) -> BlindSpot | None:
    """The first reason why agreement here would show nothing."""
    checks = (lost_responses, empty_answers, false_answers, missing_load, missing_logprobs)
    return next(filter(None, (check(observed) for check in checks)), None)


def lost_responses(observed: Observed) -> BlindSpot | None:
    """Each counts as if it had differed. One that was sent again did not meet the same load."""
    resent = len(observed.resent) if observed.at_once > 1 else 0
    lost = len(observed.responses) - len(observed.answers) + resent
    if not lost:
        return None
    total = counted(len(observed.responses) + resent, "request")
    return BlindSpot(
        f"{lost:,} of {total} failed, were cut or were refused, and may have differed",
        "See the server's log.",
    )


def empty_answers(observed: Observed) -> BlindSpot | None:
    answers = [row for each in observed.answers for row in each.rows or [each]]
    # The first token of an answer may well be blank.
    empty = sum(not generated_text(each).strip() and not each.capped for each in answers)
    if 2 * empty <= len(answers):
        return None
    return BlindSpot(
        f"{empty:,} of {counted(len(answers), 'answer')} were empty",
        "Check that the prompts fit the server's context.",
    )


def false_answers(observed: Observed) -> BlindSpot | None:
    """Text that agrees with itself whatever the model computed."""
    answers = observed.answers
    by_text = {generated_text(each): each for each in answers}
    texts = Counter(map(generated_text, answers))
    collapsed = sum(count for text, count in texts.items() if has_collapsed(by_text[text]))
    if collapsed > MAX_UNSCORABLE * len(answers):
        return BlindSpot(
            f"{collapsed:,} of {counted(len(answers), 'answer')} collapse into repetition",
            "Read them: that is a fault of the server or of its weights.",
        )
    if _are_no_vectors(observed.run, list(by_text.values())):
        return BlindSpot(
            "the server gave vectors of zeros, or one vector or score for every item",
            "That is a fault of the server, or the wrong kind of model.",
        )
    if len(texts) == 1 and (_is_said_to_anything(observed) or _is_said_to_many(observed)):
        return BlindSpot(
            "the server gave one and the same answer to every prompt",
            "Read it: it may be an error sent as an answer. If it is right, add a prompt that has"
            " another.",
        )
    return None


def is_one_right_answer(observed: Observed) -> bool:
    """A user may choose to pin it: the trial's prompt, at least, got another."""
    texts = {generated_text(each) for each in observed.answers}
    is_plain = not any(each.vectors or has_collapsed(each) for each in observed.answers)
    has_another = bool(observed.run.server.trial_answer) and not _is_said_to_anything(observed)
    return len(texts) == 1 and is_plain and has_another


def missing_load(observed: Observed) -> BlindSpot | None:
    if observed.at_once == 1:
        return None
    company = [each for each in observed.beside if each.company]
    failed = sum(each.error is not None for each in company)
    if failed > (1 - _MIN_SERVED) * len(company):
        return BlindSpot(
            f"{failed:,} of the {counted(len(company), 'request')} beside them failed",
            "See the server's log.",
        )
    peaks = in_flight_with(observed.answers, observed.beside)
    if peaks and (held := median_low(peaks)) < max(observed.at_once / 2, 2):
        return BlindSpot(
            f"only {held:,} of the {observed.at_once:,} requests meant were in flight together",
            "Raise --max-rps if it is set, or lower --k.",
        )
    return None


def missing_logprobs(observed: Observed) -> BlindSpot | None:
    answers = observed.answers
    if not observed.needs_logprobs or 2 * sum(map(_has_logprobs, answers)) > len(answers):
        return None
    return BlindSpot("no logprobs came back", "Have the server give them, as it did before.")


def in_flight_with(responses: Sequence[Response], others: Iterable[Exchange]) -> list[int]:
    """For each timed response, the most that were out at once meanwhile, and got their answer."""
    spans = _spans(responses)
    if not len(spans):
        return []
    starts, ends = np.sort(np.concatenate([spans, _spans(others)]), axis=0).T
    at_each_start = np.arange(1, len(starts) + 1) - np.searchsorted(ends, starts)
    first = np.searchsorted(starts, spans[:, 0])
    last = np.searchsorted(starts, spans[:, 1], "right")
    return [int(at_each_start[a:b].max(initial=1)) for a, b in zip(first, last, strict=True)]


def reach_of(responses: Iterable[Response]) -> Reach:
    answers = [each for each in responses if each.error is None]
    return Reach(
        answer_tokens=max((each.completion_tokens or 0 for each in answers), default=0) or None,
        prompt_tokens=max((each.prompt_tokens or 0 for each in answers), default=0) or None,
        has_tool_call=any(each.tool_calls for each in answers),
    )


def _is_said_to_anything(observed: Observed) -> bool:
    """A few prompts may share an answer, and many an opening, but not with the trial's prompt."""
    text, trial = (
        generated_text(observed.answers[0]).strip(),
        observed.run.server.trial_answer or "",
    )
    return bool(text and trial) and text.startswith(trial) and (text == trial or " " in trial)


def _is_said_to_many(observed: Observed) -> bool:
    first = observed.answers[0]
    sources = {prompt.id: prompt.source or prompt.id for prompt in observed.run.prompts}
    prompts = {sources.get(each.prompt_id) for each in observed.answers}
    return (
        bool(generated_text(first).strip())
        and len(prompts) >= PROMPTS_FOR_CONSTANT
        and not first.capped
    )


def _are_no_vectors(run: Run, answers: Sequence[Response]) -> bool:
    vectors = {vector for each in answers for vector in each.vectors if vector}
    if has_a_zero_vector(vectors):
        return True
    if len(vectors) != 1 or run.api not in DIALECTS:
        return False
    asked = {each.prompt_id for each in answers}
    bodies = (prompt.body for prompt in run.prompts if prompt.id in asked and prompt.body)
    items = {canonical(item) for body in bodies for item in dialect_named(run.api).items_of(body)}
    is_a_score = len(values_of(*vectors)) == 1
    return len(items) >= (PROMPTS_FOR_CONSTANT if is_a_score else _TEXTS_FOR_CONSTANT)


def _has_logprobs(response: Response) -> bool:
    return bool(response.vectors or (response.tokens and response.tokens.text))


def _spans(exchanges: Iterable[Exchange]) -> np.ndarray:
    served = (each for each in exchanges if each.error is None)
    timed = [(e.start, e.end) for e in served if e.start is not None and e.end is not None]
    return np.array(timed, float).reshape(-1, 2)
