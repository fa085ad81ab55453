"""What a diagnosis asks of each check: what to send, and whether the evidence shows a fault."""

from collections.abc import Sequence
from dataclasses import dataclass

from askagain.analysis.health.signs import Request, verdict_on
from askagain.diagnosis.evidence import Result
from askagain.diagnosis.planner import PlannedBatch, Planner, Steps
from askagain.diagnosis.state import DiagnosisState
from askagain.engines.fault_advice import advice_on
from askagain.schema.batches import Probe, Purpose, Setup
from askagain.schema.checks import TITLES, CheckCode, CheckStatus, FaultKind, HealthCheck, Rule
from askagain.schema.findings import Claim
from askagain.schema.plan import Prompt
from askagain.schema.run import Run

NOT_ASKED = "Its requests were not sent, or were not answered."

Outcome = tuple[CheckStatus, str]
"""A status, and a sentence of evidence that quotes nothing."""


@dataclass(frozen=True)
class Fault:
    """What a failed check saw."""

    kind: FaultKind
    evidence: str
    shown: Sequence[Result]
    """The smallest batch that showed it, which repro.py and the check of a fix send again."""
    rule: Rule | None
    """How repro.py can see it in that batch's replies. None if it cannot."""
    hits: int = 1
    tries: int = 1
    only_when: Sequence[str] = ()
    """The conditions without which it did not show, such as "when streamed"."""
    from_k: int | None = None
    from_tokens: int | None = None
    tokens_needed: int = 0
    """The context that would be enough, if the fault is for want of one."""
    summary: str = ""
    """What is wrong, without a full stop, where the words for its kind would not be exact."""


@dataclass
class Examination:
    """What the checks share while they send their requests."""

    planner: Planner
    max_k: int
    """The most requests that a check may send at once, unless the search has already sent more."""
    cap: int
    """The token cap of the user's requests under load."""
    results_seen: int = 0
    """How many of the search's results have been looked through for a fault."""

    @property
    def state(self) -> DiagnosisState:
        return self.planner.state

    def send(
        self,
        code: CheckCode,
        setup: Setup,
        prompts: Sequence[Prompt],
        purpose: Purpose = "screen",
        *,
        under: Sequence[str] = (),
    ) -> Steps[list[Result]]:
        """Send one batch for a check. `under` are the codes of any factors at work in the setup."""
        planner = self.planner
        planner.arm(setup, own=prompts[:1] if setup.checks == "own" else ())
        probe = Probe(
            number=planner.next_probe_number(),
            factor=code,
            purpose=purpose,
            anchors=[],
            only_with=list(under),
        )
        return (yield from planner.send([PlannedBatch("follow", setup, prompts)], probe))


class Check:
    """One check. It fails only on a fault that it can show, and passes only on evidence."""

    code: CheckCode
    needs_text = True
    """It means nothing to embeddings or to rerank."""

    @property
    def title(self) -> str:
        return TITLES[self.code]

    def send(self, exam: Examination) -> Steps[None]:
        """Send what it needs, and narrow any fault that shows."""
        raise NotImplementedError

    def follow_up(self, exam: Examination, results: Sequence[Result]) -> Steps[None]:
        """Look into any sign of its fault among these new results of the search."""
        yield from ()

    def retry(self, exam: Examination, fault: Fault, tries: int, earlier: Run) -> Steps[None]:
        """Send again what showed an earlier diagnosis's fault, where `send` may not."""
        yield from ()

    def why_not_retried(self, state: DiagnosisState, claim: Claim, tries: int) -> str | None:
        """Say in a clause why passing now does not show that an earlier fault is gone."""
        return None

    def fault(self, state: DiagnosisState) -> Fault | None:
        """Return the fault that the evidence shows, if any."""
        raise NotImplementedError

    def without_a_fault(self, state: DiagnosisState) -> Outcome:
        """Say whether a fault would have shown, so that the check has passed."""
        raise NotImplementedError

    def explained_by(self, fault: Fault) -> Sequence["Check"]:
        """List the checks whose own fault would bring this one about."""
        return ()

    def own_fault(self, state: DiagnosisState) -> Fault | None:
        """Return its fault, unless that of another check explains it."""
        fault = state.memo(self.fault)
        return None if fault is None or self._explanation(state, fault) else fault

    def conclude(self, state: DiagnosisState) -> HealthCheck:
        """Write its result from the evidence alone."""
        fault = state.memo(self.fault)
        if fault is None:
            return self.result(*self.without_a_fault(state))
        if other := self._explanation(state, fault):
            return self.result(
                "untested", f"This cannot be told while the {other.title.lower()} check fails."
            )
        request = request_of(state, fault.shown[0]) if fault.shown else None
        advice = advice_on(
            fault.kind,
            state.run.server,
            tokens=fault.tokens_needed,
            num_ctx=bool(request and request.sets_its_context),
        )
        conditions = f", only {' and '.join(fault.only_when)}" if fault.only_when else ""
        return HealthCheck(
            code=self.code,
            status="failed",
            kind=fault.kind,
            summary=f"{fault.summary or verdict_on(fault.kind)}{conditions}.",
            evidence=fault.evidence,
            advice=advice.text,
            setting=advice.setting,
            only_when=list(fault.only_when),
            hits=fault.hits,
            tries=fault.tries,
            from_k=fault.from_k,
            from_tokens=fault.from_tokens,
        )

    def result(self, status: CheckStatus, evidence: str) -> HealthCheck:
        """Make a result that is no failure."""
        return HealthCheck(code=self.code, status=status, evidence=evidence, summary=evidence)

    def _explanation(self, state: DiagnosisState, fault: Fault) -> "Check | None":
        return next((other for other in self.explained_by(fault) if state.memo(other.fault)), None)


def request_of(state: DiagnosisState, result: Result) -> Request:
    """Return the request that a result answers, as the signs of a fault take it."""
    return Request(result.prompt.neutral_body, result.parameters, state.run.server, state.run.api)


def given_results(state: DiagnosisState) -> list[Result]:
    """List every result for one of the user's prompts, or a variant of one, in order."""
    users = {prompt.id for prompt in state.run.prompts if not prompt.own}
    return [result for result in state.evidence.sent if result.source in users]


def opening_results(state: DiagnosisState) -> list[Result]:
    """List the results for the user's prompts as written and as the reference, with no change."""
    return [
        result
        for result in given_results(state)
        if not (result.probe or result.prompt.source or result.setup.rows)
    ]


def alone(like: Setup) -> Setup:
    """Return the setup of a check that sends the same request with no other traffic about it."""
    kept = {"cap", "cache", "stream", "logprobs", "sampling", "without"}
    return Setup(before=()).but(checks=like.checks or "given", **like.model_dump(include=kept))
