"""Build the part of a report that describes a trace: its paths, its ends and its rates.

A path is the sequence of tools that one run of the program called.
"""

from collections import Counter
from collections.abc import Hashable
from typing import Literal

from askagain.analysis.arm_results import MAX_UNSCORABLE
from askagain.schema.rates import ArmReport, Rate
from askagain.schema.run import Run
from askagain.schema.traces import (
    BY_ACTIONS,
    BY_NAMES,
    FailedRuns,
    Likeness,
    Path,
    ProgramRun,
    Trace,
    TraceReport,
)
from askagain.stats.intervals import wilson
from askagain.tracing.branchings import branchings_of, split_of, ways_of
from askagain.tracing.calls import name_of
from askagain.tracing.masks import Masks
from askagain.tracing.outcomes import counted_by, live_end, with_an_outcome
from askagain.tracing.steps import lined_up


def trace_report(run: Run, arm: ArmReport) -> TraceReport | None:
    """Build the report of a trace, or return None if the run is no trace."""
    if run.trace is None:
        return None
    has_paths = run.outcome and run.outcome.source == "trace"
    is_by_names = bool(run.outcome and run.outcome.name == BY_NAMES)
    parting, run = run.trace.parting(), lined_up(run)
    assert run.trace
    runs, with_outcome = run.trace.runs, with_an_outcome(run.trace)

    def path_of(program_run: ProgramRun) -> tuple[tuple[str, ...], tuple[str, ...]]:
        has_arguments = program_run.actions != program_run.path and not is_by_names
        return tuple(program_run.path), tuple(program_run.actions if has_arguments else ())

    paths = Counter(path_of(program_run) for program_run in runs if program_run.end == "finished")
    failed = [program_run for program_run in runs if program_run.end != "finished"]
    failures = Counter(
        (program_run.end, path_of(program_run), _detail(program_run)) for program_run in failed
    )
    printed = Counter(program_run.printed for program_run in with_outcome)
    branchings, deciding = branchings_of(run)
    return TraceReport(
        runs=len(runs),
        calls=sum(len(program_run.steps) for program_run in runs),
        failed_calls=sum(len(program_run.failed) for program_run in runs),
        paths=[
            Path(steps=list(steps), actions=list(actions), count=count)
            for (steps, actions), count in paths.most_common()
        ],
        failures=[
            FailedRuns(
                end=end, steps=list(steps), actions=list(actions), detail=detail, count=count
            )
            for (end, (steps, actions), detail), count in failures.most_common()
        ],
        final_answers=len({response.text for response in run.responses if not response.error}),
        path_rate=_rate(arm.levels["outcome"]) if has_paths else Rate(),
        answer_rate=_rate(arm.levels["text"]),
        split=parting and split_of(run, parting),
        branchings=branchings,
        deciding=deciding,
        ends_follow=None if deciding else _ends_follow(with_outcome, Masks(run.trace.ignored)),
        failed_runs=[
            program_run.repeat + 1 for program_run in failed if program_run.end != "interrupted"
        ],
        outputs=len(printed) if any(printed) else 0,
        printed=ways_of(printed) if len(printed) > 1 and not run.redacted else [],
        set_aside=run.trace.set_aside,
        replayed=_likeness(run.trace),
    )


def _ends_follow(runs: list[ProgramRun], masks: Masks) -> Literal["program", "unknown"] | None:
    """Say what differing ends can be put down to, or return None if the runs ended alike.

    It is the program's doing only if two runs got the same answers, and ended differently.
    """
    by_answers: dict[Hashable, set[Hashable]] = {}
    for run in runs:
        answers = tuple(
            (step.action, masks.without_ignored(step.response.content)) for step in run.steps
        )
        by_answers.setdefault(answers, set()).add((run.exit_code, run.printed))
    if any(len(ends) > 1 for ends in by_answers.values()):
        return "program"
    return "unknown" if len({(run.exit_code, run.printed) for run in runs}) > 1 else None


def _likeness(trace: Trace) -> Likeness | None:
    """Count the runs that ended as the replayed run did.

    Return None if the trace is no replay or too many runs were lost, since a lost run may well exit
    as a failed one did.
    """
    ended = with_an_outcome(trace)
    attempted = sum(run.end != "interrupted" for run in trace.runs)
    if (
        not (replayed := trace.replayed)
        or not ended
        or len(ended) < (1 - MAX_UNSCORABLE) * attempted
    ):
        return None
    alike = sum(
        live_end(replayed.sense, run, replayed.live_from, trace.ignored) == replayed.end
        for run in ended
    )
    ci = wilson(alike, len(ended))
    return Likeness(
        run=replayed.run, live_from=replayed.live_from, alike=alike, runs=len(ended), ci=ci
    )


def summary_problems(run: Run) -> list[str]:
    """List the program runs whose stored summary does not follow from their calls.

    The rates rest on one summary response for each run of the program, so its calls must bear that
    response out.
    """
    assert run.trace
    summaries = {response.repeat: response for response in run.responses}
    function = run.outcome.name if run.outcome and run.outcome.source == "trace" else BY_ACTIONS
    expected = {response.repeat: response for response in counted_by(run, function).responses}
    problems = []
    for program_run in (
        program_run for program_run in run.trace.runs if program_run.end != "interrupted"
    ):
        stored, due = summaries.pop(program_run.repeat, None), expected.get(program_run.repeat)
        holds = stored and due and bool(stored.error) == bool(due.error)
        # Redaction gives joined texts and paths numbers of their own.
        if stored and due and holds and not due.error and not run.redacted:
            holds = (stored.text, stored.outcome) == (due.text, due.outcome)
            holds &= all(step.name == name_of(step.response) for step in program_run.steps)
        if not holds:
            problems.append(
                f"Run {program_run.repeat + 1} of the program does not follow from its calls."
            )
    return problems + [f"Run {repeat + 1} of the program has no calls." for repeat in summaries]


def _rate(level: Rate) -> Rate:
    """Copy only the fields of `Rate` from a level's report."""
    return Rate(**{name: getattr(level, name) for name in Rate.model_fields})


def _detail(run: ProgramRun) -> str:
    """Describe a failed run by its exit status and the error of its last failed call."""
    errors = [call.response.error.label for call in run.failed if call.response.error]
    code = [f"exit {run.exit_code}"] if run.end == "crashed" else []
    return ", after ".join([*code, *errors[-1:]])
