"""The request samples, and no seed holds it."""

from collections.abc import Iterator

from askagain.diagnosis.factors.factor import Factor, Facts
from askagain.schema.batches import Setup
from askagain.schema.run import Run

_NEARLY_ZERO = ("temperature", 0.000001)


class Sampling(Factor):
    code = "sampling"
    title = "Sampling"
    phrase = "because the request samples"
    advice = "Send temperature 0, or a seed if you mean to sample."

    def steadier(self, facts: Facts, *, in_text: bool) -> Iterator[tuple[Setup, Setup]]:
        if not in_text or "temperature" not in facts.can_vary or "sampling" in facts.found:
            return
        # Some servers take a 0 for a temperature that was not set.
        ways: list[tuple[tuple[str, float], ...]] = (
            [] if facts.is_at_zero else [(("temperature", 0),)]
        )
        ways.append((_NEARLY_ZERO,))
        ways += [(_NEARLY_ZERO, (name, 1)) for name in ("seed", "top_k") if name in facts.can_vary]
        for way in ways:
            yield facts.base, facts.base.but(sampling=way)

    def condition(self, setup: Setup) -> str:
        return "from one try to the next, since the server samples"

    def why_untried(self, run: Run) -> str | None:
        is_refused = "temperature" in run.server.refuses
        return "The server will not vary the temperature." if is_refused else None
