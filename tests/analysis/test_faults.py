"""An audit's warnings of corruption and leaks."""

import pytest

import askagain
from askagain.diagnosis import repro_script
from askagain.difference.divergence import repetition_in
from askagain.difference.judge import limits_for_a_script
from askagain.schema.response import Response
from askagain.simulator import Behaviour
from tests.support.clock import simulated
from tests.support.commands import codes
from tests.support.runs import make_run, steady, traced


@pytest.mark.parametrize(
    ("plant", "warned"),
    [("corruption", {"corruption"}), ("leak", {"leak"}), ("load", set()), ("zero_unset", set())],
)
def test_an_audit_warns_of_what_is_no_rounding(plant, warned):
    run, _ = simulated(
        Behaviour([plant], flip=0.2, chunks=1),
        lambda url: askagain.measure_async(url, ["Name a river.", "Name a tree."], n=12, k=4),
    )
    assert codes(askagain.analyse(run)) & {"corruption", "leak"} == warned


@pytest.mark.parametrize(
    ("usual", "odd", "is_corrupt"),
    [
        ("Paris is the capital.", "!" * 20, True),
        ("Paris is the capital.", "Paris " + "is is " * 10, True),
        ("ha " * 20, "ho " * 20, False),
        ("Paris is the capital.", "The capital is Paris.", False),
    ],
)
def test_a_collapse_counts_only_where_the_usual_answer_has_none(usual, odd, is_corrupt):
    run = make_run([[usual] * 3 + [odd], *steady(4)])
    # A model may fall into repeating words by itself, but not into symbols.
    assert ("corruption" in codes(askagain.analyse(run))) == odd.startswith("!")
    run.arms[0].k = 8
    assert ("corruption" in codes(askagain.analyse(run))) == is_corrupt


@pytest.mark.parametrize(("rounding", "is_corrupt"), [(0.02, True), (0.2, False)])
def test_a_margin_is_weighed_against_the_rounding_of_the_idle_server(rounding, is_corrupt):
    forking = [traced("a", " b")] * 3 + [traced("a", " c")]
    words = [f" w{number}" for number in range(12)]
    run = make_run([forking, [traced(*words)] * 4], sealed=False)
    run.arms[0].k = 8
    run.arms.append(run.arms[0].model_copy(update={"name": "control", "role": "control", "k": 1}))
    where = {"arm": "control", "prompt_id": run.prompts[1].id}
    run.responses += [
        Response(**where, repeat=repeat, **traced(*words, logprob=-0.5 - repeat * rounding))
        for repeat in (0, 1)
    ]
    assert ("corruption" in codes(askagain.analyse(run))) == is_corrupt


@pytest.mark.parametrize(
    ("text", "repetition"),
    [
        ("!!!", "collapse"),
        ("Wow!!!", None),
        ("It " + "is " * 9 + "so.", "collapse"),
        ("It " + "is " * 7 + "so.", None),
        ("Total\n" + "-" * 40, "loop"),
        ("The river is long. " * 5 + "The riv", "loop"),
        ("The river is long. " * 3 + "The riv", None),
        ("a" * 500 + " ".join(map(str, range(100))), None),
    ],
)
def test_only_repetition_at_the_end_counts_and_repro_py_agrees(text, repetition, monkeypatch):
    monkeypatch.setitem(repro_script.PLAN, "limits", limits_for_a_script())
    assert repetition_in(text) == repetition
    assert repro_script.repetition_in(text) == repetition
