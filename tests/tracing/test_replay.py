"""Replaying a recorded run, with the server stopped."""

import json
import signal
import subprocess
import sys
import time
import uuid
from datetime import datetime, timedelta
from pathlib import Path

import psutil
import pytest

import askagain
from askagain.dialects import dialect_named
from askagain.endpoint.assembly import Assembly
from askagain.schema.response import Response, ToolCall, packed
from askagain.secrecy.scrubber import Scrubber
from askagain.tracing.masks import Masks
from askagain.tracing.rebuilt_replies import rebuilt_reply
from askagain.tracing.replay import Recording, Tape
from tests.support.commands import COMMAND
from tests.support.scripted import Reply, Scripted, completion, refusal
from tests.tracing.programs import program
from tests.tracing.refunds import agent, desk


def record(words, n=3):
    with Scripted(desk(words)) as server:
        askagain.trace(server.url, agent(words), n=n, out="trace.json")


def test_each_run_replays_to_its_own_end_with_another_clock_and_other_ids(cli):
    record(words := "split clock ticket assert")
    cli("replay", "trace.json", "--run", 3, "--", *agent(words), code=1)
    cli("replay", "trace.json", "--run", 2, "--", *agent(words))


def test_another_request_stops_it_and_is_shown(cli):
    record("")
    said = cli("replay", "trace.json", "--", *agent("clock"), code=3).err
    assert "At step 1" in said
    assert 'messages[0].content, the recorded run has "Help."' in " ".join(said.split())
    assert "further call" in cli("replay", "trace.json", "--", *agent("guard"), code=3).err
    assert "ended before step 1" in cli("replay", "trace.json", "--", "true", code=3).err


def test_a_call_that_failed_fails_again():
    replies = iter([refusal("slow down", 429), completion()] * 2)
    code = """
    try: ask("a"); sys.exit(7)
    except OSError as error: assert error.code == 429; ask("a")
    """
    with Scripted(lambda _: next(replies)) as server:
        run = askagain.trace(server.url, program(code), n=2)
    assert askagain.replay(run, program(code)) == 0


@pytest.mark.parametrize(("step", "alike"), [(2, 2), (3, 6)])
def test_going_live_shows_where_it_was_settled(cli, step, alike):
    record(words := "split clock assert")
    with Scripted(desk(words)) as server:
        live = ["--run", 3, "--live-from", step, "--base-url", server.url, "--n", 6]
        cli("replay", "trace.json", *live, "--", *agent(words))
    like = askagain.analyse("replay.json").trace.replayed
    assert (like.alike, like.runs, len(server.bodies)) == (alike, 6, 6 * (4 - step))
    assert like.ci[0] < alike / 6 <= like.ci[1]


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        (["--run", 9], "runs 1 to 3"),
        (["--live-from", 9, "--base-url", "localhost:1"], "has 3 steps"),
        (["--n", 5], "only with --live-from"),
    ],
)
def test_a_mistake_gets_its_remedy(cli, options, remedy):
    record("")
    assert remedy in cli("replay", "trace.json", *options, "--", "true", code=2).err


def test_a_trace_of_release_0_2_replays_as_far_as_it_holds_enough():
    record("")
    run = askagain.load("trace.json")
    for step in (step for each in run.trace.runs for step in each.steps):
        step.action, step.gist, step.reply = "", "", None
    assert askagain.replay(run, agent()) == 0
    with Scripted() as server:
        first_only = askagain.trace(server.url, program('ask("a", n=2)'), n=2)
    first_only.trace.runs[0].steps[0].reply = None
    with pytest.raises(askagain.ReplayError, match="lacks the choices after the first"):
        askagain.replay(first_only, program('ask("a", n=2)'))


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("api", ["chat", "responses", "messages", "ollama"])
def test_a_reply_reads_back_as_it_was_recorded(api, stream):
    calls = ToolCall(name="a", arguments='{"x": 1}'), ToolCall(name="b", arguments="{}")
    said = Response(content="Hé\n", reasoning="Hm.", tool_calls=calls, finish_reason="tool_calls")
    assembly = Assembly(dialect_named(api), {"stream": stream})
    assembly.feed(rebuilt_reply(api, {"stream": stream}, said).body.encode())
    read = assembly.finish()
    assert (read.error, read.text, read.reasoning) == (None, said.text, said.reasoning)


