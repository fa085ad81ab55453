"""The data of repro.py: for each cause that was found, the request bodies of its smallest trigger.

A case is one cause's traffic, the traffic that gives its reference, and the threshold that counts.
"""

import re
from dataclasses import replace

from askagain.diagnosis import effort
from askagain.diagnosis.checks.examination import check_named
from askagain.diagnosis.conversations import is_a_second_turn
from askagain.diagnosis.evidence import Result
from askagain.diagnosis.factor import conditions_of
from askagain.diagnosis.registry import all_triggers, cause_named
from askagain.diagnosis.state import DiagnosisState
from askagain.diagnosis.triggers import Trigger
from askagain.dialects import DEFAULT_API, DIALECTS, dialect_named
from askagain.difference.divergence import AnswerDifference
from askagain.difference.judge import limits_for_a_script, samples, scale_for_a_script
from askagain.difference.leaks import CANARY
from askagain.difference.size_words import own_rounding
from askagain.engines.catalogue import engine_named
from askagain.engines.request_fields import CACHE_SWITCHES
from askagain.runner.batch_bodies import FRESH_TAG, Bodies, with_text_replaced
from askagain.schema.base import Json
from askagain.schema.checks import HealthCheck, failed
from askagain.schema.divergence import ONLY_TEXT, Divergence, Severity
from askagain.schema.findings import (
    Case,
    CheckCase,
    Conclusions,
    Finding,
    Reproduction,
    Traffic,
    most_severe,
)
from askagain.schema.plan import FRESH_SALT, Arm, Prompt
from askagain.schema.run import Run
from askagain.schema.sizes import GENERATION
from askagain.secrecy.placeholders import without_user_ids
from askagain.stats.betting import tries_to_see
from askagain.stats.intervals import share_at_least

# The script puts one fresh tag here in every body of a round.
_ROUND_TAG = "<the same tag all round>"
_UNRELATED_PROMPTS = ("Name three rivers.", "What is two times nine?")
# The rate of hits that the rounds are sized for is kept within these.
_MIN_RATE, _MAX_RATE = 0.001, 0.5


def reproduction_of(state: DiagnosisState, conclusions: Conclusions) -> Reproduction | None:
    """Gather all that repro.py needs, or return None if there is nothing that it could show."""
    run, spec, findings = state.run, state.run.spec, conclusions.findings
    checks = [case for check in failed(conclusions.checks) if (case := _check_case(state, check))]
    found = {
        cause_named(finding.code).reproduced_as(state)
        for finding in most_severe(findings, conclusions.checks)
    }
    # What is only observed goes first, since other traffic could spoil it.
    triggers = [
        trigger
        for trigger in sorted(all_triggers(state), key=lambda t: not t.is_an_observation)
        if not found.isdisjoint(trigger.codes)
        # After a leak, the answer in a conversation of askagain's own may hold a stranger's text.
        if not (conclusions.symptom.leaked and is_a_second_turn(trigger.smallest.batch[0].prompt))
        # The script can reread an answer only as an unfinished turn of a chat.
        if "messages" in trigger.smallest.batch[0].prompt.body or not trigger.needs_rereading
    ]
    if not (triggers or checks) or (run.api or DEFAULT_API) not in DIALECTS:
        return None
    dialect = dialect_named(run.api or DEFAULT_API)
    # The key goes as a bearer token too, since vLLM takes only that on every API.
    keyed = {"Authorization": "Bearer {key}"} | dialect.auth_headers("{key}")
    return Reproduction(
        route=dialect.route,
        is_under_v1=dialect.is_under_v1,
        key_variable=str(spec.connection.get("api_key_env", "") if spec else "")
        or "OPENAI_API_KEY",
        headers=keyed | dict(dialect.headers),
        header_variables={
            name: re.sub("[^A-Z0-9]", "_", name.upper())
            for name in (spec.header_names if spec else ())
        },
        marks={"salt": FRESH_SALT, "fresh": FRESH_TAG, "round": _ROUND_TAG, "canary": CANARY},
        limits=limits_for_a_script(),
        cases=[_case(state, trigger, findings) for trigger in triggers],
        checks=checks,
        sanity=_sanity_requests(
            run, state.evidence.results[0] if checks else triggers[0].smallest.batch[0]
        ),
    )


