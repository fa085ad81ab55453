"""What every stored document shares."""

import hashlib
import json
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

Json = dict[str, Any]
Level = Literal["outcome", "text", "reasoning", "logprobs"]
LEVELS: tuple[Level, ...] = ("outcome", "text", "reasoning", "logprobs")


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)


def sparse(default: Any, description: str) -> Any:
    """A field that is stored only where it is set, so a file without it keeps its digest."""
    return Field(default, description=description, exclude_if=lambda value: value == default)


def canonical(value: Any) -> str:
    """JSON that is the same for equal values, whatever their key order."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


def short_digest(value: Any) -> str:
    return hashlib.sha256(canonical(value).encode()).hexdigest()[:16]
