"""Whether disagreement sits in each prompt's first response, which is often the only cold one."""

from collections.abc import Iterable
from typing import NamedTuple

from askagain.analysis.arm_results import ArmResults
from askagain.analysis.backends import Namer
from askagain.schema.base import Level
from askagain.stats.permutation import first_response_p


class FirstResponses(NamedTuple):
    prompts: int
    """With a first response and at least two later ones."""
    alone: int
    """Whose first response no later one matches."""
    p_value: float
    later_differ: bool


def first_responses(
    by_arm: Iterable[ArmResults], level: Level, namer: Namer | None = None
) -> FirstResponses:
    chances, alone, later_differ = [], 0, False
    for results in by_arm:
        key = results.key(level)
        for responses in results.by_prompt.values():
            if len(responses) < 3 or responses[0].repeat or (first := key(responses[0])) is None:
                continue
            if namer:
                responses = [r for r in responses if namer(r) == namer(responses[0])]
            counts = results.count(level, responses)
            if counts.total() >= 3:
                chances.append(sum(count == 1 for count in counts.values()) / counts.total())
                alone += counts[first] == 1
                later_differ = later_differ or len(counts) > 1 + (counts[first] == 1)
    return FirstResponses(len(chances), alone, first_response_p(chances, alone), later_differ)
