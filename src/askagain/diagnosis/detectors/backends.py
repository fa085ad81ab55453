"""Several backends at one address, such as replicas with other weights behind a load balancer.

They give themselves away by a fingerprint or a model name, or because one request, asked many times
in a row, has a few answers that are each steady. Mixed backends hide whatever else varies. A
router names its providers, and each of those is asked by name.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from askagain.analysis.arm_results import are_comparable
from askagain.analysis.backends import backend_namer
from askagain.analysis.providers import providers_in
from askagain.diagnosis import effort
from askagain.diagnosis.detector import Detector, Monitor
from askagain.diagnosis.detectors.first import first_result
from askagain.diagnosis.detectors.replayed import REPLAYED
from askagain.diagnosis.evidence import Result, is_answer
from askagain.diagnosis.findings import pair_of
from askagain.diagnosis.planner import PlannedBatch, Planner, Steps
from askagain.diagnosis.prober import Hypothesis
from askagain.diagnosis.reference import cap_for
from askagain.diagnosis.search import Search
from askagain.diagnosis.state import DiagnosisState
from askagain.diagnosis.triggers import Trigger
from askagain.difference.alignment import generated_text
from askagain.difference.floor import NO_FLOOR, scale_of
from askagain.difference.vectors import has_a_zero_vector
from askagain.schema.batches import Probe, Setup
from askagain.schema.divergence import Severity
from askagain.schema.findings import Claim, Finding
from askagain.schema.formatting import counted, listed
from askagain.schema.plan import Prompt
from askagain.schema.rates import Providers
from askagain.schema.response import Response
from askagain.schema.sizes import Size
from askagain.wording import providers as wording

# The code of the probe that asks each provider of a router.
_PROVIDERS = "providers"
_MAX_GROUPS, _MAX_UNGROUPED = 4, 2
# With no logprobs, answers must diverge at their first word on so many prompts.
_PROMPTS_BY_TEXT = 3
# Groups count as backends by their answers alone if this share is outside the largest. Below the
# second share, the request is repeated as often again first.
_MIN_MINORITY, _CLEAR_MINORITY = 0.24, 0.33

Group = list[Result]
"""Answers to one request that are alike."""


@dataclass(frozen=True)
class Replicas:
    """Groups of answers that come from different backends."""

    groups: list[Group]
    """The answers to one prompt, with the largest group first."""
    across: Result
    """An answer of the second group, set against one of the first."""
    size: Size | None
    signs: list[str]
    """The reasons, as clauses. Without one, two steady answers could be those of a near tie."""
    tries: int


class Backends(Detector):
    code = "backends"
    title = "Mixed backends"
    phrase = "from one backend to another"
    aside = "Several backends answered."
    verdict = "Several backends answer at this address, and they disagree."
    needs_text = False
    is_fixed_when_not_seen = True
    fix_changes_the_weights = True

    def monitor(self, search: Search) -> Monitor:
        return _BackendMonitor(search)

    def reason_to_stop(self, state: DiagnosisState) -> str | None:
        if state.memo(_replicas) or state.memo(_providers):
            return "Several backends answered, which hides whatever else varies."
        return None

    def after_the_checks(self, planner: Planner) -> Steps[None]:
        """Ask each of a router's providers the same prompts, with a few words before them."""
        names = planner.run.server.providers[: effort.MAX_PROVIDERS]
        if len(names) < 2 or planner.dialect.gives != "text" or planner.run.must_sample:
            return
        planner.activity = "asking each provider"
        prompts = planner.prompts[: effort.PROMPTS_FOR_PROVIDERS]
        like = Setup(cap=cap_for(planner, (), effort.DEFAULT_CAP), before=())
        like = like.but(logprobs=planner.run.server.logprobs or None)
        probe = Probe(
            number=planner.next_probe_number(), factor=_PROVIDERS, purpose="screen", anchors=[]
        )
        for words in range(-(-effort.PROMPTS_FOR_PROVIDERS // len(prompts))):
            setups = (like.but(provider=name, openings=(words,) if words else ()) for name in names)
            yield from planner.send([PlannedBatch("follow", s, prompts) for s in setups], probe)

    def concludes_when_untestable(self, state: DiagnosisState) -> bool:
        return not REPLAYED.reason_to_stop(state)

    def conclude(self, state: DiagnosisState) -> Finding:
        if providers := state.memo(_providers):
            return self._of_providers(providers, state)
        replicas = state.memo(_replicas)
        finding = self._of_replicas(replicas) if replicas else self._by_their_names(state)
        if finding.status == "found":
            finding.layer = "deployment"
        if across := _across_backends(state):
            finding.kind, finding.reaches_text = "mismatch", across.in_text
            finding.pair = pair_of(across, ("one", "other")) if across.in_text else None
        return finding

    def _of_providers(self, providers: Providers, state: DiagnosisState) -> Finding:
        finding = self.finding("found", wording.sentences(providers))
        finding.layer, finding.providers = "deployment", providers
        if across := _across_backends(state):
            finding.kind = "mismatch" if providers.odd else "unknown"
            finding.reaches_text = across.in_text
            assert across.reference
            names = across.reference.provider or "", across.response.provider or ""
            finding.pair = pair_of(across, names) if across.in_text else None
        return finding

    def verdict_on(self, finding: Finding) -> str | None:
        if finding.providers and (odd := finding.providers.odd):
            return wording.verdict(finding.providers, odd)
        return self.verdict

    def advise_on_no_bug(self, finding: Finding, state: DiagnosisState) -> None:
        super().advise_on_no_bug(finding, state)
        if finding.providers:
            finding.advice = "To diagnose one provider, give its name with --provider."
        if finding.providers and (odd := finding.providers.odd):
            field = wording.exclusion(odd.name)
            finding.advice = f"Leave it out, by adding {field} to your requests. {finding.advice}"

    def _of_replicas(self, replicas: Replicas) -> Finding:
        counts = list(map(len, replicas.groups))
        finding = self.finding(
            "found",
            f"One request has {len(counts)} steady answers:"
            f" {listed([f'{count}×' for count in counts])} in {replicas.tries} tries.",
        )
        finding.evidence += f" That is several backends, since {listed(replicas.signs)}."
        finding.size, finding.shares = replicas.size, [count / sum(counts) for count in counts]
        return finding

    def _by_their_names(self, state: DiagnosisState) -> Finding:
        run = state.run
        answered = [response for response in run.responses if response.error is None]
        if namer := backend_namer(run):
            finding = self.finding("found", f"{len(set(map(namer, answered)))} backends answered.")
            finding.evidence = f"The fingerprint, model or provider changed, so {finding.summary}"
            return finding
        if run.server.unsteady:
            return self.finding(
                "found",
                f"The server gives its {listed(run.server.unsteady)} otherwise when asked again.",
            )
        if in_a_row := sum(bool(r.probe and r.probe.factor == self.code) for r in state.compared):
            return self.finding(
                "not_seen",
                f"{counted(in_a_row, 'answer')} in a row fell into no groups that are far apart.",
            )
        if not any(r.fingerprint or r.model or r.provider for r in answered):
            return self.finding("untested", "The responses name no fingerprint, model or provider.")
        return self.finding(
            "not_seen",
            f"The fingerprint, model and provider were the same in {len(answered):,} responses.",
        )

    def observations(self, state: DiagnosisState) -> Iterable[Result]:
        return filter(None, [_across_backends(state)])

    def trigger(self, state: DiagnosisState) -> Trigger | None:
        across = _across_backends(state)
        return replace(Trigger.observed(self.code, across), has_no_lead_in=True) if across else None

    def spoils_the_reference(self, finding: Finding) -> bool:
        return True

    def retry(self, search: Search, claim: Claim, before: DiagnosisState) -> Steps[None]:
        return _ask_in_a_row(search, search.planner.prompts)


class _BackendMonitor(Monitor):
    """Looks for backends at the first sign of them, and again once sampling has been turned off."""

    def __init__(self, search: Search) -> None:
        self._search = search
        self._checked: set[Hashable] = set()

    def explains(self, outliers: Sequence[Result]) -> Steps[bool]:
        search, first = self._search, first_result(self._search.planner.evidence)
        is_first_far_off = first and first.divergence.severity >= Severity.BEYOND_ROUNDING
        has_a_sign = outliers or search.planner.run.server.unsteady or is_first_far_off
        if has_a_sign and search.reference.sampling not in self._checked:
            self._checked.add(search.reference.sampling)
            suspect = outliers[0].source if outliers else None
            yield from _ask_in_a_row(search, sorted(search.prompts, key=lambda p: p.id != suspect))
        return search.state.memo(_replicas) is not None


def _ask_in_a_row(search: Search, prompts: Sequence[Prompt]) -> Steps[None]:
    """Repeat a request with none between, or a balancer that takes turns would show one side."""
    planner, setup = search.planner, search.reference.but(before=())
    planner.activity = "looking for several backends"
    if setup.logprobs:
        setup = setup.but(cap=min(setup.cap or effort.BACKEND_TOKENS, effort.BACKEND_TOKENS))
    probe = search.prober.probe(Hypothesis.of_one_setup(Backends.code, setup), "screen")
    batch = PlannedBatch("anchor", setup, [prompts[0]] * effort.BACKEND_REPEATS)
    results = yield from planner.send([batch], probe)
    if (groups := _groups_in(results)) and _minority_of(groups) < _CLEAR_MINORITY:
        results += yield from planner.send([batch], probe)
    is_open = _groups_in(results) or planner.run.server.unsteady or planner.run.earlier
    for prompt in prompts[1:][: effort.OTHER_BACKEND_PROMPTS]:
        if is_open and not search.state.memo(_replicas):
            batch = PlannedBatch("anchor", setup, [prompt] * effort.OTHER_BACKEND_REPEATS)
            yield from planner.send([batch], probe)


def _across_backends(state: DiagnosisState) -> Result | None:
    """Find a response that differs from another backend's answer to the very same request."""
    if replicas := state.memo(_replicas):
        return replicas.across
    if providers := state.memo(_providers):
        return _across_providers(state, providers)
    firsts: dict[tuple[str, str], Response] = {}
    for result in state.evidence.results:
        response = result.response
        if result.arm.role in ("written", "reference") and is_answer(response):
            first = firsts.setdefault((result.arm.name, result.prompt.id), response)
            is_elsewhere = first.part == response.part and not are_comparable(first, response)
            if is_elsewhere and (across := state.evidence.compared(result, first)).in_text:
                return across
    return None


def _providers(state: DiagnosisState) -> Providers | None:
    """Set the providers against each other, once each has been asked enough."""
    asked = state.evidence.results_of(_PROVIDERS)
    return providers_in(state.run, (result.response for result in asked)) if asked else None


def _across_providers(state: DiagnosisState, providers: Providers) -> Result | None:
    """Find an answer that differs from another provider's, and the odd one's if there is one."""
    asked = [r for r in state.evidence.results_of(_PROVIDERS) if is_answer(r.response)]
    name = (providers.odd or providers.each[-1]).name
    others = {r.prompt.id: r.response for r in asked if r.response.provider != name}
    own = (r for r in asked if r.response.provider == name and r.prompt.id in others)
    compared = (state.evidence.compared(result, others[result.prompt.id]) for result in own)
    return max((r for r in compared if r.divergence), key=lambda r: r.in_text, default=None)


def _replicas(state: DiagnosisState) -> Replicas | None:
    """Judge the latest check, since sampling may have been turned off just before it."""
    evidence = state.evidence
    asked = evidence.results_of(Backends.code)
    by_prompt: dict[str, list[Result]] = {}
    for result in (result for result in asked if result.probe == asked[-1].probe):
        by_prompt.setdefault(result.source, []).append(result)
    first, *others = by_prompt.values() or [[]]
    if not (groups := _groups_in(first)):
        return None
    pairs = [(group[-1], groups[0][-1]) for group in groups[1:]]
    pairs += [pair for results in others for pair in _unlike_pairs(results)]
    across = [evidence.compared(ours, theirs.response) for ours, theirs in pairs]
    vectors = (vector for result in asked for vector in result.response.vectors)
    of_their_origin = list(_signs_of_their_origin(first, groups))
    # Rubbish is a fault of one server, unless something else tells its answers apart.
    is_rubbish = any(result.is_degenerate for result in across) or has_a_zero_vector(vectors)
    if is_rubbish and not of_their_origin:
        return None
    # Every path meets each of the backends, so none of them is a floor here.
    size = state.sizes.of_results(across, NO_FLOOR)
    # A fault of one server that strikes now and then may well give the same wrong answer twice.
    is_common = _minority_of(groups) >= _MIN_MINORITY
    signs = [*(_signs_in_the_answers(across, size) if is_common else ()), *of_their_origin]
    if unsteady := evidence.run.server.unsteady:
        signs.append(f"the server gives its {listed(unsteady)} otherwise when asked again")
    return Replicas(groups, across[0], size, signs, len(first)) if signs else None


def _groups_in(results: Sequence[Result]) -> list[Group]:
    """Group the answers, if nearly all fall into a few groups. Each one's first may be cold."""
    keys: list[Callable[[Result], Hashable]] = [_exactly, lambda r: generated_text(r.response)]
    for key in keys:
        alike: dict[Hashable, Group] = {}
        for result in results:
            if is_answer(result.response):
                alike.setdefault(key(result), []).append(result)
        groups = sorted((group for group in alike.values() if group[1:]), key=len, reverse=True)
        is_exact = all(len(set(map(_exactly, group))) <= 2 for group in groups)
        is_all = sum(map(len, groups)) >= max(effort.BACKEND_REPEATS, len(results)) - _MAX_UNGROUPED
        if 1 < len(groups) <= _MAX_GROUPS and is_exact and is_all:
            return groups
    return []


def _minority_of(groups: Sequence[Group]) -> float:
    """Return the share of the grouped answers that are outside the largest group."""
    return 1 - len(groups[0]) / sum(map(len, groups))


def _exactly(result: Result) -> Hashable:
    tokens = result.response.tokens
    return generated_text(result.response), tokens and tokens.digest()


def _unlike_pairs(results: list[Result]) -> list[tuple[Result, Result]]:
    distinct = list({_exactly(r): r for r in results if is_answer(r.response)}.values())
    return [(result, distinct[0]) for result in distinct[1:]]


def _signs_in_the_answers(across: Sequence[Result], size: Size | None) -> Iterator[str]:
    differences = [(result.source, result.difference) for result in across if result.difference]
    if size is None:
        at_once = {source for source, difference in differences if difference.divergence_point == 0}
        if len(at_once) >= _PROMPTS_BY_TEXT:
            yield f"they diverge at the first word on {len(at_once)} prompts"
        return
    # Steady groups are evidence too, so the gap need only pass what sound servers round by.
    scale = scale_of(size.unit)
    is_far = size.gap > scale.max_floor or (size.ci and size.ci[0] > scale.highest_seen)
    if size.kind == "corruption" or is_far:
        yield "they are further apart than rounding takes them"


def _signs_of_their_origin(results: Sequence[Result], groups: Sequence[Group]) -> Iterator[str]:
    """Yield what else goes with the groups: a header, the count of prompt tokens, or their turn."""
    number_of = {id(result): number for number, group in enumerate(groups) for result in group}
    grouped = [(number_of[id(r)], r.response) for r in results if id(r) in number_of]
    for name in grouped[0][1].headers:
        pairs = {(response.headers.get(name), number) for number, response in grouped}
        if len(pairs) == len(dict(pairs)) <= _MAX_GROUPS and None not in dict(pairs):
            yield f"the header {name} goes with them"
    lengths = {(response.prompt_tokens, number) for number, response in grouped}
    if len(lengths) == len(dict(lengths)) == len(groups):
        yield "they count the prompt's tokens otherwise"
    turns = [number_of.get(id(result)) for result in results]
    periods = range(2, _MAX_GROUPS + 1)
    if None not in turns and any(turns[period:] == turns[:-period] for period in periods):
        yield "they come by turns"


BACKENDS = Backends()
