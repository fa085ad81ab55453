"""Reading by text: the answer so far goes back as an unfinished turn, for one token more.

A place counts only where the prompt's token count grew by exactly the answer's. That also tells a
server that continues a turn from one that closes it and begins another.
"""

import re
from contextlib import suppress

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


async def text_steps(desk: Desk) -> None:
    text = spelled(desk.answer)
    cold, later = desk.cache_fields()
    opening = await _step(desk, "", cold)
    if not (opening.prompt_tokens and first_top(opening)):
        raise CannotReadError("the server gave no logprobs, or no count of tokens")
    desk.check_prompt(opening.prompt_tokens)
    # Some continue a last assistant turn unasked. The others may refuse the fields that ask.
    for fields in ({}, CONTINUING):
        desk.clear()
        with suppress(CannotReadError):
            await _walk(desk, text, opening, later | fields)
            return
    # If it has continued another answer, it is this one's first word that no token spells.
    has_continued = any(e.way == "text_steps" and e.positions[1:] for e in desk.run.readings)
    if desk.places != 1 or not has_continued:
        raise CannotReadError("the server does not continue an unfinished answer")


async def _walk(desk: Desk, text: str, opening: Response, fields: Json) -> None:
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
                await _step(desk, "".join(pieces[: max(position - batch, 1)]), fields)
            reply = await _step(desk, text[:offset], fields) if position else opening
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


async def _step(desk: Desk, so_far: str, fields: Json) -> Response:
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
