import json
from pathlib import Path

import pytest

import askagain
from askagain.schema.base import canonical
from askagain.schema.sealing import digest
from askagain.simulator import Behaviour, Simulator
from askagain.store.runfile import write_run
from tests.support.commands import EXAMPLE_RUNS, ROOT
from tests.support.runs import ERROR, make_run, steady

FROZEN = ROOT / "tests" / "store" / "frozen"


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
    assert "But the run file was altered" in cli("report", "run.json").out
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


@pytest.mark.parametrize("version", [0, 99])
def test_figures_of_an_unknown_method_cannot_be_checked(cli, stored, version):
    edited(stored, lambda run: run["figures"].update(method_version=version, rates=[]))
    assert f"method version {version}" in cli("verify", "run.json", code=4).out


@pytest.mark.parametrize("version", [0, 1, 99, "2", None])
def test_another_method_version_excuses_no_edit_of_a_report(cli, stored, version):
    Path("run.json").write_text(stored)
    report = cli.report() | {"method_version": version}
    report["arms"]["main"]["levels"]["text"]["rate"] = 0.999
    Path("report.json").write_text(json.dumps(report))
    assert "report follows" not in cli("verify", "run.json", "--report", "report.json", code=4).out


def test_an_older_report_verifies_with_a_note_and_its_edit_does_not(cli):
    command = ["verify", FROZEN / "run-v1.json", "--report"]
    assert "Corrected since" in cli(*command, FROZEN / "report-v1.json").out
    report = json.loads((FROZEN / "report-v1.json").read_text())
    report["arms"]["main"]["levels"]["text"]["rate"] = 0.999
    Path("report.json").write_text(json.dumps(report))
    assert "text.rate is 0.999" in cli(*command, "report.json", code=1).out


def test_an_older_run_whose_rates_were_corrected_verifies_with_a_note(cli):
    run = make_run([[ERROR] * 4, *steady(5)])
    run.figures.method_version, run.figures.rates[0].rate = 1, None
    write_run(run, Path("run.json"))
    assert "always failed are now left out" in cli("verify", "run.json").out
    Path("report.json").write_text(json.dumps(cli.report() | {"method_version": 1}))
    cli("verify", "run.json", "--report", "report.json", code=4)


def test_the_sentences_of_another_release_are_not_claimed(cli, stored):
    Path("run.json").write_text(stored)
    report = cli.report() | {"tool_version": "9", "notes": ["All is well."]}
    Path("report.json").write_text(json.dumps(report))
    assert "not checked: notes" in cli("verify", "run.json", "--report", "report.json").out


def test_a_journal_is_not_said_to_match_a_digest(cli):
    said = cli("verify", FROZEN / "journal-v1.jsonl").out
    assert "digest matches" not in said
    assert "has no digest" in said


@pytest.mark.parametrize("key", ["status", "content", "rate"])
def test_a_key_given_twice_is_refused(cli, stored, key):
    Path("run.json").write_text(stored)
    report = json.dumps(cli.report())
    name, text = ("report.json", report) if key == "rate" else ("run.json", stored)
    Path("report.json").write_text(report)
    Path(name).write_text(text.replace(f'"{key}":', f'"{key}":0,"{key}":', 1))
    assert "given twice" in cli("verify", "run.json", "--report", "report.json", code=2).err


def as_jq_writes(text):
    def number(written):
        return int(value) if (value := float(written)).is_integer() else value

    return json.dumps(json.loads(text, parse_float=number), indent=2, sort_keys=True)


@pytest.mark.parametrize(
    "path", [FROZEN / "run-v1.json", *EXAMPLE_RUNS], ids=lambda path: path.name
)
def test_a_stored_run_survives_jq(path):
    Path("run.json").write_text(as_jq_writes(path.read_text()))
    assert askagain.load("run.json").intact
    rewritten, stored = (askagain.analyse(file, details=False) for file in ("run.json", path))
    assert (rewritten.findings, rewritten.tuning) == (stored.findings, stored.tuning)


def test_a_run_survives_jq_with_the_very_requests_that_it_sent():
    tool = {
        "type": "function",
        "function": {"name": "f", "parameters": {"minimum": 0.0, "maximum": 1}},
    }
    body = {"messages": [{"role": "user", "content": "a"}], "tools": [tool], "top_p": 1.0}
    with Simulator(Behaviour(seconds=0)) as simulator:
        run = askagain.measure(
            simulator.url, [body], k=1, temperature=0, logprobs=True, out="run.json"
        )
    Path("run.json").write_text(as_jq_writes(Path("run.json").read_text()))
    assert askagain.verify("run.json").ok
    assert canonical(askagain.load("run.json").prompts[0].body["tools"]) == canonical([tool])
    assert askagain.check("run.json", baseline=askagain.pin(run), exact=True).status == "pass"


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
        (lambda report: report.update(notes=["All is well."]), "report.notes"),
        (lambda report: report["forks"][0].update(curl="rm"), "report.forks[0].curl"),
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
    assert "as an older one would: filler_failed, redacted, slots." in said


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