@pytest.mark.parametrize("api", ["embeddings", "ollama-embed", "tei-embed", "rerank", "tei-rerank"])
def test_vectors_read_back_as_they_were_recorded(api):
    request = {"documents": ["a", "b"], "query": "q"}
    if "rerank" not in api:
        request = {"inputs" if api == "tei-embed" else "input": ["a", "b"]}
    vectors = packed([0.25]), packed([0.5])
    assembly = Assembly(dialect_named(api), request)
    assembly.feed(rebuilt_reply(api, request, Response(vectors=vectors)).body.encode())
    assert assembly.finish().vectors == vectors


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_an_official_client_with_a_clock_fails_again_plain_or_streamed(api):
    pytest.importorskip("anthropic" if api == "messages" else "openai")
    script = [sys.executable, str(Path(__file__).with_name("clock_agent.py")), api]
    tools = iter(["find_order", "refund", None, "find_order", "escalate", None])

    def respond(body):
        name = next(tools)
        calls = (ToolCall(name=name, arguments="{}"),) if name else ()
        said = Response(content="Yes.", tool_calls=calls, finish_reason=name and "tool_calls")
        return Reply(
            rebuilt_reply(api, body, said).body.encode(),
            headers={"Content-Type": "application/json"},
        )

    with Scripted(respond) as server:
        run = askagain.trace(askagain.Endpoint(server.url, api=api), script, n=2)
    trace = askagain.analyse(run).trace
    assert (trace.deciding.step, trace.failed_runs) == (2, [2])
    assert (
        askagain.replay(run, script, run=2) == askagain.replay(run, [*script, "stream"], run=2) == 5
    )


def test_calls_that_differ_only_in_a_date_each_get_their_own_answer():
    code = 'for day in sys.argv[1:]: assert day in ask(f"The log of {day}")["content"]'
    days = ["2025-03-01", "2025-03-02"]
    with Scripted() as server:
        run = askagain.trace(server.url, [*program(code), *days], n=2)
    assert askagain.replay(run, [*program(code), *days[::-1]]) == 0


def test_a_key_that_the_trace_hid_is_no_difference():
    code = """
    key = "zq8Lm4Rt9Vw2Xy7Kp3"
    body = {"model": "m", "messages": [{"role": "user", "content": f"cfg {key}"}]}
    post(body, headers={"Authorization": f"Bearer {key}"}).read()
    """
    with Scripted() as server:
        run = askagain.trace(server.url, program(code), n=2, ignore="Jane Roe")
    assert askagain.replay(run, program(code), ignore="word") == 0
    assert "Jane" not in askagain.redact(run).model_dump_json()


def test_going_live_compares_the_answer_where_that_is_what_differed():
    record("final")
    with Scripted(desk()) as server:
        run = askagain.replay_live("trace.json", agent(), server.url, run=3, live_from=3, n=2)
    assert askagain.analyse(run).trace.replayed.alike == 0


@pytest.mark.parametrize("reply", [completion(), refusal("down", 500)])
def test_a_program_that_dies_before_its_first_call_is_not_the_recorded_failure(cli, reply):
    with Scripted(lambda _: reply) as server:
        askagain.trace(server.url, program('ask("a"); sys.exit(1)'), n=2, out="trace.json")
    said = cli("replay", "trace.json", "--", *program("import no_such_module"), code=3).err
    assert "ended before step 1" in said


def test_a_changed_tool_result_stops_a_live_replay():
    code = 'ask("Look it up."); ask("Look it up.", f"The tool said {sys.argv[1]}.")'
    with Scripted() as server:
        run = askagain.trace(server.url, [*program(code), "shipped"], n=2)
        server.bodies.clear()
        with pytest.raises(askagain.ReplayError, match=r"At step 2 .*shipped.*lost"):
            askagain.replay_live(run, [*program(code), "lost"], server.url, live_from=2, n=2)
    assert server.bodies == []


