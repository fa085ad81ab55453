import gzip
import json
import shutil
import zipfile
from pathlib import Path

import pytest

import askagain
from tests.support.commands import codes
from tests.support.scripted import completion

FILES = Path(__file__).with_name("files")
LM_EVAL = sorted((FILES / "lm-eval").iterdir())


def report_of(*files, **how):
    return askagain.analyse(askagain.import_responses(list(files), **how))


def rates(report, level="text"):
    return {name: arm.levels[level].rate for name, arm in report.arms.items()}


def unzipped(name):
    return json.loads(gzip.decompress((FILES / name).read_bytes()))


def written(name, *records):
    Path(name).write_text("\n".join(map(json.dumps, records)))
    return name


@pytest.mark.parametrize(
    ("name", "rate", "prompt"),
    [
        ("batch-output.jsonl", 0, ""),
        ("from-r.csv", 0, ""),
        ("inspect.json", 1, "Name a tree."),
        ("rashomon.json", 1, ""),
        ("lm-eval.jsonl", 1, "Name a tree."),
    ],
)
def test_each_kind_of_file_gives_its_right_result_with_no_flag(cli, name, rate, prompt):
    cli("import", FILES / name)
    cli("verify", "run.json")
    report = askagain.analyse("run.json")
    assert (report.lead.rate, report.lead.prompts, report.arms["main"].unscorable) == (rate, 1, 0)
    assert askagain.load("run.json").prompts[0].text == prompt


def test_two_steady_models_are_not_pooled():
    report = report_of(FILES / "two-models.jsonl", columns={"prompt_id": "case", "response": "out"})
    assert rates(report) == {"model=a": 0, "model=b": 0}
    assert report.within_conditions.rate == 0


@pytest.mark.parametrize("name", ["inspect.eval", "inspect-log.json.gz"])
def test_an_inspect_log_gives_inspects_own_score(name):
    own = unzipped("inspect-log.json.gz")["results"]["scores"][0]["metrics"]["accuracy"]["value"]
    report = report_of(FILES / name)
    assert report.score.mean == pytest.approx(own)
    assert (report.score.items, report.score.repeats) == (6, 4)
    assert report.conditions["model"] == "openai-api/sim/simulated-model"


def test_one_evaluation_in_two_formats_is_no_repeat():
    with pytest.raises(askagain.InputError, match="hold the same run"):
        report_of(FILES / "inspect.eval", FILES / "inspect-log.json.gz")


def test_inspects_errors_cache_and_nan():
    log = unzipped("inspect-log.json.gz")
    log["results"]["scores"][0]["metrics"]["stderr"]["value"] = float("nan")
    log["samples"][0]["error"] = {"message": "timed out"}
    log["samples"][1]["events"][0]["cache"] = "read"
    report = report_of(written("log.json", log))
    assert report.arms["main"].unscorable == 1
    assert "replayed" in codes(report)


@pytest.mark.parametrize("name", ["promptfoo.json.gz", "promptfoo.jsonl.gz"])
def test_promptfoos_providers_are_arms_and_a_failed_assertion_is_a_grade(name):
    own = [prompt["metrics"] for prompt in unzipped("promptfoo.json.gz")["results"]["prompts"]]
    report = report_of(FILES / name)
    scores = [report.scores[f"model={each}"] for each in ("openai:chat:simulated-model", "steady")]
    assert [each.mean for each in scores] == pytest.approx([m["testPassCount"] / 12 for m in own])
    assert [(each.items, each.repeats) for each in scores] == [(4, 3)] * 2
    assert [arm.unscorable for arm in report.arms.values()] == [0, 0]


def test_lm_evals_files_are_repeats_and_its_filters_are_not():
    report = report_of(*LM_EVAL)
    assert report.scores["filter=strict"].run_scores == pytest.approx([4 / 6, 5 / 6])
    assert [arm.n for arm in report.arms.values()] == [2, 2]
    with pytest.raises(askagain.InputError, match="files of several runs"):
        report_of(LM_EVAL[0])


