"""The ways to have a server read an answer again, to get its logprobs for the answer's tokens.

`read` tries those that the engine supports, the best first. `prompt_logprobs` scores the whole
answer in one prefill. The others send a growing prefix of the answer and ask for one token more:
`token_steps` as token ids, and `raw_steps` and `text_steps` as text.

When the prefix is text, a position counts only if the prompt's token count grew by exactly the
prefix's. That also tells a server that continues a turn from one that closes it and begins another.

A piece is the text of one token, and a `Top` is the likeliest tokens at a position.
"""

import codecs
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate
from typing import Any, Protocol

from askagain import limits
from askagain.dialects import dialect_named
from askagain.dialects.dialect import CannotSendError
from askagain.dialects.neutral import less, objects_in
from askagain.difference.alignment import generated_text, is_end_marker, is_marker, skeleton
from askagain.difference.judge import sets_a_penalty
from askagain.difference.positions import positions_reread
from askagain.engines.catalogue import LLAMA_CPP, OLLAMA, Engine, engine_named
from askagain.engines.request_fields import CONSTRAINTS, CONTINUING
from askagain.runner.rereading.session import (
    CannotReadError,
    RereadingSession,
    Top,
    first_top,
    spelled,
    token_texts,
    without_end_marker,
)
from askagain.schema.base import Json, canonical
from askagain.schema.readings import Reading, Way
from askagain.schema.response import Response
from askagain.secrecy.placeholders import OPENING

# The share of another server's token ids that this one must also find for them to be trusted.
_SAME_VOCABULARY = 0.7
_COMPLETIONS = dialect_named("completions")
_TRIES_TO_CONTINUE = 2
_WORD = re.compile(r"\s*\w+|\s*\S|\s+")
_OLLAMA_CHAT, _OLLAMA_GENERATE = dialect_named("ollama"), dialect_named("ollama-generate")


async def prompt_logprobs(session: RereadingSession) -> None:
    """Have vLLM or SGLang score the prompt and the answer in one prefill."""
    prompt, text = await _prompt_ids(session), spelled(session.answer)
    room = session.engine.max_scored_tokens(session.run.server.version) - len(prompt)
    for all_ids in await _tokenizations(session, prompt, text) if room > 0 else ():
        ids = all_ids[: session.wanted.most]
        if len(ids) > room:
            break
        body = _request(session, prompt + ids) | session.cache_fields()[0] | {"echo": True}
        tokens = (await session.ask(body, _COMPLETIONS)).tokens
        if tokens is None or len(tokens.text) - len(prompt) - len(ids) not in (0, 1):
            raise CannotReadError("the server did not score the prompt")
        scored = list(zip(tokens.text, tokens.logprob, tokens.top, strict=True))
        scored = scored[len(prompt) :][: len(ids)]
        pieces = [piece for piece, _, _ in scored]
        if _pieces_match(pieces, text, is_whole=ids == all_ids):
            offsets = accumulate(map(len, pieces), initial=0)
            for position, (piece, logprob, top) in enumerate(scored):
                session.note(position, next(offsets), piece, top, logprob)
            await _note_continuation(session, prompt, all_ids, pieces, {})
            return
    raise CannotReadError("the answer could not be scored token for token in one request")


async def token_steps(session: RereadingSession) -> None:
    """Ask for one token after each prefix of the answer, given as token ids."""
    if session.engine.name == LLAMA_CPP:
        prompt, ids, pieces = await _tokenized_by_llama_cpp(session)
    else:
        prompt, pieces = await _prompt_ids(session), token_texts(session.answer) or []
        ids = await _own_ids(session, prompt)
    offsets = list(accumulate(map(len, pieces), initial=0))
    (cache, later), known = session.cache_fields(), 0
    for position in range(0, min(len(ids), session.wanted.most), session.wanted.stride):
        prefix = prompt + ids[:position]
        if position and session.wanted.batch:
            # A shorter prompt cuts the cache back.
            shorter = prefix[: -session.wanted.batch] or prefix[:1]
            await session.ask(_request(session, shorter), _COMPLETIONS)
        reply = await session.ask(_request(session, prefix) | cache, _COMPLETIONS)
        # Cached tokens beyond what the earlier steps read can only be left from generation.
        if not position or (reply.cached_tokens or 0) <= known:
            session.note(position, offsets[position], pieces[position], first_top(reply))
        cache, known = later, len(prompt) + position
    await _note_continuation(session, prompt, ids, pieces, later)


