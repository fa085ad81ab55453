"""Whose doing a difference is, in agents whose every run is worded anew."""

import json
import uuid
from itertools import count, cycle
from pathlib import Path

import pytest

import askagain
from askagain.dialects.request_parts import latest_results
from tests.support.random_traces import deciding_step, is_blamed
from tests.support.scripted import Scripted, completion, last_text, refusal
from tests.support.summaries import verdict_of
from tests.tracing.programs import program
from tests.tracing.refunds import agent, desk

LOOP = """
history, number = ["Refund me."], turn()
while calls := (reply := ask(*history)).get("tool_calls"):
    result = "DB down" if "flaky" in sys.argv and number % 3 == 2 else "ok"
    history += [reply, {"role": "tool", "tool_call_id": calls[0]["id"], "content": result}]
assert "assert" not in sys.argv or "escalate" not in json.dumps(history)
"""


def calling(name, text="", **arguments):
    call = {"id": "call_1", "function": {"name": name, "arguments": json.dumps(arguments)}}
    message = {"role": "assistant", "content": text, "tool_calls": [call]}
    return {"choices": [{"message": message, "finish_reason": "tool_calls"}]}


def in_steps(*steps):
    """Each step is a function of the request. After the last, the model is done."""

    def respond(body):
        done = sum(turn["role"] == "tool" for turn in body["messages"])
        return steps[done](body) if done < len(steps) else completion("Done.")

    return respond


def now_and_then():
    turns = count()
    return lambda _: calling("escalate" if next(turns) % 3 == 2 else "refund")


def traced(respond, code, *words, n=9):
    with Scripted(respond) as server:
        return askagain.trace(server.url, [*program(code), *words], n=n)


@pytest.mark.parametrize(("words", "follows"), [(["assert"], "failure"), ([], "path")])
def test_an_argument_in_other_words_each_time_does_not_hide_the_step(words, follows):
    wordings = count()
    respond = in_steps(lambda _: calling("search", q=f"policy {next(wordings)}"), now_and_then())
    deciding = askagain.analyse(traced(respond, LOOP, *words)).trace.deciding
    assert (deciding.step, deciding.follows, deciding.may_be_chance) == (2, follows, False)


def test_an_argument_that_settles_the_next_step_leads():
    orders = cycle([1, 1, 2])
    respond = in_steps(
        lambda _: calling("find", order=next(orders)),
        lambda body: calling("escalate" if ": 2}" in str(body["messages"][1]) else "refund"),
    )
    assert askagain.analyse(traced(respond, LOOP, "assert", n=6)).trace.deciding.step == 1


def test_a_tool_result_is_seen_past_the_models_rewording():
    wordings = count()
    respond = in_steps(
        lambda _: calling("find", f"Looking, {next(wordings)}"),
        lambda body: calling("escalate" if "DB down" in json.dumps(body) else "refund"),
    )
    deciding = askagain.analyse(traced(respond, LOOP, "flaky")).trace.deciding
    assert (deciding.step, deciding.cause) == (2, "request")
    assert [(way.count, way.text) for way in deciding.ways] == [(6, "ok"), (3, "DB down")]


@pytest.mark.parametrize(
    "body",
    [
        {"messages": [{"role": "tool", "content": "old"}, {}, {"role": "tool", "content": "new"}]},
        {"messages": [{"role": "user", "content": [{"type": "tool_result", "content": "new"}]}]},
        {"input": [{"type": "function_call"}, {"type": "function_call_output", "output": "new"}]},
    ],
)
def test_the_latest_tool_results_are_found_in_each_api(body):
    assert latest_results(body) == ["new"]


@pytest.mark.parametrize(("wordings", "follow"), [(1, "program"), (99, "unknown")])
def test_the_program_is_blamed_only_where_the_answers_were_the_same(wordings, follow):
    texts = cycle(range(wordings))
    run = traced(lambda _: completion(f"Hello {next(texts)}"), 'ask("a"); sys.exit(turn() % 2)')
    trace = askagain.analyse(run).trace
    assert (trace.deciding, trace.ends_follow) == (None, follow)


