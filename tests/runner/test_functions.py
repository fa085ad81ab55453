import asyncio
import itertools
import threading

import pytest
from openai.types.chat import ChatCompletion
from pydantic import BaseModel

import askagain
from askagain.simulator import Behaviour
from tests.support.clock import simulated


class Ticket(BaseModel):
    team: str
    tags: set[str]


def cycling(*values):
    values = itertools.cycle(values)
    return lambda: next(values)


def rate(function, n=4, **how):
    return askagain.analyse(askagain.repeat(function, n, **how)).lead.rate


def reply(number):
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "a"}}
    return ChatCompletion(
        id=f"c{number}", created=number, model="m", object="chat.completion", choices=[choice]
    )


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["a", "a"], 0),
        (["a", "b"], 2 / 3),
        ([{"x": 1, "y": 2}, {"y": 2, "x": 1.0}], 0),
        ([Ticket(team="a", tags={"x", "y"}), Ticket(team="a", tags={"y", "x"})], 0),
        ([Ticket(team="a", tags=set()), Ticket(team="b", tags=set())], 2 / 3),
        ([reply(n) for n in range(1, 5)], 0),
        (["a", None], 2 / 3),
    ],
)
def test_values_are_compared_by_what_they_say(values, expected):
    assert rate(cycling(*values)) == pytest.approx(expected)


def test_a_list_parts_at_an_item():
    run = askagain.repeat(cycling(["oak", "elm", "ash"], ["oak", "elder"]))
    (fork,) = askagain.analyse(run).forks
    assert (fork.unit, fork.position, fork.shared_prefix) == ("items", 2, '["oak",')


@pytest.mark.parametrize("k", [1, 3])
def test_async_calls_share_one_loop_and_run_k_at_once(k):
    loops, running = set(), []

    async def function():
        loops.add(asyncio.get_running_loop())
        running.append(None)
        while len(running) < k:
            await asyncio.sleep(0)
        return "a"

    assert (rate(lambda: function(), k=k), len(loops)) == (0, 1)


def test_a_plain_function_stays_in_its_thread_unless_k_is_more():
    barrier = threading.Barrier(2)
    texts = {
        each.text for each in askagain.repeat(lambda: threading.current_thread().name).responses
    }
    assert texts == {threading.current_thread().name}
    assert rate(lambda: barrier.wait(60) > 5, k=2) == 0


def test_an_exception_is_no_answer_and_its_message_is_not_stored(cli):
    def function():
        raise ValueError("sk-secret")

    run = askagain.repeat(function, out="run.json")
    assert askagain.analyse(run).lead.rate is None
    assert "sk-secret" not in run.model_dump_json()
    cli("verify", "run.json")
    assert "ValueError" in cli("report", "run.json").out


@pytest.mark.parametrize(
    ("function", "remedy"),
    [
        (lambda: None, "return its answer"),
        (lambda question: "a", "needs no arguments"),
        ("an answer", "not its result"),
        (object, "cannot be compared"),
    ],
)
def test_a_mistake_gets_its_remedy(function, remedy):
    with pytest.raises(askagain.InputError, match=remedy):
        askagain.repeat(function)


def test_tool_names_ignore_arguments_and_a_grader_may_be_a_function():
    def measured(**how):
        behaviour, prompts = (
            Behaviour(["alone"], seconds=0),
            askagain.load_prompts("agent40", limit=5),
        )
        run, _ = simulated(behaviour, lambda url: askagain.measure_async(url, prompts, **how))
        return askagain.analyse(run)

    assert measured(outcome="tool_names").lead.rate == 0 < measured().lead.rate
    assert measured(grader=lambda response: bool(response.tool_calls)).score.mean == 1


def test_a_grader_that_expects_the_value_is_refused():
    with pytest.raises(askagain.InputError, match=r"read \.text"):
        askagain.repeat(cycling("a", "b"), grader=lambda value: value == "a")
