"""Whether the server gave other answers after a run was resumed."""

from typing import NamedTuple

from askagain.analysis import ALPHA
from askagain.analysis.arm_results import ArmResults, Counts
from askagain.analysis.rates import mean_rate, observation
from askagain.schema.rates import PartRate
from askagain.schema.run import Run
from askagain.stats.permutation import first_response_p, two_arm_test

Sides = list[tuple[Counts, Counts]]
"""By prompt, its variants before a break and after it."""


class ChangeOnResume(NamedTuple):
    arms: tuple[str, ...]
    prompts: int
    """That were answered on both sides of the break."""
    changed: int
    """Of those, the ones on which the commonest answer is another."""


def change_on_resume(run: Run, by_arm: dict[str, ArmResults]) -> ChangeOnResume | None:
    if not run.breaks:
        return None
    usable = {name: each for name, each in by_arm.items() if not each.arm.vary_seed}
    parts = sorted({r.part for results in usable.values() for r in results.scorable})[1:]
    for part in parts:
        pairs = [(results, results) for results in usable.values()]
        if not any(_sides(*pair, part) for pair in pairs):
            # The break fell between two arms, so their contrast is also one across it.
            pairs = [
                (usable[a], usable[b])
                for name, results in usable.items()
                if (reference := results.arm.reference) in usable
                for a, b in ((name, reference), (reference, name))
                if usable[a].arm.overrides == usable[b].arm.overrides
            ]
        for before, after in pairs:
            sides = _sides(before, after, part)
            is_shown = before is after and _p_value(sides) <= ALPHA / len(parts)
            if is_shown or _is_plain(sides):
                changed = sum(a.most_common(1)[0][0] != b.most_common(1)[0][0] for a, b in sides)
                names = tuple(dict.fromkeys([before.arm.name, after.arm.name]))
                return ChangeOnResume(names, len(sides), changed)
    return None


def part_rates(results: ArmResults) -> list[PartRate]:
    """The text rate within each part of a resumed run."""
    if not results.run.breaks or results.why_no_rate("text"):
        return []
    rates = []
    for part in sorted({response.part for response in results.scorable}):
        counts = {
            prompt_id: results.count("text", (r for r in responses if r.part == part))
            for prompt_id, responses in results.by_prompt.items()
        }
        paired = [
            observation(results.prompts[p].family, c) for p, c in counts.items() if c.total() > 1
        ]
        size = sum(each.total() for each in counts.values())
        rates.append(PartRate(part=part, responses=size, text=mean_rate(paired)))
    return rates


def _sides(before: ArmResults, after: ArmResults, part: int) -> Sides:
    sides = (
        (
            before.count("text", (r for r in responses if r.part < part)),
            after.count("text", (r for r in after.by_prompt.get(prompt_id, ()) if r.part >= part)),
        )
        for prompt_id, responses in before.by_prompt.items()
    )
    return [(a, b) for a, b in sides if a and b]


def _p_value(sides: Sides) -> float:
    """Two tests, since a side with one response has no rate of its own."""
    paired = [(a, b) for a, b in sides if min(a.total(), b.total()) > 1]
    lone = [sorted(pair, key=Counts.total) for pair in sides if min(map(Counts.total, pair)) == 1]
    chances = [list((a + b).values()).count(1) / (a + b).total() for a, b in lone]
    apart = sum(one.keys().isdisjoint(others) for one, others in lone)
    p_paired = two_arm_test(paired).p_changed if paired else 1.0
    return 2 * min(p_paired, first_response_p(chances, apart))


def _is_plain(sides: Sides) -> bool:
    """Steady on each side and mostly different across, which needs no test."""
    is_steady = all(len(a) == len(b) == 1 for a, b in sides)
    has_pairs = any(max(a.total(), b.total()) > 1 for a, b in sides)
    return is_steady and has_pairs and 2 * sum(a.keys() != b.keys() for a, b in sides) >= len(sides)
