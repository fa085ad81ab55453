"""The conclusions of a diagnosis that release 0.1 stored, which ran fixed arms and no search.

An arm is one condition of sending, and its role, such as `load` or `warm`, says what it tests. The
arms ran in up to two stages. A trial compares one arm with its reference arm at one level, such as
text or logprobs. It does so within strata, so that a difference between backends or cache states is
not blamed on the arm.
"""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import get_args

from askagain.analysis import ALPHA
from askagain.analysis.arm_reports import arm_report
from askagain.analysis.arm_results import ArmResults, Counts, results_by_arm
from askagain.analysis.backends import backend_namer
from askagain.analysis.contrasts import Pairing, blind_spot, cross_observations
from askagain.analysis.drift import change_on_resume, first_responses
from askagain.analysis.rates import fixed_rate, observation
from askagain.analysis.traffic import load_of
from askagain.analysis.warnings.registry import run_warnings
from askagain.diagnosis.factor import Factor
from askagain.diagnosis.registry import cause_named
from askagain.engines.catalogue import advice_for
from askagain.schema.base import Level
from askagain.schema.findings import Conclusions, Finding, FindingStatus, Symptom
from askagain.schema.formatting import counted, p_text, percent, span
from askagain.schema.plan import Role, SamplingRole
from askagain.schema.rates import ArmReport
from askagain.schema.response import Response
from askagain.schema.run import Run
from askagain.stats.intervals import clopper_pearson
from askagain.stats.permutation import TwoArmTest, two_arm_test
from askagain.wording.recheck_command import recheck_command

ALPHAS = {"load": 0.004, "cache": 0.003, "stream": 0.002, "seed_ignored": 0.001}
"""The alpha of each finding, which is split between the two stages.

They sum to the 1% that holds over a whole diagnosis.
"""

STAGES = (1, 2)
_CODES = "alone load cache stream seed_ignored temperature_ignored backends replayed queued".split()
# With fewer requests than this at once on average, the server worked on one at a time.
_SERIAL = 1.5
# The temperature counts as ignored only above this p-value, and with at most this share of new
# answers where those at temperature 0 vary too.
_UNREMARKABLE = 0.05
_FEW_NEW = 0.25
# The seed counts as ignored only if one seed gives at least this share of many seeds' rate.
_AS_FREELY = 0.75
_NOT_RUN = "Its requests are unfinished, failed or gave no visible text. See the warnings."

# The words for an arm of each role, and for its reference.
_SIDES: dict[Role | None, tuple[str, str]] = {
    "load": ("under load", "alone"),
    "warm": ("when warm", "when cold"),
    "stream": ("with streaming switched", "as given"),
}

Stratum = tuple[str, str, int]
"""A prompt, a backend, and the cached tokens where those could not be held at zero."""


@dataclass
class Trial:
    """One arm compared with its reference at one level.

    Each pairing holds one stratum's counts of answers: `a` is the arm's, and `b` the reference's.
    """

    results: ArmResults
    level: Level
    pairings: list[Pairing]

    @cached_property
    def test(self) -> TwoArmTest:
        """Run the permutation test of the arm against its reference."""
        return two_arm_test([(pairing.a, pairing.b) for pairing in self.pairings])

    @property
    def p_value(self) -> float:
        """Return the p-value for the arm differing from its reference, or varying more than it."""
        return min(self.test.p_changed, self.test.p_a_noisier)

    @property
    def differs(self) -> bool:
        """Tell whether any stratum has more than one distinct answer, over both arms."""
        return any(len(pairing.a.keys() | pairing.b.keys()) > 1 for pairing in self.pairings)

    def is_blind(self, alpha: float) -> bool:
        """Tell whether the test could have missed a difference at this alpha."""
        return blind_spot(self.pairings, alpha) is not None

    @cached_property
    def within(self) -> tuple[float, tuple[float, float]]:
        """Return the share of pairs that differ within the arm, and its interval."""
        return fixed_rate([observation("", pairing.a) for pairing in self.pairings])

    @cached_property
    def within_reference(self) -> tuple[float, tuple[float, float]]:
        """Return the share of pairs that differ within the reference, and its interval."""
        return fixed_rate([observation("", pairing.b) for pairing in self.pairings])

    @cached_property
    def across(self) -> tuple[float, tuple[float, float]]:
        """Return the share of pairs that differ across the two arms, and its interval."""
        return fixed_rate(cross_observations(self.pairings))

    def finding(self, code: str, status: FindingStatus) -> Finding:
        """Return a finding with this status, whose evidence is the trial's three rates."""
        what = "The first token's logprobs" if self.results.arm.one_token else self.level.title()
        arm_label, reference_label = _SIDES[self.results.arm.role]
        message = (
            f"{what} differed in {rate_text(self.within)} of pairs {arm_label},"
            f" {rate_text(self.within_reference)} {reference_label}, and"
            f" {rate_text(self.across)} across the two ({p_text(self.p_value)})."
        )
        bound = self.across[1][1] if status == "not_seen" else None
        return Finding(
            code=code, status=status, evidence=message, p_value=self.p_value, upper_bound=bound
        )


