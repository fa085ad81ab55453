import pytest

from askagain.simulator import Behaviour, Simulator
from tests.support.scripted import Scripted, completion

CASES = """
import pytest
from pydantic import BaseModel

class Verdict(BaseModel):
    stale: bool
    reasons: list[str]

def test_stable(askagain):
    askagain("hello", n=20).assert_stable()

@pytest.mark.parametrize("code", ["old", "new"])
def test_judge(askagain, code):
    sample = askagain(code, Verdict, n=3)
    sample.assert_passes(lambda verdict: isinstance(verdict.stale, bool), at_least=2)

def test_ordinary():
    assert True
"""


def steady(**more):
    return Simulator(Behaviour(seconds=0, **more))


def test_without_an_endpoint_the_marked_tests_skip(pytester):
    pytester.makepyfile(CASES)
    pytester.runpytest().assert_outcomes(passed=1, skipped=3)
    pytester.runpytest("-m", "askagain", "--strict-markers").assert_outcomes(
        skipped=3, deselected=1
    )


@pytest.mark.parametrize("workers", [[], ["-n", "2"]])
def test_models_share_one_table_and_a_failure_shows_its_fork(pytester, workers):
    pytester.makepyfile(test_cases=CASES)
    with steady() as a, steady(plant=["alone"], flip=0.5) as b:
        pytester.makeini(
            f"[pytest]\naskagain_base_url = {a.url}\naskagain_models =\n simulated-model\n"
            f" simulated-model,id=noisy,base_url={b.url}"
        )
        result = pytester.runpytest_subprocess(*workers)
    result.assert_outcomes(passed=6, failed=1)
    result.stdout.fnmatch_lines(
        [
            "*not stable: 2 different answers in 20 tries.",
            "Fork: *near tie*",
            "case * noisy * simulated-model",
        ]
    )
    result.stdout.fnmatch_lines(
        [
            "*test_judge[[]new[]] *passed (3/3) *passed (3/3)",
            "*test_stable *failed *passed",
            "passed *2 of 3 *3 of 3",
        ]
    )
    assert a.log[-1].body["model"] == "simulated-model" and any(
        "response_format" in arrival.body for arrival in a.log
    )


def test_pins_are_written_only_on_request_and_catch_other_weights(pytester):
    pytester.makepyfile("def test_it(askagain):\n    askagain('hello', n=2).assert_matches_pin()")
    with steady() as a, steady(weights="b") as b:
        pytester.runpytest("--askagain-base-url", a.url).stdout.fnmatch_lines(
            ["*There is no pin*--askagain-update*"]
        )
        pytester.runpytest("--askagain-base-url", a.url, "--askagain-update").assert_outcomes(
            passed=1
        )
        pytester.runpytest("--askagain-base-url", a.url).assert_outcomes(passed=1)
        pytester.runpytest("--askagain-base-url", b.url).stdout.fnmatch_lines(
            ["*2 of 2 responses are not pinned*"]
        )


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "*empty_responses*"),
        ("not JSON", "*not a valid Verdict*"),
        ('{"stale": true}', "*not a valid Verdict*"),
    ],
)
def test_an_empty_or_unparsable_response_fails(pytester, text, said):
    pytester.makepyfile(CASES)
    with Scripted(lambda _: completion(text)) as server:
        result = pytester.runpytest("--askagain-base-url", server.url, "-k", "old")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines([said])


def test_too_few_passes_fail_and_the_shared_key_goes_only_to_the_shared_url(pytester, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "shared-key")
    pytester.makepyfile(
        "def test_it(askagain):\n    askagain('a', n=4).assert_passes(lambda text: 'z' in text,"
        " at_least=1)"
    )
    with Scripted() as a, Scripted() as b:
        result = pytester.runpytest(
            "--askagain-base-url",
            a.url,
            "--askagain-model",
            "m",
            "--askagain-model",
            f"m,id=own,base_url={b.url}",
        )
    result.assert_outcomes(failed=2)
    result.stdout.fnmatch_lines(["*0 of 4 responses passed, and 1 must*"])
    assert (a.headers[-1]["Authorization"], b.headers[-1]["Authorization"]) == (
        "Bearer shared-key",
        None,
    )
    assert len(a.sent('"a"')) == 4


FUNCTIONS = """
import itertools

def answers():
    return itertools.cycle([["oak", "elm"], ["oak", "elm"], ["oak", "ash"]]).__next__

def test_steady(askagain):
    sample = askagain(lambda: {"team": "billing"})
    sample.assert_stable()
    assert sample.values[0]["team"] == "billing"

def test_flaky(askagain):
    askagain(answers()).assert_stable()

def test_marks(askagain):
    askagain(answers()).assert_passes(lambda trees: "elm" in trees)

def test_none(askagain):
    askagain(lambda: "a").assert_passes(lambda text: print(text))

def test_raises(askagain):
    askagain(lambda: 1 / 0)
"""


def test_a_function_needs_no_endpoint_and_a_failure_says_what_differed(pytester):
    pytester.makepyfile(FUNCTIONS)
    result = pytester.runpytest()
    result.assert_outcomes(passed=1, failed=4)
    result.stdout.fnmatch_lines(
        [
            "*not stable: 2 different answers in 10 tries.",
            "Fork: *item 2*",
            '✗   3×  ?"oak","ash"?',
            '    7×  ?"oak","elm"?',
            "The predicate returned None*",
            "*ZeroDivisionError*",
        ]
    )


def test_a_broken_pin_shows_its_old_answer(pytester, monkeypatch):
    pytester.makepyfile(
        "import os\ndef test_it(askagain):\n"
        "    askagain(lambda: os.environ['ANSWER']).assert_matches_pin()"
    )
    monkeypatch.setenv("ANSWER", "the old one")
    pytester.runpytest("--askagain-update").assert_outcomes(passed=1)
    monkeypatch.setenv("ANSWER", "a new one")
    pytester.runpytest().stdout.fnmatch_lines(["Pinned:", "*10×  the old one", "✗*10×  a new one"])


def test_the_model_fixture_skips_without_an_endpoint(pytester):
    pytester.makepyfile("def test_it(askagain_model):\n    assert askagain_model.base_url")
    pytester.runpytest().assert_outcomes(skipped=1)
