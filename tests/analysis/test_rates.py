import itertools

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy import stats

import askagain
from askagain.schema.response import Exchange
from tests.support.commands import codes
from tests.support.runs import ERROR, make_run, steady, traced

CAPPED = {"content": "a", "finish_reason": "length"}


def lead(*arguments, **options):
    return askagain.analyse(make_run(*arguments, **options)).lead


def mean_over_pairs(prompts, differ):
    return np.mean(
        [np.mean([differ(a, b) for a, b in itertools.combinations(p, 2)]) for p in prompts]
    )


@settings(max_examples=30)
@given(
    st.lists(
        st.lists(
            st.sampled_from(["", "a", "a ", "A", "a" * 16, "a" * 17, "a" * 70 + "b", "a" * 71]),
            min_size=2,
            max_size=6,
        ),
        min_size=1,
        max_size=6,
    )
)
def test_the_rate_and_the_curve_match_a_loop_over_pairs(prompts):
    assume(any(map(any, prompts)))
    level = lead(prompts)
    assert level.rate == pytest.approx(mean_over_pairs(prompts, str.__ne__))
    assert level.prompts_disagreeing == sum(len(set(prompt)) > 1 for prompt in prompts)
    assert level.ci[0] <= level.rate <= level.ci[1]
    for position, share in level.curve.points:
        assert share == pytest.approx(
            mean_over_pairs(prompts, lambda a, b, p=position: a[:p] != b[:p])
        )


def test_a_zero_has_its_bounds():
    level = lead(steady(40, 8), families=[f"f{number // 2}" for number in range(40)])
    assert (round(level.upper_bound.prompt, 3), round(level.upper_bound.family, 3)) == (
        0.088,
        0.168,
    )
    assert level.ci == (0, level.upper_bound.family)
    assert level.ci_fixed[1] == pytest.approx(stats.beta.ppf(0.975, 1, 160))
    assert level.shown == (0, level.upper_bound.family)


def test_under_five_families_the_interval_is_for_these_prompts_only():
    report = askagain.analyse(make_run([list("aab"), list("ccc")]))
    assert report.lead.these_prompts_only and report.lead.ci == report.lead.ci_fixed
    assert "few_prompts" in codes(report)


def test_an_error_is_neither_an_agreement_nor_a_disagreement():
    level = lead([["a", "b", ERROR, ERROR], ["c", ERROR, ERROR, ERROR], *steady(23)])
    assert (level.prompts, level.rate) == (24, 1 / 24)
    withheld = lead([["a", "b", ERROR, ERROR], ["c", ERROR, ERROR, ERROR], *steady(22)])
    assert (withheld.rate, withheld.ci, withheld.r_at_n, withheld.per_prompt) == (
        None,
        None,
        None,
        [],
    )


def test_censored_pairs_count_as_agreeing_and_are_told_apart():
    report = askagain.analyse(make_run([[CAPPED, CAPPED, CAPPED, "b"], [CAPPED] * 4]))
    assert (report.lead.censored_pairs, report.lead.rate, report.lead.rate_uncensored) == (
        9,
        0.25,
        1,
    )
    assert "mostly_censored" in codes(report)


def test_each_level_sees_its_own_differences():
    def response(arguments, reasoning, logprob):
        return traced(
            "x",
            logprob=logprob,
            reasoning=reasoning,
            tool_calls=[{"name": "f", "arguments": arguments}],
        )

    responses = [
        response("{}", "a", -1),
        response("{}", "b", -2),
        response("{ }", "a", -3),
        response("{}", "b", -4),
    ]
    levels = askagain.analyse(make_run([responses]), outcome="tool_call").arms["main"].levels
    assert {name: level.rate for name, level in levels.items()} == {
        "outcome": 0,
        "text": 3 / 6,
        "reasoning": 4 / 6,
        "logprobs": 1,
    }


def test_positions_are_in_tokens_only_when_no_token_is_missing():
    whole = [traced(*["word "] * 20, "a"), traced(*["word "] * 20, "b")]
    curve = lead([whole]).curve
    assert (curve.unit, curve.points[:2]) == ("tokens", [(16, 0), (21, 1)])
    curve = lead([[whole[0], whole[1] | {"completion_tokens": 30}]]).curve
    assert (curve.unit, curve.points[1:3]) == ("characters", [(64, 0), (101, 1)])


def test_outcomes_that_are_mostly_missing_give_way_to_the_text():
    cut = {"content": "first 1, then", "finish_reason": "length"}
    report = askagain.analyse(
        make_run([["Answer: 4", "Answer: 4", "It is 5", cut]]), outcome="number"
    )
    assert (report.headline.level, report.lead.rate, report.lead.cap_only.rate) == (
        "outcome",
        5 / 6,
        3 / 6,
    )
    report = askagain.analyse(make_run([["hm", "ha", "ho", "4"]]), outcome="number")
    assert report.headline.level == "text" and "no_outcome" in codes(report)


