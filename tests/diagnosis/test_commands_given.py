"""The command that a finding gives must repeat the very same experiment."""

import os
import subprocess
from pathlib import Path

import pytest

import askagain
from askagain.simulator import Behaviour, Simulator
from askagain.wording.recheck_command import recheck_command
from tests.support.clock import on_test_clock
from tests.support.commands import ROOT, finding
from tests.support.scripted import Scripted

HOSTILE = 'It\'s "here":\n$(touch owned) `touch owned` \\ é\t\u202e'


def as_bash_reads(command, **variables):
    """The arguments that the command would get."""
    script = f"askagain() {{ printf '%s\\0' \"$@\"; }}; {command}"
    ended = subprocess.run(
        ["bash", "-c", script], env=os.environ | variables, capture_output=True, check=True
    )
    return ended.stdout.decode().split("\0")[:-1]


def plan_of(path):
    run = askagain.load(path)
    return run.prompts, run.arms, run.shuffle_seed, run.spec.connection, run.spec.header_names


@pytest.mark.parametrize(
    "options",
    [
        [],
        ["--prompt", HOSTILE, "--prompt", "-b", "--system", HOSTILE, "--temperature", "none"],
        ["--set", "my data/set.csv", "--column", "b", "--limit", 2, "--shuffle-seed", 5],
        ["--set", "my data/set.csv", "--column", "b", "--limit", 8, "--seed", -3],
        ["--top-p", 0.9, "--no-stream", "--n", 5, "--k", 3, "--extra-body", '{"a": {"b": "c\'"}}'],
        ["--no-logprobs", "--max-tokens", 7, "--timeout", 50, "--header", "X-Team: blue"],
    ],
)
def test_without_a_file_to_check_against_it_repeats_the_plan(cli, options):
    Path("my data").mkdir()
    Path("my data/set.csv").write_text("a,b\n" + "".join(f"x,question {n}\n" for n in range(8)))
    with Scripted() as server:
        cli("diagnose", "--base-url", server.url, "--max-total-tokens", 1, *options)
        run = askagain.load("diagnosis.json")
        run.spec.out = None
        command = recheck_command(run)
        cli(*as_bash_reads(command, BASE_URL=server.url, X_TEAM="blue"))
    assert plan_of("after.json") == plan_of("diagnosis.json")
    assert command.isprintable()
    assert not Path("owned").exists()


def test_with_a_file_it_names_that_and_how_to_connect(cli):
    with on_test_clock(Simulator(Behaviour(["cache"], seconds=0.03))) as simulator:
        options = ["--prompt", HOSTILE, "--k", 2, "--header", "X-Team: blue", "--out", "my $x.json"]
        cli("diagnose", "--base-url", simulator.url, *options)
        command = finding(askagain.analyse("my $x.json"), "cache").command
        words = as_bash_reads(command, BASE_URL=simulator.url, X_TEAM="blue")
        assert "Not fixed." in cli(*words).out
    assert askagain.load("after.json").spec.header_names == ["X-Team"]


def test_a_file_in_the_home_folder_does_not_name_the_user(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("a set.txt").write_text("Name a river.")
    Path("work").mkdir()
    monkeypatch.chdir("work")
    run = askagain.plan("localhost:1", tmp_path / "a set.txt", diagnosing=True).run
    assert str(tmp_path) not in run.model_dump_json()
    assert str(tmp_path / "a set.txt") in as_bash_reads(
        recheck_command(run.model_copy(update={"model": "m"}))
    )


def test_what_redaction_removed_must_be_supplied():
    with Scripted() as server:
        run = askagain.diagnose(
            server.url, ["secret"], system="secret", top_p=0.5, max_total_tokens=1
        )
    redacted = askagain.redact(run)
    assert "secret" not in redacted.model_dump_json()
    with pytest.raises(subprocess.CalledProcessError):
        as_bash_reads(recheck_command(redacted), PROMPTS="mine.txt")
    words = as_bash_reads(recheck_command(redacted), PROMPTS="mine.txt", SYSTEM="Be brief.")
    assert {"mine.txt", "Be brief.", "0.5"} <= set(words)


def test_a_version_1_diagnosis_gives_what_its_arms_tell():
    run = askagain.load(ROOT / "tests" / "store" / "frozen" / "diagnosis-journal-v1.jsonl.gz")
    assert "--k 4 --n 24 --stream --no-logprobs" in recheck_command(run)
