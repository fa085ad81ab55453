"""Every file of a report, by name."""

from askagain.render.cards.drawing import card_png
from askagain.render.handover import handover_files
from askagain.render.html import html_report, svg_plots
from askagain.render.json import json_report
from askagain.render.markdown import markdown_report
from askagain.schema.report import Report

OPTIONAL_FILES = ("ladder.svg", "similarity.svg", "issue.md", "repro.py")


def report_files(report: Report) -> dict[str, bytes]:
    plots = svg_plots(report)
    texts = {
        "report.json": json_report(report),
        "report.md": markdown_report(report, plots),
        "report.html": html_report(report),
    }
    return {
        name: text.encode() for name, text in (texts | plots | handover_files(report)).items()
    } | {"card.png": card_png(report)}
