import json
import shlex

import pytest

import askagain
from tests.support.runs import make_run, traced


def fork(responses, **options):
    return askagain.analyse(make_run([responses], **options)).forks[0]


@pytest.mark.parametrize(
    ("margin", "temperature", "reading"),
    [(0.06, 0, "near_tie"), (3, 0, "wide_margin"), (3, 0.8, "sampling")],
)
def test_a_fork_names_its_token_margin_and_drift(margin, temperature, reading):
    usual = traced("It", " is", " true", ".", margin=margin, rival=" tricky")
    found = fork(
        [usual, traced("It", " is", " tricky", logprob=-0.52, margin=margin), usual],
        temperature=temperature,
    )
    assert (found.shared_prefix, found.position, found.unit, found.reading) == (
        "It is",
        3,
        "tokens",
        reading,
    )
    assert [(variant.count, variant.token, variant.text) for variant in found.variants] == [
        (2, " true", " true."),
        (1, " tricky", " tricky"),
    ]
    assert (found.margin, found.drift) == pytest.approx((margin, 0.02))


def test_without_logprobs_a_fork_is_in_characters():
    found = fork(["abc", "abd", "ab"])
    assert (found.position, found.unit, found.margin, found.reading) == (
        3,
        "characters",
        None,
        "unknown",
    )


def test_drift_is_shown_while_the_text_still_agrees():
    report = askagain.analyse(make_run([[traced("a", "b"), traced("a", "b", logprob=-0.75)]]))
    assert (report.lead.rate, report.forks[0].reading, report.forks[0].position) == (
        0,
        "drift_only",
        1,
    )
    assert (report.arms["main"].drift.prompts, report.arms["main"].drift.largest) == (1, 0.25)


def test_the_least_stable_prompts_come_first():
    report = askagain.analyse(make_run([list("aaaa"), list("aaab"), list("abcd")]))
    assert [each.prompt_id for each in report.forks] == ["p2", "p1"]


def test_the_curl_line_replays_the_request_and_runs_nothing_else():
    run = make_run([["a", "b"]])
    text = run.prompts[0].body["messages"][0]["content"] = 'it\'s $(reboot) `x` \x1b[2J\n"é"\x7f'
    curl = askagain.analyse(run).forks[0].curl
    *words, body = shlex.split(curl)
    assert words[:2] == ["curl", "${BASE_URL%/v1}/v1/chat/completions"] and curl.isprintable()
    assert json.loads(body) == {
        "model": "m",
        "temperature": 0,
        "max_tokens": 48,
        "messages": [{"role": "user", "content": text}],
    }


def test_the_tree_branches_at_each_fork():
    (prompt,) = askagain.analyse(make_run([["a b c", "a b d", "a e", "a b c"]])).details[0].prompts
    left, right = prompt.tree.children
    assert (prompt.cells, prompt.tree.text, left.text, left.count, right.text) == (
        [1, 2, 3, 1],
        "a",
        " b",
        3,
        " e",
    )
    assert [(leaf.text, leaf.count) for leaf in left.children] == [(" c", 2), (" d", 1)]
