"""Other requests in flight that are unlike the measured one."""

from askagain.diagnosis.factors.factor import Depth, Factor, Facts
from askagain.schema.batches import BackgroundKind, Setup
from askagain.schema.formatting import listed
from askagain.schema.run import Run

KINDS: dict[BackgroundKind, str] = {
    "sampling": "other sampling values",
    "unseeded": "no seed",
    "schema": "a JSON schema",
    "long": "a long prompt",
    "cancelled": "a cancelled answer",
    "own": "your other prompts",
    "twin": "the same prompt and none of its own settings",
}
_LONG_WORDS: dict[Depth, int] = {"light": 100, "deep": 1500, "thorough": 4000}
_RESPONSES: dict[Depth, int] = {"light": 2, "deep": 12, "thorough": 36}


class Neighbours(Factor):
    code = "neighbours"
    title = "Neighbours"
    phrase = "with the requests beside them"
    advice = "Keep such requests apart from the others: send them at another time, or elsewhere."
    is_graded = False

    def add(self, setup: Setup, facts: Facts) -> Setup | None:
        if not facts.has_load:
            return None
        is_lacking = {
            "own": facts.prompts < 2,
            "cancelled": "stream" not in facts.can_vary,
            "twin": not facts.has_extra_fields,
        }
        return setup.but(
            k=max(setup.k, facts.first_k),
            company=tuple(kind for kind in KINDS if not is_lacking.get(kind)),
            long_words=min(_LONG_WORDS[facts.depth], facts.room),
        )

    def without(self, setup: Setup, facts: Facts) -> Setup:
        return setup.but(company=("alike",), long_words=0)

    def explained_by(self, facts: Facts) -> tuple[str, ...]:
        return ("load", "previous") if facts.can_bypass else ("load", "previous", "cache")

    def responses(self, setup: Setup, facts: Facts) -> int:
        """With few slots, the kinds take turns."""
        return _RESPONSES[facts.depth] * -(-len(setup.company) // max(setup.k - 1, 1))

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
