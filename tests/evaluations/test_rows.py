import json

import pandas
import pytest

import askagain
from tests.support.runs import ERROR, make_run
from tests.support.scripted import completion


def rates(rows, **how):
    report = askagain.analyse(askagain.import_responses(rows, **how))
    return {name: arm.levels["text"].rate for name, arm in report.arms.items()}


def rows(*responses, **columns):
    return [
        {"prompt_id": "q", "response": response}
        | {name: each[at] for name, each in columns.items()}
        for at, response in enumerate(responses)
    ]


def test_a_temperature_splits_however_it_is_spelled():
    given = rows(*"aabb", Temperature=[0, "0.0", 0.7, "0.70"])
    assert rates(given) == {"temperature=0": 0, "temperature=0.7": 0}


def test_a_seed_splits_only_when_it_is_named():
    given = rows(*"aabb", seed=[1, 1, 2, 2])
    assert rates(given) == {"main": pytest.approx(2 / 3)}
    assert rates(given, group_by="seed") == {"seed=1": 0, "seed=2": 0}
    with pytest.raises(askagain.InputError, match="has no sed"):
        rates(given, group_by="sed")


def message(number):
    content = [{"type": "text", "text": "fine"}]
    return {
        "id": f"m{number}",
        "type": "message",
        "role": "assistant",
        "content": content,
        "stop_reason": "end_turn",
    }


def calling(number):
    call = {"id": f"call_{number}", "function": {"name": "pay", "arguments": "{}"}}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


@pytest.mark.parametrize(
    "envelope",
    [
        lambda n: completion(id=f"c{n}"),
        lambda n: json.dumps(completion(id=f"c{n}")),
        message,
        calling,
    ],
    ids=["chat", "chat as text", "messages", "a message"],
)
def test_envelopes_are_never_compared(envelope):
    assert rates(rows(envelope(1), envelope(2))) == {"main": 0}


def test_an_answer_that_is_json_stays_whole():
    quizzes = [json.dumps({"id": n, "choices": [{"text": "A"}]}) for n in range(2)]
    assert rates(rows(*quizzes)) == {"main": 1}


def test_a_printed_envelope_is_refused():
    with pytest.raises(askagain.InputError, match="as Python prints it"):
        rates(rows("ChatCompletion(id='a', choices=[])", "ChatCompletion(id='b', choices=[])"))


def test_a_grade_column_that_is_something_else_gives_no_score():
    report = askagain.analyse(askagain.import_responses(rows("a", "a", grade=["B", "C"])))
    assert (report.score, report.headline.level) == (None, "text")


def test_a_run_goes_to_pandas_and_back():
    run = make_run([[*"ab" * 15, ERROR], list("cc")])
    frame = pandas.DataFrame(run.rows())
    before, after = (askagain.analyse(r) for r in (run, askagain.import_responses(frame)))
    assert list(frame.groupby("prompt_id")["response"].nunique()) == [2, 1]
    assert (after.lead.rate, after.arms["main"].unscorable) == (before.lead.rate, 1)


def test_a_report_shows_itself_in_a_notebook():
    html = askagain.analyse(make_run([["<b>a", "<b>b"]]))._repr_html_()
    assert html.startswith("<iframe") and "Answers vary" in html and "<b>" not in html


def test_conditions_are_matched_by_name_and_gated_one_at_a_time():
    given = rows(*"aabc", model="xxyy")
    a, b = (askagain.import_responses(each) for each in (given, given[::-1]))
    comparison = askagain.compare(a, b).comparison
    assert (comparison.arm_a, comparison.arm_b) == ("model=x", "model=x")
    with pytest.raises(askagain.InputError, match="Say which to compare"):
        askagain.compare(a, askagain.import_responses(rows("a", "a")))
    with pytest.raises(askagain.InputError, match="model=x, model=y"):
        askagain.check(a, max_rate=0)
    assert askagain.check(a, max_rate=0, arm="model=y").status == "fail"


@pytest.mark.parametrize(
    "envelope",
    [
        lambda n: calling(n)["tool_calls"],
        lambda n: {"type": "ai", "id": n, "content": "fine", "response_metadata": {}},
        lambda n: {
            "responseId": n,
            "candidates": [{"content": {"role": "model", "parts": [{"text": "a"}]}}],
        },
    ],
    ids=["tool calls", "LangChain", "Gemini"],
)
def test_other_libraries_envelopes_are_not_compared_either(envelope):
    assert rates(rows(envelope(1), envelope(2))) == {"main": 0}


def test_a_value_with_fields_of_its_own_is_no_envelope():
    values = [{"role": "assistant", "content": "x", "action": each} for each in ("refund", "deny")]
    assert rates(rows(*values)) == {"main": 1}


def test_a_score_that_is_withheld_says_why():
    report = askagain.analyse(askagain.import_responses(rows(*"aaa", grade=[1, 0, None])))
    assert report.score is None and "only 2 of 3 responses" in report.notes[0]
