"""What a caller hears while a run goes on."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from askagain.runner.cost import Cost
from askagain.schema.findings import Finding
from askagain.schema.run import Run


@dataclass(frozen=True)
class Planned:
    """The preflight has passed, or a later step has added the named arms or repeats them."""

    run: Run
    cost: Cost
    """The most that the run can cost, with the steps that may yet come."""
    new_arms: tuple[str, ...] = ()


@dataclass(frozen=True)
class Progress:
    arm: str
    done: int
    total: int
    in_flight: int
    disagreeing: int
    """Prompts of this arm whose texts have differed so far."""
    unscorable: int
    seconds_left: float | None
    """For this arm."""
    waiting: float = 0
    """Seconds of a wait that the server has just asked for. In the preflight, `arm` is empty."""
    activity: str = ""
    """What a diagnosis is doing. Its counts are of the whole run, and `total` is an estimate."""
    may_end_sooner: bool = False
    """The estimates are for a diagnosis that finds no cause. One that does takes far less."""


@dataclass(frozen=True)
class Confirmed:
    """A diagnosis has confirmed a cause, and goes on. The report has the last word on it."""

    finding: Finding


@dataclass(frozen=True)
class Finished:
    """The run is sealed and written, complete or not."""

    run: Run
    path: Path | None


@dataclass(frozen=True)
class ProgramFailed:
    """A traced program crashed or called no model."""

    run: int
    """Counted from 1."""
    last_words: str
    """The last line of its standard error, which is not stored."""


@dataclass(frozen=True)
class Starting:
    """`tune` is starting the server. It is said again while the server loads."""

    number: int
    most: int
    """How many starts there may be in all. It falls once the findings are known."""
    settings: str
    seconds: float | None = None
    """For how long it has been loading."""


Event = Planned | Progress | Confirmed | Finished | ProgramFailed | Starting
Listener = Callable[[Event], None]


def ignore(_: Event) -> None:
    """The listener of a caller who gives none."""


@dataclass(frozen=True)
class Outlook:
    """Where a run of volleys stands."""

    activity: str
    requests_left: int
    """An estimate."""
    confirmed: tuple[Finding, ...] = ()
    may_end_sooner: bool = False
