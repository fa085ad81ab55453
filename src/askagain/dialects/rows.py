"""A response of several items: as one answer that stands for them all, and as its items again."""

import hashlib
from collections.abc import Sequence

from askagain.schema.response import Failure, Response
from askagain.schema.tokens import Tokens
from askagain.schema.vectors import unpacked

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
