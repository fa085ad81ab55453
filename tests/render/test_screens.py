"""Each command's default output on the example runs. UPDATE_SCREENS=1 rewrites what quotes it."""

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
PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
JARGON = re.compile(
    r"\b(arms?|unscorable|cached opening|Case x|K=\d|level|R@\d|censored|Wilson|sweep|filler"
    r"|p [=<]|[a-z]+_[a-z]+:)",
    re.I,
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
        for page in PAGES:
            page.write_text(
                quoting(command).sub(lambda _: f"$ askagain {command}\n{out}", page.read_text())
            )
    assert rows_taken(out) <= 24
    assert JARGON.findall(out) == []
    assert f"$ askagain {command}\n{out}" == (SNAPSHOTS / f"{name}.txt").read_text()
    quoted = {screen for page in PAGES for screen in quoting(command).findall(page.read_text())}
    assert quoted <= {f"$ askagain {command}\n{out}"}


def quoting(command):
    """Finds the screens in a document that claim to be this command's."""
    return re.compile(rf"^\$ askagain {re.escape(command)}\n.*?(?=^```)", re.M | re.S)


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


@pytest.mark.parametrize("command", ["run", "diagnose", "compare", "check"])
def test_help_explains_the_most_used_options_on_its_first_screen_and_names_the_rest(cli, command):
    short, whole = (cli(command, flag).out for flag in ("--help", "--help-all"))
    first_screen, _, rest = short.partition("More options")
    assert rows_taken(first_screen) <= 25
    assert set(re.findall(r"^  (?:-\w, )?(--[a-z-]+)", whole, re.M)) - {"--help"} <= set(
        re.findall(r"--[a-z-]+", short)
    )
    assert "--max-rps" in rest and "requests a second" in " ".join(whole.split())


def test_help_says_when_to_compare_and_when_to_check(cli):
    assert "Use check to fail CI" in " ".join(cli("compare", "--help").out.split())
    assert "compare to look at" in " ".join(cli("check", "--help").out.split())
