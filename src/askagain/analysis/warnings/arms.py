"""Checks that an arm's answers mean what its rate suggests, and that its condition held.

An arm is one condition under which the prompts were sent. Each check returns the evidence and a
remedy, or None if it finds nothing. `registry.py` turns these into warnings.
"""

from collections import Counter

from askagain.analysis import blind_spots
from askagain.analysis.arm_results import ArmResults
from askagain.analysis.backends import replay_evidence
from askagain.analysis.blind_spots import Observed
from askagain.analysis.drift import first_responses
from askagain.analysis.health.messages import is_spent_on_reasoning
from askagain.analysis.rates import MIN_FAMILIES
from askagain.analysis.warnings import Seen
from askagain.dialects import DIALECTS, dialect_named
from askagain.engines.catalogue import advice_to_its_user
from askagain.schema.base import canonical
from askagain.schema.formatting import counted, listed, percent
from askagain.schema.rates import ArmReport

_SAME_ANSWER_SHARE = 0.8

_MIN_CONCURRENCY_SHARE = 0.75
_MAX_LAG_SHARE = 0.1


def lacks_outcomes(report: ArmReport) -> bool:
    """Tell whether most responses gave no answer that an outcome could be taken from."""
    classes = report.levels["outcome"].outcome_classes if "outcome" in report.levels else {}
    return 2 * (classes.get("answered", 0) + classes.get("grader_error", 0)) < sum(classes.values())


def replayed(results: ArmResults, _: ArmReport) -> Seen:
    """Warn that a response cache answered instead of the model."""
    evidence = replay_evidence(results)
    remedy = advice_to_its_user("replayed", results.run.server)
    return (
        (f"{evidence}, so a response cache answered and agreement means nothing", remedy)
        if evidence
        else None
    )


def empty_responses(results: ArmResults, _: ArmReport) -> Seen:
    """Warn of responses with nothing visible, since they agree with each other."""
    empty = [response for response in results.scorable if response.empty]
    if (
        not empty
        or results.arm.one_token
        or results.arm.role in ("greedy", "one_seed", "many_seeds")
    ):
        return None
    evidence = (
        f"{len(empty):,} of {len(results.scorable):,} responses have nothing visible, and empty"
        " responses agree with each other"
    )
    if spent := sum(map(is_spent_on_reasoning, empty)):
        return (
            f"{evidence}; in {spent:,}, reasoning used up the token cap",
            "Raise --max-tokens, or turn the model's thinking off.",
        )
    return evidence, "Check that the prompts fit the server's context, and raise --max-tokens."


def no_outcome(_: ArmResults, report: ArmReport) -> Seen:
    """Warn that most responses have no outcome."""
    if not lacks_outcomes(report):
        return None
    classes = ", ".join(
        f"{count} {name}" for name, count in report.levels["outcome"].outcome_classes.items()
    )
    return (
        (
            f"most responses have no outcome ({classes}), so agreeing outcomes mean little and the"
            " text rate leads"
        ),
        "Raise --max-tokens, or choose an --outcome that fits the answers.",
    )


def grader_errors(results: ArmResults, _: ArmReport) -> Seen:
    """Warn of responses on which the grader failed."""
    errors = Counter(
        str(response.outcome)
        for response in results.scorable
        if response.outcome_class == "grader_error"
    )
    if not errors:
        return None
    return (
        (
            f"the grader failed on {counted(errors.total(), 'response')} ({listed(list(errors))}),"
            " which the outcome rate leaves out"
        ),
        "Fill in the blank grades or outcomes, and import again."
        if results.run.outcome and results.run.outcome.source == "imported"
        else "Rescore with “askagain report --grader” or --outcome; no new requests are needed.",
    )


