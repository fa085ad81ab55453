"""A queue: the server works on fewer requests than are in flight, so more load was not tested."""

from askagain.diagnosis.detector import Detector
from askagain.diagnosis.factors.load import LOAD
from askagain.diagnosis.state import DiagnosisState
from askagain.schema.findings import Finding
from askagain.schema.formatting import counted


class Queued(Detector):
    code = "queued"
    title = "Queue"
    needs_text = False
    is_only_a_note = True
    has_a_launch_setting = False
    is_news_when_absent = False
    shows_only_with = (LOAD,)

    def conclude(self, state: DiagnosisState) -> Finding:
        load, slots = state.load, state.run.server.slots
        if state.run.earlier:
            return self.finding("untested", "A check of a fix does not ask.")
        if state.is_serial or (load and load.queued):
            generating = max(round((load and load.generating_mean) or 1), 1)
            at_once = (
                slots if slots and slots < ((load and load.in_flight_mean) or 2) else generating
            )
            summary = (
                f"The server works on {counted(at_once, 'request')} at a time, and the rest wait."
            )
            finding = self.finding("found", summary)
            finding.evidence += (
                " That makes no answer vary, but more load than that was not tested."
            )
            return finding
        if load is None or load.generating_mean is None or load.in_flight_mean is None:
            return self.finding(
                "untested", "No streamed request under load showed how many were generating."
            )
        return self.finding(
            "not_seen", f"With {load.in_flight_mean:.1f} in flight, there was no sign of a queue."
        )

    def gist(self, finding: Finding) -> str:
        return finding.summary or "Requests waited their turn."

    def advise_on_no_bug(self, finding: Finding, state: DiagnosisState) -> None:
        finding.advice = (
            "If you limited the slots to hold answers steady, leave them so. To test"
            " load, allow more."
        )


QUEUED = Queued()
