"""The two answers that show a difference to the eye."""

from collections.abc import Iterable

from askagain.diagnosis.findings.evidence import Result
from askagain.difference.alignment import generated_text
from askagain.schema.findings import Pair
from askagain.schema.formatting import clipped
from askagain.schema.text import shared_length

_LEAD_IN = 28
_EXCERPT = 200


def most_telling(results: Iterable[Result]) -> Result | None:
    """The most severe, then one with the user's own prompt, then the longest."""

    def rank(result: Result) -> tuple[int, bool, int]:
        return int(result.distance), not result.prompt.source, len(generated_text(result.response))

    return max((result for result in results if result.in_text), key=rank, default=None)


def pair_of(result: Result, labels: tuple[str, str]) -> Pair:
    assert result.usual and result.difference
    usual, odd, difference = (
        generated_text(result.usual),
        generated_text(result.response),
        result.difference,
    )
    start = max(shared_length([usual, odd]) - _LEAD_IN, 0)
    if start:
        # At a word, where the text has words.
        start = usual.find(" ", start, start + _LEAD_IN // 2) + 1 or start

    def excerpt(text: str) -> str:
        return clipped(("…" if start else "") + text[start:], _EXCERPT)

    return Pair(
        prompt=clipped(result.prompt.text, _EXCERPT),
        usual_label=labels[0],
        usual=excerpt(usual),
        odd_label=labels[1],
        odd=excerpt(odd),
        fork=difference.fork + 1
        if difference.fork is not None and difference.is_divergence_point_exact
        else None,
        margin=difference.margin,
        responses=(result.usual, result.response),
    )
