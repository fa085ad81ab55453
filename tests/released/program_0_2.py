"""A user's program, written against release 0.2. Never change it to fit a later one."""

import itertools
import json
import subprocess
import sys
from pathlib import Path

import askagain
from askagain.simulator import Behaviour, Simulator

AGENT = """
import json, os, urllib.request
body = {"model": "simulated-model", "messages": [{"role": "user", "content": "Hello"}]}
request = urllib.request.Request(
    os.environ["OPENAI_BASE_URL"] + "/chat/completions",
    json.dumps(body | {"temperature": 0, "max_tokens": 16}).encode(),
    {"content-type": "application/json"},
)
urllib.request.urlopen(request).read()
"""


def command(*arguments, code=0):
    done = subprocess.run(
        [sys.executable, "-m", "askagain", *arguments], capture_output=True, text=True
    )
    assert done.returncode == code, (arguments, done.stdout, done.stderr)
    return done.stdout


def a_diagnosis_and_its_recheck(steady, noisy):
    command("diagnose", "--base-url", noisy, "--out", "diagnosis.json")
    report = json.loads(command("report", "diagnosis.json", "--json"))
    assert "load" in [each["code"] for each in report["findings"] if each["status"] == "found"]
    command("report", "diagnosis.json", "--out-dir", "out")
    assert {"issue.md", "repro.py", "report.html"} <= {path.name for path in Path("out").iterdir()}
    command("diagnose", "--base-url", steady, "--against", "diagnosis.json", "--out", "a.json")


def the_live_gate(steady):
    command("pin", "--base-url", steady, "--limit", "6", "--out", "baseline.json")
    command("check", "--base-url", steady, "--baseline", "baseline.json", "--exact")
    assert askagain.check_endpoint(steady, baseline="baseline.json").status == "pass"


def a_trace(steady):
    Path("agent.py").write_text(AGENT)
    command("trace", "--base-url", steady, "--n", "3", "--", sys.executable, "agent.py")
    paths = askagain.analyse("trace.json").trace.paths
    assert [path.count for path in paths] == [3]


def a_function_and_its_rows():
    answers = itertools.cycle(["yes", "yes", "no", "no"])
    run = askagain.repeat(lambda: next(answers), n=4, k=1)
    rate = askagain.analyse(run).lead.rate
    assert abs(rate - 2 / 3) < 1e-9
    assert askagain.analyse(askagain.import_responses(run.rows())).lead.rate == rate


with (
    Simulator(Behaviour(seconds=0)) as steady,
    Simulator(Behaviour(plant=["load"], flip=0.5)) as noisy,
):
    a_diagnosis_and_its_recheck(steady.url, noisy.url)
    the_live_gate(steady.url)
    a_trace(steady.url)
a_function_and_its_rows()
