"""The screen that a report gets."""

from askagain.render.blocks import Block
from askagain.render.screens import audit, comparison, diagnosis, parts, trace
from askagain.schema.report import Report


def screen(report: Report, names: parts.Names) -> list[Block]:
    if report.comparison:
        build = comparison.screen
    elif report.symptom:
        build = diagnosis.screen
    else:
        build = trace.screen if report.trace else audit.screen
    return parts.fitted(lambda room: build(report, names, room))
