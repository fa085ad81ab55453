"""What the current method gives otherwise than an earlier one, so that an honest file verifies."""

from collections.abc import Iterator
from typing import NamedTuple

from askagain.analysis.arm_results import ArmResults
from askagain.analysis.warnings.registry import WARNINGS
from askagain.schema.formatting import listed
from askagain.schema.report import Report
from askagain.stats.splits import MANY_VARIANTS

_BY_SIZE = tuple(
    "reading kind not_rounding changes verdict why gap gap_ci floor floor_a floor_b ratio_ci kl"
    " positions shared_tokens top1_agreement advice setting".split()
)


class Correction(NamedTuple):
    note: str
    keys: tuple[str, ...] = ()
    """They are not compared, wherever they are in a report."""
    is_sweeping: bool = False
    """It bears on so much of a report that the rest cannot be checked."""


def corrected_rates(results: ArmResults) -> str | None:
    """Why method 1 gave this arm other rates, if it did."""
    if results.left_out:
        return "prompts that always failed are now left out, and withhold no other prompt's rate"
    if results.filtered:
        return "responses that a content filter cut are now in no rate"
    return "responses that are all empty now have no rate" if results.is_blank else None


def corrections(report: Report, by_arm: list[ArmResults], method: int) -> Iterator[Correction]:
    """Since that method version. `by_arm` holds the arms of each run that the report is of."""
    if newer := [w.code for w in report.warnings if WARNINGS[w.code].since_method > method]:
        is_sweeping = "leak" in newer or (bool(report.findings) and "changed_on_resume" in newer)
        yield Correction(f"there is now a warning of {listed(newer)}", is_sweeping=is_sweeping)
    if report.trace and report.trace.branchings:
        yield Correction(
            "a step is now tested as the best of many before it is blamed",
            ("deciding", "ends_follow"),
        )
    if report.reread and report.kind == "reread":
        yield Correction(
            "an answer is now passed or accused only after the same prompt, and by its own tokens",
            ("reread", "symptom", "findings"),
        )
    if method < 4:
        yield from _since_method_3(report)
    if method == 1:
        yield from _since_method_1(report, by_arm)


def _since_method_3(report: Report) -> Iterator[Correction]:
    if report.forks or report.comparison or report.findings:
        yield Correction("its size now says whether a difference is rounding", _BY_SIZE)
    if report.against:
        yield Correction(
            "a fix is now costed only on the user's own traffic",
            ("tokens_per_second_before", "tokens_per_second_now", "throughput_ratio"),
        )


def _since_method_1(report: Report, by_arm: list[ArmResults]) -> Iterator[Correction]:
    yield Correction("the divergence curve now ends where the answers do", ("curve",))
    for why in dict.fromkeys(filter(None, map(corrected_rates, by_arm))):
        yield Correction(why, is_sweeping=True)
    if any(arm.is_saturated for arm in report.arms.values()):
        yield Correction(
            "the load of a saturated client is now unknown",
            ("in_flight_mean", "generating_mean", "queued", "warnings"),
            is_sweeping=bool(report.findings),
        )
    counts = (
        c for results in by_arm for level in results.levels for c in results.counts(level).values()
    )
    if report.contrasts and any(2 * len(each) > MANY_VARIANTS for each in counts):
        yield Correction(
            "p-values among very many variants now come from other random draws",
            ("p_value", "p_noisier"),
        )
    if "cosine" in report.similarity:
        yield Correction("long answers are now embedded in other pieces", ("cosine",))
