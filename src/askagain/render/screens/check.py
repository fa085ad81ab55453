"""A check on one screen."""

from collections.abc import Iterator

from askagain.render import checks
from askagain.render.blocks import Block, Paragraph, Row, Rows
from askagain.render.screens import parts
from askagain.render.screens.comparison import gap_bars
from askagain.schema.baseline import CheckResult, GateStatus
from askagain.schema.formatting import clipped, counted

_MARKS: dict[GateStatus, str] = {"pass": "✓", "fail": "✗", "inconclusive": "?", "unusable": "!"}
_TITLES = {"changed": "Answers", "max_rate": "Rate", "noisier": "Noise", "exact": "Exact match"}


def screen(result: CheckResult, pin_again: list[str] | None) -> list[Block]:
    """`pin_again` are the words of the command that would accept a change."""
    return parts.fitted(lambda room: _blocks(result, pin_again, room))


def _blocks(result: CheckResult, pin_again: list[str] | None, room: int) -> Iterator[Block]:
    if result.distance:
        yield from gap_bars(result.distance, "this server", "the baseline")
    if result.changes:
        yield from parts.changed_answers(
            result.changes, len(result.changes), ("was", "now"), room + 1
        )
        yield parts.BLANK
    yield Rows(list(_rows(result, room)))
    yield parts.BLANK
    yield Paragraph(checks.verdict(result), tone="lead")
    has_changed = any(g.status == "fail" and g.name != "max_rate" for g in result.gates)
    if pin_again and has_changed and all(g.status != "inconclusive" for g in result.gates):
        yield Rows([parts.command_row("If that is meant", *pin_again)])


def _rows(result: CheckResult, room: int) -> Iterator[Row]:
    for gate in result.gates:
        if gate is not checks.deciding(result):
            title = _TITLES.get(gate.name, gate.name.replace("_", " ").capitalize())
            yield Row(_MARKS[gate.status], title, gate.message)
    # The range in the verdict says as much.
    yield from parts.warning_rows(
        [w for w in result.warnings if w.code != "few_prompts"], min(room, 2)
    )
    coded = {warning.coded for warning in result.warnings}
    notes, most = [note for note in result.notes if note not in coded], min(room + 1, 3)
    yield from (Row("·", "Note", clipped(note, 3 * parts.ROW_TEXT // 2)) for note in notes[:most])
    if notes[most:]:
        yield Row("·", "Note", f"-v shows {counted(len(notes[most:]), 'more note')}.")
    if result.spent:
        yield Row("·", "Spent", checks.spent_text(result.spent))
