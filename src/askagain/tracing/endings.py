"""How a run of the program ended, and the one response that stands for it in the rates."""

from collections.abc import Mapping
from itertools import pairwise

from askagain.schema.response import Failure, Response
from askagain.schema.run import Run
from askagain.schema.traces import TASK, Call, End, ProgramRun
from askagain.tracing.alignment import aligned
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


def settled(run: Run) -> Run:
    """A trace as its journal has it, with its runs in order and their parallel calls lined up."""
    assert run.trace
    ended = {response.repeat: response for response in run.responses}
    runs = run.trace.runs = sorted(run.trace.runs, key=lambda each: each.repeat)
    as_begun = [sorted(each.steps, key=lambda call: call.response.start or 0) for each in runs]
    for each, steps in zip(runs, aligned(as_begun), strict=True):
        each.steps = steps
        each.end = each.end if each.repeat in ended else "interrupted"
    run.responses = [summary_of(each, ended[each.repeat]) for each in runs if each.repeat in ended]
    calls = [call for each in runs for call in [*each.steps, *each.failed]]
    models = (prompt.body.get("model") for prompt in run.prompts)
    run.api = calls[0].api if calls else run.api
    run.model = ", ".join(sorted({name for name in models if isinstance(name, str)})) or None
    return run


def summary_of(run: ProgramRun, timed: Response) -> Response:
    responses = [step.response for step in run.steps]
    summary = Response(
        arm="main",
        prompt_id=TASK,
        repeat=run.repeat,
        part=timed.part,
        start=timed.start,
        end=timed.end,
        prompt_tokens=sum(each.prompt_tokens or 0 for each in responses) or None,
        completion_tokens=sum(each.completion_tokens or 0 for each in responses) or None,
        error=_failure(run),
    )
    if summary.error:
        return summary
    last = run.final[-1]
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
