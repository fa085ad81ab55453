"""What `run`, `compare`, `trace`, `pin` and `check` see of a broken server at no extra cost."""

import json
import sys
from itertools import count
from pathlib import Path

import pytest
from scipy.stats import fisher_exact

import askagain
from askagain.stats.betting import contrast_p_value
from tests.support.clock import on_test_clock
from tests.support.commands import codes, failed_checks
from tests.support.scripted import refusal
from tests.support.working_server import working_server

LONG = [f"Case {case}. " + "The shelf holds rope and nails. " * 120 for case in range(6)]
SMALL = ("--n", "3", "--k", "2", "--set", "prompts.json")


def cut(turn):
    turn.prompt_tokens = min(turn.prompt_tokens, 512)


def marked(turn):
    turn.words = [*turn.words[:6], "<|im_end|>"]


def misplaced(turn):
    turn.reasoning, turn.words = " ".join(turn.words[:6]), []


def flat(turn):
    turn.logprob = -6


FAULTS = {"truncation": cut, "special_tokens": marked, "parsing": misplaced, "nonsense": flat}


@pytest.fixture(autouse=True)
def prompts():
    Path("prompts.json").write_text(json.dumps(LONG))


def command(cli, fault, name, *words, code=0, **server):
    with on_test_clock(working_server(fault or (lambda turn: None), **server)) as running:
        return cli(name, "--base-url", running.url, *words, code=code)


@pytest.mark.parametrize("code", FAULTS)
def test_a_run_leads_with_what_is_broken(cli, code):
    out = command(cli, FAULTS[code], "run", *SMALL, "--out", "run.json").out
    report = askagain.analyse("run.json")
    assert failed_checks(report) == {code}
    assert report.checks[0].summary in " ".join(out.split())


def test_a_sound_run_lists_no_check(cli):
    command(cli, None, "run", *SMALL, "--out", "run.json")
    assert askagain.analyse("run.json").checks == []


def test_a_prompt_that_fills_the_known_context_was_cut(cli):
    fault = lambda turn: setattr(turn, "prompt_tokens", min(turn.prompt_tokens, 700))  # noqa: E731
    loaded = {"/api/ps": {"models": [{"name": "m:latest", "context_length": 700}]}}
    command(cli, fault, "run", *SMALL, "--out", "run.json", engine="Ollama", routes=loaded)
    assert askagain.analyse("run.json").checks[0].setting == "OLLAMA_CONTEXT_LENGTH=4096"


def test_a_low_count_from_an_unknown_server_may_leave_out_cached_tokens(cli):
    command(
        cli, lambda turn: setattr(turn, "prompt_tokens", 37), "run", *SMALL, "--out", "run.json"
    )
    assert askagain.analyse("run.json").checks == []


def test_a_repeat_whose_count_leaves_out_cached_tokens_is_no_fault(cli):
    seen = set()

    def count_new_tokens(turn):
        turn.prompt_tokens = 1 if turn.prompt in seen else turn.prompt_tokens
        seen.add(turn.prompt)

    command(cli, count_new_tokens, "run", *SMALL, "--out", "run.json", engine="Ollama")
    assert askagain.analyse("run.json").checks == []


def test_one_slip_is_a_warning_and_fails_no_check(cli):
    turns = count()
    command(
        cli,
        lambda turn: marked(turn) if next(turns) == 9 else None,
        "run",
        *SMALL,
        "--no-filler",
        "--out",
        "run.json",
    )
    report = askagain.analyse("run.json")
    assert (report.checks, "malformed_answers" in codes(report)) == ([], True)


def test_a_comparison_names_the_side_that_is_broken(cli):
    command(cli, None, "run", *SMALL, "--out", "a.json")
    command(cli, cut, "run", *SMALL, "--out", "b.json")
    out = " ".join(cli("compare", "a.json", "b.json").out.split())
    assert "Run B: The server silently drops part of the prompt." in out


def test_a_trace_says_that_its_prompts_were_cut(cli):
    Path("agent.py").write_text(
        "import httpx, json, os\n"
        "body = {'model': 'm', 'temperature': 0, 'messages': [{'role': 'user',"
        " 'content': json.load(open('prompts.json'))[0]}]}\n"
        "httpx.post(os.environ['OPENAI_BASE_URL'] + '/chat/completions', json=body)\n"
    )
    with working_server(cut) as server:
        out = cli(
            "trace", "--base-url", server.url, "--n", "2", "--", sys.executable, "agent.py"
        ).out
    assert "silently drops part of the prompt" in " ".join(out.split())


@pytest.mark.parametrize("code", FAULTS)
def test_pin_refuses_a_broken_server(cli, code):
    said = command(cli, FAULTS[code], "pin", "--set", "prompts.json", "--out", "pins.json", code=3)
    assert "cannot be pinned" in said.err
    assert not Path("pins.json").exists()


@pytest.mark.parametrize("code", FAULTS)
def test_check_fails_a_server_that_has_newly_broken(cli, code):
    command(cli, None, "pin", "--set", "prompts.json", "--out", "pins.json")
    with on_test_clock(working_server(FAULTS[code])) as server:
        result = askagain.check_endpoint(server.url, baseline="pins.json")
    assert (result.gates[0].name, result.status) == (code, "fail")


def test_check_passes_a_fault_that_an_earlier_release_pinned(cli, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr("askagain.gate.pins.failed_checks", lambda run: [])
        command(cli, marked, "pin", "--set", "prompts.json", "--out", "pins.json")
    assert "As when it was pinned" in command(cli, marked, "check", "--baseline", "pins.json").out


def test_a_server_that_fails_only_under_load_has_not_stopped_answering(cli):
    fault = lambda turn: refusal("no slot", 500) if turn.in_flight > 1 else None  # noqa: E731
    said = command(cli, fault, "run", "--n", "6", "--k", "8", "--set", "prompts.json", "-v", code=3)
    text = " ".join((said.out + said.err).split())
    assert "stopped answering" not in text
    assert "None failed one at a time" in text


@pytest.mark.parametrize("table", [(3, 6, 0, 20), (9, 9, 0, 13), (2, 40, 3, 30), (0, 5, 0, 5)])
def test_the_contrast_is_fishers_test(table):
    hits, tries, control_hits, controls = table
    cells = [[hits, tries - hits], [control_hits, controls - control_hits]]
    assert contrast_p_value(*table) == pytest.approx(fisher_exact(cells, "greater").pvalue)
