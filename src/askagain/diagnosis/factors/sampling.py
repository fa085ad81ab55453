"""Sampling: the request draws its tokens at random, and no seed holds them.

It is tried only where idle answers vary, by taking it away and seeing whether they then hold still.
"""

from collections.abc import Iterator

from askagain.diagnosis.evidence import ProbeResults, Result
from askagain.diagnosis.factor import ConfirmedCase, Factor
from askagain.diagnosis.search import Facts
from askagain.diagnosis.state import IDLE_NOISE, DiagnosisState
from askagain.dialects import DEFAULT_API, DIALECTS, dialect_named
from askagain.difference.judge import samples
from askagain.schema.batches import Setup
from askagain.schema.findings import Finding
from askagain.schema.formatting import counted
from askagain.schema.run import Run
from askagain.stats.intervals import share_at_most

MUST_SAMPLE = "The model takes no temperature, so it always samples."
_HIDES_THE_REST = "The model must sample, which hides whatever else varies."
_NO_WAY_TO_STEADY = (
    "No setting steadies this model. Compare outcomes and not wording, as with “askagain run"
    " --outcome”, and store the answers that must not change."
)
_NEARLY_ZERO = ("temperature", 0.000001)


class Sampling(Factor):
    code = "sampling"
    title = "Sampling"
    phrase = "because the request samples"
    advice = "Send temperature 0, or a seed if you mean to sample."
    is_a_fault = False
    has_a_launch_setting = False
    spoils_the_checks = False

    def reason_to_stop(self, state: DiagnosisState) -> str | None:
        if not state.run.must_sample or self in state.found:
            return None
        alone = (result for result in state.evidence.results if not result.probe and result.in_text)
        return None if next(alone, None) is None else _HIDES_THE_REST

    def concludes_when_untestable(self, state: DiagnosisState) -> bool:
        return state.stopped_by is self

    def conclude(self, state: DiagnosisState) -> Finding:
        if state.stopped_by is not self:
            return super().conclude(state)
        finding = self.finding("found", MUST_SAMPLE)
        finding.kind, finding.layer, finding.reaches_text = "sampling", "sampler", True
        finding.evidence += " The same request got different answers when it was sent alone."
        return finding

    def phrase_for(self, finding: Finding) -> str | None:
        return "because the model must sample" if finding.summary == MUST_SAMPLE else self.phrase

    def steadier(self, facts: Facts, *, in_text: bool) -> Iterator[tuple[Setup, Setup]]:
        if not in_text or "temperature" not in facts.sampling_fields or self in facts.found:
            return
        ways: list[tuple[tuple[str, float], ...]] = (
            [] if facts.is_at_zero else [(("temperature", 0),)]
        )
        # Some servers take a 0 for a temperature that was not set.
        ways.append((_NEARLY_ZERO,))
        ways += [
            (_NEARLY_ZERO, (name, 1)) for name in ("seed", "top_k") if name in facts.sampling_fields
        ]
        for way in ways:
            yield facts.reference, facts.reference.but(sampling=way)

    def condition(self, setup: Setup) -> str:
        return "from one try to the next, since the server samples"

    def size(self, state: DiagnosisState, test: ProbeResults, results: list[Result]) -> None:
        """Give no size, since a draw is no error of the model's."""

    def describe(self, finding: Finding, state: DiagnosisState, case: ConfirmedCase) -> None:
        finding.kind, finding.layer = "sampling", "sampler"

    def not_confirmed(self, state: DiagnosisState) -> Finding:
        if self.tries_among(state.current):
            return super().not_confirmed(state)
        if not state.idle or state.varies_when_idle:
            return self.finding("untested", self.why_untested(state))
        responses = counted(len(state.idle), "response")
        finding = self.finding(
            "not_seen", f"In {responses} alone, the text was always the usual one."
        )
        finding.upper_bound = share_at_most(0, len(state.idle))
        return finding

    def why_not_tried(self, state: DiagnosisState) -> str | None:
        is_refused = "temperature" in state.run.server.refuses
        return "The server will not vary the temperature." if is_refused else None

    def is_unstoppable(self, state: DiagnosisState) -> bool:
        """Tell whether logprobs show that the server samples, though nothing turned that off."""
        return state.samples_regardless and self not in state.found

    def of_idle_noise(self, noise: Finding) -> Finding:
        """Write its finding where it is unstoppable, from that of answers that vary when idle."""
        summary = "The server samples, and nothing that was sent turned that off."
        evidence = f"{noise.evidence} It often took a token that it ranked well below another."
        return noise.model_copy(
            update={"code": self.code, "summary": summary, "evidence": evidence}
        )

    def reproduced_as(self, state: DiagnosisState) -> str:
        return self.code if self in state.found else IDLE_NOISE

    def spoils_the_reference(self, finding: Finding) -> bool:
        return True

    def advise_on_no_bug(self, finding: Finding, state: DiagnosisState) -> None:
        test = next((test for test in state.confirmed if test.probe.factor == self.code), None)
        if state.stopped_by is self:
            finding.advice = _NO_WAY_TO_STEADY
        elif test is None:
            finding.advice = (
                "Check that the sampling values reach the engine: a proxy may drop them."
            )
        else:
            finding.advice = _what_steadied(test, state.run) or self.advice


def _what_steadied(test: ProbeResults, run: Run) -> str | None:
    """Say what to send, and why the request as written did not hold still."""
    sent, steadier = test.treatments[0][0], dict(test.controls[0][0].setup.sampling)
    if temperature := steadier.pop("temperature"):
        also = "".join(f" and {name} {value}" for name, value in steadier.items())
        return f"This server samples even at temperature 0. Send temperature {temperature:f}{also}."
    dialect = dialect_named(run.api if run.api in DIALECTS else DEFAULT_API)
    remedy = f"Send temperature 0{f', inside {dialect.nested_in}' if dialect.nested_in else ''}."
    if "temperature" in dialect.misplaced_in(sent.arm.requests[0].parameters):
        return f"This API ignores a temperature where the request has it. {remedy}"
    if not samples(sent.parameters):
        return f"The request has no temperature, so the server chooses one. {remedy}"
    if "seed" in sent.parameters:
        return f"The request's seed does not hold its sampling. {remedy}"
    return None


SAMPLING = Sampling()
