"""Hiding a secret changes no figure."""

import itertools
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import askagain
from askagain.secrecy.scrubber import Scrubber
from tests.support.scripted import Scripted, completion
from tests.tracing.programs import program

KEY = "sk-0123456789abcdefghij"
QUICK = {"n": 4, "k": 1, "control": False}


@pytest.mark.parametrize("password", ["postgres", "swordfish", "p0stgres-pass"])
def test_a_constant_answer_is_steady_whatever_keys_come_and_go(monkeypatch, password):
    monkeypatch.setenv("POSTGRES_PASSWORD", password)
    code = """
    fresh = f"{9 - turn()}-{os.urandom(8).hex()}"
    headers = {"Idempotency-Key": fresh, "X-Token": fresh}
    post({"model": "m", "messages": []}, headers=headers).read()
    """
    with Scripted(lambda _: completion(f"Use {password}.")) as server:
        trace = askagain.analyse(askagain.trace(server.url, program(code), n=4)).trace
    assert (trace.answer_rate.rate, trace.split) == (0, None)


def test_a_secret_that_only_a_later_run_gives_away_is_hidden_in_all():
    code = f'post({{"messages": ["{KEY}"]}}, headers={{"X-Token": "{KEY}" * turn()}}).read()'
    with Scripted(lambda _: completion(KEY)) as server:
        run = askagain.trace(server.url, program(code), n=2, out="trace.json")
    assert KEY not in Path("trace.json").read_text()
    assert askagain.analyse(run).trace.split is None


def test_a_password_that_is_a_word_leaves_a_baseline_as_it_is(monkeypatch):
    with Scripted() as server:
        baseline = askagain.pin_endpoint(server.url, ["Describe sunshine."])
        monkeypatch.setenv("DB_PASSWORD", "sunshine")
        assert askagain.check_endpoint(server.url, baseline=baseline, exact=True).status == "pass"


def test_a_grader_reads_the_answer_as_it_came(monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", KEY)
    run = askagain.repeat(lambda: f"Use {KEY}.", grader=lambda response: KEY in response.text)
    assert (askagain.analyse(run).score.mean, KEY in run.model_dump_json()) == (1, False)


def test_tokens_that_spell_a_secret_keep_their_logprobs(monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", KEY)
    logprobs = itertools.cycle([-1, -2])

    def reply(_):
        answer, logprob = completion(f"a {KEY}."), next(logprobs)
        pieces = ["a", f" {KEY[:9]}", f"{KEY[9:]}."]
        answer["choices"][0]["logprobs"] = {
            "content": [{"token": piece, "logprob": logprob} for piece in pieces]
        }
        return answer

    with Scripted(reply) as server:
        run = askagain.measure(server.url, ["q"], **QUICK)
    assert run.responses[0].tokens.text == ["a", " [hidden $ASKAGAIN_DEPLOY_TOKEN]", "."]
    assert askagain.analyse(run).arms["main"].levels["logprobs"].rate == pytest.approx(2 / 3)


def test_an_answer_that_is_cut_inside_a_secret_does_not_give_its_start():
    scrubber = Scrubber()
    scrubber.learn("key", KEY)
    assert scrubber.text(f"It is {KEY[:15]}") == "It is [hidden $ASKAGAIN_KEY_FIRST_15]"


SECRETS = ["aaaa/bbbb+1", "aaaa/bbbb+12", "cccc dddd-1234", KEY]
PIECES = st.sampled_from([*SECRETS, "aaaa%2Fbbbb%2B1", "dddd-1234", KEY[:14], "2", " ", "x"])
TEXTS = st.lists(PIECES, max_size=3).map("".join)


@given(TEXTS, TEXTS)
def test_texts_are_equal_after_scrubbing_only_if_they_were_before(a, b):
    scrubber = Scrubber()
    for secret in SECRETS:
        scrubber.learn("key", secret)
    first = scrubber.text(a)
    scrubber.learn("key", "0-learned-later")
    assert (first == scrubber.text(b)) == (a == b)
