"""Mask what differs from run to run by design: timestamps, ids and the user's own patterns."""

import json
import re
from collections.abc import Sequence
from typing import Any

from askagain.dialects.request_parts import without_ids
from askagain.errors import InputError
from askagain.option_names import option
from askagain.schema.base import Json

AN_ID, A_TIMESTAMP, A_DATE, IGNORED = "an id", "a timestamp", "a date", "what you ignore"
RUNS_TO_BE_FRESH = 3
"""The runs needed to conclude that a value is new in every run. Two may differ in anything."""

_PATTERNS = {
    AN_ID: r"\b[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}\b"
    r"|(?<![0-9A-Za-z])(?=\d*[a-f])[0-9a-f]{16,64}\b",
    A_TIMESTAMP: r"(?:\b\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d)?|\b\d\d:\d\d:\d\d)(?:[.,]\d+)?"
    r"(?:Z|[+-]\d\d:?\d\d)?|(?<![\w.])(?:1[5-9]|2[01])\d{8}(?:\d{3}){0,3}(?:\.\d+)?\b",
    A_DATE: r"\b\d{4}-\d\d-\d\d\b",
}
_DURATION = re.compile(r"\b\d+(?:\.\d+)? ?(?:ms|s|sec|seconds)\b")


def patterns_in(given: Sequence[str]) -> list[str]:
    """Return the patterns as a list. A bare string is one pattern."""
    return [given] if isinstance(given, str) else list(given)


class Masks:
    """Replaces the user's `ignored` patterns, and the built-in `kinds` of value, with "…"."""

    def __init__(
        self, ignored: Sequence[str] = (), kinds: Sequence[str] = (AN_ID, A_TIMESTAMP)
    ) -> None:
        """Compile the patterns.

        A bare date is not masked by default. It is the same all day, so a date that differs between
        the runs of a trace does not come from a clock.
        """
        try:
            self._own = [re.compile(pattern) for pattern in ignored]
        except (re.error, OverflowError, RecursionError) as error:
            raise InputError(f"{option('ignore')} takes a regular expression: {error}.") from None
        if any(pattern.match("") for pattern in self._own):
            raise InputError(f"{option('ignore')} must match some text. Use + in place of *.")
        self._all = [
            *((IGNORED, pattern) for pattern in self._own),
            *((kind, re.compile(_PATTERNS[kind])) for kind in kinds),
        ]
        self._masked: dict[str, str] = {}

    def without_ignored(self, text: str) -> str:
        """Mask only the user's patterns. In an answer, another date may well be another answer."""
        for pattern in self._own:
            text = pattern.sub("…", text)
        return text

    def text(self, text: str) -> str:
        """Mask every pattern in a text."""
        # Each request of a conversation holds all the texts of the one before.
        if text not in self._masked:
            masked = text
            for _, pattern in self._all:
                masked = pattern.sub("…", masked)
            self._masked[text] = masked
        return self._masked[text]

    def printed(self, text: str, model_text: str) -> str:
        """Mask a program's output, including durations.

        A time or an id that is also in `model_text` is a part of the model's answer, and stays.
        """
        text = self.without_ignored(text)
        for pattern in (_DURATION, *(regex for kind, regex in self._all if kind != IGNORED)):
            text = pattern.sub(lambda match: match[0] if match[0] in model_text else "…", text)
        return text

    def request(self, body: Json) -> str:
        """Return a text that is equal for requests that differ only in ids and masked values."""
        return json.dumps(self.value(without_ids(body)))

    def value(self, value: Any) -> Any:
        """Return a copy of a JSON value with its string values masked."""
        if isinstance(value, dict):
            return {key: self.value(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self.value, value))
        return self.text(value) if isinstance(value, str) else value

    def found_in(self, text: str) -> list[tuple[str, str]]:
        """Return the kind and the text of each part that would be masked."""
        found = []
        for kind, pattern in self._all:
            found += [(kind, match[0]) for match in pattern.finditer(text)]
            text = pattern.sub("…", text)
        return found
