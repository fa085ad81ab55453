"""Other requests in flight that are unlike the measured one."""

from askagain.factors.factor import Depth, Factor, Scene
from askagain.schema.formatting import listed
from askagain.schema.run import Run
from askagain.schema.volleys import Company, Setup

KINDS: dict[Company, str] = {
    "sampling": "other sampling values",
    "unseeded": "no seed",
    "schema": "a JSON schema",
    "long": "a long prompt",
    "cancelled": "a cancelled answer",
    "own": "your other prompts",
}
_LONG_WORDS: dict[Depth, int] = {"light": 150, "deep": 1500, "thorough": 4000}
_RESPONSES: dict[Depth, int] = {"light": 2, "deep": 12, "thorough": 36}


class Neighbours(Factor):
    code = "neighbours"
    title = "Neighbours"
    phrase = "with the requests beside them"
    advice = "Keep such requests apart from the others: send them at another time, or elsewhere."
    is_graded = False

    def add(self, setup: Setup, scene: Scene) -> Setup | None:
        if scene.is_serial:
            return None
        is_lacking = {"own": scene.prompts < 2, "cancelled": "stream" not in scene.can_vary}
        return setup.but(
            k=max(setup.k, scene.first_k),
            company=tuple(kind for kind in KINDS if not is_lacking.get(kind)),
            long_words=min(_LONG_WORDS[scene.depth], scene.room),
        )

    def without(self, setup: Setup, scene: Scene) -> Setup:
        return setup.but(company=("alike",), long_words=0)

    def explained_by(self, scene: Scene) -> tuple[str, ...]:
        return ("load", "previous") if scene.can_bypass else ("load", "previous", "cache")

    def responses(self, setup: Setup, scene: Scene) -> int:
        """With few slots, the kinds take turns."""
        return _RESPONSES[scene.depth] * -(-len(setup.company) // max(setup.k - 1, 1))

    def smaller(self, setup: Setup, prompt_length: int) -> list[Setup]:
        return [setup.but(company=(kind,)) for kind in setup.company if len(setup.company) > 1]

    def condition(self, setup: Setup) -> str:
        if setup.company == ("own",):
            return "beside your other prompts"
        return f"beside requests with {listed([KINDS.get(each, each) for each in setup.company])}"

    def labels(self, setup: Setup) -> tuple[str, str]:
        return "alone", "beside"

    def why_untried(self, run: Run) -> str | None:
        if run.ending == "budget" or run.status != "complete":
            return None
        return "The server worked on one request at a time, so none had a neighbour."
