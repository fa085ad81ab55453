"""Two scores, of single runs or of several."""

import json
import random
from pathlib import Path
from statistics import fmean

import pytest
from scipy import stats

import askagain
from askagain.evaluations.scores import score_difference
from tests.support.commands import rows_taken
from tests.support.evaluations import chances_of, graded, results
from tests.support.summaries import verdict_of


def table(name, failing, items=100, header="prompt_id,grade"):
    Path(name).write_text("\n".join([header, *(f"q{n},{n not in failing}" for n in range(items))]))
    return name


def test_single_runs_give_their_flips_and_the_paired_test(cli):
    before, after = table("a.csv", range(19)), table("b.csv", range(1, 23))
    out = cli("compare", before, after).out
    score = askagain.compare(before, after).comparison.score
    assert (score.a, score.b, score.lost, score.gained) == (0.81, 0.78, 4, 1)
    assert score.p_value == pytest.approx(stats.binomtest(1, 5).pvalue)
    assert [each.id for each in score.flips] == ["q19", "q20", "q21", "q22", "q0"]
    for said in ("pass → fail", "One run a side cannot", "not the same as no diff", "runs a side"):
        assert said in " ".join(out.split())
    assert "server" not in out
    assert rows_taken(out) <= 24


def test_many_flips_one_way_are_beyond_the_noise():
    score = askagain.compare(table("a.csv", ()), table("b.csv", range(9))).comparison.score
    assert (score.beyond_noise, score.runs_needed) == (True, None)


def test_a_single_run_is_compared_with_a_log_of_several(cli):
    log = Path(__file__).with_name("files") / "inspect.eval"
    rows = [row for row in askagain.import_responses(log).rows() if row["repeat"] == 1]
    Path("one.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert askagain.compare(log, "one.jsonl").comparison.score.is_single


def test_compare_takes_other_column_names(cli):
    files = [table(name, [n], header="id,ok") for n, name in enumerate(["a.csv", "b.csv"])]
    assert "99.0%" in cli("compare", *files, "--prompt-id-column", "id", "--grade-column", "ok").out


def test_one_run_alone_is_pointed_to_compare(cli):
    assert "askagain compare" in " ".join(cli("import", table("a.csv", ()), code=2).err.split())


def test_pass_k_is_without_bias():
    grades = {"a": [1, 1, 1, 0], "b": [1, 1, 1, 1], "c": [1, 0, 0, 1]}
    rows = [{"prompt_id": name, "grade": each} for name in grades for each in grades[name]]
    score = askagain.analyse(askagain.import_responses(rows)).score
    expected = [0.75, (1 / 2 + 1 + 1 / 6) / 3, (1 / 4 + 1) / 3, 1 / 3]
    assert [each.rate for each in score.pass_k] == pytest.approx(expected)


@pytest.mark.parametrize("as_text", [False, True])
def test_the_response_column_may_be_a_path(as_text):
    outputs = [{"turns": [{"text": "Yes"}], "ms": number} for number in range(3)]
    rows = [{"prompt_id": "a", "out": json.dumps(each) if as_text else each} for each in outputs]
    run = askagain.import_responses(rows, columns={"response": "out.turns[0].text"})
    assert [each.text for each in run.responses] == ["Yes"] * 3


def test_several_conditions_have_totals():
    grades = {"x": [1, 1], "y": [1, 0]}
    rows = [{"prompt_id": "a", "task": task, "grade": g} for task in grades for g in grades[task]]
    said = verdict_of(askagain.analyse(askagain.import_responses(rows)))
    assert "Over all 2 conditions the score is 75.0%: 1 of 2 items always pass, and 1 flake" in said


def test_runs_that_move_together_are_seldom_called_different():
    chance = random.Random(3)
    chances, shared = chances_of(40, chance), {f"p{n}": f"p{n}" for n in range(40)}
    pairs = ([results(graded(chances, chance, together=0.2)) for _ in "ab"] for _ in range(200))
    assert fmean(score_difference(a, b, shared).beyond_noise for a, b in pairs) <= 0.075


@pytest.mark.parametrize("row", ["q9,pass.", "Total,6.5"])
def test_a_table_of_grades_names_the_line_that_holds_none(cli, row):
    Path("a.csv").write_text("prompt_id,grade\nq1,pass\nq2,fail\n")
    Path("b.csv").write_text(f"prompt_id,grade\nq1,pass\nq2,fail\n{row}\n")
    assert "b.csv, line 4: the grade" in cli("compare", "a.csv", "b.csv", code=2).err


def written(name, header, rows):
    Path(name).write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    return name


def test_large_falls_outweigh_as_many_slight_rises():
    a = written("a.csv", "prompt_id,grade", [(item, 0.9) for item in range(40)])
    b = written("b.csv", "prompt_id,grade", [(i, 0.2 if i % 2 else 0.91) for i in range(40)])
    assert askagain.compare(a, b).comparison.score.beyond_noise


def test_a_difference_within_the_noise_is_within_its_interval():
    a = written("a.csv", "prompt_id,grade", [(item, 1) for item in range(100)])
    b = written("b.csv", "prompt_id,grade", [(item, int(item >= 5)) for item in range(100)])
    score = askagain.compare(a, b).comparison.score
    assert (score.beyond_noise, score.ci[1]) == (False, 0)


def test_several_conditions_are_each_compared_and_totalled(cli):
    items = [(item, task) for item in range(30) for task in "xy"]
    a = written("a.csv", "prompt_id,task,grade", [(*each, 1) for each in items])
    b = written("b.csv", "prompt_id,task,grade", [(i, t, int(t == "x")) for i, t in items])
    out = cli("compare", a, b).out
    report = askagain.compare(a, b)
    assert "Over all 2 conditions, B scores 50.0% and A 100%" in verdict_of(report)
    assert [each.b for each in report.comparison.scores.values()] == [1, 0]
    assert rows_taken(out) <= 24
    assert askagain.compare(a, b, arm="task=x").comparison.score.b == 1
