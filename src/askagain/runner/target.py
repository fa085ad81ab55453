"""What the runner needs of whatever answers: an endpoint, a program or a function."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from askagain.runner.events import Listener
from askagain.runner.experiment import Experiment
from askagain.runner.order import Batch
from askagain.runner.recorder import Recorder
from askagain.schema.plan import Step
from askagain.schema.run import Run, Status


@dataclass(frozen=True)
class Stop:
    """Why a run ends early."""

    status: Status
    detail: str


class Target(ABC):
    """Its methods are in the order in which a run calls them."""

    def describe(self, experiment: Experiment, draft: Run) -> None:
        """Note on the draft what is known without any contact. Raises InputError."""
        return

    @asynccontextmanager
    async def started(
        self, experiment: Experiment, draft: Run, listener: Listener
    ) -> AsyncIterator[None]:
        """Make contact, and note on the draft who answers. Leaving it lets go of everything."""
        yield

    async def begin(self, experiment: Experiment, draft: Run) -> Run:
        """The new run, with the first step that suits this target."""
        return draft

    def reopen(self, earlier: Run) -> None:
        """In place of `begin`: take out of an unfinished run whatever is to be done again."""
        return

    async def admit(self, run: Run, step: Step) -> None:
        """Get ready for a later step, which the run already has."""
        return

    @abstractmethod
    async def send(self, run: Run, batch: Batch, recorder: Recorder) -> Stop | None:
        """Give the recorder each result that the batch lacks. Returns when all has ended."""

    def finish(self, run: Run) -> Run:
        """The run to be written, from its journal. Its status is set."""
        return run
