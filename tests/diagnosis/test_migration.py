"""Diagnoses that an earlier release stored, whose arms ran one after another."""

import gzip
from pathlib import Path

import pytest

import askagain
from askagain.simulator import Behaviour
from tests.support.clock import simulated
from tests.support.commands import ROOT, finding

EXAMPLES = ROOT / "tests" / "store" / "frozen" / "examples"


def test_it_is_shown_with_its_findings_and_cannot_be_rechecked(cli):
    path = EXAMPLES / "llama-diagnosis.run.json.gz"
    out = cli("report", path, "--out-dir", "out").out
    assert "Answers vary with load and with the prompt cache." in out
    assert "--against" not in out
    said = cli("diagnose", "--base-url", "localhost:1", "--against", path, code=2).err
    assert "stored no plan to repeat" in said


@pytest.mark.parametrize("name", ["llama-diagnosis", "ollama-diagnosis", "vllm-diagnosis"])
def test_its_findings_survive_redaction(name):
    run = askagain.load(EXAMPLES / f"{name}.run.json.gz")
    whole, redacted = (askagain.analyse(each).findings for each in (run, askagain.redact(run)))
    assert [(f.code, f.status) for f in redacted] == [(f.code, f.status) for f in whole]


JOURNAL = ROOT / "tests" / "store" / "frozen" / "diagnosis-journal-v1.jsonl.gz"


def test_a_diagnosis_that_was_left_half_done_still_reports():
    assert finding(askagain.analyse(JOURNAL), "load").status == "found"


def test_a_resume_of_it_says_to_start_again_and_leaves_it_be():
    stored = gzip.decompress(JOURNAL.read_bytes())
    Path("d.json.journal").write_bytes(stored)
    with pytest.raises(askagain.InputError, match="start afresh with force=True"):
        simulated(Behaviour(), lambda url: askagain.diagnose_async(url, out="d.json", resume=True))
    assert Path("d.json.journal").read_bytes() == stored