def rate_text(rate: tuple[float, tuple[float, float]]) -> str:
    """Format a rate with its interval, or with its upper bound if the rate is zero."""
    value, interval = rate
    return (
        f"{percent(value)} ({span(interval)})" if value else f"0% (at most {percent(interval[1])})"
    )


class StagedArms:
    """The usable arms of a diagnosis: those that finished and whose text can be compared."""

    def __init__(self, run: Run, by_arm: dict[str, ArmResults]) -> None:
        self.run = run
        self.namer = namer = backend_namer(run)
        if change_on_resume(run, by_arm):
            # A server that changed is another backend.
            self.namer = lambda response: f"{namer(response) if namer else ''}/{response.part}"
        self.headline = by_arm[run.headline_arm]
        self._by_arm = {
            name: results
            for name, results in by_arm.items()
            if not results.unfinished and not results.withheld("text")
        }
        cold = [
            response
            for results in by_arm.values()
            if results.arm.role == "reference"
            for response in results.scorable
        ]
        self.counts_cached = any(response.cached_tokens is not None for response in run.responses)
        self.bypassed = bool(run.server.cache_switch) and not any(
            response.cached_tokens for response in cold
        )

    def arms(self, role: Role, stage: int | None = None) -> list[ArmResults]:
        """Return the usable arms with this role, in one stage or in all."""
        return [
            results
            for results in self._by_arm.values()
            if results.arm.role == role and stage in (None, results.arm.stage)
        ]

    def strata(self, results: ArmResults, level: Level) -> dict[Stratum, Counts]:
        """Count an arm's distinct answers in each stratum that has at least two responses."""
        if level == "text" and all(response.empty for response in results.scorable):
            return {}
        groups: dict[Stratum, list[Response]] = {}
        for response in results.scorable:
            if self._is_as_intended(results, response):
                backend = self.namer(response) if self.namer else ""
                cached = 0 if self.bypassed else response.cached_tokens or 0
                groups.setdefault((response.prompt_id, backend, cached), []).append(response)
        by_stratum = {
            stratum: results.count(level, group) for stratum, group in sorted(groups.items())
        }
        return {stratum: counts for stratum, counts in by_stratum.items() if counts.total() > 1}

    def trial(
        self, results: ArmResults, level: Level, against: ArmResults | None = None
    ) -> Trial | None:
        """Pair an arm with its reference, or with `against`. Return None if nothing pairs."""
        reference = against or self._by_arm.get(results.arm.reference or "")
        if reference is None or level not in results.levels or level not in reference.levels:
            return None
        ours, theirs = self.strata(results, level), self.strata(reference, level)
        pairings = []
        for stratum in (stratum for stratum in ours if stratum in theirs):
            cold = self._cold_variant(reference, stratum[0], level)
            a, b = (
                Counts({k: n for k, n in side[stratum].items() if k != cold})
                for side in (ours, theirs)
            )
            if min(a.total(), b.total()) > 1:
                pairings.append(Pairing(stratum[0], stratum[0], a, b))
        return Trial(results, level, pairings) if pairings else None

    def trials(self, role: Role, stage: int) -> list[Trial]:
        """Return the trials of the arms with this role in this stage, at each usable level.

        Streaming changes which logprobs a server reports, so it is judged on text alone.
        """
        found = (
            self.trial(results, level)
            for results in self.arms(role, stage)
            if not (results.arm.one_token and self._hides_cold_answers)
            for level in results.levels
            if (
                level == "text"
                if role == "stream"
                else level == "logprobs" or not results.arm.one_token
            )
        )
        return [trial for trial in found if trial]

    def is_noisy_alone(self, level: Level) -> bool:
        """Tell whether the reference arms, which had no load, varied at this level."""
        return any(
            len(counts) > 1
            for results in self.arms("reference")
            for counts in self.strata(results, level).values()
        )

    @cached_property
    def _hides_cold_answers(self) -> bool:
        """Tell whether an eviction from the cache could pass for a one-token arm's effect.

        The one-token reference meets warm prompts only, so it cannot tell an eviction.
        """
        return not self.counts_cached and any(
            self._cold_variant(results, prompt_id, level) is not None
            for results in self.arms("reference", 1)
            for level in results.levels
            for prompt_id in results.counts(level)
        )

    def _is_as_intended(self, results: ArmResults, response: Response) -> bool:
        """Tell whether a response met the cache in the state that its arm intended.

        That is cold where the cache is bypassed. Elsewhere it is warm, which a first response may
        not be.
        """
        if results.arm.role == "warm" and self.counts_cached:
            return bool(response.cached_tokens)
        return (self.bypassed and results.arm.cache == "bypass") or response.repeat > 0

    def _cold_variant(self, reference: ArmResults, prompt_id: str, level: Level) -> Hashable:
        """Return a prompt's cold answer if it differs from a steady warm one, and else None.

        Load can evict a prompt from the cache, and the cold answer must not be blamed on it.
        """
        first, *later = reference.by_prompt[prompt_id]
        warm = reference.count(level, later)
        cold = reference.key(level)(first)
        return cold if not self.bypassed and len(warm) == 1 and cold not in warm else None


