"""Signs that the model did not get the prompt that was sent: it was cut, or its template is wrong.

Both show in the server's count of prompt tokens. A word takes at least about one token, so a count
far below the number of words is impossible. But a count may be an estimate or may leave out cached
tokens, so it is believed only from an engine that counts exactly, or if it equals a context's size.
"""

import re
from collections.abc import Iterator

from askagain.analysis.health.signs import Request, Sign
from askagain.dialects.neutral import SYSTEM_ROLES, objects_in
from askagain.dialects.request_parts import texts_of
from askagain.schema.formatting import counted
from askagain.schema.response import Response

# Engines differ by a token or two in where they stop, and in whether the last one counts.
SLACK = 2
# Only a tokenizer that merges words gets near so few tokens a word.
_MIN_TOKENS_A_WORD = 0.6
_MAX_CHARACTERS_A_TOKEN = 6
# No context is so small, so a count below this was not cut to fit.
_TINY_COUNT = 16
# A smaller count is a power of two too often by chance.
_MIN_GUESSED_CONTEXT = 512
_WORD = re.compile(r"[A-Za-z]{3,}")


def context_of(request: Request) -> int | None:
    """Return the context that the request is served with, if that is known."""
    own = request.parameters.get("num_ctx") if request.api == "ollama" else None
    if isinstance(own, int) and own > 0:
        return own
    return None if "context" in request.server.unsteady else request.server.context


def tokens_needed(request: Request, response: Response) -> int:
    """Estimate the context that would hold the whole prompt and its answer."""
    prompt = max(len(request.text) // 4, (response.prompt_tokens or 0) + 1)
    return prompt + (response.completion_tokens or 0)


def asks_for_truncation(request: Request) -> bool:
    """Tell whether the request itself allows the server to cut its prompt."""
    parameters = request.parameters
    return bool(parameters.get("truncate_prompt_tokens")) or parameters.get("truncation") == "auto"


def _whole_count(response: Response) -> int | None:
    """Return the tokens of an answer's one prompt, unless the count is plainly not that."""
    count = response.prompt_tokens
    if response.error or response.rows or response.vectors:
        return None
    return count if count and count >= (response.cached_tokens or 0) else None


def truncation_sign(request: Request, response: Response) -> Sign | None:
    """Find a response whose token counts show that part of its prompt was dropped."""
    count, context = _whole_count(response), context_of(request)
    if not count or count < _TINY_COUNT or asks_for_truncation(request):
        return None
    if context and context - SLACK < count <= context:
        return Sign("prompt_cut", f"{_counted_as(request, count)}, which is the whole context")
    total = count + (response.completion_tokens or 0)
    if context and count < context < total - SLACK:
        seen = f"took {total:,} tokens, {count:,} of them the prompt's, in a context of {context:,}"
        return Sign("context_shift", seen)
    if _is_too_low(request, count):
        return Sign("prompt_cut", f"{_counted_as(request, count)}, which is too few")
    return None


def _counted_as(request: Request, count: int) -> str:
    words = counted(len(request.words), "word")
    return f"counted the prompt's {words} as {counted(count, 'token')}"


def _is_too_low(request: Request, count: int) -> bool:
    if request.is_counted_exactly and count < _MIN_TOKENS_A_WORD * len(request.words):
        return True
    is_a_context = count >= _MIN_GUESSED_CONTEXT and 1 in (
        count.bit_count(),
        (count + 1).bit_count(),
    )
    return is_a_context and (
        len(request.words) > count or len(" ".join(request.words)) > _MAX_CHARACTERS_A_TOKEN * count
    )


def template_sign(request: Request, response: Response) -> Sign | None:
    """Find a short prompt that an exact count shows to have had no template, or to be lost."""
    count = _whole_count(response)
    if not (count and count < _TINY_COUNT and request.is_counted_exactly) or request.is_raw:
        return None
    if count > (words := len(request.words)) + 1:
        return None
    seen = _counted_as(request, count)
    if count < _MIN_TOKENS_A_WORD * words:
        return Sign("text_dropped", seen)
    return Sign("no_template", f"{seen}, which leaves none for a template")


def is_rendered_bare(request: Request, rendered: str) -> bool:
    """Tell whether the prompt, as the engine renders it, is its texts with nothing around them."""
    texts = request.text.split()
    return bool(texts) and not request.is_raw and rendered.split() == texts


def parts_not_rendered(request: Request, rendered: str) -> Iterator[str]:
    """Name the parts of a request that the engine's rendering of it lacks."""
    turns, present = objects_in(request.body.get("messages")), set(_WORD.findall(rendered))
    parts = {
        "last message": [turn for turn in turns[-1:] if turn.get("role") == "user"],
        "system message": [turn for turn in turns[:1] if turn.get("role") in SYSTEM_ROLES],
    }
    for name, part in parts.items():
        words = set(_WORD.findall(" ".join(texts_of({"messages": part}))))
        if len(words) > 1 and 2 * len(words & present) < len(words):
            yield name
    may_call = request.tools and request.parameters.get("tool_choice") != "none"
    if may_call and not any(name in rendered for name in request.tools):
        yield "tools"
