"""The prompt cache: a whole hit against a fresh prefill."""

from collections.abc import Iterator

from askagain.factors.factor import Factor, Scene
from askagain.schema.volleys import Before, Setup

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

    def setups(self, scene: Scene) -> Iterator[Setup]:
        if not scene.can_bypass:
            # Only a prompt that the server has never seen is cold.
            yield scene.base.but(fresh=True, before=_others(scene))
            return
        warm = scene.base.but(cache="asis")
        yield warm
        if not scene.was_warm:
            words = _THOROUGH_OPENING if scene.depth == "thorough" else _OPENING
            yield warm.but(fresh=True, openings=(min(words, scene.room),))

    def add(self, setup: Setup, scene: Scene) -> Setup | None:
        return setup.but(cache="asis") if scene.can_bypass else None

    def without(self, setup: Setup, scene: Scene) -> Setup:
        if scene.can_bypass:
            return setup.but(cache="bypass")
        return setup.but(before=("itself", *setup.before))

    def needs_cached_tokens(self) -> bool:
        return True

    def condition(self, setup: Setup) -> str:
        return "when the prompt is cached"

    def labels(self, setup: Setup) -> tuple[str, str]:
        return ("cold", "warm") if "itself" in setup.before else ("warm", "cold")


def _others(scene: Scene) -> tuple[Before, ...]:
    """If the request before matters, cold and warm must both come after another."""
    return ("other",) if "previous" in scene.found else ()
