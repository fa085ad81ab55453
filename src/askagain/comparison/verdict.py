"""From the prompts that two sides answered to identical, rounding, different or undecided."""

import math
import re
from collections.abc import Iterable, Sequence
from statistics import fmean

import numpy as np

from askagain.analysis import ALPHA
from askagain.comparison.pairs import LEAST_FLOOR, AnswerPair, gravest_first
from askagain.difference.measuring import said_by
from askagain.schema.comparisons import Distance, Sameness
from askagain.schema.formatting import counted
from askagain.schema.response import Response
from askagain.stats import TAIL
from askagain.stats.intervals import Interval, jackknife_interval, mean_interval
from askagain.stats.kernel import kernel_p

BEYOND = 2
"""A gap of so many floors is more than rounding. It is a convention."""

# A side that is so far from itself does more than round.
_HIGHEST_FLOOR = 0.5
_FEWEST_UNITS = 3
_MOST_CHANGES = 200
_KERNEL_RESPONSES, _KERNEL_WORDS = 20, 50
_WORD = re.compile(r"[\u0e00-\u0eff\u2e80-\u9fff]|[^\s\u0e00-\u0eff\u2e80-\u9fff]+")

_Verdict = tuple[Sameness, str]


def distance_of(pairs: Sequence[AnswerPair], *, used_cache: bool) -> Distance:
    """`used_cache`: a side's repeats may be copies of one rounding."""
    paired = [each for each in pairs if not each.is_blank]
    distance = measured(paired)
    is_free = [each.is_sampled and not (each.a.is_seeded and each.b.is_seeded) for each in paired]
    if distance.basis == "text" or any(is_free):
        distance.kernel_p = _kernel_p(paired)
    if not paired:
        distance.why = "No prompt has an answer on both sides."
    elif distance.basis == "text":
        is_copied = not any(is_free) and (used_cache or distance.is_sampled)
        distance.verdict, distance.why = _by_text(distance, is_copied)
    elif distance.kernel_p is not None and distance.kernel_p <= ALPHA:
        distance.verdict, distance.why = _by_text(distance, is_copied=False)
    else:
        distance.verdict, distance.why = by_logprobs(distance, paired)
        unjudged = sum(e.has_changed and not (e.is_weighed or e.is_sampled) for e in paired)
        if unjudged and distance.verdict == "rounding":
            distance.verdict = "undecided"
            distance.why = (
                f"The gap is that of rounding, but on {counted(unjudged, 'prompt')} the logprobs do"
                " not show why the answer changed."
            )
    return distance


def measured(paired: Sequence[AnswerPair], tail: float = TAIL) -> Distance:
    """The figures, with no verdict yet."""
    changed = [each for each in paired if each.has_changed]
    distance = Distance(
        verdict="undecided",
        basis="text",
        answered=len(paired),
        is_sampled=any(each.is_sampled for each in paired),
        changed=len(changed),
        not_rounding=sum(each.reading == "not_rounding" for each in changed),
        changes=gravest_first([each.as_change() for each in changed])[:_MOST_CHANGES],
    )
    weighed = [each for each in paired if each.places]
    if weighed and 2 * len(weighed) >= len(paired):
        distance.basis = "logprobs"
        _add_sizes(distance, weighed)
        _add_gap(distance, [each for each in weighed if each.gap is not None], tail)
    return distance


def by_logprobs(distance: Distance, paired: Sequence[AnswerPair]) -> _Verdict:
    gap, floor, ratio = distance.gap, distance.floor, distance.ratio_ci
    if not distance.is_sampled and all(each.is_identical for each in paired):
        return "identical", "Every token and every logprob was the same."
    if gap and floor and ratio and ratio[0] > BEYOND:
        times = f"{gap / floor:.{1 if gap < 10 * floor else 0}f}"
        return "different", f"The gap is {times} times what rounding gives."
    if distance.not_rounding:
        forks = counted(distance.not_rounding, "answer")
        return "different", f"{forks} changed where rounding could not tip the choice."
    if gap is None or floor is None:
        return "undecided", "The two sides list no token in common."
    if floor > _HIGHEST_FLOOR:
        return "undecided", "A side is too far from itself for a difference to show."
    is_small = distance.gap_ci[1] < BEYOND * LEAST_FLOOR if distance.gap_ci else gap <= floor
    if is_small or (ratio and ratio[1] < BEYOND):
        return "rounding", "The gap is no more than rounding gives."
    return "undecided", "The gap may or may not be more than rounding gives. Add prompts."