async def _note_continuation(
    session: RereadingSession, prompt: list[int], ids: list[int], pieces: list[str], cache: Json
) -> None:
    """Record what the server generates after the answer, if the whole answer was read."""
    if len(ids) <= session.wanted.most:
        whole = prompt + ids[: len(without_end_marker(pieces))]
        await session.note_continuation(
            lambda tokens: session.ask(_request(session, whole, tokens) | cache, _COMPLETIONS)
        )


async def _prompt_ids(session: RereadingSession) -> list[int]:
    """Get the prompt's token ids from vLLM or SGLang, and prove that they are the request's."""
    content = _content(session)
    # /tokenize ignores some fields, and another reasoning effort need not change the count.
    has_own_fields = "messages" in content and session.template_fields
    found = await session.prompt_ids_of_the_request() if has_own_fields else None
    if found is None:
        if content.get("continue_final_message"):
            content = less(content, *CONTINUING) | session.engine.continuing
        found = await session.look_up("/tokenize", content, "tokens")
    await session.prove_same_prompt(len(ids := _ids(found)))
    return ids


async def _tokenizations(
    session: RereadingSession, prompt: list[int], text: str
) -> list[list[int]]:
    """List ways to give the answer as token ids, the likeliest to be the model's own first.

    After its prompt, an answer is split as the model would split it, but a chat template may put
    tokens of its own before it. On its own, it may be given a leading space.
    """
    if session.is_own and (stored := _stored_ids(session)):
        return [stored]
    content = _content(session)
    if "prompt" in content:
        continued = content | {"prompt": content["prompt"] + text}
    else:
        messages = [*content["messages"], {"role": "assistant", "content": text}]
        continued = less(content, *CONTINUING) | {"messages": messages} | session.engine.continuing
    alone = {"model": session.run.model, "prompt": text, "add_special_tokens": False}
    found: list[list[int]] = []
    for body, before in ((continued, prompt), (alone, [])):
        with suppress(CannotReadError):
            found.append(
                _ids_after_prompt(before, _ids(await session.look_up("/tokenize", body, "tokens")))
            )
    found = sorted(filter(None, found), key=len)
    stored = _stored_ids(session, like=found[0]) if found else None
    return list(map(list, dict.fromkeys(map(tuple, [stored, *found] if stored else found))))


async def _own_ids(session: RereadingSession, prompt: list[int]) -> list[int]:
    """Return the ids that came with the answer, since only those are known token by token."""
    stored = _stored_ids(session)
    if stored and [stored] == (await _tokenizations(session, prompt, spelled(session.answer)))[:1]:
        return stored
    raise CannotReadError("the answer's token ids are not known")


async def _tokenized_by_llama_cpp(
    session: RereadingSession,
) -> tuple[list[int], list[int], list[str]]:
    """Return the prompt's ids, the answer's ids, and the text of each of the answer's tokens."""
    content = _content(session)
    text = content.get("prompt") or await session.look_up("/apply-template", content, "prompt")

    async def tokenized(answer: str) -> tuple[list[int], list[Any]]:
        body = {"content": f"{text}{answer}", "add_special": True, "with_pieces": True}
        found = await session.look_up("/tokenize", body, "tokens")
        try:
            return _ids([token["id"] for token in found]), [token["piece"] for token in found]
        except (LookupError, TypeError):
            raise CannotReadError("the server has no usable /tokenize") from None

    prompt, _ = await tokenized("")
    await session.prove_same_prompt(len(prompt))
    ids = _stored_ids(session) if session.is_own else None
    if ids is None:
        all_ids, all_pieces = await tokenized(spelled(session.answer))
        found = _ids_after_prompt(prompt, all_ids)
        if (ids := _stored_ids(session, like=found)) is None:
            return prompt, found, _as_text(all_pieces[len(prompt) :])
    return prompt, ids, token_texts(session.answer) or []


