"""The prompt cache: a whole hit against a fresh prefill."""

from collections.abc import Iterator

from askagain.diagnosis.factors.factor import Factor, Facts
from askagain.schema.batches import Before, Setup

# Longer than a cache block of vLLM on a CPU, and then than one of its hybrid models.
_OPENING = 200
_THOROUGH_OPENING = 2400


class Cache(Factor):
    code = "cache"
    title = "Prompt cache"
    phrase = "with the prompt cache"
    advice = (
        "Send each request twice and keep the second answer, so that all are warm, or ask whoever"
        " runs the server to turn its prompt cache off."
    )

    needs_text = False

    def setups(self, facts: Facts) -> Iterator[Setup]:
        if not facts.can_bypass:
            # Only a prompt that the server has never seen is cold.
            yield facts.base.but(fresh=True, before=_others(facts))
            return
        warm = facts.base.but(cache="asis")
        yield warm
        if not facts.was_warm and facts.generates:
            words = _THOROUGH_OPENING if facts.depth == "thorough" else _OPENING
            yield warm.but(fresh=True, openings=(min(words, facts.room),))

    def add(self, setup: Setup, facts: Facts) -> Setup | None:
        return setup.but(cache="asis") if facts.can_bypass else None

    def without(self, setup: Setup, facts: Facts) -> Setup:
        if facts.can_bypass:
            return setup.but(cache="bypass")
        return setup.but(before=("itself", *setup.before))

    def needs_cached_tokens(self) -> bool:
        return True

    def condition(self, setup: Setup) -> str:
        return "when the prompt is cached"

    def labels(self, setup: Setup) -> tuple[str, str]:
        return ("cold", "warm") if "itself" in setup.before else ("warm", "cold")


def _others(facts: Facts) -> tuple[Before, ...]:
    """If the request before matters, cold and warm must both come after another."""
    return ("other",) if "previous" in facts.found else ()
