"""Other requests in flight, with the same settings."""

from collections.abc import Iterator

from askagain.diagnosis.factors.factor import Depth, Factor, Facts
from askagain.schema.batches import Setup
from askagain.schema.run import Run

_RESPONSES: dict[Depth, int] = {"light": 12, "deep": 16, "thorough": 32}
_TOKENS_HELD: dict[Depth, tuple[int, ...]] = {
    "light": (),
    "deep": (8000,),
    "thorough": (8000, 64_000, 256_000),
}


class Load(Factor):
    code = "load"
    title = "Load"
    phrase = "with load"
    advice = (
        "Send fewer requests at once. Where others share the server, their traffic is beyond your"
        " reach: store the answers that must not change."
    )

    needs_text = False

    def setups(self, facts: Facts) -> Iterator[Setup]:
        if not facts.has_load:
            return
        for k in dict.fromkeys([facts.first_k, facts.top_k]):
            yield facts.base.but(k=k, company=("alike",))
        # An engine sets requests aside when the tokens that they hold outgrow its memory.
        for tokens in _TOKENS_HELD[facts.depth] if facts.preempts and facts.generates else ():
            words = min(2 * tokens // facts.top_k, facts.room)
            yield facts.base.but(k=facts.top_k, company=("holding",), long_words=words)

    def add(self, setup: Setup, facts: Facts) -> Setup | None:
        if not facts.has_load:
            return None
        return setup.but(k=facts.top_k, company=setup.company or ("alike",))

    def without(self, setup: Setup, facts: Facts) -> Setup:
        return (
            setup.but(in_turn=True)
            if _disturbs(facts)
            else setup.but(k=1, company=(), long_words=0)
        )

    def usuals(self, setup: Setup, facts: Facts) -> tuple[Setup, ...]:
        usual = super().usuals(setup, facts)
        return (*usual, setup.but(in_turn=True)) if _disturbs(facts) and not setup.fresh else usual

    def explained_by(self, facts: Facts) -> tuple[str, ...]:
        return ("previous", "cache") if facts.is_serial and not facts.can_bypass else ("previous",)

    def responses(self, setup: Setup, facts: Facts) -> int:
        return _RESPONSES["light" if setup.long_words else facts.depth]

    def smaller(self, setup: Setup, prompt_length: int) -> list[Setup]:
        return [setup.but(k=2**power) for power in range(1, (setup.k - 1).bit_length())]

    def condition(self, setup: Setup) -> str:
        held = f", half of them of {setup.long_words:,} words" if "holding" in setup.company else ""
        return f"with {setup.k:,} requests at once{held}"

    def why_untried(self, run: Run) -> str | None:
        if run.server.slots == 1:
            return "The server works on one request at a time, so it never meets any load."
        return (
            "With --k 1 there is no load."
            if run.spec and run.spec.settings.get("k") in (1, [1])
            else None
        )

    def labels(self, setup: Setup) -> tuple[str, str]:
        return "idle", "busy"


def _disturbs(facts: Facts) -> bool:
    """Whether the company would change an answer even one at a time, as by evicting its prompt."""
    evicts = "cache" in facts.found and not facts.can_bypass
    return evicts or facts.is_serial or "previous" in facts.found
