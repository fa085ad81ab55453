"""An audit whose responses are graded: the score, its noise, and the items that flake."""

from collections.abc import Iterator
from dataclasses import replace

from askagain.audit import summary as audit
from askagain.render.summary import MINOR, Bar, Chart, Check, Summary
from askagain.schema.formatting import counted, listed, p_text, percent, span
from askagain.schema.report import Report
from askagain.schema.scores import Score, ScoreDifference
from askagain.wording.commands import Names
from askagain.wording.conditions import arm_titles
from askagain.wording.sections import doubts_of, tabled
from askagain.wording.tables import Cells, table_of

_GRADES = {1.0: "pass", 0.0: "fail"}


def summary(report: Report, names: Names) -> Summary:
    plain, score = audit.summary(report, names), report.score
    verdict = plain.verdict
    if score and not report.is_grid and report.lead.rate is not None:
        verdict = _verdict(score) + doubts_of(report.warnings)
    elif totals := report.totals:
        verdict = (
            f"Over all {len(report.scores):,} conditions the score is {percent(totals.mean)}:"
            f" {totals.always_pass:,} of {counted(totals.items, 'item')} always pass, and"
            f" {totals.flaky:,} flake. {verdict}"
        )
    flaky = [
        {"passed": f"{each.passes:g} of {each.tries}", "item": each.id, "prompt": each.prompt}
        for each in (score.flaky_items if score else ())
    ]
    return replace(
        plain,
        verdict=verdict,
        chart=_items_chart(score) if score and not report.scores else _scores_chart(report),
        table=table_of(flaky),
        checks=[*plain.checks, *(_pass_k(score) if score and not report.scores else ())],
        sections=[tabled("Scores", score_rows(report)), *plain.sections],
    )


def score_change(change: ScoreDifference, side: str) -> str:
    size = f"{_points(abs(change.difference))} {'higher' if change.difference > 0 else 'lower'}"
    noise = _points(change.ci[1] - change.difference)
    figures = f"{side} scores {percent(change.b)} and A {percent(change.a)}"
    if change.beyond_noise:
        return f"{figures}: {size}, which is beyond the noise of {noise}."
    assert change.sought
    return (
        f"{figures}, which is within the noise of {noise}. That is not the same as no difference:"
        f" {change.runs_needed:,} runs a side would likely find one of {_points(change.sought)}."
    )


def over_conditions(said: str, changes: dict[str, ScoreDifference]) -> str:
    """A total can hide one condition that fell while another rose."""
    said = f"Over all {len(changes):,} conditions, {said}"
    if moved := [name for name, change in changes.items() if change.beyond_noise]:
        said += (
            f" Taken alone, {listed(moved, 3)} moved beyond the noise, which one condition in 20"
            " does by chance."
        )
    return said


def condition_checks(changes: dict[str, ScoreDifference]) -> Iterator[Check]:
    """Those beyond their noise first."""
    for name, change in sorted(changes.items(), key=lambda each: not each[1].beyond_noise):
        mark, how = ("!", "beyond") if change.beyond_noise else (MINOR, "within")
        said = f"{name}: A {percent(change.a)}, B {percent(change.b)}; {how} the noise."
        yield Check(mark, "Condition", said)


def single_run_checks(change: ScoreDifference) -> Iterator[Check]:
    flips = (
        f"{change.lost:,} worse and {change.gained:,} better, of {counted(change.items, 'item')}"
    )
    yield Check(MINOR, "Flipped", f"{flips}. The paired test gives {p_text(change.p_value or 0)}.")
    yield Check(
        "?",
        "One run",
        "One run a side cannot tell an item that flakes from one that broke, nor see whole runs"
        " that move together.",
    )


def flip_rows(change: ScoreDifference) -> Iterator[Cells]:
    for each in change.flips:
        grades = (_GRADES.get(grade, f"{grade:.2g}") for grade in (each.a, each.b))
        yield {"A → B": " → ".join(grades), "item": each.id, "prompt": each.prompt}


def score_rows(report: Report) -> Iterator[Cells]:
    by_arm = report.scores or ({report.headline.arm: report.score} if report.score else {})
    for name, score in by_arm.items():
        yield {
            "Arm": name,
            "Score": percent(score.mean),
            "From run to run": _noise(score),
            "Least real difference": _points(score.least_real_difference),
            "Always pass (95%)": f"{percent(score.always_pass)} ({span(score.always_pass_ci)})",
            "pass^k": ", ".join(f"{each.k}: {percent(each.rate)}" for each in score.pass_k[1:8]),
            "Flake": f"{score.flaky:,} of {score.items:,}",
        }


def _verdict(score: Score) -> str:
    said = f"The score is {percent(score.mean)}"
    if score.items == 1:
        return f"{said}, over {score.repeats:,} tries of one item."
    if score.run_sd_at_most is not None:
        return (
            f"{said}. No item flaked, but it may still move by up to"
            f" {_points(score.run_sd_at_most)} from run to run."
        )
    return (
        f"{said}, give or take {_points(_spread(score))} from run to run. Two runs must"
        f" differ by {_points(score.least_real_difference)} for that to be more than noise."
    )


def _pass_k(score: Score) -> Iterator[Check]:
    if score.pass_k[1:]:
        most = score.pass_k[-1]
        said = f"All of {most.k} tries pass on {percent(most.rate)} of items ({span(most.ci)})."
        yield Check(MINOR, f"pass^{most.k}", said)


def _items_chart(score: Score) -> Chart:
    always = round(score.always_pass * score.items)
    counts = {
        "always pass": always,
        "flake": score.flaky,
        "others": score.items - always - score.flaky,
    }
    bars = [Bar(name, count, f"{count:,} of {score.items:,}") for name, count in counts.items()]
    runs = ", ".join(map(percent, score.run_scores))
    note = f"Each run's score: {runs}." if runs else ""
    if score.runs_move_together:
        note += " Whole runs move together, so the noise is that of their own scores."
    return Chart(f"the {counted(score.items, 'item')}", bars, note)


def _scores_chart(report: Report) -> Chart:
    titles = arm_titles(report)
    bars = [
        Bar(titles[name], score.mean, percent(score.mean), spread_text=_noise(score))
        for name, score in report.scores.items()
    ]
    return Chart("score, and its noise from run to run", bars)


def _points(share: float) -> str:
    return f"{100 * share:.1f} points"


def _spread(score: Score) -> float:
    return score.observed_sd if score.runs_move_together and score.observed_sd else score.run_sd


def _noise(score: Score) -> str:
    if score.run_sd_at_most is not None:
        return f"up to ± {_points(score.run_sd_at_most)}"
    return f"± {_points(_spread(score))}"
