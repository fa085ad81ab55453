"""The first response after a start, which may meet kernels or graphs that are not yet warmed up.

It happens once, so it is an observation and no test. It counts only where nothing else explains it.
"""

from collections.abc import Iterable
from dataclasses import replace

from askagain.analysis.arm_results import are_comparable
from askagain.diagnosis.detector import Detector
from askagain.diagnosis.evidence import Evidence, Result, is_answer
from askagain.diagnosis.factors.cache import CACHE
from askagain.diagnosis.factors.previous import PREVIOUS
from askagain.diagnosis.factors.rows import ROWS
from askagain.diagnosis.findings import kind_among, pair_of
from askagain.diagnosis.state import DiagnosisState
from askagain.diagnosis.triggers import Trigger
from askagain.difference.alignment import generated_text
from askagain.schema.batches import Setup
from askagain.schema.findings import Claim, Finding, FixVerdict
from askagain.schema.formatting import counted
from askagain.schema.report import Report


class First(Detector):
    code = "first"
    title = "First response"
    phrase = "in the first response of all"
    needs_text = False
    has_a_launch_setting = False

    def conclude(self, state: DiagnosisState) -> Finding:
        result = first_result(state.evidence)
        if result is None or result.difference is None:
            return self.finding(
                "untested",
                "The first response failed, was empty, or had no repeat to be set against.",
            )
        if not result.divergence:
            return self.finding(
                "not_seen",
                "The first response was like the next. It would show only just after a start.",
            )
        later = [other for other in state.compared if other.arm.role == "written"] + state.idle
        is_noisy = any(other.in_text if result.in_text else other.divergence for other in later)
        if is_noisy or state.was_steadied:
            return self.finding(
                "untested", "Later answers varied too, so the first one's difference says nothing."
            )
        if explained := self._explained(state, result):
            return explained
        what = "answer" if result.in_text else "answer's logprobs"
        size = state.sizes.of_results([result])
        return Finding(
            code=self.code,
            status="found",
            summary=f"The first {what} differed from the later ones, which agree.",
            evidence=f"The first {what} differed from the next, and none of"
            f" {counted(len(later), 'later response')} alone differed from its usual"
            " one. It happens"
            " once, so this is an observation and no test.",
            reaches_text=result.in_text,
            kind=kind_among(state, [result], size),
            size=size,
            pair=pair_of(result, ("later", "first")) if result.in_text else None,
        )

    def _explained(self, state: DiagnosisState, result: Result) -> Finding | None:
        """Write the finding where a factor accounts for the first response, or may."""
        if ROWS in state.found and result.setup.rows:
            return self.finding(
                "not_seen", "The items of a list differ, which explains the first response."
            )
        may_be_cold = is_like_a_cold_answer(state, result) is not False
        if PREVIOUS in state.found or (CACHE in state.found and may_be_cold):
            cause = "the prompt cache" if CACHE in state.found else "the request before"
            return self.finding(
                "not_seen", f"The first response differed from the next, as {cause} explains."
            )
        if state.may_act(CACHE) and may_be_cold:
            why = "--only left that out" if state.is_left_out(CACHE) else "That was not reached"
            return self.finding(
                "untested",
                f"The first response differed from the next, as a cold cache may. {why}.",
            )
        return None

    def observations(self, state: DiagnosisState) -> Iterable[Result]:
        return filter(None, [first_result(state.evidence)])

    def is_redundant(self, report: Report) -> bool:
        """Put it down to the cache, where the check of a fix finds that still at work."""
        found = (finding.code for finding in report.findings if finding.status == "found")
        return bool(report.against) and CACHE.code in found

    def trigger(self, state: DiagnosisState) -> Trigger | None:
        if (result := first_result(state.evidence)) is None:
            return None
        return replace(Trigger.observed(self.code, result), has_no_lead_in=True, happens_once=True)

    def condition(self, setup: Setup) -> str:
        return "in the first response after the server starts"

    def recheck_when_absent(
        self, state: DiagnosisState, claim: Claim, now: Finding | None
    ) -> tuple[FixVerdict, str]:
        return "undecided", "Not seen now, but it shows only on a server that has just started."


def first_result(evidence: Evidence) -> Result | None:
    """Return the first response of all, set against its repeat. None if any request went before."""
    written = [r for r in evidence.results if r.arm.role == "written" and is_answer(r.response)]
    if not written or written[0].response is not evidence.run.responses[0]:
        return None
    first, *later = written
    if any(
        (exchange.start or 0) <= (first.response.start or 0) for exchange in evidence.filler[:1]
    ):
        return None
    for result in later:
        is_another_request = not first.setup.rows or result.response.turn != first.response.turn
        is_a_repeat = is_another_request and result.source == first.source
        if is_a_repeat and are_comparable(result.response, first.response):
            return evidence.compared(first, result.response)
    return None


def is_like_a_cold_answer(state: DiagnosisState, result: Result) -> bool | None:
    """Tell whether an uncached prompt gives this response's text. None if that cannot be told."""
    cold = state.evidence.answers_to("reference", result.source)
    if not (state.can_bypass and cold) or result.response.cached_tokens:
        return None
    return generated_text(result.response).startswith(generated_text(cold[0]).rstrip("\ufffd) \n"))


FIRST = First()
