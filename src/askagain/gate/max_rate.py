"""Check the rate of differing pairs against a limit, after a run or while it goes on.

A sweep asks every prompt once. A look is a planned number of sweeps after which a sequential test
may stop.
"""

from bisect import bisect_left
from collections.abc import Sequence

from askagain import limits
from askagain.analysis.arm_results import ArmResults
from askagain.analysis.rates import fixed_rate, observed
from askagain.option_names import option
from askagain.schema.base import Level
from askagain.schema.baseline import Gate
from askagain.schema.formatting import counted, listed, percent, span
from askagain.schema.rates import LevelReport
from askagain.stats.intervals import clopper_pearson
from askagain.stats.stopping import Look, looks_up_to

_DEFAULT_SWEEPS, _DEFAULT_REQUESTS = 32, 1280
_SWEEPS_FOR_ZERO_LIMIT = 8


def rate_gate(level: LevelReport, limit: float, n: int) -> Gate:
    """Compare a finished run's rate with the limit, by its confidence interval.

    A limit of 0 passes only if no pair differed.
    """
    assert level.rate is not None and level.ci_fixed
    low, high = level.ci_fixed
    worst = [
        prompt.id
        for prompt in sorted(level.per_prompt, key=lambda prompt: -prompt.rate)
        if prompt.rate
    ]
    finding = (
        f"{percent(level.rate)} of pairs differ (95% interval {span(level.ci_fixed)} on these"
        " prompts)"
    )
    if not level.rate:
        finding = f"No pair differed, which bounds the rate on these prompts at {percent(high)}"
    if high <= limit or limit == level.rate == 0:
        return Gate(
            name="max_rate", status="pass", message=f"{finding}; the limit is {percent(limit)}."
        )
    if low > limit or limit == 0:
        message = f"{finding}, over the limit of {percent(limit)}; most on: {listed(worst)}."
        return Gate(name="max_rate", status="fail", message=message, prompts=worst)
    needed = _deciding_n(level.rate, level.prompts, limit, n)
    advice = (
        f"At this rate, about N={needed:,} would decide."
        if needed
        else f"No N would decide on {counted(level.prompts, 'prompt')} at a rate so near the limit."
    )
    return Gate(
        name="max_rate",
        status="inconclusive",
        message=f"{finding}, and the limit of {percent(limit)} is within that. {advice}",
    )


def _deciding_n(rate: float, prompts: int, limit: float, n: int) -> int | None:
    """Return the smallest even N above `n` that would decide at this rate, or else None."""

    def decides(repeats: int) -> bool:
        pairs = prompts * (repeats // 2)
        low, high = clopper_pearson(pairs * rate, pairs)
        return high <= limit or low > limit

    candidates = range(n + 2 - n % 2, limits.N + 1, 2)
    index = bisect_left(candidates, True, key=decides)
    return candidates[index] if index < len(candidates) else None


def looks_for(limit: float, prompts: int, max_n: int | None) -> Sequence[Look]:
    """Plan the looks of a sequential test, up to `max_n` repeats.

    A limit of 0 takes no test, so there is a look after every sweep from the second on.
    """
    if not limit:
        return [Look(n, 0, 0) for n in range(2, (max_n or _SWEEPS_FOR_ZERO_LIMIT) + 1)]
    default_n = 2 ** (max(_DEFAULT_REQUESTS // prompts, _DEFAULT_SWEEPS).bit_length() - 1)
    return looks_up_to(max_n or default_n, prompts, limit)


def began_cold(results: ArmResults) -> bool:
    """Tell whether some prompt's first response had fewer cached tokens than its second.

    Only the cached counts are read, so that leaving first responses out cannot favour a verdict.
    """
    pairs = [responses[:2] for responses in results.by_prompt.values() if responses[1:]]
    return any((first.cached_tokens or 0) < (second.cached_tokens or 0) for first, second in pairs)


def sequential_gate(
    results: ArmResults, level: Level, limit: float, max_n: int | None
) -> Gate | None:
    """Compare the rate with a limit above 0, by the sequential test.

    Return None if the run is not at one of its looks, or has nothing to count.
    """
    is_cold = began_cold(results)
    looks = {look.repeats + is_cold: look for look in looks_for(limit, len(results.prompts), max_n)}
    counts = results.counts(level, without_first=is_cold)
    if (look := looks.get(results.arm.n)) is None or not counts:
        return None
    observations = observed(results, counts)
    rate, _ = fixed_rate(observations)
    pairs = int(
        len(observations) ** 2
        / sum(1 / observation.independent_pairs for observation in observations)
    )
    (low, high), status = look.bounds(rate, pairs), look.decide(rate, pairs, limit)
    finding = f"{percent(rate)} of pairs differ" if rate else "No pair differed"
    finding += f" in {look.repeats} tries of {counted(len(counts), 'prompt')}"
    finding += " after a cold one" if is_cold else ""
    if status == "pass":
        message = f"{finding}: at most {percent(high)}, and the limit is {percent(limit)}."
        return Gate(name="max_rate", status=status, message=message)
    if status == "fail":
        ranked = sorted(zip(counts, observations, strict=True), key=lambda item: -item[1].rate)
        worst = [prompt_id for prompt_id, observation in ranked if observation.rate]
        message = (
            f"{finding}: at least {percent(low)}, and the limit is {percent(limit)}. Most on:"
            f" {listed(worst)}."
        )
        return Gate(name="max_rate", status=status, message=message, prompts=worst)
    message = (
        f"{finding}, which cannot be told from the limit of {percent(limit)}. Raise {option('n')},"
        " or add prompts."
    )
    return Gate(name="max_rate", status="inconclusive", message=message)
