"""A traced program: its paths, and where its runs part."""

from collections.abc import Iterator

from askagain.difference.size_words import in_full, retrieval_sentence
from askagain.render.excerpts import parting
from askagain.render.summary import MINOR, Caveat, Chart, Check, Example, Section, Step, Summary
from askagain.schema.formatting import counted
from askagain.schema.report import Report
from askagain.schema.traces import NO_TOOLS, PATH_JOINT, End, FailedRuns, Path, Split, TraceReport
from askagain.wording import sections
from askagain.wording.caveats import doubts_of
from askagain.wording.commands import Names, diagnose_step, files_steps
from askagain.wording.conditions import server_title
from askagain.wording.rates import share_bar

_WAYS = 3
_LONG_PATH = 120
_ENDS: dict[End, str] = {
    "finished": "finished",
    "crashed": "crashed",
    "hung": "hung",
    "no_call": "called no model",
    "call_failed": "lost a call",
    "interrupted": "interrupted",
}
_HINTS: dict[End, Caveat] = {
    "no_call": Caveat(
        "No call",
        "The program must read OPENAI_BASE_URL (see --api), or be given {url} as an argument.",
    ),
    "crashed": Caveat("Crashed", "--show-output shows what the program says."),
    "hung": Caveat("Hung", "If it is only slow, raise --timeout."),
}


def summary(report: Report, trace: TraceReport, names: Names) -> Summary:
    server = [server_title(report.conditions)] if report.conditions["model"] else []
    size = f"{counted(trace.runs, 'run')}, {counted(trace.calls, 'call')}"
    paths = [{"Runs": f"{each.count:,}", "Path": path_text(each)} for each in trace.all_paths]
    own = Summary(
        subject=[" · ".join([report.conditions["set"], *server, size])],
        verdict=_verdict(trace) + ("" if report.lead.rate is None else doubts_of(report.warnings)),
        caveats=list(_caveats(trace)),
        steps=[*_steps(report, trace.split, names), *files_steps(names)],
        chart=_chart(trace),
        checks=list(_path_checks(trace)),
        examples=[_example(trace.split)] if trace.split and trace.split.ways else [],
        sections=[
            Section("Step by step", report.step_trees, is_open=True),
            sections.every_response(report),
            sections.tabled("Paths", paths),
            *sections.measurements(report),
        ],
    )
    # The verdict counts the runs that failed.
    warnings = [each for each in report.warnings if each.code != "unscorable"]
    return sections.completed(own, report, warnings)


def path_text(path: Path) -> str:
    """With how it ended, where that was badly."""
    steps = path.steps
    if isinstance(path, FailedRuns):
        steps = [*steps, f"({': '.join(filter(None, [_ENDS[path.end], path.detail]))})"]
    return PATH_JOINT.join(steps) or NO_TOOLS


def _verdict(trace: TraceReport) -> str:
    finished, said = sum(path.count for path in trace.paths), []
    if failed := trace.runs - finished:
        said.append(f"{failed:,} of {counted(trace.runs, 'run')} did not finish well.")
    if split := trace.split:
        paths = counted(len(trace.paths), "path")
        answers = counted(trace.final_answers, "final answer")
        if len(trace.paths) > 1 or trace.final_answers > 1:
            said.append(f"Runs vary: {paths} and {answers} in {finished:,} runs.")
        elif finished > 1:
            said.append("Runs vary on the way, but came by one path to one answer.")
        sent = "the same things in another order" if split.is_reordered else "another request"
        how = f"the program itself sent {sent}"
        if split.cause == "endpoint":
            how = "the same request got another response"
        said.append(f"They part at step {split.step}, where {how}.")
    elif finished > 1:
        said.append(
            f"No difference was seen in {finished:,} runs, which does not prove that there is none."
        )
    return " ".join(said) or "Too few runs finished to be compared."


def _caveats(trace: TraceReport) -> Iterator[Caveat]:
    ends = {each.end for each in trace.failures}
    yield from (hint for end, hint in _HINTS.items() if end in ends)
    if trace.split and (size := trace.split.size):
        effect = trace.split.retrieval
        said = in_full(size) + (f" {retrieval_sentence(effect)}" if effect else "")
        yield Caveat("Size", said, mark="✗" if size.kind == "corruption" else MINOR)
    if trace.failed_calls:
        calls = counted(trace.failed_calls, "call")
        yield Caveat("Errors", f"{calls} got no answer, and are no steps.")


def _steps(report: Report, split: Split | None, names: Names) -> Iterator[Step]:
    if split and split.cause == "request":
        yield Step("Hold steady", f"the program's {split.where or 'request'} at step {split.step}")
    elif split and not report.redacted:
        yield diagnose_step(names)


def _chart(trace: TraceReport) -> Chart | None:
    if trace.answer_rate.rate is None:
        return None
    shares = {"in path": trace.path_rate, "in final answer": trace.answer_rate}
    return Chart(
        "two runs differ",
        [share_bar(name, each.rate, each.shown) for name, each in shares.items()],
        legend="Two runs differ in path when they call other tools, or call them in another order.",
    )


def _path_checks(trace: TraceReport) -> Iterator[Check]:
    texts = list(map(path_text, trace.all_paths))
    if any(len(text) > _LONG_PATH for text in texts):
        opening, rests = parting(texts)
        texts = [opening + rest for rest in rests]
    for path, text in zip(trace.all_paths, texts, strict=True):
        mark = "✗" if isinstance(path, FailedRuns) else MINOR
        yield Check(mark, counted(path.count, "run"), text)


def _example(split: Split) -> Example:
    what = "the endpoint answered" if split.cause == "endpoint" else "the program sent"
    ways = split.ways[:_WAYS]
    return Example(
        [(f"{way.count}×", way.text) for way in ways],
        caption=f"At step {split.step} {what}" + (f", in {split.where}:" if split.where else ":"),
        rarer=split.distinct - len(ways),
        is_private=split.cause == "request",
    )
