"""What differs from run to run by design: timestamps, ids, and whatever the user names."""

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
"""Before a value is taken to be new in every run. Two runs may well differ in anything."""

_PATTERNS = {
    AN_ID: r"\b[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}\b"
    r"|(?<![0-9A-Za-z])(?=\d*[a-f])[0-9a-f]{16,64}\b",
    A_TIMESTAMP: r"(?:\b\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d)?|\b\d\d:\d\d:\d\d)(?:[.,]\d+)?"
    r"(?:Z|[+-]\d\d:?\d\d)?|(?<![\w.])(?:1[5-9]|2[01])\d{8}(?:\d{3}){0,3}(?:\.\d+)?\b",
    A_DATE: r"\b\d{4}-\d\d-\d\d\b",
}
_DURATION = re.compile(r"\b\d+(?:\.\d+)? ?(?:ms|s|sec|seconds)\b")


def patterns_in(given: Sequence[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


class Masks:
    def __init__(
        self, ignored: Sequence[str] = (), kinds: Sequence[str] = (AN_ID, A_TIMESTAMP)
    ) -> None:
        """A bare date is the same all day, so between the runs of a trace it is no clock's."""
        try:
            self._own = [re.compile(each) for each in ignored]
        except (re.error, OverflowError, RecursionError) as error:
            raise InputError(f"{option('ignore')} takes a regular expression: {error}.") from None
        if any(each.match("") for each in self._own):
            raise InputError(f"{option('ignore')} must match some text. Use + in place of *.")
        self._all = [
            *((IGNORED, each) for each in self._own),
            *((kind, re.compile(_PATTERNS[kind])) for kind in kinds),
        ]
        self._masked: dict[str, str] = {}

    def less_ignored(self, text: str) -> str:
        """Only the user's patterns. In an answer, another date may well be another answer."""
        for pattern in self._own:
            text = pattern.sub("…", text)
        return text

    def text(self, text: str) -> str:
        # Each request of a conversation holds all the texts of the one before.
        if text not in self._masked:
            masked = text
            for _, pattern in self._all:
                masked = pattern.sub("…", masked)
            self._masked[text] = masked
        return self._masked[text]

    def printed(self, text: str, said: str) -> str:
        """A time or an id that the model `said` is a part of its answer, and stays."""
        text = self.less_ignored(text)
        for pattern in (_DURATION, *(each for kind, each in self._all if kind != IGNORED)):
            text = pattern.sub(lambda match: match[0] if match[0] in said else "…", text)
        return text

    def request(self, body: Json) -> str:
        """The same for requests that differ only harmlessly."""
        return json.dumps(self.value(without_ids(body)))

    def value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self.value(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(self.value, value))
        return self.text(value) if isinstance(value, str) else value

    def found_in(self, text: str) -> list[tuple[str, str]]:
        """Each part that is masked, after its kind."""
        found = []
        for kind, pattern in self._all:
            found += [(kind, match[0]) for match in pattern.finditer(text)]
            text = pattern.sub("…", text)
        return found
