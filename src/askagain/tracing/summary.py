"""Tell the user about a traced program: its paths, and the steps at which its runs diverge.

A step of a trace is one model call, and a path is the sequence of tools that a run called. The
class `Step`, however, is a next step that is suggested to the user.

A `TraceReport` has three views of where runs differ. `split` is the first difference of any kind,
`branchings` are all the steps at which they differ, and `deciding` is the one of those that best
predicts how a run ends. Each lists its `ways`: the different things that runs said or sent there.
"""

import shlex
from collections.abc import Iterator

from askagain.difference.size_words import in_full, retrieval_sentence
from askagain.render.excerpts import parting
from askagain.render.summary import MINOR, Caveat, Chart, Check, Example, Section, Step, Summary
from askagain.schema.formatting import clipped, counted, listed, span
from askagain.schema.report import Report
from askagain.schema.traces import (
    END_WORDS,
    NO_TOOLS,
    PATH_JOINT,
    Branching,
    Deciding,
    End,
    FailedRuns,
    Likeness,
    Path,
    Split,
    TraceReport,
)
from askagain.wording import sections
from askagain.wording.commands import Names, diagnose_step, files_steps, needs
from askagain.wording.conditions import server_title
from askagain.wording.rates import share_bar
from askagain.wording.sections import doubts_of

_ABOUT = (
    "askagain ran a program several times, and recorded its calls to the model. A step is one such"
    " call, and a path is the sequence of tools that a run called."
)
_WAYS_SHOWN, _STEPS_SHOWN = 3, 3
_LONG_PATH, _LONG_CALL = 120, 60
_MOSTLY = 0.6
_WEBSOCKET = "HTTP 426"
_WITHOUT_A_STEP = {
    "program": "Runs with the same answers ended differently, so it is the program's own doing.",
    "unknown": "The answers differ too, but no one step goes with that. Replay a run to see why.",
}
_HINTS: dict[End, Caveat] = {
    "no_call": Caveat(
        "No call",
        "The program must read OPENAI_BASE_URL (see --api), or be given {url} as an argument.",
    ),
    "crashed": Caveat(
        "Not recorded", "The failed runs' error output. Replay one to read it.", mark=MINOR
    ),
    "hung": Caveat("Hung", "If it is only slow, raise --timeout."),
}


def summary(report: Report, trace: TraceReport, names: Names) -> Summary:
    """Build the summary of a trace's report."""
    server = [server_title(report.conditions)] if report.conditions["model"] else []
    size = f"{counted(trace.runs, 'run')}, {counted(trace.calls, 'call')}"
    paths = [{"Runs": f"{path.count:,}", "Path": path_text(path)} for path in trace.all_paths]
    own = Summary(
        subject=[" · ".join([report.conditions["set"], *server, size])],
        verdict=_verdict(trace) + ("" if report.lead.rate is None else doubts_of(report.warnings)),
        about=_ABOUT,
        caveats=list(_caveats(trace)),
        steps=[*_next_steps(report, trace, names), *files_steps(names)],
        chart=_chart(trace),
        checks=[*_path_checks(trace), *_step_checks(trace)],
        examples=list(_examples(trace)),
        sections=[
            Section("Step by step", report.step_trees, is_open=True),
            sections.every_response(report),
            sections.table_section("Paths", paths),
            sections.table_section("Where runs diverge", map(_row, trace.branchings)),
            *sections.measurements(report),
        ],
    )
    # The verdict counts the runs that failed.
    warnings = [warning for warning in report.warnings if warning.code != "unscorable"]
    return sections.completed(own, report, warnings)


def path_text(path: Path, *, with_end: bool = True) -> str:
    """Format a path. With `with_end`, add how its runs ended if they ended badly."""
    steps = path.actions or path.steps
    if isinstance(path, FailedRuns) and with_end:
        steps = [*steps, f"({': '.join(filter(None, [END_WORDS[path.end], path.detail]))})"]
    return PATH_JOINT.join(steps) or NO_TOOLS


