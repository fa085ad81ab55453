from pathlib import Path

import pytest

import askagain
from tests.evaluations.test_rows import rates, rows

TASKS = "task,prompt_id,response\nmath,1,4\nmath,1,4\nlaw,1,guilty\nlaw,1,guilty\n"


@pytest.mark.parametrize("column", ["task", "provider", "solver", "top_p", "reasoning_effort"])
def test_a_column_that_names_a_condition_is_not_pooled(column):
    Path("r.csv").write_text(TASKS.replace("task", column))
    assert rates("r.csv") == {f"{column}=math": 0, f"{column}=law": 0}


def test_tasks_in_files_of_their_own_number_their_own_items():
    for task in ("math", "law"):
        Path(f"{task}.csv").write_text("Task,prompt_id,response\n" + f"{task},1,{task}\n" * 2)
    run = askagain.import_responses(["math.csv", "law.csv"])
    assert [prompt.id for prompt in run.prompts] == ["math/1", "law/1"]


@pytest.mark.parametrize("column", ["task", "dataset", "arm"])
def test_conditions_may_give_one_id_to_different_prompts(column):
    given = rows(*"aabb", prompt=["2+2?"] * 2 + ["Verdict?"] * 2, **{column: "xxyy"})
    assert rates(given, group_by=column) == {f"{column}=x": 0, f"{column}=y": 0}
    run = askagain.import_responses(given, group_by=column)
    assert [prompt.text for prompt in run.prompts] == ["2+2?", "Verdict?"]


def test_one_id_for_two_prompts_of_one_task_is_refused():
    with pytest.raises(askagain.InputError, match="has another prompt"):
        rates(rows(*"aabb", prompt="pqrr", task="xxyy"))


def test_an_error_that_names_no_task_stays_with_the_only_one():
    run = askagain.import_responses(rows("a", "a", None, task=["x", "x", None]))
    assert [each.prompt_id for each in run.responses] == ["q"] * 3


def test_a_temperature_is_a_number_and_a_model_a_name():
    assert rates(rows(*"aaa", temperature=["0,7", "0.70", "7E-01"])) == {"main": 0}
    assert rates(rows(*"aabb", model=["3.1"] * 2 + ["3.10"] * 2)) == {
        "model=3.1": 0,
        "model=3.10": 0,
    }


def test_accents_that_were_taken_apart_make_no_other_condition():
    assert rates(rows(*"aa", model=["caf\u00e9", "cafe\u0301"])) == {"main": 0}


def test_a_family_is_one_however_it_is_typed():
    given = rows(*"aabb", prompt_id="ppqq", family=["billing", "billing", "Billing", "billing."])
    assert {prompt.family for prompt in askagain.import_responses(given).prompts} == {"billing"}
