"""The list of every factor and detector. A new one is a file of its own and an entry here."""

from askagain.diagnosis.detector import Detector
from askagain.diagnosis.detectors.alone import ALONE
from askagain.diagnosis.detectors.backends import BACKENDS
from askagain.diagnosis.detectors.first import FIRST
from askagain.diagnosis.detectors.generation import GENERATION
from askagain.diagnosis.detectors.lasting import LASTING
from askagain.diagnosis.detectors.queued import QUEUED
from askagain.diagnosis.detectors.replayed import REPLAYED
from askagain.diagnosis.detectors.restart import RESTART
from askagain.diagnosis.detectors.sampler import SEED_IGNORED, TEMPERATURE_IGNORED
from askagain.diagnosis.evidence import Evidence
from askagain.diagnosis.factor import Factor
from askagain.diagnosis.factors.cache import CACHE
from askagain.diagnosis.factors.length import LENGTH
from askagain.diagnosis.factors.load import LOAD
from askagain.diagnosis.factors.logprobs import LOGPROBS
from askagain.diagnosis.factors.neighbours import NEIGHBOURS
from askagain.diagnosis.factors.prefix import PREFIX
from askagain.diagnosis.factors.previous import PREVIOUS
from askagain.diagnosis.factors.rows import ROWS
from askagain.diagnosis.factors.sampling import SAMPLING
from askagain.diagnosis.factors.stream import STREAM
from askagain.diagnosis.state import DiagnosisState
from askagain.diagnosis.triggers import Trigger, triggers_of_tests
from askagain.schema.run import Run

FACTORS: list[Factor] = [
    SAMPLING,
    CACHE,
    PREVIOUS,
    LOGPROBS,
    STREAM,
    ROWS,
    LOAD,
    NEIGHBOURS,
    PREFIX,
    LENGTH,
]
"""In the order in which they are tried. A factor comes after those that may explain it."""

DETECTORS: list[Detector] = [
    FIRST,
    REPLAYED,
    LASTING,
    BACKENDS,
    QUEUED,
    TEMPERATURE_IGNORED,
    SEED_IGNORED,
    GENERATION,
    ALONE,
]
"""In the order in which they send their requests."""

# Programs may read a report's findings by position, so this order stays, and any other goes last.
_FIRST_IN_A_REPORT = (
    *(ALONE, LOAD, CACHE, STREAM, SEED_IGNORED, TEMPERATURE_IGNORED, BACKENDS, REPLAYED, QUEUED),
    *(SAMPLING, LOGPROBS, PREVIOUS, NEIGHBOURS, PREFIX, LENGTH, FIRST, GENERATION, LASTING, ROWS),
)


def all_causes() -> list[Detector]:
    """List the factors and then the detectors."""
    return [*FACTORS, *DETECTORS]


def in_report_order() -> list[Detector]:
    """List every cause in the order of a report's findings."""
    return list(dict.fromkeys([*_FIRST_IN_A_REPORT, *all_causes()]))


def cause_named(code: str) -> Detector:
    """Return the cause with this code. A file may name one that is unknown, which does nothing."""
    known = next((cause for cause in [*all_causes(), RESTART] if cause.code == code), None)
    if known is None:
        known = Detector()
        known.code = known.title = code
    return known


def state_of(run: Run) -> DiagnosisState:
    """Return what a whole run of a diagnosis shows."""
    return DiagnosisState(Evidence.of(run), all_causes())


def cause_that_hides_the_engine(state: DiagnosisState) -> Detector | None:
    """Return what answered in the engine's place, such as a response cache, if anything did."""
    return next((c for c in all_causes() if c.hides_the_engine and c.reason_to_stop(state)), None)


def all_triggers(state: DiagnosisState) -> list[Trigger]:
    """List the traffic that shows each cause: first what a test confirmed, then the detectors'."""
    of_detectors = filter(None, (detector.trigger(state) for detector in DETECTORS))
    return [*state.memo(triggers_of_tests), *of_detectors]
