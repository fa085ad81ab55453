"""A partial hit in the prefix cache, such as a shared system prompt before a new question."""

from askagain.diagnosis.factor import Factor
from askagain.diagnosis.factors.cache import CACHE
from askagain.diagnosis.factors.previous import PREVIOUS
from askagain.diagnosis.search import Facts
from askagain.diagnosis.state import EnginePath
from askagain.schema.batches import Setup


class Prefix(Factor):
    code = "prefix"
    title = "Cached prefix"
    phrase = "with a cached prefix"
    advice = (
        "Begin each request with a few characters of its own, so that none shares a prefix, or"
        " ask whoever runs the server to turn its prefix cache off."
    )
    engine_path = EnginePath.CACHE
    needs_cached_tokens = True
    waits_for_long_inputs = True

    def add(self, setup: Setup, facts: Facts) -> Setup | None:
        openings = tuple(words for words in facts.effort.prefix_words if words <= facts.room)
        if not openings:
            return None
        return setup.but(cache="asis", before=("opening",), fresh=True, openings=openings)

    def without(self, setup: Setup, facts: Facts) -> Setup:
        return setup.but(before=())

    def explained_by(self, facts: Facts) -> tuple[Factor, ...]:
        return CACHE, PREVIOUS

    def responses(self, setup: Setup, facts: Facts) -> int:
        return len(setup.openings) * facts.effort.tries_of_a_prefix

    def condition(self, setup: Setup) -> str:
        shortest, longest = min(setup.openings), max(setup.openings)
        words = f"{shortest:,} to {longest:,}" if shortest < longest else f"{longest:,}"
        return f"after a cached prefix of {words} words"

    def labels(self, setup: Setup) -> tuple[str, str]:
        return "usual", "cached"

    @property
    def advice_code(self) -> str:
        return CACHE.code


PREFIX = Prefix()
