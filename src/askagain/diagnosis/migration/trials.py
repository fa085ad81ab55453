"""Testing an arm against its reference, within each prompt and backend."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

from askagain.analysis import ALPHA
from askagain.analysis.arm_results import ArmResults, Counts
from askagain.analysis.backends import backend_namer
from askagain.analysis.contrasts import Pairing, blind_spot, cross_observations
from askagain.analysis.rates import fixed_rate, observation
from askagain.analysis.resumes import change_on_resume
from askagain.schema.base import Level
from askagain.schema.findings import Finding, FindingStatus
from askagain.schema.formatting import p_text, percent, span
from askagain.schema.plan import Role
from askagain.schema.response import Response
from askagain.schema.run import Run
from askagain.stats.permutation import TwoArmTest, two_arm_test

ALPHAS = {"load": 0.004, "cache": 0.003, "stream": 0.002, "seed_ignored": 0.001}
"""They sum to the 1% that holds over a whole diagnosis. Each is split between the two stages."""

STAGES = (1, 2)
_NOT_RUN = "Its arms are unfinished, unscorable or without visible text. See the warnings."

_SIDES: dict[Role | None, tuple[str, str]] = {
    "load": ("under load", "alone"),
    "warm": ("when warm", "when cold"),
    "stream": ("with streaming switched", "as given"),
}

Stratum = tuple[str, str, int]
"""A prompt, a backend, and the cached tokens where those could not be held at zero."""


@dataclass
class Trial:
    results: ArmResults
    level: Level
    pairings: list[Pairing]

    @cached_property
    def test(self) -> TwoArmTest:
        return two_arm_test([(each.a, each.b) for each in self.pairings])

    @property
    def p_value(self) -> float:
        """That the arm differs from its reference, or varies more than it."""
        return min(self.test.p_changed, self.test.p_a_noisier)

    @property
    def differs(self) -> bool:
        return any(len(each.a.keys() | each.b.keys()) > 1 for each in self.pairings)

    def is_blind(self, alpha: float) -> bool:
        return blind_spot(self.pairings, alpha) is not None

    @cached_property
    def within(self) -> tuple[float, tuple[float, float]]:
        return fixed_rate([observation("", each.a) for each in self.pairings])

    @cached_property
    def within_reference(self) -> tuple[float, tuple[float, float]]:
        return fixed_rate([observation("", each.b) for each in self.pairings])

    @cached_property
    def across(self) -> tuple[float, tuple[float, float]]:
        return fixed_rate(cross_observations(self.pairings))

    def finding(self, code: str, status: FindingStatus) -> Finding:
        what = "The first token's logprobs" if self.results.arm.one_token else self.level.title()
        here, there = _SIDES[self.results.arm.role]
        said = (
            f"{what} differed in {rate_text(self.within)} of pairs {here},"
            f" {rate_text(self.within_reference)} {there}, and {rate_text(self.across)} across the"
            f" two ({p_text(self.p_value)})."
        )
        bound = self.across[1][1] if status == "not_seen" else None
        return Finding(
            code=code, status=status, evidence=said, p_value=self.p_value, upper_bound=bound
        )


def rate_text(rate: tuple[float, tuple[float, float]]) -> str:
    value, interval = rate
    return (
        f"{percent(value)} ({span(interval)})" if value else f"0% (at most {percent(interval[1])})"
    )


class StagedArms:
    """The usable arms of a diagnosis."""

    def __init__(self, run: Run, by_arm: dict[str, ArmResults]) -> None:
        self.run = run
        self.namer = namer = backend_namer(run)
        if change_on_resume(run, by_arm):
            # A server that changed is another backend.
            self.namer = lambda response: f"{namer(response) if namer else ''}/{response.part}"
        self.headline = by_arm[run.headline_arm]
        self._by_arm = {
            name: s for name, s in by_arm.items() if not s.unfinished and not s.withheld("text")
        }
        cold = [r for s in by_arm.values() if s.arm.role == "reference" for r in s.scorable]
        self.counts_cached = any(r.cached_tokens is not None for r in run.responses)
        self.bypassed = bool(run.server.cache_switch) and not any(r.cached_tokens for r in cold)

    def arms(self, role: Role, stage: int | None = None) -> list[ArmResults]:
        return [
            s for s in self._by_arm.values() if s.arm.role == role and stage in (None, s.arm.stage)
        ]

    def strata(self, results: ArmResults, level: Level) -> dict[Stratum, Counts]:
        if level == "text" and all(response.empty for response in results.scorable):
            return {}
        groups: dict[Stratum, list[Response]] = {}
        for response in results.scorable:
            if self._is_as_intended(results, response):
                backend = self.namer(response) if self.namer else ""
                cached = 0 if self.bypassed else response.cached_tokens or 0
                groups.setdefault((response.prompt_id, backend, cached), []).append(response)
        counted = {
            stratum: results.count(level, group) for stratum, group in sorted(groups.items())
        }
        return {stratum: counts for stratum, counts in counted.items() if counts.total() > 1}

    def trial(
        self, results: ArmResults, level: Level, against: ArmResults | None = None
    ) -> Trial | None:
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
        """Streaming changes which logprobs a server reports, so it is judged on text alone."""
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
        return any(
            len(c) > 1 for s in self.arms("reference") for c in self.strata(s, level).values()
        )

    @cached_property
    def _hides_cold_answers(self) -> bool:
        """The one-token reference meets warm prompts only, so it cannot tell an eviction."""
        return not self.counts_cached and any(
            self._cold_variant(results, prompt_id, level) is not None
            for results in self.arms("reference", 1)
            for level in results.levels
            for prompt_id in results.counts(level)
        )

    def _is_as_intended(self, results: ArmResults, response: Response) -> bool:
        """Cold where the cache is bypassed; elsewhere warm, which a first response may not be."""
        if results.arm.role == "warm" and self.counts_cached:
            return bool(response.cached_tokens)
        return (self.bypassed and results.arm.cache == "bypass") or response.repeat > 0

    def _cold_variant(self, reference: ArmResults, prompt_id: str, level: Level) -> Hashable:
        """Load can evict a prompt from the cache, and the cold answer must not be blamed on it."""
        first, *later = reference.by_prompt[prompt_id]
        warm = reference.count(level, later)
        cold = reference.key(level)(first)
        return cold if not self.bypassed and len(warm) == 1 and cold not in warm else None


def untested(code: str, why: str = _NOT_RUN) -> Finding:
    return Finding(code=code, status="untested", evidence=why)


def finding_of(evidence: StagedArms, code: str, role: Role) -> Finding:
    """Whether the arms of this role differ from their references, by the trial that says most."""
    stages = [trials for stage in STAGES if (trials := evidence.trials(role, stage))]
    if not stages:
        return untested(code)
    everything = [trial for trials in stages for trial in trials]
    for trials in stages:
        # Each trial makes two tests.
        alpha = ALPHAS[code] / (len(STAGES) * 2 * len(trials))
        if significant := [trial for trial in trials if trial.p_value <= alpha]:
            telling = min(significant, key=lambda t: (t.level != "text", t.p_value))
            finding = telling.finding(code, "found")
            if code != "stream" and (texts := [t for t in everything if t.level == "text"]):
                text = max(texts, key=lambda t: t.across[0])
                is_only_here = text.differs and not text.within_reference[0]
                finding.reaches_text = telling.level == "text" or is_only_here
            return finding
    last = stages[-1]
    unexplained = [t for t in everything if t.differs and not evidence.is_noisy_alone(t.level)]
    suggestive = [t for t in last if t.p_value <= ALPHA]
    blind = [t for t in last if t.level == "text" and t.differs and t.is_blind(alpha)]
    if doubts := unexplained or suggestive or blind:
        return min(doubts, key=lambda trial: trial.p_value).finding(code, "inconclusive")
    # One token tests only prefill, so it cannot clear a factor by itself.
    longer = [trial for trial in everything if not trial.results.arm.one_token]
    if not longer:
        return untested(code)
    telling = max(longer, key=lambda trial: (trial.results.arm.stage, trial.level == "text"))
    return telling.finding(code, "not_seen")
