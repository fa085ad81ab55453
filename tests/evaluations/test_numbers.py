from pathlib import Path

import pytest

import askagain
from tests.evaluations.test_rows import rows


def outcomes(*given, **columns):
    run = askagain.import_responses(rows(*given, outcome=given, **columns))
    return [response.outcome for response in run.responses]


def test_grades_with_a_decimal_comma_give_a_score():
    Path("r.csv").write_text("prompt_id;response;grade\nq1;a;1,0\nq1;b;0,5\nq2;c;1,0\nq2;c;1,0\n")
    assert askagain.analyse(askagain.import_responses("r.csv")).score.mean == 0.875


@pytest.mark.parametrize("grade", ["0,500", "5,00E-01", "50%", "50,0 %", ",5"])
def test_a_grade_is_read_however_it_is_written(grade):
    run = askagain.import_responses(rows("a", "a", grade=[grade, "1,000"]))
    assert [response.grade for response in run.responses] == [0.5, 1]


@pytest.mark.parametrize(
    "spellings",
    [
        ["3", "3,0", "3E+00", "3.00", "+3", "3,00E+00"],
        ["-1200.5", "−1200.50", "-1,200.5", "-1.200,5", "-1 200,5", "-1'200.5"],
        ["1000000", "1,000,000", "1.000.000", "1e6"],
        ["0.125", "0,125", ".125"],
        ["0", "-0.0", "0,0"],
    ],
    ids=lambda spellings: spellings[0],
)
def test_a_number_is_one_outcome_however_it_is_written(spellings):
    assert set(outcomes(*spellings)) == {spellings[0]}


def test_outcomes_that_only_resemble_one_number_stay_apart():
    given = ["7", "007", "1,2,3", "1.2.3", "1, 2", "3,", "1,000", "9" * 40, "9" * 39 + "8"]
    assert outcomes(*given) == given


@pytest.mark.parametrize("other", ["1000", "1"])
def test_an_outcome_that_may_be_two_numbers_is_refused_where_that_matters(other):
    with pytest.raises(askagain.InputError, match="Row 1: the outcome 1,000 may be 1 or 1000"):
        outcomes("1,000", other)


def test_among_decimal_commas_a_point_marks_thousands():
    assert outcomes("25.000", "25", grade=["0,5", "1"]) == ["25000", "25"]
    assert outcomes("25.000", "25", grade=["0.5", "1"]) == ["25", "25"]


def test_a_repeat_and_an_error_may_have_a_decimal_comma():
    run = askagain.import_responses(rows("b", "a", repeat=["2,0", "1,0"], error=["0,0"] * 2))
    assert [response.content for response in run.responses] == ["a", "b"]


def test_among_decimal_points_a_comma_marks_thousands():
    assert outcomes("25,000", "25000", "0.5") == ["25000", "25000", "0.5"]


def test_an_id_that_pandas_wrote_as_a_float_is_the_same_id():
    Path("r.csv").write_text("prompt_id,response\n1,a\n1.0,a\n1.1,b\n1.10,c\n")
    run = askagain.import_responses("r.csv")
    assert [prompt.id for prompt in run.prompts] == ["1", "1.1", "1.10"]
