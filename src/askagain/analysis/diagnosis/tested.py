"""The finding of a factor, from its screens and tests."""

from askagain.analysis.diagnosis.cases import Basis
from askagain.analysis.diagnosis.ledger import Inquiry, Shot
from askagain.analysis.diagnosis.pairs import most_telling, pair_of
from askagain.analysis.diagnosis.standing import Standing
from askagain.analysis.traffic import load_of
from askagain.difference.judge import overall
from askagain.difference.measuring import LOGPROBS_ONLY, LOOP
from askagain.engines.catalogue import engine_named
from askagain.factors import FACTORS
from askagain.factors.factor import Factor
from askagain.factors.neighbours import KINDS
from askagain.schema.findings import DifferenceKind, Finding
from askagain.schema.formatting import counted, listed, p_text, percent
from askagain.stats.intervals import share_at_most

_SUGGESTIVE = 0.05
_TRIES_TO_REFUTE = 10
_OVERLAP = 1.5
_ENOUGH_LOAD = 0.6


def confirmed_finding(standing: Standing, test: Inquiry) -> Finding | None:
    """As it stands when its test is won, before any shrinking."""
    if (factor := FACTORS.get(test.probe.factor)) is None:
        return None
    setup, hits = test.hits[-1][0].setup, [shot for unit in test.hits for shot in unit]
    codes = [factor.code, *test.probe.only_with]
    condition = ", ".join(FACTORS[code].condition(setup) for code in codes)
    return _found(standing, test, condition, hits + standing.tried_for({factor.code}))


def factor_finding(standing: Standing, factor: Factor, bases: list[Basis]) -> Finding:
    tests = [each for each in standing.confirmed if each.probe.factor == factor.code]
    if not tests:
        return _not_found(standing, factor)
    test = tests[-1]
    basis = next(b for b in bases if set(b.codes) == {factor.code, *test.probe.only_with})
    shots = standing.tried_for(set(basis.codes))
    if test.probe.steadies:
        # The reference before it was steadied may have logprobs, which the test's control lacks.
        unsteady = test.tried[0][0].setup
        anchors = (shot for shot in standing.shots if shot.side == "anchor")
        shots += [shot for shot in anchors if shot.setup == unsteady.but(cap=shot.setup.cap)]
    finding = _found(standing, test, basis.condition, shots)
    least = basis.least.unit[0]
    if least.setup.k > 1:
        finding.from_k = least.setup.k
        finding.evidence += _below(shots, least)
    if factor.code == "length":
        _add_length(finding, shots, basis)
    if factor.code == "load" and not standing.can_bypass and not finding.only_with:
        # It was tried warm, for want of a switch, and a later test showed that it needs that.
        others = (each.probe for each in standing.confirmed if "load" in each.probe.only_with)
        finding.only_with = [probe.factor for probe in others if probe.factor == "cache"]
    return finding


def kind_among(standing: Standing, shots: list[Shot]) -> DifferenceKind | None:
    """Text says more than a drift of logprobs, and a fork with a margin more than one without."""
    moved = [shot for shot in shots if shot.in_text] or [shot for shot in shots if shot.distance]
    weighed = [shot for shot in moved if shot.shift and shot.shift.margin is not None]
    grave = [shot for shot in moved if shot.distance >= LOOP]
    return overall(map(standing.kind_of, (weighed + grave if weighed else moved)))


def none_of(count: int, how: str) -> str:
    return (
        f"None of {counted(count, 'response')} {how} differed, which bounds the rate at"
        f" {percent(share_at_most(0, count))} (95%, if they vary independently)."
    )


