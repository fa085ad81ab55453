import json
import random
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import pytest

import askagain
from askagain.gate.checking import results_of_arm
from askagain.gate.pins import baseline_of
from askagain.schema.sealing import seal
from tests.support.runs import ERROR, make_run, steady, traced


def gates(run, **options):
    return {gate.name: gate.status for gate in askagain.check(run, **options).gates}


def two_variants(chance, changed=0):
    return [[f"{p} {p < changed} {chance.random() < 0.3}" for _ in range(8)] for p in range(40)]


def test_a_baseline_rarely_fails_an_unchanged_endpoint_and_catches_four_new_answers():
    chance, failed = random.Random(0), Counter()

    def results(changed):
        return results_of_arm(make_run(two_variants(chance, changed), sealed=False), None)

    for _ in range(200):
        baseline = baseline_of(results(0))
        for changed in (0, 4):
            result = askagain.check(results(changed).run, baseline=baseline)
            statuses = {gate.status for gate in result.gates if gate.name in ("changed", "noisier")}
            failed[changed] += "fail" in statuses
            assert "inconclusive" not in statuses
    assert failed[0] <= 8 and failed[4] >= 190


def test_a_failure_names_its_prompts():
    chance = random.Random(1)
    result = askagain.check(
        make_run(two_variants(chance, 4)), baseline=askagain.pin(make_run(two_variants(chance)))
    )
    assert (result.exit_code, sorted(result.gates[0].prompts)) == (1, ["p0", "p1", "p2", "p3"])


@pytest.mark.parametrize("shared", [0, 5, 25])
def test_two_sampling_models_never_pass_as_the_same(shared):
    def model(name):
        return make_run(
            [[f"{p}" if p < shared else f"{name} {p} {r}" for r in range(8)] for p in range(40)]
        )

    assert askagain.check(model("b"), baseline=askagain.pin(model("a"))).exit_code == 4
    assert askagain.compare(model("a"), model("b")).contrasts[0].changed == "inconclusive"


def test_noisier_small_and_exact():
    baseline = askagain.pin(make_run(steady(40, 8)))
    one_odd = make_run([["odd", *steady(1, 7)[0]], *steady(40, 8)[1:]])
    assert gates(one_odd, baseline=baseline) == {"changed": "pass", "noisier": "pass"}
    assert gates(one_odd, baseline=baseline, exact=True) == {"exact": "fail"}
    assert gates(make_run(steady(40, 8)), baseline=baseline, exact=True) == {"exact": "pass"}
    assert (
        gates(make_run([[*each[1:], "odd"] for each in steady(40, 8)]), baseline=baseline)[
            "noisier"
        ]
        == "fail"
    )
    tiny = make_run(steady(2, 2))
    assert askagain.check(tiny, baseline=askagain.pin(tiny)).exit_code == 4
    assert gates(make_run(steady(41, 8)), baseline=baseline)["coverage"] == "inconclusive"


@pytest.mark.parametrize(
    ("odd", "limit", "code"),
    [(0, 0, 0), (1, 0, 1), (0, 0.05, 0), (0, 0.01, 4), (40, 0.1, 1), (40, 0.3, 4), (40, 0.4, 0)],
)
def test_max_rate(odd, limit, code):
    run = make_run(
        [[*each[1:], "odd"] if number < odd else each for number, each in enumerate(steady(40, 8))]
    )
    result = askagain.check(run, max_rate=limit)
    assert result.exit_code == code
    assert (odd, limit) != (0, 0) or "2.3%" in result.gates[0].message


def test_the_n_that_is_said_to_decide_does():
    assert (
        "N=20 would decide"
        in askagain.check(make_run(steady(40, 8)), max_rate=0.01).gates[0].message
    )
    assert [askagain.check(make_run(steady(40, n)), max_rate=0.01).exit_code for n in (18, 20)] == [
        4,
        0,
    ]


@pytest.mark.parametrize(
    ("run", "code"),
    [
        (lambda: make_run([[""] * 8] * 40), 4),
        (lambda: make_run([[{"content": str(p), "cache_hit": True}] * 8 for p in range(40)]), 4),
        (
            lambda: make_run(
                [[{"content": str(p), "outcome_class": "no_answer"}] * 8 for p in range(40)],
                outcome={"name": "choice"},
            ),
            4,
        ),
        (lambda: make_run(steady(40, 8), status="interrupted"), 4),
        (lambda: make_run([[*each, ERROR] for each in steady(40, 7)]), 3),
    ],
    ids=["empty", "replayed", "no_outcome", "partial", "withheld"],
)
def test_false_stability_never_passes(run, code):
    assert [askagain.check(run(), max_rate=limit).exit_code for limit in (0, 1)] == [code, code]


