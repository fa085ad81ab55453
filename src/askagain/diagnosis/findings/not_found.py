"""The finding of a factor that was not confirmed: not seen, unsure, or not tried."""

from askagain.analysis.blind_spots import BlindSpot
from askagain.analysis.traffic import load_of
from askagain.diagnosis.factors.factor import Factor
from askagain.diagnosis.factors.neighbours import KINDS
from askagain.diagnosis.findings.blindness import blind_spot_in, failures_before
from askagain.diagnosis.findings.evidence import ProbeResults, Result
from askagain.diagnosis.findings.limits_of_search import LEFT_OUT
from askagain.diagnosis.findings.so_far import SoFar, is_left_out
from askagain.difference.divergence import LOGPROBS_ONLY
from askagain.engines.catalogue import engine_named
from askagain.schema.findings import Finding
from askagain.schema.formatting import counted, listed, percent
from askagain.stats.intervals import share_at_most

_SUGGESTIVE = 0.05
_TRIES_TO_REFUTE = 10
_ENOUGH_LOAD = 0.6


def not_found(so_far: SoFar, factor: Factor) -> Finding:
    code = factor.code
    results, sent = _tried(so_far.current, code), _tried(so_far.evidence.results, code)
    if code == "sampling" and not results:
        return _sampling_untried(so_far, factor)
    failures = failures_before(so_far.evidence, sent)
    if failures and len(failures) == len(sent):
        said = (
            f"The requests that were to come first failed ({next(iter(failures.values())).label})."
        )
        return Finding(code=code, status="untested", evidence=said)
    # The tries that remain were real, so only they are counted.
    results, sent = (
        [r for r in tries if r.response.key not in failures] for tries in (results, sent)
    )
    # A request of ours that the server will not take is no try at all.
    is_refused = all(r.response.error and r.response.error.rejects_request for r in sent)
    has_load = any(result.setup.k > 1 for result in sent) and not so_far.is_serial
    if (has_load or not is_refused) and (blind := blind_spot_in(so_far.evidence, sent)):
        return unproven(code, factor.condition(sent[-1].setup), blind)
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


def _tried(results: list[Result], code: str) -> list[Result]:
    """Its own tries, or else those of a screen that it shared."""
    own = [result for result in results if result.is_tried_for([code])]
    return own or [r for r in results if r.probe and r.side == "tried" and code in r.probe.covers]


def _why_untested(so_far: SoFar, factor: Factor, results: list[Result]) -> str | None:
    run = so_far.evidence.run
    if factor.code == "load" and results and so_far.is_serial:
        return "The server worked on one request at a time, so it never met any load."
    if results and factor.needs_cached_tokens() and not any(map(so_far.was_warm, results)):
        engine = engine_named(run.server.engine)
        return (
            "The server counts cached tokens and reported none: its cache is off, or the prompts"
            f" are shorter than a cache block. {engine.cache_block if engine else ''}"
        ).strip()
    if results:
        return None
    if is_left_out(run, factor.code):
        return LEFT_OUT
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
    twins = len({(result.source, result.setup.twin) for result in results if result.setup.twin})
    top = max(results, key=lambda result: (result.setup.k, result.response.prompt_tokens or 0))
    results = [result for result in results if result.setup.k == top.setup.k]
    condition = factor.condition(top.setup)
    if factor.code == "length" and top.response.prompt_tokens:
        condition = f"in prompts of up to {top.response.prompt_tokens:,} tokens"
    if twins:
        condition = f"straight after another conversation or one of {counted(twins, 'near twin')}"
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


def none_of(count: int, how: str) -> str:
    return (
        f"None of {counted(count, 'response')} {how} differed, which bounds the rate at"
        f" {percent(share_at_most(0, count))} (95%, if they vary independently)."
    )


def unproven(code: str, condition: str, blind: BlindSpot) -> Finding:
    said = f"{condition[0].upper()}{condition[1:]}, {blind.evidence}."
    return Finding(code=code, status="inconclusive", evidence=said, blind_spot=said)
