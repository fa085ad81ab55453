"""How far a response is from the usual answer to its prompt."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from askagain.analysis.forks import NEAR_TIE_NATS
from askagain.schema.response import Response
from askagain.schema.sequences import shared_length
from askagain.schema.tokens import Tokens

# A distance is a change of logprobs in nats, or else one of these. repro.py has the same scale.
LOGPROBS_ONLY = 0.99
"""The most for a response with the usual text. Other text is 1 and the margin at its fork."""
LOOP = 50.0
LEAK = 100.0

# Where logprobs are missing, the margin counts as none, so that such a response never looks
# further off than its like with logprobs. Sampling has no margin to speak of.
_SAMPLED_MARGIN = 1.0
_WIDEST = 20.0
# The logprob of a token as unlikely as this moves by much and means little.
_NEGLIGIBLE = -15
# These read a text backwards from its end. A search for the end would retry at every character.
_COLLAPSE = re.compile(r".{0,12}(.{1,12}?)\1{7}|([^\w\s])\2{2,}\Z", re.DOTALL)
_LOOP = re.compile(r".{0,120}(.{13,120}?)\1{3}", re.DOTALL)
# A rule, a table or a long number repeats characters like these for good reason.
_LAYOUT = re.compile(r"[-=_*|#.:,~+\s\d─━]+")

Repetition = Literal["collapse", "loop"]


@dataclass(frozen=True)
class Shift:
    in_text: bool
    gap: float = 0.0
    """The most that a logprob moved, before any fork."""
    gap_from: int | None = None
    """The first token at which one did, from 0."""
    fork: int | None = None
    """The token at which the texts part, from 0. Without logprobs it is an estimate."""
    is_fork_exact: bool = False
    margin: float | None = None
    """Between the two choices at the fork. None where it is unknown, or the request samples."""
    is_sampled: bool = False
    is_off_top: bool = False
    """One of the two took a token that it ranked well below another."""
    repetition: Repetition | None = None
    """That the usual answer does not have."""
    leaked: tuple[str, ...] = ()

    @property
    def is_near_tie(self) -> bool:
        return self.margin is not None and self.margin <= NEAR_TIE_NATS

    @property
    def is_degenerate(self) -> bool:
        """A small model may well talk in circles after a near tie, but it does not write !!!!."""
        return self.repetition == "collapse" or (self.repetition == "loop" and not self.is_near_tie)

    @property
    def distance(self) -> float:
        if self.leaked:
            return LEAK
        if self.is_degenerate:
            return LOOP
        if not self.in_text:
            return min(self.gap, LOGPROBS_ONLY)
        margin = _SAMPLED_MARGIN if self.is_sampled else self.margin or 0
        return 1 + min(max(margin, self.gap), _WIDEST)


def said_by(response: Response) -> str:
    """Reasoning comes first. Until its closing tag arrives, it may read as text."""
    return response.reasoning + response.text


def shift_of(
    response: Response,
    usual: Response,
    *,
    samples: bool,
    by_logprobs: bool = True,
    leaked: tuple[str, ...] = (),
) -> Shift | None:
    """None where both are empty, since that is no agreement."""
    ours, theirs = said_by(response), said_by(usual)
    a, b = (response.tokens, usual.tokens) if by_logprobs else (None, None)
    facts: dict[str, Any] = {}
    if a and b and a.text and b.text:
        facts = _from_logprobs(a, b)
    elif not (ours.strip() or theirs.strip()):
        return None
    if ours == theirs:
        return Shift(False, facts.get("gap", 0.0), facts.get("gap_from"), leaked=leaked)
    facts.setdefault("fork", _estimated_fork(response, usual))
    if samples:
        facts |= {"margin": None, "is_sampled": True}
    repetition = None if repetition_in(theirs) else repetition_in(ours)
    return Shift(True, **facts, repetition=repetition, leaked=leaked)


def repetition_in(text: str) -> Repetition | None:
    """Whether it ends by saying one thing over and over."""
    backwards = text.strip()[::-1]
    if match := _COLLAPSE.match(backwards):
        if not _LAYOUT.fullmatch(match[1] or match[2]):
            return "collapse"
        return "loop" if match[1] else None
    return "loop" if _LOOP.match(backwards) else None


def floor_over(shifts: Iterable[Shift], *, forks_too: bool = False) -> float:
    """The distance past which a response is more than a larger one of these.

    With `forks_too`, the forks at near ties that a drift in logprobs leads to are also under it.
    """
    most = max((shift.distance for shift in shifts), default=0.0)
    if most >= LOOP or not most:
        return most
    if most <= LOGPROBS_ONLY and not forks_too:
        return min(3 * most, LOGPROBS_ONLY)
    nats = most if most <= LOGPROBS_ONLY else most - 1
    return 1 + max(2 * nats, NEAR_TIE_NATS)


def _from_logprobs(a: Tokens, b: Tokens) -> dict[str, Any]:
    if a.text == b.text and a.logprob == b.logprob and a.packed_top == b.packed_top:
        return {}
    at = shared_length([a.text, b.text])
    tops_a, tops_b = a.first_top(at + 1), b.first_top(at + 1)
    gaps = [
        _gap(
            {**dict(tops_a[i]), a.text[i]: a.logprob[i]},
            {**dict(tops_b[i]), b.text[i]: b.logprob[i]},
        )
        for i in range(at)
    ]
    facts: dict[str, Any] = {
        "gap": max(gaps, default=0.0),
        "gap_from": next((index for index, gap in enumerate(gaps) if gap), None),
    }
    sides = [
        (tokens.logprob[at], dict(tops[at]), "".join(other.text[at : at + 1]))
        for tokens, tops, other in ((a, tops_a, b), (b, tops_b, a))
        if at < len(tokens.text) and len(tops[at]) > 1
    ]
    if a.text != b.text:
        facts |= {"fork": at, "is_fork_exact": True}
    if sides:
        # A rival that is not listed is at least as far behind as the last that is.
        margins = (abs(own - top.get(rival, min(top.values()))) for own, top, rival in sides)
        facts["margin"] = max(margins)
        facts["is_off_top"] = any(max(top.values()) - own > NEAR_TIE_NATS for own, top, _ in sides)
    return facts


def _gap(a: dict[str, float], b: dict[str, float]) -> float:
    shared = (token for token in a.keys() & b.keys() if min(a[token], b[token]) > _NEGLIGIBLE)
    return max((abs(a[token] - b[token]) for token in shared), default=0.0)


def _estimated_fork(response: Response, usual: Response) -> int:
    text = said_by(usual)
    characters = shared_length([said_by(response), text])
    if not usual.completion_tokens:
        return characters // 3
    hidden = 0 if usual.reasoning else usual.reasoning_tokens or 0
    return hidden + (usual.completion_tokens - hidden) * characters // max(len(text), 1)
