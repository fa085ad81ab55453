"""Whether a real engine diverges depends on the processor, so no test here asserts that it does."""

import json
import subprocess
import sys
from itertools import product
from pathlib import Path

import pytest

import askagain
from tests.engine.servers import (
    HERE,
    flawed_server,
    free_port,
    llama_process,
    llama_server,
    ollama_server,
    program,
)
from tests.support.commands import ROOT, found, printed

pytestmark = pytest.mark.engine

SMALL = [
    "--prompt",
    "The longest river in Africa is",
    "--prompt",
    "Trees in a forest grow towards",
    "--n",
    2,
    "--k",
    2,
    "--max-tokens",
    6,
]
CITY = {
    "type": "object",
    "properties": {"city": {"type": "string", "enum": ["Paris", "Oslo"]}},
    "required": ["city"],
    "additionalProperties": False,
}
TOOL = {
    "type": "function",
    "function": {
        "name": "get_weather",
        "description": "Current weather in a city",
        "parameters": CITY,
    },
}


@pytest.fixture(scope="module")
def llama(request):
    program("llama-server")
    with llama_server(
        request.getfixturevalue("gguf"), "-np", "8", "--chat-template-file", HERE / "tools.jinja"
    ) as url:
        yield url


@pytest.fixture(scope="module")
def ollama(request):
    program("ollama")
    with ollama_server(request.getfixturevalue("gguf")) as url:
        yield url


def audit(cli, url, *options, lost_filler=False):
    cli("run", "--base-url", url, *options)
    cli("report", "run.json")
    cli("verify", "run.json", "--report", "run.report/report.json")
    report = askagain.analyse("run.json")
    assert report.status == "complete" and not report.simulated
    assert not any(arm.unscorable for arm in report.arms.values())
    assert lost_filler or not any(arm.filler_failed for arm in report.arms.values())
    return report


@pytest.mark.parametrize(
    ("engine", "name", "queued"), [("llama", "llama.cpp", False), ("ollama", "Ollama", True)]
)
def test_an_audit_under_load_sees_whether_the_server_queues(cli, request, engine, name, queued):
    report = audit(
        cli,
        request.getfixturevalue(engine),
        "--limit",
        8,
        "--n",
        2,
        "--k",
        8,
        "--max-tokens",
        16,
        "--no-control",
    )
    assert (report.conditions["engine"], report.lead.prompts) == (name, 8)
    assert report.arms["main"].in_flight_mean > 7 and "logprobs" in report.arms["main"].levels
    assert any(warning.code == "queued" for warning in report.warnings) == queued


@pytest.mark.parametrize(
    ("engine", "api", "stream"),
    [
        ("llama", "completions", True),
        ("llama", "chat", False),
        ("ollama", "completions", True),
        ("ollama", "ollama", True),
        ("ollama", "ollama", False),
        ("ollama", "ollama-generate", True),
        ("ollama", "ollama-generate", False),
        *product(["llama", "ollama"], ["responses", "messages"], [True, False]),
    ],
)
def test_each_dialect(cli, request, engine, api, stream):
    audit(
        cli,
        request.getfixturevalue(engine),
        "--api",
        api,
        "--stream" if stream else "--no-stream",
        *SMALL,
    )
    assert all(
        response.content and 0 < response.completion_tokens <= 6
        for response in askagain.load("run.json").responses
    )
    assert any(response.capped for response in askagain.load("run.json").responses)