def _pieces_match(pieces: list[str], text: str, *, is_whole: bool) -> bool:
    """Tell whether these scored tokens are the answer's, or its start if they are not whole."""
    if pieces[0].isspace() and not text[:1].isspace() and text[:1].isascii():
        return False
    # A server may or may not spell out the token that ends the turn.
    if is_marker(pieces[-1]) and is_end_marker(pieces[-1]):
        pieces, text = pieces[:-1], text.removesuffix(pieces[-1])
    spelling, wanted = "".join(map(skeleton, pieces)), skeleton(text)
    return spelling == wanted if is_whole else wanted.startswith(spelling)


def _content(session: RereadingSession) -> Json:
    """Return all of the request that may decide the prompt's tokens."""
    dialect, prompt = session.client.dialect, session.prompt
    if dialect.image_mark in canonical(prompt.body):
        raise CannotReadError("the prompt has an image")
    fields = session.template_fields | {"model": session.run.model}
    if dialect is _COMPLETIONS and isinstance(prompt.body["prompt"], str):
        return fields | {"prompt": prompt.body["prompt"]}
    turns = prompt.neutral_body
    return fields | {name: turns[name] for name in ("messages", "tools") if name in turns}


def _request(session: RereadingSession, ids: list[int], tokens: int = 1) -> Json:
    greedy = {"max_tokens": tokens, "temperature": 0, "logprobs": limits.TOP_LOGPROBS}
    return {"model": session.run.model, "prompt": ids} | greedy


def _ids(found: Any) -> list[int]:
    """Return the value if it is a list of token ids, or raise CannotReadError."""
    if not isinstance(found, list) or not all(type(item) is int for item in found):
        raise CannotReadError("the server has no usable /tokenize")
    return found


def _ids_after_prompt(prompt: list[int], both: list[int]) -> list[int]:
    """Return the ids that follow the prompt's in `both`, which must begin with the prompt's."""
    if both[: len(prompt)] != prompt:
        raise CannotReadError("the answer does not continue the prompt's tokens")
    return both[len(prompt) :]


def _stored_ids(session: RereadingSession, like: list[int] | None = None) -> list[int] | None:
    """Return the token ids that came with the answer, or None if they cannot be used.

    A model may split a word otherwise than its tokenizer does, so its own ids are better. Another
    server's are taken only if they are mostly among `like`, the ids that this server finds.
    """
    pieces, tokens = token_texts(session.answer), session.answer.tokens
    if not (pieces and tokens and len(tokens.ids) == len(pieces)):
        return None
    if like is None:
        return tokens.ids
    is_alike = len(set(like) & set(tokens.ids)) >= _SAME_VOCABULARY * len(set(tokens.ids))
    return tokens.ids if is_alike else None


def _as_text(pieces: Sequence[Any]) -> list[str]:
    """Decode llama.cpp's token pieces to text.

    Part of a character comes as bytes. The whole character goes to its last token.
    """
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    try:
        return [
            decoder.decode(piece.encode() if isinstance(piece, str) else bytes(piece))
            for piece in pieces
        ]
    except (TypeError, ValueError):
        raise CannotReadError("the server has no usable /tokenize") from None


class _Step(Protocol):
    """A function that asks for `tokens` more tokens after a prefix of the answer."""

    def __call__(self, prefix: str, tokens: int = 1) -> Awaitable[Response]: ...


