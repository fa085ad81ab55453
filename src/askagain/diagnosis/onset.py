"""Finding the length of prompt or answer at which a fault begins, and saying it."""

import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import accumulate

from askagain.diagnosis.effort import LENGTH_STEPS
from askagain.diagnosis.evidence import Result, is_answer
from askagain.diagnosis.planner import Steps
from askagain.diagnosis.speed import lengths_of
from askagain.difference.alignment import generated_text
from askagain.difference.repetition import length_before_repeating
from askagain.schema.findings import Finding

# Fresh tags make like prompts differ by a few tokens, so lengths this near count as one.
_SAME_LENGTH_TOKENS = 16
# In plain prose, each of these is about one token.
_WORD_OR_MARK = re.compile(r"\w+|\S")


def shorter_lengths(length: int) -> list[int]:
    """List the lengths among which an onset is looked for, the shortest first."""
    return [max(round(length * step / LENGTH_STEPS), 1) for step in range(1, LENGTH_STEPS)]


def bisect_length(length: int, shows: Callable[[int], Steps[object]]) -> Steps[None]:
    """Try lengths below one that showed a fault, closing in on where that begins."""
    lengths = shorter_lengths(length)
    while lengths:
        middle = len(lengths) // 2
        is_shown = yield from shows(lengths[middle])
        lengths = lengths[:middle] if is_shown else lengths[middle + 1 :]


def note_onset(finding: Finding, shown: Sequence[Result], tried: Sequence[Result]) -> None:
    """Add to a finding the shortest prompt that showed it, and the longest below that."""
    finding.from_tokens = shortest = min(lengths_of(result)[0] for result in shown)
    lengths = (lengths_of(result)[0] for result in tried if is_answer(result.response))
    below = [tokens for tokens in lengths if tokens < shortest - _SAME_LENGTH_TOKENS]
    about = "" if shown[0].response.prompt_tokens else "about "
    finding.evidence += f" Seen from {about}{shortest:,} prompt tokens"
    finding.evidence += f"; not seen at {max(below):,}." if below else "."


def from_this_length(tokens: int) -> str:
    """Complete a sentence on a fault with the prompts in which it shows."""
    return f"in prompts of {tokens:,} tokens or more"


def token_where_it_repeats(result: Result) -> int:
    """Return about where an answer begins to repeat itself, or its length if it does not.

    Repeated tokens may be far shorter or longer than others, so the text before is counted.
    """
    response = result.response
    text = generated_text(response)
    before = text[: length_before_repeating(text)]
    if response.tokens and response.tokens.text:
        count = bisect_left(list(accumulate(map(len, response.tokens.text))), len(before))
    else:
        count = len(_WORD_OR_MARK.findall(before))
    return max(min(count, lengths_of(result)[1]), 1)
