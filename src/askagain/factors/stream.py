"""A streamed reply against a plain one."""

from askagain.factors.factor import Factor, Scene
from askagain.schema.run import Run
from askagain.schema.volleys import Setup


class Stream(Factor):
    code = "stream"
    title = "Streaming"
    phrase = "with streaming"
    advice = "Use one of streamed or plain requests throughout, and report it to the engine."

    def add(self, setup: Setup, scene: Scene) -> Setup | None:
        if "stream" not in scene.can_vary:
            return None
        # llama.cpp refuses to stream tool calls with logprobs.
        logprobs = False if scene.has_tools and not scene.streams else setup.logprobs
        return setup.but(stream=not scene.streams, logprobs=logprobs)

    def without(self, setup: Setup, scene: Scene) -> Setup:
        return setup.but(stream=None)

    def explained_by(self, scene: Scene) -> tuple[str, ...]:
        return ("logprobs",) if scene.has_tools else ()

    def condition(self, setup: Setup) -> str:
        return "when streamed" if setup.stream else "when not streamed"

    def labels(self, setup: Setup) -> tuple[str, str]:
        return ("plain", "stream") if setup.stream else ("stream", "plain")

    def why_untried(self, run: Run) -> str | None:
        is_refused = any(change.field == "stream" for change in run.preflight)
        return "The server refuses to stream." if is_refused else None
