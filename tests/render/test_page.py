import re
import subprocess
from pathlib import Path

import pytest

import askagain
from askagain.render.page import page_html
from askagain.reporting.summaries import summary_of
from askagain.schema.text import diff_of, words_of
from askagain.simulator import Behaviour, Simulator
from tests.support.commands import ROOT
from tests.support.runs import make_run, steady


@pytest.mark.parametrize(
    ("shared", "a", "b"),
    [
        ("今天天气很好我们一起去公园散步看看那里的花开了", "没有", "吗"),
        ("QUJDREVGR0hJSktMTU5PUFFSU1RVVldYWVo0", "aaaa", "bbbb"),
        ('{"sum":', "12}", "13}"),
    ],
)
def test_text_with_no_spaces_forks_where_it_parts(shared, a, b):
    (prompt,) = askagain.analyse(make_run([[shared + a, shared + b]])).details[0].prompts
    assert (prompt.tree.text, [each.text for each in prompt.tree.children]) == (shared, [a, b])


def test_a_difference_in_whitespace_is_visible(cli):
    run = make_run([["one two", "one  two", "one\ntwo"]])
    askagain.save(run, "run.json")
    (prompt,) = askagain.analyse(run).details[0].prompts
    assert [each.text for each in prompt.tree.children] == ["␣two", "␣␣two", "↵two"]
    assert diff_of("a b", "a b ") == [("same", "a b"), ("added", "␣")]
    assert "one␣␣two" in cli("report", "run.json").out


@pytest.mark.parametrize("text", ["", " a  b\n", "naïve — 你好, x_y" + "z" * 50])
def test_words_join_to_their_text(text):
    assert "".join(words_of(text)) == text


def test_a_variant_keeps_its_number_across_conditions_and_runs():
    audit = askagain.analyse(make_run([list("aab")], [list("bb")]))
    compared = askagain.compare(make_run([list("aab")]), make_run([list("bbc")]))
    assert [detail.prompts[0].cells for detail in audit.details] == [[2, 2, 1], [1, 1]]
    assert [detail.prompts[0].cells for detail in compared.details] == [[1, 1, 2], [2, 2, 3]]


def test_prompts_are_ranked_by_what_the_verdict_is_about():
    noisy = list("abcd")
    a, b = make_run([noisy, ["old"] * 4]), make_run([noisy, ["new"] * 4])
    assert [each.id for each in askagain.compare(a, b).details[0].prompts] == ["p1", "p0"]
    worded = [[f"Answer: 1{' ' * n}" for n in range(4)], ["Answer: 1"] * 3 + ["Answer: 2"]]
    assert askagain.analyse(make_run(worded), outcome="number").details[0].prompts[0].id == "p1"


def test_the_page_has_a_title_contents_and_a_sentence_under_each_plot():
    cut = {"content": "b", "finish_reason": "length"}
    html = page_html(
        summary_of(askagain.analyse(make_run([["a", cut], *steady(5)]), similarity=True))
    )
    assert "<title>Answers vary: 1 of 6 prompts got more than one answer · m" in html
    assert re.findall('<a href="#([^"]+)', html) == re.findall('<h2 id="([^"]+)', html) != []
    assert html.count("</svg>\n<figcaption") == html.count("<svg") > 0
    assert "cut at the token cap" in html


@pytest.mark.parametrize("api", ["chat", "ollama"])
@pytest.mark.parametrize("base", ["127.0.0.1:{}", "http://127.0.0.1:{}/v1"])
def test_the_replay_works_with_the_url_that_the_commands_take(api, base):
    with Simulator(Behaviour(seconds=0)) as simulator:
        url = base.format(simulator.port)
        run = askagain.measure(askagain.Endpoint(url, api=api), ["a"], n=2, k=1, control=False)
        curl = askagain.analyse(run).details[0].prompts[0].curl
        subprocess.run(["sh", "-c", f"BASE_URL={url}; {curl} -sf"], check=True, capture_output=True)
    assert simulator.log[-1].body == simulator.log[-2].body


def page_of(run, **how):
    return page_html(summary_of(askagain.analyse(run, **how)))


def test_a_long_prompt_can_be_read_to_its_end():
    run = make_run([list("ab")])
    run.prompts[0].body["messages"][-1]["content"] = "Long. " * 300 + "The very end."
    assert "The very end." in page_of(run)


def test_a_rare_answer_can_be_read():
    answers = [f"answer number {number}." for number in range(30)]
    html = page_of(make_run([answers]))
    assert [answer for answer in answers if answer not in html] == []


def test_a_page_names_its_file_and_no_folder_of_this_machine(tmp_path):
    Path("runs").mkdir()
    askagain.save(make_run([list("ab")]), "runs/mine.json")
    assert "--set runs/mine.json" in page_of("runs/mine.json")
    assert "--set mine.json" in page_of(tmp_path / "runs" / "mine.json")
    assert "RUN_FILE" in page_of(make_run([list("ab")]))


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("llama-audit", "a near tie"),
        ("llama-sampling", "share of their words that two answers have in common"),
        ("llama-sampling", "So they are nearer to unrelated answers."),
        ("ollama-grid", "temperature 0.8, no seed: 1 of 15 tries"),
        ("llama-trace", "step 1: find_order"),
        ("llama-diagnosis", "Each point is the typical gap of eight or more tokens."),
        ("llama-diagnosis", "8 at a time, asked to skip the cache, temperature 0, no seed"),
    ],
)
def test_the_page_explains_its_evidence(name, said):
    assert said in page_of(ROOT / "examples" / "runs" / f"{name}.json", similarity=True)


def test_a_busy_answer_stands_beside_the_idle_one():
    summary = summary_of(askagain.analyse(ROOT / "examples" / "runs" / "llama-audit.json"))
    (idle, usual), (busy, odd) = summary.sections[0].parts[0].answers
    assert (idle, busy) == ("one at a time: 2 of 2 tries", "8 at a time: 1 of 4 tries")
    assert usual != odd
