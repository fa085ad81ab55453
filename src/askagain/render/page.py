"""A summary as one offline page, and its plots as SVG files. The page needs no script."""

from functools import cache
from typing import Any

import jinja2
from markupsafe import Markup, escape

from askagain.render.blocks import visible
from askagain.render.summary import Example, Summary
from askagain.schema.formatting import clipped
from askagain.schema.text import Diff, diff_of

_WHOLE_UP_TO = 650
_BEFORE, _AFTER = 150, 400
_LONGEST_DIFFED = 200_000


def page_html(summary: Summary) -> str:
    return _environment().get_template("report.html").render(summary=summary)


def framed_page(summary: Summary) -> str:
    """The page in a frame, so that its styles stay out of the notebook that shows it."""
    return (
        f'<iframe title="askagain report" sandbox srcdoc="{escape(page_html(summary))}"'
        ' style="width: 100%; height: 40rem; border: 0"></iframe>'
    )


def svg_plots(summary: Summary) -> dict[str, str]:
    """By file name."""
    template = _environment().get_template("plots.svg")
    return {
        each.file: template.render(plots=each.plots, labels=summary.labels)
        for each in summary.figures
        if each.file
    }


def _sides(example: Example) -> list[tuple[str, Diff]]:
    """The first two answers, each with the words that the other lacks."""
    texts = [clipped(text, _LONGEST_DIFFED) for _, text in example.answers[:2]]
    diff = diff_of(texts[0], texts[-1])
    return [
        (label, [(kind, text) for kind, text in diff if kind in ("same", own)])
        for (label, _), own in zip(example.answers, ("removed", "added"), strict=False)
    ]


def _near_the_fork(parts: Diff) -> Diff | None:
    """None where all of it is short enough to show."""
    if sum(len(text) for _, text in parts) <= _WHOLE_UP_TO:
        return None
    shown: Diff = []
    room = _AFTER
    for index, (kind, text) in enumerate(parts):
        if index == 0 and kind == "same":
            shown.append((kind, text if len(text) <= _BEFORE else "…" + text[-_BEFORE:]))
        elif len(text) > room:
            return [*shown, (kind, text[:room]), ("same", "…")]
        else:
            shown.append((kind, text))
            room -= len(text)
    return shown


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("askagain.render"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"near_the_fork": _near_the_fork, "sides": _sides}
    environment.tests["a"] = lambda part, name: type(part).__name__ == name
    return environment


def _shown(value: Any) -> Any:
    return visible(value) if isinstance(value, str) and not isinstance(value, Markup) else value
