"""The screen that a report gets."""

from askagain.render.blocks import Block
from askagain.render.screens import comparison, diagnosis, parts
from askagain.schema.report import Report


def screen(report: Report, names: parts.Names) -> list[Block]:
    build = comparison.screen if report.comparison else diagnosis.screen
    return parts.fitted(lambda room: build(report, names, room))
