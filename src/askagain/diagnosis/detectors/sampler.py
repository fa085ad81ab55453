"""A temperature or a seed that does not reach the sampler. One set of requests tests both.

A user's prompt may have one likely answer at any temperature, so these use an open prompt of their
own. Both findings claim that a setting has no effect, so each needs the sign that only an ignored
setting gives.
"""

from askagain.diagnosis import effort
from askagain.diagnosis.detector import Detector
from askagain.diagnosis.effort import SAMPLES_TO_CLEAR, SAMPLES_TO_FIND
from askagain.diagnosis.evidence import ProbeResults, Result, is_answer
from askagain.diagnosis.planner import PlannedBatch, Planner, Steps
from askagain.diagnosis.prober import Candidate, Hypothesis
from askagain.diagnosis.search import Search
from askagain.diagnosis.state import DiagnosisState
from askagain.difference.alignment import generated_text
from askagain.runner.requests import min_cap_of
from askagain.runner.routing import in_dialect
from askagain.runner.settings import values_of
from askagain.schema.batches import Setup
from askagain.schema.divergence import ONLY_TEXT
from askagain.schema.findings import Claim, Finding
from askagain.schema.formatting import counted, p_text
from askagain.schema.plan import Prompt, SamplingRole
from askagain.schema.response import Response
from askagain.schema.run import Run
from askagain.stats.intervals import share_at_most

_OPEN_PROMPT = "Invent a strange name for a boat. Then invent five more."
# Where temperature 0 itself varies, up to this share of new answers is still no sampling.
_FEW_NEW = 0.25
# An ignored seed makes nearly every pair differ. Rounding makes only some.
_AS_IF_UNSEEDED = 0.75
_PAST_ANY_OPENING = 256
# Six invented names take more words than this, and no model samples the same six three times.
_UNREPEATABLE_WORDS = 16


class _SamplerDetector(Detector):
    has_a_launch_setting = False
    is_rechecked_by_its_trigger = False
    is_fixed_when_not_seen = True

    def investigate(self, search: Search) -> Steps[None]:
        if not any(result.arm.role == "many_seeds" for result in search.planner.evidence.results):
            search.planner.activity = "checking the seed and temperature"
            yield from _check_the_sampler(search)

    def retry(self, search: Search, claim: Claim, before: DiagnosisState) -> Steps[None]:
        return self.investigate(search)

    def untested(self, run: Run, field: str) -> Finding:
        """Write the finding where too few answers came to judge this request field."""
        if refused := [name for name in run.server.refuses if name in (field, "temperature")]:
            return self.finding(
                "untested", f"The server or its API will not vary the {refused[0]}."
            )
        if run.spec and run.spec.settings.get("temperature", 0) is None:
            return self.finding("untested", "The temperature was left out of the requests.")
        return self.finding("untested", "Its requests were not sent, or were not answered.")


class TemperatureIgnored(_SamplerDetector):
    code = "temperature_ignored"
    title = "Ignored temperature"
    aside = "The temperature is ignored."

    def conclude(self, state: DiagnosisState) -> Finding:
        hot, greedy = _longest_answers(state, "many_seeds"), _longest_answers(state, "greedy")
        if len(hot) < SAMPLES_TO_CLEAR:
            return self.untested(state.run, "temperature")
        texts, at_zero = list(map(generated_text, hot)), set(map(generated_text, greedy))
        sent = f"At temperature 1 with {_seeds(state.run)}"
        if len(set(texts)) == len(texts):
            return self.finding("not_seen", f"{sent}, all {len(hot)} responses differed.")
        new = sum(text not in at_zero for text in texts)
        evidence = f"{sent}, {len(hot)} responses gave {counted(len(set(texts)), 'answer')}"
        evidence += (
            f", and {new} were unlike any of {len(greedy)} at temperature 0." if greedy else "."
        )
        if not (_is_one_answer(hot) or len(greedy) >= SAMPLES_TO_FIND):
            return self.finding("inconclusive", evidence)
        if greedy and new > (_FEW_NEW * len(hot) if len(at_zero) > 1 else 0):
            return self.finding("not_seen", evidence)
        if not all(map(_is_past_its_opening, hot)):
            return self.finding(
                "inconclusive",
                f"{evidence} They had no visible text, or only an opening, which says nothing.",
            )
        summary = "gives the answer of temperature 0" if greedy else "always gives one answer"
        finding = self.finding("found", f"Temperature 1 {summary}.")
        finding.evidence = (
            f"{evidence} That is consistent with a temperature that does not reach the sampler."
        )
        return finding


