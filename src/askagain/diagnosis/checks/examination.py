"""The list of checks, the order in which they are sent, and what they conclude together."""

from askagain.diagnosis.checks.check import Check, Examination
from askagain.diagnosis.checks.errors import ERRORS
from askagain.diagnosis.checks.messages import PARSING, SPECIAL_TOKENS
from askagain.diagnosis.checks.nonsense import NONSENSE
from askagain.diagnosis.checks.recall import RECALL
from askagain.diagnosis.checks.template import TEMPLATE
from askagain.diagnosis.checks.truncation import TRUNCATION
from askagain.diagnosis.planner import Steps
from askagain.diagnosis.state import DiagnosisState
from askagain.runner.requests import dialect_of
from askagain.schema.checks import HealthCheck

CHECKS: tuple[Check, ...] = (
    TEMPLATE,
    TRUNCATION,
    SPECIAL_TOKENS,
    PARSING,
    NONSENSE,
    RECALL,
    ERRORS,
)
"""In the order of a report."""

# A check comes after those that may explain its fault, and recall needs a load that works.
_IN_SENDING_ORDER = (TEMPLATE, TRUNCATION, NONSENSE, ERRORS, RECALL, SPECIAL_TOKENS, PARSING)


def check_named(code: str) -> Check | None:
    """Return the check with this code, or None if the code is a cause's."""
    return next((check for check in CHECKS if check.code == code), None)


def examine(exam: Examination) -> Steps[None]:
    """Send every check in turn, and note each as it finishes."""
    planner = exam.planner
    for check in _IN_SENDING_ORDER:
        if _applies(check, exam.state):
            planner.activity = f"checking {check.title.lower()}"
            yield from check.send(exam)
            planner.checks_done.append(check.code)
    exam.results_seen = len(planner.evidence.results)


def follow_up(exam: Examination) -> Steps[None]:
    """Let each check look into what the search has met since this was last called."""
    planner = exam.planner
    results, activity = planner.evidence.results[exam.results_seen :], planner.activity
    exam.results_seen = len(planner.evidence.results)
    for check in _IN_SENDING_ORDER if results else ():
        steps = planner.evidence.steps
        if _applies(check, exam.state):
            yield from check.follow_up(exam, results)
        if planner.evidence.steps > steps and check.own_fault(exam.state):
            planner.checks_done.append(check.code)
    planner.activity = activity


def checks_of(state: DiagnosisState) -> list[HealthCheck]:
    """Conclude every check from the evidence."""
    results = [_result_of(check, state) for check in CHECKS]
    stop = state.stopped_by
    if not (stop and stop.spoils_the_checks and (why := stop.reason_to_stop(state))):
        return results
    # A pass may be that of one backend only, but a fault that a check has shown is still there.
    return [
        result
        if result.status == "failed" and state.evidence.checked
        else check.result("untested", why)
        for check, result in zip(CHECKS, results, strict=True)
    ]


def _result_of(check: Check, state: DiagnosisState) -> HealthCheck:
    if not _applies(check, state):
        return check.result("untested", "The API returns no text.")
    # An earlier release's diagnosis sent nothing for the checks, so its answers can only fail one.
    if not (state.evidence.checked or check.own_fault(state)):
        return check.result("untested", "This run sent no request for it.")
    return check.conclude(state)


def _applies(check: Check, state: DiagnosisState) -> bool:
    return not check.needs_text or dialect_of(state.run).gives == "text"
