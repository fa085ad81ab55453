"""The base model, types and JSON helpers that every stored document shares."""

import hashlib
import json
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

Json = dict[str, Any]
Level = Literal["outcome", "text", "reasoning", "logprobs"]
"""What is compared between two responses."""
LEVELS: tuple[Level, ...] = ("outcome", "text", "reasoning", "logprobs")


class Model(BaseModel):
    """The base of all stored models. It refuses unknown fields, NaN and infinity."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)


def sparse(default: Any, description: str) -> Any:
    """Declare a field that is stored only when it is set, so a file without it keeps its digest."""
    return Field(default, description=description, exclude_if=lambda value: value == default)


def canonical(value: Any) -> str:
    """Return JSON that is the same for equal values, whatever their key order."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


def short_digest(value: Any) -> str:
    """Return the first 16 hex digits of the SHA-256 of a value's canonical JSON."""
    return hashlib.sha256(canonical(value).encode()).hexdigest()[:16]
