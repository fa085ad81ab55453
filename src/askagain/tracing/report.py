"""What a report says of a trace: its paths, its ends and its rates."""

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
    if run.trace is None:
        return None
    has_paths = run.outcome and run.outcome.source == "trace"
    is_by_names = bool(run.outcome and run.outcome.name == BY_NAMES)
    parting, run = run.trace.parting(), lined_up(run)
    assert run.trace
    runs, told = run.trace.runs, with_an_outcome(run.trace)

    def path_of(each: ProgramRun) -> tuple[tuple[str, ...], tuple[str, ...]]:
        has_arguments = each.actions != each.path and not is_by_names
        return tuple(each.path), tuple(each.actions if has_arguments else ())

    paths = Counter(path_of(each) for each in runs if each.end == "finished")
    failed = [each for each in runs if each.end != "finished"]
    failures = Counter((each.end, path_of(each), _detail(each)) for each in failed)
    printed = Counter(each.printed for each in told)
    branchings, deciding = branchings_of(run)
    return TraceReport(
        runs=len(runs),
        calls=sum(len(each.steps) for each in runs),
        failed_calls=sum(len(each.failed) for each in runs),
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
        final_answers=len({each.text for each in run.responses if not each.error}),
        path_rate=_rate(arm.levels["outcome"]) if has_paths else Rate(),
        answer_rate=_rate(arm.levels["text"]),
        split=parting and split_of(run, parting),
        branchings=branchings,
        deciding=deciding,
        ends_follow=None if deciding else _ends_follow(told, Masks(run.trace.ignored)),
        failed_runs=[each.repeat + 1 for each in failed if each.end != "interrupted"],
        outputs=len(printed) if any(printed) else 0,
        printed=ways_of(printed) if len(printed) > 1 and not run.redacted else [],
        set_aside=run.trace.set_aside,
        replayed=_likeness(run.trace),
    )


def _ends_follow(runs: list[ProgramRun], masks: Masks) -> Literal["program", "unknown"] | None:
    """It is the program's doing only if two runs got the same answers, and ended differently."""
    by_answers: dict[Hashable, set[Hashable]] = {}
    for run in runs:
        answers = tuple((s.action, masks.less_ignored(s.response.content)) for s in run.steps)
        by_answers.setdefault(answers, set()).add((run.exit_code, run.printed))
    if any(len(ends) > 1 for ends in by_answers.values()):
        return "program"
    return "unknown" if len({(run.exit_code, run.printed) for run in runs}) > 1 else None


def _likeness(trace: Trace) -> Likeness | None:
    """None where too many runs were lost, since a lost run may well exit as a failed one did."""
    ended = with_an_outcome(trace)
    tried = sum(run.end != "interrupted" for run in trace.runs)
    if not (like := trace.replayed) or not ended or len(ended) < (1 - MAX_UNSCORABLE) * tried:
        return None
    alike = sum(
        live_end(like.sense, run, like.live_from, trace.ignored) == like.end for run in ended
    )
    ci = wilson(alike, len(ended))
    return Likeness(run=like.run, live_from=like.live_from, alike=alike, runs=len(ended), ci=ci)


def summary_problems(run: Run) -> list[str]:
    """The rates are of one response for each run of the program, which its calls must bear out."""
    assert run.trace
    summaries = {response.repeat: response for response in run.responses}
    function = run.outcome.name if run.outcome and run.outcome.source == "trace" else BY_ACTIONS
    expected = {response.repeat: response for response in counted_by(run, function).responses}
    problems = []
    for each in (each for each in run.trace.runs if each.end != "interrupted"):
        stored, due = summaries.pop(each.repeat, None), expected.get(each.repeat)
        holds = stored and due and bool(stored.error) == bool(due.error)
        # Redaction gives joined texts and paths numbers of their own.
        if stored and due and holds and not due.error and not run.redacted:
            holds = (stored.text, stored.outcome) == (due.text, due.outcome)
            holds &= all(step.name == name_of(step.response) for step in each.steps)
        if not holds:
            problems.append(f"Run {each.repeat + 1} of the program does not follow from its calls.")
    return problems + [f"Run {repeat + 1} of the program has no calls." for repeat in summaries]


def _rate(level: Rate) -> Rate:
    return Rate(**{name: getattr(level, name) for name in Rate.model_fields})


def _detail(run: ProgramRun) -> str:
    errors = [call.response.error.label for call in run.failed if call.response.error]
    code = [f"exit {run.exit_code}"] if run.end == "crashed" else []
    return ", after ".join([*code, *errors[-1:]])
