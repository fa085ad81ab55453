"""Do one thing N times, K at once: the experiment and the base target of `trace` and `repeat`."""

import asyncio
from abc import abstractmethod
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from askagain.options import Settings
from askagain.runner.cost import Cost
from askagain.runner.events import Listener
from askagain.runner.experiment import Done, Experiment, Target
from askagain.runner.order import Dispatch, Turn
from askagain.runner.recorder import Recorder
from askagain.schema.plan import Arm, Prompt, PromptSet, Step
from askagain.schema.response import Exchange, Response
from askagain.schema.run import Kind, Run


class Repeats(Experiment):
    """An experiment of N repeats. Its one prompt is empty: the target sends its own requests."""

    def __init__(
        self, kind: Kind, name: str, prompt_id: str, n: int, k: int, given: Settings
    ) -> None:
        prompt = Prompt(id=prompt_id, family=prompt_id, body={})
        super().__init__(PromptSet(name=name, prompts=[prompt]), given)
        self.kind = kind
        self._arm = Arm(name="main", role="main", n=n, k=min(k, n), prompts=[prompt_id])

    def reads(self, exchange: Exchange) -> bool:
        return False

    def next(self, run: Run) -> Step | Done:
        """Plan all the repeats as one step, and stop after it."""
        if run.steps:
            return Done("planned")
        return Step(prompts=self.prompts.prompts, arms=[self._arm], headline_arm=self._arm.name)

    def as_sent(self, step: Step, run: Run) -> Step:
        """Return the step unchanged, since it has no request to adapt."""
        return step

    def ceiling(self, run: Run) -> Cost:
        """Count one request for each repeat. What the user's code will spend is unknown."""
        return Cost(requests=self._arm.n, input_tokens=0, output_tokens=None, filler_tokens=0)


class RepeatedTarget(Target):
    """A target that runs the user's code. Its failures are results, so none is tried again."""

    @abstractmethod
    async def once(self, repeat: int, recorder: Recorder) -> Response:
        """Run one repeat, and return a response with no secrets and `time.monotonic()` times."""

    @asynccontextmanager
    async def started(
        self, experiment: Experiment, draft: Run, listener: Listener
    ) -> AsyncIterator[None]:
        """Keep the scrubber and the listener, and learn the environment's secrets."""
        self.scrubber, self.listener = experiment.scrubber, listener
        self.scrubber.learn_environment()
        yield

    async def send(self, run: Run, dispatch: Dispatch, recorder: Recorder) -> None:
        """Run the repeats that are still missing, K at once, and record each response."""
        assert isinstance(dispatch, Turn)
        ((prompt_id, wanted),) = recorder.begin_turn(dispatch, dispatch.arm.prompts or []).items()
        repeats, left = iter(wanted), len(wanted)

        async def work() -> None:
            nonlocal left
            for repeat in repeats:
                response = await self.once(repeat, recorder)
                response.prompt_id, response.repeat = prompt_id, repeat
                recorder.response(response)
                left -= 1
                recorder.report(left, 0)

        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(dispatch.arm.k or 1):
                    group.create_task(work())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    def finish(self, run: Run) -> Run:
        """Scrub the whole run again, and sort its responses.

        A secret that a later repeat gave away may be in an earlier one too.
        """
        self.scrubber.value([*run.prompts, *run.responses, run.trace])
        run.responses.sort(key=lambda response: response.repeat)
        return run
