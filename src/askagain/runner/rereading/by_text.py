"""Reading by text: the answer so far goes back as an unfinished turn, for one token more.

A place counts only where the prompt's token count grew by exactly the answer's. That also tells a
server that continues a turn from one that closes it and begins another.
"""

import re
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from functools import partial
from typing import Protocol

from askagain import limits
from askagain.dialects import dialect_named
from askagain.dialects.dialect import CannotSendError
from askagain.dialects.neutral import objects_in
from askagain.engines.catalogue import OLLAMA
from askagain.runner.rereading.session import (
    CannotReadError,
    RereadingSession,
    Top,
    first_top,
    spelled,
    whole_pieces,
    without_its_end,
)
from askagain.schema.base import Json
from askagain.schema.response import Response

_TRIES_TO_CONTINUE = 2
_WORD = re.compile(r"\s*\w+|\s*\S|\s+")
_OLLAMA_CHAT, _OLLAMA_GENERATE = dialect_named("ollama"), dialect_named("ollama-generate")


class _Step(Protocol):
    """Asks for so many tokens after so much of the answer."""

    def __call__(self, so_far: str, tokens: int = 1) -> Awaitable[Response]: ...


async def text_steps(session: RereadingSession) -> None:
    """Send the answer so far as an unfinished assistant turn, on the request's own route."""
    cold, later = session.cache_fields()
    # Some continue a last assistant turn unasked. The others may refuse the fields that ask.
    steps = [partial(_turn, session, later | fields) for fields in ({}, session.engine.continuing)]
    if _ends_in_an_assistant_turn(session.prompt.body):
        steps.insert(0, partial(_turn, session, later, is_prefilled=True))
    await _read(session, partial(_turn, session, cold), steps)


async def raw_steps(session: RereadingSession) -> None:
    """Give Ollama the prompt that it rendered, as raw text, since its templates close the turn."""
    fields = session.sent
    options = {name: fields[name] for name in ("model", "num_ctx") if name in fields}

    def parameters(tokens: int) -> Json:
        greedy = {"max_tokens": tokens, "temperature": 0, "stream": False}
        return _OLLAMA_CHAT.wire_form(options | greedy)

    try:
        content = _OLLAMA_CHAT.content_of(_OLLAMA_CHAT.encode(session.prompt.neutral_body))
    except CannotSendError:
        raise CannotReadError("the prompt has no form that Ollama renders") from None
    if fields.get("raw") or fields.get("template"):
        raise CannotReadError("the request has no use for the model's template")
    request = parameters(1) | content | _think_field(fields) | {"_debug_render_only": True}
    found = await session.look_up(_OLLAMA_CHAT.route, request, "_debug_info")
    prompt = found.get("rendered_template") if isinstance(found, dict) else None
    if not isinstance(prompt, str) or found.get("image_count"):
        raise CannotReadError("Ollama did not render the prompt as text")
    raw = {"raw": True, "logprobs": True, "top_logprobs": limits.ALTERNATIVES}

    def step(so_far: str, tokens: int = 1) -> Awaitable[Response]:
        return session.ask(parameters(tokens) | raw | {"prompt": prompt + so_far}, _OLLAMA_GENERATE)

    await _read(session, step, [step])


def _think_field(fields: Json) -> Json:
    """Return Ollama's `think`, which its OpenAI routes set from the reasoning effort."""
    if "think" in fields:
        return {"think": fields["think"]}
    reasoning = fields.get("reasoning")
    effort = reasoning.get("effort") if isinstance(reasoning, dict) else None
    effort = effort or fields.get("reasoning_effort")
    return {"think": effort != "none" and effort} if effort else {}


async def _read(session: RereadingSession, first: _Step, candidates: Sequence[_Step]) -> None:
    text, opening = spelled(session.answer), await first("")
    if not (opening.prompt_tokens and first_top(opening)):
        raise CannotReadError("the server gave no logprobs, or no count of tokens")
    await session.prove_same_prompt(opening.prompt_tokens)
    for step in candidates:
        session.clear()
        with suppress(CannotReadError):
            count = await _walk(session, text, opening, step)
            if count is not None:
                await session.note_continuation(partial(_after_the_answer, session, step, count))
            return
    # If it has continued another answer, it is this one's first word that no token spells.
    has_continued = any(reading.positions[1:] for reading in session.run.readings)
    if session.places != 1 or not has_continued:
        raise CannotReadError("the server does not continue an unfinished answer")


