"""A traced program on one screen: its paths, and where its runs part."""

from collections.abc import Iterator

from askagain.render import distances, variation, wording
from askagain.render.blocks import Block, Code, Paragraph, Row, Rows
from askagain.render.screens import audit, parts
from askagain.schema.formatting import counted
from askagain.schema.report import Report
from askagain.schema.traces import Path, Split, TraceReport

_WAYS = 3


def screen(report: Report, names: parts.Names, room: int) -> Iterator[Block]:
    trace = report.trace
    assert trace
    yield parts.heading(*facts(report, trace))
    yield parts.BLANK
    yield Code(path_lines(trace, 2 + room))
    yield parts.BLANK
    if room and trace.answer_rate.rate is not None:
        yield from (*audit.share_bars(report, 0), parts.BLANK)
    if trace.split and trace.split.ways:
        yield from (Code(split_lines(trace.split, 2 if room < 2 else _WAYS)), parts.BLANK)
    warnings = [each for each in report.warnings if each.code != "unscorable"]
    if rows := [*_hints(trace), *parts.warning_rows(warnings, min(room, 2))]:
        yield from (Rows(rows), parts.BLANK)
    yield Paragraph(wording.answer(report), tone="lead")
    is_the_servers = trace.split and trace.split.cause == "endpoint" and not report.redacted
    yield Rows(
        [*([audit.diagnose_row(names)] if is_the_servers else []), parts.everything_row(names)]
    )


def facts(report: Report, trace: TraceReport) -> list[str]:
    size = f"{counted(trace.runs, 'run')}, {counted(trace.calls, 'call')}"
    model = [distances.side_title(report.conditions)] if report.conditions["model"] else []
    return [report.conditions["set"], *model, size]


def path_lines(trace: TraceReport, most: int) -> list[str]:
    """Runs that failed are never left out for room."""
    kept = max(most - len(trace.failures), 1)
    shown: list[Path] = [*trace.paths[:kept], *trace.failures[:most]]
    texts = [variation.path_text(each) for each in shown]
    if any(len(text) > 70 for text in texts):
        texts, _ = parts.parting(texts)
    lines = [f"{each.count:>3}×  {text}" for each, text in zip(shown, texts, strict=True)]
    if rest := len(trace.paths) + len(trace.failures) - len(shown):
        lines.append(f"      and {rest:,} rarer, which -v shows")
    return list(map(parts.narrowed, lines))


def split_lines(split: Split, most: int) -> list[str]:
    what = "the endpoint answered" if split.cause == "endpoint" else "the program sent"
    ways = split.ways[:most]
    lines = parts.answer_lines("", [f"{way.count}×" for way in ways], [way.text for way in ways])
    head = f"At step {split.step} {what}" + (f", in {split.where}:" if split.where else ":")
    rest = [f"  and {split.distinct - len(ways):,} more"] if split.distinct > len(ways) else []
    return [parts.narrowed(head), *lines, *rest]


def _hints(trace: TraceReport) -> Iterator[Row]:
    ends = {each.end for each in trace.failures}
    if "no_call" in ends:
        said = (
            "The program must read OPENAI_BASE_URL (see --api), or be given {url} as an argument."
        )
        yield Row("!", "No call", said)
    if "crashed" in ends:
        yield Row("!", "Crashed", "--show-output shows what the program says.")
    if "hung" in ends:
        yield Row("!", "Hung", "If it is only slow, raise --timeout.")
    if trace.failed_calls:
        yield Row(
            "!", "Errors", f"{counted(trace.failed_calls, 'call')} got no answer, and are no steps."
        )
