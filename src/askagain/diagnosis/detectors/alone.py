"""Idle noise: answers vary even one at a time, with nothing done to provoke them."""

from collections import Counter

from askagain.diagnosis import effort
from askagain.diagnosis.detector import Detector
from askagain.diagnosis.detectors.lasting import lasting_change
from askagain.diagnosis.evidence import Result, hits_among, is_answer
from askagain.diagnosis.factors.cache import CACHE
from askagain.diagnosis.factors.length import LENGTH
from askagain.diagnosis.factors.logprobs import LOGPROBS
from askagain.diagnosis.factors.prefix import PREFIX
from askagain.diagnosis.factors.previous import PREVIOUS
from askagain.diagnosis.factors.rows import ROWS
from askagain.diagnosis.factors.sampling import SAMPLING
from askagain.diagnosis.findings import (
    best_example,
    kind_among,
    layer_among,
    none_differed,
    pair_of,
    size_sentence,
    unproven,
)
from askagain.diagnosis.planner import Steps
from askagain.diagnosis.prober import Hypothesis
from askagain.diagnosis.search import Search
from askagain.diagnosis.shrinking import Attempt
from askagain.diagnosis.sizing import Sizer
from askagain.diagnosis.state import IDLE_NOISE, DiagnosisState
from askagain.diagnosis.triggers import Occurrence, Trigger, last_occurrence, threshold_beyond
from askagain.engines.catalogue import speculation_advice
from askagain.schema.divergence import NO_DIVERGENCE, ONLY_TEXT, Severity
from askagain.schema.findings import Finding
from askagain.schema.formatting import counted, percent
from askagain.schema.sizes import Size
from askagain.stats.intervals import share_at_least, share_at_most

# These act on a request that is sent as it was written, and not on the reference.
_ACT_ON_THE_WRITTEN_REQUEST = (CACHE, PREFIX, LOGPROBS, SAMPLING, LENGTH, PREVIOUS, ROWS)


