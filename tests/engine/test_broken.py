"""Real servers that are broken by a setting or a bug, and sound ones that no check may accuse."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import askagain
from tests.engine.servers import llama_server, ollama_server, transformers_server
from tests.support.commands import check, failed_checks, finding

pytestmark = pytest.mark.engine

EDITED_TURN = {
    "messages": [
        {"role": "user", "content": "Pick a name for my dog."},
        {"role": "assistant", "content": "I would call your dog Zanzibar, which is a lovely name."},
        {"role": "user", "content": "What name did you pick?"},
    ],
    "temperature": 0,
    "max_tokens": 12,
    "stream": True,
}


def checked(cli, url, *options):
    """The checks alone. The search that would follow them is tested elsewhere."""
    cli("diagnose", "--base-url", url, *(options or ("--only", "errors")))
    cli("report", "diagnosis.json", "--out-dir", "out")
    return askagain.analyse("diagnosis.json")


def exit_code_of_the_script(url):
    return subprocess.run([sys.executable, "-I", "-S", "out/repro.py", url]).returncode


@pytest.mark.parametrize("weights", ["gguf", "coarse_gguf"])
def test_sound_weights_pass_every_check(cli, request, weights):
    with llama_server(request.getfixturevalue(weights)) as url:
        report = checked(cli, url)
    assert {result.status for result in report.checks} == {"passed"}


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ("--chat-template gemma", "template"),
        ("--rope-scaling linear --rope-scale 4", "recall"),
        ("-np 1 -c 256 --context-shift", "truncation"),
        ("-c 256", "errors"),
        ("--special", "special_tokens"),
    ],
)
def test_a_broken_llama_server_is_found_reproduced_and_confirmed_as_fixed(cli, gguf, options, code):
    with llama_server(gguf, *options.split()) as url:
        assert failed_checks(checked(cli, url)) == {code}
        assert exit_code_of_the_script(url) == 1
    with llama_server(gguf) as url:
        assert exit_code_of_the_script(url) == 0
        cli("diagnose", "--base-url", url, "--against", "diagnosis.json")
    assert askagain.analyse("after.json").against.verdict == "fixed"


def test_ollama_cuts_an_ordinary_prompt_to_its_context(cli, gguf):
    with ollama_server(gguf, "PARAMETER num_ctx 128") as url:
        report = checked(cli, url)
        Path("long.json").write_text(
            json.dumps([f"Case {n}. " + "Rope and nails. " * 60 for n in range(3)])
        )
        refusal = cli("pin", "--base-url", url, "--set", "long.json", "--max-tokens", "2", code=3)
    assert failed_checks(report) == {"truncation"}
    assert "PARAMETER num_ctx" in check(report, "truncation").advice
    assert "drops part of the prompt" in " ".join(refusal.err.split())


def test_transformers_reuses_its_own_answer_for_a_conversation_that_holds_another(cli):
    with transformers_server() as (url, model):
        Path("body.json").write_text(json.dumps(EDITED_TURN))
        report = checked(cli, url, "--model", model, "--set", "body.json", "--only", "previous")
        assert exit_code_of_the_script(url) == 1
    assert failed_checks(report) == set()
    assert "turn before" in finding(report, "previous").summary