def _check_case(state: DiagnosisState, result: HealthCheck) -> CheckCase | None:
    """Build the traffic of a failed check, or return None if the script could not judge it."""
    check = check_named(result.code)
    fault = check and check.own_fault(state)
    if not (fault and fault.rule):
        return None
    run, first = state.run, fault.shown[0]
    if first.setup.at_once > 1 or len(fault.shown) == 1:
        traffic = _traffic(run, first.arm, [shown.prompt for shown in fault.shown])
    else:
        measured = [_traffic(run, shown.arm, [shown.prompt]).measured[0] for shown in fault.shown]
        traffic = Traffic(before=[], beside=[], cancelled=[], measured=measured)
    rate = min(max(share_at_least(fault.hits, fault.tries), _MIN_RATE), _MAX_RATE)
    rounds = min(tries_to_see(rate, effort.SCRIPT_MISS_RATE), effort.MAX_SCRIPT_ROUNDS)
    return CheckCase(
        code=result.code,
        summary=result.summary,
        traffic=traffic,
        at_once=first.setup.at_once > 1,
        rule=fault.rule,
        hits=fault.hits,
        tries=fault.tries,
        rounds=effort.TRIES_OF_A_SURE_FAULT if fault.hits == fault.tries else rounds,
    )


def _case(state: DiagnosisState, trigger: Trigger, findings: list[Finding]) -> Case:
    run, shown = state.run, trigger.smallest
    own = [finding for finding in findings if finding.code in trigger.codes]
    result, row = shown.batch[0], 0
    prompts = [result.prompt] * len(shown.batch)
    if result.setup.rows:
        prompts = [item.prompt for item in shown.batch]
        row, result = max(enumerate(shown.batch), key=lambda pair: pair[1].divergence)
    provoked = _traffic(run, result.arm, prompts)
    references = [_traffic(run, run.arm(name), [result.prompt]) for name in shown.reference_arms]
    if trigger.has_no_lead_in:
        provoked.before = []
    if culprit := trigger.culprit:
        references = [provoked]
        before = _traffic(run, culprit.arm, [culprit.prompt]).measured
        provoked = provoked.model_copy(update={"before": before})
    is_noisy = bool(shown.reference_arms) and not state.is_steady(trigger.threshold)
    return Case(
        codes=list(trigger.codes),
        condition=conditions_of(state, trigger.codes, shown.batch[0].setup),
        provoked=provoked,
        references=references,
        row=row,
        needs_logprobs=not (trigger.needs_rereading or any(r.in_text for r in shown.batch)),
        is_lasting=culprit is not None,
        is_in_state=any(finding.is_in_state for finding in own),
        from_token=_from_token(own, result),
        threshold=_threshold_for_the_script(trigger),
        scale=_scale(state, trigger),
        is_noisy=is_noisy,
        hits=shown.hits,
        tries=shown.tries,
        rounds=_rounds(trigger, is_noisy=is_noisy),
        reread=_rereading_fields(run, result) if trigger.needs_rereading else None,
    )


def _from_token(findings: list[Finding], shown: Result) -> int:
    """Return the token at which a fault begins, or 0 if it is not late in an answer."""
    sizes = (finding.size for finding in findings if finding.kind == "corruption")
    starts = [size.stretch.begins_at for size in sizes if size and size.stretch]
    start = min([*starts, shown.response.completion_tokens or 0]) if starts else 0
    return start if start > 1 else 0


