"""For each cause, the traffic that showed it: as it was confirmed, and as it was shrunk.

A finding quotes that traffic, repro.py sends the smallest form of it, and `--against` repeats it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from askagain.diagnosis.effort import MIN_REHEARSAL_HITS
from askagain.diagnosis.evidence import BatchResults, ProbeResults, Result, hits_among
from askagain.diagnosis.state import DiagnosisState
from askagain.difference.gaps import Series
from askagain.difference.size import limit_to_reproduce
from askagain.schema.divergence import NO_DIVERGENCE, ONLY_TEXT, Divergence, Severity
from askagain.schema.sizes import Size


@dataclass(frozen=True)
class Occurrence:
    """A batch that showed a difference, and how often batches like it did."""

    batch: BatchResults
    reference_arms: list[str]
    hits: int
    tries: int


@dataclass(frozen=True)
class Trigger:
    """The traffic that shows one cause, or several that act only together."""

    codes: tuple[str, ...]
    threshold: Divergence
    confirmed: Occurrence
    smallest: Occurrence
    screened_cap: int | None = None
    """The token cap at which it was screened, before a test cut answers shorter."""
    screened_k: int = 1
    """The load at which it was screened, which a test may have lowered too."""
    needs_rereading: bool = False
    """It shows against the answer's own rereading, and not against another answer."""
    is_an_observation: bool = False
    """It was seen, and no test could confirm it."""
    has_no_lead_in: bool = False
    """Nothing may be sent before the measured request."""
    happens_once: bool = False
    """A second round could not show it again."""
    culprit: Result | None = None
    """The request after which answers stay changed."""

    @classmethod
    def observed(cls, code: str, result: Result) -> "Trigger":
        """Make the trigger of what cannot be tested, which is the request itself, sent again."""
        once = Occurrence([result], [], 1, 1)
        threshold = ONLY_TEXT if result.in_text else NO_DIVERGENCE
        return cls((code,), threshold, once, once, is_an_observation=True)


def triggers_of_tests(state: DiagnosisState) -> list[Trigger]:
    """Return a trigger for each confirmed cause. Of two tests of one cause, the later saw more."""
    tests = {_codes_in_order(state, test): test for test in state.confirmed}
    return [
        aimed_at_its_size(
            _of_a_test(state, codes, test), state.sizes.of(codes), state.sizes.measured(codes)
        )
        for codes, test in tests.items()
    ]


def threshold_beyond(size: Size) -> Divergence:
    """Return the threshold that this server's rounding does not reach."""
    return Divergence(Severity.BEYOND_ROUNDING, limit_to_reproduce(size))


def aimed_at_its_size(
    trigger: Trigger, size: Size | None, measured: Sequence[tuple[Result, Series]]
) -> Trigger:
    """Show a bug by the response that moved most, where no rehearsal caught it by its size."""
    is_aimed = trigger.threshold.severity >= Severity.BEYOND_ROUNDING
    if size is None or size.kind != "corruption" or is_aimed:
        return trigger
    limit = limit_to_reproduce(size)
    spans = [(result, span) for result, series in measured if (span := series.part_over(limit))]
    if not spans:
        return trigger
    worst, _ = max(spans, key=lambda pair: pair[1].peak)
    worst = worst.held_to(threshold_beyond(size))
    needs_rereading = worst.divergence <= threshold_beyond(size)
    occurrence = Occurrence(
        [worst],
        [] if needs_rereading or not worst.probe else worst.probe.anchors,
        hits=sum(result.arm is worst.arm for result, _ in spans),
        tries=sum(result.arm is worst.arm for result, _ in measured),
    )
    return replace(
        trigger,
        threshold=threshold_beyond(size),
        confirmed=occurrence,
        smallest=occurrence,
        needs_rereading=needs_rereading,
    )


def last_occurrence(probe: ProbeResults, threshold: Divergence) -> Occurrence:
    """Return a probe's last hit. A test may change its traffic, so only like batches count."""

    def traffic_of(batch: BatchResults) -> tuple[str, str, int]:
        return batch[0].arm.name, batch[0].source, len(batch)

    last = hits_among(probe.treatments, threshold)[-1]
    alike = [batch for batch in probe.treatments if traffic_of(batch) == traffic_of(last)]
    reference_arms = last[0].probe.anchors if last[0].probe else []
    return Occurrence(last, reference_arms, len(hits_among(alike, threshold)), len(alike))


def _codes_in_order(state: DiagnosisState, probe: ProbeResults) -> tuple[str, ...]:
    order = [*(cause.code for cause in state.causes), *probe.codes]
    return tuple(sorted(set(probe.codes), key=order.index))


def _of_a_test(state: DiagnosisState, codes: tuple[str, ...], test: ProbeResults) -> Trigger:
    """Take the smallest traffic from the last rehearsal that held, or else from the test."""
    probes = list(state.evidence.probes.values())
    index = probes.index(test)
    rehearsals = [
        later
        for later in probes[index:]
        if later.probe.purpose == "rehearse" and set(later.codes) == set(codes)
        if len(later.hits) >= MIN_REHEARSAL_HITS
    ]
    smallest = rehearsals[-1] if rehearsals else test
    threshold = smallest.probe.floor
    has_shown_it = len(hits_among(test.treatments, threshold)) >= MIN_REHEARSAL_HITS
    screens = [p for p in probes[:index] if p.probe.purpose == "screen" and p.treatments]
    own = [screen for screen in screens if screen.probe.factor == test.probe.factor]
    screened = (own or screens or [test])[-1].treatments[0][0].setup
    return Trigger(
        codes,
        threshold,
        confirmed=last_occurrence(test if has_shown_it else smallest, threshold),
        smallest=last_occurrence(smallest, threshold),
        screened_cap=screened.cap if screens else None,
        screened_k=screened.k,
    )
