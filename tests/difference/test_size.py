"""The rule for sizes, on made-up gaps. test_recorded.py has real ones."""

import random
from dataclasses import replace

import pytest

from askagain.difference.floor import Floor
from askagain.difference.gaps import Series
from askagain.difference.positions import TokenPosition
from askagain.difference.size import size_of
from askagain.difference.size_words import in_brief, in_full

DENSE, MIXTURE = 0.04, 0.2
BOTH_SIZES = pytest.mark.parametrize("own", [DENSE, MIXTURE], ids=["dense", "mixture"])


def answers(typical, prompts=6, tokens=24, seed=0, name="p"):
    chance = random.Random(seed)
    return [
        Series(
            f"{name}{number}",
            tuple((at, typical * chance.lognormvariate(0, 0.5)) for at in range(tokens)),
        )
        for number in range(prompts)
    ]


def vectors(typical, seed=0):
    chance = random.Random(seed)
    moves = (((0, typical * chance.uniform(0.8, 1.2)),) for _ in range(12))
    return [Series(f"p{number}", gaps, unit="distance") for number, gaps in enumerate(moves)]


def floor_of(*gaps, made=answers, **how):
    names = zip(("load", "cache", "generation"), gaps, strict=False)
    return Floor.of({name: made(gap, seed=len(name)) for name, gap in names}, **how)


def with_gaps(series, changes):
    return Series(series.prompt, tuple((at, changes.get(at, gap)) for at, gap in series.gaps))


@BOTH_SIZES
@pytest.mark.parametrize(
    ("times", "kind"),
    [(1e-5, "rounding"), (0.6, "rounding"), (1.3, "rounding"), (2, "unknown"), (2.5, "corruption")],
)
def test_the_ratio_to_the_servers_own_rounding_decides(own, times, kind):
    size = size_of(answers(times * own), floor_of(own, own))
    assert (size.kind, size.places) == (kind, 144)
    assert size.ratio == pytest.approx(times, rel=0.15)


@pytest.mark.parametrize(
    ("typical", "kind"),
    [(0.055, "rounding"), (0.12, "unknown"), (0.25, "unknown"), (0.7, "corruption")],
)
def test_with_no_floor_only_a_small_or_a_huge_gap_is_judged(typical, kind):
    size = size_of(answers(typical), floor_of(0, 0))
    assert (size.kind, size.floor, size.ratio) == (kind, None, None)
    assert "rounding could not be measured" in in_full(size)
    assert "times" not in in_brief(size)


def test_the_ratios_interval_includes_the_floors_own_error():
    few = Floor.of({name: answers(MIXTURE, 4, 3, len(name)) for name in ("load", "cache")})
    rough, precise = (size_of(answers(MIXTURE), f) for f in (few, floor_of(MIXTURE, MIXTURE)))
    assert rough.ci == precise.ci
    assert rough.ratio_ci[1] / rough.ratio_ci[0] > 1.2 * precise.ratio_ci[1] / precise.ratio_ci[0]


def test_two_paths_that_agree_outweigh_a_broken_one():
    size = size_of(answers(0.2), floor_of(0.05, 0.3, 0.05))
    assert size.kind == "corruption"
    assert {path.name for path in size.paths} == {"load", "generation"}


def test_two_paths_that_agree_outweigh_a_slight_one():
    assert size_of(answers(MIXTURE), floor_of(MIXTURE, 0.02, MIXTURE)).kind == "rounding"


@pytest.mark.parametrize("slight", [1e-6, 0.02, 0.04])
def test_one_path_alone_accuses_no_mixture_of_experts(slight):
    assert size_of(answers(MIXTURE), floor_of(slight)).kind == "unknown"


def test_one_path_alone_still_shows_what_no_sound_server_does():
    assert size_of(answers(0.4), floor_of(DENSE)).kind == "corruption"


def test_one_high_path_excuses_another_path_and_no_other_server():
    assert size_of(answers(MIXTURE), floor_of(MIXTURE, is_for_a_path=True)).kind == "rounding"
    size = size_of(answers(MIXTURE), floor_of(MIXTURE))
    assert (size.kind, "only under load" in size.why) == ("unknown", True)


def test_paths_that_disagree_decide_nothing_between_them():
    size = size_of(answers(0.25), floor_of(0.05, 0.25, is_for_a_path=True))
    assert (size.kind, "in doubt" in size.why) == ("unknown", True)


def test_a_fault_on_two_paths_does_not_outvote_a_dense_models_rounding():
    assert size_of(answers(0.25), floor_of(0.21, 0.034, 0.21)).kind == "unknown"


@pytest.mark.parametrize(("load", "kind"), [(0, "unknown"), (DENSE, "unknown"), (0.2, "rounding")])
def test_a_rereading_through_the_cache_is_no_second_opinion_on_it(load, kind):
    by_steps = [replace(each, uses_the_cache=True) for each in answers(0.2, seed=1)]
    cache = answers(0.2, seed=2)
    floor = Floor.of({"load": answers(load), "cache": cache, "generation": by_steps})
    assert size_of(cache, floor.without("cache")).kind == kind
    assert size_of(answers(0.25), floor).kind == kind


def test_a_rereading_in_one_prefill_is_preferred_to_one_through_the_cache():
    by_steps = [replace(each, uses_the_cache=True) for each in answers(0.075, name="steps")]
    floor = Floor.of({"load": answers(DENSE), "generation": answers(DENSE, seed=1) + by_steps})
    assert floor.limits().floor == pytest.approx(DENSE, rel=0.1)


