"""A response's tokens and logprobs, held compactly, since a reasoning model's run has millions."""

import hashlib
import re
import sys
from functools import cache
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    TypeAdapter,
    ValidationInfo,
    model_validator,
)
from pydantic_core import from_json, to_json

from askagain.schema.base import Model

Logprob = Annotated[float, Field(gt=-1e100, lt=1e100)]
Top = list[list[tuple[str, Logprob]]]
"""For each position, the likeliest tokens with their logprobs."""

# The packed JSON of one position's alternatives.
_PACKED_ENTRY = rb'\[(?:,?\["(?:[^"\\]++|\\.)*+",[^\]]++\])*+\]'
_THREE_ALTERNATIVES = re.compile(rb'\[(?:\[\],)*\[(?:,?\["(?:[^"\\]++|\\.)*+",[^\]]++\]){3}')
_MISALIGNED = "text, logprob and top must have one entry per token"


@cache
def _top() -> TypeAdapter[Top]:
    return TypeAdapter(Top, config=ConfigDict(allow_inf_nan=False))


def _packed(given: Any, others: ValidationInfo) -> bytes:
    """Validate the top tokens, which must have one entry per token, and return them as JSON."""
    top = _top().validate_python(given)
    if len(top) != len(others.data.get("text", top)):
        raise ValueError(_MISALIGNED)
    return _top().dump_json(top)


def _unpacked(packed: bytes) -> Top:
    return _top().validate_json(packed)


class Tokens(Model):
    """A response's tokens, with one entry for each token that the server described.

    Some servers leave tokens out.
    """

    model_config = ConfigDict(serialize_by_alias=True)

    text: Annotated[list[str], AfterValidator(lambda texts: list(map(sys.intern, texts)))] = []
    logprob: list[Logprob] = []
    packed_top: Annotated[
        bytes,
        PlainValidator(_packed, json_schema_input_type=Top),
        PlainSerializer(_unpacked, return_type=Top),
    ] = Field(
        b"[]", alias="top", description="The two likeliest tokens, or up to five if asked for."
    )
    """The top tokens as JSON, which takes a tenth of the memory of lists."""
    ids: list[int] = []

    @property
    def top(self) -> Top:
        """Return the likeliest tokens at each position. They are unpacked anew on each use."""
        return _unpacked(self.packed_top)

    def first_top(self, count: int) -> list[Any]:
        """Return `top[:count]` without unpacking the rest, and with lists in place of tuples."""
        return list(from_json(self._packed_prefix(count)))

    def top_at(self, index: int) -> list[Any]:
        """Return `top[index]` without unpacking the rest, and with lists in place of tuples."""
        start, end = (len(self._packed_prefix(count)) - 1 for count in (index, index + 1))
        return list(from_json(self.packed_top[start:end].removeprefix(b",")))

    def digest(self, count: int | None = None) -> str:
        """Return a digest of the first `count` tokens, or of all of them.

        It leaves out the ids, and any alternatives after the second. It is part of the baseline
        format.
        """
        top = self.packed_top if count is None else self._packed_prefix(count)
        if _THREE_ALTERNATIVES.match(top):
            top = _top().dump_json([entry[:2] for entry in _unpacked(top)])
        parts = to_json(self.text[:count]), to_json(self.logprob[:count]), top
        return hashlib.sha256(b'{"text":%s,"logprob":%s,"top":%s}' % parts).hexdigest()

    def _packed_prefix(self, count: int) -> bytes:
        """Return the packed JSON of the first `count` entries.

        Finding where an entry ends is several times quicker than unpacking it.
        """
        start = re.match(rb"\[(?:,?%s){0,%d}+" % (_PACKED_ENTRY, count), self.packed_top)
        return (start[0] if start else b"[") + b"]"

    @model_validator(mode="after")
    def _aligned(self) -> Self:
        if len(self.text) != len(self.logprob) or (self.text and self.packed_top == b"[]"):
            raise ValueError(_MISALIGNED)
        return self
