"""What a check found: the gate that decides, the others, and the answers that changed."""

from collections.abc import Iterator, Sequence

from askagain.comparison import distances
from askagain.render.blocks import Block, Paragraph
from askagain.render.summary import MINOR, Caveat, Check, Section, Step, Summary, TestCase
from askagain.schema.baseline import CheckResult, Gate, GateStatus
from askagain.schema.formatting import counted, p_text
from askagain.wording.caveats import caveats_of
from askagain.wording.plan import spent_text
from askagain.wording.reach import reach_sentence

_VERDICTS: dict[GateStatus, str] = {
    "pass": "Passed",
    "fail": "Failed",
    "inconclusive": "Inconclusive",
    "unusable": "Unusable",
}
_MARKS: dict[GateStatus, str] = {"pass": "✓", "fail": "✗", "inconclusive": "?", "unusable": "!"}
# An inconclusive gate is an error, because CI systems show a skip as green.
_FAULTS = {"fail": "failure", "inconclusive": "error", "unusable": "error"}
_NO_CHANGE = ("max_rate", "collapsed", "corruption", "leak")
"""Gates whose failure no new pin should accept."""
_TITLES = {"changed": "Answers", "max_rate": "Rate", "noisier": "Noise", "exact": "Exact match"}


def summary(result: CheckResult, pin_again: Sequence[str] = ()) -> Summary:
    """`pin_again` are the words of the command that would accept a change."""
    gates, distance = result.gates, result.distance
    deciding = next(gate for gate in gates if gate.status == result.status)
    checks = [_check(gate) for gate in gates if gate is not deciding]
    checks += [Check(MINOR, "Spent", spent_text(result.spent))] if result.spent else []
    coded = {warning.coded for warning in result.warnings}
    notes = [Caveat("Note", note, mark=MINOR) for note in result.notes if note not in coded]
    has_changed = any(gate.status == "fail" and gate.name not in _NO_CHANGE for gate in gates)
    may_be_meant = pin_again and has_changed and all(g.status != "inconclusive" for g in gates)
    return Summary(
        verdict=_verdict(result, deciding) + _reach(result, deciding),
        labels=["Simulated"] if result.simulated else [],
        caveats=caveats_of(result.warnings, notes),
        steps=[Step("If that is meant", words=pin_again)] if may_be_meant else [],
        chart=distances.gap_chart({"this server": distance}, "the baseline") if distance else None,
        checks=checks,
        examples=[distances.change_example(each, ("was", "now")) for each in result.changes],
        sections=[Section(f"Gates, on arm {result.arm}, by {result.level}", list(_gates(result)))],
        tests=[_test(result, gate) for gate in gates],
    )


def _verdict(result: CheckResult, gate: Gate) -> str:
    head, changed, distance = _VERDICTS[result.status], len(result.changes), result.distance
    if gate.name == "changed" and distance and 0 < changed <= distance.changed:
        count = f"{changed:,} of {counted(distance.answered, 'prompt')}"
        return f"{head}: the answer changed on {count}. {gate.message}"
    if result.status == "pass" and changed and not gate.prompts:
        return f"{head}. {gate.message} But {counted(changed, 'prompt')} got no pinned answer."
    return f"{head}. {gate.message}"


def _reach(result: CheckResult, gate: Gate) -> str:
    return reach_sentence(result.reach) if gate.status == "pass" else ""


def _check(gate: Gate) -> Check:
    title = _TITLES.get(gate.name, gate.name.replace("_", " ").capitalize())
    return Check(_MARKS[gate.status], title, gate.message)


def _gates(result: CheckResult) -> Iterator[Block]:
    for gate in result.gates:
        p = "" if gate.p_value is None else f" ({p_text(gate.p_value)})"
        yield Paragraph(gate.message + p, f"{gate.name}, {gate.status}")
    figures = distances.figures(result.distance) if result.distance else {}
    yield from (Paragraph(value, name) for name, value in figures.items())
    yield from (Paragraph(each.message, each.code, "warning") for each in result.warnings)


def _test(result: CheckResult, gate: Gate) -> TestCase:
    group, fault = f"askagain.{result.arm}.{result.level}", _FAULTS.get(gate.status)
    said = gate.message + _reach(result, gate)
    return TestCase(group, gate.name, gate.status, said, fault, bool(fault and gate.prompts))
