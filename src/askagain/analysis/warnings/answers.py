"""Signs that an arm's responses say less than their rate suggests."""

from collections import Counter

from askagain.analysis.arm_results import ArmResults
from askagain.analysis.backends import replay_evidence
from askagain.analysis.first_responses import first_responses
from askagain.analysis.rates import FEWEST_FAMILIES
from askagain.analysis.warnings import Seen
from askagain.dialects import MODULES, dialect_named
from askagain.engines.catalogue import advice_for
from askagain.schema.base import canonical
from askagain.schema.formatting import counted, listed, percent
from askagain.schema.rates import ArmReport

_SAME_ANSWER = 0.8


def lacks_outcomes(report: ArmReport) -> bool:
    classes = report.levels["outcome"].outcome_classes if "outcome" in report.levels else {}
    return 2 * (classes.get("answered", 0) + classes.get("grader_error", 0)) < sum(classes.values())


def replayed(results: ArmResults, _: ArmReport) -> Seen:
    evidence = replay_evidence(results)
    remedy = advice_for("replayed", results.run.server.engine)
    return (
        (f"{evidence}, so a response cache answered and agreement means nothing", remedy)
        if evidence
        else None
    )


def empty_responses(results: ArmResults, _: ArmReport) -> Seen:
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
    if spent := sum(r.capped and bool(r.reasoning or r.reasoning_tokens) for r in empty):
        return (
            f"{evidence}; in {spent:,}, reasoning used up the token cap",
            "Raise --max-tokens, or turn the model's thinking off.",
        )
    return evidence, "Check that the prompts fit the server's context, and raise --max-tokens."


def no_outcome(_: ArmResults, report: ArmReport) -> Seen:
    if not lacks_outcomes(report):
        return None
    classes = ", ".join(
        f"{n} {name}" for name, n in report.levels["outcome"].outcome_classes.items()
    )
    return (
        (
            f"most responses have no outcome ({classes}), so agreeing outcomes mean little and the"
            " text rate leads"
        ),
        "Raise --max-tokens, or choose an --outcome that fits the answers.",
    )


def grader_errors(results: ArmResults, _: ArmReport) -> Seen:
    errors = Counter(str(r.outcome) for r in results.scorable if r.outcome_class == "grader_error")
    if not errors:
        return None
    return (
        (
            f"the grader failed on {counted(errors.total(), 'response')} ({listed(list(errors))}),"
            " which the outcome rate leaves out"
        ),
        "Fill in the blank grades or outcomes, and import again."
        if results.run.outcome and results.run.outcome.source == "imported"
        else "Rescore with `askagain report --grader` or --outcome; no new requests are needed.",
    )


def same_answer_everywhere(results: ArmResults, _: ArmReport) -> Seen:
    usual = [
        counts.most_common(1)[0][0]
        for p, counts in results.counts("text").items()
        if not results.by_prompt[p][0].empty
    ]
    shared = max(Counter(usual).values(), default=0)
    if shared >= max(2, _SAME_ANSWER * len(usual)):
        return (
            (
                f"{shared:,} of {len(usual):,} different prompts got the very same answer, so"
                " agreement shows little"
            ),
            (
                "Read it: it may be a refusal, a canned reply, or an opening cut short by"
                " --max-tokens."
            ),
        )
    outcomes = {(r.outcome_class, r.outcome) for r in results.scorable}
    if len(usual) >= FEWEST_FAMILIES and [kind for kind, _ in outcomes] == ["answered"]:
        return (
            (
                f"every response to all {len(usual):,} prompts has the same outcome, so agreeing"
                " outcomes may show little"
            ),
            "Check that the outcome function can tell these answers apart.",
        )
    return None


def rows_differ(results: ArmResults, _: ArmReport) -> Seen:
    """Every repeat may hold the same odd item, so no rate would show it."""
    if results.run.api not in MODULES or results.run.trace or results.arm.setup:
        return None
    dialect, odd = dialect_named(results.run.api), set()
    for response in {(each.prompt_id, each.text): each for each in results.scorable}.values():
        group = results.arm.group_of(response.prompt_id)
        body = results.prompts[response.prompt_id].body
        if not (group and body) or dialect.item_count(body | group.parameters) == 1:
            continue
        asked = dialect.items_of(body | group.parameters)
        given = response.vectors or [row.text for row in response.rows or [response]]
        if len(given) < len(asked):
            said = f"the server gave {len(given):,} of the {len(asked):,} items that were asked for"
            return said, "Send each item in a request of its own."
        if group.flat().get("temperature", 0 if response.vectors else 1) == 0:
            answers = set(zip(map(canonical, asked), given, strict=False))
            odd |= {response.prompt_id} if len(answers) > len(dict(answers)) else set()
    if not odd:
        return None
    return (
        f"on {counted(len(odd), 'prompt')}, equal items of one request got different answers",
        "`askagain diagnose` sets each item against itself alone.",
    )


def first_response_differs(results: ArmResults, report: ArmReport) -> Seen:
    text = report.levels["text"]
    if not text.rate or text.rate_without_first is None or text.rate_without_first > text.rate / 2:
        return None
    first = first_responses([results], "text")
    is_plain = not first.later_differ and 2 * first.alone >= first.prompts
    is_bypassed = results.arm.cache == "bypass" and results.run.server.cache_switch
    if is_bypassed or not (first.p_value <= 0.05 or is_plain):
        return None
    return (
        (
            f"the first response stands alone on {first.alone:,} of"
            f" {counted(first.prompts, 'prompt')}, and without first responses the text rate falls"
            f" from {percent(text.rate)} to {percent(text.rate_without_first)}, which is consistent"
            " with a cold prompt cache"
        ),
        "Run `askagain diagnose`, or repeat with --cache bypass.",
    )


def mostly_censored(_: ArmResults, report: ArmReport) -> Seen:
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
    text = report.levels["text"]
    if not text.these_prompts_only or results.arm.name != results.run.headline_arm:
        return None
    return (
        f"there are only {counted(text.prompts, 'prompt')} in {counted(text.families, 'family')},"
        " so the intervals hold for these prompts only".replace("are only 1 ", "is only 1 "),
        f"For prompts like them, measure at least {FEWEST_FAMILIES} families, and better 20.",
    )
