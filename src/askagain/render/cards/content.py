"""What the card of each kind of run says."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from askagain.render import distances, variation, verdicts
from askagain.render.screens import audit, trace
from askagain.schema.comparisons import Comparison
from askagain.schema.formatting import counted, percent
from askagain.schema.rates import Interval
from askagain.schema.report import Report
from askagain.schema.scores import Score
from askagain.schema.traces import TraceReport

MOST_ROWS = 4


class Bar(NamedTuple):
    label: str
    value: float
    text: str
    spread: Interval | None = None


class Check(NamedTuple):
    mark: str
    title: str
    text: str


@dataclass
class Content:
    subject: str
    caption: str = ""
    """Of the bars or the checks."""
    bars: list[Bar] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    pair: list[tuple[str, str]] = field(default_factory=list)
    """Each answer's label and text."""
    next_step: tuple[str, str] | None = None


def content_of(report: Report) -> Content:
    if report.comparison:
        content = _comparison(report, report.comparison)
    elif report.symptom:
        content = _diagnosis(report)
    else:
        content = _trace(report, report.trace) if report.trace else _audit(report)
    content.subject = re.sub(r"\w+://[^/\s]*/?", "", content.subject)
    return content


def _audit(report: Report) -> Content:
    content = Content(" · ".join(audit.facts(report)), pair=_forked(report))
    if report.score and not report.scores:
        content.caption, content.bars = "Items, by how they fare", _items(report.score)
        return content
    if report.scores:
        content.caption = "Score, and how far it moves from run to run"
        content.bars = [
            Bar(name, score.mean, f"{percent(score.mean)}  {variation.score_noise(score)}")
            for name, score in report.scores.items()
        ]
        return content
    counts, rows = variation.shares(report)
    content.caption = (
        f"{counts.capitalize()}, with the 95% range. {audit.load_sentence(report) or ''}"
    )
    for name, rate in rows:
        if shown := variation.shown_share(rate):
            share, spread = shown
            figure = percent(share) if share else "none seen"
            content.bars.append(
                Bar(name, share, f"{figure}  ({variation.range_text(spread)})", spread)
            )
    if audit.is_worth_diagnosing(report):
        content.next_step = "Find out why", "askagain diagnose"
    return content


def _items(score: Score) -> list[Bar]:
    always = round(score.always_pass * score.items)
    counts = {
        "always pass": always,
        "flake": score.flaky,
        "others": score.items - always - score.flaky,
    }
    return [Bar(name, count, f"{count:,} of {score.items:,}") for name, count in counts.items()]


def _diagnosis(report: Report) -> Content:
    prompts = counted(report.conditions["prompts"], "prompt")
    content = Content(f"{distances.side_title(report.conditions)} · {prompts}")
    found = verdicts.causes(report)
    if report.against:
        content.checks = [
            Check(verdicts.FIX_MARKS[e.verdict], verdicts.TITLES.get(e.code, e.code), e.evidence)
            for e in report.against.findings
        ]
    else:
        content.checks = [Check("✗", verdicts.TITLES[f.code], verdicts.summary(f)) for f in found]
        if cleared := verdicts.titles_with(report, "not_seen"):
            content.checks.append(Check("·", "Not seen", cleared))
        if untried := verdicts.untried(report):
            content.checks.append(Check("·", "Not tried", untried))
    assert report.symptom
    if pair := next(
        filter(None, [*(finding.pair for finding in found), report.symptom.pair]), None
    ):
        content.pair = [(pair.usual_label, pair.usual), (pair.odd_label, pair.odd)]
    elif report.symptom.in_text:
        content.pair = _faced(report) or _forked(report)
    if settings := verdicts.settings(report):
        content.next_step = "Restart with", settings
    elif found:
        content.next_step = "What to do", found[0].advice
    return content


def _comparison(report: Report, other: Comparison) -> Content:
    titles = [distances.side_title(each) for each in (report.conditions, other.conditions)]
    content = Content(f"A: {titles[0]}   |   B: {titles[1]}")
    if report.comparisons:
        content.subject = f"{len(report.comparisons) + 1} runs, against A: {titles[0]}"
        content.checks = [
            Check(
                "✗" if each.verdict == "different" else "·",
                f"{each.side}: {each.verdict}",
                _gist(each),
            )
            for each in report.comparisons
        ]
    elif report.trace and other.trace:
        rows = distances.path_rows(report.trace, other.trace)[1:]
        content.checks = [Check("·", f"A {a}, B {b}", path) for a, b, path in rows]
    elif other.gap and other.floor:
        content.caption = "How far the token probabilities are apart, with the 95% range"
        content.bars = [
            Bar("B from A", other.gap, distances.nats(other.gap), other.gap_ci),
            Bar("rounding alone", other.floor, distances.nats(other.floor)),
        ]
    elif score := other.score:
        content.caption = f"Score on {counted(score.items, 'item')}"
        content.bars = [Bar("A", score.a, percent(score.a)), Bar("B", score.b, percent(score.b))]
    elif not other.is_sampled:
        said = f"The answer changed on {other.changed:,} of {counted(other.answered, 'prompt')}."
        content.checks = [Check("✗" if other.changed else "✓", "Answers", said)]
    if changed := [each for each in report.comparisons or [other] if each.changes]:
        gravest = max(changed, key=lambda each: each.verdict == "different")
        content.pair = [("A", gravest.changes[0].a or ""), (gravest.side, gravest.changes[0].b)]
    if other.confounds and not report.comparisons:
        content.next_step = "Also differs", distances.confounds(other)
    return content


def _gist(comparison: Comparison) -> str:
    gap = [distances.nats(comparison.gap)] if comparison.gap else []
    changed = f"{comparison.changed:,} of {counted(comparison.answered, 'answer')} changed"
    return " · ".join([distances.side_title(comparison.conditions), changed, *gap])


def _trace(report: Report, traced: TraceReport) -> Content:
    content = Content(" · ".join(trace.facts(report, traced)))
    content.checks = [
        Check("·", counted(p.count, "run"), variation.path_text(p)) for p in traced.all_paths
    ]
    split = traced.split
    if split and split.cause == "endpoint":
        content.pair = [(f"{way.count}×", way.text) for way in split.ways[:2]]
        content.next_step = "Find out why", "askagain diagnose --set trace.json"
    elif split:
        # A request is the user's own text, so the card only says where.
        content.next_step = (
            "Hold steady",
            f"the program's {split.where or 'request'} at step {split.step}",
        )
    return content


def _forked(report: Report) -> list[tuple[str, str]]:
    fork = next((each for each in report.forks if each.reading != "drift_only"), None)
    variants = fork.variants[:2] if fork else []
    return [(f"{each.count}×", fork.shared_prefix + each.text) for each in variants if fork]


def _faced(report: Report) -> list[tuple[str, str]]:
    for sides in report.evidence:
        for facing in (each for each in sides.prompts if each.left and each.right):
            return [
                (sides.left, facing.left[0].text or ""),
                (sides.right, facing.right[0].text or ""),
            ]
    return []
