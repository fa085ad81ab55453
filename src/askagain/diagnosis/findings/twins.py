"""What shows that a cache took one request for its near twin."""

from collections import Counter
from collections.abc import Hashable

from askagain.diagnosis.findings.evidence import Evidence, Result, is_answer
from askagain.runner.twins import LINE_ADDED, characters_after_the_added_line
from askagain.schema.response import Response, unpacked

TWINS = "twins"
ASKING_OTHERWISE = "with another ending or image"
"""The twin of a finding that two requests shared one answer."""

_MAX_CHARACTERS_A_TOKEN = 16
_TELLING_TOKENS, _TELLING_WORDS = 3, 8


def is_over_reused(result: Result) -> bool:
    """The server read so few tokens that it must have reused text from after the twin's line."""
    response = result.response
    if result.setup.twin != LINE_ADDED or not (result.setup.fresh and response.cached_tokens):
        return False
    read = (response.prompt_tokens or 0) - response.cached_tokens
    return 0 <= read * _MAX_CHARACTERS_A_TOKEN < characters_after_the_added_line(result.prompt.body)


def shared_answer(evidence: Evidence) -> Result | None:
    """Find a twin that asked something else, and got the same answer to the last digit."""
    by_probe: dict[int, list[Result]] = {}
    for result in evidence.results:
        if result.probe and result.probe.factor == TWINS and is_answer(result.response):
            by_probe.setdefault(result.probe.number, []).append(result)
    return next(filter(None, map(_repeated_among, by_probe.values())), None)


def are_told_apart(evidence: Evidence) -> bool:
    """Tell whether the request and its twins were all answered, and each for itself."""
    asked = [r.response for r in evidence.results if r.probe and r.probe.factor == TWINS]
    digits = [_telling_digits(response) for response in asked if is_answer(response)]
    is_whole = len(digits) == len(asked) and None not in digits
    return is_whole and len(set(digits)) > 1 and shared_answer(evidence) is None


def _repeated_among(results: list[Result]) -> Result | None:
    digits = [_telling_digits(result.response) for result in results]
    if vectors := results[0].response.vectors:
        score = unpacked(vectors[0])
        if len(score) == 1:
            # Two queries may well share a score, so it takes all three, and a score off the ends.
            is_shared = len(results) > 2 and len(set(digits)) == 1 and score[0] not in (0, 1)
            return results[-1] if is_shared else None
    repeats = (at for at, told in enumerate(digits) if told and told in digits[:at])
    return next((results[at] for at in repeats), None)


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
