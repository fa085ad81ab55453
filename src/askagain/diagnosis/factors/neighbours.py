"""Neighbours: other requests in flight that are unlike the measured one.

The control is the same load with requests that are alike, so plain load is not blamed on them.
"""

from collections.abc import Iterator
from math import ceil

from askagain.diagnosis.evidence import Result
from askagain.diagnosis.factor import Factor
from askagain.diagnosis.factors.cache import CACHE
from askagain.diagnosis.factors.load import LOAD
from askagain.diagnosis.factors.previous import PREVIOUS
from askagain.diagnosis.planner import Steps
from askagain.diagnosis.prober import Candidate
from askagain.diagnosis.search import Facts, Search
from askagain.diagnosis.state import DiagnosisState, EnginePath
from askagain.schema.batches import BackgroundKind, Setup
from askagain.schema.findings import Finding
from askagain.schema.formatting import listed

_KINDS: dict[BackgroundKind, str] = {
    "sampling": "other sampling values",
    "unseeded": "no seed",
    "schema": "a JSON schema",
    "long": "a long prompt",
    "cancelled": "a cancelled answer",
    "own": "your other prompts",
    "twin": "the same prompt and none of its own settings",
}


class Neighbours(Factor):
    code = "neighbours"
    title = "Neighbours"
    phrase = "with the requests beside them"
    advice = "Keep such requests apart from the others: send them at another time, or elsewhere."
    engine_path = EnginePath.BATCH
    implies = (LOAD,)
    is_graded = False
    waits_for_long_inputs = True

    def add(self, setup: Setup, facts: Facts) -> Setup | None:
        if not facts.has_load:
            return None
        is_lacking = {
            "own": facts.prompts < 2,
            "cancelled": not facts.can_stream,
            "twin": not facts.has_extra_fields,
        }
        return setup.but(
            k=max(setup.k, facts.first_k),
            company=tuple(kind for kind in _KINDS if not is_lacking.get(kind)),
            long_words=min(facts.effort.neighbour_words, facts.room),
        )

    def without(self, setup: Setup, facts: Facts) -> Setup:
        return setup.but(company=("alike",), long_words=0)

    def explained_by(self, facts: Facts) -> tuple[Factor, ...]:
        return (LOAD, PREVIOUS) if facts.can_bypass else (LOAD, PREVIOUS, CACHE)

    def responses(self, setup: Setup, facts: Facts) -> int:
        """Screen more where there are few slots, since the kinds of neighbour then take turns."""
        return facts.effort.neighbour_responses * ceil(len(setup.company) / max(setup.k - 1, 1))

    def smaller(self, setup: Setup, prompt_length: int) -> list[Setup]:
        return [setup.but(company=(kind,)) for kind in setup.company if len(setup.company) > 1]

    def when_unconfirmed(self, search: Search, candidate: Candidate) -> Steps[None]:
        """Test plain load if the controls diverged, since its own screen must have missed that."""
        *_, test = search.planner.evidence.probes.values()
        threshold = candidate.threshold
        hits = [r for batch in test.control_hits for r in batch if r.divergence > threshold]
        if hits and LOAD.is_wanted(search) and LOAD not in search.state.found:
            hypothesis = LOAD.hypothesis(candidate.hypothesis.control, search.facts())
            yield from search.confirm(Candidate(hypothesis, hits, len(test.controls), threshold))

    def condition(self, setup: Setup) -> str:
        if setup.company == ("own",):
            return "beside your other prompts"
        return f"beside requests with {listed([_KINDS.get(kind, kind) for kind in setup.company])}"

    def labels(self, setup: Setup) -> tuple[str, str]:
        return "alone", "beside"

    def why_not_tried(self, state: DiagnosisState) -> str | None:
        if state.run.ending == "budget" or state.run.status != "complete":
            return None
        return "The server worked on one request at a time, so none had a neighbour."

    def reservations(self, state: DiagnosisState, furthest: Result) -> Iterator[str]:
        yield from super().reservations(state, furthest)
        background = (
            exchange for exchange in state.evidence.filler if exchange.arm == furthest.arm.name
        )
        answered = {exchange.company for exchange in background if exchange.error is None}
        sent = (kind for kind in furthest.setup.company if kind in _KINDS)
        if lost := [_KINDS[kind] for kind in sent if kind not in answered]:
            yield f"No neighbour was answered with {listed(lost)}."

    @property
    def advice_code(self) -> str:
        return LOAD.code

    def advise_on_no_bug(self, finding: Finding, state: DiagnosisState) -> None:
        if finding.kind == "sampling":
            finding.advice = (
                f"{self.advice} Or send temperature 0. A seed should hold, so report it."
            )
        else:
            super().advise_on_no_bug(finding, state)


NEIGHBOURS = Neighbours()