def _found(standing: Standing, test: Inquiry, condition: str, shots: list[Shot]) -> Finding:
    factor = FACTORS[test.probe.factor]
    moved = [shot for shot in shots if shot.distance > test.probe.floor]
    # Below the floor are forks that the server also makes without this factor.
    telling = most_telling(moved)
    what = "Answers" if telling else "Logprobs"
    largest = max((shot.shift.gap for shot in moved if shot.shift), default=0)
    evidence = (
        f"{len(test.hits)} of {len(test.tried)} fresh tries showed it, against"
        f" {len(test.control_hits)} of {len(test.controls)} controls at random places among them"
        f" ({p_text(test.bet.p_value)})."
    )
    if largest:
        evidence += f" Logprobs moved by up to {largest:.2g} nats."
    if not telling:
        reach = max(shot.setup.cap or 0 for shot in shots)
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
        kind="sampling" if factor.code == "sampling" else kind_among(standing, moved),
        only_with=test.probe.only_with,
        pair=telling and pair_of(telling, factor.labels(telling.setup)),
    )


def _below(shots: list[Shot], least: Shot) -> str:
    lower = [
        s for s in shots if s.probe and s.probe.purpose == "shrink" and s.setup.k < least.setup.k
    ]
    if not lower:
        return f" Seen from K={least.setup.k}."
    k = max(shot.setup.k for shot in lower)
    tried = [shot for shot in lower if shot.setup.k == k]
    is_seen = any(shot.probe and shot.distance > shot.probe.floor for shot in tried)
    how = "too rare to hand over" if is_seen else "not seen"
    return f" Seen from K={least.setup.k}; {how} at K={k}, in {counted(len(tried), 'response')}."


def _add_length(finding: Finding, shots: list[Shot], basis: Basis) -> None:
    counts = [(s.response.prompt_tokens, s.distance > basis.floor) for s in shots]
    shown = [tokens for tokens, is_hit in counts if tokens and is_hit]
    if not shown:
        return
    finding.from_tokens = least = min(shown)
    what = "Answers" if finding.reaches_text else "Logprobs"
    finding.summary = f"{what} vary in prompts of {least:,} tokens or more."
    finding.evidence += f" Seen from {least:,} prompt tokens"
    below = max((tokens for tokens, _ in counts if tokens and tokens < least - 16), default=None)
    finding.evidence += f"; not seen at {below:,}." if below else "."


def _not_found(standing: Standing, factor: Factor) -> Finding:
    code = factor.code
    shots = [
        s for s in standing.current if s.probe and s.probe.factor == code and s.side == "tried"
    ]
    if code == "sampling" and not shots:
        return _sampling_untried(standing, factor)
    if why := _why_untested(standing, factor, shots):
        return Finding(code=code, status="untested", evidence=why)
    inquiries = [each for each in standing.ledger.inquiries.values() if each.probe.factor == code]
    tests = [each for each in inquiries if each.probe.purpose == "confirm"]
    p_value = min((test.bet.p_value for test in tests), default=None)
    if (p_value or 1) <= _SUGGESTIVE or _is_unexplained(standing, shots, tests):
        evidence = (
            f"{sum(bool(shot.distance) for shot in shots)} of {counted(len(shots), 'response')}"
            f" differed {factor.condition(shots[-1].setup)}, too few to confirm on fresh tries."
        )
        return Finding(code=code, status="inconclusive", evidence=evidence, p_value=p_value)
    finding = _not_seen(standing, factor, shots)
    finding.p_value = p_value
    return finding


def _why_untested(standing: Standing, factor: Factor, shots: list[Shot]) -> str | None:
    run = standing.ledger.run
    if factor.code == "load" and shots:
        load = load_of(standing.ledger.results(max(shots, key=lambda s: s.setup.k).arm.name))
        if standing.is_serial or (load.in_flight_mean or _OVERLAP) < _OVERLAP:
            return "The server worked on one request at a time, so it never met any load."
    if shots and factor.needs_cached_tokens() and not any(map(standing.was_warm, shots)):
        engine = engine_named(run.server.engine)
        return (
            "The server counts cached tokens and reported none: its cache is off, or the prompts"
            f" are shorter than a cache block. {engine.cache_block if engine else ''}"
        ).strip()
    if shots:
        return None
    sent = [s for s in standing.ledger.shots if s.probe and s.probe.factor == factor.code]
    if failure := next((shot.response.error for shot in sent if shot.response.error), None):
        return f"Its requests failed ({failure.label})."
    if sent:
        return "Its responses were empty, or had no usual answer to be set against."
    if run.earlier:
        return "It was not found before, so it was not repeated."
    if not standing.calm:
        return "No answer could be compared with another."
    if factor.code == "length" and run.ending == "decided":
        return "No longer prompt was tried, and the request did not vary as it is."
    return factor.why_untried(run) or "The diagnosis ended before it."


