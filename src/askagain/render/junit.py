"""A summary's tests as JUnit XML."""

from xml.etree import ElementTree

from askagain.render.blocks import one_line
from askagain.render.document import full_example_lines
from askagain.render.summary import Summary


def junit_xml(summary: Summary) -> str:
    """Return the summary's tests as one JUnit suite, with its other findings as suite output."""
    faults = [test.fault for test in summary.tests]
    examples = [
        "\n".join(map(one_line, [example.name, *full_example_lines(example)]))
        for example in summary.examples
    ]
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root,
        "testsuite",
        name=" ".join(["askagain", *(f"({label.lower()})" for label in summary.labels)]),
        tests=str(len(faults)),
        failures=str(faults.count("failure")),
        errors=str(faults.count("error")),
    )
    for test in summary.tests:
        case = ElementTree.SubElement(
            suite, "testcase", classname=one_line(test.group), name=test.name
        )
        message = one_line(test.message)
        attributes = {"type": test.status, "message": message} if test.fault else {}
        text = "\n\n".join([message, *(examples if test.has_examples else ())])
        ElementTree.SubElement(case, test.fault or "system-out", attributes).text = text
    details = [f"{caveat.title}: {caveat.text}" for caveat in summary.caveats]
    details += [f"{check.title}: {check.text}" for check in summary.checks]
    if chart := summary.chart:
        details += [f"{chart.caption}, {bar.label}: {bar.text}" for bar in chart.bars]
    lines = map(one_line, [summary.headline, *details, *summary.notes])
    ElementTree.SubElement(suite, "system-out").text = "\n".join([*lines, *examples])
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + ElementTree.tostring(root, "unicode") + "\n"
