"""Signs that an answer is no language at all: flat logprobs, a collapse, or a jumble of scripts."""

import math
import unicodedata
from statistics import median

from askagain.analysis.health.signs import Request, Sign
from askagain.difference.alignment import generated_text
from askagain.difference.repetition import has_collapsed
from askagain.engines.request_fields import CONSTRAINTS
from askagain.schema.formatting import percent
from askagain.schema.response import Response

FLAT_ON_ANY_PROMPT = -3.0
"""The median logprob of the likeliest token, below which an answer to any prompt is nonsense.

A sound model of 135M parameters at 4 bits stays above -1.5 even on open prompts.
"""
FLAT_ON_A_PLAIN_QUESTION = -2.0
"""The same for a question that any model can answer. That model gives -0.2 to -0.9 there."""

_MIN_TOKENS, _TOKENS_READ = 6, 32
# OpenAI and vLLM send -9999 where they have no logprob.
_MISSING = -9000
# An answer in one language, with names and symbols, has fewer scripts than this.
_SCRIPTS_IN_A_JUMBLE = 4
_LONG_ROW, _CHARACTERS_IN_A_ROW = 32, 6


def confidence(response: Response) -> float | None:
    """Return the median logprob of the likeliest token over an answer's start, if it has enough."""
    tokens = response.tokens
    if tokens is None:
        return None
    tops = zip(tokens.logprob, tokens.first_top(_TOKENS_READ), strict=False)
    best = [top[0][1] if top else taken for taken, top in tops]
    known = [logprob for logprob in best if logprob > _MISSING]
    return median(known) if len(known) >= _MIN_TOKENS else None


def nonsense_sign(request: Request, response: Response) -> Sign | None:
    """Find a collapse that never ends, or flat logprobs in an answer that was not sampled."""
    parameters = request.parameters
    if response.error or request.is_raw or not CONSTRAINTS.isdisjoint(parameters):
        return None
    if parameters.get("logit_bias"):
        return None
    text = generated_text(response)
    # A model that was asked for a row of symbols ends it.
    ending = text.strip()[-_LONG_ROW:]
    is_a_long_row = len(ending) == _LONG_ROW and len(set(ending)) <= _CHARACTERS_IN_A_ROW
    is_endless = response.finish_reason != "stop" or is_a_long_row
    if is_endless and has_collapsed(response):
        return Sign("collapse", "collapsed into repetition", text)
    return flat_sign(response) if parameters.get("temperature") == 0 else None


def flat_sign(response: Response, flat_below: float = FLAT_ON_ANY_PROMPT) -> Sign | None:
    """Find an answer in which the model had no idea which token should come next."""
    logprob = confidence(response)
    if logprob is None or logprob >= flat_below:
        return None
    seen = f"typically gave its likeliest token a probability of only {percent(math.exp(logprob))}"
    return Sign("flat", seen, generated_text(response))


def is_a_jumble(text: str) -> bool:
    """Tell whether a text mixes more scripts than any answer to a question in English does."""
    letters = (character for character in set(text) if character.isalpha())
    scripts = {unicodedata.name(letter, "").partition(" ")[0] for letter in letters}
    return len(scripts - {"HIRAGANA", "KATAKANA", "MODIFIER"}) >= _SCRIPTS_IN_A_JUMBLE
