"""What the runner needs to know of an experiment."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal

from pydantic_core import to_jsonable_python

from askagain.files.paths import shareable
from askagain.measuring.settings import with_defaults
from askagain.options import Settings
from askagain.outcomes.scoring import Scoring
from askagain.schema.base import Json
from askagain.schema.plan import PromptSet, Spec, Step
from askagain.schema.run import Ending, Kind, Run

Capability = Literal["cache_switch", "sampling"]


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
    prefers_own_route = False
    """A body that is only likely to be for another API than chat goes there too."""
    scoring: Scoring | None = None
    """Applied when the run ends."""

    def __init__(self, prompts: PromptSet, given: Settings) -> None:
        """`given` has been checked. Raises InputError for what this experiment cannot take."""
        self.prompts, self.given = prompts, given
        self.settings = with_defaults(given)
        self.default_max_tokens = prompts.max_tokens

    def spec(self) -> Spec:
        settings: Json = dict(self.given)
        if "grader" in self.given:
            settings["grader"] = shareable(self.given["grader"])
        if "system_file" in self.given:
            settings["system_file"] = shareable(self.given["system_file"])
            del settings["system"]
        return Spec(settings=to_jsonable_python(settings), prompts=self.prompts.origin)

    def worst_cases(self, run: Run) -> list[Run]:
        """The plans that the run could at most grow into. They bound its cost."""
        return [run]

    @abstractmethod
    def next(self, run: Run) -> Step | Done:
        """What to send, given the run so far. Pure: no I/O, no clock and no state of its own.

        The first step is asked for with a run that has no steps, before the server is known and
        again after. It must name the headline arm. Prompts are given in the neutral form.
        """
