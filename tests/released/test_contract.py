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
CONTRACTS = [json.loads(path.read_text()) for path in sorted(HERE.glob("contract-*.json"))]
each_contract = pytest.mark.parametrize("contract", CONTRACTS, ids=["0.1", "0.2"])


@pytest.mark.parametrize("program", sorted(HERE.glob("program_*.py")), ids=lambda path: path.stem)
def test_a_program_written_against_a_release_runs(program):
    done = subprocess.run([sys.executable, program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("command", "flags"), [pair for each in CONTRACTS for pair in each["flags"].items()]
)
def test_no_flag_is_gone(cli, monkeypatch, command, flags):
    monkeypatch.setenv("COLUMNS", "200")
    shown = set(re.findall(r"--[a-z-]+", cli(command, "--help").out))
    assert set(flags) <= shown


@each_contract
def test_no_python_name_or_setting_is_gone(contract):
    assert set(contract["names"]) <= set(askagain.__all__)
    assert set(contract["settings"]) <= set(askagain.Settings.__annotations__)


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        *(
            (getattr(askagain, name), arguments)
            for each in CONTRACTS
            for name, arguments in each["arguments"].items()
        ),
        *((Behaviour, each["behaviour"]) for each in CONTRACTS),
    ],
)
def test_arguments_keep_their_names_and_places(function, arguments):
    positional = [name for name in arguments if not name.endswith("=")]
    keywords = {name.removesuffix("="): None for name in arguments if name.endswith("=")}
    bound = inspect.signature(function).bind(*positional, **keywords).arguments
    assert [bound.get(name) for name in positional] == positional
    assert keywords.keys() <= bound.keys()


@each_contract
def test_no_key_of_a_report_or_a_stored_file_is_gone(contract):
    now = {}
    for name in ("Report", "Run", "Baseline", "CheckResult", "Verification"):
        schema = getattr(askagain, name).model_json_schema()
        now |= schema.get("$defs", {}) | {name: schema}
    # A model's name is in no file, so it may change. Its keys may not.
    now["Volley"] = now["Batch"]
    gone = [
        f"{model}.{key}"
        for model, keys in contract["fields"].items()
        for key in keys
        if key not in now[model]["properties"]
    ]
    assert gone == []
