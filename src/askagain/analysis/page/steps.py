"""The runs of a traced program, as a tree of their numbered steps."""

from askagain.schema.pages import Branch
from askagain.schema.sequences import shared_length
from askagain.schema.traces import ProgramRun, Trace


def step_tree(trace: Trace, root: str) -> Branch:
    """A call that used no tool is a step too, so the numbers are those of the verdict."""
    return _branch([[root, *_labels(run)] for run in trace.runs] or [[root]], 0)


def _labels(run: ProgramRun) -> list[str]:
    steps = [f"step {number}: {step.name}" for number, step in enumerate(run.steps, 1)]
    return steps if run.end == "finished" else [*steps, f"({run.end.replace('_', ' ')})"]


def _branch(runs: list[list[str]], start: int) -> Branch:
    end = shared_length(runs)
    ways: dict[str, list[list[str]]] = {}
    for labels in runs:
        ways.setdefault("".join(labels[end : end + 1]), []).append(labels)
    commonest = sorted(ways.values(), key=len, reverse=True)
    children = [_branch(way, end) for way in commonest] if len(ways) > 1 else []
    return Branch(text=" → ".join(runs[0][start:end]), count=len(runs), children=children)