@pytest.mark.parametrize(("suffix", "saved"), [("", bytes), (".gz", gzip.compress)])
def test_lm_evals_models_are_told_by_the_results_beside_the_samples(suffix, saved):
    files = []
    for number, model in enumerate("aabb"):
        date = f"2026-01-0{number + 1}T00-00-00.0"
        Path(f"results_{date}.json{suffix}").write_bytes(
            saved(json.dumps({"model_name": model}).encode())
        )
        files.append(shutil.copy(LM_EVAL[number // 2], f"samples_cases_{date}.jsonl"))
    assert set(rates(report_of(*files)).values()) == {0}


def test_a_batchs_failures_are_errors_of_its_model():
    def line(number, status=200):
        body = (
            completion(id=f"c{number}", model="m") if status == 200 else {"error": {"message": "x"}}
        )
        return {
            "id": f"b{number}",
            "custom_id": "q",
            "response": {"status_code": status, "body": body},
        }

    files = [written(f"{n}.jsonl", line(n, 500 if n == 2 else 200)) for n in range(3)]
    arm = report_of(*files).arms["main"]
    assert (arm.requests, arm.unscorable_reasons) == (3, {"HTTP 500": 1})


def test_rashomons_arms_stay_apart():
    requests = [
        {"prompt_id": "p", "arm": arm, "sweep": sweep, "status": "ok", "text": arm}
        for arm in ("k1", "k8")
        for sweep in range(2)
    ]
    report = report_of(written("r.json", {"schema": "rashomon-run/1", "requests": requests}))
    assert (rates(report), report.headline.arm) == ({"arm=k8": 0, "arm=k1": 0}, "arm=k8")


def test_damage_gets_a_remedy(cli):
    Path("cut.eval").write_bytes((FILES / "inspect.eval").read_bytes()[:9000])
    with zipfile.ZipFile("sheet.xlsx", "w") as archive:
        archive.writestr("xl/workbook.xml", "")
    written("odd.json", {"eval": {}, "samples": [{"epoch": 1}]})
    assert "damaged archive" in cli("import", "cut.eval", code=2).err
    assert "Save the sheet as CSV" in cli("import", "sheet.xlsx", code=2).err
    assert "looks like an Inspect AI log" in cli("import", "odd.json", code=2).err


def test_inspect_logs_with_other_settings_are_not_pooled():
    def log(name, **config):
        whole = unzipped("inspect-log.json.gz")
        whole["eval"]["eval_id"] = name
        whole["plan"]["config"] |= config
        return written(f"{name}.json", whole)

    report = report_of(log("a", seed=1), log("b", seed=2), log("c", reasoning_effort="high"))
    assert {name: arm.n for name, arm in report.arms.items()} == {
        "reasoning_effort=unset": 8,
        "reasoning_effort=high": 4,
    }


@pytest.mark.parametrize("written_as", [float, str])
def test_a_status_is_read_however_its_number_is_written(written_as):
    def line(number, status):
        reply = {"status_code": written_as(status), "body": completion("oak", id=f"c{number}")}
        return {"custom_id": "q", "response": reply}

    good, bad = askagain.import_responses(written("b.jsonl", line(0, 200), line(1, 500))).responses
    assert (good.content, good.error, bad.error.status) == ("oak", None, 500)


@pytest.mark.parametrize(
    ("name", "rows", "key"),
    [("inspect.json", "samples", "epoch"), ("rashomon.json", "requests", "sweep")],
)
def test_a_tools_repeats_are_ordered_as_numbers_or_refused(cli, name, rows, key):
    log = json.loads((FILES / name).read_text())
    log[rows][0][key], log[rows][1][key] = "10", "9"
    run = askagain.import_responses(written("text.json", log))
    assert [response.content for response in run.responses] == ["elm", "oak"]
    for value in ("N/A", float("nan"), float("inf"), [1]):
        log[rows][0][key] = value
        assert "is not a whole number" in cli("import", written("odd.json", log), code=2).err
