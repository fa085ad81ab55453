"""A streamed reply against a plain one."""

from askagain.diagnosis.factors.factor import Factor, Facts
from askagain.schema.batches import Setup
from askagain.schema.run import Run


class Stream(Factor):
    code = "stream"
    title = "Streaming"
    phrase = "with streaming"
    advice = "Use one of streamed or plain requests throughout, and report it to the engine."

    def add(self, setup: Setup, facts: Facts) -> Setup | None:
        if "stream" not in facts.can_vary:
            return None
        # llama.cpp refuses to stream tool calls with logprobs.
        logprobs = False if facts.has_tools and not facts.streams else setup.logprobs
        return setup.but(stream=not facts.streams, logprobs=logprobs)

    def without(self, setup: Setup, facts: Facts) -> Setup:
        return setup.but(stream=None)

    def explained_by(self, facts: Facts) -> tuple[str, ...]:
        return ("logprobs",) if facts.has_tools else ()

    def condition(self, setup: Setup) -> str:
        return "when streamed" if setup.stream else "when not streamed"

    def labels(self, setup: Setup) -> tuple[str, str]:
        return ("plain", "stream") if setup.stream else ("stream", "plain")

    def why_untried(self, run: Run) -> str | None:
        is_refused = any(change.field == "stream" for change in run.preflight)
        return "The server refuses to stream." if is_refused else None
