"""Other requests in flight, with the same settings."""

from collections.abc import Iterator

from askagain.factors.factor import Depth, Factor, Scene
from askagain.schema.volleys import Setup

_RESPONSES: dict[Depth, int] = {"light": 12, "deep": 16, "thorough": 32}


class Load(Factor):
    code = "load"
    title = "Load"
    phrase = "with load"
    advice = (
        "Send fewer requests at once. Where others share the server, their traffic is beyond your"
        " reach: store the answers that must not change."
    )

    def setups(self, scene: Scene) -> Iterator[Setup]:
        for k in dict.fromkeys([scene.first_k, scene.top_k]):
            yield scene.base.but(k=k, company=("alike",))

    def add(self, setup: Setup, scene: Scene) -> Setup | None:
        if scene.is_serial:
            return None
        return setup.but(k=scene.top_k, company=setup.company or ("alike",))

    def without(self, setup: Setup, scene: Scene) -> Setup:
        return setup.but(in_turn=True) if _disturbs(scene) else setup.but(k=1, company=())

    def anchors(self, setup: Setup, scene: Scene) -> tuple[Setup, ...]:
        usual = super().anchors(setup, scene)
        return (*usual, setup.but(in_turn=True)) if _disturbs(scene) and not setup.fresh else usual

    def explained_by(self, scene: Scene) -> tuple[str, ...]:
        return ("previous", "cache") if scene.is_serial and not scene.can_bypass else ("previous",)

    def responses(self, setup: Setup, scene: Scene) -> int:
        return _RESPONSES[scene.depth]

    def smaller(self, setup: Setup, prompt_length: int) -> list[Setup]:
        return [setup.but(k=2**power) for power in range(1, (setup.k - 1).bit_length())]

    def condition(self, setup: Setup) -> str:
        return f"with {setup.k:,} requests at once"

    def labels(self, setup: Setup) -> tuple[str, str]:
        return "idle", "busy"


def _disturbs(scene: Scene) -> bool:
    """Whether the company would change an answer even one at a time, as by evicting its prompt."""
    evicts = "cache" in scene.found and not scene.can_bypass
    return evicts or scene.is_serial or "previous" in scene.found
