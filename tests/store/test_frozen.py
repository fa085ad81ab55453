"""Files written by each released format version. Never regenerate them; add new ones."""

import json
import shutil
from pathlib import Path

import pytest

import askagain
from askagain.schema.baseline import BASELINE_VERSION
from askagain.schema.run import RUN_VERSION
from askagain.store.journal import JOURNAL_VERSION
from askagain.store.runfile import to_document

FROZEN = Path(__file__).parent / "frozen"


@pytest.mark.parametrize("version", range(1, RUN_VERSION + 1))
def test_a_run_file_opens_whole_and_gives_its_report(version):
    path = FROZEN / f"run-v{version}.json"
    stored, run = json.loads(path.read_bytes()), askagain.load(path)
    assert to_document(run) | {"sha256": run.sha256} == stored
    assert askagain.verify(run, FROZEN / f"report-v{version}.json").problems == []


@pytest.mark.parametrize("version", range(1, JOURNAL_VERSION + 1))
def test_a_journal_opens_whole(version):
    path = FROZEN / f"journal-v{version}.jsonl"
    run = askagain.load(path)
    assert len(run.responses) == path.read_text().count('\n{"response":') > 0
    assert askagain.verify(run).ok and askagain.analyse(run).headline.level == "outcome"


@pytest.mark.parametrize("version", range(1, BASELINE_VERSION + 1))
def test_a_baseline_still_matches_its_run_at_every_level(version):
    for level in ("outcome", "text", "logprobs"):
        assert (
            askagain.check(
                FROZEN / "run-v1.json",
                baseline=FROZEN / f"baseline-v{version}.json",
                exact=True,
                level=level,
            ).status
            == "pass"
        )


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
