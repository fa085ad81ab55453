"""Folders, copies, and results that are given where a run file belongs."""

import gzip
import shlex
import shutil
from pathlib import Path

import pytest

import askagain
from tests.evaluations.test_tools import FILES, LM_EVAL, report_of, written

TABLE = "prompt_id,response\nq1,a\nq2,b\n"


@pytest.fixture
def harness_folder():
    folder = shutil.copytree(FILES / "lm-eval", Path("out", "org__model"))
    for samples in LM_EVAL:
        date = samples.stem.removeprefix("samples_cases_")
        written(folder / f"results_{date}.json", {"results": {}, "model_name": "org/model"})
    return folder


@pytest.mark.parametrize("pattern", ["out", "out/*", "out/*/*"])
def test_the_harnesss_folder_is_read_with_its_results(harness_folder, pattern):
    report = report_of(*sorted(Path().glob(pattern)))
    assert report.scores["filter=strict"].run_scores == pytest.approx([4 / 6, 5 / 6])
    assert report.conditions["model"] == "org/model"


def test_the_harnesss_totals_alone_are_refused_with_what_to_give(cli, harness_folder):
    assert "samples_*.jsonl" in cli("import", *harness_folder.glob("results_*"), code=2).err


def test_what_else_lies_in_a_folder_is_named_and_not_counted(cli):
    shutil.copy(FILES / "inspect.eval", ".")
    written("logs.json", {"inspect.eval": {"status": "success"}})
    Path("notes.md").write_text("Second try")
    Path(".DS_Store").write_bytes(b"\0")
    cli("import", ".")
    run = askagain.import_responses(".")
    assert len(run.responses) == 24
    assert run.notes == ["No responses were taken from logs.json, notes.md, run.json."]


def test_a_broken_file_in_a_folder_is_not_passed_over():
    Path("a.csv").write_text(TABLE + "q1,a\n")
    Path("b.csv").write_text("prompt_id,answer\nq1,a\n")
    with pytest.raises(askagain.InputError, match=r"b\.csv, line 1: there is no response"):
        askagain.import_responses(".")


def test_an_empty_folder_is_refused():
    Path("logs").mkdir()
    with pytest.raises(askagain.InputError, match="no responses in logs"):
        askagain.import_responses("logs")


@pytest.mark.parametrize("saved", [bytes, gzip.compress])
def test_a_copy_of_a_table_is_no_second_run(saved):
    Path("a.csv").write_text(TABLE)
    Path("b.csv").write_bytes(saved(TABLE.encode()))
    with pytest.raises(askagain.InputError, match=r"a\.csv and b\.csv are the same byte for byte"):
        report_of("a.csv", "b.csv")


@pytest.mark.parametrize("name", [LM_EVAL[0].name, "samples copy.jsonl"])
def test_a_copy_of_the_harnesss_samples_is_no_second_run(name):
    with pytest.raises(askagain.InputError, match="byte for byte"):
        report_of(LM_EVAL[0], shutil.copy(LM_EVAL[0], name))


def test_two_runs_that_agree_are_read_once_they_are_numbered():
    for number in "12":
        Path(f"{number}.csv").write_text(f"repeat,prompt_id,response\n{number},q,a\n")
    assert report_of("1.csv", "2.csv").lead.rate == 0


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("inspect.eval", "an Inspect AI log"),
        ("inspect-log.json.gz", "an Inspect AI log"),
        ("promptfoo.jsonl.gz", "promptfoo's output"),
        ("lm-eval.jsonl", "lm-evaluation-harness samples"),
        ("batch-output.jsonl", "a batch's output"),
        ("rashomon.json", "a rashomon-llm run"),
        ("from-r.csv", "a table"),
        ("lm-eval", "a folder"),
    ],
)
def test_results_given_as_a_run_are_named_with_a_command_that_works(cli, name, kind):
    said, command = cli("report", FILES / name, code=2).err.split("first: ")
    cli("compare", FILES / name, FILES / name)
    assert f"is {kind}, not an askagain run file" in said
    arguments = shlex.split(command)[1:]
    cli(*arguments)
    cli("verify", arguments[-1])


@pytest.mark.parametrize(
    "command",
    [
        "report old.eval",
        "verify old.eval",
        "verify run.json --report old.eval",
        "redact old.eval --out shared.json",
        "pin old.eval",
        "check old.eval --max-rate 0",
        "check run.json --baseline old.eval",
        "diagnose --base-url localhost:1 --against old.eval --dry-run --out again.json",
    ],
)
def test_every_command_that_takes_a_stored_file_names_a_log(cli, command):
    cli("import", shutil.copy(FILES / "inspect.eval", "old.eval"))
    assert "old.eval is an Inspect AI log" in cli(*command.split(), code=2).err