def _verdict(trace: TraceReport) -> str:
    """Say how many runs failed or varied, and what explains that."""
    # With no rate, too few runs could be compared: the rest may have lost a call, or made none.
    has_rates = trace.path_rate.rate is not None
    finished, sentences = sum(path.count for path in trace.paths), []
    if failed := trace.runs - finished:
        how = "failed" if has_rates else "did not finish well"
        sentences.append(f"{failed:,} of {counted(trace.runs, 'run')} {how}.")
    paths = {path_text(path, with_end=False) for path in trace.all_paths if has_rates}
    paths = paths or {path_text(path) for path in trace.paths}
    if (len(paths) > 1 or trace.final_answers > 1) and not failed:
        answers = counted(trace.final_answers, "final answer")
        sentences.append(
            f"Runs vary: {counted(len(paths), 'path')} and {answers} in {finished:,} runs."
        )
    if likeness := trace.replayed:
        sentences.append(_likeness(likeness))
    elif deciding := trace.deciding:
        sentences.append(_decision(deciding))
    elif has_rates and trace.ends_follow:
        sentences.append(_WITHOUT_A_STEP[trace.ends_follow])
    elif has_rates and failed:
        sentences.append("The others ended alike.")
    elif trace.split and finished > 1 and len(paths) == trace.final_answers == 1:
        sentences.append("Runs vary on the way, but came by one path to one answer.")
    elif not trace.split and finished > 1:
        sentences.append(
            f"No difference was seen in {finished:,} runs, which does not prove that there is none."
        )
    return " ".join(sentences) or "Too few runs finished to be compared."


def _decision(deciding: Deciding) -> str:
    """Say which step decides how the runs end, and how sure that is."""
    sent = "the same things in another order" if deciding.is_reordered else "another request"
    how = f"the program itself sent {sent}"
    if deciding.cause == "endpoint":
        how = "the endpoint chose otherwise" if deciding.kind == "action" else "the answer varied"
    failing = [way for way in deciding.ways if way.failed]
    if deciding.kind == "action" and len(failing) == 1 and failing[0].failed == failing[0].count:
        how = f"every run that called {clipped(failing[0].text, _LONG_CALL)} there failed"
    what = {"failure": "whether it fails", "path": "the path", "output": "the answer"}
    verb = f"decides {what[deciding.follows]}" if deciding.is_whole else "matters most"
    if deciding.may_be_chance:
        steps = " or ".join(map(str, [deciding.step, *deciding.or_steps[:_STEPS_SHOWN]]))
        return (
            f"Step {steps} may decide {what[deciding.follows]}: {how}. In so few runs that may be"
            " chance; raise --n."
        )
    if steps := listed(list(map(str, deciding.or_steps))):
        return f"Step {deciding.step} or {steps} {verb}; so few runs cannot tell which. Raise --n."
    return f"Step {deciding.step} {verb}: {how}."


def _likeness(like: Likeness) -> str:
    """Say how many runs ended as the replayed run did, and what follows from that."""
    share = f"{like.alike:,} of {like.runs:,} ended as run {like.run} did ({span(like.ci)})"
    if like.alike == like.runs:
        conclusion = (
            "so it was mostly settled by then" if like.ci[0] > _MOSTLY else "which is too few"
        )
        return f"Live from step {like.live_from}, {share}, {conclusion}."
    return (
        f"Live from step {like.live_from}, {share}, so what decides it comes at that step or later."
    )


def _caveats(trace: TraceReport) -> Iterator[Caveat]:
    ends = {failure.end for failure in trace.failures}
    yield from (hint for end, hint in _HINTS.items() if end in ends)
    if any(_WEBSOCKET in failure.detail for failure in trace.failures):
        yield Caveat("WebSocket", "Only HTTP can be traced. Turn the client's WebSocket mode off.")
    if trace.set_aside:
        message = f"Fresh in every run: {listed(trace.set_aside, 4)}."
        yield Caveat(
            "Set aside", message, mark=MINOR, unquoted="Arguments that are fresh in every run."
        )
    if trace.outputs > 1 and trace.outputs == trace.runs and not trace.branchings:
        yield Caveat("Output", "Every run printed something else. --ignore sets a part aside.")
    if trace.split and (size := trace.split.size):
        effect = trace.split.retrieval
        message = in_full(size) + (f" {retrieval_sentence(effect)}" if effect else "")
        yield Caveat("Size", message, mark="✗" if size.kind == "corruption" else MINOR)
    if trace.failed_calls:
        calls = counted(trace.failed_calls, "call")
        yield Caveat("Errors", f"{calls} got no answer, and are no steps.")