class SeedIgnored(_SamplerDetector):
    code = "seed_ignored"
    title = "Ignored seed"
    aside = "The seed is ignored."

    def conclude(self, state: DiagnosisState) -> Finding:
        if TEMPERATURE_IGNORED.conclude(state).status in ("found", "inconclusive"):
            return self.finding(
                "untested",
                "The temperature was not seen to take effect, and without sampling a"
                " seed does nothing.",
            )
        if _is_one_answer(hot := _longest_answers(state, "many_seeds")):
            finding = self.finding(
                "found", "An open prompt gets one sampled answer, whatever the seed."
            )
            finding.evidence = (
                f"At temperature 1 with {_seeds(state.run)}, all {len(hot)} responses were one"
                " answer, and not that of temperature 0. That is consistent with a seed of the"
                " server's own."
            )
            return finding
        tries = len(_longest_answers(state, "one_seed"))
        if tries < SAMPLES_TO_CLEAR:
            return self.untested(state.run, "seed")
        test = next(iter(state.evidence.probes_of(self.code)), None)
        if test and test.treatments:
            return self._tested(test)
        if any(r.in_text for r in state.evidence.results if r.arm.role == "one_seed"):
            return self.finding("inconclusive", "One seed gave several answers.")
        finding = self.finding(
            "not_seen", f"At temperature 1, one seed gave no other answer in {tries} tries."
        )
        finding.upper_bound = share_at_most(0, tries - 1)
        return finding

    def _tested(self, test: ProbeResults) -> Finding:
        hits, tries = len(test.hits), len(test.treatments)
        finding = self.finding(
            "inconclusive",
            f"With one seed at temperature 1, {hits} of {counted(tries, 'pair')} differed, against"
            f" {len(test.control_hits)} of {len(test.controls)} at temperature 0"
            f" ({p_text(test.bet.p_value)}).",
        )
        finding.p_value = test.bet.p_value
        if hits < _AS_IF_UNSEEDED * tries:
            finding.status, finding.upper_bound = "not_seen", share_at_most(hits, tries)
        elif test.is_confirmed:
            finding.status = "found"
            finding.summary = "With one seed, answers vary as if there were none."
            finding.evidence += " That is consistent with a seed that does not reach the sampler."
        return finding

    def condition(self, setup: Setup) -> str:
        return "at temperature 1, though the seed is the same"


def _check_the_sampler(search: Search) -> Steps[None]:
    """Sample with many seeds and, if that gives different answers, with one seed."""
    planner, refuses = search.planner, search.planner.run.server.refuses
    if "temperature" in refuses or values_of(planner.settings, "temperature") == [None]:
        return
    body = {"messages": [{"role": "user", "content": _OPEN_PROMPT}]}
    own = Prompt(id="askagain/sampling-1", family="askagain/sampling", body=body, own=True)
    prompt = planner.adopt(in_dialect(own, planner.run.api or "", planner.settings.get("system")))
    has_seed = "seed" not in refuses

    def setup_for(role: SamplingRole, cap: int, temperature: int, seed: int | None) -> Setup:
        setup = Setup(
            cap=max(cap, min_cap_of(planner.run)),
            cache=search.reference.cache,
            logprobs=False,
            sampling=(("temperature", temperature), ("seed", seed if has_seed else None)),
            vary_seed=role == "many_seeds" and has_seed,
        )
        planner.arm(setup, role, [prompt])
        return setup

    for cap in effort.SAMPLER_CAPS:
        hot = setup_for("many_seeds", cap, 1, 1000)
        answers = yield from _sample(planner, hot, prompt)
        if _distinct(answers) == SAMPLES_TO_CLEAR or not _needs_more_tokens(answers, cap):
            break
    if len(answers) < SAMPLES_TO_CLEAR:
        return
    if _distinct(answers) < SAMPLES_TO_CLEAR:
        pair = [
            PlannedBatch("anchor", setup, [prompt])
            for setup in (hot, setup_for("greedy", cap, 0, None))
        ]
        is_plain = _is_one_answer([result.response for result in answers])
        yield from planner.send(pair[1:] * 2 if is_plain else pair * SAMPLES_TO_FIND)
    all_hot = [result for result in planner.evidence.results if result.setup == hot]
    if not has_seed or _distinct(all_hot) < SAMPLES_TO_CLEAR:
        return
    seeded = setup_for("one_seed", cap, 1, 42)
    if hits := [
        result for result in (yield from _sample(planner, seeded, prompt)) if result.in_text
    ]:
        hypothesis = Hypothesis(SeedIgnored.code, seeded, setup_for("greedy", cap, 0, None), ())
        yield from search.prober.confirm(
            Candidate(hypothesis, hits, len(hits), ONLY_TEXT), keeps_its_cap=True
        )


def _sample(planner: Planner, setup: Setup, prompt: Prompt) -> Steps[list[Result]]:
    results = yield from planner.send([PlannedBatch("anchor", setup, [prompt] * SAMPLES_TO_CLEAR)])
    return [result for result in results if is_answer(result.response)]


def _distinct(results: list[Result]) -> int:
    return len(
        {generated_text(result.response) for result in results if is_answer(result.response)}
    )


def _needs_more_tokens(answers: list[Result], cap: int) -> bool:
    """Tell whether longer answers could differ. The highest cap is for a reasoning model."""
    is_reasoning = any(result.response.empty for result in answers)
    is_cut = any(result.response.capped for result in answers)
    return is_cut and (is_reasoning or cap < _PAST_ANY_OPENING)


def _longest_answers(state: DiagnosisState, role: SamplingRole) -> list[Response]:
    """List a role's answers at its highest cap, since a lower one may show only an opening."""
    results = [r for r in state.evidence.results if r.arm.role == role and is_answer(r.response)]
    return [result.response for result in results if result.arm.name == results[-1].arm.name]


def _is_one_answer(answers: list[Response]) -> bool:
    """Tell whether several samples are one whole text, which is too long to repeat by chance."""
    texts = set(map(generated_text, answers))
    is_one = len(answers) >= SAMPLES_TO_CLEAR and len(texts) == 1
    return (
        is_one
        and _is_past_its_opening(answers[0])
        and len(min(texts).split()) >= _UNREPEATABLE_WORDS
    )


def _seeds(run: Run) -> str:
    return "no seed" if "seed" in run.server.refuses else "different seeds"


def _is_past_its_opening(response: Response) -> bool:
    is_long = (response.completion_tokens or _PAST_ANY_OPENING) >= _PAST_ANY_OPENING
    return (is_long or not response.capped) and not response.empty


TEMPERATURE_IGNORED = TemperatureIgnored()
SEED_IGNORED = SeedIgnored()
