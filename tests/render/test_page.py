import re
import subprocess

import pytest

import askagain
from askagain.analysis.page.words import diff_of, words_of
from askagain.render.html import html_report
from askagain.simulator import Behaviour, Simulator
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
    assert [each.text for each in prompt.tree.children] == ["␣two", "␣␣two", "\\ntwo"]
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
    assert [each.id for each in askagain.compare(a, b).evidence[0].prompts] == ["p1", "p0"]
    worded = [[f"Answer: 1{' ' * n}" for n in range(4)], ["Answer: 1"] * 3 + ["Answer: 2"]]
    assert askagain.analyse(make_run(worded), outcome="number").details[0].prompts[0].id == "p1"


def test_the_page_has_a_title_contents_and_a_sentence_under_each_plot():
    cut = {"content": "b", "finish_reason": "length"}
    html = html_report(askagain.analyse(make_run([["a", cut], *steady(5)]), similarity=True))
    assert "<title>Answers vary: 1 of 6 prompts got more than one · m" in html
    assert re.findall('<a href="#([^"]+)', html) == re.findall('<h2 id="([^"]+)', html) != []
    assert html.count("<figcaption") == html.count("<svg") > 0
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
