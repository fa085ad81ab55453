"""The length of the prompt. Each try has a fresh prompt, so that one fragile text cannot decide."""

from collections.abc import Iterator

from askagain.factors.factor import Depth, Factor, Scene
from askagain.schema.volleys import Setup

_OPENINGS: dict[Depth, tuple[int, ...]] = {
    "light": (300,),
    "deep": (1000,),
    "thorough": (1000, 2500, 5000, 10_000),
}
_PAIRS: dict[Depth, int] = {"light": 1, "deep": 3, "thorough": 6}
_SHORT = 200
_LONG = 1000
_STEPS = 32


class Length(Factor):
    code = "length"
    title = "Prompt length"
    phrase = "in long prompts"
    advice = "Keep prompts under that length where the answer must repeat."

    def setups(self, scene: Scene) -> Iterator[Setup]:
        for words in dict.fromkeys(min(each, scene.room) for each in _OPENINGS[scene.depth]):
            # Less than that would add little to what the prompt itself has tried.
            if 4 * words > scene.prompt_length:
                yield scene.calm.but(fresh=True, openings=(words,))

    def without(self, setup: Setup, scene: Scene) -> Setup:
        return setup.but(openings=())

    def anchors(self, setup: Setup, scene: Scene) -> tuple[Setup, ...]:
        return ()

    def responses(self, setup: Setup, scene: Scene) -> int:
        return _PAIRS[scene.depth]

    def steadier(self, scene: Scene, *, in_text: bool) -> Iterator[tuple[Setup, Setup]]:
        if scene.prompt_length > _LONG and not scene.base.kept:
            whole = scene.calm.but(fresh=True)
            yield whole, whole.but(kept=_SHORT)

    def smaller(self, setup: Setup, prompt_length: int) -> list[Setup]:
        shares = [step / _STEPS for step in range(1, _STEPS)]
        if setup.openings:
            return [setup.but(openings=(max(round(setup.openings[0] * s), 1),)) for s in shares]
        return [setup.but(kept=max(round(prompt_length * share), 1)) for share in shares]

    def condition(self, setup: Setup) -> str:
        return "in a long prompt"
