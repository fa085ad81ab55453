"""The set of files that are drawn from a summary."""

from askagain.render.card import card_png
from askagain.render.markdown import markdown_summary
from askagain.render.page import page_html, svg_plots
from askagain.render.summary import Summary


def drawn_files(summary: Summary) -> dict[str, bytes]:
    """Return the Markdown report, HTML page, SVG plots, attachments and PNG card, by file name."""
    texts = {
        "report.md": markdown_summary("askagain report", summary),
        "report.html": page_html(summary),
        **svg_plots(summary),
        **{file.name: file.text for file in summary.attachments},
    }
    return {name: text.encode() for name, text in texts.items()} | {"card.png": card_png(summary)}
