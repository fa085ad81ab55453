import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from scipy import stats

import askagain
from askagain.simulator import Simulator
from askagain.stats.stopping import allowance, looks_up_to
from tests.support.clock import on_test_clock, simulated
from tests.support.gating import PROMPTS, checked, pinned, pinned_over_restarts, server
from tests.support.scripted import Scripted, completion, refusal


@pytest.fixture(scope="module")
def baseline():
    return pinned(server())


def test_an_unchanged_server_passes_with_each_prompt_once_alone_and_in_order(baseline):
    result, log = simulated(
        server(), lambda url: askagain.check_endpoint_async(url, baseline=baseline, exact=True)
    )
    asked = [each.body["messages"][-1]["content"] for each in log]
    assert (result.exit_code, result.spent.requests) == (0, 40)
    assert [text for text in asked if text in PROMPTS] == PROMPTS
    assert {each.in_flight for each in log} == {1}


def test_rounding_passes_and_its_changed_answers_are_listed(baseline):
    result = checked(server("restart", flip=0.3), baseline)
    assert (result.exit_code, result.distance.verdict) == (0, "rounding")
    assert len(result.changes) > 4
    assert all(each.a != each.b and each.reading == "near_tie" for each in result.changes)


def test_exact_fails_on_rounding(baseline):
    assert checked(server("restart", flip=0.3), baseline, exact=True).exit_code == 1


def test_other_weights_fail_sooner_than_a_pass(baseline):
    result = checked(server(weights="b"), baseline)
    assert (result.exit_code, result.distance.verdict) == (1, "different")
    assert result.spent.requests <= 10


def test_one_prompt_that_changed_at_a_wide_margin_fails(baseline):
    result = checked(server(changed=1), baseline)
    assert (result.exit_code, len(result.changes)) == (1, 1)


def test_without_logprobs_the_noise_between_pins_is_allowed_and_no_more():
    def restarted(seed, changed=0):
        return server("restart", flip=0.06, seed=seed, changed=changed)

    baseline = pinned_over_restarts(map(restarted, range(3)), "baseline.json", logprobs=False)
    same, other = checked(restarted(7), baseline), checked(restarted(7, 10), baseline)
    assert (len(baseline.runs), same.exit_code, other.exit_code) == (3, 0, 1)
    assert same.changes and same.distance is None


def test_another_model_cannot_be_added_as_another_day():
    pinned(server(), out="baseline.json")
    before = Path("baseline.json").read_bytes()
    with pytest.raises(askagain.InputError, match="not the pinned server"):
        pinned(server(weights="b"), None, out="baseline.json", add=True)
    assert Path("baseline.json").read_bytes() == before


def test_sampled_text_without_logprobs_is_not_pinned():
    with pytest.raises(askagain.InputError, match="Nothing was pinned"):
        pinned(server(), PROMPTS[:6], temperature=1, logprobs=False, out="baseline.json")
    assert not Path("baseline.json").exists()


def test_a_prompt_that_never_repeats_is_dropped_and_named(cli):
    def reply(body):
        text = body["messages"][-1]["content"]
        return completion(f"{text} {len(scripted.bodies) if '<3>' in text else ''}")

    Path("prompts.txt").write_text("\n".join(PROMPTS[:12]))
    with Scripted(reply) as scripted:
        said = cli("pin", "--base-url", scripted.url, "--set", "prompts.txt").out
        check = cli("check", "--base-url", scripted.url, "--baseline", "baseline.json").out
    assert "These never repeated" in said and "Pinned 11 prompts" in said
    assert "never repeated" in check and "Passed" in check


def test_changed_outcomes_fail_even_where_rounding_changed_them():
    prompts = [f"Give the number for case {number}." for number in range(20)]
    baseline = pinned(server(), prompts, outcome="number")
    result = checked(server("restart", flip=0.8), baseline)
    assert [gate.name for gate in result.gates if gate.status == "fail"] == ["outcomes"]


def test_errors_never_pass(baseline):
    assert checked(server(fault="500", fault_every=4), baseline).exit_code in (3, 4)


