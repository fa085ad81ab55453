"""Recognising a recording of HTTP traffic, which would otherwise pass for a table."""

import re

from askagain.files.text import Source

HAR = "a HAR file"
JSON_CASSETTE = "a vcrpy cassette in JSON"
YAML_CASSETTE = "a vcrpy cassette"

_OPENINGS = {
    HAR: r'\s*\{\s*"log"\s*:\s*\{[^{\[]*"(?:creator|browser|pages|entries)"\s*:\s*[{\[]',
    JSON_CASSETTE: r'\s*\{\s*(?:"version":\s*1,\s*)?"interactions":\s*\[\s*\{\s*"request":',
    YAML_CASSETTE: r"\s*(?:(?:#.*|---|version: 1)\s*\n)*+interactions:\s+- +(?:request|response):",
}


def recording_kind(source: Source) -> str | None:
    """Name the kind of recording that a file starts like, or return None if it is not one."""
    head = source.text[:4096]
    return next((kind for kind, opening in _OPENINGS.items() if re.match(opening, head)), None)
