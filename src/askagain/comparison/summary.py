"""The summary of a comparison: how far apart the servers are, and the answers that changed.

The sides are named A, B and so on. The gap is how far the logprobs of the same tokens, or the
vectors, typically moved between two sides. The floor is the gap that rounding alone gives.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from askagain.difference.size_words import gap_range, gap_text
from askagain.evaluations.summary import (
    change_chart,
    change_step,
    condition_checks,
    flip_rows,
    items_check,
    over_conditions,
    score_change,
    score_rows,
    single_run_checks,
)
from askagain.render.blocks import Table
from askagain.render.summary import (
    MINOR,
    Caveat,
    Chart,
    Check,
    Example,
    Section,
    Step,
    Summary,
)
from askagain.schema.base import Json
from askagain.schema.comparisons import ChangedAnswer, Comparison, Distance, ForkReading, Sameness
from askagain.schema.formatting import clipped, counted, listed, p_text, percent, value_text
from askagain.schema.rates import Difference
from askagain.schema.report import Report
from askagain.schema.sizes import Size, SizeKind
from askagain.schema.traces import TraceReport
from askagain.tracing.summary import path_text
from askagain.wording import sections
from askagain.wording.commands import Names, files_steps, pin_step
from askagain.wording.conditions import coverage_sentence, differences_text, server_title
from askagain.wording.sections import doubts_of, quiet
from askagain.wording.sizes import gap_section, size_chart
from askagain.wording.tables import NONE, table_of

HEADS: dict[Sameness, str] = {
    "identical": "Identical",
    "rounding": "Only rounding",
    "different": "Different",
    "undecided": "Undecided",
}
_READINGS: dict[ForkReading, str] = {
    "near_tie": "a near tie",
    "not_rounding": "beyond what rounding could tip",
    "unknown": "",
}
_KINDS: dict[Sameness, SizeKind] = {
    "identical": "rounding",
    "rounding": "rounding",
    "different": "corruption",
    "undecided": "unknown",
}
_ABOUT = "askagain compared the answers that each side gave to the same prompts."
_ABOUT_SCORES = (
    "askagain compared the scores of two evaluations on the same items, by the grades that came"
    " with them. The noise is how far the difference moves by chance when nothing has changed."
)

# Throughput on one machine wanders by as much as this.
_NOTABLE_SPEED_DIFFERENCE = 0.1
_MAX_SAMPLED = 12
_RENDERED = "One prompt, as each model gets it:"
_MIN_TIMED_SECONDS = 0.5
_SERIES: dict[Sameness, str] = {
    "different": "Different from A",
    "undecided": "Undecided",
    "rounding": "Only rounding",
    "identical": "Identical to A",
}


def distance_sentence(distance: Distance) -> str:
    """State the verdict, the number of prompts that it rests on, and its reason."""
    head, asked = HEADS[distance.verdict], counted(distance.answered, "prompt")
    if distance.verdict == "identical":
        return f"{head} on {asked}. {distance.why}"
    if distance.changed and not distance.is_sampled:
        return f"{head}: the answer changed on {distance.changed:,} of {asked}. {distance.why}"
    sampled = " whose answers are sampled" if distance.is_sampled else ""
    return f"{head}, on {asked}{sampled}. {distance.why}"


def gap_chart(distances: dict[str, Distance], origin: str) -> Chart | None:
    """Chart each side's gap from `origin`, beside the server's rounding where that is known."""
    chart = size_chart({name: d.size for name, d in distances.items() if d.size}, origin)
    if chart is None:
        return None
    # Where something else decided against a side, a small gap must not read as its verdict.
    overruled = distances.keys() - _deciding_sizes(distances).keys()
    bars = [replace(bar, reading="") if bar.label in overruled else bar for bar in chart.bars]
    first, *others = distances.values()
    note = "" if others or first.basis != "logprobs" else _agreement_sentence(first)
    return replace(chart, bars=bars, note=note)


def _deciding_sizes(distances: dict[str, Distance]) -> dict[str, Size]:
    """Return the sizes, by side, that say the same as that side's verdict."""
    return {
        name: distance.size
        for name, distance in distances.items()
        if distance.size and distance.size.kind == _KINDS[distance.verdict]
    }


