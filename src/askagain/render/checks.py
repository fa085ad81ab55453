"""The results of `check` and `verify`: as blocks, and as JUnit XML."""

from collections.abc import Iterator
from xml.etree import ElementTree

from askagain.render.blocks import Block, Paragraph, one_line
from askagain.schema.baseline import CheckResult, Verification

_VERDICTS = {
    "pass": "Passed",
    "fail": "Failed",
    "inconclusive": "Inconclusive",
    "unusable": "Unusable",
}


def check_blocks(result: CheckResult) -> Iterator[Block]:
    deciding = ", ".join(gate.name for gate in result.gates if gate.status == result.status)
    which = f": {deciding}" if result.status in ("fail", "inconclusive") else ""
    said = f"{_VERDICTS[result.status]}{which} (arm {result.arm}, by {result.level})."
    yield Paragraph(f"[Simulated] {said}" if result.simulated else said, tone="lead")
    for gate in result.gates:
        yield Paragraph(
            gate.message,
            f"{gate.name}, {gate.status}",
            "plain" if gate.status == "pass" else "warning",
        )
    for note in result.notes:
        yield Paragraph(note, "Note", "quiet")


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
        ElementTree.SubElement(case, tag or "system-out", attributes).text = message
    ElementTree.SubElement(suite, "system-out").text = "\n".join(map(one_line, result.notes))
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + ElementTree.tostring(root, "unicode") + "\n"
