"""Assembling a response as its payloads arrive, and joining or splitting its choices."""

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

_BETWEEN = "\n\n"
_VALUES_SHOWN = 3


def joined(rows: Sequence[Response]) -> Response:
    """It differs from another exactly where one of its items does."""
    first = rows[0]
    endings = [each.finish_reason for each in rows if each.capped or each.filtered]
    whole = {
        "rows": tuple(map(_bare, rows)),
        "content": _BETWEEN.join(f"[{at}] {each.content}" for at, each in enumerate(rows, 1)),
        "reasoning": _BETWEEN.join(each.reasoning for each in rows if each.reasoning),
        "tool_calls": tuple(call for each in rows for call in each.tool_calls),
        "call_ids": tuple(call_id for each in rows for call_id in each.call_ids),
        "finish_reason": next(iter(endings), first.finish_reason),
        "error": next((each.error for each in rows if each.error), None),
        "tokens": _tokens_of(rows),
    }
    if all(each.empty for each in rows):
        whole["content"] = ""
    return first.model_copy(update=whole)


def split(response: Response, count: int, *, are_scores: bool) -> list[Response]:
    """Each has the times of the whole, and an even share of its tokens."""
    shares = {
        name: -(-total // count) if (total := getattr(response, name)) else total
        for name in ("prompt_tokens", "completion_tokens", "cached_tokens")
    }
    # An id that came several times would pass for a response cache's.
    base = response.model_copy(update={"rows": (), "id": None, **shares})
    items: list[dict[str, object]]
    if response.vectors:
        items = [
            {"vectors": (vector,), "content": described([vector], are_scores=are_scores)}
            for vector in response.vectors
        ]
    else:
        items = [_own_fields(row) for row in response.rows or [response]]
    lacking = response.error or Failure(
        reason="missing", message=f"the server gave {len(items)} of {count} items"
    )
    failed = base.model_copy(update={"error": lacking, "content": "", "tokens": None})
    answered = [] if response.error else [base.model_copy(update=each) for each in items[:count]]
    return answered + [failed.model_copy() for _ in range(count - len(answered))]


def described(vectors: Sequence[bytes], *, are_scores: bool) -> str:
    """The text that stands for them. It ends in a digest, so it changes if any bit does."""
    mark = hashlib.sha256(b"/".join(vectors)).hexdigest()[:12]
    if are_scores:
        scores = {at: unpacked(each)[0] for at, each in enumerate(vectors, 1) if each}
        ranked = sorted(scores, key=scores.__getitem__, reverse=True)
        return " > ".join(f"[{at}] {scores[at]:.4g}" for at in ranked) + f" #{mark}"
    openings = (" ".join(f"{v:+.5f}" for v in unpacked(each)[:_VALUES_SHOWN]) for each in vectors)
    return " ".join(f"[{opening} …]" for opening in openings) + f" #{mark}"


def _bare(row: Response) -> Response:
    return Response().model_copy(update=_own_fields(row) | {"completion_tokens": None})


def _own_fields(row: Response) -> dict[str, object]:
    names = ("content", "reasoning", "tool_calls", "call_ids", "finish_reason", "tokens")
    fields = {name: getattr(row, name) for name in names}
    return fields | ({"completion_tokens": len(row.tokens.text)} if row.tokens else {})


def _tokens_of(rows: Sequence[Response]) -> Tokens | None:
    """An entry with no alternatives stands between two items, so that no fork spans them."""
    columns: dict[str, list[object]] = {"text": [], "logprob": [], "top": []}
    for at, row in enumerate(rows, 1):
        if not (row.tokens and row.tokens.text):
            return None
        columns["text"] += [f"{_BETWEEN if at > 1 else ''}[{at}] ", *row.tokens.text]
        columns["logprob"] += [0.0, *row.tokens.logprob]
        columns["top"] += [[], *row.tokens.top]
    return Tokens.model_validate(columns)


# What OpenAI and vLLM send for minus infinity.
_LOGPROB_FLOOR = -9999.0
_EQUAL_TOKENS = 25
# Some templates open the block themselves. A tag in quotes is one that the answer talks about.
_THINK = re.compile(
    r"""\s*<think>(.*?)(?:</think>|\Z)|(.*?)\n?(?:(?<![`'"])</think>|</think>(?![`'"]))""",
    re.DOTALL,
)


@dataclass
class PartialToolCall:
    """A tool call in the making."""

    index: Any = None
    id: Any = None
    name: str = ""
    arguments: list[str] = field(default_factory=list)


class Reply:
    def __init__(self, request: Json | None = None, alternatives: int = 2, rows: int = 1) -> None:
        """`rows` is the number of choices that the request asks for."""
        self.request = request or {}
        self._max_rows = rows
        self._later_rows: dict[int, Reply] = {}
        self._alternatives = alternatives
        self.held: Json = {}
        """What a dialect keeps from one event for a later one."""
        self.is_streamed = False
        self.generating = False
        self.done = False
        """The server has said that the stream is over."""
        self.is_whole = False
        """It came as one document with an answer in it, so it needs no finish reason."""
        self.failure: Failure | None = None
        self.calls: list[PartialToolCall] = []
        self.token_ids: list[int] = []
        """Those sent apart from the logprobs. They win, since logprobs may leave tokens out."""
        self._fields: Json = {}
        self._content: list[str] = []
        self._reasoning: list[str] = []
        self._opaque: list[str] = []
        self._tokens: dict[str, list[Any]] = {"text": [], "logprob": [], "top": [], "ids": []}

    @property
    def has_answer(self) -> bool:
        return bool(self._content or self.calls)

    @property
    def has_content(self) -> bool:
        return bool(self._content)

    @property
    def has_reasoning(self) -> bool:
        return bool(self._reasoning)

    @property
    def has_tokens(self) -> bool:
        return bool(self._tokens["text"])

    def row(self, index: int) -> "Reply | None":
        """Where that choice goes. None for one that was not asked for."""
        if index not in self._later_rows and 0 < index < self._max_rows:
            self._later_rows[index] = Reply(self.request, self._alternatives)
            self._later_rows[index].is_streamed = self.is_streamed
        return self._later_rows.get(index) if index else self

    def set_vectors(self, vectors: Sequence[bytes], *, are_scores: bool = False) -> None:
        self._fields["vectors"] = tuple(vectors)
        self.add_content(described(vectors, are_scores=are_scores))
        self.is_whole = True

    def set_scores(self, scores: Sequence[float | None]) -> None:
        """None for a document that the server left out."""
        vectors = [b"" if score is None else packed([score]) for score in scores]
        self.set_vectors(vectors, are_scores=True)

    def add_content(self, text: Any) -> None:
        self._add(self._content, text)

    def add_reasoning(self, text: Any) -> None:
        self._add(self._reasoning, text)

    def begin_call(self, name: Any = "", call_id: Any = None, index: Any = None) -> PartialToolCall:
        if not isinstance(name, str):
            raise TypeError
        self.calls.append(PartialToolCall(index, call_id, name))
        self.generating = True
        return self.calls[-1]

    def add_arguments(self, call: PartialToolCall, arguments: Any) -> None:
        """A piece of their text, or all of them as an object."""
        if arguments is not None:
            is_text = isinstance(arguments, str)
            text = arguments if is_text else json.dumps(arguments, ensure_ascii=False)
            self._add(call.arguments, text)

    def add_token(self, text: Any, logprob: Any, top: Iterable[tuple[Any, Any]]) -> None:
        ranked = sorted((-_finite(value), str(other)) for other, value in top)[: self._alternatives]
        value = _finite(logprob)
        self._tokens["text"].append(str(text))
        self._tokens["logprob"].append(value)
        self._tokens["top"].append([(other, 0.0 - negated) for negated, other in ranked])
        self.generating = True

    def add_token_entries(self, entries: Iterable[Json] | None) -> None:
        """Logprobs in the shape that most APIs share: token, logprob and top_logprobs."""
        for entry in entries or ():
            top = [(other["token"], other["logprob"]) for other in entry.get("top_logprobs") or ()]
            self.add_token(entry["token"], entry["logprob"], top)
            if isinstance(entry.get("id"), int):
                self._tokens["ids"].append(entry["id"])

    def keep_opaque(self, value: Any) -> None:
        """Data that a provider wants back in the next turn, such as a signature."""
        self._opaque.append(canonical(value))

    def name(self, **identity: Any) -> None:
        """Who answered: id, model, fingerprint or provider. The first word on each stands."""
        for key, value in identity.items():
            if value and key not in self._fields and isinstance(value, str):
                self._fields[key] = value

    def count(self, **counts: Any) -> None:
        """Token counts and `created`, by their names in a Response. The last word stands."""
        for key, count in counts.items():
            if isinstance(count, int | float) and 0 <= count < 2**62:
                self._fields[key] = int(count)

    def knows(self, key: str) -> bool:
        return key in self._fields

    def stop(self, reason: Any) -> None:
        """Give the reason in neutral words: stop, length, tool_calls or content_filter."""
        if reason and self._fields.get("finish_reason") not in FAILED_FINISH_REASONS:
            self._fields["finish_reason"] = str(reason)

    def fail(self, reason: Reason, message: str, status: int | None = None) -> None:
        """The first fault is the cause; later ones follow from it."""
        self.failure = self.failure or Failure(reason=reason, message=message, status=status)

    def response(self) -> Response:
        later = [self._later_rows[index]._own_response() for index in sorted(self._later_rows)]
        return joined([self._own_response(), *later]) if later else self._own_response()

    def _own_response(self) -> Response:
        finish_reason = self._fields.get("finish_reason")
        if finish_reason in FAILED_FINISH_REASONS:
            self.fail("server_error", f"the server ended the response with {finish_reason!r}")
        elif not finish_reason and self._was_cut_for_repeating:
            self.stop("repetition")
        elif not finish_reason and not self.is_whole:
            self.fail("no_finish_reason", "the response ended without a finish reason")
        content, reasoning = _parted("".join(self._content), "".join(self._reasoning))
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
        """Ollama ends a stream, with no finish reason, after about 30 equal tokens."""
        last = (self._content or self._reasoning)[-_EQUAL_TOKENS:]
        is_one_token = len(last) == _EQUAL_TOKENS and len({each.strip() for each in last}) == 1
        return is_one_token and self.failure is None

    def _packed_tokens(self) -> Tokens:
        tokens: Json = self._tokens
        try:
            "".join(tokens["text"]).encode()
            return Tokens(**tokens)
        except ValueError:
            # A token may hold half a surrogate pair.
            texts = [well_formed(text) for text in tokens["text"]]
            top = [[(well_formed(text), p) for text, p in each] for each in tokens["top"]]
            return Tokens(**tokens | {"text": texts, "top": top})

    def _add(self, into: list[str], text: Any) -> None:
        if not isinstance(text, str):
            raise TypeError
        if text:
            into.append(text)
            self.generating = True


def _parted(content: str, reasoning: str) -> tuple[str, str]:
    """The visible text and the reasoning, where the server left a think block in the text."""
    if "think>" in content and (think := _THINK.match(content)):
        is_opened = think[1] is not None
        if is_opened or not (reasoning or "<think>" in think[2]):
            return content[think.end() :], reasoning or think[1] or think[2] or ""
    return content, reasoning


def _finite(logprob: Any) -> float:
    value = _LOGPROB_FLOOR if logprob is None else float(logprob)
    # Adding zero turns −0.0 into 0.0, which would otherwise be written as another value.
    return value + 0.0 if abs(value) < 1e99 else _LOGPROB_FLOOR