def _is_unexplained(standing: Standing, shots: list[Shot], tests: list[Inquiry]) -> bool:
    """A response went further off than any control did, and no later test has put that down."""
    is_refuted = standing.found and any(
        len(test.tried) >= _TRIES_TO_REFUTE and not test.wins for test in tests
    )
    if is_refuted or any(test.control_hits for test in tests):
        return False
    return any(
        shot.probe
        and not shot.probe.steadies
        and shot.distance > max(shot.probe.floor, standing.noise_floor)
        for shot in shots
    )


def _not_seen(standing: Standing, factor: Factor, shots: list[Shot]) -> Finding:
    if factor.needs_cached_tokens():
        shots = list(filter(standing.was_warm, shots))
    top = max(shots, key=lambda shot: (shot.setup.k, shot.response.prompt_tokens or 0))
    shots = [shot for shot in shots if shot.setup.k == top.setup.k]
    condition = factor.condition(top.setup)
    if factor.code == "length" and top.response.prompt_tokens:
        condition = f"in prompts of up to {top.response.prompt_tokens:,} tokens"
    differing = sum(s.distance > min(s.probe.floor, LOGPROBS_ONLY) for s in shots if s.probe)
    if top.probe and top.probe.steadies:
        evidence = "Taking it away did not steady the answers."
    elif any(shot.distance for shot in shots):
        evidence = (
            f"{differing} of {counted(len(shots), 'response')} {condition} differed in text, which"
            " is not beyond what happens without it."
        )
    else:
        evidence = none_of(len(shots), condition)
    return Finding(
        code=factor.code,
        status="not_seen",
        evidence=" ".join([evidence, *_reservations(standing, factor, top)]),
        upper_bound=share_at_most(differing, len(shots)),
    )


def _reservations(standing: Standing, factor: Factor, top: Shot) -> list[str]:
    said = []
    if factor.needs_cached_tokens() and not standing.counts_cached:
        said.append("The server does not count cached tokens, so no hit was confirmed.")
    if top.setup.k > 1:
        load = load_of(standing.ledger.results(top.arm.name))
        at_once = load.generating_mean if load.queued else load.in_flight_mean
        if at_once is not None and at_once < _ENOUGH_LOAD * top.setup.k:
            said.append(f"Only about {at_once:.0f} were served at once.")
        company = [each for each in standing.ledger.filler if each.arm == top.arm.name]
        if (failed := sum(each.error is not None for each in company)) > len(company) / 4:
            said.append(f"{failed} of the {len(company)} requests beside them failed.")
        answered = {each.company for each in company if each.error is None}
        if lost := [
            KINDS[kind] for kind in top.setup.company if kind in KINDS and kind not in answered
        ]:
            said.append(f"No neighbour was answered with {listed(lost)}.")
    return said


def _sampling_untried(standing: Standing, factor: Factor) -> Finding:
    """It is tried only where answers vary alone."""
    calm = standing.calm
    if calm and not any(shot.in_text for shot in calm):
        evidence = f"In {counted(len(calm), 'response')} alone, the text was always the usual one."
        bound = share_at_most(0, len(calm))
        return Finding(code=factor.code, status="not_seen", evidence=evidence, upper_bound=bound)
    return Finding(
        code=factor.code, status="untested", evidence=_why_untested(standing, factor, []) or ""
    )
