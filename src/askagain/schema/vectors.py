"""An embedding or a score, held as the bytes of 32-bit floats."""

import base64
import math
import struct
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator


class NotFiniteError(ValueError):
    """NaN or infinity, which JSON may also spell as null."""


def packed(values: Sequence[float | None]) -> bytes:
    """Raises ValueError for anything but finite numbers."""
    if None in values:
        raise NotFiniteError("a vector holds finite 32-bit floats")
    try:
        return _checked(struct.pack(f"<{len(values)}f", *values))
    except struct.error:
        raise ValueError("not numbers") from None


def unpacked(vector: bytes) -> tuple[float, ...]:
    return struct.unpack(f"<{len(vector) // 4}f", vector)


def from_base64(text: Any) -> bytes:
    if not isinstance(text, str | bytes):
        raise ValueError("a vector is text in base64")
    return _checked(text if isinstance(text, bytes) else base64.b64decode(text, validate=True))


def _checked(vector: bytes) -> bytes:
    if len(vector) % 4:
        raise ValueError("a vector holds 32-bit floats")
    if not all(map(math.isfinite, unpacked(vector))):
        raise NotFiniteError("a vector holds finite 32-bit floats")
    return vector


Vector = Annotated[
    bytes,
    PlainValidator(from_base64, json_schema_input_type=str),
    PlainSerializer(lambda vector: base64.b64encode(vector).decode(), return_type=str),
]
