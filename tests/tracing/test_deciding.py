"""What a trace counts as a difference, and the step that it names."""

import json
import time
import uuid
from itertools import count, cycle
from pathlib import Path

import pytest

import askagain
from askagain.schema.shared_turns import unpacked
from askagain.tracing.masks import Masks
from tests.support.commands import rows_taken
from tests.support.scripted import Scripted, completion, last_text, refusal
from tests.support.summaries import verdict_of
from tests.tracing.programs import program
from tests.tracing.refunds import agent, desk


def traced(words, n=6, **how):
    with Scripted(desk(words)) as server:
        return askagain.trace(server.url, agent(words), n=n, **how)


def of_code(code, respond=None, n=4, **how):
    with Scripted(respond) as server:
        return askagain.analyse(askagain.trace(server.url, program(code), n=n, **how))


def test_a_clock_in_the_prompt_is_mentioned_and_the_choice_leads(cli):
    with Scripted(desk("split")) as server:
        command = ["--base-url", server.url, "--n", 6, "--", *agent("clock assert")]
        out = cli("trace", *command).out
    trace = askagain.analyse("trace.json").trace
    assert (trace.split.step, trace.deciding.step, trace.deciding.cause) == (1, 2, "endpoint")
    assert (trace.failed_runs, trace.outputs) == ([3, 6], 2)
    assert trace.path_rate.rate == pytest.approx(8 / 15)
    assert "a timestamp in messages[0].content" in out
    assert "Step 2 may decide whether it fails: every run that called escalate there failed." in out
    assert "replay trace.json --run 3" in out
    assert rows_taken(out) <= 24
    (suspect,) = askagain.plan("localhost:1", "trace.json", diagnosing=True).run.prompts
    assert suspect.id == "step-2"
    cli("report", "trace.json")
    cli("verify", "trace.json", "--report", "trace.report/report.json")
    shared = askagain.analyse(askagain.redact("trace.json")).trace
    assert (shared.deciding.step, shared.path_rate) == (2, trace.path_rate)


def test_a_rewording_is_listed_and_does_not_lead():
    trace = askagain.analyse(traced("word split")).trace
    assert [(each.step, each.kind) for each in trace.branchings] == [(1, "wording"), (2, "action")]
    assert (trace.deciding.step, trace.deciding.or_steps) == (2, [])


def test_too_few_runs_leave_it_open():
    turns = count()

    def respond(body):
        if len(body["messages"]) == 1:
            return completion("Let me see." if next(turns) else "Hm.")
        call = {"function": {"name": "a" if "Hm" in json.dumps(body) else "b", "arguments": "{}"}}
        return {"choices": [{"message": {"tool_calls": [call]}, "finish_reason": "tool_calls"}]}

    report = of_code('ask("a", ask("a"))', respond, n=3)
    assert (report.trace.deciding.step, report.trace.deciding.or_steps) == (2, [1])
    assert "so few runs cannot tell" in verdict_of(report)


def test_a_tool_result_that_the_ends_follow_is_the_programs_doing():
    code = 'ask(f"It is {time.time()}."); print(ask(f"Stock: {turn() % 2}")["content"])'
    deciding = of_code(code, lambda body: completion(last_text(body)[:8]), n=8).trace.deciding
    assert (deciding.step, deciding.cause, deciding.follows) == (2, "request", "output")


def test_other_arguments_fail_every_gate():
    steady, varying = traced(""), traced("args")
    assert askagain.check(varying, max_rate=0).exit_code == 1
    assert askagain.check(varying, baseline=askagain.pin(steady), exact=True).exit_code == 1
    assert "refund(usd=3500)" in askagain.analyse(varying).trace.paths[1].actions


def test_a_comparison_sees_other_arguments():
    def calling(usd):
        call = {"function": {"name": "refund", "arguments": json.dumps({"usd": usd})}}
        reply = {"choices": [{"message": {"tool_calls": [call]}, "finish_reason": "tool_calls"}]}
        with Scripted(lambda body: reply if "tools" in body else completion()) as server:
            return askagain.trace(server.url, program('ask("a", tools=[]); ask("b")'), n=6)

    assert askagain.compare(calling(35), calling(3500)).comparison.verdict == "different"


def test_an_id_that_is_fresh_in_every_run_is_named_and_set_aside():
    run = traced("ticket", n=3)
    assert askagain.analyse(run).trace.set_aside == ["find_order(ticket)", "refund(ticket)"]
    assert askagain.check(run, max_rate=0).exit_code == 0


def test_a_trailing_guardrail_does_not_hide_what_was_printed():
    trace = askagain.analyse(traced("final guard")).trace
    assert (trace.outputs, trace.deciding.step, trace.deciding.follows) == (2, 3, "output")
    assert trace.answer_rate.rate == pytest.approx(8 / 15)


def test_parallel_pipelines_with_two_outputs_have_two():
    firsts, pauses = cycle(["up", "down"]), cycle([0.02, 0.1, 0.1, 0.1, 0.02])

    def respond(body):
        time.sleep(next(pauses))
        return completion(next(firsts) if last_text(body) == "a" else f"on {last_text(body)}")

    code = """
    from concurrent.futures import ThreadPoolExecutor
    print(list(ThreadPoolExecutor(2).map(lambda topic: ask(ask(topic)["content"]), "ab")))
    """
    trace = of_code(code, respond, n=8).trace
    assert (trace.final_answers, trace.outputs) == (2, 2)