def untested(code: str, why: str = _NOT_RUN) -> Finding:
    """Return the finding for a cause that could not be tested."""
    return Finding(code=code, status="untested", evidence=why)


def finding_of(evidence: StagedArms, code: str, role: Role) -> Finding:
    """Judge whether the arms of this role differ from their references.

    The finding's evidence is the trial that says most.
    """
    stages = [trials for stage in STAGES if (trials := evidence.trials(role, stage))]
    if not stages:
        return untested(code)
    all_trials = [trial for trials in stages for trial in trials]
    for trials in stages:
        # Each trial makes two tests.
        alpha = ALPHAS[code] / (len(STAGES) * 2 * len(trials))
        if significant := [trial for trial in trials if trial.p_value <= alpha]:
            clearest = min(significant, key=lambda trial: (trial.level != "text", trial.p_value))
            finding = clearest.finding(code, "found")
            if role != "stream" and (
                texts := [trial for trial in all_trials if trial.level == "text"]
            ):
                text = max(texts, key=lambda trial: trial.across[0])
                is_only_here = text.differs and not text.within_reference[0]
                finding.reaches_text = clearest.level == "text" or is_only_here
            return finding
    last = stages[-1]
    unexplained = [
        trial for trial in all_trials if trial.differs and not evidence.is_noisy_alone(trial.level)
    ]
    suggestive = [trial for trial in last if trial.p_value <= ALPHA]
    blind = [
        trial for trial in last if trial.level == "text" and trial.differs and trial.is_blind(alpha)
    ]
    if doubts := unexplained or suggestive or blind:
        return min(doubts, key=lambda trial: trial.p_value).finding(code, "inconclusive")
    # One token tests only prefill, so it cannot clear a factor by itself.
    longer = [trial for trial in all_trials if not trial.results.arm.one_token]
    if not longer:
        return untested(code)
    clearest = max(longer, key=lambda trial: (trial.results.arm.stage, trial.level == "text"))
    return clearest.finding(code, "not_seen")


