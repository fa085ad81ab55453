"""The results of `check` and `verify`: as blocks, and as JUnit XML."""

from collections.abc import Iterator
from xml.etree import ElementTree

from askagain.render import distances
from askagain.render.blocks import Block, Code, Heading, Paragraph, one_line
from askagain.schema.baseline import CheckResult, Gate, Spent, Verification
from askagain.schema.comparisons import ChangedAnswer
from askagain.schema.formatting import counted, p_text

_VERDICTS = {
    "pass": "Passed",
    "fail": "Failed",
    "inconclusive": "Inconclusive",
    "unusable": "Unusable",
}


def deciding(result: CheckResult) -> Gate:
    return next(gate for gate in result.gates if gate.status == result.status)


def verdict(result: CheckResult) -> str:
    gate, distance = deciding(result), result.distance
    said = f"{_VERDICTS[result.status]}. {gate.message}"
    if gate.name == "changed" and distance and 0 < len(result.changes) <= distance.changed:
        count = f"{len(result.changes):,} of {counted(distance.answered, 'prompt')}"
        said = f"{_VERDICTS[result.status]}: the answer changed on {count}. {gate.message}"
    elif result.status == "pass" and result.changes and not gate.prompts:
        said += f" But {counted(len(result.changes), 'prompt')} got no pinned answer."
    return f"[Simulated] {said}" if result.simulated else said


def spent_text(spent: Spent) -> str:
    said = counted(spent.requests, "request")
    said += f" and {spent.other_requests:,} more for load" if spent.other_requests else ""
    said += f", {counted(spent.tokens, 'token')}" if spent.tokens else ", tokens not counted"
    return said + (f", {spent.seconds:,.0f} s." if spent.seconds and spent.seconds >= 1 else ".")


def change_lines(change: ChangedAnswer, labels: tuple[str, str] = ("was", "now")) -> list[str]:
    lines = [f"prompt: {change.prompt}"] if change.prompt else []
    old = "(the baseline holds only its digest)" if change.a is None else change.a
    lines += [f"{labels[0]}: {old}", f"{labels[1]}: {change.b}"]
    return lines + ([f"outcome: {' → '.join(change.outcomes)}"] if change.outcomes else [])


def check_blocks(result: CheckResult) -> Iterator[Block]:
    """All of it, for a summary in CI."""
    yield Paragraph(verdict(result), tone="lead")
    yield Paragraph(f"Arm {result.arm}, by {result.level}.", tone="quiet")
    for gate in result.gates:
        yield Paragraph(
            gate.message if gate.p_value is None else f"{gate.message} ({p_text(gate.p_value)})",
            f"{gate.name}, {gate.status}",
            "plain" if gate.status == "pass" else "warning",
        )
    yield from (Paragraph(text, label, "quiet") for label, text in _asides(result))
    if result.changes:
        yield Heading("Changed answers")
    for change in result.changes:
        yield Paragraph(distances.READINGS[change.reading], change.prompt_id)
        yield Code(change_lines(change))


def _asides(result: CheckResult) -> Iterator[tuple[str, str]]:
    if result.distance and result.distance.gap:
        yield "Gap", distances.gap_text(result.distance)
    if result.spent:
        yield "Spent", spent_text(result.spent)
    yield from (("Note", note) for note in result.notes)


def verification_blocks(result: Verification) -> Iterator[Block]:
    verdict = "Verified." if result.ok else "Not verified: something could not be checked."
    yield Paragraph("Verification failed." if result.problems else verdict, tone="lead")
    yield from (Paragraph(what, "Unchecked", "warning") for what in result.unchecked)
    yield from (Paragraph(problem, "Differs", "warning") for problem in result.problems)
    yield from (Paragraph(f"{claim}.", "Checked") for claim in result.checked)
    yield from (Paragraph(note, "Note", "quiet") for note in result.notes)
    yield Paragraph("A digest catches accidents and edits, not a forger.", tone="quiet")


def junit_xml(result: CheckResult) -> str:
    """An inconclusive gate is an error, because CI systems show a skip as green."""
    tags = {"fail": "failure", "inconclusive": "error", "unusable": "error"}
    seen = [tags.get(gate.status) for gate in result.gates]
    changes = [
        "\n".join(map(one_line, [change.prompt_id, *change_lines(change)]))
        for change in result.changes
    ]
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root,
        "testsuite",
        name="askagain (simulated)" if result.simulated else "askagain",
        tests=str(len(seen)),
        failures=str(seen.count("failure")),
        errors=str(seen.count("error")),
    )
    for gate, tag in zip(result.gates, seen, strict=True):
        case = ElementTree.SubElement(
            suite,
            "testcase",
            classname=one_line(f"askagain.{result.arm}.{result.level}"),
            name=gate.name,
        )
        message = one_line(gate.message)
        attributes = {"type": gate.status, "message": message} if tag else {}
        text = "\n\n".join([message, *(changes if tag and gate.prompts else ())])
        ElementTree.SubElement(case, tag or "system-out", attributes).text = text
    asides = [one_line(f"{label}: {text}") for label, text in _asides(result)]
    ElementTree.SubElement(suite, "system-out").text = "\n".join([*asides, *changes])
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + ElementTree.tostring(root, "unicode") + "\n"
