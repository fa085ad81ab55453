"""The other items of one request: a list of prompts or texts, or several choices."""

from askagain.diagnosis.factors.factor import Depth, Factor, Facts
from askagain.schema.batches import Setup

_LISTS: dict[Depth, int] = {"light": 1, "deep": 3, "thorough": 8}


class Rows(Factor):
    code = "rows"
    title = "Items in a list"
    phrase = "with the other items of their request"
    advice = "Send each item in a request of its own."
    needs_text = False

    def add(self, setup: Setup, facts: Facts) -> Setup | None:
        # Choices that are sampled are meant to differ from each other.
        is_comparable = facts.rows == "list" or (facts.rows and facts.is_at_zero)
        return setup.but(rows=facts.rows) if is_comparable else None

    def without(self, setup: Setup, facts: Facts) -> Setup:
        return setup.but(rows=None)

    def responses(self, setup: Setup, facts: Facts) -> int:
        """Each stands for its whole list."""
        return _LISTS[facts.depth]

    def condition(self, setup: Setup) -> str:
        return "as one of several choices" if setup.rows == "choices" else "in a list"

    def labels(self, setup: Setup) -> tuple[str, str]:
        return "alone", "listed"
