"""Make a baseline from a run, and read one as a side of a comparison.

A baseline holds pinned answers: either whole runs, called fingerprints, or only a digest of each
variant (each distinct answer). A miss is an answer that matches none of the other pinned ones; how
often that happened while pinning sets how many new answers a check allows.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from statistics import fmean

from askagain.analysis.arm_results import ArmResults, results_by_arm, variant_key
from askagain.analysis.backends import replay_evidence
from askagain.analysis.blind_spots import (
    Observed,
    false_answers,
    is_one_right_answer,
    max_lengths_of,
)
from askagain.analysis.conditions import comparable_conditions
from askagain.analysis.drift import change_on_resume
from askagain.analysis.health.runs import failed_checks, faults_in
from askagain.analysis.server_paths import Paths, merged, paths_in
from askagain.analysis.traffic import spent_in
from askagain.analysis.warnings.faults import not_finite
from askagain.comparison.answers import AnswerPair, Answers, answers_of, used_cache
from askagain.comparison.hidden_text import hidden_spans, hide_secrets_consistently
from askagain.comparison.matching import Keys, content_keys
from askagain.difference.alignment import generated_text
from askagain.difference.floor import Floor
from askagain.errors import EndpointError, InputError
from askagain.evaluations.scores import grades_of
from askagain.option_names import option_with_value
from askagain.runner.floor_steps import BUSY
from askagain.schema.base import Level, short_digest
from askagain.schema.baseline import Baseline, PinnedPrompt, PinSummary
from askagain.schema.response import Response
from askagain.schema.sizes import RESTART
from askagain.secrecy.plans import without_credentials
from askagain.stats.stopping import allowance

TRIES = 3
"""A prompt has a new answer only if so many tries all miss the pinned ones."""

_ENOUGH_TO_REPEAT = 3
_MAX_HELD_OUT_FROM = 12


@dataclass(frozen=True)
class Expected:
    """The pinned variants at one level, and how often a try matched none of the others."""

    key: Callable[[Response], object]
    counts: dict[str, Counter[str]]
    """How often each variant was pinned, by prompt id and then by digest."""
    repeating: frozenset[str]
    """The prompts that can be matched exactly."""
    misses: float
    tries: int

    def digests(self, responses: Iterable[Response]) -> Counter[str]:
        """Count the responses by the digest of their variant."""
        return digested(map(self.key, responses))

    @cached_property
    def max_misses(self) -> int:
        """Return how many prompts may have a new answer by chance."""
        prompts = len(self.repeating)
        expected = allowance(prompts, self.misses, self.tries)
        # With a few prompts, doubt alone would allow them all to change.
        return expected if self.misses else min(expected, max(prompts - 1, 0) // 2)

    @property
    def is_usable(self) -> bool:
        """Tell whether some prompts repeat, and chance may change at most half of those."""
        return bool(self.repeating) and 2 * self.max_misses <= len(self.repeating)


def digested(variants: Iterable[object]) -> Counter[str]:
    """Count the variants by their digests, skipping None."""
    counts = Counter(variant for variant in variants if variant is not None)
    return Counter({short_digest(variant): count for variant, count in counts.items()})


class Pins:
    """A baseline, read for comparison. Prompts go by the ids that the baseline has for them."""

    def __init__(self, baseline: Baseline) -> None:
        self.baseline = baseline
        self.runs = hide_secrets_consistently([without_credentials(run) for run in baseline.runs])
        self.is_bypassed = all(run.server.cache_switch for run in self.runs)
        self.keys = {
            prompt.id: Keys(prompt.key, prompt.sent_key or prompt.key)
            for prompt in baseline.prompts
        }
        self.answers: dict[str, Answers] = {}
        """Each prompt's answers from all fingerprints. Empty if the baseline has only digests."""
        self._answers_by_run: dict[str, list[Answers]] = {}
        self._expected: dict[Level | None, Expected] = {}
        if self.runs:
            self.keys = content_keys(self.runs[0].prompts)
        by_run = [answers_of(results_by_arm(run)[run.headline_arm]) for run in self.runs]
        for prompt_id in self.keys:
            if own := [answers[prompt_id] for answers in by_run if prompt_id in answers]:
                main = [response for answers in own for response in answers.main]
                others = [response for answers in own for response in answers.others]
                self._answers_by_run[prompt_id] = own
                self.answers[prompt_id] = replace(own[0], main=main, others=others)

    @cached_property
    def paths(self) -> Paths:
        """Return the gaps on each path of the pinned server, and from one pin to the next."""
        paths = merged(paths_in(run, run.arm(run.headline_arm)) for run in self.runs)
        restarts = [
            series
            for first, *later in self._answers_by_run.values()
            for answers in later
            for series in AnswerPair(first, answers).series[-1:]
        ]
        return paths | ({RESTART: restarts} if restarts else {})

    @cached_property
    def floor(self) -> Floor:
        """Return the pinned server's rounding. A checked one could hide a change by being noisy."""
        return Floor.of(self.paths)

    def expected(self, level: Level | None = None) -> Expected:
        """Return the pinned variants at a level.

        With no level, a variant is all the generated text, as far as the baseline holds that.
        """
        if level not in self._expected:
            made = (
                self._expected_from_answers(level)
                if self.runs
                else self._expected_from_digests(level or "text")
            )
            self._expected[level] = made
        return self._expected[level]

    @property
    def outcomes(self) -> Expected | None:
        """Return the pinned outcomes, or None if the baseline has no outcome function."""
        return self.expected("outcome") if self.baseline.outcome else None

    @cached_property
    def weighable(self) -> set[str]:
        """Return the prompts that logprobs or vectors can decide.

        The set is empty unless those are more than half of all prompts.
        """
        found = {
            prompt_id
            for prompt_id, answers in self.answers.items()
            if all(
                response.vectors or (response.tokens and response.tokens.text)
                for response in answers.main
            )
            and (prompt_id in self.expected().repeating or _only_rounds(answers, self.floor))
        }
        return found if 2 * len(found) > len(self.answers) else set()

    @cached_property
    def checkable(self) -> list[str]:
        """Return the prompts that one try can check, in the order in which they are asked."""
        by_text = self.expected().repeating if self.weighable or self.can_match_text else ()
        usable = self.weighable.union(by_text, self.outcomes.repeating if self.outcomes else ())
        return [prompt_id for prompt_id in self.keys if prompt_id in usable]

    @property
    def dropped(self) -> list[str]:
        """Return the prompts that one try cannot check."""
        checkable = set(self.checkable)
        return [prompt_id for prompt_id in self.keys if prompt_id not in checkable]

    @cached_property
    def is_noiseless(self) -> bool:
        """Tell whether no prompt ever got two texts, on a server that is not a hosted API.

        One prompt that settles on a new answer is then a change. An API may shift any day.
        """
        is_hosted = any(run.server.is_hosted for run in self.runs)
        variants = self.expected().counts.values()
        return bool(self.runs) and not is_hosted and all(len(texts) == 1 for texts in variants)

    def allowance(self, expected: Expected) -> int:
        """Return how many prompts may get a new answer, unless a check shows new noise."""
        return 0 if self.is_noiseless else expected.max_misses

    @property
    def is_sampled(self) -> bool:
        """Tell whether any pinned prompt was sampled without a seed."""
        return any(answers.is_free for answers in self.answers.values())

    @property
    def can_match_text(self) -> bool:
        """Tell whether the pinned texts repeat well enough to be matched exactly."""
        text = self.expected()
        return text.is_usable and 2 * len(text.repeating) >= len(text.counts)

    @property
    def can_decide(self) -> bool:
        """Tell whether a check could reach a verdict, by logprobs, text or outcome."""
        return bool(
            self.weighable or self.can_match_text or (self.outcomes and self.outcomes.is_usable)
        )

    def _expected_from_digests(self, level: Level) -> Expected:
        """Build the expectation from digests.

        Their order is lost, so each try faces all the rest.
        """
        pinned = (prompt for prompt in self.baseline.prompts if prompt.variants.get(level))
        counts = {prompt.id: Counter(prompt.variants[level]) for prompt in pinned}
        repeating = [name for name, variants in counts.items() if not _is_all_unique(variants)]
        misses = sum(
            list(counts[name].values()).count(1) / counts[name].total() for name in repeating
        )
        return Expected(variant_key(level), counts, frozenset(repeating), misses, len(repeating))

    def _expected_from_answers(self, level: Level | None) -> Expected:
        """Build the expectation from the responses of the pinned runs."""
        key = variant_key(level) if level else generated_text
        counts, repeating, misses = {}, set(), []
        for prompt_id, answers in self.answers.items():
            if own := digested(map(key, self._possible_responses(answers))):
                counts[prompt_id] = own
            missed = self._misses(self._answers_by_run[prompt_id], key)
            always_misses = len(missed) >= _ENOUGH_TO_REPEAT and all(missed)
            everything = Counter(map(key, answers.main + answers.others))
            if own and not (always_misses or _is_all_unique(everything)):
                repeating.add(prompt_id)
                misses += missed
        return Expected(key, counts, frozenset(repeating), sum(misses), len(misses))

    def _possible_responses(self, answers: Answers) -> list[Response]:
        """Return the pinned responses that a check may get again.

        Where the cache cannot be bypassed, a check may meet it warm, so the warm responses count
        too.
        """
        return answers.main if self.is_bypassed else answers.main + answers.others

    def _misses(self, by_run: list[Answers], key: Callable[[Response], object]) -> list[float]:
        """Tell, for each fingerprint, whether its answers match none of the other fingerprints'.

        With a single fingerprint, give the chance that a few of its answers match none of the rest.
        """
        if len(by_run) == 1:
            return [_chance_of_a_miss(list(map(key, self._possible_responses(by_run[0]))))]
        return [
            {key(response) for response in answers.main}.isdisjoint(
                key(response)
                for other in by_run
                if other is not answers
                for response in self._possible_responses(other)
            )
            for answers in by_run
        ]


