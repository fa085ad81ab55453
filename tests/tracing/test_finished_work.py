"""A trace and a repeated function lose no run that has ended."""

import asyncio
import itertools
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

import askagain
from tests.support.commands import COMMAND
from tests.support.scripted import Scripted, refusal
from tests.tracing.programs import program

STUCK_IN_THE_THIRD = """
ask("a")
if turn() == 2:
    open("pid.part", "w").write(str(os.getpid()))
    os.rename("pid.part", "pid")
    time.sleep(600)
ask("b")
"""


def trace_arguments(server, *options):
    return ["trace", "--base-url", server.url, "--n", "4", *options, "--"]


def stopped(server, number):
    command = [*COMMAND, *trace_arguments(server), *program(STUCK_IN_THE_THIRD)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while not Path("pid").exists():
            assert process.poll() is None
            time.sleep(0.02)
        process.send_signal(number)
    if number == signal.SIGKILL:
        os.kill(int(Path("pid").read_text()), number)
    return process.returncode


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM])
def test_a_signal_keeps_the_finished_runs(number):
    with Scripted() as server:
        assert stopped(server, number) == 130
    ends = [each.end for each in askagain.load("trace.json").trace.runs]
    assert ends == ["finished", "finished", "interrupted"]


def test_the_journal_of_a_killed_trace_is_a_trace():
    with Scripted() as server:
        stopped(server, signal.SIGKILL)
    report = askagain.analyse("trace.json.journal")
    assert (report.trace.runs, report.trace.calls, report.trace.answer_rate.rate) == (2, 4, 0)
    assert askagain.verify("trace.json.journal").problems == []


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGKILL])
def test_a_resume_runs_the_program_only_as_often_as_is_left(cli, number):
    with Scripted() as server:
        stopped(server, number)
        cli(*trace_arguments(server, "--resume"), *program(STUCK_IN_THE_THIRD))
    run = askagain.load("trace.json")
    assert len(Path("turns").read_text()) == 5
    assert ([each.end for each in run.trace.runs], len(run.prompts)) == (["finished"] * 4, 3)
    assert askagain.analyse(run).trace.split is None
    assert askagain.verify(run).problems == []


def test_a_resume_refuses_another_command(cli):
    with Scripted() as server:
        stopped(server, signal.SIGTERM)
        command = [*program(STUCK_IN_THE_THIRD), "--other"]
        assert "the program" in cli(*trace_arguments(server, "--resume"), *command, code=2).err


def test_a_resume_keeps_the_runs_that_failed(cli):
    code = """
    try: ask("a")
    except OSError: pass
    if turn() == 3: os.mkdir("trace.json")
    """
    with Scripted(lambda _: refusal("down", 500)) as server:
        cli(*trace_arguments(server), *program(code), code=2)
        Path("trace.json").rmdir()
        cli(*trace_arguments(server, "--resume"), *program(code), code=3)
    assert [each.end for each in askagain.load("trace.json").trace.runs] == ["call_failed"] * 4
    assert len(Path("turns").read_text()) == 4


def test_a_last_write_that_fails_loses_nothing(cli):
    code = 'ask("a")\nif turn() == 3: os.mkdir("trace.json")'
    with Scripted() as server:
        said = cli(*trace_arguments(server), *program(code), code=2).err
    assert "safe in trace.json.journal" in said
    assert askagain.analyse("trace.json.journal").trace.runs == 4


@pytest.fixture(autouse=True)
def ctrl_c_works():
    """A shell has the programs that it starts in the background ignore it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def interrupted_at(number):
    calls = itertools.count()

    def function():
        if next(calls) == number:
            signal.raise_signal(signal.SIGINT)
            time.sleep(1)
        return "a"

    return function, calls


@pytest.mark.parametrize("k", [1, 2])
def test_ctrl_c_keeps_a_functions_finished_calls(k):
    function, _ = interrupted_at(5)
    with pytest.raises(KeyboardInterrupt):
        askagain.repeat(function, 1000, k, out="run.json")
    run = askagain.load("run.json")
    assert (run.status, len(run.responses) >= 4) == ("interrupted", True)


def test_a_function_is_resumed_where_it_stopped():
    function, calls = interrupted_at(3)
    with pytest.raises(KeyboardInterrupt):
        askagain.repeat(function, 5, out="run.json")
    run = askagain.repeat(function, 5, out="run.json", resume=True)
    assert ([each.repeat for each in run.responses], next(calls)) == ([0, 1, 2, 3, 4], 6)
    assert askagain.verify("run.json").problems == []


@pytest.mark.parametrize("out", ["a-file/run.json", "a-folder"])
def test_a_bad_path_is_refused_before_any_call(out):
    Path("a-file").touch()
    Path("a-folder").mkdir()
    calls = []
    with pytest.raises(askagain.InputError, match="a-f"):
        askagain.repeat(lambda: calls.append(None) or "a", out=out)
    assert calls == []


def test_a_plain_function_may_start_an_event_loop_of_its_own():
    run = askagain.repeat(lambda: asyncio.run(asyncio.sleep(0, "a")), 2)
    assert [response.text for response in run.responses] == ["a", "a"]