def answers(url, api, prompt, **settings):
    endpoint = askagain.Endpoint(url, api=api)
    run = askagain.measure(endpoint, [prompt], n=2, k=1, control=False, **settings)
    assert not any(response.error for response in run.responses)
    return run.responses


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_a_system_prompt_changes_the_answer_on_llama_cpp(llama, api):
    pirate, doctor = (
        answers(llama, api, "Who are you?", system=f"You are {who}.", max_tokens=16)
        for who in ("a pirate named Redbeard", "a doctor named Smith")
    )
    assert {each.content for each in pirate}.isdisjoint(each.content for each in doctor)


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_a_tool_call_comes_back_on_llama_cpp(llama, api, stream):
    call = {"name": "get_weather", "arguments": '{"city": "Oslo"}'}
    messages = [
        {"role": "user", "content": "Weather in Oslo?"},
        {"role": "assistant", "tool_calls": [{"id": "a", "type": "function", "function": call}]},
        {"role": "tool", "tool_call_id": "a", "content": "Rain."},
        {"role": "assistant", "content": "It rains."},
        {"role": "user", "content": "Weather in Paris?"},
    ]
    body = {"messages": messages, "tools": [TOOL], "tool_choice": "required"}
    for response in answers(llama, api, body, stream=stream, max_tokens=96, outcome="tool_call"):
        assert response.outcome.startswith('get_weather({"city":')
        assert response.finish_reason == "tool_calls"


def test_a_curl_command_for_generate_runs_on_ollama(cli, ollama):
    body = '{"model": "smol", "prompt": "1, 2, 3,", "raw": true, "options": {"num_predict": 6}}'
    Path("curl.txt").write_text(f"curl localhost:1/api/generate -d '{body}'")
    audit(cli, ollama, "--set", "curl.txt", "--n", 2, "--k", 1)
    run = askagain.load("run.json")
    assert run.api == "ollama-generate"
    assert all(response.content.startswith(" 4") for response in run.responses)


def test_real_tool_calls_on_llama_cpp(cli, llama):
    body = {
        "messages": [{"role": "user", "content": "Weather in Paris?"}],
        "tools": [TOOL],
        "tool_choice": "required",
    }
    Path("body.json").write_text(json.dumps(body))
    report = audit(
        cli,
        llama,
        "--set",
        "body.json",
        "--outcome",
        "tool_call",
        "--logprobs",
        "--n",
        2,
        "--k",
        2,
        "--no-filler",
        "--max-tokens",
        96,
    )
    assert [change.field for change in report.preflight] == ["logprobs"]
    assert all(
        response.outcome.startswith('get_weather({"city":')
        for response in askagain.load("run.json").responses
    )


def test_the_cache_bypass_is_confirmed_by_llama_cpps_counts(cli, llama):
    audit(cli, llama, "--cache", "bypass", *SMALL)
    assert {response.cached_tokens for response in askagain.load("run.json").responses} == {0}


def test_ollama_refuses_tools_and_a_wrong_model_with_a_remedy(cli, ollama):
    assert "refuses tools" in cli("run", "--base-url", ollama, "--set", "agent40", code=3).err
    assert "--model: smol" in cli("run", "--base-url", ollama, "--model", "nope", code=3).err


def test_a_llama_server_that_is_killed_and_restarted_resumes_to_a_rate(cli, gguf):
    port = free_port()
    url, prompts = f"127.0.0.1:{port}", askagain.load_prompts(limit=8)
    with llama_process(gguf, port, "-np", "8") as process:

        def kill_halfway(event):
            if isinstance(event, askagain.Progress) and event.done >= 8:
                process.kill()

        cut = askagain.measure(
            url, prompts, n=4, max_tokens=16, control=False, out="run.json", on_event=kill_halfway
        )
    assert cut.status == "failed"
    assert cut.resent

    with llama_process(gguf, port, "-np", "8"):
        report = audit(
            cli,
            url,
            *"--limit 8 --n 4 --max-tokens 16 --no-control --resume".split(),
            lost_filler=True,
        )
    assert report.arms["main"].requests == 32
    assert report.lead.rate is not None


