"""The finding of a factor that was confirmed."""

from askagain.diagnosis.factors import FACTORS
from askagain.diagnosis.factors.factor import Factor
from askagain.diagnosis.findings.blindness import observed_in
from askagain.diagnosis.findings.cases import Basis
from askagain.diagnosis.findings.evidence import ProbeResults, Result
from askagain.diagnosis.findings.not_found import not_found
from askagain.diagnosis.findings.pairs import most_telling, pair_of
from askagain.diagnosis.findings.so_far import SoFar
from askagain.diagnosis.findings.twins import is_over_reused
from askagain.difference.divergence import LOOP
from askagain.difference.judge import layer_of, verdict
from askagain.difference.size_words import in_full, what_moves
from askagain.schema.findings import DifferenceKind, Finding, Layer
from askagain.schema.formatting import counted, p_text
from askagain.schema.sizes import Size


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
        return not_found(so_far, factor)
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
    if not finding.only_with:
        # It was tried streamed, or warm for want of a switch, and a later test showed that matters.
        others = (each.probe for each in so_far.confirmed if factor.code in each.probe.only_with)
        implied = ("stream",) if so_far.can_bypass else ("stream", "cache")
        finding.only_with = [probe.factor for probe in others if probe.factor in implied]
    hits = [result for unit in test.hits for result in unit]
    if least.setup.twin:
        _add_twin(finding, hits)
    if "holding" in least.setup.company:
        _add_tokens_held(finding, so_far, basis.least.unit)
    if factor.code == "cache":
        # No server is shipped whose every hit is rubbish, so something has happened to this one.
        is_rubbish = all(result.distance >= LOOP for result in hits) and not finding.only_with
        finding.is_in_state = is_rubbish and len(test.hits) == len(test.tried)
    return finding


def layer_among(results: list[Result]) -> Layer | None:
    """A fault of the parser or of the sampler stands out, even where the model rounds too."""
    layers = {layer_of(result.difference) for result in results if result.difference}
    by_gravity: tuple[Layer, ...] = ("parser", "sampler", "model")
    return next((layer for layer in by_gravity if layer in layers), None)


def _add_twin(finding: Finding, hits: list[Result]) -> None:
    finding.twin = hits[-1].setup.twin
    if reused := next((result.response for result in hits if is_over_reused(result)), None):
        said = (
            f" The server reused {reused.cached_tokens:,} of its {reused.prompt_tokens:,} tokens,"
            " though the two part near the top."
        )
        finding.summary, finding.evidence = finding.summary + said, finding.evidence + said


def _add_tokens_held(finding: Finding, so_far: SoFar, unit: list[Result]) -> None:
    observed = observed_in(so_far.evidence, unit)
    held = sum(each.prompt_tokens or 0 for each in [*observed.responses, *observed.beside])
    finding.tokens_held = held or None
    finding.evidence += f" The requests in flight held about {held:,} tokens." if held else ""
    if preempted := max(result.response.preemptions or 0 for result in unit):
        said = f" The server counted {counted(preempted, 'preemption')} meanwhile."
        finding.summary, finding.evidence = finding.summary + said, finding.evidence + said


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


def _found(so_far: SoFar, test: ProbeResults, condition: str, results: list[Result]) -> Finding:
    factor = FACTORS[test.probe.factor]
    moved = [result for result in results if result.distance > test.probe.floor]
    # Below the floor are forks that the server also makes without this factor.
    telling = most_telling(moved)
    what = "Answers" if telling else "Logprobs"
    what = what_moves(so_far.sizes.overall).capitalize() if so_far.is_of_vectors else what
    codes = {factor.code, *test.probe.only_with}
    size = so_far.sizes.alone(results) if test.probe.steadies else so_far.sizes.of(codes)
    size = None if factor.code == "sampling" else size
    if size and size.kind == "rounding" and any(map(is_over_reused, moved)):
        size.kind, size.why = "unknown", "text was reused that had stood after other words"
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
        kind="sampling" if factor.code == "sampling" else _own_kind(so_far, moved, size),
        size=size,
        layer="sampler" if factor.code == "sampling" else layer_among(moved),
        only_with=test.probe.only_with,
        pair=telling and pair_of(telling, factor.labels(telling.setup)),
    )


def _own_kind(so_far: SoFar, moved: list[Result], size: Size | None) -> DifferenceKind | None:
    """A fault that strikes even alone strikes under a factor too, and is not that factor's."""
    kind = kind_among(so_far, moved, size)
    if kind != "corruption" or (size and size.kind == "corruption"):
        return kind
    strays = (result for result in so_far.calm if result.distance)
    is_bad_alone = so_far.sizes.is_faulty_alone or "corruption" in map(so_far.kind_of, strays)
    bad = sum(so_far.kind_of(result) == "corruption" for result in moved)
    return "unknown" if is_bad_alone and 2 * bad < len(moved) else kind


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
