"""A summary as one offline HTML page, and its plots as SVG files.

The page's only script adds the buttons that copy a command. Its policy lets no other script run.
"""

import hashlib
from base64 import b64encode
from functools import cache
from typing import Any

import jinja2
from markupsafe import Markup, escape

from askagain.render.blocks import visible
from askagain.render.document import words_in
from askagain.render.summary import Example, Glossary, Summary
from askagain.schema.formatting import clipped
from askagain.schema.text import Diff, diff_of

# These are lengths of an answer, in characters. A longer answer than this is cut to the part before
# and after the point at which it diverges.
_MAX_SHOWN_WHOLE = 650
_BEFORE, _AFTER = 150, 400
_MAX_DIFFED = 200_000


def page_html(summary: Summary) -> str:
    """Return the summary as a complete HTML document."""
    script = _environment().get_template("copy.js").render()
    return (
        _environment()
        .get_template("report.html")
        .render(
            summary=summary,
            glossary=Glossary(summary.terms),
            script=Markup(script),
            script_hash=_base64(hashlib.sha256(script.encode()).digest()),
        )
    )


def framed_page(summary: Summary) -> str:
    """Return the page in an iframe, so that its styles stay out of the notebook that shows it."""
    return (
        f'<iframe title="askagain report" sandbox srcdoc="{escape(page_html(summary))}"'
        ' style="width: 100%; height: 40rem; border: 0"></iframe>'
    )


def svg_plots(summary: Summary) -> dict[str, str]:
    """Return the SVG of each figure that has a file name, keyed by that name."""
    template = _environment().get_template("plots.svg")
    return {
        figure.file: template.render(plots=figure.plots, labels=summary.labels)
        for figure in summary.figures
        if figure.file
    }


def _base64(data: bytes) -> str:
    return b64encode(data).decode()


def _sides(example: Example) -> list[tuple[str, Diff]]:
    """Return the first two answers with their labels, marking the words that the other lacks."""
    texts = [clipped(text, _MAX_DIFFED) for _, text in example.answers[:2]]
    diff = diff_of(texts[0], texts[-1])
    return [
        (label, [(kind, text) for kind, text in diff if kind in ("same", own)])
        for (label, _), own in zip(example.answers, ("removed", "added"), strict=False)
    ]


def _near_divergence(parts: Diff) -> Diff | None:
    """Return the part of a diff around its first difference, or None if all of it can be shown."""
    if sum(len(text) for _, text in parts) <= _MAX_SHOWN_WHOLE:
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
        finalize=_escape_controls,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "near_the_fork": _near_divergence,
        "sides": _sides,
        "words": words_in,
        "base64": _base64,
    }
    environment.tests["a"] = lambda part, name: type(part).__name__ == name
    return environment


def _escape_controls(value: Any) -> Any:
    """Escape the control characters in a string that a template is about to output."""
    return visible(value) if isinstance(value, str) and not isinstance(value, Markup) else value
