import json
import os
import pty
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import askagain
from askagain.simulator import Behaviour, Simulator
from tests.support.clock import on_test_clock
from tests.support.commands import COMMAND, rows_taken, simulate_command
from tests.support.scripted import Reply, Scripted, refusal


def test_the_demo_marks_every_output_as_simulated_and_can_be_run_again(cli):
    Path("askagain-demo").mkdir()
    Path("askagain-demo/run.json").write_text("an earlier demo")
    story = cli("demo").out
    assert story.startswith("[Simulated]") and rows_taken(story) <= 24
    # The flips are random, so one of the four prompts with a second answer may not show it.
    responses = askagain.load("askagain-demo/run.json").responses
    answers = {(each.prompt_id, each.text) for each in responses if each.arm == "main"}
    varying = len(answers) - 8
    assert 1 <= varying <= 4 and f"Answers vary: {varying} of 8" in story
    assert "with load and with the prompt cache" in story and "Fixed, as far" in story
    folder = Path("askagain-demo/run.report")
    assert (
        json.loads((folder / "report.json").read_text())["simulated"]
        and (folder / "card.png").exists()
    )
    assert all("Simulated" in (folder / name).read_text() for name in ("report.md", "report.html"))
    cli("verify", "askagain-demo/run.json", "--report", folder / "report.json")


def test_the_report_keeps_the_keys_that_others_rely_on(cli, monkeypatch):
    with Simulator(Behaviour(seconds=0)) as simulator:
        monkeypatch.setenv("OPENAI_BASE_URL", simulator.url)
        result = cli("run", "--set", "agent40", "--n", 3)
    report = cli.report()
    level = report["arms"]["main"]["levels"]["outcome"]
    assert "Plan:" in result.err and "Plan:" not in result.out and "\x1b" not in result.err
    assert report["headline"] == {"arm": "main", "level": "outcome"} and level[
        "outcome_classes"
    ] == {"answered": 120}
    assert {
        "run_sha256",
        "arms",
        "contrasts",
        "warnings",
        "findings",
        "similarity",
    } <= report.keys()
    assert {"k", "n", "requests", "unscorable", "in_flight_mean", "levels"} <= report["arms"][
        "control"
    ].keys()
    assert {
        "rate",
        "ci",
        "ci_bootstrap",
        "ci_fixed",
        "prompts",
        "prompts_disagreeing",
        "censored_pairs",
        "upper_bound",
    } <= level.keys()
    assert {"a", "b", "level", "cross_rate", "p_value"} <= report["contrasts"][0].keys()
    assert [path.name for path in Path().iterdir()] == ["run.json"]


def test_a_terminal_shows_live_progress_and_honours_no_color():
    screen, terminal = pty.openpty()
    with Simulator(Behaviour(seconds=0.02)) as simulator:
        command = [*COMMAND, "run", "--base-url", simulator.url, "--n", "4", "--no-control"]
        environment = os.environ | {"TERM": "xterm", "NO_COLOR": "1", "COLUMNS": "100"}
        with subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=terminal, env=environment
        ) as process:
            shown = b""
            while b"Spent" not in shown:
                shown += os.read(screen, 4096)
    os.close(screen), os.close(terminal)
    assert process.returncode == 0 and b"in flight, 0 varied" in shown and b" left" in shown
    assert b"\x1b[3" not in shown and b"\x1b[9" not in shown


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("--n 1", "--n"),
        ("--k 0", "--k"),
        ("--k 8,x", "--k"),
        ("--k 20000", "10000"),
        ("--n 100000 --k 1,2", "5,000,000"),
        ("--temperature nan", "--temperature"),
        ("--temperature -1", "--temperature"),
        ("--max-tokens 0", "--max-tokens"),
        ("--top-p 2", "--top-p"),
        ("--timeout 0", "--timeout"),
        ("--limit 0", "--limit"),
        ("--extra-body {", "--extra-body"),
        ("--extra-body [1]", "--extra-body"),
        ("--num-ctx 9", "--api ollama"),
        ("--outcome guess", "Choose from"),
        ("--set open41", "built-in set"),
        ("--set open40 --prompt a", "Use one"),
        ("--ca-bundle absent.pem", "PEM"),
        ("--api-key-env UNSET_VARIABLE", "UNSET_VARIABLE"),
        ("--out .", "not a regular file"),
        ("--out file/run.json", "Cannot write"),
        ("--resume --force", "--resume"),
        ("--compare-model m", "--compare-endpoint"),
    ],
)
def test_a_bad_option_is_refused_before_any_request(cli, options, said):
    Path("file").touch()
    with Scripted() as server:
        assert said in cli("run", "--base-url", server.url, *options.split(), code=2).err
    assert server.paths == []


