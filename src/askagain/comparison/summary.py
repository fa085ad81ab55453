"""Two or more servers: how far apart they are, and the answers that changed."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from askagain.difference.size_words import gap_text
from askagain.evaluations.summary import (
    condition_checks,
    flip_rows,
    over_conditions,
    score_change,
    score_rows,
    single_run_checks,
)
from askagain.render.blocks import Table
from askagain.render.summary import MINOR, Bar, Caveat, Chart, Check, Example, Section, Summary
from askagain.schema.base import Json
from askagain.schema.comparisons import ChangedAnswer, Comparison, Distance, ForkReading, Sameness
from askagain.schema.formatting import clipped, counted, listed, p_text, percent, value_text
from askagain.schema.rates import Difference
from askagain.schema.report import Report
from askagain.schema.traces import TraceReport
from askagain.tracing.summary import path_text
from askagain.wording import sections
from askagain.wording.commands import Names, files_steps
from askagain.wording.conditions import differences_text, reach_sentence, server_title
from askagain.wording.sections import doubts_of, quiet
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
_LEGEND = "The gap is how far the logprobs of the same tokens typically moved."
_VECTOR_LEGEND = "The gap is how far a vector moved, as a share of its length, or a score."


def distance_sentence(distance: Distance) -> str:
    head, asked = HEADS[distance.verdict], counted(distance.answered, "prompt")
    if distance.verdict == "identical":
        return f"{head} on {asked}. {distance.why}"
    if distance.changed and not distance.is_sampled:
        return f"{head}: the answer changed on {distance.changed:,} of {asked}. {distance.why}"
    sampled = " whose answers are sampled" if distance.is_sampled else ""
    return f"{head}, on {asked}{sampled}. {distance.why}"


def gap_chart(distances: dict[str, Distance], origin: str) -> Chart | None:
    """Each one's gap from the origin, and last the most that rounding gives any of them."""
    floors = [each.floor for each in distances.values() if each.floor]
    if not floors or not any(each.gap for each in distances.values()):
        return None
    first, *others = distances.values()
    unit = first.size.unit if first.size else "nats"
    bars = [
        Bar(name, each.gap, gap_text(each.gap, unit), each.gap_ci, _range(each))
        for name, each in distances.items()
        if each.gap is not None
    ]
    bars.append(Bar("rounding alone", max(floors), gap_text(max(floors), unit)))
    if unit != "nats":
        return Chart(f"gap from {origin}", bars, legend=_VECTOR_LEGEND)
    return Chart(f"gap from {origin}", bars, "" if others else _sizes(first), _LEGEND)


def distance_figures(distance: Distance) -> dict[str, str]:
    """Those that were measured, by name."""
    gaps = {
        "gap": distance.gap,
        "gap of rounding alone": distance.floor,
        "gap of the first side from itself": distance.floor_a,
        "gap of the other side from itself": distance.floor_b,
    }
    unit = distance.size.unit if distance.size else "nats"
    known = {name: gap_text(gap, unit) for name, gap in gaps.items() if gap is not None}
    if distance.basis == "logprobs":
        known |= {"95% range of the gap": _range(distance), "agreement": _sizes(distance)}
    if distance.kernel_p is not None:
        known["kernel test of the words"] = p_text(distance.kernel_p)
    return known


def change_example(change: ChangedAnswer, labels: tuple[str, str]) -> Example:
    """A baseline of digests has no earlier answer to show."""
    texts = zip(labels, (change.a, change.b), strict=True)
    return Example(
        [(label, text) for label, text in texts if text is not None],
        change.prompt or change.prompt_id,
        change.prompt_id,
        caption=f"Outcome: {' → '.join(change.outcomes)}." if change.outcomes else "",
        reading=_READINGS[change.reading],
    )


def _range(distance: Distance) -> str:
    if not distance.gap_ci:
        return ""
    low, high = distance.gap_ci
    return f"{low:.2f}–{high:.2f}" if high >= 0.01 else f"{low:.1g}–{high:.1g}"


def _sizes(distance: Distance) -> str:
    said = f"The likeliest token is the same at {percent(distance.top1_agreement or 0)} of places"
    return said + ("." if distance.kl is None else f"; KL at least {distance.kl:.2g}.")


