"""How a run of the program ended."""

from collections.abc import Callable, Mapping

from askagain.schema.traces import (
    PATH_JOINT,
    Call,
    End,
    Follows,
    ProgramRun,
    Trace,
)
from askagain.tracing.harmless import Masks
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
