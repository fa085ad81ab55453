"""An audit whose responses are graded: the score, its noise, and the items that flake."""

from collections.abc import Iterator
from dataclasses import replace

from askagain.audit import summary as audit
from askagain.render.summary import Bar, Chart, Summary
from askagain.schema.formatting import counted, percent, span
from askagain.schema.report import Report
from askagain.schema.scores import Score, ScoreDifference
from askagain.wording.caveats import doubts_of
from askagain.wording.commands import Names
from askagain.wording.conditions import arm_titles
from askagain.wording.sections import tabled
from askagain.wording.tables import Cells, table_of


def summary(report: Report, names: Names) -> Summary:
    plain, score = audit.summary(report, names), report.score
    verdict = plain.verdict
    if score and not report.is_grid and report.lead.rate is not None:
        verdict = _verdict(score) + doubts_of(report.warnings)
    flaky = [
        {"passed": f"{each.passes:g} of {each.tries}", "item": each.id, "prompt": each.prompt}
        for each in (score.flaky_items if score else ())
    ]
    return replace(
        plain,
        verdict=verdict,
        chart=_items_chart(score) if score and not report.scores else _scores_chart(report),
        table=table_of(flaky),
        sections=[tabled("Scores", score_rows(report)), *plain.sections],
    )


def score_change(change: ScoreDifference, side: str) -> str:
    size = f"{_points(abs(change.difference))} {'higher' if change.difference > 0 else 'lower'}"
    noise = _points(change.ci[1] - change.difference)
    figures = f"{side} scores {percent(change.b)} and A {percent(change.a)}"
    if change.beyond_noise:
        return f"{figures}: {size}, which is beyond the noise of {noise}."
    return f"{figures}, which is within the noise of {noise}."


def score_rows(report: Report) -> Iterator[Cells]:
    by_arm = report.scores or ({report.headline.arm: report.score} if report.score else {})
    for name, score in by_arm.items():
        yield {
            "Arm": name,
            "Score": percent(score.mean),
            "From run to run": _noise(score),
            "Least real difference": _points(score.least_real_difference),
            "Always pass (95%)": f"{percent(score.always_pass)} ({span(score.always_pass_ci)})",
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