def distance_figures(distance: Distance) -> dict[str, str]:
    """Return the figures that were measured, as text, by name."""
    gaps = {
        "gap": distance.gap,
        "rounding that it is judged by": distance.floor,
        "gap of the first side from itself": distance.floor_a,
        "gap of the other side from itself": distance.floor_b,
    }
    unit = distance.size.unit if distance.size else "nats"
    known = {name: gap_text(gap, unit) for name, gap in gaps.items() if gap is not None}
    if distance.basis == "logprobs":
        known |= {
            "95% range of the gap": gap_range(distance.size) if distance.size else "",
            "agreement": _agreement_sentence(distance),
        }
    if distance.kernel_p is not None:
        known["kernel test of the words"] = p_text(distance.kernel_p)
    return known


def change_example(change: ChangedAnswer, labels: tuple[str, str]) -> Example:
    """Show a changed answer from both sides. A baseline of digests has no earlier one to show."""
    texts = zip(labels, (change.a, change.b), strict=True)
    return Example(
        [(label, text) for label, text in texts if text is not None],
        change.prompt or change.prompt_id,
        change.prompt_id,
        caption=f"Outcome: {' → '.join(change.outcomes)}." if change.outcomes else "",
        reading=_READINGS[change.reading],
    )


def _agreement_sentence(distance: Distance) -> str:
    sentence = (
        f"The likeliest token is the same at {percent(distance.top1_agreement or 0)} of positions"
    )
    return sentence + ("." if distance.kl is None else f"; KL at least {distance.kl:.2g}.")


def details(other: Comparison) -> Section:
    """Build the table of all the figures that compare one side with A."""
    figures = {"verdict": distance_sentence(other), **distance_figures(other)}
    if other.score and (like := other.score.ci_like_items):
        points = " to ".join(f"{100 * end:+.1f}" for end in like)
        figures["difference in score, on items like these"] = f"{points} points"
    figures["seconds a response"] = _speeds_text(other.latency, other.side)
    figures["tokens a second, for one request"] = _speeds_text(other.tokens_per_second, other.side)
    for condition in (*other.differences, *other.confounds):
        a, b = (
            NONE if value is None else clipped(value_text(value), 80)
            for value in (condition.a, condition.b)
        )
        figures[f"condition {condition.name}"] = f"A {a}, {other.side} {b}"
    figures[f"run {other.side} sha256"] = other.run_sha256
    table = Table(["Figure", "Value"], [list(row) for row in figures.items()])
    return Section(f"A against {other.side}", [table, quiet("Neither is ranked for quality.")])


def _speeds_text(speed: Difference | None, side: str) -> str:
    if speed is None:
        return "unknown"
    difference = f"{speed.difference:+.3g} ({speed.ci[0]:+.3g} to {speed.ci[1]:+.3g})"
    return f"A {speed.a:.3g}, {side} {speed.b:.3g}; A minus {side} is {difference}"


def summary(report: Report, second: Comparison, names: Names) -> Summary:
    """Build the summary of a comparison of two or more runs."""
    others = report.comparisons or [second]
    sides = {"A": report.conditions} | {other.side: other.conditions for other in others}
    typed = dict(zip(sides, names.sides or report.file_names, strict=False))
    titles = {
        side: " · ".join(filter(None, [typed.get(side), server_title(conditions)]))
        for side, conditions in sides.items()
    }
    own = (
        _series_summary(report, titles)
        if report.comparisons
        else _pair_summary(report, second, titles)
    )
    of_a = [sections.table_section("Scores", score_rows(report)), *sections.measurements(report)]
    # Sampled answers always change, which shows nothing unless the sides are different.
    by_chance = [other for other in others if other.is_sampled and other.verdict != "different"]
    by_side: dict[str, Distance] = {other.side: other for other in others}
    own = replace(
        own,
        verdict=own.verdict + doubts_of(report.warnings),
        caveats=[caveat for other in others for caveat in _caveats(report, other)],
        about=_ABOUT_SCORES if second.score else _ABOUT,
        steps=[*_next_steps(report, others, names), *files_steps(names)],
        chart=own.chart or gap_chart(by_side, "A"),
        evidence=[] if own.chart else [gap_section(_deciding_sizes(by_side))],
        examples=[]
        if second.score and second.score.flips
        else _examples([other for other in others if other not in by_chance]),
        sections=[
            Section("Step by step", report.step_trees, is_open=True),
            Section("Sampled answers, side by side", _examples(by_chance)[:_MAX_SAMPLED]),
            Section("Every response", report.details, is_open=True),
            *map(details, others),
            *(replace(section, title=f"{section.title}, of A") for section in of_a),
        ],
        digests=[other.run_sha256 for other in others],
    )
    return sections.completed(own, report, report.warnings)


