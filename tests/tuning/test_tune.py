"""`tune`, on real processes."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import askagain
from tests.support.commands import COMMAND, finding, rows_taken
from tests.support.mechanisms import RULES

ENGINE = [sys.executable, str(Path(__file__).with_name("engine.py")), "--port", "{port}"]
SMALL = ["--prompt", "Name a river.", "--k", 4]


def left_running():
    pids = map(int, Path("pids").read_text().split())
    alive = (psutil.Process(pid) for pid in pids if psutil.pid_exists(pid))
    return [each for each in alive if each.status() != psutil.STATUS_ZOMBIE]


def verdicts(report):
    return {row.settings: row.verdict for row in report.tuning.rows}


def test_settings_are_tried_alone_and_then_together(cli):
    secrets = ["--model", "/home/ann/m.gguf", "--api-key", "sk-very-secret"]
    own = ["--try", "--no-such-flag"]
    shown = cli("tune", *SMALL, *own, "--", *ENGINE, "--plant", "load,cache", *secrets)
    report = askagain.analyse("tune.json")
    assert verdicts(report) == {
        "": "not_fixed",
        "--no-cache-prompt": "partly",
        "-np 1": "partly",
        "--no-such-flag": "not_started",
        "--no-cache-prompt -np 1": "fixed",
    }
    assert report.tuning.best == "--no-cache-prompt -np 1"
    assert (report.tuning.rows[-1].starts, report.tuning.rows[0].starts) == (2, 3)
    assert "unrecognized arguments" in report.tuning.rows[3].detail
    assert "/home/ann/m.gguf" in shown.out
    assert "Start 1 of at most" in shown.err.partition("\n")[0]
    assert rows_taken(shown.out) <= 24
    assert left_running() == []

    cli("report", "tune.json")
    cli("verify", "tune.json", "--report", "tune.report/report.json")
    written = [Path("tune.json"), *Path("tune.report").iterdir()]
    assert [p for p in written for s in (b"very-secret", b"/home/ann") if s in p.read_bytes()] == []
    assert "very-secret" not in shown.out + shown.err
    assert verdicts(askagain.analyse(askagain.redact("tune.json"))) == verdicts(report)


def test_a_broken_server_is_not_tuned(cli):
    out = cli("tune", *SMALL, "--", *ENGINE, "--plant", "load,forgetful").out
    tuning = askagain.analyse("tune.json").tuning
    assert (tuning.best, len(tuning.rows)) == (None, 1)
    assert "cannot repeat a few words" in out
    assert "-np 1" not in out


def test_taking_a_flag_away_comes_before_turning_the_cache_off():
    command = [*ENGINE, "--plant", "reuse", "-np", "1", "--cache-reuse", "64"]
    report = askagain.analyse(askagain.tune(command, [RULES], k=1))
    assert verdicts(report) == {"": "not_fixed", "without --cache-reuse": "fixed"}


def test_a_server_that_differs_on_each_start_gives_restart(cli):
    command = [*ENGINE, "--plant", "restart", "--unknown-engine"]
    tries = ["--try", "OTHER=1", "--try", "NO_AUTOTUNE=1", "--limit", 12, "--set", "open40"]
    report = json.loads(cli("tune", "--k", 1, "--json", *tries, "--", *command).out)
    found = {each["code"]: each for each in report["findings"] if each["status"] == "found"}
    assert "of 12 prompts" in found["restart"]["summary"]
    assert report["tuning"]["best"] == "NO_AUTOTUNE=1"


def test_a_steady_server_is_restarted_once_and_left_as_it_is():
    report = askagain.analyse(askagain.tune(ENGINE, ["Name a river."], k=1))
    assert (report.tuning.best, report.tuning.rows[0].starts) == ("", 2)
    restart = finding(report, "restart")
    assert (restart.status, restart.upper_bound) == ("not_seen", pytest.approx(0.95))


def test_a_setting_that_brings_a_fault_of_its_own_is_not_advised():
    command = [*ENGINE, "--plant", "load", "--unknown-engine"]
    run = askagain.tune(command, ["Name a river."], tries=["-np 1 --plant cache"], k=4)
    tuning = askagain.analyse(run).tuning
    assert (tuning.best, tuning.rows[1].verdict, tuning.rows[1].new) == (None, "partly", ["cache"])


def test_a_setting_for_a_bug_is_joined_by_one_for_the_rounding_that_the_bug_hid():
    run = askagain.tune([*ENGINE, "--plant", "corruption,cache"], ["Name a river."], k=4)
    assert askagain.analyse(run).tuning.best == "-np 1 --no-cache-prompt"


def test_vllm_is_started_on_loopback(cli):
    Path("vllm").write_text('#!/bin/sh\necho "$@" > arguments\nexit 1\n')
    Path("vllm").chmod(0o755)
    cli("tune", "--", "./vllm", "serve", "m", "--port", "{port}", code=3)
    assert Path("arguments").read_text().split()[-2:] == ["--host", "127.0.0.1"]


def test_a_server_that_opens_itself_to_the_network_is_stopped(cli):
    Path("server.py").write_text(
        "import os, socket, sys\n"
        'open("pids", "w").write(str(os.getpid()))\n'
        'listener = socket.create_server(("", int(sys.argv[1])))\n'
        "while True: listener.accept()[0].close()\n"
    )
    said = cli(
        "tune", "--ready-timeout", 30, "--", sys.executable, "server.py", "{port}", code=2
    ).err
    assert "listened on the network" in said
    assert left_running() == []


def test_a_restart_that_fails_is_no_steady_server(cli):
    Path("once.sh").write_text('[ -e pids ] && echo "out of memory" && exit 1\nexec "$@"\n')
    out = cli("tune", "--k", 1, "--only", "cache", "--", "sh", "once.sh", *ENGINE, code=3).out
    assert "out of memory" in out
    assert "Undecided" in out


def test_a_container_is_removed_by_its_name(cli):
    client = Path("docker")
    client.write_text(
        '#!/bin/sh\n[ "$1" = rm ] && echo "$@" > removed && exit\n'
        'echo c0ffee > "${2#--cidfile=}"\nexit 1\n'
    )
    client.chmod(0o755)
    cli("tune", "--", "./docker", "run", "-p", "{port}:80", "image", code=3)
    assert Path("removed").read_text() == "rm -f c0ffee\n"


def test_a_server_that_never_gets_ready_is_ended_with_its_child(cli):
    stuck = [
        "--never-ready",
        "--leaves-a-child",
        "--model",
        "/ann/m",
        "--api-key",
        "sk-very-secret",
    ]
    said = cli("tune", "--ready-timeout", 6, "--", *ENGINE, *stuck, code=3).err
    assert "not ready in 6 s" in said
    assert "very-secret" not in said
    assert left_running() == []


def test_a_program_that_is_not_there_is_named(cli):
    assert "Cannot start no-such" in cli("tune", "--", "no-such", "{port}", code=3).err


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def starts():
    return len(Path("pids").read_text().splitlines()) if Path("pids").exists() else 0


STAGES = {
    "loading": lambda: starts() == 1,
    "diagnosing": lambda: Path("tune.json.journal").exists(),
    "trying a setting": lambda: starts() >= 3,
}
TUNE = [*COMMAND, "tune", "--prompt", "A river?", "--k", "1"]
SERVER = ["--", *ENGINE, "--plant", "cache", "--leaves-a-child"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("stage", STAGES)
def test_however_it_ends_no_process_is_left(stage, number):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with (
        subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as bystander,
        subprocess.Popen([*TUNE, *SERVER], **quiet) as tune,
    ):
        until(STAGES[stage])
        tune.send_signal(number)
        said = tune.communicate()[1]
        until(lambda: number != signal.SIGKILL or not left_running())
        assert left_running() == []
        assert bystander.poll() is None
        bystander.communicate(b"\n")
    assert b"Traceback" not in said
    assert tune.returncode == (-number if number == signal.SIGKILL else 130)


@pytest.mark.parametrize("stage", ["diagnosing", "trying a setting"])
def test_it_goes_on_where_it_was_stopped(cli, stage):
    with subprocess.Popen(
        [*TUNE, *SERVER], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as tune:
        until(STAGES[stage])
        tune.kill()
    other = cli(*TUNE[3:], "--resume", *SERVER, "-np", 2, code=2).err
    cli(*TUNE[3:], "--resume", *SERVER)
    assert "needs the same plan" in other
    assert askagain.analyse("tune.json").tuning.best == "--no-cache-prompt"
