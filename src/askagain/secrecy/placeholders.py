"""The placeholders that stand in for secrets. Their spelling is part of the stored formats."""

import re
from collections.abc import Callable
from typing import Any

from askagain.schema.base import Json

PREFIX = "ASKAGAIN_"
"""The start of every placeholder's variable, so that an untrusted file can ask for no other."""
OPENING = f"[hidden ${PREFIX}"
PLACEHOLDER = re.compile(rf"\[hidden \$({PREFIX}[A-Z0-9_]+)\]")
PERSON = re.compile(rf"\[hidden \${PREFIX}USER(_\d+)?\]")
"""The placeholder for a user id. No model reads that id, so a request may go without it."""


def placeholder(variable: str) -> str:
    """Return the placeholder that names an environment variable."""
    return f"[hidden ${variable}]"


def variable_for(name: str) -> str:
    """Turn a secret's name into that of a variable: `api-key` becomes `ASKAGAIN_API_KEY`."""
    return PREFIX + re.sub("[^A-Z0-9]+", "_", name.upper()).strip("_").removeprefix(PREFIX)


def without_user_ids(body: Json, is_known: Callable[[str], bool] = lambda _: False) -> Json:
    """Drop the fields that hold a user id's placeholder, unless its value `is_known`."""

    def is_kept(value: Any) -> bool:
        return not (isinstance(value, str) and PERSON.fullmatch(value)) or is_known(value)

    kept = {key: value for key, value in body.items() if is_kept(value)}
    if isinstance(metadata := kept.get("metadata"), dict):
        kept["metadata"] = without_user_ids(metadata, is_known)
    return kept
