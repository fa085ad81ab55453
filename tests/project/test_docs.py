import json
import re
from pathlib import Path

import jsonschema
import pytest

import askagain
from askagain.analysis.warnings.registry import WARNINGS
from askagain.diagnosis.registry import in_report_order
from tests.project.reference import generated
from tests.support.commands import EXAMPLE_RUNS, ROOT
from tests.support.summaries import verdict_of

PAGES = [
    ROOT / "README.md",
    *sorted(ROOT.glob("docs/*.md")),
    *sorted(ROOT.glob("examples/**/*.md")),
]
ENGINES = ("side-by-side.json", "side-by-side.compare.json")
COMPARED = dict.fromkeys(ENGINES, ENGINES)


def schema(name):
    return json.loads((ROOT / "docs" / "schemas" / f"{name}.schema.json").read_text())


def anchors_of(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


@pytest.mark.parametrize(("path", "text"), generated().items(), ids=list(generated()))
def test_the_generated_docs_are_current(path, text):
    assert (ROOT / "docs" / path).read_text() == text, "run python -m tests.project.reference"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_options_exist(page):
    text, reference = page.read_text(), (ROOT / "docs" / "commands.md").read_text()
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists(), target
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#([^)]+)\)", text):
        assert anchor in anchors_of(page.parent / target if target else page), (target, anchor)
    for line in re.findall(r"^(?:\$ )?askagain .*", text.replace("\\\n", " "), re.MULTILINE):
        for option in re.findall(r" (--[a-z-]+)", line):
            assert re.search(rf"{option}\b(?!-)", reference), option


def test_every_finding_and_warning_is_documented():
    assert [
        code
        for code in WARNINGS
        if f"| `{code}`" not in (ROOT / "docs" / "warnings.md").read_text()
    ] == []
    assert [
        code
        for code in (cause.code for cause in in_report_order())
        if f"| `{code}`" not in (ROOT / "docs" / "diagnose.md").read_text()
    ] == []


@pytest.mark.parametrize("path", EXAMPLE_RUNS, ids=lambda path: path.name)
def test_each_example_run_is_real_verifies_and_is_quoted_truly(path):
    run = askagain.load(path)
    assert askagain.verify(run).problems == [] and not run.simulated
    if run.kind == "fingerprint":
        pair = COMPARED.get(path.name, ("llama-baseline.json", path.name))
        report = askagain.compare(*(path.with_name(name) for name in pair), details=False)
    else:
        report = askagain.analyse(run, details=False)
    validation = (ROOT / "docs" / "validation.md").read_text()
    assert path.name in validation
    assert verdict_of(report) in " ".join(validation.split())


def test_files_and_reports_fit_their_schemas():
    frozen = ROOT / "tests" / "store" / "frozen"
    askagain.save(askagain.load(frozen / "run-v1.json"), "run.json")
    askagain.pin("run.json", "baseline.json")
    for name in ("run", "baseline"):
        jsonschema.validate(json.loads(Path(f"{name}.json").read_bytes()), schema(name))
    report = askagain.compare(frozen / "run-v1.json", frozen / "run-v1.json", similarity=True)
    jsonschema.validate(report.model_dump(mode="json"), schema("report"))