def test_a_server_that_stops_giving_logprobs_is_matched_by_text(baseline):
    def reply(body):
        return refusal("logprobs is not supported") if "logprobs" in body else completion("other")

    with Scripted(reply) as scripted:
        assert askagain.check_endpoint(scripted.url, baseline=baseline).exit_code == 1


@pytest.mark.parametrize(
    ("plant", "limit", "code", "most"),
    [((), 0.05, 0, 200), (("alone",), 0.05, 1, 120), (("alone",), 0, 1, 80)],
)
def test_a_live_rate_stops_when_it_is_decided(plant, limit, code, most):
    result, _ = simulated(
        server(*plant), lambda url: askagain.check_endpoint_async(url, PROMPTS, max_rate=limit)
    )
    assert result.exit_code == code and result.spent.requests <= most


def test_the_looks_spend_five_percent_a_side():
    looks = looks_up_to(32, 40, 0.05)
    assert [look.repeats for look in looks] == [2, 4, 8, 16, 32]
    assert [look.pass_tail for look in looks] == pytest.approx([0, 0.02, 0.01, 0.01, 0.01])
    assert sum(look.fail_tail for look in looks) == pytest.approx(0.05)


@pytest.mark.parametrize(("prompts", "misses"), [(40, 0), (40, 7), (10, 2), (300, 30)])
def test_the_allowance_is_the_beta_binomial_quantile(prompts, misses):
    expected = stats.betabinom.ppf(0.99, prompts, misses + 0.5, 3 * prompts - misses + 0.5)
    assert allowance(prompts, misses, 3 * prompts) == expected


def test_the_gate_is_two_commands_and_shows_old_and_new_everywhere(cli, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-very-secret")
    old, new = Simulator(server()), Simulator(server(weights="b"))
    with on_test_clock(old, new):
        said = cli("pin", "--base-url", old.url, "--limit", 8, "--max-tokens", 6).out
        stored = Path("baseline.json").read_text()
        check = ["check", "--base-url", new.url, "--baseline", "baseline.json"]
        out = cli(*check, "--junit", "j.xml", "--markdown", "s.md", code=1).out
        result = askagain.check_endpoint(new.url, baseline="baseline.json")
        accept = out.partition("If that is meant")[2].replace("\\\n", "").split()
        cli(*accept[1:])
        cli(*check, "--exact")
    assert "as text" in " ".join(said.split())
    assert "sk-very-secret" not in stored and str(old.port) not in json.dumps(
        [run["endpoint"] for run in json.loads(stored)["runs"]]
    )
    junit = ElementTree.parse("j.xml")
    for text in (junit.find(".//failure").text, Path("s.md").read_text()):
        assert all(each.a in text and each.b in text for each in result.changes)
    assert result.changes[0].a in out and result.changes[0].b in out
    spent = f"{result.spent.tokens:,} tokens"
    assert spent in out and spent in Path("s.md").read_text() and spent in Path("j.xml").read_text()


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        ("check --baseline baseline.json", "Or give a run file"),
        ("check run.json --base-url localhost:1 --max-rate 0", "Use one or the other"),
        ("check --base-url localhost:1", "nothing to check"),
        ("check --base-url localhost:1 --baseline baseline.json --seed 1", "Leave --seed out"),
        ("check --base-url localhost:1 --baseline baseline.json --out baseline.json", "replace"),
        ("check --base-url localhost:1 --baseline digests.json", "pin --base-url"),
        ("check --base-url localhost:1 --baseline edited.json", "edited or damaged"),
        ("check --base-url localhost:1 --baseline baseline.json --level outcome", "no outcome"),
        ("check --base-url localhost:1 --baseline baseline.json --markdown .", "Cannot write"),
        ("pin --base-url localhost:1 --out run.json/baseline.json", "Cannot write"),
        ("pin run.json --add", "--base-url"),
    ],
)
def test_a_mistake_gets_its_remedy_before_any_request(cli, arguments, remedy):
    baseline = pinned(server(), PROMPTS[:3], out="baseline.json")
    askagain.save(baseline.runs[0], "run.json")
    askagain.pin("run.json", "digests.json")
    Path("edited.json").write_text(Path("baseline.json").read_text().replace("river", "lake"))
    assert remedy in cli(*arguments.split(), code=2).err


