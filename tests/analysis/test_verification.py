import json
from pathlib import Path

import pytest

import askagain
from askagain.schema.sealing import digest
from askagain.simulator import Behaviour, Simulator


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    path = tmp_path_factory.mktemp("run") / "run.json"
    with Simulator(Behaviour(["alone"], seconds=0.005, chunks=1)) as simulator:
        askagain.measure(
            simulator.url, askagain.load_prompts("math40", limit=6), n=4, k=3, out=path
        )
    return path.read_text()


def edited(stored, edit, reseal=True):
    document = json.loads(stored)
    edit(document)
    if reseal:
        document["sha256"] = digest(document)
    Path("run.json").write_text(json.dumps(document, indent=3))


def test_reformatting_is_no_edit_and_the_report_is_reproducible(cli, stored):
    edited(stored, lambda _: None, reseal=False)
    cli("report", "run.json", "--model-label", "renamed", "--outcome", "json", "--similarity")
    assert cli("verify", "run.json", "--report", "run.report/report.json").out.startswith(
        "Verified"
    )
    assert cli.report() == cli.report()


def test_an_edit_fails_verify_and_report_warns(cli, stored):
    edited(stored, lambda run: run["responses"][0].update(content="edited"), reseal=False)
    assert "edited or damaged" in cli("verify", "run.json", code=1).out
    assert "digest_mismatch" in cli("report", "run.json").out
    cli("redact", "run.json", "--out", "laundered.json", code=2)


def overlap_copies(run):
    first = run["responses"][0]
    second = next(r for r in run["responses"][1:] if r["prompt_id"] == first["prompt_id"])
    second["start"] = first["start"]


@pytest.mark.parametrize(
    ("edit", "named"),
    [
        (lambda run: run["responses"][0].update(outcome="1e9"), "does not follow from its text"),
        (
            lambda run: run["figures"]["rates"][0].update(rate=0.999),
            "figures.main.outcome.rate is 0.999",
        ),
        (lambda run: run["responses"].pop(), "marked complete"),
        (lambda run: run["responses"].append(run["responses"][0]), "recorded twice"),
        (lambda run: run["arms"][0].update(k=2), "K is 2"),
        (overlap_copies, "two copies of a prompt"),
    ],
)
def test_a_resealed_edit_is_named(cli, stored, edit, named):
    edited(stored, edit)
    assert named in cli("verify", "run.json", code=1).out


def test_figures_of_another_method_version_are_no_failure(cli, stored):
    edited(stored, lambda run: run["figures"].update(method_version=0, rates=[]))
    assert "method version 0" in cli("verify", "run.json").out


@pytest.mark.parametrize(
    ("edit", "named"),
    [
        (
            lambda report: report["arms"]["main"]["levels"]["text"].update(rate=0.999),
            "report.arms.main.levels.text.rate",
        ),
        (lambda report: report["arms"].pop("control"), "report.arms.control"),
        (lambda report: report.update(run_sha256="0"), "report.run_sha256"),
        (lambda report: report.pop("warnings"), "report.warnings"),
        (lambda report: report["arms"]["main"]["levels"]["text"].pop("ci"), "text.ci"),
    ],
)
def test_an_edited_report_is_named(cli, stored, edit, named):
    Path("run.json").write_text(stored)
    report = cli.report()
    edit(report)
    Path("report.json").write_text(json.dumps(report))
    assert named in cli("verify", "run.json", "--report", "report.json", code=1).out


def test_a_key_that_a_report_is_too_old_to_have_is_a_note(cli, stored):
    Path("run.json").write_text(stored)
    report = cli.report()
    del report["redacted"], report["arms"]["main"]["filler_failed"], report["conditions"]["slots"]
    Path("report.json").write_text(json.dumps(report))
    said = cli("verify", "run.json", "--report", "report.json").out
    assert "as an older one would: filler_failed, redacted, slots" in said


@pytest.mark.parametrize(
    "edit",
    [
        lambda run: setattr(run.responses[0], "id", "edited"),
        lambda run: setattr(run, "model", "another"),
        lambda run: run.prompts[0].body["messages"][0].update(content="edited"),
        lambda run: run.responses[0].tokens.logprob.reverse(),
    ],
)
def test_a_run_that_is_edited_in_memory_fails_verify(stored, edit):
    Path("run.json").write_text(stored)
    run = askagain.load("run.json")
    assert askagain.verify(run).ok
    edit(run)
    assert not run.intact
    assert "edited or damaged" in askagain.verify(run).problems[0]
    assert askagain.check(run, max_rate=1).status == "inconclusive"
    with pytest.raises(askagain.InputError, match="digest"):
        askagain.save(run, "laundered.json")


def test_rescoring_is_no_edit(stored):
    Path("run.json").write_text(stored)
    run = askagain.load("run.json")
    report = askagain.analyse(run, outcome="json", arm="control")
    assert report.run_sha256 == run.sha256
    assert run.intact
