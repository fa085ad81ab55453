"""A fault of decoding: an idle answer disagrees with the server's own prefill of the same text.

Such a fault may repeat perfectly, so asking again could never show it. The server instead reads its
answer again as part of a prompt, and the two sets of logprobs are compared.
"""

from dataclasses import replace
from itertools import cycle, islice

from askagain import limits
from askagain.diagnosis import effort
from askagain.diagnosis.detector import Detector, recheck_by_size
from askagain.diagnosis.findings import ENDED_FIRST, LEFT_OUT, NOT_REPEATED
from askagain.diagnosis.planner import Steps
from askagain.diagnosis.prober import Hypothesis
from askagain.diagnosis.search import Search
from askagain.diagnosis.sizing import Sizer, has_logprobs, is_known, measure_the_floor
from askagain.diagnosis.state import REREADING, DiagnosisState
from askagain.diagnosis.triggers import Occurrence, Trigger, aimed_at_its_size
from askagain.difference.size_words import in_full
from askagain.engines.catalogue import speculation_advice
from askagain.schema.batches import Setup
from askagain.schema.divergence import NO_DIVERGENCE
from askagain.schema.findings import Claim, Finding, Recheck
from askagain.schema.formatting import counted

_SUMMARY = "An idle answer disagrees with the server's own rereading of it."


class Generation(Detector):
    code = REREADING
    title = "Generating"
    phrase = "between generating an answer and reading it again"
    tried_as = "rereading"
    is_worked_around = True
    fix_changes_idle_answers = True

    def is_wanted(self, search: Search) -> bool:
        """Run for any other cause too, to learn whether rereading can measure its size."""
        return super().is_wanted(search) or bool(search.causes)

    def investigate(self, search: Search) -> Steps[None]:
        return self.reread_idle_answers(search, min_answers=1)

    def reread_idle_answers(self, search: Search, min_answers: int) -> Steps[None]:
        """Reread a short answer to prove that the server can, and then long ones until sure."""
        planner, reference, evidence = search.planner, search.reference, search.planner.evidence
        planner.activity = "having answers read again"
        if not reference.logprobs:
            return
        sizer, facts = Sizer(search, search.prompts), search.facts()
        idle = (r for r in evidence.results if r.arm.role == "reference" and r.side == "anchor")
        longest = max(
            filter(has_logprobs, idle),
            key=lambda r: r.response.completion_tokens or 0,
            default=None,
        )
        if longest is None:
            return
        yield from planner.reread(
            [longest], 3 * effort.REREAD_STRIDE, sizer.long_cap, limits.PREFILL_BATCH
        )
        if not any(reading.way for reading in evidence.readings.values()):
            return
        # Whatever needs a long answer from here on begins with the prompt that gave the longest.
        search.prompts = sorted(search.prompts, key=lambda prompt: prompt.id != longest.source)
        probe = search.prober.probe(Hypothesis.of_one_setup(self.code, reference), "size")
        setup = facts.fresh_reference.but(openings=(min(effort.REREAD_OPENING_WORDS, facts.room),))
        prompts = islice(cycle(search.prompts), max(facts.effort.sizing_rounds, min_answers))
        for count, prompt in enumerate(prompts, 1):
            yield from sizer.long_answer(setup, prompt, probe, limits.PREFILL_BATCH)
            yield from measure_the_floor(search, search.state.sizes.generation)
            size = search.state.sizes.generation
            # An accusation takes a second answer.
            needed = max(min_answers, 1 if size and size.kind == "rounding" else 2)
            if count >= needed and is_known(size):
                return

    def conclude(self, state: DiagnosisState) -> Finding:
        sizes = state.sizes
        if (size := sizes.generation) is None:
            return self.finding("untested", self._why_untested(state))
        responses = [result.response for result, _ in sizes.reread_idle_answers]
        answer_tokens = max(response.completion_tokens or 0 for response in responses)
        prompt_tokens = max(response.prompt_tokens or 0 for response in responses)
        evidence = (
            f"The server read {counted(len(responses), 'idle answer')} again, of up to"
            f" {counted(answer_tokens, 'token')} after {prompt_tokens:,}. {in_full(size)}"
        )
        finding = Finding(code=self.code, status="inconclusive", evidence=evidence, size=size)
        if size.kind == "rounding":
            finding.status = "not_seen"
        elif sizes.is_rereading_spoiled:
            finding.evidence += (
                " But the rereading went through the prompt cache, which is at fault."
            )
        elif size.kind == "corruption":
            finding.status, finding.kind, finding.summary = "found", "corruption", _SUMMARY
            finding.evidence = f"{_SUMMARY} {evidence}"
        return finding

    def _why_untested(self, state: DiagnosisState) -> str:
        readings = state.evidence.readings.values()
        if why := next((reading.why_not for reading in readings if reading.way is None), None):
            return (
                f"Rereading was not possible: {why}. Sizes are from the tokens before two"
                " answers part."
            )
        if readings:
            return "The answers that were read again had too few tokens with logprobs."
        if state.is_left_out(self):
            return LEFT_OUT
        if state.run.earlier:
            return NOT_REPEATED
        if not any(result.response.tokens for result in state.idle):
            return "It needs logprobs, which were turned off or did not come."
        return ENDED_FIRST

    def trigger(self, state: DiagnosisState) -> Trigger | None:
        """Return the request whose answer was furthest from its rereading, if that is a bug."""
        if not (measured := state.sizes.reread_idle_answers):
            return None
        unseen = Occurrence([measured[0][0]], [], 0, 0)
        unaimed = Trigger((self.code,), NO_DIVERGENCE, unseen, unseen)
        trigger = aimed_at_its_size(unaimed, state.sizes.generation, measured)
        return None if trigger is unaimed else replace(trigger, needs_rereading=True)

    def advise(self, finding: Finding, state: DiagnosisState) -> None:
        super().advise(finding, state)
        if finding.kind != "leak":
            finding.advice = f"{finding.advice} {speculation_advice(state.run.server)}".strip()

    def condition(self, setup: Setup) -> str:
        return "between an idle answer and its own rereading"

    def recheck(self, state: DiagnosisState, claim: Claim, now: Finding | None) -> Recheck:
        if not claim.gap:
            return super().recheck(state, claim, now)
        return recheck_by_size(claim, state.sizes.generation, state.sizes.reread_idle_answers)


GENERATION = Generation()