def _pair_summary(report: Report, other: Comparison, titles: dict[str, str]) -> Summary:
    """Build the verdict, chart and checks for a comparison of exactly two runs."""
    verdict, chart = distance_sentence(other), None
    verdict += _coverage_sentence([other])
    checks: list[Check] = []
    if report.trace and other.trace:
        verdict = f"{HEADS[other.verdict]}. {other.why}"
        checks += _paths(report.trace, other.trace)
    if score := other.score:
        if score.is_single:
            checks += single_run_checks(score)
        else:
            checks.append(
                items_check(score) if score.beyond_noise else Check(MINOR, "Answers", verdict)
            )
        verdict = score_change(score, "B")
        if other.scores:
            verdict = over_conditions(verdict, other.scores)
            checks = [*condition_checks(other.scores), *(checks if score.is_single else ())]
        chart = change_chart(score)
    contrast = next((found for found in report.contrasts if found.level == other.level), None)
    if contrast and contrast.noisier == "found":
        a, b = (percent(side.rate or 0) for side in (contrast.within_a, contrast.within_b))
        sentence = f"Two identical requests differ {a} of the time on A, {b} on B."
        checks.append(Check(MINOR, "Repeats", sentence))
    if other.throughput:
        checks.append(Check(MINOR, "Speed", _speed_sentence(other, *other.throughput)))
    flips = table_of(flip_rows(other.score)) if other.score else None
    subject = [f"{side}: {title}" for side, title in titles.items()]
    return Summary(subject=subject, verdict=verdict, chart=chart, checks=checks, table=flips)


def _next_steps(report: Report, others: Sequence[Comparison], names: Names) -> Iterator[Step]:
    """Yield what the verdict calls for."""
    verdicts = {other.verdict for other in others}
    is_of_servers = report.kind in ("audit", "fingerprint")
    if (score := others[0].score) and not others[1:]:
        yield change_step(score)
    elif "different" in verdicts and is_of_servers:
        message = "If they should match, compare their weights, chat templates and samplers."
        if any(each.name == "weights" for other in others for each in other.confounds):
            message = "The servers report different weights. If that was not meant, start there."
        note = "To learn whether one of them is broken, run askagain diagnose on each."
        yield Step("What to do", message, note=note)
    elif "different" in verdicts:
        yield Step("What to do", "Read what changed, and decide whether that was meant.")
    elif "undecided" in verdicts:
        yield Step("To decide", "Compare again on more prompts, with logprobs if there are any.")
    elif is_of_servers:
        yield pin_step(names)


def _coverage_sentence(others: Sequence[Comparison]) -> str:
    """Say what lengths the first verdict of "identical" or "rounding" covers, if there is one."""
    alike = (other for other in others if other.verdict in ("identical", "rounding"))
    return next((coverage_sentence(other.reach) for other in alike), "")


def _speed_sentence(other: Comparison, a: float, b: float) -> str:
    """Say which side is faster, given the throughput of each in tokens a second."""
    verdict = f"{'A' if a > b else 'B'} is faster"
    if other.latency and other.latency.a * other.answered < _MIN_TIMED_SECONDS:
        verdict = "Too brief to tell"
    elif max(a, b) < (1 + _NOTABLE_SPEED_DIFFERENCE) * min(a, b):
        verdict = "Much the same"
    figures = f"A {a:,.1f}, B {b:,.1f} tokens/s over all requests"
    return f"{verdict}: {figures}. Separate runs on a shared machine may mislead."


