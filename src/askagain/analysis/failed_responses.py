"""Checks of whether an arm's failed requests may hide a difference between its answers."""

import math
from collections import Counter
from typing import NamedTuple

from askagain.analysis import ALPHA
from askagain.analysis.arm_results import ArmResults
from askagain.analysis.rates import Observation, fixed_rate, observation
from askagain.engines.replies import is_about_the_context, is_rate_limit
from askagain.schema.base import Level
from askagain.schema.failures import diverged_failures
from askagain.schema.plan import Prompt
from askagain.schema.response import Response
from askagain.schema.run import Run
from askagain.stats.intervals import Interval
from askagain.stats.permutation import poisson_tail

_GATEWAY_TIMEOUTS = (504, 524)


class FailureSigns(NamedTuple):
    """The signs that failed responses differed from the successful ones."""

    diverged: dict[str, int]
    """The number of failed responses that had diverged from every whole answer, by prompt id."""
    clustered: dict[str, int]
    """The number of failures by prompt id, if they cluster more than chance allows."""


def failure_signs(results: ArmResults) -> FailureSigns:
    """Find failed responses that had already diverged, and prompts on which failures cluster."""
    failed = {
        prompt_id: failures
        for prompt_id, failures in results.failed.items()
        if prompt_id not in results.left_out
    }
    tries = {prompt_id: list(responses) for prompt_id, responses in failed.items()}
    for response in results.resent:
        # Its repeat was measured again, so it only matters where nothing else differs.
        if len(results.counts("text").get(response.prompt_id, ())) == 1:
            tries.setdefault(response.prompt_id, []).append(response)
    diverged = {
        prompt_id: len(
            diverged_failures([*results.by_prompt[prompt_id], *cut], results.run.redacted)
        )
        for prompt_id, cut in tries.items()
    }
    repeated = {
        prompt_id: len(failures) for prompt_id, failures in failed.items() if len(failures) > 1
    }
    return FailureSigns(
        {prompt_id: count for prompt_id, count in diverged.items() if count},
        repeated if repeated and _p_clustered(results) <= ALPHA else {},
    )


def worst_rate(results: ArmResults, level: Level) -> tuple[float, Interval]:
    """Return the rate on these prompts and its interval, if every lost answer had been unique."""
    diverged = failure_signs(results).diverged
    lost = {prompt_id: len(failures) for prompt_id, failures in results.failed.items()}
    for response in results.filtered:
        lost[response.prompt_id] = lost.get(response.prompt_id, 0) + 1
    observations: list[Observation] = []
    for prompt_id, responses in results.by_prompt.items():
        counts = results.count(level, responses)
        unknown = max(lost.get(prompt_id, 0), diverged.get(prompt_id, 0))
        counts.update((None, number) for number in range(unknown))
        if counts.total() > 1 and not is_rejected(results, prompt_id):
            observations.append(observation("", counts))
    return fixed_rate(observations)


def is_rejected(results: ArmResults, prompt_id: str) -> bool:
    """Tell whether the server refused the prompt every time, so that no answers could differ."""
    failed = results.left_out.get(prompt_id, [])
    return bool(failed) and all(
        response.error and response.error.rejects_request for response in failed
    )


def _p_clustered(results: ArmResults) -> float:
    """Return the chance that this many pairs of failures share a prompt if they fall at random.

    The number of such pairs is approximated by a Poisson distribution.
    """
    sizes, failures = [], []
    for prompt_id, responses in results.by_prompt.items():
        if prompt_id not in results.left_out:
            failures.append(len(results.failed.get(prompt_id, ())))
            sizes.append(len(responses) + failures[-1])
    sharing = sum(math.comb(size, 2) for size in sizes) / math.comb(sum(sizes), 2)
    seen = sum(math.comb(count, 2) for count in failures)
    return poisson_tail(seen, math.comb(sum(failures), 2) * sharing)


def has_met_a_limit(response: Response, prompt: Prompt, k: int) -> bool:
    """Tell whether a long input of askagain's own was too much for the server. That is no fault.

    The limit may be the context, a proxy's on size or time, or a quota. `k` is the load. A prompt
    gets load only once it has been accepted alone, so there it cannot simply be invalid.
    """
    error = response.error
    if not (error and prompt.is_long_input):
        return False
    is_too_slow = error.reason == "timeout" or error.status in _GATEWAY_TIMEOUTS
    if is_too_slow or is_about_the_context(error) or is_rate_limit(error):
        return True
    return 400 <= (error.status or 0) < 500 and not (k > 1 and error.status in (400, 422))


def error_counts(run: Run) -> list[tuple[str, int]]:
    """Count the errors of a run's measured requests by their message, the most common first.

    A probe of askagain's own that was too long for the server is no error of the server's.
    """
    prompts, loads = {p.id: p for p in run.prompts}, {arm.name: arm.k or 1 for arm in run.arms}
    messages = Counter(
        response.error.described if response.error.message else response.error.label
        for response in [*run.responses, *run.resent]
        if response.error
        if not has_met_a_limit(response, prompts[response.prompt_id], loads[response.arm])
    )
    return messages.most_common()
