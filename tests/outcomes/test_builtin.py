import pytest
from hypothesis import given
from hypothesis import strategies as st

from askagain import InputError
from askagain.outcomes.builtin import builtin
from askagain.schema.response import Response, ToolCall


def outcome(name, content="", finish="stop", calls=()):
    calls = tuple(ToolCall(name=tool, arguments=arguments) for tool, arguments in calls)
    kind, value = builtin(name)(Response(content=content, finish_reason=finish, tool_calls=calls))
    return value if kind == "answered" else kind


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("So it costs $1,234.50.", "1234.5"),
        ("Answer: 1 234 567", "1234567"),
        (r"\boxed{1{,}000}", "1000"),
        (r"first 3, so \boxed{\frac{2}{4}} in 7 steps", "0.5"),
        (r"\boxed{-\dfrac{1}{3}}", "-1/3"),
        (r"\boxed{x = 12 \text{ cm}}", "12"),
        (r"\boxed{2\sqrt{3}}", r"2\sqrt{3}"),
        ("It is 2/6", "1/3"),
        ("about 2 1/2 hours", "2.5"),
        ("−0.0", "0"),
        ("x = −7", "-7"),
        ("1.5e3", "1500"),
        ("3 × 10^4", "30000"),
        ("pages 10-12", "12"),
        ("the area is 25 m^2", "25"),
        ("**Answer:** 42 apples (from 6 trees)", "42"),
        ("The answer is 6 * 7 = 42.", "42"),
        ("The answer is 5. Wait, no. Final answer: 6", "6"),
        ("Final Answer:\n\n17", "17"),
        ("working 3\n#### 18", "18"),
        ("no digits here", "no_answer"),
        ("**Final Answer:** After 5 years there are 1200 trees.", "1200"),
        ("Answer:\n1. Add the apples.\n2. The total is 42.", "42"),
        (r"\boxed{10^3}", "1000"),
        ("The answer is 2^{10}.", "1024"),
        (r"The answer is $3\sqrt{2}$.", "3sqrt2"),
        ("The answer is 3:15.", "3:15"),
        ("The answer is –5.", "-5"),
    ],
)
def test_number(text, expected):
    assert outcome("number", text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("First, 12 times 3 is 36, then", "no_answer"),
        ("Answer: 12", "no_answer"),
        ("Answer: 12\nTo check, 3", "12"),
        (r"\boxed{4} so", "4"),
    ],
)
def test_a_response_cut_off_mid_working_has_no_number(text, expected):
    assert outcome("number", text, "length") == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("B", "B"),
        (" (c). ", "C"),
        ("**D)** because of friction", "D"),
        ("(A) is wrong. So the answer is (B).", "B"),
        ("Answer: a", "A"),
        ("The answer is A because it fits", "A"),
        (r"\boxed{\text{C}}", "C"),
        ("A cat sat on the mat", "no_answer"),
        ("The answer is a matter of taste", "no_answer"),
        ("A) red\nB) green", "no_answer"),
    ],
)
def test_choice(text, expected):
    assert outcome("choice", text) == expected


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("json", '{"b": 1.0, "a": [1e2, -0.0, true]}', '{"a":[100,0,true],"b":1}'),
        ("json", 'Here:\n```json\n{"a": 1}\n```', '{"a":1}'),
        ("json", 'Sure: {"a": 1}. Done', '{"a":1}'),
        ("json", '{"a": {"b": 1}, "c": ', "unparsable"),
        ("json", "12345678901234567890123456789012", "12345678901234567890123456789012"),
        ("json", " ", "no_answer"),
        ("json", 'Result: [1, {"a": 1}]', '[1,{"a":1}]'),
        ("json", '[1, {"a": 1}, 7', "unparsable"),
        ("json:a[1].b", '{"a": [0, {"b": "x"}]}', '"x"'),
        ("json:$.a.0", '{"a": [null]}', "null"),
        ("json:/a", '{"b": 1}', "no_answer"),
        (r"regex:verdict: (\w+)", "verdict: yes", "yes"),
        (r"regex:\d+", "none", "no_answer"),
    ],
)
def test_json_and_regex(name, text, expected):
    assert outcome(name, text) == expected


def test_tool_calls_ignore_key_order_and_the_spelling_of_numbers():
    calls = [("f", '{"b": 2.50, "a": "1"}'), ("g", "")]
    assert outcome("tool_call", calls=calls) == 'f({"a":"1","b":2.5})'
    assert outcome("tool_calls", calls=calls) == 'f({"a":"1","b":2.5}); g({})'
    assert outcome("tool_call", "prose") == "no_call"
    assert outcome("tool_call", calls=[("f", '{"a":')]) == "unparsable"
    assert outcome("tool_call", finish="length", calls=[("f", "")]) == "unparsable"


@pytest.mark.parametrize("name", ["numbers", "regex:(", "regex:", "json:", "json:a[b"])
def test_a_bad_outcome_is_refused(name):
    with pytest.raises(InputError):
        builtin(name)


@given(
    st.lists(
        st.sampled_from(
            [*'0123456789-/.,e^{}[]" \n', "\\boxed{", "\\frac", "answer is ", "```", "1e999", "é"]
        )
    )
)
def test_any_text_has_an_outcome(pieces):
    for name in ("number", "choice", "json", "json:a"):
        assert isinstance(outcome(name, "".join(pieces)), str)
