"""A user's program, written against release 0.1. Never change it to fit a later one."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import askagain
from askagain.simulator import Behaviour, Simulator


def command(*arguments, code=0):
    done = subprocess.run(
        [sys.executable, "-m", "askagain", *arguments], capture_output=True, text=True
    )
    assert done.returncode == code, (arguments, done.stdout, done.stderr)
    return done.stdout


def through_the_commands(steady, noisy):
    small = ["--set", "math40", "--limit", "6", "--n", "4", "--k", "2", "--max-tokens", "32"]
    command("run", "--base-url", steady, *small, "--temperature", "0", "--no-logprobs")
    command("run", "--base-url", noisy, *small, "--out", "noisy.json", "--no-control")
    command("run", "--base-url", steady, *small, code=2)
    command("run", "--base-url", steady, "--model", "absent", "--out", "none.json", code=3)

    report = json.loads(command("report", "run.json", "--json"))
    assert report["headline"] == {"arm": "main", "level": "outcome"}
    text = report["arms"]["main"]["levels"]["text"]
    assert (text["rate"], text["prompts"], text["prompts_disagreeing"]) == (0, 6, 0)
    assert 0.45 < text["upper_bound"]["prompt"] < 0.47
    assert report["arms"]["control"]["requests"] == 12
    assert report["contrasts"][0]["cross_rate"] == 0

    command("report", "run.json", "--out-dir", "out")
    assert Path("out/card.png").exists()
    command("verify", "run.json", "--report", "out/report.json")
    command("pin", "run.json", "--out", "baseline.json")
    command("check", "run.json", "--baseline", "baseline.json", "--exact", "--junit", "junit.xml")
    command("check", "run.json", "--max-rate", "0.01", code=4)
    command("check", "noisy.json", "--max-rate", "0", code=1)
    command("redact", "run.json", "--out", "shared.json")

    Path("rows.csv").write_text("case,out\n1,a\n1,b\n")
    columns = ["--prompt-id-column", "case", "--response-column", "out"]
    command("import", "rows.csv", *columns, "--out", "imported.json")
    imported = json.loads(command("report", "imported.json", "--json"))
    assert imported["arms"]["main"]["levels"]["text"]["rate"] == 1


def through_python(steady, noisy):
    events = []
    endpoint = askagain.Endpoint(steady, None, "chat", api_key_env=None, timeout=60)
    run = askagain.measure(endpoint, ["a", "b"], n=4, k=2, seed=1, on_event=events.append)
    assert (run.status, run.intact, run.kind) == ("complete", True, "audit")
    assert events[0].cost.requests == 12
    assert events[-2].done == events[-2].total
    assert events[-1].run.sha256 == run.sha256
    assert run.arm("main").requests[0].parameters["seed"] == 1
    response = run.responses[0]
    assert response.text == "".join(response.tokens.text)
    assert response.tokens.top[0][0] == (response.tokens.text[0], response.tokens.logprob[0])
    json.dumps([response.tokens.logprob, response.tokens.top])

    askagain.save(run, "saved.json")
    assert askagain.load("saved.json").responses == run.responses
    assert askagain.verify(askagain.Run.model_validate_json(Path("saved.json").read_text())).ok
    assert askagain.analyse(run, details=False).lead.rate == 0
    assert askagain.check(run, baseline=askagain.pin(run), exact=True).status == "pass"
    assert askagain.redact(run).redacted

    prompts = askagain.load_prompts("open40", limit=3, sample_seed=1)
    assert askagain.plan(steady, prompts, n=2, control=False).cost.requests == 6
    a, b = asyncio.run(askagain.measure_both_async(steady, noisy, prompts, n=8, k=1))
    assert askagain.compare(a, b).contrasts[0].within_b.rate > 0

    findings = askagain.analyse(askagain.diagnose(noisy, ["a"], k=2, n=12)).findings
    assert next(each.status for each in findings if each.code == "alone") == "found"
    try:
        askagain.measure(steady, n=1)
    except askagain.InputError as error:
        assert error.exit_code == 2
    else:
        raise AssertionError("n=1 was accepted")


with (
    Simulator(Behaviour(seconds=0)) as first,
    Simulator(Behaviour(plant=["alone"], flip=0.5, seconds=0)) as second,
):
    through_the_commands(first.url, second.url)
    through_python(first.url, second.url)
