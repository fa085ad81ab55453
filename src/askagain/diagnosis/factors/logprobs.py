"""Asking for logprobs, which can send a request down another path in the engine."""

from collections.abc import Iterator

from askagain.diagnosis.factor import Factor
from askagain.diagnosis.search import Facts
from askagain.diagnosis.state import DiagnosisState
from askagain.schema.batches import Setup


class Logprobs(Factor):
    code = "logprobs"
    title = "Logprobs"
    phrase = "with asking for logprobs"
    advice = "Compare only answers that were asked for alike, with logprobs or without."
    shows_only_in_text = True

    def add(self, setup: Setup, facts: Facts) -> Setup | None:
        return setup.but(logprobs=False) if facts.reference.logprobs else None

    def without(self, setup: Setup, facts: Facts) -> Setup:
        return setup.but(logprobs=True)

    def steadier(self, facts: Facts, *, in_text: bool) -> Iterator[tuple[Setup, Setup]]:
        if in_text and facts.reference.logprobs:
            yield facts.reference, facts.reference.but(logprobs=False)

    def condition(self, setup: Setup) -> str:
        return "when logprobs are asked for" if setup.logprobs else "when logprobs are left out"

    def labels(self, setup: Setup) -> tuple[str, str]:
        return ("off", "on") if setup.logprobs else ("on", "off")

    def why_not_tried(self, state: DiagnosisState) -> str | None:
        has_logprobs = state.run.server.logprobs
        return None if has_logprobs else "Logprobs were turned off, or the server gave none."


LOGPROBS = Logprobs()
