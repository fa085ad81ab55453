"""Files written by each released format version. Never regenerate them; add new ones."""

import gzip
import json
import re
import shutil
from pathlib import Path

import pytest

import askagain
from askagain.schema.sealing import head_of, records_of
from askagain.schema.upgrades import BASELINE_FORMAT, JOURNAL_FORMAT, RUN_FORMAT, newest_version
from askagain.store.baselines import read_baseline, write_baseline
from tests.support.scripted import Scripted, completion

FROZEN = Path(__file__).parent / "frozen"
RUNS = [
    *((p, p.with_name(p.name.replace("run", "report"))) for p in sorted(FROZEN.glob("run-v*"))),
    *(
        (p, p.with_name(p.name.replace(".run.", ".report.")))
        for p in sorted(FROZEN.glob("examples/*.run.*"))
    ),
]
RUN_IDS = [path.name for path, _ in RUNS]


def text_of(path):
    data = path.read_bytes()
    return (gzip.decompress(data) if path.suffix == ".gz" else data).decode()


def lost(stored, opened, path=""):
    """The places where a stored value is missing or different."""
    if isinstance(stored, dict) and isinstance(opened, dict):
        return [p for key in stored for p in lost(stored[key], opened.get(key), f"{path}.{key}")]
    if isinstance(stored, list) and isinstance(opened, list) and len(stored) == len(opened):
        return [p for i, item in enumerate(stored) for p in lost(item, opened[i], f"{path}[{i}]")]
    return [] if stored is None or stored == opened else [path]


@pytest.mark.parametrize(
    ("name", "file_format"),
    [("run", RUN_FORMAT), ("journal", JOURNAL_FORMAT), ("baseline", BASELINE_FORMAT)],
)
def test_every_version_has_a_frozen_file(name, file_format):
    for version in range(1, newest_version(file_format) + 1):
        assert list(FROZEN.glob(f"{name}-v{version}.*"))


@pytest.mark.parametrize("path", [path for path, _ in RUNS], ids=RUN_IDS)
def test_a_run_file_opens_whole(path):
    stored, run = json.loads(text_of(path)), askagain.load(path)
    assert run.intact
    assert run.sha256 == stored.pop("sha256")
    whole = {"responses": list(records_of(run))}
    # From version 3, a trace stores the turns that its requests share only once.
    if stored["version"] < 3:
        whole["prompts"] = run.model_dump(mode="json")["prompts"]
    # A tuning holds further runs, each with a version of its own.
    versions = r"(\.tuning\.starts\[\d+\]\.(run|diagnosis))?\.version"
    changed = [p for p in lost(stored, head_of(run) | whole) if not re.fullmatch(versions, p)]
    # Before version 4 a threshold was one number, whose migration test_severity.py checks.
    assert [p for p in changed if stored["version"] >= 4 or not p.endswith(".probe.floor")] == []


@pytest.mark.parametrize(("path", "report"), RUNS, ids=RUN_IDS)
def test_a_run_file_gives_the_figures_of_its_report(path, report):
    verification = askagain.verify(path, report)
    assert verification.problems == []
    assert any("the report follows" in claim for claim in verification.checked)


def test_an_old_run_is_saved_in_the_current_version_and_parsed_by_pydantic_alone():
    path = FROZEN / "run-v1.json"
    assert askagain.verify(askagain.Run.model_validate_json(path.read_text())).ok
    askagain.save(askagain.load(path), "again.json")
    assert json.loads(Path("again.json").read_text())["version"] == newest_version(RUN_FORMAT)
    assert askagain.verify("again.json").ok
    assert askagain.analyse("again.json").arms == askagain.analyse(path).arms


@pytest.mark.parametrize("path", sorted(FROZEN.glob("*journal-v*")), ids=lambda path: path.name)
def test_a_journal_opens_whole(path):
    head, *lines = map(json.loads, text_of(path).splitlines())
    run = askagain.load(path)
    responses = head["run"]["responses"] + [x["response"] for x in lines if "response" in x]
    added = [
        arm for line in lines for arm in line.get("stage", line.get("step", {})).get("arms", [])
    ]
    assert responses
    assert lost(responses, [response.model_dump(mode="json") for response in run.responses]) == []
    assert lost(head["run"]["arms"] + added, [arm.model_dump() for arm in run.arms]) == []
    assert askagain.verify(run).problems == []


@pytest.mark.parametrize("level", ["outcome", "text", "logprobs"])
@pytest.mark.parametrize("path", sorted(FROZEN.glob("baseline-v*")), ids=lambda path: path.name)
def test_a_baseline_still_matches_its_run(path, level):
    run = path.with_name(path.name.replace("baseline", "run"))
    assert askagain.check(run, baseline=path, exact=True, level=level).status == "pass"


def test_a_baseline_of_an_endpoint_still_tells_other_weights():
    result = askagain.check(
        FROZEN / "examples" / "v2-check.run.json.gz",
        baseline=FROZEN / "endpoint-baseline-v2.json.gz",
    )
    assert (result.status, round(result.distance.gap, 2), len(result.changes)) == ("fail", 0.59, 5)


def test_an_old_baseline_of_an_endpoint_can_be_written_and_read_again():
    old = read_baseline(FROZEN / "endpoint-baseline-v2.json.gz")
    write_baseline(old, Path("again.json"))
    again = read_baseline(Path("again.json"))
    assert [run.responses for run in again.runs] == [run.responses for run in old.runs]


@pytest.mark.parametrize(("answer", "outcome"), [("Welcome.", "passed"), ("Hello.", "failed")])
def test_a_pytest_pin_still_holds_its_test(pytester, answer, outcome):
    shutil.copytree(FROZEN / "askagain_pins", pytester.path / "askagain_pins")
    pytester.makepyfile(
        test_greeting="def test_greeting(askagain):\n"
        '    askagain("Greet a new customer.", n=4).assert_matches_pin()'
    )
    with Scripted(lambda _: completion(answer)) as server:
        pytester.runpytest("--askagain-base-url", server.url).assert_outcomes(**{outcome: 1})


@pytest.mark.parametrize("name", ["run-v1.json", "journal-v1.jsonl", "baseline-v1.json"])
def test_a_file_from_a_newer_version_is_refused_clearly(cli, name):
    text = (FROZEN / name).read_text()
    Path("newer").write_text(
        text.replace('"version": 1', '"version": 99', 1).replace('"version":1', '"version":99', 1)
    )
    shutil.copy(FROZEN / "run-v1.json", "run.json")
    command = (
        ["check", "run.json", "--baseline", "newer"] if "baseline" in name else ["report", "newer"]
    )
    assert "version 99, from a newer askagain" in cli(*command, code=2).err


def test_the_journal_of_a_trace_keeps_its_paths():
    paths = askagain.analyse(FROZEN / "journal-v3.jsonl").trace.paths
    assert [(path.steps, path.count) for path in paths] == [
        (["find_customer", "refund"], 2),
        (["find_customer", "get_policy", "refund"], 1),
    ]
