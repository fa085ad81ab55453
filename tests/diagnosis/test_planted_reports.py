"""Ten public reports, taken as a search returned them, each planted in front of the simulator."""

import pytest

import askagain
from askagain.simulator import Behaviour, Simulator
from tests.support.planted_reports import REPORTS

# The way in which a check fails. The other two reports are not settled: see docs/validation.md.
SETTLED = {
    "vllm-project/vllm#29436": "forgets",
    "vllm-project/vllm#14126": "collapse",
    "ggml-org/llama.cpp#2122": "answer_cut",
    "ollama/ollama#7610": "empty",
    "ggml-org/llama.cpp#12137": "empty",
    "intel/ipex-llm#12193": "flat",
    "sgl-project/sglang#19908": "collapse",
    "sgl-project/sglang#6612": "not_json",
}


@pytest.mark.parametrize("planted", REPORTS, ids=lambda planted: planted.thread)
def test_a_report_fails_its_own_check_or_none(planted):
    model, behaviour = "simulated-model", Behaviour(seconds=0, tokens=240)
    with Simulator(behaviour) as backend, planted.server(backend.url, model) as server:
        body = planted.request and [planted.request | {"model": model}]
        report = askagain.analyse(askagain.diagnose(server.url, body, only=["errors"]))
    kinds = [check.kind for check in report.checks if check.status == "failed"]
    assert kinds == ([SETTLED[planted.thread]] if planted.thread in SETTLED else [])
