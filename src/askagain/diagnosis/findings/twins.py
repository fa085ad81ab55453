"""What shows that a cache took one request for its near twin."""

from collections import Counter
from collections.abc import Hashable

from askagain.diagnosis.findings.evidence import Evidence, Result, is_answer
from askagain.runner.twins import LINE_ADDED, characters_after_the_added_line
from askagain.schema.response import Response

TWINS = "twins"
ASKING_OTHERWISE = "with another ending or image"
"""The twin of a finding that two requests shared one answer."""

_MOST_CHARACTERS_A_TOKEN = 16
_TELLING_TOKENS, _TELLING_WORDS = 3, 8


def is_over_reused(result: Result) -> bool:
    """The server read so few tokens that it must have reused text from after the twin's line."""
    response = result.response
    if result.setup.twin != LINE_ADDED or not (result.setup.fresh and response.cached_tokens):
        return False
    read = (response.prompt_tokens or 0) - response.cached_tokens
    return (
        0 <= read * _MOST_CHARACTERS_A_TOKEN < characters_after_the_added_line(result.prompt.body)
    )


def shared_answer(evidence: Evidence) -> Result | None:
    """A twin's answer that is the request's own to the last digit, though it asked otherwise."""
    seen: set[Hashable] = set()
    for result in evidence.results:
        if result.probe and result.probe.factor == TWINS and is_answer(result.response):
            digits = _telling_digits(result.response)
            if digits and (result.probe.number, digits) in seen:
                return result
            seen.add((result.probe.number, digits))
    return None


def are_told_apart(evidence: Evidence) -> bool:
    """The request and its twins were all answered, and no two alike."""
    asked = [r.response for r in evidence.results if r.probe and r.probe.factor == TWINS]
    digits = {_telling_digits(response) for response in asked if is_answer(response)} - {None}
    return len(digits) == len(asked) > 1


def _telling_digits(response: Response) -> Hashable:
    """What two different requests cannot share by chance. None if it holds too little."""
    if response.vectors:
        return response.vectors
    tokens = response.tokens
    if tokens and sum(len(top) > 1 and top[0][1] < 0 for top in tokens.top) >= _TELLING_TOKENS:
        return tokens.digest()
    return None


def shares_its_words(evidence: Evidence) -> bool:
    """With no logprobs: another image got the request's own answer, and that is no short one."""
    answers = Counter(
        (result.probe.number, result.response.content)
        for result in evidence.results
        if result.probe and result.probe.factor == TWINS and not result.setup.logprobs
    )
    return any(n > 1 and len(text.split()) >= _TELLING_WORDS for (_, text), n in answers.items())
