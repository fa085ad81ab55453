"""The report as one offline page, and its plots as SVG files. The page needs no script."""

from functools import cache
from typing import Any

import jinja2
from markupsafe import Markup, escape

from askagain.render import distances, page, plots, sections, tables, variation, verdicts, wording
from askagain.render.blocks import visible
from askagain.schema.formatting import counted, percent
from askagain.schema.report import Report


def html_report(report: Report) -> str:
    return (
        _environment()
        .get_template("report.html")
        .render(
            report=report,
            page=page,
            sections=sections,
            tables=tables,
            wording=wording,
            variation=variation,
            verdicts=verdicts,
            distances=distances,
            counted=counted,
            percent=percent,
        )
    )


def framed_report(report: Report) -> str:
    """The page in a frame, so that its styles stay out of the notebook that shows it."""
    return (
        f'<iframe title="askagain report" sandbox srcdoc="{escape(html_report(report))}"'
        ' style="width: 100%; height: 40rem; border: 0"></iframe>'
    )


def svg_plots(report: Report) -> dict[str, str]:
    """By file name, those that this report has."""
    sheets = {"ladder.svg": plots.ladder(report), "similarity.svg": plots.similarity(report)}
    template = _environment().get_template("plots.svg")
    return {
        name: template.render(plots=each, simulated=report.simulated)
        for name, each in sheets.items()
        if each
    }


@cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("askagain.render"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )


def _shown(value: Any) -> Any:
    return visible(value) if isinstance(value, str) and not isinstance(value, Markup) else value
