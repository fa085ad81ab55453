"""Reading by token ids, on engines that have a route to their tokenizer."""

import codecs
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any

from askagain import limits
from askagain.dialects import dialect_named
from askagain.dialects.neutral import less
from askagain.difference.alignment import is_end_marker, is_marker, skeleton
from askagain.engines.catalogue import LLAMA_CPP
from askagain.engines.request_fields import CONTINUING
from askagain.runner.rereading.session import (
    CannotReadError,
    RereadingSession,
    first_top,
    spelled,
    whole_pieces,
    without_its_end,
)
from askagain.schema.base import Json, canonical

_SAME_VOCABULARY = 0.7
_COMPLETIONS = dialect_named("completions")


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
        if _spell(pieces, text, is_whole=ids == all_ids):
            offsets = accumulate(map(len, pieces), initial=0)
            for position, (piece, logprob, top) in enumerate(scored):
                session.note(position, next(offsets), piece, top, logprob)
            await _note_continuation(session, prompt, all_ids, pieces, {})
            return
    raise CannotReadError("the answer could not be scored token for token in one request")


async def token_steps(session: RereadingSession) -> None:
    """Ask for one token after each part of the answer, given as token ids."""
    if session.engine.name == LLAMA_CPP:
        prompt, ids, pieces = await _tokenized_by_llama_cpp(session)
    else:
        prompt, pieces = await _prompt_ids(session), whole_pieces(session.answer) or []
        ids = await _own_ids(session, prompt)
    offsets = list(accumulate(map(len, pieces), initial=0))
    (cache, later), known = session.cache_fields(), 0
    for position in range(0, min(len(ids), session.wanted.most), session.wanted.stride):
        so_far = prompt + ids[:position]
        if position and session.wanted.batch:
            # A shorter prompt cuts the cache back.
            shorter = so_far[: -session.wanted.batch] or so_far[:1]
            await session.ask(_request(session, shorter), _COMPLETIONS)
        reply = await session.ask(_request(session, so_far) | cache, _COMPLETIONS)
        # More than the steps so far have read can only be what generating left behind.
        if not position or (reply.cached_tokens or 0) <= known:
            session.note(position, offsets[position], pieces[position], first_top(reply))
        cache, known = later, len(prompt) + position
    await _note_continuation(session, prompt, ids, pieces, later)


async def _note_continuation(
    session: RereadingSession, prompt: list[int], ids: list[int], pieces: list[str], cache: Json
) -> None:
    if len(ids) <= session.wanted.most:
        whole = prompt + ids[: len(without_its_end(pieces))]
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
            found.append(_after(before, _ids(await session.look_up("/tokenize", body, "tokens"))))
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
        found = _after(prompt, all_ids)
        if (ids := _stored_ids(session, like=found)) is None:
            return prompt, found, _as_text(all_pieces[len(prompt) :])
    return prompt, ids, whole_pieces(session.answer) or []


def _spell(pieces: list[str], text: str, *, is_whole: bool) -> bool:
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
    greedy = {"max_tokens": tokens, "temperature": 0, "logprobs": limits.ALTERNATIVES}
    return {"model": session.run.model, "prompt": ids} | greedy


def _ids(found: Any) -> list[int]:
    if not isinstance(found, list) or not all(type(each) is int for each in found):
        raise CannotReadError("the server has no usable /tokenize")
    return found


def _after(prompt: list[int], both: list[int]) -> list[int]:
    if both[: len(prompt)] != prompt:
        raise CannotReadError("the answer does not continue the prompt's tokens")
    return both[len(prompt) :]


def _stored_ids(session: RereadingSession, like: list[int] | None = None) -> list[int] | None:
    """A model may split a word otherwise than its tokenizer does, so its own ids are better.

    Another server's are taken only if they are mostly those that this one finds, `like`.
    """
    pieces, tokens = whole_pieces(session.answer), session.answer.tokens
    if not (pieces and tokens and len(tokens.ids) == len(pieces)):
        return None
    if like is None:
        return tokens.ids
    is_alike = len(set(like) & set(tokens.ids)) >= _SAME_VOCABULARY * len(set(tokens.ids))
    return tokens.ids if is_alike else None


def _as_text(pieces: Sequence[Any]) -> list[str]:
    """Part of a character comes as bytes. The whole character goes to its last token."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    try:
        return [decoder.decode(p.encode() if isinstance(p, str) else bytes(p)) for p in pieces]
    except (TypeError, ValueError):
        raise CannotReadError("the server has no usable /tokenize") from None
