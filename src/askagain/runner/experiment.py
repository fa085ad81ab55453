"""The runner's two seams: an experiment decides what to send, and a target answers."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Literal

from pydantic_core import to_jsonable_python

from askagain.files.paths import shareable
from askagain.options import Settings
from askagain.outcomes.scoring import Scoring, scored
from askagain.runner.cost import Cost, highest_cost
from askagain.runner.events import Listener, Outlook
from askagain.runner.order import Dispatch
from askagain.runner.recorder import Recorder
from askagain.runner.routing import in_dialect
from askagain.runner.settings import with_defaults
from askagain.schema.base import Json
from askagain.schema.plan import Arm, PromptSet, Spec, Step
from askagain.schema.response import Response
from askagain.schema.run import Ending, Kind, Run, Status
from askagain.secrecy.plans import hidden_inputs
from askagain.secrecy.scrubber import Scrubber

Capability = Literal["cache_switch", "sampling", "tools"]


@dataclass(frozen=True)
class Done:
    """The run is complete."""

    reason: Ending


class Experiment(ABC):
    kind: Kind
    needs: frozenset[Capability] = frozenset()
    """What the preflight must learn of the server."""
    is_adaptive = True
    """`next` reads the responses, so they are kept in memory."""
    as_written = False
    """A body goes to its own route even where that is only likely, and keeps its mistakes."""
    scoring: Scoring | None = None
    """Applied when the run ends."""
    answers: Sequence[Response] = ()
    """Those that the run begins with, from elsewhere."""

    def __init__(self, prompts: PromptSet, given: Settings) -> None:
        """`given` has been checked. Raises InputError for what this experiment cannot take."""
        self.scrubber = Scrubber()
        self.prompts, self.given = hidden_inputs(prompts, given, self.scrubber)
        self.settings = with_defaults(self.given)
        self.default_max_tokens = prompts.max_tokens
        self.usual_model: str | None = None
        """That of a stored plan. It is taken if none is asked for and the server has it."""

    def spec(self) -> Spec:
        settings: Json = dict(self.given)
        if "grader" in self.given:
            grader = self.given["grader"]
            settings["grader"] = None if callable(grader) else shareable(grader)
        if "system_file" in self.given:
            settings["system_file"] = shareable(self.given["system_file"])
            del settings["system"]
        return Spec(settings=to_jsonable_python(settings), prompts=self.prompts.origin)

    def annotate(self, draft: Run) -> None:
        """Store on the draft whatever else the plan depends on."""
        return

    def ceiling(self, run: Run) -> Cost:
        """The most that the run can cost, with the steps that may yet come."""
        return highest_cost([run])

    def trial_arms(self, run: Run) -> list[Arm]:
        """For volleys: the kinds of request that the preflight tries, once, for all to come."""
        return []

    def opening_batches(self, run: Run) -> int:
        """Of a search: how many of its first volleys go before any trial request."""
        return 1

    def outlook(self) -> Outlook:
        """For volleys: as of the latest `next`."""
        return Outlook("", 1)

    def as_sent(self, step: Step, run: Run) -> Step:
        """The step with its prompts as the run's API takes them. A step of volleys has them so."""
        if step.is_in_batches:
            return step
        system, api = self.settings.get("system"), run.api or ""
        prompts = [in_dialect(prompt, api, system) for prompt in step.prompts]
        return step.model_copy(update={"prompts": prompts})

    def scored(self, run: Run) -> Run:
        return scored(run, self.scoring, self.scrubber) if self.scoring else run

    @abstractmethod
    def next(self, run: Run) -> Step | Done:
        """What to send, given the run so far. It depends on the run alone: no I/O, and no clock.

        The first step is asked for with a run that has no steps, before the server is known and
        again after. It must name the headline arm. Prompts are given in the neutral form.
        """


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
    async def send(self, run: Run, dispatch: Dispatch, recorder: Recorder) -> Stop | None:
        """Give the recorder each result that the dispatch lacks. Returns when all has ended."""

    def finish(self, run: Run) -> Run:
        """The run to be written, from its journal. Its status is set."""
        return run
