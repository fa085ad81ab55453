"""A fault of decoding: an idle answer disagrees with the server's own prefill of the same text.

Such a fault may repeat perfectly, so asking again could never show it. The server instead reads its
answer again as part of a prompt, and the two sets of logprobs are compared.
"""

from dataclasses import replace

from askagain import limits
from askagain.diagnosis import effort
from askagain.diagnosis.detector import Detector, recheck_by_size
from askagain.diagnosis.evidence import Result
from askagain.diagnosis.findings import ENDED_FIRST, LEFT_OUT, NOT_REPEATED
from askagain.diagnosis.long_inputs import (
    long_question,
    reread,
    reread_another,
    story_prompt,
    story_setup,
)
from askagain.diagnosis.onset import bisect_length, note_onset, token_where_it_repeats
from askagain.diagnosis.planner import Steps
from askagain.diagnosis.prober import Hypothesis
from askagain.diagnosis.search import Search
from askagain.diagnosis.sizing import has_logprobs, is_known, measure_the_floor
from askagain.diagnosis.speed import lengths_of
from askagain.diagnosis.state import REREADING, DiagnosisState
from askagain.diagnosis.triggers import Occurrence, Trigger, aimed_at_its_size
from askagain.difference.alignment import generated_text
from askagain.difference.repetition import repetition_in
from askagain.difference.size import size_of
from askagain.difference.size_words import in_full
from askagain.engines.catalogue import speculation_advice
from askagain.schema.batches import Setup
from askagain.schema.divergence import NO_DIVERGENCE
from askagain.schema.findings import Claim, Finding, Recheck
from askagain.schema.formatting import counted
from askagain.schema.plan import Prompt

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
        is_done = any(r.prompt.is_long_input for r, _ in search.state.sizes.reread_idle_answers)
        if self.is_wanted(search) and not is_done:
            yield from self.reread_idle_answers(search)

    def reread_idle_answers(
        self, search: Search, min_answers: int = 1, like: tuple[Setup, Prompt] | None = None
    ) -> Steps[None]:
        """Reread a short answer to prove that the server can, and then long ones until sure.

        They answer askagain's own request for a story, unless they are to be `like` another.
        """
        planner = search.planner
        planner.activity = "having answers read again"
        if not (search.reference.logprobs and (yield from self._can_reread(search))):
            return
        setup, prompt = like or (story_setup(search), story_prompt(planner))
        probe = search.prober.probe(Hypothesis.of_one_setup(self.code, setup), "size")
        unread = [
            result
            for result in planner.evidence.results
            if (result.prompt.id, result.setup) == (prompt.id, setup) and not like
            if result.response.key not in planner.evidence.readings
        ]
        for count in range(1, max(effort.LONG_SIZING_ROUNDS + 1, min_answers) + 1):
            if count == 1 and unread:
                yield from reread(search, unread[:1])
            else:
                yield from reread_another(search, setup, prompt, probe)
            yield from measure_the_floor(search, search.state.sizes.generation)
            size = search.state.sizes.generation
            # An accusation takes a second answer.
            needed = max(min_answers, 1 if size and size.kind == "rounding" else 2)
            if count >= needed and is_known(size):
                return

    def reread_a_long_prompt(self, search: Search, cold: Result) -> Steps[None]:
        """Reread the answer to a long prompt, and find from what length it disagrees if it does."""
        if not (self.is_wanted(search) and search.state.sizes.trusts_rereading):
            return
        probe = search.prober.probe(Hypothesis.of_one_setup(self.code, cold.setup), "shrink")

        def shows(words: int) -> Steps[bool]:
            setup, question = cold.setup.but(openings=(words,)), long_question(search.planner)
            yield from reread_another(search, setup, question, probe)
            return search.planner.evidence.results[-1] in _far_off(search.state)

        yield from reread(search, [cold])
        if _far_off(search.state):
            yield from bisect_length(cold.setup.openings[0], shows)

    def _can_reread(self, search: Search) -> Steps[bool]:
        """Have the longest idle answer to one of the user's prompts read again."""
        evidence = search.planner.evidence
        idle = (
            result
            for result in evidence.results
            if result.arm.role == "reference" and result.side == "anchor"
            if has_logprobs(result) and not result.prompt.is_long_input
        )
        longest = max(idle, key=lambda result: lengths_of(result)[1], default=None)
        if longest:
            # Each step reads a batch afresh, so that it takes the kernels of a long prefill.
            stride = effort.REREAD_STRIDE * (2 if search.effort.is_light else 1)
            yield from search.planner.reread(
                [longest], stride, effort.REREAD_TOKENS, limits.PREFILL_BATCH
            )
        return any(reading.way for reading in evidence.readings.values())

    def conclude(self, state: DiagnosisState) -> Finding:
        sizes = state.sizes
        if (size := sizes.generation) is None:
            return self._without_rereading(state)
        lengths = [lengths_of(result) for result, _ in sizes.reread_idle_answers]
        prompt_tokens, answer_tokens = map(max, zip(*lengths, strict=True))
        evidence = (
            f"The server read {counted(len(lengths), 'idle answer')} again, of up to"
            f" {counted(answer_tokens, 'token')} and after prompts of up to {prompt_tokens:,}."
            f" {in_full(size)}"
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
            if (shown := _far_off(state)) and all(result.has_a_long_prompt for result in shown):
                note_onset(finding, shown, [result for result, _ in sizes.reread_idle_answers])
        return finding

    def has_a_bug(self, state: DiagnosisState) -> bool:
        """Tell whether idle answers are beyond rounding from their rereading."""
        return state.sizes.generation is not None and state.sizes.generation.kind == "corruption"

    def _without_rereading(self, state: DiagnosisState) -> Finding:
        """Write the finding where no answer was read again. A late loop then stays unexplained."""
        why = self._why_untested(state)
        for result in state.evidence.results:
            if result.has_a_long_answer and repetition_in(generated_text(result.response)):
                is_busy = result.setup.k > 1
                summary = (
                    f"A long answer repeats itself from about token"
                    f" {token_where_it_repeats(result):,}{', only under load' if is_busy else ''}."
                    " A small model may do that, and a large one should not."
                )
                finding = self.finding("inconclusive", f"{summary} {why}")
                finding.summary = summary
                return finding
        return self.finding("untested", why)

    def _why_untested(self, state: DiagnosisState) -> str:
        readings = state.evidence.readings.values()
        if why := next((reading.why_not for reading in readings if reading.way is None), None):
            return (
                f"Rereading was not possible: {why}. Sizes are from the tokens before two"
                " answers diverge."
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


def _far_off(state: DiagnosisState) -> list[Result]:
    """List the idle answers that are beyond rounding from their rereading, each by itself."""
    floor = state.sizes.floor.without(REREADING)
    sizes = ((r, size_of([series], floor)) for r, series in state.sizes.reread_idle_answers)
    return [result for result, size in sizes if size and size.kind == "corruption"]


GENERATION = Generation()