def alone_finding(evidence: StagedArms) -> Finding:
    """Judge whether answers differed when requests were sent one at a time."""
    rates = [
        (results, level, fixed_rate([observation("", counts) for counts in strata.values()]))
        for results in evidence.arms("reference")
        for level in results.levels
        if (strata := evidence.strata(results, level))
    ]
    if not any(rate[0] or not results.arm.one_token for results, _, rate in rates):
        return untested("alone")
    results, level, rate = max(rates, key=lambda entry: _rank_of_rate(*entry))
    how = "with the cache bypassed" if evidence.bypassed else "after each prompt's first response"
    how += ", within one backend" if evidence.namer else ""
    if not rate[0]:
        message = f"One at a time, {how}, no pair differed: {rate_text(rate)}."
        return Finding(code="alone", status="not_seen", evidence=message, upper_bound=rate[1][1])
    message = f"One at a time, {how}, {level} differed in {rate_text(rate)} of pairs."
    if results.arm.parameters().get("temperature") != 0:
        message += " The temperature was not 0, so that is consistent with ordinary sampling."
    return Finding(code="alone", status="found", evidence=message, reaches_text=level == "text")


def _rank_of_rate(
    results: ArmResults, level: Level, rate: tuple[float, object]
) -> tuple[bool, ...]:
    """Rank a rate for reporting: above zero first, then of text, then of whole answers."""
    share, _ = rate
    return share > 0, level == "text", not results.arm.one_token


def cache_finding(evidence: StagedArms) -> Finding:
    """Judge whether answers differ between a warm prompt cache and a cold one."""
    warm = (
        evidence.arms("warm")
        if evidence.bypassed
        else evidence.arms("reference") + evidence.arms("first")
    )
    if (
        warm
        and evidence.counts_cached
        and not any(response.cached_tokens for results in warm for response in results.scorable)
    ):
        return untested(
            "cache",
            "The server counts cached tokens and reported none: its cache is off, or the prompts"
            " are shorter than a cache block.",
        )
    if not evidence.bypassed:
        return _cache_by_order(evidence)
    finding = finding_of(evidence, "cache", "warm")
    if finding.status != "untested" and not evidence.counts_cached:
        finding.evidence += (
            " The server does not count cached tokens, so the bypass is unconfirmed."
        )
    return finding


def stream_finding(evidence: StagedArms) -> Finding:
    """Judge whether switching streaming on or off changes the text."""
    if not evidence.run.can_stream:
        return untested("stream", "The server refuses to stream.")
    return finding_of(evidence, "stream", "stream")


def _cache_by_order(evidence: StagedArms) -> Finding:
    """Judge a cache that cannot be bypassed, by setting first responses against later ones."""
    tests = []
    for stage in STAGES:
        by_arm = evidence.arms("first", stage) + [
            results
            for results in evidence.arms("reference", 1)
            if stage == 1 and not results.arm.one_token
        ]
        levels = dict.fromkeys(level for results in by_arm for level in results.levels)
        for level in levels:
            tested = [
                results
                for results in by_arm
                if (level == "logprobs" or not results.arm.one_token)
                and evidence.strata(results, level)
            ]
            if (first := first_responses(tested, level, evidence.namer)).prompts:
                tests.append((first, level, ALPHAS["cache"] / (len(STAGES) * len(levels))))
    if not tests:
        return untested("cache")
    first, level, alpha = min(tests, key=lambda result: (result[0].p_value, -result[0].prompts))
    message = (
        f"The first response stood alone in its {level} on {first.alone} of"
        f" {counted(first.prompts, 'prompt')} ({p_text(first.p_value)}). The cache cannot be"
        " bypassed here, so first responses stand in for cold ones, which is weaker."
    )
    finding = Finding(code="cache", status="not_seen", evidence=message, p_value=first.p_value)
    if first.p_value <= alpha:
        finding.status = "found"
        finding.reaches_text = any(
            firsts.alone > 0 and not firsts.later_differ
            for firsts, test_level, _ in tests
            if test_level == "text"
        )
    elif (
        first.p_value <= ALPHA
        or (first.alone and not first.later_differ)
        or first.alone == first.prompts
    ):
        finding.status = "inconclusive"
    else:
        finding.upper_bound = clopper_pearson(first.alone, first.prompts)[1]
    return finding


