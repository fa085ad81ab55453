"""The runner's two interfaces: an experiment decides what to send, and a target answers.

A draft is a run that is planned but not begun. The preflight is the trial requests that learn what
the server accepts. An arm is one condition of sending.
"""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Literal

from pydantic_core import to_jsonable_python

from askagain.files.paths import shareable
from askagain.options import Settings
from askagain.outcomes.scoring import Scoring, scored
from askagain.runner.cost import Cost, cost_of
from askagain.runner.events import Listener, Outlook
from askagain.runner.order import Dispatch
from askagain.runner.recorder import Recorder
from askagain.runner.routing import in_dialect
from askagain.runner.settings import with_defaults
from askagain.schema.base import Json
from askagain.schema.plan import Arm, PromptSet, Spec, Step
from askagain.schema.response import Exchange, Response
from askagain.schema.run import Ending, Kind, Run, Status
from askagain.secrecy.plans import hidden_inputs
from askagain.secrecy.scrubber import Scrubber

Capability = Literal["providers", "cache_switch", "sampling", "tools"]


@dataclass(frozen=True)
class Done:
    """An experiment's decision that the run is complete."""

    reason: Ending


class Experiment(ABC):
    """Decides what a run sends, one step at a time."""

    kind: Kind
    needs: frozenset[Capability] = frozenset()
    """What the preflight must learn of the server."""
    as_written = False
    """Whether a body goes to the API that it only seems written for, and keeps its mistakes."""
    scoring: Scoring | None = None
    """The scoring that is applied to the responses when the run ends."""
    answers: Sequence[Response] = ()
    """Responses from elsewhere that the run begins with."""

    def __init__(self, prompts: PromptSet, given: Settings) -> None:
        """Take checked settings, and raise InputError for any that this experiment cannot use."""
        self.scrubber = Scrubber()
        self.prompts, self.given = hidden_inputs(prompts, given, self.scrubber)
        self.settings = with_defaults(self.given)
        self.default_max_tokens = prompts.max_tokens
        self.default_model: str | None = None
        """The model of a stored plan. It is used if none is asked for and the server has it."""

    def spec(self) -> Spec:
        """Return the settings and the prompts' origin, in the form that the run file stores."""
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
        """Return the most that the run can cost, including the steps that may yet come."""
        return cost_of(run)

    def trial_arms(self, run: Run) -> list[Arm]:
        """Return the arms that the preflight tries, once, on behalf of all the batches to come."""
        return []

    def opening_batches(self, run: Run) -> int:
        """Return how many of a search's first batches are sent before any trial request."""
        return 1

    def reads(self, exchange: Exchange) -> bool:
        """Tell whether `next` reads this result, which must then be kept in memory."""
        return True

    def is_an_extra(self, run: Run) -> bool:
        """Tell whether the latest step only adds to a run that is whole without it.

        If the token limit or a failing server stops such a step, the run is complete all the same.
        """
        return False

    def outlook(self) -> Outlook:
        """Return where a run of batches stands, as of the latest call of `next`."""
        return Outlook("", 1)

    def as_sent(self, step: Step, run: Run) -> Step:
        """Return the step with its prompts in the form of the run's API.

        A step of batches has them in that form already.
        """
        if step.is_in_batches:
            return step
        system, api = self.settings.get("system"), run.api or ""
        prompts = [in_dialect(prompt, api, system) for prompt in step.prompts]
        return step.model_copy(update={"prompts": prompts})

    def scored(self, run: Run) -> Run:
        """Return the run with its responses scored, if the experiment has a scoring."""
        return scored(run, self.scoring, self.scrubber) if self.scoring else run

    @abstractmethod
    def next(self, run: Run) -> Step | Done:
        """Decide what to send next. The decision depends on the run alone: no I/O, and no clock.

        The first step is asked for with a run that has no steps, before the server is known and
        again after. It must name the headline arm. Prompts are given in the neutral form, which is
        that of a chat request.
        """


@dataclass(frozen=True)
class Stop:
    """Why a run ends early."""

    status: Status
    detail: str


class Target(ABC):
    """Whatever answers a run's requests. Its methods are in the order in which a run calls them."""

    def describe(self, experiment: Experiment, draft: Run) -> None:
        """Record on the draft what is known without any contact. May raise InputError."""
        return

    @asynccontextmanager
    async def started(
        self, experiment: Experiment, draft: Run, listener: Listener
    ) -> AsyncIterator[None]:
        """Make contact, and record on the draft who answers. Release everything on leaving."""
        yield

    async def begin(self, experiment: Experiment, draft: Run) -> Run:
        """Return the new run, with the first step that suits this target."""
        return draft

    def reopen(self, earlier: Run) -> None:
        """Remove from an unfinished run whatever is to be done again.

        A resumed run calls this in place of `begin`.
        """
        return

    async def admit(self, run: Run, step: Step) -> None:
        """Get ready for a later step, which the run already has."""
        return

    @abstractmethod
    async def send(self, run: Run, dispatch: Dispatch, recorder: Recorder) -> Stop | None:
        """Send the dispatch's requests that have no result yet, and give each to the recorder.

        Return when all traffic has ended, with a `Stop` if the run cannot go on.
        """

    def finish(self, run: Run) -> Run:
        """Return the run to be written, given the one read from the journal with its status set."""
        return run
