"""For each cause, the traffic that showed it: as it was confirmed, and as it was shrunk."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from askagain.diagnosis.factors import FACTORS
from askagain.diagnosis.findings.evidence import ProbeResults, Result, Unit, hits_among
from askagain.diagnosis.findings.lasting import LASTING, Change
from askagain.diagnosis.findings.sizes import GENERATION
from askagain.diagnosis.findings.so_far import SoFar
from askagain.dialects import DEFAULT_API, DIALECTS, dialect_named
from askagain.difference.divergence import LOGPROBS_ONLY, LOOP, OUTSIZED
from askagain.difference.judge import samples
from askagain.difference.leaks import CANARY
from askagain.difference.size import BEYOND, Series
from askagain.engines.catalogue import engine_named
from askagain.engines.request_fields import CACHE_SWITCHES
from askagain.runner.batch_bodies import FRESH_TAG, Bodies, with_text_replaced
from askagain.schema.base import Json
from askagain.schema.findings import Case, Reproduction, Traffic
from askagain.schema.plan import FRESH_SALT, Arm, Prompt
from askagain.schema.run import Run
from askagain.schema.sizes import Size
from askagain.secrecy.placeholders import without_persons
from askagain.stats.intervals import share_at_least

MIN_HITS = 2
"""A rehearsal with fewer has not confirmed its traffic."""

FOR_A_SURE_FAULT = 3
"""So many long answers clear a fault that showed in every one that was read again."""
_ROUND_TAG = "<the same tag all round>"
_MISS = 0.002
_SANE_TOKENS = 24
_UNRELATED = ("Name three rivers.", "What is two times nine?")
_MAX_ROUNDS = 300
_OTHER_CONDITIONS = {
    "alone": "even one at a time",
    GENERATION: "between a calm answer and its own rereading",
    "first": "in the first response after the server starts",
    "seed_ignored": "at temperature 1, though the seed is the same",
    "lasting": "for good, after another of your requests",
    "backends": "from one backend to another",
}


@dataclass(frozen=True)
class Showing:
    unit: Unit
    """A batch that showed it."""
    usuals: list[str]
    hits: int
    tries: int


@dataclass(frozen=True)
class Basis:
    codes: tuple[str, ...]
    floor: float
    confirmed: Showing
    least: Showing
    reach: int | None = None
    """The token cap at which it was screened."""
    is_reread: bool = False
    """It shows against the answer's own rereading, and not against another answer."""
    trigger: Result | None = None
    """The request after which answers stay changed."""

    @property
    def condition(self) -> str:
        setup = self.least.unit[0].setup
        codes = [*self.codes, *(["load"] if self.codes == ("neighbours",) else [])]
        words = (_OTHER_CONDITIONS.get(code) or FACTORS[code].condition(setup) for code in codes)
        return ", ".join(words)


def bases_of(so_far: SoFar) -> list[Basis]:
    """One for factors that act together. Of two tests of one cause, the later saw more."""
    tests = {_group(probed): probed for probed in so_far.confirmed}
    bases = [_of_test(so_far, codes, test) for codes, test in tests.items()]
    sizes = so_far.sizes
    bases = [_by_size(each, sizes.of(each.codes), sizes.measured(each.codes)) for each in bases]
    if sizes.generated:
        showing = Showing([sizes.generated[0][0]], [], 0, 0)
        unsized = Basis((GENERATION,), 0, showing, showing)
        basis = _by_size(unsized, sizes.generation, sizes.generated)
        bases += [replace(basis, is_reread=True)] if basis is not unsized else []
    return bases + list(_of_noise(so_far))


def floor_beyond(size: Size) -> float:
    """The distance that this server's rounding does not reach."""
    return OUTSIZED + BEYOND * size.floor


