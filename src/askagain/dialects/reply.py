"""Assembling a response as its payloads arrive, and joining or splitting its items.

A `Reply` is the mutable state that a dialect decodes into, and a `Response` is the finished record.
A request may ask for several answers, called items. Generated items (an API's choices) are stored
as the `rows` of one response.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from askagain.engines.replies import FAILED_FINISH_REASONS
from askagain.schema.base import Json, canonical
from askagain.schema.response import Failure, Reason, Response, ToolCall, packed, unpacked
from askagain.schema.text import well_formed
from askagain.schema.tokens import Tokens

# The text between two items in the content of a joined response.
_ITEM_SEPARATOR = "\n\n"
# How many leading values of a vector appear in the text that stands for it.
_VALUES_SHOWN = 3

# What OpenAI and vLLM send for minus infinity.
_LOGPROB_FLOOR = -9999.0
# Ollama cuts a stream after about 30 equal tokens, so this many at the end indicate a cut.
_EQUAL_TOKENS = 25
# Some templates open the block themselves. A tag in quotes is one that the answer talks about.
_THINK = re.compile(
    r"""\s*<think>(.*?)(?:</think>|\Z)|(.*?)\n?(?:(?<![`'"])</think>|</think>(?![`'"]))""",
    re.DOTALL,
)


def join_items(rows: Sequence[Response]) -> Response:
    """Join the responses for several items into one.

    The result differs from another joined response exactly where one of its items does.
    """
    first = rows[0]
    endings = [row.finish_reason for row in rows if row.capped or row.filtered]
    whole = {
        "rows": tuple(map(_answer_only, rows)),
        "content": _ITEM_SEPARATOR.join(
            f"[{number}] {row.content}" for number, row in enumerate(rows, 1)
        ),
        "reasoning": _ITEM_SEPARATOR.join(row.reasoning for row in rows if row.reasoning),
        "tool_calls": tuple(call for row in rows for call in row.tool_calls),
        "call_ids": tuple(call_id for row in rows for call_id in row.call_ids),
        "finish_reason": next(iter(endings), first.finish_reason),
        "error": next((row.error for row in rows if row.error), None),
        "tokens": _joined_tokens(rows),
    }
    if all(row.empty for row in rows):
        whole["content"] = ""
    return first.model_copy(update=whole)


def split(response: Response, count: int, *, are_scores: bool) -> list[Response]:
    """Split a response into `count` responses, one for each item.

    Each has the times of the whole and an even share of its token counts. An item that the server
    did not answer becomes a failed response.
    """
    shares = {
        name: -(-total // count) if (total := getattr(response, name)) else total
        for name in ("prompt_tokens", "completion_tokens", "cached_tokens")
    }
    shares["cost"] = response.cost and response.cost / count
    # An id that came several times would pass for a response cache's.
    base = response.model_copy(update={"rows": (), "id": None, **shares})
    items: list[dict[str, object]]
    if response.vectors:
        items = [
            {"vectors": (vector,), "content": describe_vectors([vector], are_scores=are_scores)}
            for vector in response.vectors
        ]
    else:
        items = [_own_fields(row) for row in response.rows or [response]]
    failure = response.error or Failure(
        reason="missing", message=f"the server gave {len(items)} of {count} items"
    )
    failed = base.model_copy(update={"error": failure, "content": "", "tokens": None})
    answered = [] if response.error else [base.model_copy(update=item) for item in items[:count]]
    return answered + [failed.model_copy() for _ in range(count - len(answered))]


def describe_vectors(vectors: Sequence[bytes], *, are_scores: bool) -> str:
    """Return the text that stands for vectors or scores.

    It ends in a digest, so it changes if any bit does.
    """
    digest = hashlib.sha256(b"/".join(vectors)).hexdigest()[:12]
    if are_scores:
        scores = {number: unpacked(vector)[0] for number, vector in enumerate(vectors, 1) if vector}
        ranked = sorted(scores, key=scores.__getitem__, reverse=True)
        return " > ".join(f"[{number}] {scores[number]:.4g}" for number in ranked) + f" #{digest}"
    openings = (
        " ".join(f"{value:+.5f}" for value in unpacked(vector)[:_VALUES_SHOWN])
        for vector in vectors
    )
    return " ".join(f"[{opening} …]" for opening in openings) + f" #{digest}"


def _answer_only(row: Response) -> Response:
    """Return a response with only the item's own answer, and no times or token counts."""
    return Response().model_copy(update=_own_fields(row) | {"completion_tokens": None})


def _own_fields(row: Response) -> dict[str, object]:
    """Return the fields that belong to one item and not to the request as a whole."""
    names = ("content", "reasoning", "tool_calls", "call_ids", "finish_reason", "tokens")
    fields = {name: getattr(row, name) for name in names}
    return fields | ({"completion_tokens": len(row.tokens.text)} if row.tokens else {})


def _joined_tokens(rows: Sequence[Response]) -> Tokens | None:
    """Concatenate the tokens of all items, or return None if any item has none.

    An entry with no alternatives precedes each item, so that no divergence point spans two items.
    """
    columns: dict[str, list[object]] = {"text": [], "logprob": [], "top": []}
    for number, row in enumerate(rows, 1):
        if not (row.tokens and row.tokens.text):
            return None
        columns["text"] += [f"{_ITEM_SEPARATOR if number > 1 else ''}[{number}] ", *row.tokens.text]
        columns["logprob"] += [0.0, *row.tokens.logprob]
        columns["top"] += [[], *row.tokens.top]
    return Tokens.model_validate(columns)


@dataclass
class PartialToolCall:
    """A tool call whose name and arguments may still be arriving."""

    index: Any = None
    id: Any = None
    name: str = ""
    arguments: list[str] = field(default_factory=list)


class Reply:
    """A response that is being assembled from the events, lines or document that a server sends."""

    def __init__(self, request: Json | None = None, alternatives: int = 2, rows: int = 1) -> None:
        """Start an empty reply to a request.

        `alternatives` is how many top logprobs to keep for each token, and `rows` is the number of
        choices that the request asks for.
        """
        self.request = request or {}
        self._max_rows = rows
        self._later_rows: dict[int, Reply] = {}
        self._alternatives = alternatives
        self.held: Json = {}
        """State that a dialect keeps from one event for a later one."""
        self.is_streamed = False
        self.generating = False
        """Whether any generated text, token or tool call has arrived."""
        self.done = False
        """Whether the server has said that the stream is over."""
        self.is_whole = False
        """Whether an answer came as one document, which needs no finish reason."""
        self.failure: Failure | None = None
        self.calls: list[PartialToolCall] = []
        self.token_ids: list[int] = []
        """Token ids sent apart from the logprobs. They win, since logprobs may omit tokens."""
        self._fields: Json = {}
        self._content: list[str] = []
        self._reasoning: list[str] = []
        self._opaque: list[str] = []
        self._tokens: dict[str, list[Any]] = {"text": [], "logprob": [], "top": [], "ids": []}

    @property
    def has_answer(self) -> bool:
        """Tell whether any visible text or tool call has arrived."""
        return bool(self._content or self.calls)

    @property
    def has_content(self) -> bool:
        """Tell whether any visible text has arrived."""
        return bool(self._content)

    @property
    def has_reasoning(self) -> bool:
        """Tell whether any reasoning text has arrived."""
        return bool(self._reasoning)

    @property
    def has_tokens(self) -> bool:
        """Tell whether any token has arrived with its logprob."""
        return bool(self._tokens["text"])

    def row(self, index: int) -> "Reply | None":
        """Return the reply that collects the choice at `index`, or None if it was not asked for."""
        if index not in self._later_rows and 0 < index < self._max_rows:
            self._later_rows[index] = Reply(self.request, self._alternatives)
            self._later_rows[index].is_streamed = self.is_streamed
        return self._later_rows.get(index) if index else self

    def set_vectors(self, vectors: Sequence[bytes], *, are_scores: bool = False) -> None:
        """Store vectors as the whole answer, with a text that stands for them as the content."""
        self._fields["vectors"] = tuple(vectors)
        self.add_content(describe_vectors(vectors, are_scores=are_scores))
        self.is_whole = True

    def set_scores(self, scores: Sequence[float | None]) -> None:
        """Store rerank scores as the whole answer. None marks a document that was left out."""
        vectors = [b"" if score is None else packed([score]) for score in scores]
        self.set_vectors(vectors, are_scores=True)

    def add_content(self, text: Any) -> None:
        """Append a piece of the visible text. Raise TypeError if it is not a string."""
        self._add(self._content, text)

    def add_reasoning(self, text: Any) -> None:
        """Append a piece of the reasoning. Raise TypeError if it is not a string."""
        self._add(self._reasoning, text)

    def begin_call(self, name: Any = "", call_id: Any = None, index: Any = None) -> PartialToolCall:
        """Start a tool call and return it, so that its arguments can be added."""
        if not isinstance(name, str):
            raise TypeError
        self.calls.append(PartialToolCall(index, call_id, name))
        self.generating = True
        return self.calls[-1]

    def add_arguments(self, call: PartialToolCall, arguments: Any) -> None:
        """Append a piece of a tool call's argument text, or all its arguments as an object."""
        if arguments is not None:
            is_text = isinstance(arguments, str)
            text = arguments if is_text else json.dumps(arguments, ensure_ascii=False)
            self._add(call.arguments, text)

    def add_token(self, text: Any, logprob: Any, top: Iterable[tuple[Any, Any]]) -> None:
        """Append a token with its logprob and the most likely of the alternatives in `top`."""
        ranked = sorted((-_finite(value), str(other)) for other, value in top)[: self._alternatives]
        value = _finite(logprob)
        self._tokens["text"].append(str(text))
        self._tokens["logprob"].append(value)
        self._tokens["top"].append([(other, 0.0 - negated) for negated, other in ranked])
        self.generating = True

    def add_token_entries(self, entries: Iterable[Json] | None) -> None:
        """Append tokens in the shape that most APIs share: token, logprob and top_logprobs."""
        for entry in entries or ():
            top = [(other["token"], other["logprob"]) for other in entry.get("top_logprobs") or ()]
            self.add_token(entry["token"], entry["logprob"], top)
            if isinstance(entry.get("id"), int):
                self._tokens["ids"].append(entry["id"])

    def keep_opaque(self, value: Any) -> None:
        """Keep data that a provider wants back in the next turn, such as a signature."""
        self._opaque.append(canonical(value))

    def name(self, **identity: Any) -> None:
        """Record the id, model, fingerprint or provider. The first value of each is kept."""
        for key, value in identity.items():
            if value and key not in self._fields and isinstance(value, str):
                self._fields[key] = value

    def count(self, **counts: Any) -> None:
        """Record token counts and `created`, by their names in a Response. The last value wins."""
        for key, count in counts.items():
            if isinstance(count, int | float) and 0 <= count < 2**62:
                self._fields[key] = int(count)

    def charge(self, cost: Any) -> None:
        """Record what the reply says that it cost, in dollars."""
        if type(cost) in (int, float) and 0 <= cost < 2**32:
            self._fields["cost"] = float(cost)

    def knows(self, key: str) -> bool:
        """Tell whether this field of the response has been recorded."""
        return key in self._fields

    def stop(self, reason: Any) -> None:
        """Record the finish reason, unless one that means failure is already recorded.

        Give it in neutral words: stop, length, tool_calls or content_filter.
        """
        if reason and self._fields.get("finish_reason") not in FAILED_FINISH_REASONS:
            self._fields["finish_reason"] = str(reason)

    def fail(self, reason: Reason, message: str, status: int | None = None) -> None:
        """Record a failure. Only the first is kept, since later ones follow from it."""
        self.failure = self.failure or Failure(reason=reason, message=message, status=status)

    def response(self) -> Response:
        """Build the finished response, joining the choices if there are several."""
        later = [self._later_rows[index]._own_response() for index in sorted(self._later_rows)]
        return join_items([self._own_response(), *later]) if later else self._own_response()

    def _own_response(self) -> Response:
        """Build the response for this choice alone, as a failure if it did not end properly."""
        finish_reason = self._fields.get("finish_reason")
        if finish_reason in FAILED_FINISH_REASONS:
            self.fail("server_error", f"the server ended the response with {finish_reason!r}")
        elif not finish_reason and self._was_cut_for_repeating:
            self.stop("repetition")
        elif not finish_reason and not self.is_whole:
            self.fail("no_finish_reason", "the response ended without a finish reason")
        content, reasoning = _split_think_block("".join(self._content), "".join(self._reasoning))
        fields = self._fields | {"content": content, "reasoning": reasoning, "error": self.failure}
        if self.calls:
            fields["tool_calls"] = tuple(
                ToolCall.model_construct(name=call.name, arguments="".join(call.arguments))
                for call in self.calls
            )
            if any(call.id for call in self.calls):
                fields["call_ids"] = tuple(str(call.id or "") for call in self.calls)
        if self._opaque:
            fields["opaque"] = tuple(self._opaque)
        self._tokens["ids"] = self.token_ids or self._tokens["ids"]
        if any(self._tokens.values()):
            fields["tokens"] = self._packed_tokens()
        # Not validated: text may hold half a surrogate pair until it is scrubbed.
        return Response().model_copy(update=fields)

    @property
    def _was_cut_for_repeating(self) -> bool:
        """Tell whether the reply ends in a long run of one token and has not failed.

        Ollama ends a stream, with no finish reason, after about 30 equal tokens.
        """
        last = (self._content or self._reasoning)[-_EQUAL_TOKENS:]
        is_one_token = len(last) == _EQUAL_TOKENS and len({piece.strip() for piece in last}) == 1
        return is_one_token and self.failure is None

    def _packed_tokens(self) -> Tokens:
        """Build the `Tokens` record, repairing any text that cannot be encoded."""
        tokens: Json = self._tokens
        try:
            "".join(tokens["text"]).encode()
            return Tokens(**tokens)
        except ValueError:
            # A token may hold half a surrogate pair.
            texts = [well_formed(text) for text in tokens["text"]]
            top = [
                [(well_formed(text), logprob) for text, logprob in alternatives]
                for alternatives in tokens["top"]
            ]
            return Tokens(**tokens | {"text": texts, "top": top})

    def _add(self, into: list[str], text: Any) -> None:
        if not isinstance(text, str):
            raise TypeError
        if text:
            into.append(text)
            self.generating = True


def _split_think_block(content: str, reasoning: str) -> tuple[str, str]:
    """Return the visible text and the reasoning, separating a think block left in the text."""
    if "think>" in content and (think := _THINK.match(content)):
        is_opened = think[1] is not None
        if is_opened or not (reasoning or "<think>" in think[2]):
            return content[think.end() :], reasoning or think[1] or think[2] or ""
    return content, reasoning


def _finite(logprob: Any) -> float:
    """Return a logprob as a float, with the floor in place of a missing or non-finite one."""
    value = _LOGPROB_FLOOR if logprob is None else float(logprob)
    # Adding zero turns −0.0 into 0.0, which would otherwise be written as another value.
    return value + 0.0 if abs(value) < 1e99 else _LOGPROB_FLOOR
