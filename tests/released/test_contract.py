"""A program written against a release keeps working."""

import inspect
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import askagain
from askagain.simulator import Behaviour

HERE = Path(__file__).parent
CONTRACT = json.loads((HERE / "contract-0.1.json").read_text())


def test_a_program_written_against_the_first_release_runs():
    done = subprocess.run([sys.executable, HERE / "program_0_1.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("command", CONTRACT["flags"])
def test_no_flag_is_gone(cli, monkeypatch, command):
    monkeypatch.setenv("COLUMNS", "200")
    shown = set(re.findall(r"--[a-z-]+", cli(command, "--help").out))
    assert set(CONTRACT["flags"][command]) <= shown


def test_no_python_name_or_setting_is_gone():
    assert set(CONTRACT["names"]) <= set(askagain.__all__)
    assert set(CONTRACT["settings"]) <= set(askagain.Settings.__annotations__)


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        *((getattr(askagain, name), each) for name, each in CONTRACT["arguments"].items()),
        (Behaviour, CONTRACT["behaviour"]),
    ],
)
def test_arguments_keep_their_names_and_places(function, arguments):
    positional = [name for name in arguments if not name.endswith("=")]
    keywords = {name.removesuffix("="): None for name in arguments if name.endswith("=")}
    bound = inspect.signature(function).bind(*positional, **keywords).arguments
    assert [bound.get(name) for name in positional] == positional
    assert keywords.keys() <= bound.keys()


def test_no_key_of_a_report_or_a_stored_file_is_gone():
    now = {}
    for name in ("Report", "Run", "Baseline", "CheckResult", "Verification"):
        schema = getattr(askagain, name).model_json_schema()
        now |= schema.get("$defs", {}) | {name: schema}
    gone = [
        f"{model}.{key}"
        for model, keys in CONTRACT["fields"].items()
        for key in keys
        if key not in now[model]["properties"]
    ]
    assert gone == []