class Alone(Detector):
    code = IDLE_NOISE
    title = "Even alone"
    phrase = "even one at a time"
    tried_as = "varying alone"
    needs_text = False
    fix_changes_idle_answers = True

    def measure(self, search: Search) -> Steps[None]:
        outliers = search.state.idle_outliers
        if outliers and search.reference.logprobs and not any(r.is_degenerate for r in outliers):
            hypothesis = Hypothesis.of_one_setup(self.code, search.reference)
            probe = search.prober.probe(hypothesis, "size")
            sizer = Sizer(search, search.prompts)
            yield from sizer.add_positions(hypothesis, probe, lambda: _size(search.state))

    def rehearse(self, search: Search) -> Steps[None]:
        """Repeat the prompt that varied most often, by its size if that is beyond rounding."""
        outliers = [result for result in search.state.idle_outliers if not result.setup.fresh]
        size = _size(search.state)
        threshold = threshold_beyond(size) if size and size.kind == "corruption" else NO_DIVERGENCE
        held = (result.held_to(threshold) for result in outliers)
        far = [r for r in held if r.divergence.severity is Severity.BEYOND_ROUNDING]
        if far and threshold:
            hits = far
        elif in_text := [result for result in outliers if result.in_text]:
            hits, threshold = in_text, ONLY_TEXT
        elif outliers:
            hits, threshold = outliers, NO_DIVERGENCE
        else:
            return
        ((source, _),) = Counter(hit.source for hit in hits).most_common(1)
        hits = [hit for hit in hits if hit.source == source]
        setup = max((hit.setup for hit in hits), key=lambda setup: setup.cap or 0)
        hypothesis = search.prober.capped_past(
            hits, threshold, Hypothesis.of_one_setup(self.code, setup)
        )
        attempt = Attempt(
            hypothesis, search.planner.prompt(source), 1, threshold, effort.MAX_SHRINK_TRIES
        )
        yield from attempt.send(search.prober, "rehearse", effort.REHEARSAL_HITS, attempt.tries)

    def conclude(self, state: DiagnosisState) -> Finding:
        results = state.idle
        if not state.may_act(*_ACT_ON_THE_WRITTEN_REQUEST) and not lasting_change(state):
            results = results + [
                result for result in state.compared if result.arm.role == "written"
            ]
        if moved := [result for result in results if result.divergence]:
            return self._found(state, results, moved)
        if not state.idle:
            return self.finding("untested", "No answer was compared alone.")
        sent = [
            r for r in state.evidence.results if r.arm.role == "reference" and r.side != "tried"
        ]
        # A prompt that the server never takes, such as one that is too long, is left out.
        taken = {result.source for result in sent if is_answer(result.response)}
        if blind_spot := state.evidence.blind_spot([r for r in sent if r.source in taken] or sent):
            return unproven(self.code, "Alone", blind_spot)
        finding = self.finding(
            "not_seen", none_differed(len(results), f"sent {_how_sent(state, results)},")
        )
        finding.upper_bound = share_at_most(0, len(results))
        return finding

    def _found(self, state: DiagnosisState, results: list[Result], moved: list[Result]) -> Finding:
        example, size = best_example(moved), state.sizes.of_idle_noise(results)
        count = sum(result.in_text for result in moved) or len(moved)
        return Finding(
            code=self.code,
            status="found",
            summary=f"{'Answers' if example else 'Logprobs'} vary even one at a time:"
            f" {count} of {len(results)} differed.",
            evidence=f"Sent {_how_sent(state, results)}, {count} of"
            f" {counted(len(results), 'response')} differed"
            f" from the usual one in {'text' if example else 'logprobs'}: at least"
            f" {percent(share_at_least(count, len(results)))} (95%). {size_sentence(size)}",
            reaches_text=example is not None,
            kind=(kind := kind_among(state, moved, size)),
            size=size,
            layer=layer_among(state, moved, kind),
            pair=example and pair_of(example, ("once", "again")),
        )

    def revise(self, findings: dict[str, Finding], state: DiagnosisState) -> None:
        """Put the noise down to sampling, where the logprobs show that it is."""
        if SAMPLING.is_unstoppable(state):
            findings[SAMPLING.code] = SAMPLING.of_idle_noise(findings[self.code])
            findings[self.code] = self.finding(
                "untested", "Sampling could not be turned off, so it hides whatever else varies."
            )

    def advise(self, finding: Finding, state: DiagnosisState) -> None:
        super().advise(finding, state)
        if state.run.server.slots == 1 and finding.kind not in ("leak", "corruption"):
            # An engine's own advice is to serve one request at a time.
            finding.advice = self.general_advice(finding, state)
        if finding.kind != "leak":
            finding.advice = f"{finding.advice} {speculation_advice(state.run.server)}".strip()

    def trigger(self, state: DiagnosisState) -> Trigger | None:
        if not (outliers := state.idle_outliers):
            return None
        example = max(outliers, key=lambda result: (result.in_text, not result.setup.fresh))
        threshold = ONLY_TEXT if example.in_text else NO_DIVERGENCE
        if (size := _size(state)) and size.kind == "corruption":
            held = [outlier.held_to(threshold_beyond(size)) for outlier in outliers]
            furthest = max(held, key=lambda result: result.divergence)
            if furthest.divergence > threshold_beyond(size):
                example, threshold, outliers = furthest, threshold_beyond(size), held
        hits = sum(outlier.divergence > threshold for outlier in outliers)
        occurrence = Occurrence([example], [], hits, len(state.idle))
        for probe in state.evidence.probes_of(self.code):
            if hits_among(probe.treatments, threshold):
                occurrence = last_occurrence(probe, threshold)
        return Trigger((self.code,), threshold, occurrence, occurrence, example.setup.cap)


def _size(state: DiagnosisState) -> Size | None:
    return state.sizes.of_idle_noise(state.idle)


def _how_sent(state: DiagnosisState, results: list[Result]) -> str:
    """Describe how these idle requests were sent, to complete "Sent …"."""
    bypassed = sum(r.setup.cache == "bypass" and not r.response.cached_tokens for r in results)
    how = "one at a time"
    if state.can_bypass and bypassed:
        some = "" if bypassed == len(results) else f" for {bypassed:,} of them"
        how += f", with the cache bypassed{some}"
    if len(state.current) < len(state.compared):
        how += ", without what was found to unsettle them"
    return how


ALONE = Alone()
