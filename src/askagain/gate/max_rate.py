"""A largest rate: held against a finished run, or looked at as a run goes on."""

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

_USUAL_SWEEPS, _USUAL_REQUESTS = 32, 1280
_SWEEPS_FOR_NONE = 8


def rate_gate(level: LevelReport, most: float, n: int) -> Gate:
    assert level.rate is not None and level.ci_fixed
    low, high = level.ci_fixed
    worst = [p.id for p in sorted(level.per_prompt, key=lambda p: -p.rate) if p.rate]
    seen = (
        f"{percent(level.rate)} of pairs differ (95% interval {span(level.ci_fixed)} on these"
        " prompts)"
    )
    if not level.rate:
        seen = f"No pair differed, which bounds the rate on these prompts at {percent(high)}"
    if high <= most or most == level.rate == 0:
        return Gate(
            name="max_rate", status="pass", message=f"{seen}; the limit is {percent(most)}."
        )
    if low > most or most == 0:
        message = f"{seen}, over the limit of {percent(most)}; most on: {listed(worst)}."
        return Gate(name="max_rate", status="fail", message=message, prompts=worst)
    needed = _deciding_n(level.rate, level.prompts, most, n)
    advice = (
        f"At this rate, about N={needed:,} would decide."
        if needed
        else f"No N would decide on {counted(level.prompts, 'prompt')} at a rate so near the limit."
    )
    return Gate(
        name="max_rate",
        status="inconclusive",
        message=f"{seen}, and the limit of {percent(most)} is within that. {advice}",
    )


def _deciding_n(rate: float, prompts: int, most: float, n: int) -> int | None:
    def decides(repeats: int) -> bool:
        pairs = prompts * (repeats // 2)
        low, high = clopper_pearson(pairs * rate, pairs)
        return high <= most or low > most

    candidates = range(n + 2 - n % 2, limits.N + 1, 2)
    index = bisect_left(candidates, True, key=decides)
    return candidates[index] if index < len(candidates) else None


def looks_for(limit: float, prompts: int, most: int | None) -> Sequence[Look]:
    """`most` is the highest N. A limit of 0 takes no test, so it is looked at after every sweep."""
    if not limit:
        return [Look(n, 0, 0) for n in range(2, (most or _SWEEPS_FOR_NONE) + 1)]
    usual = 2 ** (max(_USUAL_REQUESTS // prompts, _USUAL_SWEEPS).bit_length() - 1)
    return looks_up_to(most or usual, prompts, limit)


def began_cold(results: ArmResults) -> bool:
    """By the cached counts alone, so that leaving first responses out cannot favour a verdict."""
    pairs = [responses[:2] for responses in results.by_prompt.values() if responses[1:]]
    return any((first.cached_tokens or 0) < (then.cached_tokens or 0) for first, then in pairs)


def sequential_gate(
    results: ArmResults, level: Level, limit: float, most: int | None
) -> Gate | None:
    """For a limit above 0. None where the run is not at one of its looks."""
    is_cold = began_cold(results)
    looks = {look.repeats + is_cold: look for look in looks_for(limit, len(results.prompts), most)}
    counts = results.counts(level, without_first=is_cold)
    if (look := looks.get(results.arm.n)) is None or not counts:
        return None
    observations = observed(results, counts)
    rate, _ = fixed_rate(observations)
    pairs = int(len(observations) ** 2 / sum(1 / each.independent_pairs for each in observations))
    (low, high), status = look.bounds(rate, pairs), look.decide(rate, pairs, limit)
    seen = f"{percent(rate)} of pairs differ" if rate else "No pair differed"
    seen += f" in {look.repeats} tries of {counted(len(counts), 'prompt')}"
    seen += " after a cold one" if is_cold else ""
    if status == "pass":
        message = f"{seen}: at most {percent(high)}, and the limit is {percent(limit)}."
        return Gate(name="max_rate", status=status, message=message)
    if status == "fail":
        ranked = sorted(zip(counts, observations, strict=True), key=lambda each: -each[1].rate)
        worst = [prompt_id for prompt_id, each in ranked if each.rate]
        message = (
            f"{seen}: at least {percent(low)}, and the limit is {percent(limit)}. Most on:"
            f" {listed(worst)}."
        )
        return Gate(name="max_rate", status=status, message=message, prompts=worst)
    message = (
        f"{seen}, which cannot be told from the limit of {percent(limit)}. Raise {option('n')},"
        " or add prompts."
    )
    return Gate(name="max_rate", status="inconclusive", message=message)