def details(other: Comparison) -> Section:
    figures = {"verdict": distance_sentence(other), **distance_figures(other)}
    if other.score and (like := other.score.ci_like_items):
        points = " to ".join(f"{100 * end:+.1f}" for end in like)
        figures["difference in score, on items like these"] = f"{points} points"
    figures["seconds a response"] = _both(other.latency, other.side)
    figures["tokens a second, for one request"] = _both(other.tokens_per_second, other.side)
    for each in (*other.differences, *other.confounds):
        a, b = (NONE if v is None else clipped(value_text(v), 80) for v in (each.a, each.b))
        figures[f"condition {each.name}"] = f"A {a}, {other.side} {b}"
    figures[f"run {other.side} sha256"] = other.run_sha256
    table = Table(["Figure", "Value"], [list(row) for row in figures.items()])
    return Section(f"A against {other.side}", [table, quiet("Neither is ranked for quality.")])


def _both(speed: Difference | None, side: str) -> str:
    if speed is None:
        return "unknown"
    less = f"{speed.difference:+.3g} ({speed.ci[0]:+.3g} to {speed.ci[1]:+.3g})"
    return f"A {speed.a:.3g}, {side} {speed.b:.3g}; A minus {side} is {less}"


# Throughput on one machine wanders by as much as this.
_NOTABLE = 0.1
_MAX_SAMPLED = 12
_RENDERED = "One prompt, as each model gets it:"
_TELLING_SECONDS = 0.5
_SERIES: dict[Sameness, str] = {
    "different": "Different from A",
    "undecided": "Undecided",
    "rounding": "Only rounding",
    "identical": "Identical to A",
}


def summary(report: Report, second: Comparison, names: Names) -> Summary:
    others = report.comparisons or [second]
    sides = {"A": report.conditions} | {each.side: each.conditions for each in others}
    typed = dict(zip(sides, names.sides or report.file_names, strict=False))
    titles = {
        side: " · ".join(filter(None, [typed.get(side), server_title(conditions)]))
        for side, conditions in sides.items()
    }
    own = _series(report, titles) if report.comparisons else _pair(report, second, titles)
    of_a = [sections.tabled("Scores", score_rows(report)), *sections.measurements(report)]
    # Sampled answers always change, which shows nothing unless the sides are different.
    by_chance = [each for each in others if each.is_sampled and each.verdict != "different"]
    own = replace(
        own,
        verdict=own.verdict + doubts_of(report.warnings),
        caveats=[caveat for each in others for caveat in _caveats(report, each)],
        steps=files_steps(names),
        chart=gap_chart({each.side: each for each in others}, "A") or own.chart,
        examples=[]
        if second.score and second.score.flips
        else _examples([each for each in others if each not in by_chance]),
        sections=[
            Section("Step by step", report.step_trees, is_open=True),
            Section("Sampled answers, side by side", _examples(by_chance)[:_MAX_SAMPLED]),
            Section("Every response", report.details, is_open=True),
            *map(details, others),
            *(replace(section, title=f"{section.title}, of A") for section in of_a),
        ],
        digests=[each.run_sha256 for each in others],
    )
    return sections.completed(own, report, report.warnings)


def _pair(report: Report, other: Comparison, titles: dict[str, str]) -> Summary:
    verdict, chart = distance_sentence(other), None
    verdict += _reach([other])
    checks: list[Check] = []
    if report.trace and other.trace:
        verdict = f"{HEADS[other.verdict]}. {other.why}"
        checks += _paths(report.trace, other.trace)
    if score := other.score:
        checks += (
            single_run_checks(score) if score.is_single else [Check(MINOR, "Answers", verdict)]
        )
        verdict = score_change(score, "B")
        if other.scores:
            verdict = over_conditions(verdict, other.scores)
            checks = [*condition_checks(other.scores), *(checks if score.is_single else ())]
        bars = [Bar("A", score.a, percent(score.a)), Bar("B", score.b, percent(score.b))]
        chart = Chart(f"score on {counted(score.items, 'item')}", bars)
    contrast = next((each for each in report.contrasts if each.level == other.level), None)
    if contrast and contrast.noisier == "found":
        a, b = (percent(side.rate or 0) for side in (contrast.within_a, contrast.within_b))
        said = f"Two identical requests differ {a} of the time on A, {b} on B."
        checks.append(Check(MINOR, "Repeats", said))
    if other.throughput:
        checks.append(Check(MINOR, "Speed", _speed(other, *other.throughput)))
    flips = table_of(flip_rows(other.score)) if other.score else None
    subject = [f"{side}: {title}" for side, title in titles.items()]
    return Summary(subject=subject, verdict=verdict, chart=chart, checks=checks, table=flips)


