"""What kind of difference a shift is. Corruption is a grave word, so doubt counts against it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from askagain.analysis.forks import NEAR_TIE_NATS
from askagain.analysis.shifts import Shift
from askagain.engines.catalogue import engine_named
from askagain.engines.request_fields import PENALTIES
from askagain.schema.base import Json
from askagain.schema.findings import DifferenceKind
from askagain.schema.run import Run

WIDE_NATS = 1.5
_JITTERS_FOR_WIDE = 5
_MOST_ROUNDING_NATS = 1.0


@dataclass(frozen=True)
class Standard:
    """What this server and model do without any fault."""

    jitter: float
    loops_alone: bool

    def kind_of(self, shift: Shift, *, samples: bool, has_penalty: bool) -> DifferenceKind:
        if shift.leaked:
            return "leak"
        is_natural = self.loops_alone or (samples and shift.repetition == "loop")
        if shift.is_degenerate and not is_natural:
            return "corruption"
        is_small = 0 < shift.gap <= _MOST_ROUNDING_NATS
        if not shift.in_text:
            return "rounding" if is_small else "unknown"
        if samples:
            return "rounding" if is_small else "sampling"
        if shift.margin is None:
            return "unknown"
        jitter = max(self.jitter, min(shift.gap, _MOST_ROUNDING_NATS))
        if shift.margin <= max(NEAR_TIE_NATS, 2 * min(jitter, _MOST_ROUNDING_NATS)):
            return "rounding"
        # Logprobs are from before a penalty, so a near tie after one can look wide.
        is_wide = shift.margin > wide_margin(jitter) and not (shift.is_off_top and has_penalty)
        return "corruption" if is_wide else "unknown"


def wide_margin(jitter: float) -> float:
    return max(WIDE_NATS, _JITTERS_FOR_WIDE * jitter)


def jitter_of(shifts: Iterable[Shift]) -> float:
    """How far logprobs move where the text holds, but for the largest tenth."""
    gaps = sorted(shift.gap for shift in shifts if shift.gap and not shift.in_text)
    return gaps[len(gaps) * 9 // 10] if gaps else 0.0


def samples(parameters: Json) -> bool:
    temperature = parameters.get("temperature")
    return isinstance(temperature, int | float) and temperature > 0


def has_penalty(run: Run, parameters: Json) -> bool:
    engine = engine_named(run.server.engine)
    is_set = any(parameters.get(name) not in (None, off) for name, off in PENALTIES.items())
    return is_set or bool(engine and engine.penalises_by_default)


def overall(kinds: Iterable[DifferenceKind]) -> DifferenceKind | None:
    """One grave response is enough. Among the others, the commonest stands."""
    counts = Counter(kinds)
    grave: tuple[DifferenceKind, ...] = ("leak", "corruption")
    return next(
        (kind for kind in grave if counts[kind]), max(counts, key=counts.__getitem__, default=None)
    )
