"""Filler: unscored requests of mixed length that keep an arm's K concurrent slots busy.

An arm is one condition of sending, and a turn is the repeats that it sends before the next arm
takes over. The text of the filler is model-written.
"""

import random

from askagain.dialects.dialect import Dialect
from askagain.difference.leaks import CANARY
from askagain.engines.request_fields import PROMPT_BOUND
from askagain.runner.requests import with_fresh_salt
from askagain.schema.base import Json
from askagain.schema.plan import Arm

_SUBJECTS = (
    "how a canal lock raises a barge",
    "the life of a honeybee colony through one year",
    "how paper is made from wood",
    "why the sea has tides",
    "how a bicycle's gears work",
    "a walk across a mountain pass in autumn",
    "how cheese is aged",
    "the building of a stone bridge",
)
_CONDITIONS = (
    "Write for a reader who is new to it.",
    "Go through it in order, from the first step to the last.",
    "Give an everyday comparison for each part.",
    "Say what can go wrong, and how one would notice.",
    "Keep going until every detail has been covered.",
)
_SHORTEST_CAP = 8
# Stands in for the token cap of a measured request that has none.
_UNCAPPED = 256

_WORDS_PER_CANARY = 4
# Twice the plain text, which leaves room for the canaries.
LONGEST_INPUT_BYTES = 2 * (60 + max(map(len, _SUBJECTS)) + sum(map(len, _CONDITIONS)))


def filler_cap(arm: Arm) -> int:
    """Return the highest token cap of the arm's filler, which follows the measured requests'."""
    return max(_SHORTEST_CAP, *(group.cap or _UNCAPPED for group in arm.requests))


def max_filler(arm: Arm, prompts: int, repeats: int) -> int:
    """Return how many full-length filler requests a turn may pay for, which bounds its cost.

    That is several times what the idle slots need when filler takes as long as a measured request.
    """
    if not arm.filler or arm.k is None:
        return 0
    return 4 * repeats * max(arm.k - prompts, 0) + arm.k * (repeats + 4)


def likely_filler(arm: Arm, prompts: int, repeats: int) -> int:
    """Estimate how many filler requests a turn sends.

    Filler takes the slots that there are no prompts for, and those that empty at the end.
    """
    if not arm.filler or arm.k is None:
        return 0
    return 4 * repeats * max(arm.k - prompts, 0) // 3 + arm.k - 1


def filler_body(arm: Arm, dialect: Dialect, number: int, cap: int | None = None) -> Json:
    """Return the body of filler request `number`. No two are alike, so no cache can answer one."""
    rng = random.Random(number)
    conditions = rng.sample(_CONDITIONS, rng.choice((0, 0, 1, 2, len(_CONDITIONS))))
    text = " ".join([f"{number}. Describe at length {rng.choice(_SUBJECTS)}.", *conditions])
    text = _with_canaries(text)
    fields = dialect.common_form(arm.requests[0].parameters)
    parameters = dialect.wire_form({k: v for k, v in fields.items() if k not in PROMPT_BOUND})
    cap = cap or rng.randint(filler_cap(arm) // 2, filler_cap(arm))
    return with_fresh_salt(dialect.with_cap(parameters, cap)) | dialect.plain_content(text)


def _with_canaries(text: str) -> str:
    """Put the canary word between every few words, so that a leak into an answer is recognised."""
    words = text.split()
    stretches = (
        words[start : start + _WORDS_PER_CANARY]
        for start in range(0, len(words), _WORDS_PER_CANARY)
    )
    return " ".join([*(f"{CANARY} {' '.join(stretch)}" for stretch in stretches), CANARY])
