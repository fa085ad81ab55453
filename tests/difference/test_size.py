"""The rule for sizes, on made-up gaps. test_recorded.py has real ones."""

import random

import pytest

from askagain.difference.size import Series, size_of


def answers(typical, prompts=6, tokens=24, seed=0, name="p"):
    chance = random.Random(seed)
    return [
        Series(
            f"{name}{number}",
            tuple((at, typical * chance.lognormvariate(0, 0.5)) for at in range(tokens)),
        )
        for number in range(prompts)
    ]


def with_gaps(series, changes):
    return Series(series.prompt, tuple((at, changes.get(at, gap)) for at, gap in series.gaps))


@pytest.mark.parametrize(
    ("typical", "kind"),
    [(1e-6, "rounding"), (0.055, "rounding"), (0.12, "unknown"), (0.22, "corruption")],
)
def test_the_typical_gap_decides(typical, kind):
    size = size_of(answers(typical))
    assert (size.kind, size.floor, size.places) == (kind, 0.07, 144)
    assert size.ci[0] <= typical * 1.1 and typical * 0.9 <= size.ci[1]


def test_too_few_places_are_no_evidence_however_often_they_repeat():
    repeats = [each for seed in range(50) for each in answers(0.01, 1, 3, seed)]
    size = size_of(repeats)
    assert (size.kind, size.why) == ("unknown", "only 3 tokens could be compared")
    assert size_of([Series("p", ())]) is None


def test_a_fault_that_begins_late_is_found_with_its_beginning():
    late = [with_gaps(each, dict.fromkeys(range(50, 64), 0.5)) for each in answers(0.05, 2, 64)]
    size = size_of(late)
    assert (size.kind, size.stretch.begins_at, size.stretch.gap) == ("corruption", 51, 0.5)
    assert size.gap < 0.1


def test_one_faulty_answer_among_many_is_found():
    size = size_of(answers(0.05, 30) + answers(0.4, 1, name="odd"))
    assert (size.kind, size.stretch.responses) == ("corruption", 1)


def test_one_wild_token_is_neither_rounding_nor_a_bug():
    first, *rest = answers(0.05)
    assert size_of([with_gaps(first, {7: 30.0}), *rest]).kind == "unknown"


def test_wild_stretches_on_every_path_are_no_bug():
    def path(seed):
        first, *rest = answers(0.05, seed=seed)
        return [with_gaps(first, dict.fromkeys(range(5, 10), 20.0)), *rest]

    assert size_of(path(0)).kind == "corruption"
    assert size_of(path(0), [path(1), path(2)]).kind == "unknown"


def test_the_floor_is_the_middle_of_the_other_paths():
    paths = [answers(0.1, seed=1), answers(0.11, seed=2), answers(0.5, seed=3)]
    size = size_of(answers(0.12), paths)
    assert (size.kind, size.is_floor_measured) == ("rounding", True)
    assert 0.1 < size.floor < 0.13


def test_a_high_floor_excuses_nothing():
    size = size_of(answers(0.25), [answers(0.25, seed=1), answers(0.25, seed=2)])
    assert size.kind == "unknown"
    assert "every path" in size.why


def test_answers_that_did_not_move_do_not_dilute_those_that_did():
    assert size_of(answers(0, 40) + answers(0.3, 4, name="moved")).gap > 0.25
