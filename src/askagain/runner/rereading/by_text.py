"""Reading by text: the answer so far goes back as an unfinished turn, for one token more.

A place counts only where the prompt's token count grew by exactly the answer's. That also tells a
server that continues a turn from one that closes it and begins another.
"""

import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial

from askagain import limits
from askagain.dialects import dialect_named
from askagain.dialects.dialect import CannotSendError
from askagain.engines.catalogue import OLLAMA
from askagain.engines.request_fields import CONTINUING
from askagain.runner.rereading.desk import (
    CannotReadError,
    Desk,
    Top,
    first_top,
    spelled,
    whole_pieces,
)
from askagain.schema.base import Json
from askagain.schema.response import Response

_TRIES_TO_CONTINUE = 2
_WORD = re.compile(r"\s*\w+|\s*\S|\s+")
_OLLAMA_CHAT, _OLLAMA_GENERATE = dialect_named("ollama"), dialect_named("ollama-generate")

_Step = Callable[[str], Awaitable[Response]]
"""Asks for one token after so much of the answer."""


async def text_steps(desk: Desk) -> None:
    cold, later = desk.cache_fields()
    # Some continue a last assistant turn unasked. The others may refuse the fields that ask.
    steps = [partial(_turn, desk, later | fields) for fields in ({}, CONTINUING)]
    await _read(desk, partial(_turn, desk, cold), steps)


async def raw_steps(desk: Desk) -> None:
    """Most of Ollama's templates close the turn, so it is given the prompt that it rendered."""
    fields = desk.parameters
    options = {name: fields[name] for name in ("model", "num_ctx") if name in fields}
    one_token = _OLLAMA_CHAT.wire_form(options | {"max_tokens": 1, "stream": False})
    try:
        content = _OLLAMA_CHAT.content_of(_OLLAMA_CHAT.encode(desk.prompt.neutral_body))
    except CannotSendError:
        raise CannotReadError("the prompt has no form that Ollama renders") from None
    request = one_token | content | {"_debug_render_only": True}
    found = await desk.look_up(_OLLAMA_CHAT.route, request, "_debug_info")
    prompt = found.get("rendered_template") if isinstance(found, dict) else None
    if not isinstance(prompt, str) or found.get("image_count"):
        raise CannotReadError("Ollama did not render the prompt as text")
    raw = one_token | {"raw": True, "logprobs": True, "top_logprobs": limits.ALTERNATIVES}

    def step(so_far: str) -> Awaitable[Response]:
        return desk.ask(raw | {"prompt": prompt + so_far}, _OLLAMA_GENERATE)

    await _read(desk, step, [step])


async def _read(desk: Desk, first: _Step, candidates: Sequence[_Step]) -> None:
    text, opening = spelled(desk.answer), await first("")
    if not (opening.prompt_tokens and first_top(opening)):
        raise CannotReadError("the server gave no logprobs, or no count of tokens")
    desk.check_prompt(opening.prompt_tokens)
    for step in candidates:
        desk.clear()
        with suppress(CannotReadError):
            await _walk(desk, text, opening, step)
            return
    # If it has continued another answer, it is this one's first word that no token spells.
    has_continued = any(each.positions[1:] for each in desk.run.readings)
    if desk.places != 1 or not has_continued:
        raise CannotReadError("the server does not continue an unfinished answer")


async def _walk(desk: Desk, text: str, opening: Response, step: _Step) -> None:
    """Where the answer's tokens are not known, each step's alternatives show the next one."""
    pieces, stride, batch = whole_pieces(desk.answer), desk.wanted.stride, desk.wanted.batch
    count = opening.prompt_tokens or 0
    position = offset = misses = 0
    is_count_known = True
    while offset < len(text) and position < desk.wanted.most:
        reply = None
        if not pieces or position % stride == 0:
            if pieces and batch and desk.places > 1:
                # A shorter turn cuts the cache back.
                await step("".join(pieces[: max(position - batch, 1)]))
            reply = await step(text[:offset]) if position else opening
        top = first_top(reply) if reply else []
        piece = pieces[position] if pieces else _next_piece(text[offset:], top)
        if reply and top and (reply.prompt_tokens == count or not is_count_known):
            desk.note(position, offset, piece, top)
        elif reply and desk.places == 1 and (misses := misses + 1) == _TRIES_TO_CONTINUE:
            raise CannotReadError
        is_proven = desk.places > 1
        if reply and not pieces and is_proven:
            count = reply.prompt_tokens or count
        # A word that no alternative spells may be several tokens.
        is_count_known = bool(pieces) or piece in dict(top) or not is_proven
        position, offset, count = position + 1, offset + len(piece), count + 1
    if misses and desk.places == 1:
        raise CannotReadError


async def _turn(desk: Desk, fields: Json, so_far: str) -> Response:
    dialect = desk.client.dialect
    body = dialect.request(desk.prompt, dialect.wire_form(desk.parameters)) | fields
    if so_far and isinstance(body.get("messages"), list):
        body["messages"] = [*body["messages"], {"role": "assistant", "content": so_far}]
    elif so_far and isinstance(body.get("prompt"), str) and _is_raw(desk, body):
        body["prompt"] += so_far
    elif so_far:
        raise CannotReadError
    return await desk.ask(body, dialect)


def _is_raw(desk: Desk, body: Json) -> bool:
    """Ollama puts a prompt into its template, where more text would be the user's."""
    is_ollama = desk.run.server.engine == OLLAMA or not desk.client.dialect.is_under_v1
    return body.get("raw") is True or not is_ollama


def _next_piece(rest: str, top: Top) -> str:
    word = _WORD.match(rest)
    assert word
    fitting = (token for token, _ in top if token and rest.startswith(token))
    return max(fitting, key=len, default=word[0])
