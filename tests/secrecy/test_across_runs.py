"""A verdict does not depend on which secrets were in the environment of each run."""

from contextlib import contextmanager

import pytest

import askagain
from askagain.schema.sealing import seal
from tests.support.scripted import Scripted, completion, last_text

PROMPTS = [f"Question {number}?" for number in range(6)]
QUICK = {"n": 4, "k": 1, "control": False}
SETTINGS = {"none": None, "one": "AUTH_DATABASE", "another": "DB_PASSWORD"}
PAIRS = [("one", "none"), ("none", "one"), ("one", "another")]


def mentioning(name, *, has_logprobs=False):
    def respond(body):
        pieces = [f"For {last_text(body)}", " use", f" {name[:5]}", name[5:], " today", "."]
        reply = completion("".join(pieces))
        if has_logprobs:
            top = [[{"token": p, "logprob": -0.1}, {"token": "x", "logprob": -4}] for p in pieces]
            reply["choices"][0]["logprobs"] = {"content": [t[0] | {"top_logprobs": t} for t in top]}
        return reply

    return Scripted(respond)


@pytest.fixture
def environment(monkeypatch):
    @contextmanager
    def holding(setting):
        with monkeypatch.context() as patch:
            if SETTINGS[setting]:
                patch.setenv(SETTINGS[setting], "customer_db")
            yield

    return holding


@pytest.mark.parametrize("has_logprobs", [False, True])
@pytest.mark.parametrize(("pinned", "checked"), PAIRS)
@pytest.mark.parametrize(("name", "status"), [("customer_db", "pass"), ("supplier_db", "fail")])
def test_a_live_check(environment, pinned, checked, name, status, has_logprobs):
    with environment(pinned), mentioning("customer_db", has_logprobs=has_logprobs) as server:
        askagain.pin_endpoint(server.url, PROMPTS, out="baseline.json")
    with environment(checked), mentioning(name, has_logprobs=has_logprobs) as server:
        assert (
            askagain.check_endpoint(server.url, baseline="baseline.json", exact=True).status
            == status
        )


@pytest.mark.parametrize("outcome", [None, "regex:use (.*) today"])
@pytest.mark.parametrize(("pinned", "checked"), PAIRS)
@pytest.mark.parametrize(("name", "status"), [("customer_db", "pass"), ("supplier_db", "fail")])
def test_a_baseline_of_digests(environment, pinned, checked, name, status, outcome):
    settings = QUICK | ({"outcome": outcome} if outcome else {})
    with environment(pinned), mentioning("customer_db") as server:
        askagain.pin(askagain.measure(server.url, PROMPTS, **settings), "baseline.json")
    with environment(checked), mentioning(name) as server:
        run = askagain.measure(server.url, PROMPTS, **settings)
        assert askagain.check(run, baseline="baseline.json", exact=True).status == status


def test_digests_cannot_be_matched_where_the_secret_is_nowhere_to_be_had(environment):
    with mentioning("customer_db") as server:
        baseline = askagain.pin(askagain.measure(server.url, PROMPTS, **QUICK))
        with environment("one"):
            run = askagain.measure(server.url, PROMPTS, **QUICK)
    result = askagain.check(run, baseline=baseline, exact=True)
    assert (result.status, "AUTH_DATABASE" in result.gates[0].message) == ("inconclusive", True)


@pytest.mark.parametrize(("first", "second"), PAIRS)
def test_a_comparison_also_of_prompts_that_hold_it(environment, first, second):
    runs, prompts = [], [f"{prompt} About customer_db." for prompt in PROMPTS]
    for setting in (first, second):
        with environment(setting), mentioning("customer_db", has_logprobs=True) as server:
            runs.append(askagain.measure(server.url, prompts, **QUICK))
    report = askagain.compare(*runs)
    assert (report.comparison.verdict, report.comparison.prompts) == ("identical", 6)
    assert "customer_db" not in report.model_dump_json()


def test_a_baseline_from_before_checksums_still_passes(environment):
    with mentioning("customer_db") as server:
        with environment("one"):
            baseline = askagain.pin_endpoint(server.url, PROMPTS)
        baseline.runs[0].secret_checksums = {}
        seal(baseline.runs[0])
        assert askagain.check_endpoint(server.url, baseline=baseline).status == "pass"


@pytest.mark.parametrize("password", ["hunter2", "tulip", "sunshine", "42"])
@pytest.mark.parametrize(
    "text",
    ["postgres://app:{}@db/other", "password={}", '"db_password": "{}"', "The password is {}."],
)
def test_a_short_password_is_hidden_where_it_stands_as_one(monkeypatch, password, text):
    monkeypatch.setenv("DATABASE_URL", f"postgres://app:{password}@db/shop")
    with Scripted(lambda body: completion(f"{last_text(body)} {text.format(password)}")) as server:
        baseline = askagain.pin_endpoint(server.url, PROMPTS[:2])
        assert askagain.check_endpoint(server.url, baseline=baseline).status == "pass"
    assert (
        baseline.runs[0]
        .responses[0]
        .content.endswith(text.format("[hidden $ASKAGAIN_DATABASE_URL_PASSWORD]"))
    )


@pytest.mark.parametrize(("password", "is_hidden"), [("hunter2", True), ("tulip", False)])
def test_in_prose_it_is_hidden_unless_it_may_be_there_by_chance(monkeypatch, password, is_hidden):
    monkeypatch.setenv("DB_PASSWORD", password)
    with Scripted(lambda _: completion(f"Try {password} first.")) as server:
        run = askagain.measure(server.url, ["q"], **QUICK)
    assert (password not in run.model_dump_json()) == is_hidden
