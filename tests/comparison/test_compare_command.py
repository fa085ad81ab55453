import json
from itertools import groupby
from pathlib import Path

import pytest

import askagain
from askagain.simulator import Simulator
from tests.support.clock import on_test_clock, simulated
from tests.support.gating import PROMPTS, server
from tests.support.scripted import Scripted, completion, last_text


def test_two_urls_take_turns_and_the_exit_code_is_0_whatever_the_verdict(cli):
    order = []
    a, b = (
        Simulator(server(weights=name), on_arrival=lambda _, name=name: order.append(name))
        for name in "ab"
    )
    with on_test_clock(a, b):
        out = cli("compare", a.url, b.url, "--label", "before", "--label", "after").out
    report = json.loads(Path("compare.report/report.json").read_text())
    assert report["comparison"]["verdict"] == "different"
    assert "Different: the answer changed on 22 of 22 prompts" in out
    assert f"A: {a.url} · before" in out
    assert f"B: {b.url} · after" in out
    assert len(list(groupby(order))) > 70
    runs = ["compare.report/A.json", "--compare", "compare.report/B.json"]
    cli("verify", *runs, "--report", "compare.report/report.json")
    assert cli.report(*runs)["comparison"] == report["comparison"]


def test_json_alone_writes_nothing(cli):
    with on_test_clock(a := Simulator(server()), b := Simulator(server())):
        report = json.loads(cli("compare", a.url, b.url, "--json", "--limit", 5).out)
    assert (report["comparison"]["verdict"], report["comparison"]["gap"]) == ("identical", 0)
    assert list(Path().iterdir()) == []


def audit(**settings):
    return simulated(
        server(), lambda url: askagain.measure_async(url, PROMPTS[:6], out="sent.json", **settings)
    )[1]


def test_a_files_plan_is_repeated_on_a_url(cli):
    def ours(log):
        return sorted(
            json.dumps(e.body) for e in log if e.body["messages"][-1]["content"] in PROMPTS
        )

    first = audit(n=3, k=2, max_tokens=9, seed=4, system="Be brief.")
    with on_test_clock(Simulator(server())) as mine:
        result = cli("compare", "sent.json", mine.url)
    assert ours(mine.log) == ours(first)
    assert "The file's plan" in result.err and "Identical" in result.out


@pytest.mark.parametrize("settings", [{"k": 16}, {"n": 80}, {"max_tokens": None}], ids=str)
def test_a_plan_past_the_usual_needs_a_flag(cli, settings):
    audit(**settings)
    with on_test_clock(Simulator(server())) as mine:
        assert "add --yes" in cli("compare", "sent.json", mine.url, code=2).err
        assert mine.log == []
        cli("compare", "sent.json", mine.url, "--yes")


def test_each_url_has_its_own_model_and_key_and_keys_never_cross(cli, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "first-key")
    monkeypatch.setenv("THIRD", "third-key")
    with Scripted() as a, Scripted() as b, Scripted(models=["m", "n"]) as c:
        own = f"{c.url},model=n,api_key_env=THIRD,label=vendor, in Europe"
        cli("compare", a.url, b.url, own, "--prompt", "mine", "--header", "X-Team: x")
    keys = [{headers.get("Authorization") for headers in each.headers} for each in (a, b, c)]
    assert keys == [{"Bearer first-key"}, {None}, {"Bearer third-key"}]
    assert not any("X-Team" in headers for headers in b.headers + c.headers)
    assert {body["model"] for body in c.sent("mine")} == {"n"}
    assert askagain.load("compare.report/C.json").spec.settings["label"] == "vendor, in Europe"


def test_a_repeated_compare_is_kept_and_each_run_has_a_dated_row(cli):
    for name, behaviour in {"a": server(), "b": server(), "c": server(changed=1)}.items():
        simulated(
            behaviour,
            lambda url, n=name: askagain.measure_async(url, PROMPTS, n=2, out=f"{n}.json"),
        )
    out = cli("report", "a.json", "--compare", "b.json", "--compare", "c.json").out
    assert out.count(askagain.load("a.json").started_at[:4] + "-") == 3
    assert "Different from A: C. Identical to A: B." in out
    assert any(line.split()[-1:] == ["C"] and "<39>" in line for line in out.splitlines())
    others = ["--compare", "b.json", "--compare", "c.json"]
    cli("verify", "a.json", *others, "--report", "a.report/report.json")


def test_a_second_comparison_replaces_no_run(cli):
    with on_test_clock(a := Simulator(server()), b := Simulator(server())):
        cli("compare", a.url, b.url, "--limit", 3)
        first = Path("compare.report/A.json").read_bytes()
        cli("compare", a.url, b.url, "--limit", 4)
    assert Path("compare.report/A.json").read_bytes() == first


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        ("sent.json", "Give 2 to 26"),
        ("sent.json missing.json", "missing.json"),
        ("sent.json sent.json --max-tokens 4", "every side is a file"),
        ("sent.json localhost:1 --prompt x", "holds the prompts"),
        ("sent.json localhost:1,key=sk-secret", "takes only model"),
        ("sent.json me:sk-secret@host,api_key=sk-secret", "takes only model"),
        ("sent.json sent.json --label x", "more labels than URLs"),
    ],
)
def test_a_mistake_gets_its_remedy(cli, arguments, remedy):
    audit(n=2)
    said = cli("compare", *arguments.split(), code=2).err
    assert remedy in said and "sk-secret" not in said


def test_each_run_of_a_series_has_its_own_rate_and_throughput(cli):
    for name, plant in {"a": [], "b": ["load"], "c": []}.items():
        planted = server(*plant, seconds=0.03, flip=0.5)
        simulated(planted, lambda url: askagain.measure_async(url, PROMPTS[:6], out=f"{name}.json"))  # noqa: B023
    out = " ".join(cli("compare", "a.json", "b.json", "c.json").out.split())
    assert (out.count("repeats differ"), out.count("repeats differ 0%")) == (3, 2)
    assert out.count("tokens/s") == 3


def test_another_template_is_shown_as_each_server_renders_it(cli):
    def llama(opening):
        def respond(body):
            prompt = opening + last_text(body)
            usage = {"prompt_tokens": len(prompt), "completion_tokens": 2}
            return completion(f"about {prompt}") | {"usage": usage, "prompt": prompt}

        props = {"total_slots": 1, "build_info": "b1", "default_generation_settings": {}}
        return Scripted(respond, routes={"/props": props})

    with llama("<user>") as a, llama("<system>Be brief.<user>") as b:
        out = cli("compare", a.url, b.url, "--prompt", "A river?", "-v").out
    assert "<system>Be brief.<user>" in out
    assert "--jinja" in out