@pytest.mark.parametrize("responses", [[""] * 4, [ERROR] * 4])
def test_an_empty_or_unscorable_run_cannot_be_pinned(responses):
    with pytest.raises(askagain.AskagainError, match="cannot be pinned"):
        askagain.pin(make_run([responses]))


def test_pin_and_check_from_the_command_line(cli):
    run = make_run([["private words"] * 8, *steady(5, 8)])
    run.prompts[0].id = "<b>]]>\x1b"
    for response in run.responses[:8]:
        response.prompt_id = run.prompts[0].id
    seal(run)
    askagain.save(run, "run.json")
    cli("pin", "run.json", "--out", "baseline.json")
    first = Path("baseline.json").read_text()
    cli("pin", "run.json", "--out", "baseline.json")
    assert Path("baseline.json").read_text() == first and "private" not in first
    assert list(json.loads(first)["prompts"][0]["variants"]["text"].values()) == [8]
    assert "\nPassed" in cli("check", "run.json", "--baseline", "baseline.json").out

    run.responses[0].content = "new"
    seal(run)
    askagain.save(run, "later.json")
    cli(
        "check",
        "later.json",
        "--baseline",
        "baseline.json",
        "--exact",
        "--junit",
        "j.xml",
        "--markdown",
        "s.md",
        code=1,
    )
    assert "<b>]]>" in ElementTree.parse("j.xml").find(".//failure").text
    assert "Failed. 1 of 48 responses are not pinned" in Path("s.md").read_text()
    cli("pin", "run.json", "--out", "later.json", code=2)
    cli("check", "run.json", "--max-rate", 0, "--junit", "run.json", code=2)


def test_what_could_not_be_judged_does_not_pass():
    baseline = askagain.pin(make_run(steady(40)))
    assert gates(make_run(steady(39)), baseline=baseline, exact=True)["coverage"] == "inconclusive"
    one_new = make_run([["new"] * 4, *steady(40)[1:]])
    assert gates(one_new, baseline=baseline)["changed"] == "inconclusive"
    few_logprobs = make_run([[traced("a")] * 4, *steady(39)])
    assert askagain.check(few_logprobs, max_rate=0, level="logprobs").exit_code == 4


def warm(answers):
    return make_run([[{"content": text, "cached_tokens": 9} for text in each] for each in answers])


@pytest.mark.parametrize(("moved", "code"), [(4, 4), (19, 4), (20, 1)])
def test_with_a_cache_a_few_moved_prompts_cannot_be_told_from_a_restart(moved, code):
    baseline = askagain.pin(warm(steady(40, 8)))
    later = warm([[f"new {p}"] * 8 for p in range(moved)] + steady(40, 8)[moved:])
    result = askagain.check(later, baseline=baseline)
    assert result.exit_code == code
    assert code == 1 or "check --base-url" in result.gates[0].message
    assert askagain.check(later, baseline=baseline, exact=True).exit_code == 1


def test_pin_warns_of_a_cache(cli):
    askagain.save(warm(steady(5)), "run.json")
    assert "prompt cache was in use" in cli("pin", "run.json").out


def test_a_cold_first_response_is_not_noise():
    later = make_run(
        [
            [{"content": "cold", "cached_tokens": 0}]
            + [{"content": text, "cached_tokens": 9} for text in each]
            for each in steady(40, 7)
        ]
    )
    assert gates(later, baseline=askagain.pin(warm(steady(40, 8))))["noisier"] == "pass"


def test_one_prompt_with_only_new_answers_is_shown_beside_noisy_ones(cli):
    noisy = [[f"{p} a", f"{p} a", f"{p} b", f"{p} a"] for p in range(4)]
    askagain.pin(make_run(noisy + steady(40)[4:]), "baseline.json")
    askagain.save(
        make_run([*noisy, ["novel", "novel", "novel", "new"], *steady(40)[5:]]), "run.json"
    )
    result = askagain.check("run.json", baseline="baseline.json")
    out = cli("check", "run.json", "--baseline", "baseline.json", code=result.exit_code).out
    assert "now  novel" in out


def test_one_prompt_that_never_repeats_leaves_the_rest_checkable():
    def run(name):
        return make_run([[f"{name} {repeat}" for repeat in range(8)], *steady(40, 8)[1:]])

    result = askagain.check(run("now"), baseline=askagain.pin(run("then")))
    assert result.exit_code == 0 and "p0 never repeated" in result.gates[0].message
