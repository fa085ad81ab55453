"""Two or more servers on one screen: how far apart they are, and the answers that changed."""

from collections.abc import Iterator

from askagain.render import distances, variation, wording
from askagain.render.blocks import Block, Code, Paragraph, Row, Rows
from askagain.render.screens import parts
from askagain.schema.comparisons import Comparison, Distance
from askagain.schema.formatting import clipped, counted, percent
from askagain.schema.report import Report

_MOST_ROWS = 10


def screen(report: Report, names: parts.Names, room: int) -> Iterator[Block]:
    other = report.comparison
    assert other
    yield from (
        _series(report, names, room) if report.comparisons else _pair(report, other, names, room)
    )
    rows = [] if report.comparisons else list(_rows(report, other, room))
    if rows := [*rows, *parts.warning_rows(report.warnings, min(room, 2))]:
        yield Rows(rows)
    yield parts.BLANK
    yield Paragraph(wording.answer(report, with_doubts=False), tone="lead")
    yield Rows([parts.everything_row(names)])


def gap_bars(distance: Distance, side: str, origin: str) -> Iterator[Block]:
    if not distance.gap or distance.floor is None:
        return
    highest = max(distance.gap, distance.floor)
    rows = [
        [name, distances.nats(value), parts.bar(value, highest), spread]
        for name, value, spread in (
            (side, distance.gap, distances.gap_range(distance)),
            ("rounding alone", distance.floor, ""),
        )
    ]
    yield parts.columns(
        [["", "gap", f"from {origin}", "95% range" if distance.gap_ci else ""], *rows]
    )
    yield Code([distances.sizes(distance)])
    yield parts.BLANK


def _pair(report: Report, other: Comparison, names: parts.Names, room: int) -> Iterator[Block]:
    typed = names.sides or [None, None]
    for name, conditions, given in zip(
        "AB", (report.conditions, other.conditions), typed, strict=True
    ):
        title = " · ".join(filter(None, [given, distances.side_title(conditions)]))
        yield Paragraph(parts.narrowed(f"{name}  {title}"), tone="quiet")
    yield parts.BLANK
    yield from gap_bars(other, "B", "A")
    if report.trace and other.trace:
        yield from (
            parts.columns(distances.path_rows(report.trace, other.trace)[: 3 + room]),
            parts.BLANK,
        )
    if other.changes and (other.verdict == "different" or not other.is_sampled):
        yield from parts.changed_answers(other.changes, other.changed, ("A", "B"), min(room + 1, 3))
        yield parts.BLANK


def _rows(report: Report, other: Comparison, room: int) -> Iterator[Row]:
    if report.is_grid:
        yield Row("!", "Only", f"{other.arm_a}, against {other.arm_b}. --arm picks another.")
    if other.score:
        yield Row("·", "Answers", distances.sentence(other))
    if other.confounds:
        most = parts.ROW_TEXT if room else parts.ROW_TEXT // 2
        yield Row("·", "Also differs", clipped(distances.confounds(other), most))
    if other.only_in_a or other.only_in_b:
        said = f"{other.only_in_a:,} only in A, and {other.only_in_b:,} only in B."
        yield Row("·", "Prompts left", said)
    contrast = wording.lead_contrast(report)
    if contrast and contrast.noisier == "found":
        a, b = (percent(side.rate or 0) for side in (contrast.within_a, contrast.within_b))
        yield Row("·", "Repeats", f"Two identical requests differ {a} of the time on A, {b} on B.")
    if other.throughput:
        yield Row("·", "Speed", distances.speed(other))


def _series(report: Report, names: parts.Names, room: int) -> Iterator[Block]:
    header, *rows = distances.series_rows(report, typed=names.sides)
    yield parts.columns([header, *rows[:_MOST_ROWS]])
    if rows[_MOST_ROWS:]:
        yield Code([f"-v shows {counted(len(rows[_MOST_ROWS:]), 'more run')}."])
    yield parts.BLANK
    if scored := [each for each in report.comparisons if each.score][: room + 1]:
        scores = (variation.score_change(each.score, each.side) for each in scored if each.score)
        yield from (*map(Paragraph, scores), parts.BLANK)
    if history := report.history:
        changes = [[clipped(h.prompt or h.prompt_id, 48), ", ".join(h.changed_in)] for h in history]
        if rest := changes[room + 1 :]:
            changes[room + 1 :] = [[f"and {len(rest):,} more, which -v shows", ""]]
        yield parts.columns([["prompt", "unlike the run before, in"], *changes])
        yield parts.BLANK
