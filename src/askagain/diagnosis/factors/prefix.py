"""A cached opening followed by a new question, as a shared system prompt gives."""

from askagain.diagnosis.factors.factor import Depth, Factor, Facts
from askagain.schema.batches import Setup

# Engines cache whole blocks, of 16 to 256 tokens. Doubling meets exactly one block of each size.
_OPENINGS: dict[Depth, tuple[int, ...]] = {
    "light": (128,),
    "deep": (256, 128, 64, 32, 16, 4),
    "thorough": (2048, 1024, 512, 256, 128, 64, 32, 16, 4),
}
_TRIES_OF_EACH: dict[Depth, int] = {"light": 1, "deep": 2, "thorough": 6}


class Prefix(Factor):
    code = "prefix"
    title = "Cached opening"
    phrase = "with a cached opening"
    advice = (
        "Begin each request with a few characters of its own, so that none shares an opening, or"
        " ask whoever runs the server to turn its prefix cache off."
    )

    def add(self, setup: Setup, facts: Facts) -> Setup | None:
        openings = tuple(words for words in _OPENINGS[facts.depth] if words <= facts.room)
        if not openings:
            return None
        return setup.but(cache="asis", before=("opening",), fresh=True, openings=openings)

    def without(self, setup: Setup, facts: Facts) -> Setup:
        return setup.but(before=())

    def explained_by(self, facts: Facts) -> tuple[str, ...]:
        return "cache", "previous"

    def responses(self, setup: Setup, facts: Facts) -> int:
        return len(setup.openings) * _TRIES_OF_EACH[facts.depth]

    def needs_cached_tokens(self) -> bool:
        return True

    def condition(self, setup: Setup) -> str:
        least, most = min(setup.openings), max(setup.openings)
        words = f"{least:,} to {most:,}" if least < most else f"{most:,}"
        return f"after a cached opening of {words} words"

    def labels(self, setup: Setup) -> tuple[str, str]:
        return "usual", "cached"
