"""What the page's templates ask for beyond the report itself."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from askagain.render import distances, plots, variation, verdicts, wording
from askagain.render.screens import audit, trace
from askagain.schema.pages import Diff
from askagain.schema.rates import Interval
from askagain.schema.report import Report
from askagain.schema.traces import TraceReport

_WHOLE_UP_TO = 650
_BEFORE, _AFTER = 150, 400


@dataclass
class PathNode:
    name: str
    count: int = 0
    children: dict[str, "PathNode"] = field(default_factory=dict)


@dataclass(frozen=True)
class Gap:
    name: str
    nats: float
    spread: Interval | None = None

    @property
    def end(self) -> float:
        return self.spread[1] if self.spread else self.nats


def title(report: Report) -> str:
    verdict = wording.answer(report).partition(". ")[0].removesuffix(".")
    return f"{verdict} · {subject(report)} · askagain"


def subject(report: Report) -> str:
    if other := report.comparison:
        sides = [("A", report.conditions)]
        sides += [(each.side, each.conditions) for each in report.comparisons or [other]]
        return "; ".join(f"{name}: {distances.side_title(each)}" for name, each in sides)
    if report.symptom:
        return distances.side_title(report.conditions)
    return " · ".join(trace.facts(report, report.trace) if report.trace else audit.facts(report))


def commands(report: Report) -> list[tuple[str, str]]:
    """What to do next, each with its command."""
    if report.comparison or report.redacted:
        return []
    found = verdicts.causes(report) if report.symptom else []
    steps = [("Restart the server with", verdicts.settings(report))] if found else []
    steps += [("Then confirm, with BASE_URL set to the server", f.command or "") for f in found[:1]]
    split = report.trace and report.trace.split
    if audit.is_worth_diagnosing(report) or (split and split.cause == "endpoint"):
        name = "trace.json" if report.trace else "run.json"
        said = f"To find out why, with BASE_URL set to the server and the run in {name}"
        steps.append((said, f'askagain diagnose --base-url "$BASE_URL" --set {name}'))
    return [(said, command) for said, command in steps if command]


def gaps(report: Report) -> list[Gap]:
    """Each side's distance from A, and last the most that rounding gives any of them."""
    sides = report.comparisons or ([report.comparison] if report.comparison else [])
    shown = [Gap(f"{s.side} from A", s.gap, s.gap_ci) for s in sides if s.gap is not None]
    floors = [side.floor for side in sides if side.floor]
    if not floors or not any(gap.nats for gap in shown):
        return []
    return [*shown, Gap("rounding alone", max(floors))]


def drawn(report: Report) -> list[plots.Plot]:
    """A trace's responses are whole runs, which have no tokens and are not the server's load."""
    if report.trace:
        return plots.similarity(report)
    return [
        *plots.divergence(report),
        *plots.ladder(report),
        *plots.in_flight(report.details),
        *plots.similarity(report),
    ]


def path_tree(traced: TraceReport) -> PathNode:
    root = PathNode("start")
    for path in traced.all_paths:
        node = root
        node.count += path.count
        steps = variation.path_steps(path)
        ending = [] if path in traced.failures else ["(final answer)"]
        for name in [*steps, *ending]:
            node = node.children.setdefault(name, PathNode(name))
            node.count += path.count
    return root


def chain(node: PathNode) -> tuple[list[str], PathNode]:
    """The steps from it on that every run took, and the last of them."""
    names = [node.name]
    while len(node.children) == 1:
        (node,) = node.children.values()
        names.append(node.name)
    return names, node


def side_of(diff: Diff, kind: str) -> Sequence[tuple[str, str]]:
    """`kind` is removed for the left, and added for the right."""
    return [(each, text) for each, text in diff if each in ("same", kind)]


def near_the_fork(parts: Sequence[tuple[str, str]]) -> Sequence[tuple[str, str]] | None:
    """None where all of it is short enough to show."""
    if sum(len(text) for _, text in parts) <= _WHOLE_UP_TO:
        return None
    shown, room = [], _AFTER
    for index, (kind, text) in enumerate(parts):
        if index == 0 and kind == "same":
            shown.append((kind, text if len(text) <= _BEFORE else "…" + text[-_BEFORE:]))
        elif len(text) > room:
            return [*shown, (kind, text[:room]), ("same", "…")]
        else:
            shown.append((kind, text))
            room -= len(text)
    return shown
