"""The finding of a factor, from its screens and tests."""

from askagain.analysis.traffic import load_of
from askagain.diagnosis.factors import FACTORS
from askagain.diagnosis.factors.factor import Factor
from askagain.diagnosis.factors.neighbours import KINDS
from askagain.diagnosis.findings.cases import Basis
from askagain.diagnosis.findings.evidence import ProbeResults, Result
from askagain.diagnosis.findings.pairs import most_telling, pair_of
from askagain.diagnosis.findings.so_far import SoFar
from askagain.difference.judge import verdict
from askagain.difference.measuring import LOGPROBS_ONLY, LOOP
from askagain.difference.size_words import in_full
from askagain.engines.catalogue import engine_named
from askagain.schema.findings import DifferenceKind, Finding
from askagain.schema.formatting import counted, listed, p_text, percent
from askagain.schema.sizes import Size
from askagain.stats.intervals import share_at_most

_SUGGESTIVE = 0.05
_TRIES_TO_REFUTE = 10
_OVERLAP = 1.5
_ENOUGH_LOAD = 0.6


def confirmed_finding(so_far: SoFar, test: ProbeResults) -> Finding | None:
    """As it stands when its test is won, before any shrinking."""
    if (factor := FACTORS.get(test.probe.factor)) is None:
        return None
    setup, hits = test.hits[-1][0].setup, [result for unit in test.hits for result in unit]
    codes = [factor.code, *test.probe.only_with]
    condition = ", ".join(FACTORS[code].condition(setup) for code in codes)
    return _found(so_far, test, condition, hits + so_far.tried_for({factor.code}))


def factor_finding(so_far: SoFar, factor: Factor, bases: list[Basis]) -> Finding:
    tests = [each for each in so_far.confirmed if each.probe.factor == factor.code]
    if not tests:
        return _not_found(so_far, factor)
    test = tests[-1]
    basis = next(b for b in bases if set(b.codes) == {factor.code, *test.probe.only_with})
    results = so_far.tried_for(set(basis.codes))
    if test.probe.steadies:
        # The reference before it was steadied may have logprobs, which the test's control lacks.
        unsteady = test.tried[0][0].setup
        usuals = (result for result in so_far.results if result.side == "anchor")
        results += [
            result for result in usuals if result.setup == unsteady.but(cap=result.setup.cap)
        ]
    finding = _found(so_far, test, basis.condition, results)
    least = basis.least.unit[0]
    if least.setup.k > 1:
        finding.from_k = least.setup.k
        finding.evidence += _below(results, least)
    if factor.code == "length":
        _add_length(finding, results, basis)
    if factor.code == "load" and not so_far.can_bypass and not finding.only_with:
        # It was tried warm, for want of a switch, and a later test showed that it needs that.
        others = (each.probe for each in so_far.confirmed if "load" in each.probe.only_with)
        finding.only_with = [probe.factor for probe in others if probe.factor == "cache"]
    return finding


def kind_among(so_far: SoFar, results: list[Result], size: Size | None) -> DifferenceKind | None:
    """Text says more than a drift of logprobs, and a fork with a margin more than one without."""
    moved = [result for result in results if result.in_text] or [
        result for result in results if result.distance
    ]
    weighed = [
        result for result in moved if result.difference and result.difference.margin is not None
    ]
    grave = [result for result in moved if result.distance >= LOOP]
    return verdict(map(so_far.kind_of, (weighed + grave if weighed else moved)), size)


def size_sentence(size: Size | None) -> str:
    return in_full(size) if size else "No logprobs could be compared, so its size is unknown."


def none_of(count: int, how: str) -> str:
    return (
        f"None of {counted(count, 'response')} {how} differed, which bounds the rate at"
        f" {percent(share_at_most(0, count))} (95%, if they vary independently)."
    )


