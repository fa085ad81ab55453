"""The summary of an audit whose responses are graded, and the wording of score comparisons.

It gives the score, its noise from run to run, and the items that flake, which are the prompts whose
grade varies between repeats. In a comparison, A is the side that the other is compared with.
"""

from collections.abc import Iterator
from dataclasses import replace

from askagain.audit import summary as audit
from askagain.render.summary import MINOR, Bar, Chart, Check, Step, Summary
from askagain.schema.formatting import counted, listed, p_text, percent, span
from askagain.schema.report import Report
from askagain.schema.scores import Score, ScoreDifference
from askagain.stats.score_noise import Z
from askagain.wording.commands import Names, needs
from askagain.wording.conditions import arm_titles
from askagain.wording.rates import share_bar
from askagain.wording.sections import doubts_of, table_section
from askagain.wording.tables import Cells, table_of

_ABOUT = (
    "Each item of an evaluation was answered and graded several times. askagain measured how far"
    " the score moves from one run to the next, with nothing changed."
)
_RANGE_OF_A_RUN = "One run's score should fall within its range 19 times in 20."
_GRADES = {1.0: "pass", 0.0: "fail"}


def summary(report: Report, names: Names) -> Summary:
    """Build the audit's summary, with the score in its verdict, chart, table and checks."""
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
        {"passed": f"{item.passes:g} of {item.tries}", "item": item.id, "prompt": item.prompt}
        for item in (score.flaky_items if score else ())
    ]
    return replace(
        plain,
        verdict=verdict,
        about=_ABOUT,
        steps=[*_steps(report, names), *plain.steps],
        chart=_score_chart(score) if score and not report.scores else _scores_chart(report),
        table=table_of(flaky),
        checks=[*plain.checks, *(_item_checks(score) if score and not report.scores else ())],
        sections=[table_section("Scores", score_rows(report)), *plain.sections],
    )


def score_change(change: ScoreDifference, side: str, other: str = "A") -> str:
    """Describe how a side's score differs from the other's, and if that is beyond the noise."""
    size = f"{_points(abs(change.difference))} {'higher' if change.difference > 0 else 'lower'}"
    noise = _points(change.ci[1] - change.difference)
    figures = f"{side} scores {percent(change.b)} and {other} {percent(change.a)}"
    if change.beyond_noise:
        return f"{figures}: {size}, which is beyond the noise of {noise}."
    assert change.sought
    return (
        f"{figures}, which is within the noise of {noise}. That is not the same as no difference:"
        f" {change.runs_needed:,} runs a side would likely find one of {_points(change.sought)}."
    )


def change_chart(change: ScoreDifference) -> Chart:
    """Chart both scores, with the noise of their difference drawn around B."""
    low, high = (min(max(change.a + end, 0), 1) for end in change.ci)
    bars = [Bar("A", change.a, percent(change.a)), share_bar("B", change.b, (low, high))]
    legend = (
        "The range on B holds the noise of both sides, so A has none of its own. If A lies within"
        " it, chance may explain the difference."
    )
    return Chart(f"score on {counted(change.items, 'item')}", bars, legend=legend)


def change_step(change: ScoreDifference) -> Step:
    """Return what to do about a difference in score."""
    if not change.beyond_noise:
        return Step(
            "To be surer", f"Run each side {change.runs_needed:,} times, and compare again."
        )
    which = "worse" if change.difference < 0 else "better"
    return Step("What to do", f"Read the items that got {which}, and look for what they share.")


def over_conditions(verdict: str, changes: dict[str, ScoreDifference]) -> str:
    """Extend a verdict on the total with the conditions that moved beyond their own noise.

    A total can hide one condition that fell while another rose.
    """
    verdict = f"Over all {len(changes):,} conditions, {verdict}"
    if moved := [name for name, change in changes.items() if change.beyond_noise]:
        verdict += (
            f" Taken alone, {listed(moved, 3)} moved beyond the noise, which one condition in 20"
            " does by chance."
        )
    return verdict


def condition_checks(changes: dict[str, ScoreDifference]) -> Iterator[Check]:
    """Yield a check for each condition, with those that moved beyond their noise first."""
    for name, change in sorted(changes.items(), key=lambda entry: not entry[1].beyond_noise):
        mark, how = ("!", "beyond") if change.beyond_noise else (MINOR, "within")
        message = f"{name}: A {percent(change.a)}, B {percent(change.b)}; {how} the noise."
        yield Check(mark, "Condition", message)


def items_check(change: ScoreDifference) -> Check:
    """Count the items that got worse and better."""
    flips = f"{change.lost:,} worse and {change.gained:,} better"
    return Check(MINOR, "Items", f"{flips}, of {counted(change.items, 'item')}.")


