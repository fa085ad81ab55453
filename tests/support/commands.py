"""Calling the command line, in this process or as a real one."""

import contextlib
import json
import shlex
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest
import typer

from askagain.cli import app, main
from askagain.dialects import all_dialects

ROOT = Path(__file__).parents[2]
EXAMPLE_RUNS = sorted(
    path for path in ROOT.glob("examples/runs/*.json") if "baseline" not in path.name
)
TEXT_APIS = [api for api, dialect in all_dialects().items() if dialect.gives == "text"]
COMMAND = [sys.executable, "-m", "askagain"]
COMMANDS = typer.main.get_command(app).commands


@dataclass
class Result:
    code: int
    out: str
    err: str


class Cli:
    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, *arguments, code=0):
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        result = Result(ended.value.code or 0, *self._capsys.readouterr())
        assert result.code == code, result.out + result.err
        return result

    def report(self, path="run.json", *options):
        return json.loads(self("report", path, "--json", *options).out)


@contextlib.contextmanager
def started(*command):
    """A server process that prints its URL first."""
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as process:
        try:
            yield process, process.stdout.readline().strip()
        finally:
            process.kill()


def simulate_command(*options):
    return started(*COMMAND, "simulate", *options)


def codes(report):
    return {warning.code for warning in report.warnings}


def found(report):
    return {finding.code for finding in report.findings if finding.status == "found"}


def finding(report, code):
    return next(each for each in report.findings if each.code == code)


def check(report, code):
    return next(result for result in report.checks if result.code == code)


def failed_checks(report):
    return {result.code for result in report.checks if result.status == "failed"}


def rows_taken(text):
    """In a terminal of 80 columns, which wraps at words."""
    return sum(len(textwrap.wrap(line, 80)) or 1 for line in text.splitlines())


def printed(out, title):
    """The words that follow a title on a screen, as a shell would take them."""
    line = out.replace("\\\n", "").partition(f"  {title} ")[2].partition("\n")[0]
    return shlex.split(line)