def test_a_run_that_dies_of_a_server_error_is_not_the_programs_doing():
    calls = count()
    run = traced(lambda _: completion() if next(calls) else refusal("down", 500), 'ask("a")', n=21)
    assert verdict_of(askagain.analyse(run)) == "1 of 21 runs failed. The others ended alike."


def test_two_runs_cannot_show_what_decides_a_failure():
    texts = cycle(["Hi", "Hello"])
    run = traced(lambda _: completion(next(texts)), 'ask("a"); sys.exit(turn())', n=2)
    assert "may be chance" in verdict_of(askagain.analyse(run))


def test_a_time_that_the_model_chose_counts_beside_a_fresh_id():
    times = cycle(["2025-03-01T10:00", "2025-09-09T03:00"])
    respond = in_steps(
        lambda _: calling("book", event={"id": str(uuid.uuid4()), "at": next(times)})
    )
    assert len(askagain.analyse(traced(respond, LOOP, n=4)).trace.paths) == 2


@pytest.mark.parametrize("answers", [("At 10:00:00", "At 16:30:00"), ("30 seconds", "90 seconds")])
def test_a_time_that_the_model_chose_counts_in_what_is_printed(answers):
    texts = cycle(answers)
    code = 'said = ask("When?")["content"]; ask("Safe?"); print(time.time(), said)'
    run = traced(lambda b: completion("Yes" if "Safe" in last_text(b) else next(texts)), code, n=4)
    assert askagain.analyse(run).trace.outputs == 2


def test_calls_that_differ_in_a_time_that_every_run_sends_are_no_retries():
    code = """
    for second in "127":
        try: ask("Summarise the alert of 10:00:0" + second)
        except OSError: pass
    """
    run = traced(lambda b: completion() if "7" in last_text(b) else refusal("no", 500), code, n=2)
    assert [each.end for each in run.trace.runs] == ["call_failed"] * 2


def test_credentials_that_a_program_prints_are_not_stored():
    code = 'ask("a"); print("postgres://app:hunter2pw9@db/x", {"api_key": "9zQx7LmN2pRt"})'
    askagain.save(traced(None, code, n=2), "trace.json")
    assert [w for w in ("hunter2pw9", "9zQx7LmN2pRt") if w in Path("trace.json").read_text()] == []


def test_a_live_replay_that_gets_no_answer_confirms_nothing():
    with Scripted(desk("split")) as server:
        run = askagain.trace(server.url, agent("assert"), n=3)
    with Scripted(lambda _: refusal("bad key", 401)) as server:
        live = askagain.replay_live(run, agent("assert"), server.url, run=3, live_from=2, n=3)
    assert askagain.analyse(live).trace.replayed is None


def test_an_id_in_a_replayed_step_makes_no_other_end():
    with Scripted(in_steps(lambda _: calling("open", key=str(uuid.uuid4())), now_and_then())) as at:
        run = askagain.trace(at.url, program(LOOP), n=3)
        live = askagain.replay_live(run, program(LOOP), at.url, run=3, live_from=3, n=3)
    assert askagain.analyse(live).trace.replayed.alike == 3


@pytest.mark.parametrize("steps", [5, 20, 40])
def test_a_program_that_fails_at_random_seldom_has_a_step_blamed(steps):
    assert sum(is_blamed(deciding_step(seed, steps=steps)) for seed in range(100)) <= 5


def test_the_step_that_does_decide_is_blamed_among_many():
    found = [deciding_step(seed, steps=20, runs=20, cause=7) for seed in range(5)]
    assert [(deciding.step, deciding.may_be_chance) for deciding in found] == [(7, False)] * 5


def test_output_of_the_programs_own_is_not_put_down_to_a_step():
    texts = cycle(["Hi", "Hello", "Hello"])
    respond = in_steps(lambda _: calling("find", next(texts)))
    run = traced(respond, LOOP + "print(number in (0, 1, 3))", n=6)
    assert askagain.analyse(run).trace.deciding is None
