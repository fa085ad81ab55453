"""Work out how each run of a traced program ended, and summarise it as one response.

The rates are computed from those summaries. A run's path is the sequence of tools that it called,
and its actions are those calls with their arguments. A call is lost if it failed and no retry
succeeded.
"""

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


def end_of(program_exit: Exit | None, calls: list[Call], outlines: Mapping[str, str]) -> End:
    """Classify how a run ended. `program_exit` is None if the run was interrupted.

    `outlines` maps each prompt id to a digest of the request without its timestamps.
    """
    if program_exit is None:
        return "interrupted"
    if program_exit.code is None:
        return "hung"
    if program_exit.code:
        return "crashed"
    if not calls:
        return "no_call"
    return "call_failed" if _lost_a_call(calls, outlines.__getitem__) else "finished"


def _lost_a_call(calls: list[Call], outline: Callable[[str], str]) -> bool:
    """Tell whether a call failed, and no request with the same outline was answered after it."""
    answered = set()
    for call in sorted(calls, key=lambda call: -(call.response.end or 0)):
        if not call.response.error:
            answered.add(outline(call.response.prompt_id))
        elif outline(call.response.prompt_id) not in answered:
            return True
    return False


def with_an_outcome(trace: Trace) -> list[ProgramRun]:
    """Return the runs whose end counts as an outcome.

    A failing exit status is an outcome too, unless a lost call explains it or, outside a replay, no
    run finished.
    """
    runs = [
        run
        for run in trace.runs
        if run.end == "finished"
        or (run.end == "crashed" and (run.exit_code or 0) > 0 and run.steps and _was_served(run))
    ]
    return runs if trace.replayed or any(run.end == "finished" for run in runs) else []


def _was_served(run: ProgramRun) -> bool:
    """Tell whether the run lost no call."""
    return not _lost_a_call([*run.steps, *run.failed], str)


def final_answer(run: ProgramRun) -> str:
    """Join the run's final responses, sorted, and its output unless that repeats one of them."""
    texts = [response.text for response in run.final]
    return "\n".join([*sorted(texts), *([run.printed] if run.printed not in ("", *texts) else [])])


def end_in(sense: Follows, run: ProgramRun, masks: Masks) -> str:
    """Return the run's end in one sense: its output, its exit status or its actions."""
    if sense == "output":
        return masks.without_ignored(final_answer(run))
    return str(run.exit_code) if sense == "failure" else PATH_JOINT.join(run.actions)


def live_end(sense: Follows, run: ProgramRun, live_from: int, ignored: Sequence[str]) -> str:
    """Return the run's end in one sense, counting only the actions from step `live_from` on.

    Ids in the actions are masked here. A replayed id is the same in every run, so it is not set
    aside as it was when recorded.
    """
    if sense != "path":
        return end_in(sense, run, Masks(ignored))
    live = run.model_copy(update={"steps": run.steps[max(live_from - 1, 0) :]})
    return Masks(ignored, [AN_ID]).text(PATH_JOINT.join(live.actions)).replace('"…"', "…")


def note_calls_lost_in_common(runs: Sequence[ProgramRun]) -> None:
    """Mark a finished run "call_failed" if another run also sent a request that it lost.

    A time that two runs both send does not come from a clock, so a call with another time is no
    retry.
    """
    senders = Counter(name for run in runs for name in _requests([*run.steps, *run.failed]))
    for run in runs:
        unanswered = _requests(run.failed) - _requests(run.steps)
        if run.end == "finished" and any(senders[name] > 1 for name in unanswered):
            run.end = "call_failed"


def _requests(calls: Sequence[Call]) -> set[str]:
    """Return the prompt ids of the calls."""
    return {call.response.prompt_id for call in calls}


def counted_by(run: Run, function: str) -> Run:
    """Return a copy with one response for each program run, under the named outcome function."""
    assert run.trace
    trace, masks = run.trace, Masks(run.trace.ignored)
    ended = {response.repeat: response for response in run.responses}
    repeats_with_outcome = {program_run.repeat for program_run in with_an_outcome(trace)}
    responses = []
    for program_run in (program_run for program_run in trace.runs if program_run.repeat in ended):
        summary = summary_of(program_run, ended[program_run.repeat])
        if function == BY_ACTIONS and program_run.repeat in repeats_with_outcome:
            status = [f"(exit {program_run.exit_code})"] if program_run.exit_code else []
            summary = summary_of(program_run.model_copy(update={"end": "finished"}), summary)
            summary.outcome = PATH_JOINT.join([*(program_run.actions or [NO_TOOLS]), *status])
            if program_run.final[1:] or program_run.printed or trace.ignored:
                summary.content, summary.tool_calls = (
                    masks.without_ignored(final_answer(program_run)),
                    (),
                )
        responses.append(summary)
    outcome = OutcomeFunction(name=function, source="trace")
    return run.model_copy(update={"responses": responses, "outcome": outcome})


def with_common_outcome(runs: Sequence[Run], other: OutcomeFunction | None = None) -> list[Run]:
    """Recount traces under one outcome function, so that they can be compared.

    They are counted by their actions, unless a baseline (whose function is `other`) or one of the
    traces holds too little for that.
    """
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


def complete_trace(run: Run) -> Run:
    """Complete, in place, a trace as its journal has it, and return it.

    Sort its runs, align their parallel calls, and derive the responses, the API and the model.
    """
    assert run.trace
    ended = {response.repeat: response for response in run.responses}
    runs = run.trace.runs = sorted(run.trace.runs, key=lambda program_run: program_run.repeat)
    in_start_order = [
        sorted(program_run.steps, key=lambda call: call.response.start or 0) for program_run in runs
    ]
    for program_run, steps in zip(runs, aligned(in_start_order), strict=True):
        program_run.steps = steps
        program_run.end = program_run.end if program_run.repeat in ended else "interrupted"
    note_calls_lost_in_common(runs)
    function = run.outcome.name if run.outcome else BY_NAMES
    if function == BY_ACTIONS:
        run.trace.set_aside = note_actions(runs, run.prompts, Masks(run.trace.ignored))
    run.responses = counted_by(run, function).responses
    calls = [call for program_run in runs for call in [*program_run.steps, *program_run.failed]]
    models = (prompt.body.get("model") for prompt in run.prompts)
    run.api = calls[0].api if calls else run.api
    run.model = ", ".join(sorted({name for name in models if isinstance(name, str)})) or None
    return run


def summary_of(run: ProgramRun, timed: Response) -> Response:
    """Build the one response that stands for a program run. `timed` supplies its times."""
    responses = [step.response for step in run.steps]
    summary = Response(
        arm="main",
        prompt_id=TASK,
        repeat=run.repeat,
        part=timed.part,
        start=timed.start,
        end=timed.end,
        prompt_tokens=sum(response.prompt_tokens or 0 for response in responses) or None,
        completion_tokens=sum(response.completion_tokens or 0 for response in responses) or None,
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
