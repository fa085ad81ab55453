"""What stands in for a secret. It is part of the stored formats."""

import re
from collections.abc import Callable
from typing import Any

from askagain.schema.base import Json

PREFIX = "ASKAGAIN_"
"""A file that anyone may have written can ask for no other variable than one of these."""
OPENING = f"[hidden ${PREFIX}"
PLACEHOLDER = re.compile(rf"\[hidden \$({PREFIX}[A-Z0-9_]+)\]")
PERSON = re.compile(rf"\[hidden \${PREFIX}USER(_\d+)?\]")
"""It says who asked, which no model reads, so a request may go without it."""


def placeholder(variable: str) -> str:
    return f"[hidden ${variable}]"


def variable_for(name: str) -> str:
    return PREFIX + re.sub("[^A-Z0-9]+", "_", name.upper()).strip("_").removeprefix(PREFIX)


def without_persons(body: Json, is_known: Callable[[str], bool] = lambda _: False) -> Json:
    """Less the fields that hold a person's placeholder and have no value to put in its place."""

    def is_kept(value: Any) -> bool:
        return not (isinstance(value, str) and PERSON.fullmatch(value)) or is_known(value)

    kept = {key: value for key, value in body.items() if is_kept(value)}
    if isinstance(metadata := kept.get("metadata"), dict):
        kept["metadata"] = without_persons(metadata, is_known)
    return kept