def _by_size(basis: Basis, size: Size | None, measured: list[tuple[Result, Series]]) -> Basis:
    """A bug that no rehearsal caught by its size is shown by the response that moved most."""
    if size is None or size.kind != "corruption" or basis.floor >= OUTSIZED:
        return basis
    spans = [(r, span) for r, each in measured if (span := each.outlier_span(BEYOND * size.floor))]
    if not spans:
        return basis
    best, _ = max(spans, key=lambda each: each[1].score)
    hits = sum(result.arm is best.arm for result, _ in spans)
    tries = sum(result.arm is best.arm for result, _ in measured)
    is_reread = best.distance <= floor_beyond(size)
    showing = Showing(
        [best], [] if is_reread or not best.probe else best.probe.anchors, hits, tries
    )
    return Basis(basis.codes, floor_beyond(size), showing, showing, basis.reach, is_reread)


def observed(code: str, result: Result) -> Basis:
    """For what was seen and cannot be tested: the request itself, sent again."""
    showing = Showing([result], [], 1, 1)
    return Basis((code,), LOGPROBS_ONLY if result.in_text else 0.0, showing, showing)


def after_a_trigger(change: Change) -> Basis:
    return replace(observed(LASTING, change.after), trigger=change.between[0])


def reproduction_of(so_far: SoFar, bases: list[Basis]) -> Reproduction | None:
    run = so_far.evidence.run
    # The script can reread only by an unfinished turn.
    bases = [
        basis
        for basis in bases
        if "messages" in basis.least.unit[0].prompt.body or not basis.is_reread
    ]
    if not bases or (run.api or DEFAULT_API) not in DIALECTS:
        return None
    dialect, spec = dialect_named(run.api or DEFAULT_API), run.spec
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
        cases=[_case(so_far, basis) for basis in bases],
        sanity=_sanity(run, bases[0].least.unit[0]),
    )


def _sanity(run: Run, like: Result) -> list[Json]:
    bodies = Bodies.of(run, like.arm)
    plain = without_persons(bodies.filler(like.prompt, "alike", _SANE_TOKENS))
    return [plain | bodies.dialect.plain_content(text) for text in _UNRELATED]


def _group(probed: ProbeResults) -> tuple[str, ...]:
    codes = {probed.probe.factor, *probed.probe.only_with}
    order = [*FACTORS, *codes]
    return tuple(sorted(codes, key=order.index))


def _of_test(so_far: SoFar, codes: tuple[str, ...], test: ProbeResults) -> Basis:
    probes = list(so_far.evidence.probes.values())
    rehearsals = [
        each
        for each in probes[probes.index(test) :]
        if each.probe.purpose == "rehearse" and _group(each) == codes and len(each.hits) >= MIN_HITS
    ]
    shown = rehearsals[-1] if rehearsals else test
    floor = shown.probe.floor
    confirmed = test if len(hits_among(test.tried, floor)) >= MIN_HITS else shown
    screens = [e for e in probes[: probes.index(test)] if e.probe.purpose == "screen" and e.tried]
    reach = screens[-1].tried[0][0].setup.cap if screens else None
    return Basis(codes, floor, _showing(confirmed, floor), _showing(shown, floor), reach)


def _showing(probed: ProbeResults, floor: float) -> Showing:
    """A test may change its traffic on the way. Only volleys like the last hit count."""
    last = hits_among(probed.tried, floor)[-1]
    alike = [
        unit
        for unit in probed.tried
        if (unit[0].arm.name, unit[0].source, len(unit))
        == (last[0].arm.name, last[0].source, len(last))
    ]
    usuals = last[0].probe.anchors if last[0].probe else []
    return Showing(last, usuals, len(hits_among(alike, floor)), len(alike))


def _of_noise(so_far: SoFar) -> Iterator[Basis]:
    strays = [result for result in so_far.calm if result.distance]
    if not strays:
        return
    stray = max(strays, key=lambda result: (result.in_text, not result.setup.fresh))
    floor = LOGPROBS_ONLY if stray.in_text else 0.0
    size, furthest = so_far.sizes.alone(so_far.calm), max(strays, key=lambda each: each.distance)
    if size and size.kind == "corruption" and furthest.distance > floor_beyond(size):
        stray, floor = furthest, floor_beyond(size)
    showing = Showing([stray], [], sum(s.distance > floor for s in strays), len(so_far.calm))
    for probed in so_far.evidence.probes.values():
        if probed.probe.factor == "alone" and hits_among(probed.tried, floor):
            showing = _showing(probed, floor)
    yield Basis(("alone",), floor, showing, showing, stray.setup.cap)


