import json
import signal
import subprocess
import time
from pathlib import Path

import pytest

import askagain
from askagain.dialects.request_parts import without_ids
from askagain.schema.sealing import seal
from tests.support.commands import COMMAND
from tests.support.scripted import Scripted, completion, last_text, refusal
from tests.tracing.programs import AGENT, desk, program


def traced(code, respond=None, **how):
    with Scripted(respond) as server:
        run = askagain.trace(server.url, program(code), **{"n": 3} | how)
    return askagain.analyse(run)


def test_paths_rates_and_the_split(cli):
    with Scripted(desk({1, 4, 8})) as server:
        out = cli("trace", "--base-url", server.url, "--", *program(AGENT)).out
    trace = cli.report("trace.json")["trace"]
    assert "7 runs          find_customer > refund" in out
    assert "3 runs          find_customer > get_policy > refund" in out
    assert trace["paths"][0] == {"steps": ["find_customer", "refund"], "count": 7}
    assert (trace["split"]["step"], trace["split"]["cause"]) == (2, "endpoint")
    assert trace["path_rate"]["rate"] == pytest.approx(7 * 3 / 45)
    assert trace["answer_rate"]["rate"] == 0
    assert f"askagain diagnose --base-url {server.url}" in out


def test_diagnose_takes_the_request_at_the_split_and_run_takes_every_step(cli):
    traced(AGENT, desk({1}), out="trace.json")
    steps = askagain.plan("localhost:1", "trace.json").run.prompts
    (suspect,) = askagain.plan("localhost:1", "trace.json", diagnosing=True).run.prompts
    assert [(p.id, p.family) for p in steps] == [(f"step-{n}", "task") for n in (1, 2, 3, 4)]
    assert (suspect.id, len(suspect.body["messages"])) == ("step-2", 3)
    with Scripted(desk()) as server:
        cli("run", "--base-url", server.url, "--set", "trace.json", "--n", 2, "--k", 1)


def test_a_trace_is_a_run_file(cli):
    for name, detours in {"a": (), "same": (), "b": range(8)}.items():
        traced(AGENT, desk(detours), n=8, out=f"{name}.json")
    cli("report", "a.json")
    cli("verify", "a.json", "--report", "a.report/report.json")
    cli("pin", "a.json")
    cli("check", "same.json", "--baseline", "baseline.json", "--max-rate", 0)
    failed = cli("check", "b.json", "--baseline", "baseline.json", code=1).out
    compared = cli("compare", "a.json", "b.json").out
    assert "find_customer > get_policy > refund" in failed
    assert "Different. The paths differ" in compared
    assert "A 8×, B 0×      find_customer > refund" in compared


def test_a_redacted_trace_keeps_its_figures_and_no_words(cli):
    whole = traced(AGENT, desk({1}), out="trace.json").trace
    cli("redact", "trace.json", "--out", "shared.json")
    cli("verify", "shared.json")
    cli("report", "shared.json")
    shared = askagain.analyse("shared.json").trace
    assert (shared.path_rate, shared.split.step, shared.split.cause) == (
        whole.path_rate,
        2,
        "endpoint",
    )
    text = Path("shared.json").read_text() + Path("shared.report/report.html").read_text()
    assert [word for word in ("efund", "find_customer", "agent.py") if word in text] == []


def test_a_path_that_the_calls_do_not_bear_out_fails_verification():
    traced(AGENT, desk(), out="trace.json")
    run = askagain.load("trace.json")
    run.trace.runs[1].steps[0].name = "other"
    seal(run)
    assert askagain.verify(run).problems == ["Run 2 of the program does not follow from its calls."]


@pytest.mark.parametrize(
    ("code", "step", "where", "is_reordered", "text"),
    [
        ('ask("a"); ask(f"Today is {turn()}.")', 2, "messages[0].content", False, "Today is 0."),
        (
            'ask("a", tools=[{"function": {"name": n}} for n in ("xy", "yx")[turn() == 1]])',
            1,
            "tools",
            True,
            "x, y",
        ),
        ('ask("a", seed=turn())', 1, "seed", False, "0"),
        ('ask("a")\nif turn() == 1: ask("b")', 2, None, False, "(the program ended here)"),
    ],
    ids=["timestamp", "order of tools", "parameter", "one more call"],
)
def test_what_the_program_sent_otherwise_is_shown(code, step, where, is_reordered, text):
    split = traced(code).trace.split
    assert (split.step, split.cause, split.where) == (step, "request", where)
    assert (split.is_reordered, split.ways[0].text) == (is_reordered, text)


def test_an_id_among_a_tools_arguments_is_no_call_id():
    def body(call_id, customer):
        call = {"type": "tool_use", "id": call_id, "input": {"id": customer}}
        return {"user": call_id, "messages": [{"role": "assistant", "content": [call]}]}

    assert without_ids(body("a", "7")) == without_ids(body("b", "7")) != without_ids(body("a", "8"))


PARALLEL = """
from concurrent.futures import ThreadPoolExecutor
topics = ["a", "b", "c"]
shift = int(time.time_ns() // 1000) % 3
list(ThreadPoolExecutor(3).map(ask, topics[shift:] + topics[:shift]))
ask("Sum up.")
"""


def test_a_race_between_parallel_calls_and_programs_is_no_difference():
    trace = traced(PARALLEL, slow_echo, n=6, k=3).trace
    assert (trace.split, trace.calls, trace.final_answers) == (None, 24, 1)


