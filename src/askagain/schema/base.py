"""What every stored document shares."""

import hashlib
import json
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

Json = dict[str, Any]
Level = Literal["outcome", "text", "reasoning", "logprobs"]
LEVELS: tuple[Level, ...] = ("outcome", "text", "reasoning", "logprobs")


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)


def canonical(value: Any) -> str:
    """JSON that is the same for equal values, whatever their key order."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


def short_digest(value: Any) -> str:
    return hashlib.sha256(canonical(value).encode()).hexdigest()[:16]