async def text_steps(session: RereadingSession) -> None:
    """Send each prefix of the answer as an unfinished assistant turn, on the request's route."""
    cold, later = session.cache_fields()
    # Some servers continue a last assistant turn unasked, and may refuse the fields that ask.
    steps = [
        partial(_send_step, session, later | fields) for fields in ({}, session.engine.continuing)
    ]
    if _ends_in_an_assistant_turn(session.prompt.body):
        steps.insert(0, partial(_send_step, session, later, is_prefilled=True))
    await _read_by_text(session, partial(_send_step, session, cold), steps)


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
    raw = {"raw": True, "logprobs": True, "top_logprobs": limits.TOP_LOGPROBS}

    def step(prefix: str, tokens: int = 1) -> Awaitable[Response]:
        return session.ask(parameters(tokens) | raw | {"prompt": prompt + prefix}, _OLLAMA_GENERATE)

    await _read_by_text(session, step, [step])


def _think_field(fields: Json) -> Json:
    """Return Ollama's `think`, which its OpenAI routes set from the reasoning effort."""
    if "think" in fields:
        return {"think": fields["think"]}
    reasoning = fields.get("reasoning")
    effort = reasoning.get("effort") if isinstance(reasoning, dict) else None
    effort = effort or fields.get("reasoning_effort")
    return {"think": effort != "none" and effort} if effort else {}


async def _read_by_text(
    session: RereadingSession, first: _Step, candidates: Sequence[_Step]
) -> None:
    """Read the answer with the first of `candidates` that makes the server continue it.

    `first` sends the request for the first token, which has no prefix.
    """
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
    if session.positions_read != 1 or not has_continued:
        raise CannotReadError("the server does not continue an unfinished answer")


async def _after_the_answer(
    session: RereadingSession, step: _Step, count: int, tokens: int
) -> Response:
    """Ask for what follows the whole answer, which makes a prompt of about `count` tokens."""
    pieces = without_end_marker(token_texts(session.answer) or [spelled(session.answer)])
    reply = await step("".join(pieces), tokens)
    # An answer of one token has not shown yet that the server continues a turn.
    if session.positions_read == 1 and reply.prompt_tokens not in (count - 1, count):
        raise CannotReadError
    return reply


async def _walk(session: RereadingSession, text: str, opening: Response, step: _Step) -> int | None:
    """Step through the answer, and return the count of prompt and answer if it was all read.

    Where the answer's tokens are not known, each step's alternatives show the next one.
    """
    pieces, stride, batch = (
        token_texts(session.answer),
        session.wanted.stride,
        session.wanted.batch,
    )
    count = opening.prompt_tokens or 0
    position = offset = misses = 0
    is_count_known = True
    while offset < len(text) and position < session.wanted.most:
        reply = None
        if not pieces or position % stride == 0:
            if pieces and batch and session.positions_read > 1:
                # A shorter turn cuts the cache back.
                await step("".join(pieces[: max(position - batch, 1)]))
            reply = await step(text[:offset]) if position else opening
        top = first_top(reply) if reply else []
        piece = pieces[position] if pieces else _next_piece(text[offset:], top)
        if reply and top and (reply.prompt_tokens == count or not is_count_known):
            session.note(position, offset, piece, top)
        elif reply and session.positions_read == 1 and (misses := misses + 1) == _TRIES_TO_CONTINUE:
            raise CannotReadError
        is_proven = session.positions_read > 1
        if reply and not pieces and is_proven:
            count = reply.prompt_tokens or count
        # A word that no alternative spells may be several tokens.
        is_count_known = bool(pieces) or piece in dict(top) or not is_proven
        position, offset, count = position + 1, offset + len(piece), count + 1
    if misses and session.positions_read == 1:
        raise CannotReadError
    return count if offset >= len(text) else None


def _ends_in_an_assistant_turn(body: Json) -> bool:
    turns = objects_in(body.get("messages"))[-1:]
    return any(
        turn.get("role") == "assistant" and isinstance(turn.get("content"), str) for turn in turns
    )


