"""The gate without logprobs, a model that is renamed, and a score that drops."""

import random
import re

import pytest

import askagain
from askagain.simulator import Simulator
from tests.support.clock import on_test_clock
from tests.support.gating import checked, pinned, server
from tests.support.scripted import Scripted, completion, last_text

NOISY = {"host": "chat", "fragile": 0.3}


def test_after_one_pin_a_noisy_model_passes_and_other_weights_fail():
    baseline = pinned(server("alone", **NOISY))
    statuses = [
        checked(server("alone", **NOISY, seed=seed), baseline).status for seed in range(1, 9)
    ]
    assert statuses == ["pass"] * 8
    assert checked(server("alone", **NOISY, weights="b"), baseline).status == "fail"


def test_pin_and_check_give_the_same_allowance(cli):
    with on_test_clock(Simulator(server("alone", **NOISY))) as api:
        pin = cli("pin", "--base-url", api.url).out
        check = cli("check", "--base-url", api.url, "--baseline", "baseline.json").out
    allowed = (re.search(r"allows (\d+)", " ".join(screen.split()))[1] for screen in (pin, check))
    assert len(set(allowed)) == 1


def test_a_new_snapshot_is_in_the_verdict_and_fails_an_exact_check(cli):
    pinned(server(host="chat"), out="baseline.json")
    with on_test_clock(Simulator(server(host="chat", snapshot="2026-11-03"))) as api:
        check = ("check", "--base-url", api.url, "--baseline", "baseline.json")
        screens = cli(*check).out, cli(*check, "--exact", code=1).out
    for screen in screens:
        assert "now simulated-model-2026-11-03, and was simulated-model-2026-01-15" in screen


def graded(chances, seed):
    """An evaluation of four repeats, in which each item passes with its own chance."""
    chance = random.Random(seed)
    rows = [
        {
            "prompt_id": f"Item {number}",
            "response": f"Words {chance.random()}",
            "grade": chance.random() < p,
        }
        for number, p in enumerate(chances)
        for _ in range(4)
    ]
    return askagain.import_responses(rows)


BEFORE, AFTER = [0.9] * 49 + [0.3], [0.9] * 35 + [0.05] * 14 + [1]


def test_a_drop_beyond_the_noise_is_one_verdict_and_shows_what_got_worse(cli):
    askagain.save(graded(BEFORE, 1), "a.json")
    askagain.save(graded(AFTER, 2), "b.json")
    screen = " ".join(cli("compare", "a.json", "b.json").out.split())
    assert askagain.compare("a.json", "b.json").comparison.verdict == "different"
    assert "beyond the noise" in screen and "No difference" not in screen
    assert "100% → 0%" in screen and "Item 49" not in screen


@pytest.mark.parametrize(("chances", "has_dropped"), [(AFTER, True), (BEFORE, False)])
def test_such_a_drop_fails_a_check(chances, has_dropped):
    result = askagain.check(graded(chances, 2), baseline=askagain.pin(graded(BEFORE, 1)))
    assert (result.status == "fail") == has_dropped
    assert (result.gates[0].name == "score") == has_dropped


def test_the_check_shows_what_got_worse(cli):
    askagain.pin(graded(BEFORE, 1), "baseline.json")
    askagain.save(graded(AFTER, 2), "b.json")
    screen = " ".join(cli("check", "b.json", "--baseline", "baseline.json", code=1).out.split())
    assert re.search(r"Failed\. This run scores .* lower, which is beyond the noise", screen)
    assert "100% → 0%" in screen


@pytest.mark.parametrize(("accuracy", "has_dropped"), [(0.5, True), (0.9, False)])
def test_a_drop_fails_a_live_check_too(accuracy, has_dropped):
    def is_right(response):
        return response.content.endswith("right")

    def model(accuracy, seed):
        chance = random.Random(seed)
        return Scripted(
            lambda body: completion(
                f"{last_text(body)}: {'right' if chance.random() < accuracy else 'wrong'}"
            )
        )

    prompts = [f"Sum {number}" for number in range(80)]
    with on_test_clock(model(0.9, 1)) as api:
        baseline = askagain.pin_endpoint(api.url, prompts, grader=is_right)
    with on_test_clock(model(accuracy, 2)) as api:
        result = askagain.check_endpoint(api.url, baseline=baseline, grader=is_right)
    assert (result.status, result.gates[0].name == "score") == (
        "fail" if has_dropped else "pass",
        has_dropped,
    )
