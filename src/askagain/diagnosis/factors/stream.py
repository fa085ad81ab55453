"""Streaming: a streamed reply against a plain one."""

from askagain.diagnosis.factor import Factor
from askagain.diagnosis.factors.logprobs import LOGPROBS
from askagain.diagnosis.search import Facts
from askagain.diagnosis.state import DiagnosisState
from askagain.schema.batches import Setup


class Stream(Factor):
    code = "stream"
    title = "Streaming"
    phrase = "with streaming"
    advice = "Use one of streamed or plain requests throughout, and report it to the engine."
    is_repeated_by_n = True
    shows_only_in_text = True

    def add(self, setup: Setup, facts: Facts) -> Setup | None:
        if not facts.can_stream:
            return None
        # llama.cpp refuses to stream tool calls with logprobs.
        logprobs = False if facts.has_tools and not facts.streams else setup.logprobs
        return setup.but(stream=not facts.streams, logprobs=logprobs)

    def without(self, setup: Setup, facts: Facts) -> Setup:
        return setup.but(stream=None)

    def explained_by(self, facts: Facts) -> tuple[Factor, ...]:
        return (LOGPROBS,) if facts.has_tools else ()

    def condition(self, setup: Setup) -> str:
        return "when streamed" if setup.stream else "when not streamed"

    def labels(self, setup: Setup) -> tuple[str, str]:
        return ("plain", "stream") if setup.stream else ("stream", "plain")

    def is_always_on(self, state: DiagnosisState) -> bool:
        """Say so always, since a request that is streamed as written stays so throughout."""
        return True

    def why_not_tried(self, state: DiagnosisState) -> str | None:
        is_refused = not state.run.can_stream
        return "The server refuses to stream." if is_refused else None


STREAM = Stream()