def test_a_whole_diagnosis_of_a_sound_server_accuses_nothing(cli, gguf):
    with llama_server(gguf, "-np", "8") as url:
        cli("diagnose", "--base-url", url)
    cli("verify", "diagnosis.json")
    report = askagain.analyse("diagnosis.json")
    assert {check.status for check in report.checks} == {"passed"}
    assert report.symptom.kind in (None, "rounding", "unknown")
    assert not (report.symptom.cut_short or report.symptom.blind_spots)
    # Each of its slots has a context of 1,024 tokens.
    assert 700 < report.symptom.reach.prompt_tokens < 1024


@pytest.mark.slow
def test_a_diagnosis_and_the_commands_that_it_prints_run_as_printed(cli, gguf):
    port = free_port()
    url = f"127.0.0.1:{port}"

    def reproduced():
        script = [sys.executable, "-I", "diagnosis.report/repro.py", url]
        return subprocess.run(script, capture_output=True).returncode

    with llama_process(gguf, port, "-np", "8"):
        out = cli("diagnose", "--base-url", url).out
        report = askagain.analyse("diagnosis.json")
        if not found(report) & {"load", "cache"}:
            # Whether llama.cpp rounds otherwise under load depends on the processor.
            assert report.symptom.responses > 50
            return
        cli(*printed(out, "To report it")[1:])
        assert (report.symptom.kind, reproduced()) == ("rounding", 1)
    with llama_process(gguf, port, *printed(out, "Restart with")):
        after = cli(*printed(out, "Then confirm")[1:]).out
        assert reproduced() == 0
    assert "Fixed, as far as these tries show." in after


def test_a_pin_holds_exactly_across_a_restart(cli, gguf):
    port = free_port()
    with llama_process(gguf, port, "-np", "8"):
        out = cli("pin", "--base-url", f"127.0.0.1:{port}", "--limit", 5, "--max-tokens", 8).out
    with llama_process(gguf, port, "-np", "8"):
        assert "Passed" in cli(*printed(out, "Check with")[1:], "--exact").out


def test_comparing_the_engines_names_the_template_and_the_penalty(cli, gguf, llama, ollama):
    def warned(url):
        cli("compare", url, ollama, "--limit", 4)
        report = json.loads(Path("compare.report/report.json").read_text())
        return {warning["code"] for warning in report["warnings"]}

    # The fixtures lay a chat out alike. The model's own template adds a system prompt.
    assert warned(llama) & {"prompt_tokens_differ", "penalty_differs"} == {"penalty_differs"}
    with llama_server(gguf) as with_own_template:
        assert "prompt_tokens_differ" in warned(with_own_template)


def test_the_example_agent_is_traced_on_llama_cpp_and_replayed(llama):
    agent = [sys.executable, ROOT / "examples" / "agent" / "agent.py"]
    run = askagain.trace(llama, agent, n=2, k=2)
    assert askagain.analyse(run).trace.calls == 4
    assert askagain.replay(run, agent, run=2) == run.trace.runs[1].exit_code


@pytest.mark.parametrize(("engine", "way"), [("llama", "token_steps"), ("ollama", "raw_steps")])
@pytest.mark.parametrize("logprobs", [True, False])
def test_an_engine_rereads_its_own_answer(request, engine, way, logprobs):
    url = request.getfixturevalue(engine)
    run = askagain.measure(url, ["Describe a harbour."], n=2, k=1, max_tokens=24, logprobs=logprobs)
    again = askagain.reread(url, run, limit=1)
    assert {each.way for each in again.readings} == {way}
    assert len(again.readings[-1].positions) > 16
    assert askagain.analyse(again).symptom.kind != "corruption"


@pytest.mark.parametrize(("bug", "kind"), [("none", "rounding"), ("window", "corruption")])
def test_rereading_shows_a_bug_that_repeats_perfectly(bug, kind):
    with flawed_server(bug) as url:
        run = askagain.measure(url, ["Describe a harbour."], n=2, k=1, max_tokens=80, control=False)
        report = askagain.analyse(askagain.reread(url, run, limit=1))
    assert report.symptom.kind == kind