def _chance_of_a_miss(variants: list[object]) -> float:
    """Return the share of ways to hold out some tries, in which none of them matches the rest.

    A check has more pinned answers to match, and at least as many tries, so it misses less often.
    """
    variants = variants[:_MAX_HELD_OUT_FROM]
    ways = list(combinations(range(len(variants)), max(min(TRIES, len(variants) // 2), 1)))
    return fmean(
        {variants[index] for index in held}.isdisjoint(
            variant for index, variant in enumerate(variants) if index not in held
        )
        for held in ways
    )


def _is_all_unique(counts: Counter[str] | Counter[object]) -> bool:
    """Tell whether no variant came twice, in enough tries for that to count."""
    return _ENOUGH_TO_REPEAT <= counts.total() == len(counts)


def _only_rounds(answers: Answers, floor: Floor) -> bool:
    """Tell whether the variants differ only by rounding or by sampling.

    Sampling leaves the token probabilities as they are.
    """
    pairs = (
        AnswerPair(replace(answers, main=[a]), replace(answers, main=[b]), floor)
        for a, b in combinations(answers.variants, 2)
    )
    return answers.is_sampled or all(
        pair.is_explained and pair.reading != "not_rounding" for pair in pairs
    )


def summary_of(baseline: Baseline) -> PinSummary:
    """Describe a baseline that holds runs: what it can check, and what it cost."""
    pins = Pins(baseline)
    limits = pins.floor.own_limits
    return PinSummary(
        floor=limits.floor,
        paths=list(limits.paths),
        is_floor_firm=limits.is_firm,
        failed_under_load=sum(r.arm == BUSY and bool(r.error) for r in pins.runs[-1].responses),
        simulated=baseline.simulated,
        conditions=baseline.conditions,
        pins=len(pins.runs),
        prompts=len(pins.checkable),
        dropped=pins.dropped,
        varied=sum(len(answers.variants) > 1 for answers in pins.answers.values()),
        is_cache_bypassed=pins.is_bypassed,
        is_sampled=pins.is_sampled,
        providers=sorted({r.provider for r in pins.runs[-1].responses if r.provider}),
        has_logprobs=bool(pins.weighable),
        text_allowance=pins.allowance(pins.expected()) if pins.can_match_text else None,
        outcome_allowance=pins.allowance(pins.outcomes) if pins.outcomes else None,
        spent=spent_in(pins.runs[-1]),
        reach=max_lengths_of(pins.runs[-1].responses),
    )


def baseline_of(results: ArmResults, *, with_text: bool = False) -> Baseline:
    """Make a baseline of digests from one arm, or raise an error if the run is unfit to pin.

    With `with_text`, also keep the answers' texts.
    """
    run = results.run
    if reason := results.withheld("text"):
        raise EndpointError(f"This run cannot be pinned: {reason}. Measure again.")
    if sighting := not_finite(run):
        raise EndpointError(f"This run cannot be pinned. {sighting.evidence} {sighting.remedy}")
    observed = Observed.of(results)
    if (false := false_answers(observed)) and not is_one_right_answer(observed):
        raise EndpointError(f"This run cannot be pinned: {false.evidence}. {false.remedy}")
    if broken := failed_checks(faults_in(run)):
        check = broken[0]
        raise EndpointError(
            f"This run cannot be pinned. {check.summary} {check.evidence} {check.advice}"
        )
    faults = {
        "it is redacted": run.redacted,
        "it does not match its digest": not run.intact,
        f"it is partial, so finish it with {option_with_value('resume', True)}": run.status
        != "complete",
        "most of its responses are empty": (
            2 * sum(response.empty for response in results.scorable) > len(results.scorable)
        ),
        "a response cache answered": replay_evidence(results),
        "the server's answers changed when it was resumed": change_on_resume(
            run, {results.arm.name: results}
        ),
    }
    if fault := next((fault for fault, holds in faults.items() if holds), None):
        raise InputError(
            f"This run cannot be pinned: {fault}. A baseline needs a sound, complete run."
        )
    keys = content_keys(results.prompts.values())
    hidden = hidden_spans(run.model_copy(update={"responses": results.scorable}))
    grades = grades_of(results)
    levels = [level for level in results.levels if not results.withheld(level)]
    return Baseline(
        simulated=run.simulated,
        outcome=run.outcome,
        conditions=comparable_conditions(run, results.arm),
        cached=used_cache(run, results.arm),
        models=sorted({response.model for response in results.scorable if response.model}),
        prompts=[
            PinnedPrompt(
                id=prompt_id,
                key=keys[prompt_id].neutral,
                sent_key=keys[prompt_id].sent if results.prompts[prompt_id].neutral else None,
                variants={
                    level: dict(
                        sorted(
                            digested(map(results.key(level), results.by_prompt[prompt_id])).items()
                        )
                    )
                    for level in levels
                    if prompt_id in results.counts(level)
                },
                texts=_texts(results.by_prompt[prompt_id]) if with_text else {},
                grades=grades.get(prompt_id, {}),
                hidden=hidden.get(prompt_id, []),
            )
            for prompt_id in results.counts("text")
        ],
    )


def _texts(responses: list[Response]) -> dict[str, int]:
    """Count the responses by text, with the most common first."""
    return dict(Counter(response.text for response in responses).most_common())