def spoiled(change):
    """A server with logprobs, whose every other answer `change` may spoil."""

    def reply(body):
        text = body["messages"][-1]["content"]
        words, finish = [f"{text} ", "one ", "two"], "stop"
        if change and text in PROMPTS[::2]:
            words, finish = change(words)
        top = {"token": "other", "logprob": -1.1}
        entries = [
            {"token": w, "logprob": -1, "top_logprobs": [{"token": w, "logprob": -1}, top]}
            for w in words
        ]
        document = completion("".join(words), finish, usage={"completion_tokens": len(words)})
        document["choices"][0]["logprobs"] = {"content": entries}
        return document

    return Scripted(reply)


@pytest.mark.parametrize(
    "change", [lambda words: (words[:2], "length"), lambda _: ([], "stop")], ids=["cut", "empty"]
)
def test_answers_that_are_cut_short_or_empty_are_no_rounding(change):
    with spoiled(None) as good, spoiled(change) as bad:
        baseline = askagain.pin_endpoint(good.url, PROMPTS[:8])
        result = askagain.check_endpoint(bad.url, baseline=baseline)
        report = askagain.compare(*askagain.measure_alike([good.url, bad.url], PROMPTS[:8]))
    assert (result.exit_code, report.comparison.verdict) == (1, "different")


def test_a_sampled_baseline_says_what_it_cannot_check():
    baseline = pinned(server(), PROMPTS[:6], temperature=1, n=3)
    assert any("not its sampler" in note for note in checked(server(), baseline).notes)
    with pytest.raises(askagain.InputError, match="never match exactly"):
        checked(server(), baseline, exact=True)


def test_a_check_that_is_stopped_gives_that_as_its_reason(baseline):
    result = checked(server(), baseline, max_total_tokens=400)
    assert (result.exit_code, result.gates[0].name) == (4, "partial_run")


def test_the_run_of_a_failed_check_does_not_replace_a_baseline_that_holds_answers(cli):
    pinned(server(), out="baseline.json")
    stored = Path("baseline.json").read_bytes()
    simulated(
        server(weights="b"),
        lambda url: askagain.check_endpoint_async(url, baseline="baseline.json", out="run.json"),
    )
    assert "--renew" in cli("check", "run.json", "--baseline", "baseline.json", code=1).out
    assert "--renew" in cli("pin", "run.json", code=2).err
    assert Path("baseline.json").read_bytes() == stored
    cli("pin", "run.json", "--force")
    assert Path("baseline.json").read_bytes() != stored


@pytest.mark.parametrize(("weights", "code"), [("a", 0), ("b", 1)])
@pytest.mark.parametrize("exact", [False, True])
def test_a_run_fares_alike_against_a_baseline_and_against_its_digests(
    baseline, weights, code, exact
):
    simulated(
        server(weights=weights) if code else server(),
        lambda url: askagain.check_endpoint_async(url, baseline=baseline, out="run.json"),
    )
    digests = askagain.pin(baseline.runs[0])
    results = [askagain.check("run.json", baseline=b, exact=exact) for b in (baseline, digests)]
    assert [each.exit_code for each in results] == [code, code]


def test_digests_cannot_vouch_for_a_new_answer(baseline):
    simulated(
        server("restart", flip=0.08),
        lambda url: askagain.check_endpoint_async(url, baseline=baseline, out="run.json"),
    )
    result = askagain.check("run.json", baseline=askagain.pin(baseline.runs[0]))
    assert (result.exit_code, len(result.changes) > 0) == (4, True)


@pytest.mark.parametrize(
    ("weights", "verdict", "code"), [({}, "identical", 0), ({"weights": "b"}, "different", 1)]
)
def test_an_audit_is_weighed_against_a_baseline_as_compare_weighs_it(
    baseline, weights, verdict, code
):
    audit, _ = simulated(
        server(**weights), lambda url: askagain.measure_async(url, PROMPTS, n=4, max_tokens=8)
    )
    result = askagain.check(audit, baseline=baseline)
    compared = askagain.compare(baseline.runs[0], audit).comparison
    assert (result.distance.verdict, compared.verdict, result.exit_code) == (verdict, verdict, code)
