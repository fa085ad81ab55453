"""Whether an arm's failures may hide a difference between its answers."""

import math
from typing import NamedTuple

from askagain.analysis import ALPHA
from askagain.analysis.arm_results import ArmResults
from askagain.analysis.rates import Observation, fixed_rate, observation
from askagain.schema.base import Level
from askagain.schema.failures import parted_cuts
from askagain.stats.intervals import Interval
from askagain.stats.permutation import poisson_tail


class Cuts(NamedTuple):
    parted: dict[str, int]
    """By prompt, the failed responses whose text was already unlike every whole one."""
    clustered: dict[str, int]
    """By prompt, the failures, where they gather on a few prompts more than chance allows."""


def cuts_of(results: ArmResults) -> Cuts:
    failed = {p: each for p, each in results.failed.items() if p not in results.left_out}
    tries = {prompt_id: list(responses) for prompt_id, responses in failed.items()}
    for response in results.resent:
        # Its repeat was measured again, so it only matters where nothing else differs.
        if len(results.counts("text").get(response.prompt_id, ())) == 1:
            tries.setdefault(response.prompt_id, []).append(response)
    parted = {
        prompt_id: len(parted_cuts([*results.by_prompt[prompt_id], *cut], results.run.redacted))
        for prompt_id, cut in tries.items()
    }
    repeated = {prompt_id: len(each) for prompt_id, each in failed.items() if len(each) > 1}
    return Cuts(
        {prompt_id: count for prompt_id, count in parted.items() if count},
        repeated if repeated and _p_clustered(results) <= ALPHA else {},
    )


def worst_rate(results: ArmResults, level: Level) -> tuple[float, Interval]:
    """On these prompts, if each response that has no whole answer had had one of its own."""
    parted = cuts_of(results).parted
    lost = {prompt_id: len(each) for prompt_id, each in results.failed.items()}
    for response in results.filtered:
        lost[response.prompt_id] = lost.get(response.prompt_id, 0) + 1
    observations: list[Observation] = []
    for prompt_id, responses in results.by_prompt.items():
        counts = results.count(level, responses)
        unknown = max(lost.get(prompt_id, 0), parted.get(prompt_id, 0))
        counts.update((None, number) for number in range(unknown))
        if counts.total() > 1 and not is_rejected(results, prompt_id):
            observations.append(observation("", counts))
    return fixed_rate(observations)


def is_rejected(results: ArmResults, prompt_id: str) -> bool:
    """The server refused the prompt outright each time, so there were no answers to differ."""
    failed = results.left_out.get(prompt_id, [])
    return bool(failed) and all(r.error and r.error.rejects_request for r in failed)


def _p_clustered(results: ArmResults) -> float:
    """Of so many pairs of failures that share a prompt, if failures fall at random. Poisson."""
    sizes, failures = [], []
    for prompt_id, responses in results.by_prompt.items():
        if prompt_id not in results.left_out:
            failures.append(len(results.failed.get(prompt_id, ())))
            sizes.append(len(responses) + failures[-1])
    sharing = sum(math.comb(size, 2) for size in sizes) / math.comb(sum(sizes), 2)
    seen = sum(math.comb(count, 2) for count in failures)
    return poisson_tail(seen, math.comb(sum(failures), 2) * sharing)
