"""The events that a caller's listener receives while a run goes on."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from askagain.runner.cost import Cost
from askagain.schema.checks import HealthCheck
from askagain.schema.findings import Finding
from askagain.schema.run import Run


@dataclass(frozen=True)
class Planned:
    """The preflight has passed, or a later step has added the named arms or repeats them."""

    run: Run
    cost: Cost
    """The most that the run can cost, including the steps that may yet come."""
    new_arms: tuple[str, ...] = ()


@dataclass(frozen=True)
class Progress:
    """How far the run has come in the arm that is being sent."""

    arm: str
    done: int
    total: int
    in_flight: int
    disagreeing: int
    """The number of this arm's prompts whose answers have differed so far."""
    unscorable: int
    seconds_left: float | None
    """The time left for this arm, or in a diagnosis for the whole run. None if it is unknown."""
    waiting: float = 0
    """Seconds of a wait that the server has just asked for. In the preflight, `arm` is empty."""
    activity: str = ""
    """What a diagnosis is doing. Its counts are of the whole run, and `total` is an estimate."""
    tokens: int = 0
    """The tokens that the run has used so far, by the server's count."""


@dataclass(frozen=True)
class Checked:
    """A diagnosis has finished a check of whether the server works, and goes on."""

    check: HealthCheck


@dataclass(frozen=True)
class Confirmed:
    """A diagnosis has confirmed a cause, and goes on. The report has the last word on it."""

    finding: Finding


@dataclass(frozen=True)
class Estimated:
    """A diagnosis has timed the server and chosen how far to go.

    The totals include what has been spent, and hold if nothing worse than rounding turns up.
    """

    reach: str
    """Sentences on the server's speed, and on the lengths and the load that will be tried."""
    requests: int
    tokens: int
    seconds: float
    dollars: float | None = None


@dataclass(frozen=True)
class Learned:
    """A diagnosis has seen a difference, learned its size or cleared a length, and goes on."""

    title: str
    text: str
    is_a_bug: bool = False


@dataclass(frozen=True)
class Finished:
    """The run is sealed and written, complete or not."""

    run: Run
    path: Path | None


@dataclass(frozen=True)
class ProgramFailed:
    """A traced program crashed or called no model."""

    run: int
    """Which run of the program failed, counted from 1."""
    last_words: str
    """The last line of the program's standard error, which is not stored."""


@dataclass(frozen=True)
class Starting:
    """`tune` is starting the server. The event is repeated while the server loads."""

    number: int
    most: int
    """The maximum number of starts in all. It falls once the findings are known."""
    settings: str
    seconds: float | None = None
    """How long the server has been loading."""


News = Checked | Estimated | Confirmed | Learned
Event = Planned | Progress | News | Finished | ProgramFailed | Starting
Listener = Callable[[Event], None]


def ignore(_: Event) -> None:
    """Discard the event. This is the listener of a caller who gives none."""


@dataclass(frozen=True)
class Outlook:
    """Where a run of batches stands: what it is doing, and what it has to tell."""

    activity: str
    requests_left: int
    """An estimate of the requests still to be sent."""
    is_even: bool = True
    """Whether those are like the ones that were sent, so that the time left follows from them."""
    seconds_left: float | None = None
    """The experiment's own estimate, where they are not."""
    news: tuple[News, ...] = ()
    """All that there has been to tell so far, in order."""
