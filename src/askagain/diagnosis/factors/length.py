"""The length of the prompt. Each try has a fresh prompt, so that one fragile text cannot decide."""

from collections.abc import Iterator

from askagain.diagnosis.factors.factor import Depth, Factor, Facts
from askagain.schema.batches import Setup

_OPENINGS: dict[Depth, tuple[int, ...]] = {
    "light": (250,),
    "deep": (1000,),
    "thorough": (1000, 2500, 5000, 10_000),
}
_PAIRS: dict[Depth, int] = {"light": 1, "deep": 3, "thorough": 6}
_SHORT = 200
_LONG = 1000
_STEPS = 32
_BRIEF = 2


class Length(Factor):
    code = "length"
    title = "Prompt length"
    phrase = "in long prompts"
    advice = "Keep prompts under that length where the answer must repeat."

    def setups(self, facts: Facts) -> Iterator[Setup]:
        for words in dict.fromkeys(min(each, facts.room) for each in _OPENINGS[facts.depth]):
            # Less than that would add little to what the prompt itself has tried.
            if 4 * words > facts.prompt_length:
                # Rereading looks further into an answer to a long prompt.
                is_brief = facts.depth == "light" and facts.base.logprobs and facts.base.cap
                cap = min(facts.base.cap or _BRIEF, _BRIEF) if is_brief else facts.base.cap
                yield facts.calm.but(fresh=True, openings=(words,), cap=cap)

    def without(self, setup: Setup, facts: Facts) -> Setup:
        return setup.but(openings=())

    def usuals(self, setup: Setup, facts: Facts) -> tuple[Setup, ...]:
        return ()

    def responses(self, setup: Setup, facts: Facts) -> int:
        return _PAIRS[facts.depth]

    def steadier(self, facts: Facts, *, in_text: bool) -> Iterator[tuple[Setup, Setup]]:
        if facts.prompt_length > _LONG and not facts.base.kept:
            whole = facts.calm.but(fresh=True)
            yield whole, whole.but(kept=_SHORT)

    def smaller(self, setup: Setup, prompt_length: int) -> list[Setup]:
        shares = [step / _STEPS for step in range(1, _STEPS)]
        if setup.openings:
            return [setup.but(openings=(max(round(setup.openings[0] * s), 1),)) for s in shares]
        return [setup.but(kept=max(round(prompt_length * share), 1)) for share in shares]

    def condition(self, setup: Setup) -> str:
        return "in a long prompt"
