"""Each command's default output on the example runs. UPDATE_SCREENS=1 rewrites the snapshots."""

import os
import re
import shutil
from pathlib import Path

import pytest

import askagain
from tests.support.commands import ROOT, rows_taken
from tests.support.hostile import hostile_run

EXAMPLES = ROOT / "examples" / "runs"
SNAPSHOTS = Path(__file__).with_name("screens")
JARGON = re.compile(
    r"\b(arms?|level|R@\d|censored|Wilson|sweep|filler|p [=<]|[a-z]+_[a-z]+:)", re.I
)

RUNS = sorted(path.name for path in EXAMPLES.glob("*.json") if "baseline" not in path.name)
COMMANDS = {
    **{f"report-{Path(name).stem}": (f"report {name}", 0) for name in RUNS},
    "compare-rounding": ("compare llama-baseline.json llama-fa-off.json", 0),
    "compare-engines": ("compare side-by-side.json side-by-side.compare.json", 0),
    "compare-three": ("compare llama-baseline.json llama-fa-off.json llama-q4.json", 0),
    "check-rounding": ("check llama-fa-off.json --baseline llama-baseline.json", 0),
    "check-different": ("check llama-q4.json --baseline llama-baseline.json", 1),
    "check-rate": ("check llama-audit.json --max-rate 0.5", 0),
    "pin": ("pin llama-audit.json", 0),
    "verify": ("verify llama-audit.json", 0),
    "redact": ("redact llama-audit.json --out shared.json", 0),
    "import": ("import inspect.eval", 0),
    "sets": ("sets", 0),
}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_result_fits_one_screen_in_plain_words(cli, name):
    command, code = COMMANDS[name]
    shutil.copytree(EXAMPLES, ".", dirs_exist_ok=True)
    shutil.copy(ROOT / "tests" / "evaluations" / "files" / "inspect.eval", ".")
    out = cli(*command.split(), code=code).out
    if os.environ.get("UPDATE_SCREENS"):
        (SNAPSHOTS / f"{name}.txt").write_text(f"$ askagain {command}\n{out}")
    assert rows_taken(out) <= 24
    assert JARGON.findall(out) == []
    assert f"$ askagain {command}\n{out}" == (SNAPSHOTS / f"{name}.txt").read_text()


def test_a_run_with_much_to_say_still_fits(cli):
    askagain.save(hostile_run(), "run.json")
    assert rows_taken(cli("report", "run.json").out) <= 24


def test_verbose_adds_the_tables_and_keeps_the_verdict_last(cli):
    shutil.copy(EXAMPLES / "llama-audit.json", "run.json")
    short, long = (cli("report", "run.json", *more).out for more in ([], ["-v"]))
    assert long.endswith(short) and "Latency" in long


@pytest.mark.parametrize("command", ["run", "diagnose", "compare", "trace", "check", "pin"])
def test_help_leads_with_an_example_and_a_few_options(cli, command):
    sections = re.findall(r"^([A-Z][\w ]+):$", cli(command, "--help").out, re.MULTILINE)
    assert sections[:2] == ["Example", "Most used"]
