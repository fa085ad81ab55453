"""A credential in a request is sent, is stored nowhere, and comes from a variable next time."""

import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import askagain
from askagain.schema.sealing import seal
from tests.support.commands import ROOT
from tests.support.scripted import Scripted, completion

TOKEN = 'to"ken-0123456789'
TOOL = {"type": "mcp", "authorization": TOKEN}
BODY = {"model": "m", "messages": [{"role": "user", "content": "Hi."}], "tools": [TOOL]}
BODY |= {"user": "someone@example.com", "temperature": 0}
VARIABLE = "ASKAGAIN_TOOLS_AUTHORIZATION"
QUICK = {"n": 2, "k": 1, "control": False}


def alternating():
    texts = itertools.cycle("ab")
    return lambda _: completion(next(texts))


@pytest.fixture
def pinned():
    with Scripted() as server:
        askagain.pin_endpoint(server.url, [BODY], out="baseline.json")
        server.bodies.clear()
        server.paths.clear()
        yield server


def test_a_request_to_an_mcp_server_is_planned_with_placeholders():
    plan = askagain.plan("localhost:1", ROOT / "tests/prompts/requests/mcp-key.json")
    assert plan.run.prompts[0].body["tools"][0] == {
        "type": "mcp",
        "server_label": "docs",
        "authorization": f"[hidden ${VARIABLE}]",
        "headers": {"X-Api-Key": "[hidden $ASKAGAIN_TOOLS_HEADERS_X_API_KEY]"},
    }


def test_a_check_without_the_variable_names_it_and_sends_nothing(pinned):
    with pytest.raises(askagain.InputError, match=VARIABLE):
        askagain.check_endpoint(pinned.url, baseline="baseline.json")
    assert pinned.paths == []


def test_a_check_takes_the_credential_from_its_variable(pinned, monkeypatch):
    monkeypatch.setenv(VARIABLE, "Bearer a-newer-token")
    assert askagain.check_endpoint(pinned.url, baseline="baseline.json").status == "pass"
    assert pinned.bodies[-1]["tools"] == [TOOL | {"authorization": "Bearer a-newer-token"}]


@pytest.mark.parametrize("user", [None, "me"])
def test_who_asks_is_left_out_unless_its_variable_is_set(pinned, monkeypatch, user):
    monkeypatch.setenv(VARIABLE, TOKEN)
    if user:
        monkeypatch.setenv("ASKAGAIN_USER", user)
    askagain.check_endpoint(pinned.url, baseline="baseline.json")
    assert pinned.bodies[-1].get("user") == user


@pytest.mark.parametrize("variable", ["ASKAGAIN_AWS_SECRET_ACCESS_KEY", "ASKAGAIN_API_KEY"])
def test_a_file_cannot_ask_for_a_secret_that_was_not_exported_for_it(monkeypatch, variable):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "aws-0123456789")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-0123456789")
    with Scripted() as server, pytest.raises(askagain.InputError, match=variable):
        askagain.measure(server.url, [f"[hidden ${variable}]"], **QUICK)


def test_runs_with_different_credentials_still_have_their_prompt_in_common():
    other = BODY | {"tools": [TOOL | {"authorization": "another-token"}]}
    with Scripted() as server:
        a, b = (askagain.measure(server.url, [body], **QUICK) for body in (BODY, other))
    assert askagain.compare(a, b).comparison.prompts == 1


def test_each_prompt_is_sent_with_its_own_credential():
    bodies = [BODY | {"api_key": f"key-number-{n}", "seed": n} for n in range(3)]
    with Scripted() as server:
        askagain.measure(server.url, bodies, **QUICK)
    assert {(b["seed"], b["api_key"]) for b in server.sent("Hi.")} == {
        (n, f"key-number-{n}") for n in range(3)
    }


def test_the_script_of_a_diagnosis_takes_it_from_the_variable():
    with Scripted(alternating()) as server:
        askagain.write_report(askagain.analyse(askagain.diagnose(server.url, [BODY])), "out")
        script = [sys.executable, "out/repro.py", server.url]
        without = subprocess.run(script, capture_output=True, text=True)
        subprocess.run(script, capture_output=True, env=os.environ | {VARIABLE: TOKEN})
    assert (without.returncode, VARIABLE in without.stdout) == (125, True)
    assert (server.bodies[-1]["tools"], "user" in server.bodies[-1]) == ([TOOL], False)


def test_a_curl_line_takes_it_from_the_variable():
    with Scripted(alternating()) as server:
        (fork,) = askagain.analyse(askagain.measure(server.url, [BODY], **QUICK)).forks
    script = f'curl() {{ printf %s "${{@: -1}}"; }}; {fork.curl}'
    printed = subprocess.check_output(["bash", "-c", script], env=os.environ | {VARIABLE: "t0"})
    assert json.loads(printed)["tools"] == [TOOL | {"authorization": "t0"}]


def test_the_report_of_a_file_that_holds_credentials_hides_them():
    with Scripted(alternating()) as server:
        run = askagain.measure(server.url, [BODY], **QUICK)
    run.prompts[0].body = BODY
    run.arms[0].requests[0].parameters["user"] = BODY["user"]
    seal(run)
    report = askagain.analyse(run)
    written = b"".join(path.read_bytes() for path in askagain.write_report(report, "out"))
    assert [word for word in (b"0123456789", b"someone") if word in written] == []
    assert askagain.verify(run, Path("out/report.json")).ok