def _series_summary(report: Report, titles: dict[str, str]) -> Summary:
    """Build the verdict, checks and table for a comparison of three or more runs."""
    others = report.comparisons
    sides = {kind: [other.side for other in others if other.verdict == kind] for kind in _SERIES}
    checks = []
    for other in others:
        changed = f"{other.changed:,} of {counted(other.answered, 'answer')} changed"
        facts = [titles[other.side], _date(other.conditions), "" if other.is_sampled else changed]
        facts += [_own_figures(other.rates[1], other.throughput and other.throughput[1])]
        facts += [score_change(other.score, other.side)] if other.score else []
        mark = "✗" if other.verdict == "different" else MINOR
        checks.append(
            Check(mark, f"{other.side}: {other.verdict}", " · ".join(filter(None, facts)))
        )
    own = _own_figures(others[0].rates[0], others[0].throughput and others[0].throughput[0])
    return Summary(
        subject=[" · ".join(filter(None, [f"A: {titles['A']}", _date(report.conditions), own]))],
        verdict=" ".join(
            f"{_SERIES[kind]}: {listed(letters)}." for kind, letters in sides.items() if letters
        )
        + _coverage_sentence(others),
        checks=checks,
        table=table_of(
            {
                "prompt": history.prompt or history.prompt_id,
                "unlike the run before, in": ", ".join(history.changed_in),
            }
            for history in report.history
        ),
    )


def _own_figures(rate: float | None, throughput: float | None) -> str:
    """Describe one side's own disagreement rate and throughput."""
    figures = [] if rate is None else [f"repeats differ {percent(rate)}"]
    return ", ".join(figures + ([f"{throughput:,.1f} tokens/s"] if throughput else []))


def _date(conditions: Json) -> str:
    started = conditions.get("started_at")
    return f"{started[:16].replace('T', ' ')} UTC" if started else ""


def _paths(a: TraceReport, b: TraceReport) -> Iterator[Check]:
    """Yield how often each side's traced program took each path, the most common first."""
    ours, theirs = ({path_text(path): path.count for path in side.all_paths} for side in (a, b))
    for path in sorted(ours | theirs, key=lambda text: -ours.get(text, 0) - theirs.get(text, 0)):
        yield Check(MINOR, f"A {ours.get(path, 0)}×, B {theirs.get(path, 0)}×", path)


def _caveats(report: Report, other: Comparison) -> Iterator[Caveat]:
    """Yield what limits the comparison with one side, such as prompts that only one answered."""
    side = other.side
    if other.unscored_conditions:
        sentence = f"{listed(other.unscored_conditions, 4)}: no score on both A and {side}."
        yield Caveat("Left out", sentence)
    if report.is_grid and not other.scores:
        yield Caveat(
            "Only", f"{other.arm_a}, against {other.arm_b} of {side}.", "--arm picks another."
        )
    if other.answered < other.prompts and other.stopped_when_sure:
        asked = f"{other.answered:,} of the {counted(other.prompts, 'prompt')} planned"
        yield Caveat("Stopped early", f"The check was sure after {asked}.", mark=MINOR)
    elif other.answered < other.prompts:
        yield Caveat(
            "Incomplete",
            f"Only {other.answered:,} of the {counted(other.prompts, 'prompt')} planned got an"
            f" answer from both A and {side}. The verdict is on those.",
        )
    if other.confounds:
        sentence = f"On {side}: {differences_text(other.confounds, 2)}."
        yield Caveat("Also differs", sentence, mark=MINOR)
    if other.only_in_a or other.only_in_b:
        sentence = f"{other.only_in_a:,} only in A, and {other.only_in_b:,} only in {side}."
        yield Caveat("Prompts left", sentence, mark=MINOR)


def _examples(others: Sequence[Comparison]) -> list[Example]:
    """Return the changed answers, after any prompt that two servers render differently.

    A different chat template explains the answers, so it comes first.
    """
    rendered = [
        Example(list(zip(("A", other.side), other.rendered, strict=True)), caption=_RENDERED)
        for other in others
        if other.rendered
    ]
    return rendered + [
        change_example(change, ("A", other.side))
        for other in sorted(others, key=lambda other: other.verdict != "different")
        for change in other.changes
    ]