def same_answer_everywhere(results: ArmResults, _: ArmReport) -> Seen:
    """Warn that most prompts got the same answer, or that all got the same outcome."""
    answers = [
        counts.most_common(1)[0][0]
        for prompt_id, counts in results.counts("text").items()
        if not results.by_prompt[prompt_id][0].empty
    ]
    shared = max(Counter(answers).values(), default=0)
    if shared >= max(2, _SAME_ANSWER_SHARE * len(answers)):
        return (
            (
                f"{shared:,} of {len(answers):,} different prompts got the very same answer, so"
                " agreement shows little"
            ),
            (
                "Read it: it may be a refusal, a canned reply, or an opening cut short by"
                " --max-tokens."
            ),
        )
    outcomes = {(response.outcome_class, response.outcome) for response in results.scorable}
    if len(answers) >= MIN_FAMILIES and [kind for kind, _ in outcomes] == ["answered"]:
        return (
            (
                f"every response to all {len(answers):,} prompts has the same outcome, so agreeing"
                " outcomes may show little"
            ),
            "Check that the outcome function can tell these answers apart.",
        )
    return None


def rows_differ(results: ArmResults, _: ArmReport) -> Seen:
    """Warn that a request with several items lost some, or that its equal items differed.

    Every repeat may hold the same outlier item, so no rate would show it.
    """
    if results.run.api not in DIALECTS or results.run.trace or results.arm.setup:
        return None
    dialect, differing = dialect_named(results.run.api), set()
    for response in {
        (answer.prompt_id, answer.text): answer for answer in results.scorable
    }.values():
        group = results.arm.group_of(response.prompt_id)
        body = results.prompts[response.prompt_id].body
        if not (group and body) or dialect.item_count(body | group.parameters) == 1:
            continue
        asked = dialect.items_of(body | group.parameters)
        given = response.vectors or [row.text for row in response.rows or [response]]
        if len(given) < len(asked):
            evidence = (
                f"the server gave {len(given):,} of the {len(asked):,} items that were asked for"
            )
            return evidence, "Send each item in a request of its own."
        if group.flat().get("temperature", 0 if response.vectors else 1) == 0:
            answers = set(zip(map(canonical, asked), given, strict=False))
            differing |= {response.prompt_id} if len(answers) > len(dict(answers)) else set()
    if not differing:
        return None
    return (
        f"on {counted(len(differing), 'prompt')}, equal items of one request got different answers",
        "“askagain diagnose” sets each item against itself alone.",
    )


def first_response_differs(results: ArmResults, report: ArmReport) -> Seen:
    """Warn that mostly the first response to each prompt differs, as with a cold prompt cache."""
    text = report.levels["text"]
    if not text.rate or text.rate_without_first is None or text.rate_without_first > text.rate / 2:
        return None
    first = first_responses([results], "text")
    is_obvious = not first.later_differ and 2 * first.alone >= first.prompts
    is_bypassed = results.arm.cache == "bypass" and results.run.server.cache_switch
    if is_bypassed or not (first.p_value <= 0.05 or is_obvious):
        return None
    return (
        (
            f"the first response stands alone on {first.alone:,} of"
            f" {counted(first.prompts, 'prompt')}, and without first responses the text rate falls"
            f" from {percent(text.rate)} to {percent(text.rate_without_first)}, which is consistent"
            " with a cold prompt cache"
        ),
        "Run “askagain diagnose”, or repeat with --cache bypass.",
    )


def mostly_censored(_: ArmResults, report: ArmReport) -> Seen:
    """Warn that most pairs agree only as far as the token cap."""
    text = report.levels["text"]
    if 2 * text.censored_pairs <= text.pairs:
        return None
    return (
        (
            f"{text.censored_pairs:,} of {text.pairs:,} pairs agree only as far as the token cap,"
            " so the rate is a lower bound for longer output"
        ),
        "Raise --max-tokens to see whole answers.",
    )


