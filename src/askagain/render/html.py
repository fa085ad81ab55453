"""The report as one offline page, and its plots as SVG files. The page needs no script."""

from functools import cache
from typing import Any

import jinja2
from markupsafe import Markup

from askagain.render import distances, plots, sections, tables, wording
from askagain.render.blocks import visible
from askagain.schema.formatting import counted
from askagain.schema.report import Report


def html_report(report: Report) -> str:
    return (
        _environment()
        .get_template("report.html")
        .render(
            report=report,
            distances=distances,
            sections=sections,
            tables=tables,
            wording=wording,
            plots=plots,
            counted=counted,
        )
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