def test_one_high_path_is_not_the_floor_of_a_path_that_moves_far_less():
    size = size_of(answers(DENSE), floor_of(0.25, is_for_a_path=True))
    assert (size.kind, size.floor) == ("rounding", None)


def test_a_broken_path_is_never_printed_as_rounding():
    size = size_of(answers(3.9), floor_of(3.9, 3.9, is_for_a_path=True))
    assert (size.kind, size.floor) == ("corruption", None)


def test_a_fault_that_strikes_now_and_then_on_every_path_is_no_floor():
    def struck(typical, seed):
        return answers(0, 30, name="sound") + answers(typical, seed=seed)

    assert size_of(answers(0.4), floor_of(0.4, 0.4, made=struck)).kind != "rounding"


def test_a_floor_over_any_that_was_seen_is_no_bug_and_is_set_beside_those():
    size = size_of(answers(0.4), floor_of(0.4, 0.4))
    assert size.kind == "rounding"
    assert "more than large mixtures of experts" in in_full(size)


def test_a_tiny_floor_is_raised_and_is_printed_as_it_was_measured():
    floor = floor_of(1e-5, 1e-5)
    assert size_of(answers(0.03), floor).kind == "rounding"
    size = size_of(answers(0.15), floor)
    assert (size.kind, size.floor) == ("corruption", 0.035)
    assert "rounds by 1e-05 nats" in in_full(size)


def test_a_tiny_jitter_of_idle_answers_is_on_every_path_and_so_is_no_floor():
    floor = Floor.of({name: answers(1e-5) for name in ("repeat", "cache", "generation")})
    assert size_of(answers(MIXTURE), floor).kind == "unknown"


def test_two_logprobs_are_held_against_a_floor_from_five_on_their_own_scale():
    narrow = [replace(each, is_narrow=True) for each in answers(0.6 * MIXTURE)]
    assert size_of(narrow, floor_of(MIXTURE, MIXTURE)).ratio == pytest.approx(1, rel=0.15)


def test_too_few_places_are_no_evidence_however_often_they_repeat():
    repeats = [each for seed in range(50) for each in answers(0.01, 1, 3, seed)]
    size = size_of(repeats)
    assert (size.kind, size.why) == ("unknown", "only 3 tokens could be compared")
    assert size_of([Series("p", ())]) is None


@BOTH_SIZES
def test_a_fault_that_begins_late_is_found_with_its_beginning(own):
    late = [with_gaps(each, dict.fromkeys(range(50, 64), 10 * own)) for each in answers(own, 2, 64)]
    size = size_of(late, floor_of(own, own))
    assert (size.kind, size.stretch.begins_at) == ("corruption", 51)
    assert size.stretch.gap == pytest.approx(10 * own)
    assert size.ratio < 2


@BOTH_SIZES
def test_one_faulty_answer_among_many_is_found(own):
    size = size_of(answers(own, 30) + answers(6 * own, 1, name="odd"), floor_of(own, own))
    assert (size.kind, size.stretch.responses) == ("corruption", 1)


@BOTH_SIZES
@pytest.mark.parametrize(("times", "kind"), [(15, "rounding"), (150, "unknown")])
def test_one_wild_token_is_never_a_bug(own, times, kind):
    first, *rest = answers(own)
    assert size_of([with_gaps(first, {7: times * own}), *rest], floor_of(own, own)).kind == kind


@pytest.mark.parametrize(("wild", "kind"), [(0.25, "rounding"), (20.0, "unknown")])
def test_wild_stretches_on_every_path_are_no_bug(wild, kind):
    def path(typical, seed=0):
        first, *rest = answers(typical, 12, seed=seed)
        return [with_gaps(first, dict.fromkeys(range(5, 13), wild)), *rest]

    assert size_of(path(DENSE), floor_of(DENSE, DENSE)).kind == "corruption"
    assert size_of(path(DENSE), floor_of(DENSE, DENSE, made=path)).kind == kind


def test_answers_that_did_not_move_do_not_dilute_those_that_did():
    assert size_of(answers(0, 40) + answers(0.3, 4, name="moved")).gap > 0.25


def test_very_unlikely_tokens_are_left_out():
    position = TokenPosition(0, {"a": -0.1, "b": -3, "c": -12}, {"a": -0.1, "b": -3.2, "c": -15})
    assert position.gap == pytest.approx(0.1)
    assert not TokenPosition(0, {"a": 0, "b": -12}, {"a": 0, "b": -15}).is_measurable
    assert TokenPosition(0, {"a": 0, "b": -12}, {"a": -0.5, "b": -1}).gap == pytest.approx(5.75)


@pytest.mark.parametrize(
    ("own", "moved", "kind"),
    [
        (0.002, 0.002, "rounding"),
        (0.002, 0.04, "corruption"),
        (0.05, 0.07, "rounding"),
        (0.05, 0.2, "corruption"),
        (0, 0.02, "rounding"),
        (0, 0.07, "unknown"),
        (0, 0.2, "corruption"),
    ],
)
def test_vectors_are_judged_by_their_own_floor_too(own, moved, kind):
    assert size_of(vectors(moved), floor_of(own, own, made=vectors)).kind == kind
