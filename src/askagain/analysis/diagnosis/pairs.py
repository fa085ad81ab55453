"""The two answers that show a difference to the eye."""

from collections.abc import Iterable

from askagain.analysis.diagnosis.ledger import Shot
from askagain.difference.measuring import said_by
from askagain.schema.findings import Pair
from askagain.schema.formatting import clipped
from askagain.schema.sequences import shared_length

_LEAD_IN = 28
_EXCERPT = 200


def most_telling(shots: Iterable[Shot]) -> Shot | None:
    """The gravest, then one with the user's own prompt, then the longest."""

    def rank(shot: Shot) -> tuple[int, bool, int]:
        return int(shot.distance), not shot.prompt.source, len(said_by(shot.response))

    return max((shot for shot in shots if shot.in_text), key=rank, default=None)


def pair_of(shot: Shot, labels: tuple[str, str]) -> Pair:
    assert shot.anchor and shot.shift
    usual, odd, shift = said_by(shot.anchor), said_by(shot.response), shot.shift
    start = max(shared_length([usual, odd]) - _LEAD_IN, 0)
    if start:
        # At a word, where the text has words.
        start = usual.find(" ", start, start + _LEAD_IN // 2) + 1 or start

    def excerpt(text: str) -> str:
        return clipped(("…" if start else "") + text[start:], _EXCERPT)

    return Pair(
        prompt=clipped(shot.prompt.text, _EXCERPT),
        usual_label=labels[0],
        usual=excerpt(usual),
        odd_label=labels[1],
        odd=excerpt(odd),
        fork=shift.fork + 1 if shift.fork is not None and shift.is_fork_exact else None,
        margin=shift.margin,
        responses=(shot.anchor, shot.response),
    )
