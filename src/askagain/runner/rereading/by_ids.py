"""Reading by token ids, on engines that have a route to their tokenizer."""

import codecs
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from askagain import limits
from askagain.dialects import dialect_named
from askagain.engines.request_fields import CONTINUING
from askagain.runner.rereading.desk import CannotReadError, Desk, first_top, spelled, whole_pieces
from askagain.schema.base import Json, canonical

# An engine holds a whole vocabulary of logprobs for each token of such a prompt, which can use up
# its memory and end it.
_LONGEST_SCORED = 4096
_SAME_VOCABULARY = 0.7
_TEMPLATE_FIELDS = ("model", "tools", "chat_template_kwargs", "reasoning_effort")
_COMPLETIONS = dialect_named("completions")


async def prompt_logprobs(desk: Desk) -> None:
    """vLLM and SGLang score the prompt and the answer in one prefill."""
    content = _content(desk)

    async def tokenized(answer: str) -> list[int]:
        if "prompt" in content:
            body = content | {"prompt": content["prompt"] + answer}
        elif answer:
            turn = {"role": "assistant", "content": answer}
            body = content | {"messages": [*content["messages"], turn]} | CONTINUING
        else:
            body = content
        return _ids(await desk.look_up("/tokenize", body, "tokens"))

    prompt = await tokenized("")
    desk.check_prompt(len(prompt))
    ids = _stored_ids(desk) if desk.is_own else None
    if ids is None:
        ids = _after(prompt, await tokenized(spelled(desk.answer)))
        ids = _stored_ids(desk, like=ids) or ids
    ids = ids[: desk.wanted.most]
    if len(prompt) + len(ids) > _LONGEST_SCORED:
        raise CannotReadError("the prompt is too long to score at once")
    body = _request(desk, prompt + ids) | desk.cache_fields()[0] | {"echo": True}
    tokens = (await desk.ask(body, _COMPLETIONS)).tokens
    if tokens is None or len(tokens.text) - len(prompt) - len(ids) not in (0, 1):
        raise CannotReadError("the server did not score the prompt")
    scored = list(zip(tokens.text, tokens.logprob, tokens.top, strict=True))
    offset = 0
    for position, (text, logprob, top) in enumerate(scored[len(prompt) :][: len(ids)]):
        desk.note(position, offset, text, top, logprob)
        offset += len(text)


async def token_steps(desk: Desk) -> None:
    """llama.cpp scores no prompt, so it is asked for one token after each part of the answer."""
    content = _content(desk)
    text = content.get("prompt") or await desk.look_up("/apply-template", content, "prompt")

    async def tokenized(answer: str) -> tuple[list[int], list[Any]]:
        body = {"content": f"{text}{answer}", "add_special": True, "with_pieces": True}
        found = await desk.look_up("/tokenize", body, "tokens")
        try:
            return _ids([each["id"] for each in found]), [each["piece"] for each in found]
        except (LookupError, TypeError):
            raise CannotReadError("the server has no usable /tokenize") from None

    prompt, _ = await tokenized("")
    desk.check_prompt(len(prompt))
    ids, pieces = _stored_ids(desk) if desk.is_own else None, whole_pieces(desk.answer) or []
    if ids is None:
        all_ids, all_pieces = await tokenized(spelled(desk.answer))
        found = _after(prompt, all_ids)
        if (ids := _stored_ids(desk, like=found)) is None:
            ids, pieces = found, _as_text(all_pieces[len(prompt) :])
    offsets = list(accumulate(map(len, pieces), initial=0))
    (cache, later), known = desk.cache_fields(), 0
    for position in range(0, min(len(ids), desk.wanted.most), desk.wanted.stride):
        so_far = prompt + ids[:position]
        if position and desk.wanted.batch:
            # A shorter prompt cuts the cache back.
            await desk.ask(_request(desk, so_far[: -desk.wanted.batch] or so_far[:1]), _COMPLETIONS)
        reply = await desk.ask(_request(desk, so_far) | cache, _COMPLETIONS)
        # More than the steps so far have read can only be what generating left behind.
        if not position or (reply.cached_tokens or 0) <= known:
            desk.note(position, offsets[position], pieces[position], first_top(reply))
        cache, known = later, len(prompt) + position


def _content(desk: Desk) -> Json:
    """What decides the prompt's tokens."""
    dialect, prompt = desk.client.dialect, desk.prompt
    if dialect.image_mark in canonical(prompt.body):
        raise CannotReadError("the prompt has an image")
    if dialect is _COMPLETIONS and isinstance(prompt.body["prompt"], str):
        return {"model": desk.run.model, "prompt": prompt.body["prompt"]}
    given = prompt.neutral_body | desk.parameters
    return {name: given[name] for name in ("messages", *_TEMPLATE_FIELDS) if name in given}


def _request(desk: Desk, ids: list[int]) -> Json:
    one_token = {"max_tokens": 1, "temperature": 0, "logprobs": limits.ALTERNATIVES}
    return {"model": desk.run.model, "prompt": ids} | one_token


def _ids(found: Any) -> list[int]:
    if not isinstance(found, list) or not all(type(each) is int for each in found):
        raise CannotReadError("the server has no usable /tokenize")
    return found


def _after(prompt: list[int], both: list[int]) -> list[int]:
    if both[: len(prompt)] != prompt:
        raise CannotReadError("the answer does not continue the prompt's tokens")
    return both[len(prompt) :]


def _stored_ids(desk: Desk, like: list[int] | None = None) -> list[int] | None:
    """A model may split a word otherwise than its tokenizer does, so its own ids are better.

    Another server's are taken only if they are mostly those that this one finds, `like`.
    """
    pieces, tokens = whole_pieces(desk.answer), desk.answer.tokens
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
