"""What a diagnosis knows so far: the confirmed factors, the idle noise, and each difference's size.

Everything here is derived from the evidence, and is computed only when it is asked for.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property
from itertools import dropwhile
from typing import Any, TypeVar, get_args

from askagain.analysis.blind_spots import BlindSpot
from askagain.analysis.traffic import load_of
from askagain.diagnosis.evidence import Evidence, ProbeResults, Result, is_answer
from askagain.diagnosis.speed import lengths_of
from askagain.difference.alignment import generated_text
from askagain.difference.divergence import AnswerDifference, threshold_over
from askagain.difference.floor import Floor
from askagain.difference.gaps import Series
from askagain.difference.judge import (
    Allowances,
    judge,
    samples,
    server_penalises,
    sets_a_penalty,
)
from askagain.difference.repetition import loops_by_itself
from askagain.difference.size import is_too_far_for_one_prompt, size_of
from askagain.schema.batches import Setup
from askagain.schema.divergence import Divergence, Severity
from askagain.schema.findings import DifferenceKind
from askagain.schema.plan import SEED_FIELDS, Role, SamplingRole
from askagain.schema.rates import Load
from askagain.schema.run import Run
from askagain.schema.sizes import CACHE, GENERATION, LOAD, REPEAT, Size

IDLE_NOISE = "alone"
"""The code of a probe whose treatment is to do nothing, so that its responses are idle ones."""
REREADING = "generation"
"""The code of a probe whose answers are set against the server's own rereading of them."""
LOAD_ARM: Role = "load"
"""The first arm under plain load, which shows how many requests the server works on at once."""

# A server that generates for fewer requests than this at once is working on one at a time.
_SERIAL_BELOW = 1.5
# So many answers must pass over the likeliest token before the server is taken to sample.
_OFF_TOP_FOR_SAMPLING = 3

T = TypeVar("T")


class EnginePath(Enum):
    """A path through the engine. Factors that share one cannot show each other's rounding.

    Its value is the path's name in a size.
    """

    CACHE = "cache"
    BATCH = "load"

    @property
    def probe_code(self) -> str:
        """Return the code of a probe that takes this path only to measure its rounding."""
        return f"{self.value}_rounding"


class Cause:
    """Something that a finding can name. This is all that the state needs to know of one.

    `Detector` adds what a cause sends, concludes and rechecks.
    """

    code: str
    """Its name in a report, and for `--only`."""
    title: str
    """Heads its line on a screen."""
    engine_path: EnginePath | None = None
    is_a_fault = True
    """False for what is as the user asked, so that the search for a fault goes on in earnest."""
    spoils_the_checks = True
    """Where it stops the search, a check that passes says nothing either."""
    is_about_order = False
    """Once it is found, every measured request must be sent straight after a copy of itself."""

    def condition(self, setup: Setup) -> str:
        """Complete the sentence "Answers change …" for responses sent under this setup."""
        raise NotImplementedError

    def results_in_doubt(self, state: "DiagnosisState") -> Iterable[Result]:
        """List results that this cause makes meaningless, so that no other is blamed for them."""
        return ()

    def reason_to_stop(self, state: "DiagnosisState") -> str | None:
        """Say in a sentence why this cause leaves no factor to test, if it does."""
        return None


