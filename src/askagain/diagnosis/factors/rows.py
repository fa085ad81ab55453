"""The other items of one request: a list of prompts or texts, or several choices."""

from collections.abc import Iterator

from askagain.diagnosis.factor import Factor
from askagain.diagnosis.search import Facts
from askagain.diagnosis.state import DiagnosisState, EnginePath
from askagain.schema.batches import Setup


class Rows(Factor):
    code = "rows"
    title = "Items in a list"
    phrase = "with the other items of their request"
    advice = "Send each item in a request of its own."
    engine_path = EnginePath.BATCH
    needs_text = False

    def add(self, setup: Setup, facts: Facts) -> Setup | None:
        # Choices that are sampled are meant to differ from each other.
        is_comparable = facts.rows == "list" or (facts.rows and facts.is_at_zero)
        return setup.but(rows=facts.rows) if is_comparable else None

    def without(self, setup: Setup, facts: Facts) -> Setup:
        return setup.but(rows=None)

    def responses(self, setup: Setup, facts: Facts) -> int:
        return facts.effort.lists

    def condition(self, setup: Setup) -> str:
        return "as one of several choices" if setup.rows == "choices" else "in a list"

    def labels(self, setup: Setup) -> tuple[str, str]:
        return "alone", "listed"

    def is_reported(self, state: DiagnosisState) -> bool:
        return state.is_of_vectors or any(prompt.rows for prompt in state.run.prompts)

    def limits(self, state: DiagnosisState) -> Iterator[str]:
        max_items = state.run.server.max_items
        if max_items and sum(not prompt.own for prompt in state.run.prompts) > max_items:
            yield f"lists of over {max_items:,} items, which the server refuses"


ROWS = Rows()
