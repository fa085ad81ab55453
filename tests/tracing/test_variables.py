"""Which clients a trace points at its relay."""

import json
from pathlib import Path

import pytest

import askagain
from tests.support.scripted import Scripted
from tests.tracing.programs import program

OPENAI = {"OPENAI_BASE_URL", "OPENAI_API_BASE"}
ANTHROPIC = {"ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL", "ANTHROPIC_API_BASE"}
OLLAMA = {"OLLAMA_HOST", "OLLAMA_API_BASE", "OLLAMA_BASE_URL"}


@pytest.mark.parametrize(
    ("api", "is_ollama", "pointed"),
    [
        ("chat", False, OPENAI),
        ("responses", False, OPENAI),
        ("chat", True, OPENAI | OLLAMA),
        ("messages", False, ANTHROPIC),
        ("ollama", False, OPENAI | OLLAMA),
    ],
)
def test_every_client_of_the_api_is_pointed_at_the_relay_and_no_other(
    monkeypatch, api, is_ollama, pointed
):
    for name in OPENAI | ANTHROPIC | OLLAMA:
        monkeypatch.setenv(name, "http://elsewhere.invalid")
    code = 'json.dump(dict(os.environ), open("environment.json", "w"))'
    routes = {"/api/version": {"version": "0.24.0"}} if is_ollama else {}
    with Scripted(routes=routes) as server:
        askagain.trace(askagain.Endpoint(server.url, api=api), program(code), n=2)
    seen = json.loads(Path("environment.json").read_text())
    assert {name for name in OPENAI | ANTHROPIC | OLLAMA if "127.0.0.1" in seen[name]} == pointed


def test_a_client_that_expects_v1_in_its_variable_is_served():
    code = 'URL = os.environ["OLLAMA_BASE_URL"]\nask("a")'
    with Scripted() as server:
        askagain.trace(askagain.Endpoint(server.url, api="ollama"), program(code), n=2)
    assert server.paths[-1] == "/v1/chat/completions"