async def _after_the_answer(
    session: RereadingSession, step: _Step, count: int, tokens: int
) -> Response:
    """Ask for what follows the whole answer, which makes a prompt of about `count` tokens."""
    pieces = without_its_end(whole_pieces(session.answer) or [spelled(session.answer)])
    reply = await step("".join(pieces), tokens)
    # An answer of one token has not shown yet that the server continues a turn.
    if session.places == 1 and reply.prompt_tokens not in (count - 1, count):
        raise CannotReadError
    return reply


async def _walk(session: RereadingSession, text: str, opening: Response, step: _Step) -> int | None:
    """Step through the answer, and return the count of prompt and answer if it was all read.

    Where the answer's tokens are not known, each step's alternatives show the next one.
    """
    pieces, stride, batch = (
        whole_pieces(session.answer),
        session.wanted.stride,
        session.wanted.batch,
    )
    count = opening.prompt_tokens or 0
    position = offset = misses = 0
    is_count_known = True
    while offset < len(text) and position < session.wanted.most:
        reply = None
        if not pieces or position % stride == 0:
            if pieces and batch and session.places > 1:
                # A shorter turn cuts the cache back.
                await step("".join(pieces[: max(position - batch, 1)]))
            reply = await step(text[:offset]) if position else opening
        top = first_top(reply) if reply else []
        piece = pieces[position] if pieces else _next_piece(text[offset:], top)
        if reply and top and (reply.prompt_tokens == count or not is_count_known):
            session.note(position, offset, piece, top)
        elif reply and session.places == 1 and (misses := misses + 1) == _TRIES_TO_CONTINUE:
            raise CannotReadError
        is_proven = session.places > 1
        if reply and not pieces and is_proven:
            count = reply.prompt_tokens or count
        # A word that no alternative spells may be several tokens.
        is_count_known = bool(pieces) or piece in dict(top) or not is_proven
        position, offset, count = position + 1, offset + len(piece), count + 1
    if misses and session.places == 1:
        raise CannotReadError
    return count if offset >= len(text) else None


def _ends_in_an_assistant_turn(body: Json) -> bool:
    turns = objects_in(body.get("messages"))[-1:]
    return any(t.get("role") == "assistant" and isinstance(t.get("content"), str) for t in turns)


async def _turn(
    session: RereadingSession,
    fields: Json,
    so_far: str,
    tokens: int = 1,
    *,
    is_prefilled: bool = False,
) -> Response:
    """Send one step. With `is_prefilled`, the answer goes on from the request's own last turn."""
    dialect, parameters = session.client.dialect, session.step_parameters(tokens)
    if tokens > 1 and "temperature" in parameters:
        parameters["temperature"] = 0
    body = session.request_with(parameters) | fields
    if so_far and is_prefilled:
        *earlier, last = body["messages"]
        body["messages"] = [*earlier, last | {"content": last["content"] + so_far}]
    elif so_far and isinstance(body.get("messages"), list):
        body["messages"] = [*body["messages"], {"role": "assistant", "content": so_far}]
    elif so_far and isinstance(body.get("prompt"), str) and _is_raw(session, body):
        body["prompt"] += so_far
    elif so_far:
        raise CannotReadError
    return await session.ask(body, dialect)


def _is_raw(session: RereadingSession, body: Json) -> bool:
    """Ollama puts a prompt into its template, where more text would be the user's."""
    is_ollama = session.run.server.engine == OLLAMA or not session.client.dialect.is_under_v1
    return body.get("raw") is True or not is_ollama


def _next_piece(rest: str, top: Top) -> str:
    word = _WORD.match(rest)
    assert word
    fitting = (token for token, _ in top if token and rest.startswith(token))
    return max(fitting, key=len, default=word[0])