def load_finding(evidence: StagedArms) -> Finding:
    """Judge whether load changes answers, and find from which K it does."""
    finding = finding_of(evidence, "load", "load")
    if finding.status == "untested":
        return finding
    report = load_of(evidence.headline)
    at_once = (
        evidence.run.server.slots or report.generating_mean
        if report.queued
        else report.in_flight_mean
    )
    # With a cache that cannot be bypassed, taking turns alone changes what is cached.
    if (
        at_once is not None
        and at_once < _SERIAL
        and not (evidence.bypassed and finding.status == "found")
    ):
        message = "The server worked on one request at a time, so it never met any load."
        if finding.status != "not_seen":
            message += (
                " Responses still differed, as when prompts displace each other from the cache."
            )
        return untested("load", message)
    if finding.status == "found":
        finding.from_k = _lowest_k(evidence, evidence.arms("load")[0].arm.k or 1)
        finding.evidence += f" Seen from K={finding.from_k}." if finding.from_k else ""
    return finding


def _lowest_k(evidence: StagedArms, top: int) -> int | None:
    """Return the lowest K at which load showed, or None if the ladder of Ks is unfinished.

    The ladder follows a finding, so it needs no share of the 1%.
    """
    ladder = evidence.arms("ladder")
    rungs = {
        results.arm.k or 1: [
            trial for level in results.levels if (trial := evidence.trial(results, level))
        ]
        for results in ladder
    }
    if len(rungs) < math.ceil(math.log2(top)) - 1 or not all(rungs.values()):
        return None
    alpha = ALPHA / (2 * max(sum(map(len, rungs.values())), 1))
    return min(
        (k for k, trials in rungs.items() if any(trial.p_value <= alpha for trial in trials)),
        default=top,
    )


def stored_conclusions(run: Run) -> Conclusions:
    """Work out the symptom and the findings of a diagnosis that release 0.1 stored."""
    by_arm = results_by_arm(run)
    findings = _findings(run, by_arm)
    compared = [
        results for results in by_arm.values() if results.arm.role not in get_args(SamplingRole)
    ]

    def varies(level: Level) -> bool:
        return any(
            len(counts) > 1 for results in compared for counts in results.counts(level).values()
        )

    across = [
        finding
        for finding in findings
        if finding.status == "found" and isinstance(cause_named(finding.code), Factor)
    ]
    in_text = varies("text") or any(finding.reaches_text is not False for finding in across)
    is_seen = in_text or varies("logprobs") or varies("reasoning") or bool(across)
    symptom = Symptom(
        seen=is_seen,
        kind="unknown" if is_seen else None,
        in_text=in_text,
        responses=sum(len(results.scorable) for results in compared),
    )
    return Conclusions(symptom=symptom, findings=findings)


def _findings(run: Run, by_arm: dict[str, ArmResults]) -> list[Finding]:
    """Return a finding for each possible cause, with advice for those that were found."""
    evidence = StagedArms(run, by_arm)
    arms = {name: arm_report(results, backend_namer(run)) for name, results in by_arm.items()}
    warned = {warning.code: warning.evidence for warning in run_warnings(run, by_arm, arms, [])}
    if "replayed" in warned:
        message = "A response cache answered, so the engine itself was not measured."
        findings = [untested(code, message) for code in _CODES]
    else:
        temperature = temperature_ignored(evidence)
        findings = [
            alone_finding(evidence),
            load_finding(evidence),
            cache_finding(evidence),
            stream_finding(evidence),
            seed_ignored(evidence, temperature),
            temperature,
            *_findings_without_warnings(run, arms[run.headline_arm]),
        ]
    for finding in findings:
        if finding.code in warned:
            finding.status, finding.evidence = "found", warned[finding.code]
        if finding.status == "found":
            finding.advice = advice_for(finding.code, run.server.engine, run.api)
            if cause_named(finding.code).is_only_a_note:
                finding.advice += " If you limited the slots to hold answers steady, leave them so."
            finding.command = recheck_command(run)
    return findings