async def _send_step(
    session: RereadingSession,
    fields: Json,
    prefix: str,
    tokens: int = 1,
    *,
    is_prefilled: bool = False,
) -> Response:
    """Send one step. With `is_prefilled`, the answer goes on from the request's own last turn."""
    dialect, parameters = session.client.dialect, session.step_parameters(tokens)
    if tokens > 1 and "temperature" in parameters:
        parameters["temperature"] = 0
    body = session.request_with(parameters) | fields
    if prefix and is_prefilled:
        *earlier, last = body["messages"]
        body["messages"] = [*earlier, last | {"content": last["content"] + prefix}]
    elif prefix and isinstance(body.get("messages"), list):
        body["messages"] = [*body["messages"], {"role": "assistant", "content": prefix}]
    elif prefix and isinstance(body.get("prompt"), str) and _is_raw(session, body):
        body["prompt"] += prefix
    elif prefix:
        raise CannotReadError
    return await session.ask(body, dialect)


def _is_raw(session: RereadingSession, body: Json) -> bool:
    """Tell whether text that is added to the body's prompt continues the answer.

    Ollama puts a prompt into its template unless it is raw, and more text would be the user's.
    """
    is_ollama = session.run.server.engine == OLLAMA or not session.client.dialect.is_under_v1
    return body.get("raw") is True or not is_ollama


def _next_piece(rest: str, top: Top) -> str:
    """Guess the next token of `rest`: the longest alternative that begins it, or else a word."""
    word = _WORD.match(rest)
    assert word
    fitting = (token for token, _ in top if token and rest.startswith(token))
    return max(fitting, key=len, default=word[0])


_WAYS: dict[Way, Callable[[RereadingSession], Awaitable[None]]] = {
    "prompt_logprobs": prompt_logprobs,
    "token_steps": token_steps,
    "raw_steps": raw_steps,
    "text_steps": text_steps,
}


async def read(session: RereadingSession) -> Reading:
    """Read the answer in the first way that works, or return a reading that says why none did.

    Raise StopError if the run cannot go on.
    """
    engine = engine_named(session.run.server.engine)
    if why_not := _why_unreadable(session, engine):
        return session.reading(None, why_not)
    ways: list[Way] = [*session.engine.rereads_by, "text_steps"]
    for way in ways:
        try:
            await _WAYS[way](session)
            return _verified(session, session.reading(way))
        except CannotReadError as error:
            why_not = str(error)
            session.clear()
    return session.reading(None, why_not)


def _why_unreadable(session: RereadingSession, engine: Engine | None) -> str:
    """Return the reason why the answer must not be read again, or "" if there is none."""
    # The alternatives at each step would spell it out.
    if OPENING in generated_text(session.answer):
        return "part of it is hidden as a secret"
    is_shaped = sets_a_penalty(session.sent) or not CONSTRAINTS.isdisjoint(session.sent)
    if is_shaped and session.answer.tokens and (engine is None or engine.tempers_logprobs):
        return "its logprobs may be from after its penalty or format"
    return ""


def _have_nothing_in_common(ours: Top, theirs: Top) -> bool:
    """Tell whether neither list has the other's first token, as after two different prompts."""
    our_tokens, their_tokens = ([skeleton(token) for token, _ in top] for top in (ours, theirs))
    return our_tokens[0] not in their_tokens and their_tokens[0] not in our_tokens


def _verified(session: RereadingSession, reading: Reading) -> Reading:
    """Return the reading, or raise CannotReadError if its first position shows it to be invalid."""
    if not any(reading.tokens.top):
        raise CannotReadError("the server gave no logprobs")
    ours, theirs = reading.tokens.top[0], session.first_top_of_the_request
    if ours and theirs and reading.positions[0] == 0 and _have_nothing_in_common(ours, theirs):
        raise CannotReadError("the prompt could not be given again token for token")
    # The first token comes from the prompt alone, whatever generating does after it.
    first = [row for row in positions_reread(session.answer, reading) if row.position == 0]
    is_idle = session.is_own and session.run.arm(session.wanted.arm).role == "reference"
    if is_idle and first and not first[0].shared:
        raise CannotReadError("the server spells its tokens otherwise when it reads")
    return reading
