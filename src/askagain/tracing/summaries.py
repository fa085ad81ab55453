"""How a run of the program ended, and the one response that stands for it in the rates."""

from collections.abc import Mapping
from itertools import pairwise

from askagain.schema.response import Failure, Response
from askagain.schema.traces import TASK, Call, End, ProgramRun
from askagain.tracing.programs import Exit


def end_of(ended: Exit | None, calls: list[Call], outlines: Mapping[str, str]) -> End:
    """`outlines` has each request less its numbers, by its prompt's id."""
    if ended is None:
        return "interrupted"
    if ended.code is None:
        return "hung"
    if ended.code:
        return "crashed"
    if not calls:
        return "no_call"
    # A retry is the same request, or the very next one with only a timestamp changed.
    answered = {call.response.prompt_id for call in calls if not call.response.error}
    for call, after in reversed(list(pairwise(calls))):
        ours, theirs = call.response.prompt_id, after.response.prompt_id
        if theirs in answered and outlines[ours] == outlines[theirs]:
            answered.add(ours)
    return "finished" if all(c.response.prompt_id in answered for c in calls) else "call_failed"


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
    path |= {"content": run.final_text} if run.final[1:] else {}
    return summary.model_copy(update={name: getattr(last, name) for name in kept} | path)


def _failure(run: ProgramRun) -> Failure | None:
    match run.end:
        case "hung":
            return Failure(reason="timeout", message="the program did not end in time")
        case "crashed":
            return Failure(reason="crashed", message=f"the program exited with {run.exit_code}")
        case "no_call":
            return Failure(reason="no_call", message="the program called no model")
        case "call_failed":
            return run.failed[-1].response.error
    return None