def _found(so_far: SoFar, test: ProbeResults, condition: str, results: list[Result]) -> Finding:
    factor = FACTORS[test.probe.factor]
    moved = [result for result in results if result.distance > test.probe.floor]
    # Below the floor are forks that the server also makes without this factor.
    telling = most_telling(moved)
    what = "Answers" if telling else "Logprobs"
    codes = {factor.code, *test.probe.only_with}
    size = so_far.sizes.alone(results) if test.probe.steadies else so_far.sizes.of(codes)
    size = None if factor.code == "sampling" else size
    evidence = (
        f"{len(test.hits)} of {len(test.tried)} fresh tries showed it, against"
        f" {len(test.control_hits)} of {len(test.controls)} controls at random places among them"
        f" ({p_text(test.bet.p_value)})."
    )
    if factor.code != "sampling":
        evidence += f" {size_sentence(size)}"
    if not telling:
        reach = max(result.setup.cap or 0 for result in results)
        evidence += (
            f" It was not seen to reach the visible answer within {counted(reach, 'token')}."
        )
    summary = f"{what} change {condition}."
    return Finding(
        code=factor.code,
        status="found",
        summary=summary,
        evidence=f"{summary} {evidence}",
        p_value=test.bet.p_value,
        reaches_text=telling is not None,
        kind="sampling" if factor.code == "sampling" else kind_among(so_far, moved, size),
        size=size,
        only_with=test.probe.only_with,
        pair=telling and pair_of(telling, factor.labels(telling.setup)),
    )


def _below(results: list[Result], least: Result) -> str:
    lower = [
        s for s in results if s.probe and s.probe.purpose == "shrink" and s.setup.k < least.setup.k
    ]
    if not lower:
        return f" Seen from K={least.setup.k}."
    k = max(result.setup.k for result in lower)
    tried = [result for result in lower if result.setup.k == k]
    is_seen = any(result.probe and result.distance > result.probe.floor for result in tried)
    how = "too rare to hand over" if is_seen else "not seen"
    return f" Seen from K={least.setup.k}; {how} at K={k}, in {counted(len(tried), 'response')}."


def _add_length(finding: Finding, results: list[Result], basis: Basis) -> None:
    counts = [(s.response.prompt_tokens, s.distance > basis.floor) for s in results]
    shown = [tokens for tokens, is_hit in counts if tokens and is_hit]
    if not shown:
        return
    finding.from_tokens = least = min(shown)
    what = "Answers" if finding.reaches_text else "Logprobs"
    finding.summary = f"{what} vary in prompts of {least:,} tokens or more."
    finding.evidence += f" Seen from {least:,} prompt tokens"
    below = max((tokens for tokens, _ in counts if tokens and tokens < least - 16), default=None)
    finding.evidence += f"; not seen at {below:,}." if below else "."


def _not_found(so_far: SoFar, factor: Factor) -> Finding:
    code = factor.code
    results = [
        s for s in so_far.current if s.probe and s.probe.factor == code and s.side == "tried"
    ]
    if code == "sampling" and not results:
        return _sampling_untried(so_far, factor)
    if why := _why_untested(so_far, factor, results):
        return Finding(code=code, status="untested", evidence=why)
    probes = [each for each in so_far.evidence.probes.values() if each.probe.factor == code]
    tests = [each for each in probes if each.probe.purpose == "confirm"]
    p_value = min((test.bet.p_value for test in tests), default=None)
    if (p_value or 1) <= _SUGGESTIVE or _is_unexplained(so_far, results, tests):
        moved = sum(bool(result.distance) for result in results)
        evidence = (
            f"{moved} of {counted(len(results), 'response')}"
            f" differed {factor.condition(results[-1].setup)}, too few to confirm on fresh tries."
        )
        return Finding(code=code, status="inconclusive", evidence=evidence, p_value=p_value)
    finding = _not_seen(so_far, factor, results)
    finding.p_value = p_value
    return finding