def few_prompts(results: ArmResults, report: ArmReport) -> Seen:
    """Warn that the headline arm has too few prompt families to generalise from."""
    text = report.levels["text"]
    if not text.these_prompts_only or results.arm.name != results.run.headline_arm:
        return None
    return (
        f"there are only {counted(text.prompts, 'prompt')} in {counted(text.families, 'family')},"
        " so the intervals hold for these prompts only".replace("are only 1 ", "is only 1 "),
        f"For prompts like them, measure at least {MIN_FAMILIES} families, and better 20.",
    )


def false_answers(results: ArmResults, _: ArmReport) -> Seen:
    """Warn of answers that would agree whatever the model computed."""
    return blind_spots.false_answers(Observed.of(results))


def no_load(results: ArmResults, _: ArmReport) -> Seen:
    """Warn that the intended load never reached the server."""
    return blind_spots.missing_load(Observed.of(results))


def low_concurrency(results: ArmResults, report: ArmReport) -> Seen:
    """Warn that far fewer requests were in flight on average than were asked for."""
    arm, achieved = results.arm, report.in_flight_mean
    if achieved is None or arm.k in (None, 1) or achieved >= _MIN_CONCURRENCY_SHARE * (arm.k or 1):
        return None
    if results.run.spec and "max_cost" in results.run.spec.settings:
        remedy = "--max-cost sets aside the whole cap of each request in flight, which may be why."
    elif (report.client_lag_share or 0) > _MAX_LAG_SHARE:
        remedy = "The client was the bottleneck: lower --k, or run it on a freer machine."
    elif arm.mode == "burst":
        remedy = "A burst holds at most --n requests, and drains: raise --n, or leave out --mode."
    elif not arm.filler:
        remedy = "With --no-filler, slots idle for want of prompts: leave that out, or add prompts."
    else:
        remedy = "Raise --max-rps or --max-total-tokens if one was set, or lower --k."
    return (
        (
            f"only {achieved:.1f} of the {arm.k} requested requests were in flight on average, so"
            " this understates the load"
        ),
        remedy,
    )


def client_bottleneck(results: ArmResults, report: ArmReport) -> Seen:
    """Warn that the client's event loop lagged enough to distort the load and the latencies."""
    if (report.client_lag_share or 0) <= _MAX_LAG_SHARE or results.arm.k == 1:
        return None
    effect = "which is not counted as in flight and lengthens the latencies"
    if report.is_saturated:
        effect = "so the load on the server is unknown, and the latencies are mostly the client's"
    return (
        (
            f"the client's event loop lagged for {percent(report.client_lag_share or 0)} of the"
            f" requests' time, {effect}"
        ),
        "Lower --k, pass --no-logprobs, or run the client on a freer machine.",
    )


def queued(results: ArmResults, report: ArmReport) -> Seen:
    """Warn that the server queued the requests instead of serving them together."""
    if not report.queued:
        return None
    slots = results.run.server.slots
    facts = [f"the server has {counted(slots, 'slot')}"] if slots else []
    if report.generating_mean is not None and not results.arm.one_token:
        facts.append(f"only {report.generating_mean:.1f} were generating at once")
    return (
        (
            f"{report.in_flight_mean:.1f} requests were in flight but {' and '.join(facts)}, so the"
            " rest waited and that load was not tested"
        ),
        advice_to_its_user("queued", results.run.server),
    )


def cache_not_bypassed(results: ArmResults, _: ArmReport) -> Seen:
    """Warn that the arm was meant to bypass the prompt cache and could not."""
    warm = sum(bool(response.cached_tokens) for response in results.scorable)
    # Nobody asked a fingerprint to, and an API's customer could do nothing about it.
    if results.run.kind == "fingerprint" and results.run.server.is_hosted:
        return None
    if results.arm.cache != "bypass" or (results.run.server.cache_switch and not warm):
        return None
    cause = (
        f"{counted(warm, 'response')} used cached tokens"
        if warm
        else "the server has no known switch for it"
    )
    return f"the prompt cache was not bypassed: {cause}", advice_to_its_user(
        "cache", results.run.server, results.run.api
    )
