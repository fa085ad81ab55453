from pathlib import Path

import pytest

import askagain
from askagain.simulator import Behaviour, Simulator
from tests.support.clock import on_test_clock
from tests.support.runs import make_run, steady
from tests.support.scripted import Scripted, completion, refusal


def test_two_endpoints_are_measured_in_turn_and_compared(cli):
    noisy, other = (
        Behaviour(["alone"], seconds=0.05, chunks=1),
        Behaviour(weights="b", seconds=0, chunks=1),
    )
    a, b = Simulator(noisy), Simulator(other)
    with on_test_clock(a, b):
        out = cli(
            "run",
            "--base-url",
            a.url,
            "--compare-endpoint",
            b.url,
            "--limit",
            12,
            "--k",
            4,
            "--no-control",
        ).out
    report = cli.report("run.json", "--compare", "run.compare.json")
    text = report["contrasts"][0]
    assert "[Simulated] Different: the answer changed on 12 of 12 prompts." in out
    assert "of the time on A, 0% on B" in " ".join(out.split())
    assert report["comparison"]["verdict"] == "different"
    assert (text["a"], text["b"], text["cross_rate"], len(text["changed_prompts"])) == (
        "A",
        "B",
        1,
        12,
    )
    assert text["rate_difference"]["ci"][0] > 0 and report["comparison"]["latency"]["ci"][0] > 0
    cli("report", "run.json", "--compare", "run.compare.json")
    cli("verify", "run.json", "--report", "run.report/report.json", "--compare", "run.compare.json")
    assert "Is one less repeatable?" in Path("run.report/report.md").read_text()


def test_the_second_endpoint_gets_the_same_requests_and_none_of_the_firsts_secrets(
    cli, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", "first-key")
    monkeypatch.setenv("OTHER", "second-key")
    with (
        Scripted() as a,
        Scripted(
            lambda body: refusal("no logprobs") if "logprobs" in body else completion(),
            models=["n"],
        ) as b,
    ):
        options = [
            "run",
            "--base-url",
            a.url,
            "--header",
            "X-Team: x",
            "--compare-endpoint",
            b.url,
            "--prompt",
            "mine",
            "--k",
            1,
        ]
        cli(*options)
        assert not any("Authorization" in headers or "X-Team" in headers for headers in b.headers)
        cli(*options, "--compare-api-key-env", "OTHER", "--force")
    assert (a.headers[-1]["Authorization"], b.headers[-1]["Authorization"]) == (
        "Bearer first-key",
        "Bearer second-key",
    )
    assert [body | {"model": "n"} for body in a.sent("mine")] == b.sent("mine")


def test_a_dead_second_endpoint_is_found_before_the_first_is_measured(cli):
    with Scripted() as gone:
        pass
    with Scripted() as a:
        assert (
            "Second endpoint"
            in cli(
                "run",
                "--base-url",
                a.url,
                "--compare-endpoint",
                gone.url,
                "--prompt",
                "mine",
                code=3,
            ).err
        )
    assert a.sent("mine") == [] and list(Path().iterdir()) == []


def test_prompts_are_matched_by_content_and_differing_conditions_are_listed():
    a, b = make_run(steady(6)), make_run(steady(8)[::-1], temperature=0.5)
    for prompt, body in zip(b.prompts, [prompt.body for prompt in b.prompts][::-1], strict=True):
        prompt.body = body
    report = askagain.compare(a, b)
    assert (report.comparison.prompts, report.comparison.only_in_b) == (6, 2)
    assert (report.contrasts[0].cross_rate, report.contrasts[0].p_value) == (0, 1)
    assert {each.name for each in report.comparison.differences} == {
        "temperature",
        "prompts",
        "families",
    }
    assert report.comparison.latency is None


def test_runs_with_nothing_in_common_are_refused():
    other = make_run(steady(1))
    other.prompts[0].body = {"messages": []}
    with pytest.raises(askagain.InputError, match="no prompt in common"):
        askagain.compare(make_run(steady(1)), other)