def test_a_program_that_always_fails_passes_no_gate():
    with Scripted() as server:
        run = askagain.trace(server.url, program('ask("a"); sys.exit(1)'), n=3)
    assert askagain.check(run, max_rate=0).exit_code == 3


@pytest.mark.parametrize("item", ["ticket ", "2025-03-0", "abcdefabcdefabcdef"])
def test_calls_that_differ_in_a_number_are_no_retries(item):
    code = f"""
    for number in "127":
        try: ask("Summarise {item}" + number)
        except OSError: pass
    """
    report = of_code(code, lambda b: completion() if "7" in last_text(b) else refusal("down", 500))
    assert [(each.end, each.count) for each in report.trace.failures] == [("call_failed", 4)]
    assert "No difference" not in verdict_of(report)


def test_what_the_user_ignores_is_no_difference():
    code = 'ask("a"); print("job", turn(), "took", time.time() % 1, "s")'
    assert of_code(code, n=3).trace.outputs == 3
    assert of_code(code, n=3, ignore=[r"job \d+"]).trace.outputs == 1
    with pytest.raises(askagain.InputError, match="regular expression"):
        of_code(code, ignore=["("])


@pytest.mark.parametrize(
    ("text", "is_masked"),
    [
        ("2026-01-02T03:04:05.678+01:00", True),
        ("1767225600.25", True),
        ("12:30:59", True),
        ("123e4567-e89b-12d3-a456-426614174000", True),
        ("ticket 2", False),
        ("3500", False),
        ("4111111111111111", False),
    ],
)
def test_times_and_ids_are_recognised(text, is_masked):
    assert Masks().text(text) == ("…" if is_masked else text)


def test_a_response_made_in_the_background_is_one_step():
    part = {"type": "output_text", "text": "Done."}
    done = {"id": "r1", "status": "completed", "output": [{"type": "message", "content": [part]}]}
    code = """
    post({"model": "m", "input": "a", "background": True}, "/responses").read()
    urllib.request.urlopen(URL + "/responses/r1").read()
    """
    queued = {"id": "r1", "status": "queued", "output": []}
    with Scripted(lambda _: queued, routes={"/v1/responses/r1": done}) as server:
        run = askagain.trace(server.url, program(code), n=2)
    assert [each.text for each in run.responses] == ["Done."] * 2


def test_a_websocket_gets_a_hint(cli):
    request = 'urllib.request.Request(URL + "/responses", headers={"Upgrade": "websocket"})'
    code = f"urllib.request.urlopen({request})"
    with Scripted() as server:
        out = cli("trace", "--base-url", server.url, "--n", 2, "--", *program(code), code=3).out
    assert "WebSocket mode off" in out


def test_ten_times_the_steps_take_about_ten_times_the_space():
    code = """
    history = [{"role": "system", "content": ""}]
    for step in range(int(os.environ["STEPS"])):
        history[0]["content"] = f"Now: {time.time()}"
        history += [f"{step} " + "word " * 100]
        history += [ask(*history)]
    """
    sizes = []
    for steps in (6, 60):
        with pytest.MonkeyPatch.context() as patch, Scripted(lambda _: completion()) as server:
            patch.setenv("STEPS", str(steps))
            run = askagain.trace(server.url, program(code), n=2, out="t.json", force=True)
        sizes.append(Path("t.json").stat().st_size)
    assert sizes[1] < 11 * sizes[0]
    assert [each.body for each in askagain.load("t.json").prompts[1:]] == server.bodies
    assert askagain.verify(run).problems == askagain.verify("t.json").problems == []


@pytest.mark.parametrize("pieces", [[[7, 0, 1]], [["a"]], 3])
def test_a_request_that_points_nowhere_is_damage(pieces):
    with pytest.raises(ValueError, match="points to turns"):
        unpacked([{"body": {"messages": []}, "shared": {"messages": pieces}}])


@pytest.mark.parametrize(
    "arguments",
    [
        [{"request": {"key": str(uuid.uuid4()), "usd": usd}} for usd in (35, 35, 3500)],
        [{"at": f"2025-0{month}-01T10:00"} for month in (3, 4, 5)],
        [{"order": f"ORD-100{number}"} for number in (1, 2, 3)],
    ],
    ids=["beside an id", "a time of its choice", "a code of its choice"],
)
def test_what_the_model_chose_is_not_set_aside(arguments):
    given = iter(arguments)

    def respond(_):
        call = {"function": {"name": "act", "arguments": json.dumps(next(given))}}
        return {"choices": [{"message": {"tool_calls": [call]}, "finish_reason": "tool_calls"}]}

    assert of_code('ask("a")', respond, n=3).trace.path_rate.rate > 0


def test_a_date_that_the_program_varies_is_its_own_doing():
    code = 'ask(f"Bought on 20{19 + turn() % 2}-03-01")'
    assert of_code(code).trace.deciding.cause == "request"