def _reach(others: Sequence[Comparison]) -> str:
    alike = (each for each in others if each.verdict in ("identical", "rounding"))
    return next((reach_sentence(each.reach) for each in alike), "")


def _speed(other: Comparison, a: float, b: float) -> str:
    said = f"{'A' if a > b else 'B'} is faster"
    if other.latency and other.latency.a * other.answered < _TELLING_SECONDS:
        said = "Too brief to tell"
    elif max(a, b) < (1 + _NOTABLE) * min(a, b):
        said = "Much the same"
    figures = f"A {a:,.1f}, B {b:,.1f} tokens/s in all"
    return f"{said}: {figures}. Separate runs on a shared machine may mislead."


def _series(report: Report, titles: dict[str, str]) -> Summary:
    others = report.comparisons
    sides = {kind: [each.side for each in others if each.verdict == kind] for kind in _SERIES}
    checks = []
    for each in others:
        changed = f"{each.changed:,} of {counted(each.answered, 'answer')} changed"
        facts = [titles[each.side], _date(each.conditions), "" if each.is_sampled else changed]
        facts += [_own_figures(each.rates[1], each.throughput and each.throughput[1])]
        facts += [score_change(each.score, each.side)] if each.score else []
        mark = "✗" if each.verdict == "different" else MINOR
        checks.append(Check(mark, f"{each.side}: {each.verdict}", " · ".join(filter(None, facts))))
    own = _own_figures(others[0].rates[0], others[0].throughput and others[0].throughput[0])
    return Summary(
        subject=[" · ".join(filter(None, [f"A: {titles['A']}", _date(report.conditions), own]))],
        verdict=" ".join(f"{_SERIES[k]}: {listed(each)}." for k, each in sides.items() if each)
        + _reach(others),
        checks=checks,
        table=table_of(
            {
                "prompt": e.prompt or e.prompt_id,
                "unlike the run before, in": ", ".join(e.changed_in),
            }
            for e in report.history
        ),
    )


def _own_figures(rate: float | None, throughput: float | None) -> str:
    figures = [] if rate is None else [f"repeats differ {percent(rate)}"]
    return ", ".join(figures + ([f"{throughput:,.1f} tokens/s"] if throughput else []))


def _date(conditions: Json) -> str:
    started = conditions.get("started_at")
    return f"{started[:16].replace('T', ' ')} UTC" if started else ""


def _paths(a: TraceReport, b: TraceReport) -> Iterator[Check]:
    ours, theirs = ({path_text(path): path.count for path in side.all_paths} for side in (a, b))
    for path in sorted(ours | theirs, key=lambda each: -ours.get(each, 0) - theirs.get(each, 0)):
        yield Check(MINOR, f"A {ours.get(path, 0)}×, B {theirs.get(path, 0)}×", path)


def _caveats(report: Report, other: Comparison) -> Iterator[Caveat]:
    side = other.side
    if other.unscored_conditions:
        said = f"{listed(other.unscored_conditions, 4)}: no score on both A and {side}."
        yield Caveat("Left out", said)
    if report.is_grid and not other.scores:
        yield Caveat(
            "Only", f"{other.arm_a}, against {other.arm_b} of {side}.", "--arm picks another."
        )
    if other.answered < other.prompts:
        yield Caveat(
            "Incomplete",
            f"Only {other.answered:,} of the {counted(other.prompts, 'prompt')} planned got an"
            f" answer from both A and {side}. The verdict is on those.",
        )
    if other.confounds:
        said = f"On {side}: {differences_text(other.confounds, 2)}."
        yield Caveat("Also differs", said, mark=MINOR)
    if other.only_in_a or other.only_in_b:
        said = f"{other.only_in_a:,} only in A, and {other.only_in_b:,} only in {side}."
        yield Caveat("Prompts left", said, mark=MINOR)


def _examples(others: Sequence[Comparison]) -> list[Example]:
    """Another template explains the answers, so it comes before them."""
    rendered = [
        Example(list(zip(("A", each.side), each.rendered, strict=True)), caption=_RENDERED)
        for each in others
        if each.rendered
    ]
    return rendered + [
        change_example(change, ("A", other.side))
        for other in sorted(others, key=lambda each: each.verdict != "different")
        for change in other.changes
    ]