def _case(so_far: SoFar, basis: Basis) -> Case:
    run, showing = so_far.evidence.run, basis.least
    result, copies = showing.unit[0], len(showing.unit)
    prompts, row = [result.prompt] * copies, 0
    if result.setup.rows:
        prompts = [each.prompt for each in showing.unit]
        row, result = max(enumerate(showing.unit), key=lambda each: each[1].distance)
    provoked = _traffic(run, result.arm, prompts)
    calm = [_traffic(run, run.arm(name), [result.prompt]) for name in showing.usuals]
    is_noisy = bool(showing.usuals) and not so_far.is_steady(basis.floor)
    chance = min(max(share_at_least(showing.hits, showing.tries), 0.001), 0.5)
    rounds = math.ceil(math.log(_MISS) / math.log(1 - chance)) * (3 if is_noisy else 1)
    if basis.is_reread and showing.hits == showing.tries:
        rounds = FOR_A_SURE_FAULT
    if basis.codes == ("first",):
        provoked.before, rounds = [], 1
    if basis.codes == ("backends",):
        provoked.before = []
    if trigger := basis.trigger:
        calm, rounds = [provoked], 1
        provoked = provoked.model_copy(
            update={"before": _traffic(run, trigger.arm, [trigger.prompt]).measured}
        )
    return Case(
        codes=list(basis.codes),
        condition=basis.condition,
        provoked=provoked,
        calm=calm,
        row=row,
        needs_logprobs=not (basis.is_reread or any(each.in_text for each in showing.unit)),
        is_lasting=basis.trigger is not None,
        floor=_floor_for_script(basis),
        is_noisy=is_noisy,
        hits=showing.hits,
        tries=showing.tries,
        rounds=min(rounds, _MAX_ROUNDS),
        reread=_for_rereading(run, result) if basis.is_reread else None,
    )


def _for_rereading(run: Run, result: Result) -> Json:
    """The fields that make the measured request into a cold one for a single token."""
    bodies = Bodies.of(run, result.arm)
    body, engine = bodies.measured(result.prompt), engine_named(run.server.engine)
    capped = bodies.dialect.with_cap(bodies.dialect.parameters_of(body), 1)
    fields = {name: value for name, value in capped.items() if value != body.get(name)}
    if switch := run.server.cache_switch:
        fields[switch] = CACHE_SWITCHES[switch]
    return fields | (engine.continuing if engine and "prompt_logprobs" in engine.rereads_by else {})


def _floor_for_script(basis: Basis) -> float:
    """The script knows only canaries, and takes every logprob at its word."""
    differences = [result.difference for result in basis.least.unit if result.difference]
    if basis.floor > LOOP and not any(CANARY in difference.leaked for difference in differences):
        return LOGPROBS_ONLY
    if basis.floor >= OUTSIZED:
        return basis.floor
    if any(difference.is_reparsed for difference in differences):
        return LOGPROBS_ONLY
    if "stream" in basis.codes or samples(basis.least.unit[0].parameters):
        return (
            LOGPROBS_ONLY
            if basis.floor < LOOP - 1 and any(s.in_text for s in differences)
            else basis.floor
        )
    return basis.floor


def _traffic(run: Run, arm: Arm, prompts: list[Prompt]) -> Traffic:
    bodies = Bodies.of(run, arm)
    before = [body for _, body in bodies.before(prompts)]
    company = bodies.beside(prompts, 0)
    if bodies.setup.in_turn:
        before, company = before + [body for _, body in company], []
    traffic = Traffic(
        before=before,
        beside=[body for kind, body in company if kind != "cancelled"],
        cancelled=[body for kind, body in company if kind == "cancelled"],
        measured=bodies.all_measured(prompts),
    )
    parts = {part: list(map(without_persons, each)) for part, each in traffic}
    for tag in filter(None, (prompt.tag for prompt in prompts)):
        parts = with_text_replaced(parts, tag, _ROUND_TAG)
    return Traffic(**parts)