@pytest.mark.parametrize("form", ["{}", "{}T10:00:00Z"])
def test_a_live_replay_takes_only_dates_that_moved_with_the_calendar(form):
    code = program('ask("Look it up."); ask("Look it up.", f"It is due {sys.argv[1]}.")')
    with Scripted() as server:
        run = askagain.trace(server.url, [*code, form.format("2020-01-01")], n=2)
        run.started_at = (datetime.fromisoformat(run.started_at) - timedelta(days=3)).isoformat()
        with pytest.raises(askagain.ReplayError, match=r"At step 2 .* the date 2031-05-05"):
            askagain.replay_live(
                run, [*code, form.format("2031-05-05")], server.url, live_from=2, n=2
            )
        for day in ("2020-01-01", "2020-01-04"):
            live = askagain.replay_live(
                run, [*code, form.format(day)], server.url, live_from=2, n=2
            )
            assert [len(one.steps) for one in live.trace.runs] == [2, 2]


def test_a_secret_of_the_programs_command_reaches_no_file_and_replays(cli):
    code = 'ask("Log in with " + sys.argv[2]); print(sys.argv[2]); sys.exit("No: " + sys.argv[2])'
    command = [*program(code), "--password", "Zq81kfLL02xy"]
    with Scripted() as server:
        shown = cli("trace", "--base-url", server.url, "--n", 2, "--", *command, code=3)
    assert "Zq81kfLL02xy" not in shown.out + shown.err + Path("trace.json").read_text()
    assert askagain.replay("trace.json", command) == 1


def test_a_program_that_ends_before_going_live_concludes_nothing():
    with Scripted() as server:
        run = askagain.trace(server.url, program('ask("a"); ask("b")'), n=2)
        with pytest.raises(askagain.ReplayError, match="ended before step 2"):
            askagain.replay_live(
                run, program('ask("a"); sys.exit(1)'), server.url, live_from=2, n=2
            )


def test_matching_calls_that_differ_in_an_id_takes_work_in_proportion(monkeypatch):
    calls = 60
    code = f'import uuid\nfor _ in range({calls}): ask(f"Ticket {{uuid.uuid4()}}")'
    with Scripted() as server:
        run = askagain.trace(server.url, program(code), n=2)
    searched, found_in = [], Masks.found_in
    monkeypatch.setattr(Masks, "found_in", lambda *given: searched.append(1) or found_in(*given))
    tape = Tape(Recording(run, 1, None, []), Scrubber())
    for _ in range(calls):
        ticket = f"Ticket {uuid.uuid4()}"
        body = {"model": "m", "messages": [{"role": "user", "content": ticket}]}
        assert ticket in str(tape.reply_to("chat", json.dumps(body).encode()).body)
    assert len(searched) <= 4 * calls


STUCK = """
open("pid.part", "w").write(str(os.getpid()))
os.rename("pid.part", "pid")
try: ask(sys.argv[1])
finally: time.sleep(600)
"""


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("ending", ["another request", signal.SIGTERM, signal.SIGKILL])
def test_no_program_is_left_running_behind_a_wrapper(ending):
    with Scripted() as server:
        askagain.trace(server.url, program('ask("a")'), n=2, out="trace.json")
    Path("wrapper.sh").write_text('"$@"\necho done\n')
    asked = "b" if ending == "another request" else "a"
    command = [*COMMAND, "replay", "trace.json", "--", "sh", "wrapper.sh", *program(STUCK), asked]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as replay:
        while not Path("pid").exists():
            time.sleep(0.02)
        if ending != "another request":
            replay.send_signal(ending)
    pid, deadline = int(Path("pid").read_text()), time.monotonic() + 60
    while ending == signal.SIGKILL and not has_ended(pid) and time.monotonic() < deadline:
        time.sleep(0.05)
    is_left = not has_ended(pid)
    if is_left:
        psutil.Process(pid).kill()
    assert not is_left
    assert replay.returncode == {"another request": 3, signal.SIGTERM: 130}.get(ending, -9)