@dataclass
class DiagnosisState:
    """A snapshot of what the evidence shows. Take another after each step."""

    evidence: Evidence
    causes: Sequence[Cause]
    """Every factor and detector."""
    is_live: bool = False
    """The search is going on, as against one that has ended or was stopped."""
    _memos: dict[Callable[..., Any], Any] = field(default_factory=dict)

    @property
    def run(self) -> Run:
        return self.evidence.run

    def cause(self, code: str) -> Cause | None:
        return next((cause for cause in self.causes if cause.code == code), None)

    def memo(self, derive: Callable[["DiagnosisState"], T]) -> T:
        """Call a function of this state once, however often its result is asked for."""
        if derive not in self._memos:
            self._memos[derive] = derive(self)
        result: T = self._memos[derive]
        return result

    @cached_property
    def confirmed(self) -> list[ProbeResults]:
        """List the tests that were won."""
        probes = self.evidence.probes.values()
        return [test for test in probes if test.probe.purpose == "confirm" and test.is_confirmed]

    @cached_property
    def found(self) -> list[Cause]:
        """List the causes that a test has confirmed."""
        codes = {test.probe.factor for test in self.confirmed}
        return [cause for cause in self.causes if cause.code in codes]

    def is_left_out(self, cause: Cause) -> bool:
        """Tell whether `--only` kept the diagnosis from trying this cause."""
        only = self.run.spec.settings.get("only") if self.run.spec else None
        return isinstance(only, str) and cause.code not in only.split(",")

    def may_act(self, *causes: Cause) -> bool:
        """Tell whether any of these was found, or was never cleared."""
        return any(
            cause in self.found or self.is_left_out(cause) or self._was_not_reached(cause)
            for cause in causes
        )

    def _was_not_reached(self, cause: Cause) -> bool:
        """Tell whether the search was cut short before it could find this cause or clear it."""
        tried = self.treatments_of([cause.code]) if self._was_cut_short else None
        return tried is not None and (not tried or any(result.divergence for result in tried))

    @property
    def _was_cut_short(self) -> bool:
        return not self.is_live and (self.run.status != "complete" or self.run.ending == "budget")

    @cached_property
    def stopped_by(self) -> Cause | None:
        """Return the cause that leaves no factor to test, such as a response cache."""
        return next((cause for cause in self.causes if cause.reason_to_stop(self)), None)

    @cached_property
    def no_real_answers(self) -> BlindSpot | None:
        return self.evidence.no_real_answers()

    @property
    def is_untestable(self) -> bool:
        """Tell whether no factor can be tested on this server."""
        return bool(self.stopped_by or self.no_real_answers)

    @cached_property
    def compared(self) -> list[Result]:
        """List the responses to the user's request that have a reference.

        Failed tries at steadying it were sampled otherwise, so they say nothing of it.
        """
        in_doubt = {id(result) for cause in self.causes for result in cause.results_in_doubt(self)}
        return [
            result
            for result in self.evidence.results
            if result.difference
            and id(result) not in in_doubt
            and result.arm.role not in get_args(SamplingRole)
            and (not result.setup.sampling or result.setup.sampling == self._steadying_sampling)
        ]

    @cached_property
    def current(self) -> list[Result]:
        """List those compared responses that were sent after the reference was steadied."""
        results = self.compared
        for test in self._steadyings:
            before, after = test.treatments[0][0].setup, test.controls[0][0].setup
            for name in ("sampling", "logprobs", "kept"):
                if (steady := getattr(after, name)) != getattr(before, name):
                    results = [r for r in results if getattr(r.setup, name) == steady]
        return results

    @cached_property
    def idle(self) -> list[Result]:
        """List the current responses that were sent alone, with nothing done to provoke them."""
        return list(filter(_is_idle, self.current))

    @cached_property
    def idle_outliers(self) -> list[Result]:
        return [result for result in self.idle if result.divergence]

    @cached_property
    def noise_threshold(self) -> Divergence:
        """Return the divergence up to which a response may be only the server's idle noise."""
        return threshold_over(result.difference for result in self.idle if result.difference)

    def is_steady(self, threshold: Divergence) -> bool:
        """Tell whether no idle response has passed this threshold."""
        return all(result.divergence <= threshold for result in self.idle)

    def threshold_explained_by(self, causes: Iterable[Cause]) -> Divergence:
        """Return the divergence that those of these causes that were found can account for."""
        codes = {cause.code for cause in causes if cause in self.found}
        treated = [r for r in self.current if r.difference and r.is_treatment_of(codes)]
        seen = threshold_over((r.difference for r in treated if r.difference), near_ties_too=True)
        if not any(r.response.tokens and not samples(r.parameters) for r in treated):
            return seen
        # A few responses do not show how far rounding goes in many.
        return max(seen, Divergence(Severity.TEXT, self.evidence.floor.limits().wide_margin))

    def treatments_of(self, codes: Collection[str]) -> list[Result]:
        return [result for result in self.compared if result.is_treatment_of(codes)]

    def classify(self, result: Result) -> DifferenceKind:
        """Classify a differing response as rounding, corruption, a leak, sampling or unknown."""
        assert result.difference
        is_sampled = bool(self._steadying_sampling) and not result.setup.sampling
        allowances = replace(
            self.allowances,
            samples=is_sampled or samples(result.parameters) or self.samples_regardless,
            has_penalty=self.allowances.has_penalty or sets_a_penalty(result.parameters),
            # A seed that is lost beside requests without one is sampling, and has its own advice.
            has_a_seed=not result.parameters.keys().isdisjoint(SEED_FIELDS)
            and "unseeded" not in result.setup.company
            and not (is_sampled or self.varies_when_idle),
        )
        kind = judge(self.sizes.as_judged(result), allowances)
        is_open = kind == "corruption" and not result.is_degenerate and self._ended_at_idle_noise
        return "unknown" if is_open else kind

    @cached_property
    def _ended_at_idle_noise(self) -> bool:
        """Tell whether the search was cut short while it looked into why idle answers vary.

        Sampling, a second backend or a swap of weights may then be why, and none is corruption.
        """
        if not (self._was_cut_short and self.idle_outliers):
            return False
        paths = {cause.code for cause in self.causes if cause.engine_path}
        since = dropwhile(lambda r: r is not self.idle_outliers[0], self.evidence.results)
        return not any(r.is_treatment_of(paths) for r in since)

    def is_a_bug(self, result: Result) -> bool:
        """Tell whether this one response shows a leak or corruption."""
        return bool(result.divergence) and self.classify(result) in ("leak", "corruption")

    def shows_its_fault(self, result: Result) -> bool:
        """Tell whether a response is fit to illustrate a bug, and is not one that only rounded."""
        series = _before_diverging(result)
        if series and result.divergence and not self.is_a_bug(result):
            return (
                series.part_over(self.sizes.as_judged(result).floor.limits(series).rounding)
                is not None
            )
        return bool(result.divergence)

    def shows_a_bug(self, codes: Collection[str]) -> bool:
        """Tell whether these factors give a leak or corruption, by one response or by size."""
        size = self.sizes.of(codes)
        is_by_size = size is not None and size.kind == "corruption"
        return is_by_size or any(map(self.is_a_bug, self.treatments_of(codes)))

    @cached_property
    def allowances(self) -> Allowances:
        """Return what this server and model do without any fault."""
        answers = {
            generated_text(result.response)
            for result in self.evidence.results
            if result.arm.role == "reference" and result.side != "tried"
            if is_answer(result.response) and not result.prompt.is_long_input
        }
        return Allowances(
            loops=any(map(loops_by_itself, answers)),
            has_penalty=server_penalises(self.run),
        )

    @cached_property
    def has_collapsed(self) -> bool:
        """Tell whether some answer collapsed or leaked, which no lossy setting excuses."""
        return any(self.is_a_bug(result) for result in self.compared if result.is_degenerate)

    @cached_property
    def varies_when_idle(self) -> bool:
        return any(result.in_text for result in self.idle)

    @cached_property
    def samples_regardless(self) -> bool:
        """Tell whether the idle server keeps taking tokens that it ranks well below others."""
        differences = [r.difference for r in self.idle if r.difference and r.difference.in_text]
        off_top = sum(difference.is_off_top for difference in differences)
        has_own_penalty = self.run.server.repeat_penalty is not None
        return not has_own_penalty and off_top >= max(_OFF_TOP_FOR_SAMPLING, len(differences) / 4)

    @property
    def was_steadied(self) -> bool:
        """Tell whether the request varied when idle until some factor was taken away."""
        return bool(self._steadyings)

    @cached_property
    def sizes(self) -> "Sizes":
        return Sizes(self)

    @property
    def is_of_vectors(self) -> bool:
        """Tell whether the server returns embeddings or scores, and no text."""
        return any(result.response.vectors for result in self.evidence.results[:8])

    @cached_property
    def can_bypass(self) -> bool:
        """Tell whether a request can skip the prompt cache, as far as the server's counts show."""
        cold = (result.response for result in self.evidence.results if result.arm.cache == "bypass")
        has_switch = bool(self.run.server.cache_switch)
        return has_switch and not any(response.cached_tokens for response in cold)

    @cached_property
    def counts_cached_tokens(self) -> bool:
        return any(result.response.cached_tokens is not None for result in self.evidence.results)

    def was_warm(self, result: Result) -> bool:
        """Tell whether a response or its reference met the cache, or might have uncounted."""
        counts = (side.cached_tokens for side in (result.response, result.reference) if side)
        return not self.counts_cached_tokens or any(counts)

    @cached_property
    def load(self) -> Load | None:
        """Return what the first batches under load met, if any were sent."""
        has_arm = any(result.arm.name == LOAD_ARM for result in self.evidence.results)
        return load_of(self.evidence.arm_results(LOAD_ARM)) if has_arm else None

    @property
    def is_serial(self) -> bool:
        """Tell whether the server works on one request at a time."""
        if slots := self.run.server.slots:
            return slots == 1
        load = self.load
        return bool(load and load.queued and (load.generating_mean or 0) < _SERIAL_BELOW)

    @cached_property
    def _steadyings(self) -> list[ProbeResults]:
        return [test for test in self.confirmed if test.probe.steadies]

    @cached_property
    def _steadying_sampling(self) -> tuple[tuple[str, float | None], ...]:
        """Return the sampling values that steadied the request, if it took any."""
        return self._steadyings[-1].controls[0][0].setup.sampling if self._steadyings else ()


