"""Diagnoses that an earlier release stored, whose arms ran one after another."""

import gzip
import re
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


def test_a_diagnosis_journalled_in_version_1_resumes_into_its_ladder():
    frozen = ROOT / "tests" / "store" / "frozen" / "diagnosis-journal-v1.jsonl.gz"
    stored = gzip.decompress(frozen.read_bytes())

    def resume(url):
        # The run is tied to the host that it was measured on, and this port is a free one.
        host_hash = askagain.Endpoint(url).address(False).host_hash.encode()
        journal = re.sub(rb'(?<="host_hash":")\w+', host_hash, stored)
        Path("d.json.journal").write_bytes(journal)
        return askagain.diagnose_async(
            url, ["Name a river."], k=4, logprobs=False, out="d.json", resume=True
        )

    run, _ = simulated(Behaviour(["load"], flip=0.5, tokens=12), resume)
    earlier = askagain.load(frozen).responses
    assert run.responses[: len(earlier)] == earlier
    assert {response.arm for response in run.responses[len(earlier) :]} == {"load,stage=2,k=2"}
    assert askagain.verify(run).problems == []
    assert finding(askagain.analyse(run), "load").from_k == 2
