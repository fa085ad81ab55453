"""How a run of the program ended."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from askagain.schema.traces import (
    PATH_JOINT,
    Call,
    End,
    Follows,
    ProgramRun,
    Trace,
)
from askagain.tracing.harmless import AN_ID, Masks
from askagain.tracing.programs import Exit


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