@dataclass
class Sizes:
    """How far logprobs moved under each factor, with the server's other paths as the floor."""

    state: DiagnosisState

    @cached_property
    def floor(self) -> Floor:
        """Return the rounding that the paths show, without a cache that is seen to be at fault."""
        paths = self._all_paths.paths
        if self.is_rereading_spoiled:
            # A rereading that agrees with another path has escaped the cache's fault.
            others = self._all_paths.without(CACHE)
            limit = others.own_limits.bug if others.own_limits.is_firm else 0
            paths = tuple(p for p in others.paths if not p.uses_the_cache or p.gap <= limit)
        return Floor(paths, is_for_a_path=True)

    @cached_property
    def _all_paths(self) -> Floor:
        """Measure every path, and add those of the diagnosis that this one repeats."""
        reread = [series for r, series in self.reread_idle_answers if not r.has_a_long_prompt]
        measured = Floor.of(self.paths | {GENERATION: reread})
        earlier = self.state.run.earlier
        return Floor((*measured.paths, *(earlier.paths if earlier else ())))

    @cached_property
    def paths(self) -> dict[str, list[Series]]:
        """Return the gaps between answers on each path, from responses that took it alone.

        Long prompts are left out, so that a fault that begins at some length cannot raise a floor.
        """
        paths = {REPEAT: list(filter(None, map(_before_diverging, self.state.idle)))}
        for path, codes in self._codes.items():
            treated = (r for r in self.state.treatments_of(codes) if not r.has_a_long_prompt)
            alone = (r for r in treated if r.probe and not (r.probe.only_with or r.probe.covers))
            paths[path.value] = list(filter(None, map(_before_diverging, alone)))
        return paths

    def floor_beside(self, codes: Collection[str]) -> Floor:
        """Return the floor by which these factors are judged, from the paths that they avoid."""
        own = (path for path, on_it in self._codes.items() if not on_it.isdisjoint(codes))
        return self.floor.without(*(path.value for path in own))

    def as_judged(self, result: Result) -> AnswerDifference:
        """Return a response's difference, with the floor of the paths that it did not take."""
        assert result.difference
        if result.probe and not _is_idle(result):
            beside = self.floor_beside([result.probe.factor, *result.probe.only_with])
        else:
            beside = self.floor.without(REPEAT)
        return replace(result.difference, floor=beside, max_stretch=None)

    def of(self, codes: Collection[str], *, against_rounding: str | None = None) -> Size | None:
        """Return the size of what these factors do together."""
        other_fault = "the fault that shows even alone may explain it"
        return _worst_by_length(
            self.measured(codes),
            self.floor_beside(codes),
            other_fault=other_fault if self.is_faulty_when_idle else None,
            against_rounding=against_rounding,
        )

    def of_results(self, results: Iterable[Result], beside: Floor | None = None) -> Size | None:
        """Return the size of these differences, by default beside all of the server's paths."""
        return size_of(filter(None, map(_before_diverging, results)), beside or self.floor)

    def of_idle_noise(self, results: Iterable[Result]) -> Size | None:
        """Return the size of what varies with nothing done to provoke it."""
        return self.of_results(results, self.floor.without(REPEAT))

    @cached_property
    def overall(self) -> Size | None:
        """Return the size over all that moved. A path alone is never its own floor."""
        series = filter(None, map(self._series_of, self._measurable))
        if self.floor.own_limits.is_firm:
            return size_of(series, self.floor)
        return size_of(series, self.floor.without(REPEAT, CACHE, LOAD))

    @cached_property
    def generation(self) -> Size | None:
        """Return the size of the gap between idle answers and their own rereading.

        Where long answers agree exactly, more of them cannot give an interval to the few tokens of
        a short one that moved. Those then only have to be within the limit.
        """
        size = _worst_by_length(self.reread_idle_answers, self.floor.without(GENERATION))
        if size and not (size.ci or size.stretch) and size.gap <= size.resolution:
            exact = size_of(series for _, series in self.reread_idle_answers if not series.moved)
            if exact and exact.kind == "rounding":
                size.kind, size.why = "rounding", ""
        return size

    @cached_property
    def reread_idle_answers(self) -> list[tuple[Result, Series]]:
        """List the idle answers that were read again, each with its gaps."""
        idle = (r for r in self._reread if r.side == "anchor" or r.is_treatment_of([REREADING]))
        # The first token is read just as it was generated.
        return [
            (result, replace(series, gaps=tuple(gap for gap in series.gaps if gap[0])))
            for result in idle
            if (series := self.state.evidence.reread_series(result))
        ]

    @cached_property
    def is_rereading_spoiled(self) -> bool:
        """Tell whether rereading went step by step through a prompt cache that is at fault."""
        readings = self.state.evidence.readings.values()
        is_stepwise = any(reading.way != "prompt_logprobs" for reading in readings)
        if not is_stepwise:
            return False
        reached = max((sum(lengths_of(result)) for result in self._reread), default=0)
        cached = self.state.treatments_of(self._codes[EnginePath.CACHE])
        long = (r for r in cached if r.has_a_long_prompt and lengths_of(r)[0] <= reached)
        series = [*self.paths[CACHE], *filter(None, map(_before_diverging, long))]
        size = size_of(series, self._all_paths.without(CACHE))
        return size is not None and size.kind == "corruption"

    @cached_property
    def trusts_rereading(self) -> bool:
        """Tell whether idle answers agree with their rereading, so that a gap is a factor's."""
        is_sound = self.generation is not None and self.generation.kind == "rounding"
        return is_sound and not self.is_rereading_spoiled

    @cached_property
    def is_faulty_when_idle(self) -> bool:
        size = self.of_idle_noise(self.state.idle)
        return size is not None and size.kind == "corruption"

    def measured(self, codes: Collection[str]) -> list[tuple[Result, Series]]:
        """List the responses under these factors that have gaps, each with its gaps."""
        treated = (result for result in self._measurable if result.is_treatment_of(codes))
        return [(result, series) for result in treated if (series := self._series_of(result))]

    def _series_of(self, result: Result) -> Series | None:
        """Join the gaps from the reference, until the two diverge, to those from a rereading."""
        early = _before_diverging(result)
        late = self.state.evidence.reread_series(result) if self.trusts_rereading else None
        if not (early and early.gaps and late):
            return late or early
        rest = (gap for gap in late.gaps if gap[0] > early.gaps[-1][0])
        return replace(early, gaps=(*early.gaps, *rest))

    @cached_property
    def _codes(self) -> dict[EnginePath, set[str]]:
        causes = self.state.causes
        return {
            path: {path.probe_code, *(c.code for c in causes if c.engine_path is path)}
            for path in EnginePath
        }

    @cached_property
    def _reread(self) -> list[Result]:
        evidence = self.state.evidence
        return [result for result in evidence.results if result.response.key in evidence.readings]

    @cached_property
    def _measurable(self) -> list[Result]:
        """List the responses that have a reference, or else a rereading."""
        return [*self.state.compared, *(r for r in self._reread if r.difference is None)]