def single_run_checks(change: ScoreDifference) -> Iterator[Check]:
    """Yield the checks for a comparison of single runs: what flipped, and what it cannot show."""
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


def flip_rows(change: ScoreDifference, heading: str = "A → B") -> Iterator[Cells]:
    """Yield a table row for each item whose grade changed."""
    for flip in change.flips:
        grades = (
            (_GRADES if change.is_single else {}).get(grade, percent(grade))
            for grade in (flip.a, flip.b)
        )
        yield {heading: " → ".join(grades), "item": flip.id, "prompt": flip.prompt}


def score_rows(report: Report) -> Iterator[Cells]:
    """Yield a table row with the score and the noise of each arm that has a score."""
    by_arm = report.scores or ({report.headline.arm: report.score} if report.score else {})
    for name, score in by_arm.items():
        yield {
            "Condition": name,
            "Score": percent(score.mean),
            "From run to run": _noise(score),
            "Least real difference": _points(score.least_real_difference),
            "Always pass (95%)": f"{percent(score.always_pass)} ({span(score.always_pass_ci)})",
            "pass^k": ", ".join(
                f"{all_pass.k}: {percent(all_pass.rate)}" for all_pass in score.pass_k[1:8]
            ),
            "Flake": f"{score.flaky:,} of {score.items:,}",
        }


def _verdict(score: Score) -> str:
    """State the score and how far it may move from run to run."""
    opening = f"The score is {percent(score.mean)}"
    if score.items == 1:
        return f"{opening}, over {score.repeats:,} tries of one item."
    if score.run_sd_at_most is not None:
        return (
            f"{opening}. No item flaked, but it may still move by up to"
            f" {_points(score.run_sd_at_most)} from run to run."
        )
    return (
        f"{opening}, give or take {_points(_spread(score))} from run to run. Two runs must"
        f" differ by {_points(score.least_real_difference)} for that to be more than noise."
    )


def _steps(report: Report, names: Names) -> Iterator[Step]:
    """Yield the command that holds a later evaluation against this one."""
    if not report.redacted:
        note = needs(names.run, "RUN_FILE", server=False)
        yield Step(
            "After a change",
            words=[f"askagain compare {names.run_word}", "NEW_RESULTS"],
            note=f"It says whether the new score differs by more than the noise. {note}",
        )


def _item_checks(score: Score) -> Iterator[Check]:
    """Yield how many items always pass or flake, and how often all k tries of one pass."""
    always = round(score.always_pass * score.items)
    rest = score.items - always - score.flaky
    counts = f"{always:,} always passed, {score.flaky:,} flaked and {rest:,} never passed"
    text = f"Of {score.items:,}, {counts}."
    yield Check(MINOR, "Items", text)
    if score.pass_k[1:]:
        last = score.pass_k[-1]
        text = f"All of {last.k} tries pass on {percent(last.rate)} of items ({span(last.ci)})."
        yield Check(MINOR, f"pass^{last.k}", text)


def _score_chart(score: Score) -> Chart:
    """Chart the score with the range in which a single run falls."""
    runs = ", ".join(map(percent, score.run_scores))
    note = f"Each run's score: {runs}." if runs else ""
    if score.runs_move_together:
        note += " Whole runs move together, so the noise is that of their own scores."
    bars = [_score_bar(f"on {counted(score.items, 'item')}", score)]
    legend = f"{_RANGE_OF_A_RUN} That is about twice the “give or take”, to either side."
    return Chart("score of one run", bars, note, legend)


def _scores_chart(report: Report) -> Chart:
    """Chart each condition's score with the range in which a single run falls."""
    titles = arm_titles(report)
    bars = [_score_bar(titles[name], score) for name, score in report.scores.items()]
    return Chart("score of one run", bars, legend=_RANGE_OF_A_RUN)


def _score_bar(label: str, score: Score) -> Bar:
    deviation = _spread(score) if score.run_sd_at_most is None else score.run_sd_at_most
    low, high = max(score.mean - Z * deviation, 0), min(score.mean + Z * deviation, 1)
    return share_bar(label, score.mean, (low, high))


def _points(share: float) -> str:
    """Format a share as percentage points."""
    return f"{100 * share:.1f} points"


def _spread(score: Score) -> float:
    """Return one run's standard deviation, as observed if whole runs move together."""
    return score.observed_sd if score.runs_move_together and score.observed_sd else score.run_sd


def _noise(score: Score) -> str:
    """Format the noise from run to run, or its upper bound if no item flaked."""
    if score.run_sd_at_most is not None:
        return f"up to ± {_points(score.run_sd_at_most)}"
    return f"± {_points(_spread(score))}"