def _why_untested(so_far: SoFar, factor: Factor, results: list[Result]) -> str | None:
    run = so_far.evidence.run
    if factor.code == "load" and results:
        load = load_of(so_far.evidence.arm_results(max(results, key=lambda s: s.setup.k).arm.name))
        if so_far.is_serial or (load.in_flight_mean or _OVERLAP) < _OVERLAP:
            return "The server worked on one request at a time, so it never met any load."
    if results and factor.needs_cached_tokens() and not any(map(so_far.was_warm, results)):
        engine = engine_named(run.server.engine)
        return (
            "The server counts cached tokens and reported none: its cache is off, or the prompts"
            f" are shorter than a cache block. {engine.cache_block if engine else ''}"
        ).strip()
    if results:
        return None
    sent = [s for s in so_far.evidence.results if s.probe and s.probe.factor == factor.code]
    if failure := next((result.response.error for result in sent if result.response.error), None):
        return f"Its requests failed ({failure.label})."
    if sent:
        return "Its responses were empty, or had no usual answer to be set against."
    if run.earlier:
        return "It was not found before, so it was not repeated."
    if not so_far.calm:
        return "No answer could be compared with another."
    if factor.code == "length" and run.ending == "decided":
        return "No longer prompt was tried, and the request did not vary as it is."
    return factor.why_untried(run) or "The diagnosis ended before it."


def _is_unexplained(so_far: SoFar, results: list[Result], tests: list[ProbeResults]) -> bool:
    """A response went further off than any control did, and no later test has put that down."""
    is_refuted = so_far.found and any(
        len(test.tried) >= _TRIES_TO_REFUTE and not test.wins for test in tests
    )
    if is_refuted or any(test.control_hits for test in tests):
        return False
    return any(
        result.probe
        and not result.probe.steadies
        and result.distance > max(result.probe.floor, so_far.noise_floor)
        for result in results
    )


def _not_seen(so_far: SoFar, factor: Factor, results: list[Result]) -> Finding:
    if factor.needs_cached_tokens():
        results = list(filter(so_far.was_warm, results))
    top = max(results, key=lambda result: (result.setup.k, result.response.prompt_tokens or 0))
    results = [result for result in results if result.setup.k == top.setup.k]
    condition = factor.condition(top.setup)
    if factor.code == "length" and top.response.prompt_tokens:
        condition = f"in prompts of up to {top.response.prompt_tokens:,} tokens"
    differing = sum(s.distance > min(s.probe.floor, LOGPROBS_ONLY) for s in results if s.probe)
    if top.probe and top.probe.steadies:
        evidence = "Taking it away did not steady the answers."
    elif any(result.distance for result in results):
        evidence = (
            f"{differing} of {counted(len(results), 'response')} {condition} differed in text,"
            " which is not beyond what happens without it."
        )
    else:
        evidence = none_of(len(results), condition)
    return Finding(
        code=factor.code,
        status="not_seen",
        evidence=" ".join([evidence, *_reservations(so_far, factor, top)]),
        upper_bound=share_at_most(differing, len(results)),
    )


def _reservations(so_far: SoFar, factor: Factor, top: Result) -> list[str]:
    said = []
    if factor.needs_cached_tokens() and not so_far.counts_cached:
        said.append("The server does not count cached tokens, so no hit was confirmed.")
    if top.setup.k > 1:
        load = load_of(so_far.evidence.arm_results(top.arm.name))
        at_once = load.generating_mean if load.queued else load.in_flight_mean
        if at_once is not None and at_once < _ENOUGH_LOAD * top.setup.k:
            said.append(f"Only about {at_once:.0f} were served at once.")
        company = [each for each in so_far.evidence.filler if each.arm == top.arm.name]
        if (failed := sum(each.error is not None for each in company)) > len(company) / 4:
            said.append(f"{failed} of the {len(company)} requests beside them failed.")
        answered = {each.company for each in company if each.error is None}
        if lost := [
            KINDS[kind] for kind in top.setup.company if kind in KINDS and kind not in answered
        ]:
            said.append(f"No neighbour was answered with {listed(lost)}.")
    return said


def _sampling_untried(so_far: SoFar, factor: Factor) -> Finding:
    """It is tried only where answers vary alone."""
    calm = so_far.calm
    if calm and not any(result.in_text for result in calm):
        evidence = f"In {counted(len(calm), 'response')} alone, the text was always the usual one."
        bound = share_at_most(0, len(calm))
        return Finding(code=factor.code, status="not_seen", evidence=evidence, upper_bound=bound)
    return Finding(
        code=factor.code, status="untested", evidence=_why_untested(so_far, factor, []) or ""
    )
