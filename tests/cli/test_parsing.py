"""What Typer would do unaided, and must not: echo a key, read markup, or show locals."""

import os
import subprocess
import sys

import pytest
import typer
from typer.core import TyperOption

import askagain
from tests.support.commands import COMMANDS

KEY = "sk-0123456789abcdef"

TAKE_ANY_NUMBER_OF_ARGUMENTS = {"compare", "trace", "replay", "tune", "import"}
CHOICES = [
    (name, option.opts[0])
    for name, command in COMMANDS.items()
    for option in command.params
    if isinstance(option, TyperOption) and "|" in option.get_help_record(typer.Context(command))[0]
]


@pytest.mark.parametrize("command", sorted(COMMANDS.keys() - TAKE_ANY_NUMBER_OF_ARGUMENTS))
def test_a_stray_argument_is_not_echoed(cli, command):
    required = ["--out", "out.json"] if command == "redact" else []
    error = cli(command, *required, "--", "run.json", KEY, code=2).err
    assert "belongs to no option" in error
    assert KEY not in error


@pytest.mark.parametrize(("command", "flag"), CHOICES)
def test_a_bad_choice_is_not_echoed(cli, command, flag):
    error = cli(command, flag, KEY, code=2).err
    assert f"'{flag}': choose from" in error
    assert KEY not in error


@pytest.mark.parametrize("flag", ["--n", "--k", "--top-p", "--seed"])
def test_a_bad_number_is_not_echoed(cli, flag):
    error = cli("run", "--dry-run", flag, KEY, code=2).err
    assert flag in error
    assert KEY not in error


def test_a_crash_shows_no_local_variable():
    program = (
        "import os, askagain.cli, askagain.prompts.builtin as builtin\n"
        "def crash(name):\n"
        "    key = os.environ['OPENAI_API_KEY']\n"
        "    raise RuntimeError('planted')\n"
        "builtin.manifest = crash\n"
        "askagain.cli.main(['sets'])"
    )
    environment = os.environ | {"OPENAI_API_KEY": KEY}
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, env=environment
    )
    assert done.stderr.startswith("Traceback (most recent call last):")
    assert done.stderr.endswith("RuntimeError: planted\n")
    assert KEY not in done.stderr


def test_brackets_in_help_are_text(cli):
    assert "[sweep|burst]" in cli("run", "--help-all").out


@pytest.mark.parametrize("arguments", [["[/bold]"], ["sets", "--[/bold]"], ["report", "[/bold]"]])
def test_brackets_in_an_error_are_text(cli, arguments):
    assert "[/bold]" in cli(*arguments, code=2).err


@pytest.mark.parametrize("command", COMMANDS)
def test_help_fits_80_columns(cli, monkeypatch, command):
    monkeypatch.setenv("COLUMNS", "80")
    assert max(map(len, cli(command, "-h").out.splitlines())) <= 80


@pytest.mark.parametrize("command", ["report", "verify"])
@pytest.mark.parametrize(
    ("arguments", "embedder"),
    [
        ("run.json", None),
        ("run.json --embedder", "default"),
        ("run.json --embedder --grader g.py", "default"),
        ("--embedder -- run.json", "default"),
        ("--embedder folder run.json", "folder"),
        ("run.json --embedder=folder", "folder"),
        ("run.json --grader --embedder", None),
        ("-- --embedder", None),
    ],
)
def test_the_embedder_may_be_given_bare(command, arguments, embedder):
    parsed = COMMANDS[command].make_context(command, arguments.split())
    assert parsed.params["embedder"] == embedder


def test_a_trace_refuses_a_grid(cli):
    how = ["--base-url", "localhost:1", "--k", "1,2", "--", "true"]
    assert "Give --k one number" in cli("trace", *how, code=2).err


def test_the_version_is_shown(cli):
    assert cli("--version").out == f"askagain {askagain.__version__}\n"


def test_no_command_shows_the_help_as_bad_usage(cli):
    assert "Start here:" in cli(code=2).err
