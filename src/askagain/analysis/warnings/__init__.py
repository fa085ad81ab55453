"""The ways in which a figure could mislead. Each warning has a code, its evidence and a remedy."""

from typing import NamedTuple

Seen = tuple[str, str] | None
"""What a check of one arm found: the evidence, as a clause, and the remedy."""


class Sighting(NamedTuple):
    """What a check of a whole run found: the evidence and the remedy, as sentences."""

    evidence: str
    remedy: str
    arms: tuple[str, ...] = ()
    summary: str = ""
