"""repro.py and issue.md."""

import ast
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

import askagain
from askagain.diagnosis.prober import Prober
from askagain.simulator import Behaviour, Simulator
from tests.support.clock import simulated
from tests.support.commands import TEXT_APIS
from tests.support.hiding import Hiding
from tests.support.hostile import HOSTILE
from tests.support.mechanisms import MECHANISMS
from tests.support.scripted import Scripted, completion, refusal

QUOTES = "\"\"\" ''' \\ {x} %s \U0001f600\nimport os; os.mkdir('owned') #" + HOSTILE


@cache
def diagnosis(plant="load", prompt="Name a river.", api="chat"):
    def work(url):
        return askagain.diagnose_async(askagain.Endpoint(url, api=api), [prompt], k=4)

    return simulated(Behaviour(plant.split(), seconds=0.03, chunks=2, flip=0.6), work)[0]


def written(run):
    return {path.name: path for path in askagain.write_report(askagain.analyse(run), "out")}


def repro(url, **variables):
    return subprocess.run(
        [sys.executable, "-I", "-S", "out/repro.py", url],
        capture_output=True,
        text=True,
        env=os.environ | variables,
    )


def exit_code_on(behaviour):
    with Simulator(behaviour) as simulator:
        return repro(simulator.url).returncode


@pytest.mark.parametrize("api", TEXT_APIS)
def test_the_script_exits_1_where_the_fault_is_and_0_where_it_is_not(api):
    written(diagnosis("stream", api=api))
    assert exit_code_on(Behaviour(["stream"], seconds=0)) == 1
    assert exit_code_on(Behaviour(seconds=0)) == 0


@pytest.mark.parametrize("name", ["leak under load", "schema neighbour", "one block", "prefix"])
def test_the_script_carries_the_traffic_that_the_fault_needs(name):
    mechanism = MECHANISMS[name]
    written(mechanism.diagnose()[0])
    planted = mechanism.behaviour | {"flip": 1, "seconds": 0.5, "chunks": 1}
    assert exit_code_on(Behaviour(mechanism.plant.split(), **planted)) == 1


@pytest.mark.parametrize(
    "reply", [refusal("no", 500), completion(""), completion("a", finish="abort"), b"<html>"]
)
def test_an_error_is_never_an_answer(reply):
    written(diagnosis())
    with Scripted(lambda _: reply) as server:
        assert repro(server.url).returncode == 125


def test_with_no_server_it_cannot_test():
    written(diagnosis())
    with Scripted() as server:
        pass
    assert repro(server.url).returncode == 125


def test_the_key_comes_from_the_environment_and_is_not_printed():
    written(diagnosis("cache"))
    with Hiding().server() as server:
        ended = repro(f"127.0.0.1:{server.port}", OPENAI_API_KEY="sk-very-secret")
    assert ended.returncode == 0
    assert server.paths[0] == "/v1/chat/completions"
    assert server.headers[0]["Authorization"] == "Bearer sk-very-secret"
    assert "secret" not in ended.stdout + ended.stderr
    assert "In the diagnosis: " in ended.stdout


def test_a_users_text_is_only_data():
    source = written(diagnosis("cache", QUOTES))["repro.py"].read_text()
    with Scripted() as server:
        repro(server.url)
    # The diagnosis has cut the prompt's middle out.
    assert server.bodies[0]["messages"][0]["content"].startswith(QUOTES[:50])
    assert not Path("owned").exists()
    assert source.isascii()
    imported = {
        name
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for name in [getattr(node, "module", None) or node.names[0].name]
    }
    assert {name.partition(".")[0] for name in imported} <= sys.stdlib_module_names


@pytest.mark.parametrize("prompt", ["Name a river.", QUOTES + "\n" * 60])
def test_the_text_is_short_and_has_what_a_maintainer_asks_for(prompt):
    text = written(diagnosis("load cache", prompt))["issue.md"].read_text()
    assert len(text.splitlines()) < 40
    for part in (
        "askagain simulator",
        "build",
        "idle:",
        "busy:",
        "They diverge at token",
        "at once",
    ):
        assert part in text
    assert "\x1b" not in text


def test_after_a_leak_only_canaries_are_quoted():
    run, _ = MECHANISMS["leak under load"].diagnose()
    files = written(run)
    answers = {r.text[-30:] for r in run.responses if len(r.text) > 30}
    assert "quozzle" in files["issue.md"].read_text()
    for name in ("issue.md", "repro.py", "report.md", "report.json", "report.html"):
        assert [text for text in answers if text in files[name].read_text()] == []


def test_a_redacted_run_keeps_its_findings_and_gives_no_prompt():
    run = diagnosis("load cache")
    written(run)
    redacted = askagain.redact(run)
    files = written(redacted)
    assert askagain.verify(redacted, files["report.json"]).ok
    assert not Path("out/repro.py").exists()
    assert "river" not in files["issue.md"].read_text() + redacted.model_dump_json()
    whole, without = (askagain.analyse(each).findings for each in (run, redacted))
    assert [(f.status, f.kind) for f in without] == [(f.status, f.kind) for f in whole]


def test_a_clean_run_has_nothing_to_hand_over():
    assert written(diagnosis("")).keys().isdisjoint({"issue.md", "repro.py"})


def test_a_lucky_hit_while_shrinking_costs_one_step_and_not_all(monkeypatch):
    behaviour = Behaviour(["load"], seconds=0.03, chunks=2, flip=1, load_from=4)
    usual_probe = Prober.probe

    def probe(prober, question, purpose, *rest):
        object.__setattr__(behaviour, "load_from", 2 if purpose == "shrink" else 4)
        return usual_probe(prober, question, purpose, *rest)

    monkeypatch.setattr(Prober, "probe", probe)
    run, _ = simulated(behaviour, lambda url: askagain.diagnose_async(url, ["Name a river."], k=8))
    (case,) = askagain.analyse(run).reproduction.cases
    assert case.condition == "with 4 requests at once"