def _by_text(distance: Distance, is_copied: bool) -> _Verdict:
    p = distance.kernel_p
    if p is None:
        return "undecided", "With no logprobs, it takes two answers a side to each prompt."
    if p > ALPHA:
        seen = "No difference was shown" if distance.changed else "No answer changed"
        return "undecided", f"{seen}, but text alone cannot show that two servers are the same."
    if is_copied and 2 * distance.changed < distance.answered:
        return "undecided", "With no logprobs, so few changes cannot be told from a restart's."
    return "different", "The words differ more between the sides than within them."


def _add_sizes(distance: Distance, weighed: Sequence[AnswerPair]) -> None:
    """Positions are pooled, since a mean of each prompt's share would overweight early forks."""
    positions = [position for each in weighed for pair in each.places for position in pair]
    weights = [1 / len(each.places) for each in weighed for pair in each.places for _ in pair]
    distance.positions = round(sum(weights))
    distance.top1_agreement = fmean([each.agrees for each in positions], weights)
    distance.shared_tokens = fmean([each.shared for each in positions], weights)
    distance.first_token_agreement = fmean(
        fmean(pair[0].agrees for pair in each.places) for each in weighed
    )
    distance.kl = _mean(_mean(p.kl for pair in each.places for p in pair) for each in weighed)


def _add_gap(distance: Distance, weighed: Sequence[AnswerPair], tail: float) -> None:
    if not weighed:
        return
    distance.floor_a = _mean(each.a.floor for each in weighed)
    distance.floor_b = _mean(each.b.floor for each in weighed)
    is_grouped = len({each.a.prompt.family for each in weighed}) >= _FEWEST_UNITS
    units: dict[str, list[tuple[float, float, int]]] = {}
    for each in weighed:
        own = _mean([each.a.floor, each.b.floor]) or 0
        unit = each.a.prompt.family if is_grouped else each.a.prompt.id
        units.setdefault(unit, []).append((each.gap or 0, own, 1))
    gaps, floors, sizes = np.array([np.sum(rows, axis=0) for rows in units.values()]).T
    distance.gap = float(gaps.sum() / sizes.sum())
    distance.floor = max(float(floors.sum() / sizes.sum()), LEAST_FLOOR)
    if len(units) < _FEWEST_UNITS:
        return
    low, high = mean_interval(list(zip(gaps, sizes, strict=True)))
    distance.gap_ci = max(low, 0), high
    noise = np.maximum(floors.sum() - floors, LEAST_FLOOR * (sizes.sum() - sizes))
    if (left_out := (gaps.sum() - gaps) / noise).min() > 1e-12:
        ratio = math.log(distance.gap / distance.floor)
        distance.ratio_ci = _exp(jackknife_interval(ratio, np.log(left_out), tail))


def _exp(logs: Interval) -> Interval:
    return math.exp(logs[0]), math.exp(min(logs[1], 100))


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _kernel_p(paired: Sequence[AnswerPair]) -> float | None:
    usable = [each for each in paired if min(len(each.a.main), len(each.b.main)) > 1]
    sides = ((_words_of(each.a.main), _words_of(each.b.main)) for each in usable)
    return kernel_p(sides) if usable else None


def _words_of(responses: list[Response]) -> list[Sequence[str]]:
    return [_words(said_by(each))[:_KERNEL_WORDS] for each in responses[:_KERNEL_RESPONSES]]


def _words(text: str) -> list[str]:
    """A character counts as a word in the scripts of East Asia, which have no spaces."""
    return _WORD.findall(text)
