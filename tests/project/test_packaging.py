"""Installs that know nothing of the checkout."""

import json
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from askagain.simulator import Behaviour, Simulator
from tests.support.commands import ROOT

pytestmark = pytest.mark.packaging


def call(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel():
    pytest.importorskip("build")
    call(sys.executable, "-m", "build", "--outdir", "dist", ROOT)
    return next(Path("dist").glob("*.whl"))


def git_url():
    return f"git+{ROOT.as_uri()}" if (ROOT / ".git").exists() else pytest.skip("not a git checkout")


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_install_runs_the_demo_and_a_built_in_set(source):
    venv.create("env", with_pip=True)
    call("env/bin/pip", "install", "--no-compile", source())
    assert call("env/bin/askagain", "demo").startswith("[Simulated]")
    with Simulator(Behaviour(seconds=0)) as simulator:
        call("env/bin/askagain", "run", "--base-url", simulator.url, "--set", "math40", "--n", 2)
    assert (
        json.loads(call("env/bin/askagain", "report", "run.json", "--json"))["headline"]["level"]
        == "outcome"
    )
