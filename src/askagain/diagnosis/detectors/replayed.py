"""A response cache, such as a gateway's, which replays an answer without asking the engine."""

from askagain.analysis.backends import replay_evidence
from askagain.diagnosis.detector import Detector
from askagain.diagnosis.state import DiagnosisState
from askagain.schema.findings import Finding
from askagain.schema.formatting import counted


class Replayed(Detector):
    code = "replayed"
    title = "Response cache"
    verdict = "A response cache answered, so the engine itself was not measured."
    needs_text = False
    is_news_when_absent = False
    has_a_launch_setting = False
    hides_the_engine = True
    is_fixed_when_not_seen = True

    def reason_to_stop(self, state: DiagnosisState) -> str | None:
        return self.verdict if state.memo(_sign_of_a_replay) else None

    def concludes_when_untestable(self, state: DiagnosisState) -> bool:
        return True

    def conclude(self, state: DiagnosisState) -> Finding:
        if sign := state.memo(_sign_of_a_replay):
            finding = self.finding("found", self.verdict)
            finding.evidence = f"{sign.capitalize()}. {self.verdict}"
            return finding
        answered = sum(response.error is None for response in state.run.responses)
        evidence = f"No sign of a response cache in {counted(answered, 'response')}."
        return self.finding("not_seen" if answered else "untested", evidence)

    def spoils_the_reference(self, finding: Finding) -> bool:
        return True


def _sign_of_a_replay(state: DiagnosisState) -> str | None:
    """Say in a clause what gives a replay away among the idle requests, if anything does."""
    evidence = state.evidence
    arms = dict.fromkeys(
        r.arm.name for r in evidence.results if r.arm.role in ("written", "reference")
    )
    return next(filter(None, (replay_evidence(evidence.arm_results(arm)) for arm in arms)), None)


REPLAYED = Replayed()