@pytest.mark.parametrize(
    ("server", "options", "code", "said"),
    [
        ({"models": ["a", "b"]}, [], 2, "several models: a, b"),
        (
            {"respond": lambda _: refusal("model 'x' not found", 404)},
            ["--model", "x"],
            3,
            "Choose one of its models with --model: m",
        ),
        ({"routes": {"/v1/models": refusal("no", 401)}}, [], 3, "Set OPENAI_API_KEY"),
        ({"respond": lambda _: refusal("no", 403)}, [], 3, "Set OPENAI_API_KEY"),
        ({"respond": lambda _: Reply(b"Not Found", 404)}, [], 3, "Check the URL"),
        (
            {"respond": lambda _: refusal("m does not support tools")},
            ["--set", "agent40"],
            3,
            "refuses tools",
        ),
        ({"models": []}, [], 3, "lists no models"),
    ],
)
def test_an_unusable_server_gets_a_cause_and_a_remedy(cli, server, options, code, said):
    with Scripted(**server) as scripted:
        assert said in cli("run", "--base-url", scripted.url, *options, code=code).err
    assert "Check that it is running" in cli("diagnose", "--base-url", scripted.url, code=3).err
    assert list(Path().iterdir()) == []


def test_there_is_no_default_server(cli):
    assert "--base-url" in cli("run", code=2).err


def test_a_dry_run_shows_a_files_own_temperature_and_contacts_nothing(cli):
    Path("body.json").write_text(
        '{"model": "m", "messages": [{"role": "user", "content": "mine"}], "temperature": 0.7}'
    )
    with Scripted() as server:
        outs = [
            cli(command, "--base-url", server.url, "--set", "body.json", "--dry-run").out
            for command in ("run", "diagnose")
        ]
    for out, budget in zip(
        outs, ["for background requests", "with no token cap could pass"], strict=True
    ):
        assert '"temperature":0.7' in out
        assert '"content":"mine"' in out
        assert budget in out
    assert server.paths == [] and not Path("run.json").exists()


def test_sets_lists_the_four(cli):
    assert [line.split()[0] for line in cli("sets").out.splitlines()[2:6]] == [
        "open40",
        "agent40",
        "math40",
        "long24",
    ]


def test_simulate_serves_and_logs():
    with simulate_command("--plant", "alone", "--seconds", "0", "--log", "log") as (_, url):
        run = askagain.measure(url, ["a"], n=2, k=1)
    lines = map(json.loads, Path("log").read_text().splitlines())
    assert run.simulated and [line["in_flight"] for line in lines] == [1] * 3


@pytest.mark.parametrize(
    "entry",
    [
        "import askagain.pytest_plugin",
        "from askagain.cli import main\ntry: main(['run', '--help'])\nexcept SystemExit: pass",
    ],
)
def test_help_and_the_plugin_load_nothing_heavy(entry):
    code = (
        f"{entry}\nimport sys\nprint(sorted({{'numpy', 'scipy', 'PIL', 'httpx', 'aiohttp',"
        " 'askagain.schema'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()[-1] == "[]"


def test_the_plan_is_short_its_estimate_is_near_and_the_next_command_works(cli):
    with on_test_clock(Simulator(Behaviour(["load"], chunks=2))) as simulator:
        how = ["--base-url", simulator.url, "--prompt", "Why is the sky blue?", "--max-tokens", 24]
        result = cli("run", *how)
        command = result.out.partition("Find out why")[2].partition("Everything")[0]
        cli(*shlex.split(command.replace("\\\n", ""))[1:])
    plan = [line for line in result.err.splitlines() if line.startswith(("Plan", "Each", "Cost"))]
    likely, spent = (
        int(re.search(pattern, result.err)[1].replace(",", ""))
        for pattern in (r"about ([\d,]+) tokens", r"Spent: .*, ([\d,]+) tokens")
    )
    assert [line for line in result.err.splitlines()[:4] if "Simulated" not in line] == plan
    assert spent / 2 < likely < spent * 2
    assert askagain.load("diagnosis.json").prompts[0].text == "Why is the sky blue?"


def test_a_long_run_says_once_how_to_shorten_it(cli):
    with on_test_clock(Simulator(Behaviour(seconds=20, chunks=1))) as simulator:
        how = ["--base-url", simulator.url, "--max-total-tokens", 6000, "--max-tokens", 24]
        assert cli("run", *how).err.count("For a quicker look") == 1