def _next_steps(report: Report, trace: TraceReport, names: Names) -> Iterator[Step]:
    """Yield what the user may do next: replay a run, hold a request steady, or diagnose."""
    split = trace.deciding or next(
        (branching for branching in trace.branchings if branching.kind != "harmless"), None
    )
    outlier = trace.deciding.odd_run if trace.deciding else next(iter(trace.failed_runs), None)
    if outlier and not report.redacted and trace.calls:
        words = ["askagain replay", shlex.quote(names.run or "trace.json"), f"--run {outlier}"]
        program = names.program or ["YOUR", "COMMAND"]
        words.append(f"-- {shlex.join(program)}")
        how = "It runs the program on that run's recorded answers, with no server."
        how += "" if names.program else " Put in the command that starts the program."
        note = f"{how} {needs(names.run or 'trace.json', '', server=False)}"
        yield Step("See it again", words=words, is_private=bool(names.program), note=note)
    if split and split.cause == "request":
        yield Step("Hold steady", f"the program's {split.where or 'request'} at step {split.step}")
    elif split and not report.redacted:
        yield diagnose_step(names)


def _step_checks(trace: TraceReport) -> Iterator[Check]:
    """Yield a line for each of the first few branchings, other than the deciding one."""
    deciding = trace.deciding
    others = [
        branching
        for branching in trace.branchings
        if not deciding or (branching.step, branching.kind) != (deciding.step, deciding.kind)
    ]
    for branching in others[:_STEPS_SHOWN] if deciding or others[1:] else ():
        yield Check(MINOR, f"Step {branching.step}", _what_differs(branching))
    if more := others[_STEPS_SHOWN:]:
        yield Check(MINOR, "Also", f"{counted(len(more), 'more step')}, which -v shows.")


def _what_differs(branching: Branching) -> str:
    """Say what differs at a branching."""
    location = f" in {branching.where}" if branching.where else ""
    return {
        "harmless": f"{branching.what}{location} differs; ignored, though it can matter",
        "request": f"the program sent something else{location}",
        "wording": f"the answer came in {branching.distinct:,} wordings",
        "action": f"the endpoint chose among {branching.distinct:,} calls",
    }[branching.kind]


def _row(branching: Branching) -> dict[str, str]:
    """Build a branching's row for the table of steps at which runs diverge."""
    ways = "; ".join(f"{way.count}× {clipped(way.text, _LONG_CALL)}" for way in branching.ways)
    return {"Step": str(branching.step), "What differs": _what_differs(branching), "Variants": ways}


def _examples(trace: TraceReport) -> Iterator[Example]:
    split = trace.deciding or next(iter(trace.branchings), trace.split)
    if split and split.ways:
        yield _example(split)
    if trace.printed and not trace.deciding:
        ways = [(f"{way.count}×", way.text) for way in trace.printed[:_WAYS_SHOWN]]
        yield Example(ways, caption="The program printed:", is_private=True)


def _chart(trace: TraceReport) -> Chart | None:
    if trace.answer_rate.rate is None:
        return None
    shares = {"in path": trace.path_rate, "in final answer": trace.answer_rate}
    return Chart(
        "two runs differ",
        [share_bar(name, rate.rate, rate.shown) for name, rate in shares.items()],
        legend="This is the share of pairs of runs that differ, not of runs that fail. Two runs"
        " differ in path when their tool calls, arguments or exit statuses do.",
    )


def _path_checks(trace: TraceReport) -> Iterator[Check]:
    """Yield a line for each path, with the number of runs that took it."""
    texts = list(map(path_text, trace.all_paths))
    if any(len(text) > _LONG_PATH for text in texts):
        opening, rests = parting(texts)
        texts = [opening + rest for rest in rests]
    for path, text in zip(trace.all_paths, texts, strict=True):
        mark = "✗" if isinstance(path, FailedRuns) else MINOR
        yield Check(mark, counted(path.count, "run"), text)


def _example(split: Split) -> Example:
    """Quote the most common variants at a step."""
    what = "the endpoint answered" if split.cause == "endpoint" else "the program sent"
    ways = split.ways[:_WAYS_SHOWN]
    return Example(
        [(f"{way.count}×", way.text) for way in ways],
        caption=f"At step {split.step} {what}" + (f", in {split.where}:" if split.where else ":"),
        rarer=split.distinct - len(ways),
        is_private=split.cause == "request",
    )