def _findings_without_warnings(run: Run, loaded: ArmReport) -> list[Finding]:
    """Return the findings that only a warning can make `found`, as they stand without one.

    Each is `not_seen` if there was a way to see it, and else `untested`.
    """
    answered = [response for response in run.responses if response.error is None]
    could_show = {
        "backends": any(
            response.fingerprint or response.model or response.provider for response in answered
        ),
        "replayed": bool(answered),
        "queued": loaded.generating_mean is not None,
    }
    message = f"No sign of it in {len(answered):,} responses."
    return [
        Finding(code=code, status="not_seen", evidence=message)
        if could
        else untested(code, "The responses hold nothing that could show it.")
        for code, could in could_show.items()
    ]


def temperature_ignored(evidence: StagedArms) -> Finding:
    """Judge whether answers at temperature 1 stay the same as those at temperature 0."""
    code, trial = "temperature_ignored", _latest_trial(evidence, "many_seeds")
    if trial is None:
        return _untested_sampling(code, evidence, "temperature")
    responses = sum(pairing.a.total() for pairing in trial.pairings)
    new = sum(
        count
        for pairing in trial.pairings
        for key, count in pairing.a.items()
        if key not in pairing.b
    )
    message = (
        f"At temperature 1 with different seeds, {new} of {responses} responses were unlike any at "
        f"temperature 0, and {rate_text(trial.within)} of pairs differed."
    )
    finding = Finding(code=code, status="inconclusive", evidence=message, p_value=trial.p_value)
    is_noisy = trial.within_reference[0] > 0
    if trial.p_value <= ALPHA:
        finding.status = "not_seen"
        finding.upper_bound = 1 - trial.across[1][0]
    elif trial.p_value > _UNREMARKABLE and new <= (_FEW_NEW * responses if is_noisy else 0):
        finding.status = "found"
    return finding


def seed_ignored(evidence: StagedArms, temperature: Finding) -> Finding:
    """Judge whether answers with one seed vary about as freely as those with different seeds."""
    code, against_greedy = "seed_ignored", _latest_trial(evidence, "one_seed")
    if temperature.status in ("found", "untested") and against_greedy:
        message = (
            "The temperature was not seen to take effect, and without sampling a seed does nothing."
        )
        return untested(code, message)
    many = evidence.arms("many_seeds", against_greedy.results.arm.stage) if against_greedy else []
    trial = (
        many
        and against_greedy
        and evidence.trial(against_greedy.results, against_greedy.level, many[0])
    )
    if not trial or against_greedy is None:
        return _untested_sampling(code, evidence, "seed")
    one, different = trial.within, trial.within_reference
    message = (
        f"At temperature 1, {rate_text(one)} of pairs differed with one seed, "
        f"and {rate_text(different)} with different seeds."
    )
    p_value = against_greedy.test.p_a_noisier
    finding = Finding(code=code, status="inconclusive", evidence=message, p_value=p_value)
    if not one[0] or trial.test.p_b_noisier <= ALPHA:
        finding.status, finding.upper_bound = "not_seen", one[1][1]
    elif p_value <= ALPHAS[code] / len(STAGES) and one[0] >= _AS_FREELY * different[0]:
        finding.status = "found"
    return finding


def _latest_trial(evidence: StagedArms, role: Role) -> Trial | None:
    """Return the trial of the last arm with this role that has one."""
    for results in reversed(evidence.arms(role)):
        # A thinking model spends these few tokens on reasoning.
        level: Level = "reasoning" if "reasoning" in results.levels else "text"
        if trial := evidence.trial(results, level):
            return trial
    return None


def _untested_sampling(code: str, evidence: StagedArms, field: str) -> Finding:
    """Return an untested finding that says why the temperature or the seed was not varied."""
    refused = [name for name in evidence.run.server.refuses if name in (field, "temperature")]
    if refused:
        return untested(code, f"The server or its API will not vary the {refused[0]}.")
    if not any(arm.role == "greedy" for arm in evidence.run.arms):
        return untested(code, "The temperature was left out of the requests.")
    return untested(code)