def _scale(state: DiagnosisState, trigger: Trigger) -> Json:
    """Return the limits by which the search judged this traffic, and the floor to quote."""
    if trigger.needs_rereading:
        beside = state.sizes.floor.without(GENERATION)
    else:
        beside = state.sizes.floor_beside(trigger.codes)
    compared = (result.difference for result in trigger.smallest.batch if result.difference)
    difference = replace(
        next(compared, AnswerDifference(False)),
        floor=state.evidence.floor,
        max_stretch=trigger.threshold.nats if trigger.threshold.is_by_size else None,
    )
    limits = beside.limits(difference.series)
    return scale_for_a_script(difference) | {"floor": own_rounding(limits.floor, limits.paths)}


def _rounds(trigger: Trigger, *, is_noisy: bool) -> int:
    """Return how many rounds would hardly ever all miss a fault as common as this one."""
    shown = trigger.smallest
    if trigger.happens_once:
        return 1
    if trigger.needs_rereading and shown.hits == shown.tries:
        return effort.LONG_ANSWERS_FOR_A_SURE_FAULT
    rate = min(max(share_at_least(shown.hits, shown.tries), _MIN_RATE), _MAX_RATE)
    rounds = tries_to_see(rate, effort.SCRIPT_MISS_RATE) * (3 if is_noisy else 1)
    return min(rounds, effort.MAX_SCRIPT_ROUNDS)


def _threshold_for_the_script(trigger: Trigger) -> Divergence:
    """Lower a threshold to "any other text" where the script cannot see what passed it.

    The script knows a leak only by its canary. It knows nothing of parsers, and takes at their word
    the logprobs that sampling and streaming make unreliable.
    """
    threshold, batch = trigger.threshold, trigger.smallest.batch
    differences = [result.difference for result in batch if result.difference]
    if threshold > Divergence(Severity.DEGENERATE):
        return (
            threshold
            if any(CANARY in difference.leaked for difference in differences)
            else ONLY_TEXT
        )
    if threshold.severity >= Severity.BEYOND_ROUNDING:
        return threshold
    if any(difference.is_reparsed for difference in differences):
        return ONLY_TEXT
    has_no_margin = batch[0].setup.stream is not None or samples(batch[0].parameters)
    return ONLY_TEXT if has_no_margin and any(result.in_text for result in batch) else threshold


def _traffic(run: Run, arm: Arm, prompts: list[Prompt]) -> Traffic:
    """Build the bodies of one batch, without user ids and with a placeholder for fresh tags."""
    bodies = Bodies.of(run, arm)
    before = [body for _, body in bodies.before(prompts)]
    background = bodies.beside(prompts, 0)
    if bodies.setup.in_turn:
        before, background = before + [body for _, body in background], []
    traffic = Traffic(
        before=before,
        beside=[body for kind, body in background if kind != "cancelled"],
        cancelled=[body for kind, body in background if kind == "cancelled"],
        measured=bodies.all_measured(prompts),
    )
    parts = {name: list(map(without_user_ids, part)) for name, part in traffic}
    for tag in filter(None, (prompt.tag for prompt in prompts)):
        parts = with_text_replaced(parts, tag, _ROUND_TAG)
    return Traffic(**parts)


def _rereading_fields(run: Run, result: Result) -> Json:
    """Return the fields that make the measured request into a cold one for a single token."""
    bodies = Bodies.of(run, result.arm)
    body, engine = bodies.measured(result.prompt), engine_named(run.server.engine)
    capped = bodies.dialect.with_cap(bodies.dialect.parameters_of(body), 1)
    fields = {name: value for name, value in capped.items() if value != body.get(name)}
    if switch := run.server.cache_switch:
        fields[switch] = CACHE_SWITCHES[switch]
    return fields | (engine.continuing if engine and "prompt_logprobs" in engine.rereads_by else {})


def _sanity_requests(run: Run, like: Result) -> list[Json]:
    """Build two unrelated requests, which any sound server answers differently."""
    bodies = Bodies.of(run, like.arm)
    plain = without_user_ids(bodies.filler(like.prompt, "alike", effort.SANITY_TOKENS))
    return [plain | bodies.dialect.plain_content(text) for text in _UNRELATED_PROMPTS]