def _worst_by_length(
    measured: Sequence[tuple[Result, Series]], floor: Floor, **known: Any
) -> Size | None:
    """Return the size of all these gaps, unless that of the long prompts or answers is worse.

    Many short answers that only round must not outweigh a fault that begins at some length.
    """
    size = size_of((series for _, series in measured), floor, **known)
    prompts = [(lengths_of(r)[0], series) for r, series in measured if r.has_a_long_prompt]
    groups = [
        [s for r, s in measured if r.prompt.is_long_input and not r.has_a_long_prompt],
        *(
            [series for length, series in prompts if length >= onset]
            for onset in sorted({length for length, _ in prompts})
        ),
    ]
    sizes = (size_of(group, floor, **known) for group in groups if len(group) < len(measured))
    too_far = [own for own in sizes if own and is_too_far_for_one_prompt(own)]
    if bugs := [own for own in too_far if own.kind == "corruption"]:
        return max(bugs, key=lambda own: own.ci[0] if own.ci else 0)
    return too_far[0] if too_far and size and size.kind == "rounding" else size


def _before_diverging(result: Result) -> Series | None:
    return result.difference.series if result.difference else None


def _is_idle(result: Result) -> bool:
    probe = result.probe
    is_provoked = (
        probe and result.side == "tried" and not (probe.steadies or probe.factor == IDLE_NOISE)
    )
    return result.arm.role == "reference" and not is_provoked