def test_cold_first_responses_do_not_pass_for_load():
    main = [[f"cold {p}", *[f"warm {p}"] * 3] for p in range(10)]
    report = askagain.analyse(make_run(main, [[f"warm {p}"] * 2 for p in range(10)]))
    (contrast,) = report.contrasts
    assert (report.lead.rate, report.lead.rate_without_first) == (0.5, 0)
    assert (contrast.cross_rate, contrast.p_value) == (0, 1)
    assert "first_response_differs" in codes(report)


def test_arms_that_agree_with_themselves_can_differ_from_each_other():
    (contrast,) = askagain.analyse(make_run(steady(10), [["other"] * 2] * 10)).contrasts
    assert (contrast.cross_rate, contrast.changed, contrast.noisier) == (1, "found", "not_seen")
    assert contrast.rate_difference.ci[0] < 0 < contrast.rate_difference.ci[1]


@pytest.mark.parametrize(
    ("fields", "is_replay"),
    [
        (lambda p, r: {"id": f"id{p}", "created": 5}, True),
        (lambda p, r: {"id": f"id{p}", "created": 5 + r}, False),
        (lambda p, r: {"id": "constant", "created": 5}, False),
        (lambda p, r: {"id": "constant", "created": 5 + p}, False),
        (lambda p, r: {"completion_tokens": 0 if r else 3}, True),
        (lambda p, r: {"cache_hit": r > 0}, True),
    ],
)
def test_replays_are_told_from_chance(fields, is_replay):
    run = make_run([[{"content": str(p)} | fields(p, r) for r in range(4)] for p in range(3)])
    assert ("replayed" in codes(askagain.analyse(run))) == is_replay


def test_backends_get_their_own_rates():
    report = askagain.analyse(make_run([[{"content": name, "provider": name} for name in "abab"]]))
    assert [(b.backend, b.text.rate) for b in report.arms["main"].backends] == [("a", 0), ("b", 0)]
    assert report.lead.rate == 4 / 6 and "backends" in codes(report)


def test_empty_responses_name_the_reasoning_that_used_the_cap():
    (warning, *_) = askagain.analyse(
        make_run([[{"reasoning": "hm", "finish_reason": "length"}] * 3])
    ).warnings
    assert warning.code == "empty_responses" and "reasoning used up" in warning.evidence


def test_one_answer_to_everything_needs_no_flag():
    assert "same_answer_everywhere" in codes(
        askagain.analyse(make_run([["I cannot help."] * 2] * 5))
    )
    assert codes(askagain.analyse(make_run(steady(5)))) == set()
    constant = askagain.analyse(make_run(steady(5)), outcome="regex:answer")
    assert "same_answer_everywhere" in codes(constant)


def timed(spans, k, **fields):
    """One prompt for each (start, first token, end)."""
    run = make_run(
        [
            [
                {"content": str(span), "start": span[0], "first_token": span[1], "end": span[2]}
                | fields
            ]
            for span in spans
        ]
    )
    run.arms[0].k = k
    return run


def test_in_flight_is_a_time_weighted_mean_with_filler_and_without_breaks_or_lag():
    run = timed([(0, 1, 4), (2, 3, 4), (100, 101, 104)], 4, completion_tokens=8)
    run.responses[2].part = 1
    run.filler = [
        Exchange(arm="main", start=-2, end=2),
        Exchange(arm="main", part=1, start=100, end=110),
    ]
    arm = askagain.analyse(run).arms["main"]
    assert (arm.in_flight_mean, arm.generating_mean, arm.tokens_per_second) == pytest.approx(
        (16 / 8, 7 / 8, 3)
    )
    report = askagain.analyse(timed([(0, 1, 4)] * 4, 4, lag=2))
    assert report.arms["main"].in_flight_mean == pytest.approx(2)
    assert {"client_bottleneck", "low_concurrency"} <= codes(report)


def test_a_queue_is_told_from_a_slow_first_token():
    one_slot = [(max(turn - 7, 0), turn + 0.6, turn + 1) for turn in range(80)]
    ends = np.cumsum(np.random.RandomState(0).uniform(0.5, 1.5, (8, 40)), axis=1)
    slow_start = [(a, b - 0.1, b) for slot in ends for a, b in itertools.pairwise(slot)]
    assert "queued" in codes(askagain.analyse(timed(one_slot, 8)))
    assert "queued" not in codes(askagain.analyse(timed(slow_start, 8)))


def test_the_clients_own_turn_taking_is_not_a_queue():
    brief = [(max(t - 7, 0) / 500, (t + 0.6) / 500, (t + 1) / 500) for t in range(80)]
    assert "queued" not in codes(askagain.analyse(timed(brief, 8)))
