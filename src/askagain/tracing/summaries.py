"""How a run of the program ended, and the one response that stands for it in the rates."""

from askagain.schema.response import Failure, Response
from askagain.schema.traces import TASK, Call, End, ProgramRun
from askagain.tracing.programs import Exit


def end_of(ended: Exit | None, calls: list[Call]) -> End:
    if ended is None:
        return "interrupted"
    if ended.code is None:
        return "hung"
    if ended.code:
        return "crashed"
    if not calls:
        return "no_call"
    return "call_failed" if unanswered(calls) else "finished"


def unanswered(calls: list[Call]) -> list[Call]:
    """A call that failed is made good by a retry that is answered."""
    answered = {call.response.prompt_id for call in calls if not call.response.error}
    return [call for call in calls if call.response.prompt_id not in answered]


def summary_of(run: ProgramRun, start: float, end: float) -> Response:
    responses = [step.response for step in run.steps]
    summary = Response(
        arm="main",
        prompt_id=TASK,
        repeat=run.repeat,
        start=round(start, 6),
        end=round(end, 6),
        prompt_tokens=sum(each.prompt_tokens or 0 for each in responses) or None,
        completion_tokens=sum(each.completion_tokens or 0 for each in responses) or None,
        error=_failure(run),
    )
    if summary.error:
        return summary
    last = responses[-1]
    kept = "content tool_calls finish_reason id created model fingerprint provider".split()
    path = {"outcome": run.path_text, "outcome_class": "answered"}
    return summary.model_copy(update={name: getattr(last, name) for name in kept} | path)


def _failure(run: ProgramRun) -> Failure | None:
    lost = unanswered([*run.steps, *run.failed])
    match run.end:
        case "hung":
            return Failure(reason="timeout", message="the program did not end in time")
        case "crashed":
            return Failure(reason="crashed", message=f"the program exited with {run.exit_code}")
        case "no_call":
            return Failure(reason="no_call", message="the program called no model")
        case "call_failed":
            return lost[-1].response.error
    return None