def test_a_program_that_crashes_hangs_or_calls_nothing_is_reported_as_that(cli):
    code = """
    n = turn()
    if n != 0: ask("a")
    if n == 1: sys.exit("a secret complaint")
    if n == 2: time.sleep(600)
    """
    with Scripted() as server:
        options = ["--base-url", server.url, "--n", 5, "--timeout", 4]
        result = cli("trace", *options, "--", *program(code), code=3)
    trace = askagain.analyse("trace.json").trace
    assert [(each.end, each.count) for each in trace.failures] == [
        ("no_call", 1),
        ("crashed", 1),
        ("hung", 1),
    ]
    assert (trace.path_rate.rate, trace.answer_rate.rate, trace.split) == (None, None, None)
    assert "3 of 5 runs did not finish well" in result.out
    assert "a secret complaint" in result.err
    assert "a secret complaint" not in Path("trace.json").read_text()


def test_an_error_is_no_step_and_no_answer():
    replies = iter([refusal("slow down", 429), completion(), completion(), refusal("down", 500)])
    code = """
    for _ in range(1 if turn() else 2):
        try: ask("a")
        except OSError: pass
    """
    trace = traced(code, lambda _: next(replies)).trace
    assert [path.count for path in trace.paths] == [2]
    assert [(each.end, each.detail) for each in trace.failures] == [("call_failed", "HTTP 500")]
    assert (trace.failed_calls, trace.split) == (2, None)


def test_ctrl_c_ends_the_children_and_keeps_what_there_is():
    code = """
    ask("a")
    if turn() == 2:
        import subprocess
        child = subprocess.Popen(["sleep", "600"])
        open("pids.part", "w").write(f"{os.getpid()} {child.pid}")
        os.rename("pids.part", "pids")
        child.wait()
    """
    with Scripted() as server:
        command = [*COMMAND, "trace", "--base-url", server.url, "--", *program(code)]
        with subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as process:
            while not Path("pids").exists():
                assert process.poll() is None
                time.sleep(0.02)
            process.send_signal(signal.SIGINT)
    run = askagain.load("trace.json")
    assert (process.returncode, run.status, len(run.responses)) == (130, "interrupted", 2)
    assert [each.end for each in run.trace.runs] == ["finished", "finished", "interrupted"]
    for pid in Path("pids").read_text().split():
        status = Path(f"/proc/{pid}/status")
        assert not status.exists() or "zombie" in status.read_text()


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        ([], "after --"),
        (["--", "no-such-program"], "Cannot start no-such-program"),
        (["--", "python agent.py"], "a word of its own"),
        (["--n", "1", "--", "true"], "--n is from 2"),
    ],
)
def test_a_mistake_gets_its_remedy_and_writes_nothing(cli, arguments, remedy):
    with Scripted() as server:
        assert remedy in cli("trace", "--base-url", server.url, *arguments, code=2).err
    assert list(Path().iterdir()) == []


def test_the_help_says_that_side_effects_repeat(cli):
    assert "side effects happen N times" in " ".join(cli("trace", "--help").out.split())


def test_bad_tool_calls_are_warned_of():
    def calling(name, arguments):
        call = {"function": {"name": name, "arguments": arguments}}
        return {"choices": [{"message": {"tool_calls": [call]}, "finish_reason": "tool_calls"}]}

    replies = iter([calling("pay", '{"sum": 1}'), calling("pay", '{"sum": "x"}'), calling("p", "")])
    schema = {"type": "object", "properties": {"sum": {"type": "integer"}}}
    tools = json.dumps([{"function": {"name": "pay", "parameters": schema}}])
    (warning,) = traced(f'ask("a", tools={tools})', lambda _: next(replies)).warnings
    assert warning.code == "invalid_tool_calls"
    assert "Of 3 tool calls, 2 would not run" in warning.evidence


def slow_echo(body):
    time.sleep(0.05)
    return completion(last_text(body))


FAN_OUT = """
from concurrent.futures import ThreadPoolExecutor
list(ThreadPoolExecutor(2).map(ask, "ab"))
"""


def test_parallel_calls_hide_no_change_of_order_elsewhere():
    trace = traced(FAN_OUT + 'for each in ("pq", "qp")[turn() % 2]: ask(each)', slow_echo).trace
    assert (trace.split.step, trace.split.cause, trace.final_answers) == (3, "request", 2)


def test_the_final_answer_of_a_fan_out_is_all_of_it(cli):
    def reply(body):
        time.sleep(0.05)
        return completion(f"a {time.time_ns()}" if last_text(body) == "a" else "b")

    assert traced(FAN_OUT, reply, out="trace.json").trace.answer_rate.rate == 1
    cli("redact", "trace.json", "--out", "shared.json")
    cli("verify", "shared.json")


def test_a_retry_with_a_new_timestamp_is_still_a_retry():
    replies = iter([refusal("slow down", 429), completion()] * 3)
    code = """
    try: ask(f"It is {time.time()}.")
    except OSError: ask(f"It is {time.time()}.")
    """
    assert traced(code, lambda _: next(replies)).trace.failures == []


def test_a_baseline_holds_a_trace_to_its_final_answer_too():
    for name in "ab":
        traced('ask("q")', lambda _, name=name: completion(name), n=8, out=f"{name}.json")
    result = askagain.check("b.json", baseline=askagain.pin("a.json"))
    assert [gate.name for gate in result.gates if gate.status == "fail"] == ["answer_changed"]


def test_keys_in_a_request_are_not_stored(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-ant-0123456789")
    tool = {
        "authorization": "tok-0123456789",
        "headers": {"Authorization": "Bearer hdr-0123456789"},
    }
    traced(f'ask(os.environ["ANTHROPIC_API_KEY"], tools=[{tool}])', out="trace.json")
    assert "0123456789" not in Path("trace.json").read_text()
