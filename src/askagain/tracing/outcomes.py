"""How each run of a traced program ended, and the one response that stands for it in the rates."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from askagain.schema.response import Failure, Response
from askagain.schema.run import OutcomeFunction, Run
from askagain.schema.traces import (
    BY_ACTIONS,
    BY_NAMES,
    NO_TOOLS,
    PATH_JOINT,
    TASK,
    Call,
    End,
    Follows,
    ProgramRun,
    Trace,
)
from askagain.tracing.masks import AN_ID, Masks
from askagain.tracing.programs import Exit
from askagain.tracing.steps import aligned, lined_up, note_actions


def end_of(ended: Exit | None, calls: list[Call], outlines: Mapping[str, str]) -> End:
    """`outlines` has each request less its timestamps, by its prompt's id."""
    if ended is None:
        return "interrupted"
    if ended.code is None:
        return "hung"
    if ended.code:
        return "crashed"
    if not calls:
        return "no_call"
    return "call_failed" if _lost_a_call(calls, outlines.__getitem__) else "finished"


def _lost_a_call(calls: list[Call], outline: Callable[[str], str]) -> bool:
    """One that failed is lost unless a request with the same outline was answered after it."""
    answered = set()
    for call in sorted(calls, key=lambda each: -(each.response.end or 0)):
        if not call.response.error:
            answered.add(outline(call.response.prompt_id))
        elif outline(call.response.prompt_id) not in answered:
            return True
    return False


def with_an_outcome(trace: Trace) -> list[ProgramRun]:
    """A failing exit status is an outcome, unless a lost call explains it or no run did better."""
    runs = [
        run
        for run in trace.runs
        if run.end == "finished"
        or (run.end == "crashed" and (run.exit_code or 0) > 0 and run.steps and _was_served(run))
    ]
    return runs if trace.replayed or any(run.end == "finished" for run in runs) else []


def _was_served(run: ProgramRun) -> bool:
    return not _lost_a_call([*run.steps, *run.failed], str)


def final_answer(run: ProgramRun) -> str:
    """Its last responses, in no order, and what it printed."""
    said = [response.text for response in run.final]
    return "\n".join([*sorted(said), *([run.printed] if run.printed not in ("", *said) else [])])


def end_in(sense: Follows, run: ProgramRun, masks: Masks) -> str:
    if sense == "output":
        return masks.less_ignored(final_answer(run))
    return str(run.exit_code) if sense == "failure" else PATH_JOINT.join(run.actions)


def live_end(sense: Follows, run: ProgramRun, live_from: int, ignored: Sequence[str]) -> str:
    """A replayed id is the same in every run and so is not set aside, as it was when recorded."""
    if sense != "path":
        return end_in(sense, run, Masks(ignored))
    live = run.model_copy(update={"steps": run.steps[max(live_from - 1, 0) :]})
    return Masks(ignored, [AN_ID]).text(PATH_JOINT.join(live.actions)).replace('"…"', "…")


def note_calls_lost_in_common(runs: Sequence[ProgramRun]) -> None:
    """A time that two runs both send is no clock's, so a call with another time is no retry."""
    senders = Counter(name for run in runs for name in _requests([*run.steps, *run.failed]))
    for run in runs:
        unanswered = _requests(run.failed) - _requests(run.steps)
        if run.end == "finished" and any(senders[name] > 1 for name in unanswered):
            run.end = "call_failed"


def _requests(calls: Sequence[Call]) -> set[str]:
    return {call.response.prompt_id for call in calls}


def counted_by(run: Run, function: str) -> Run:
    """A copy with one response for each run of the program, as that outcome function has it."""
    assert run.trace
    trace, masks = run.trace, Masks(run.trace.ignored)
    ended = {response.repeat: response for response in run.responses}
    told = {each.repeat for each in with_an_outcome(trace)}
    responses = []
    for each in (each for each in trace.runs if each.repeat in ended):
        summary = summary_of(each, ended[each.repeat])
        if function == BY_ACTIONS and each.repeat in told:
            status = [f"(exit {each.exit_code})"] if each.exit_code else []
            summary = summary_of(each.model_copy(update={"end": "finished"}), summary)
            summary.outcome = PATH_JOINT.join([*(each.actions or [NO_TOOLS]), *status])
            if each.final[1:] or each.printed or trace.ignored:
                summary.content, summary.tool_calls = masks.less_ignored(final_answer(each)), ()
        responses.append(summary)
    outcome = OutcomeFunction(name=function, source="trace")
    return run.model_copy(update={"responses": responses, "outcome": outcome})


def counted_alike(runs: Sequence[Run], other: OutcomeFunction | None = None) -> list[Run]:
    """By their actions, unless a baseline or another trace holds too little for that."""
    own = {run.outcome.name for run in runs if _can_be_recounted(run) and run.outcome}
    function = BY_NAMES if len(own) > 1 else BY_ACTIONS
    function = other.name if other and other.source == "trace" else function
    return [
        counted_by(lined_up(run), function)
        if _can_be_recounted(run) and run.outcome and run.outcome.name != function
        else run
        for run in runs
    ]


def _can_be_recounted(run: Run) -> bool:
    return bool(run.trace and run.outcome and run.outcome.source == "trace" and not run.redacted)


def settled(run: Run) -> Run:
    """A trace as its journal has it, with its runs in order and their parallel calls lined up."""
    assert run.trace
    ended = {response.repeat: response for response in run.responses}
    runs = run.trace.runs = sorted(run.trace.runs, key=lambda each: each.repeat)
    as_begun = [sorted(each.steps, key=lambda call: call.response.start or 0) for each in runs]
    for each, steps in zip(runs, aligned(as_begun), strict=True):
        each.steps = steps
        each.end = each.end if each.repeat in ended else "interrupted"
    note_calls_lost_in_common(runs)
    function = run.outcome.name if run.outcome else BY_NAMES
    if function == BY_ACTIONS:
        run.trace.set_aside = note_actions(runs, run.prompts, Masks(run.trace.ignored))
    run.responses = counted_by(run, function).responses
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
