"""From a confirmed cause to the smallest traffic that shows it, for repro.py to send.

Shrinking bisects the load, the prompt and the answer, and keeps each step that shows the difference
once. One hit may be luck, so the result is then rehearsed: sent afresh until it shows again.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from askagain.diagnosis import effort
from askagain.diagnosis.evidence import Result, hits_among
from askagain.diagnosis.factor import factors_named
from askagain.diagnosis.onset import shorter_lengths
from askagain.diagnosis.planner import Steps
from askagain.diagnosis.prober import Confirmation, Hypothesis, Prober, copies_in
from askagain.diagnosis.search import Search
from askagain.diagnosis.sizing import Sizer
from askagain.diagnosis.state import DiagnosisState
from askagain.diagnosis.triggers import threshold_beyond
from askagain.dialects.request_parts import text_length
from askagain.schema.batches import Purpose, Setup
from askagain.schema.divergence import ONLY_DEGENERATE, ONLY_TEXT, Divergence, Severity
from askagain.schema.plan import Prompt
from askagain.stats.betting import tries_to_see

# A stretch that passes its limit so many times over is plain, so of those the earliest will do.
_PLAINLY_OVER = 1.5
# A threshold is put so many nats under the narrowest margin at which a bug showed.
_UNDER_THE_MARGIN = 0.5
_JUST_UNDER = {
    Severity.DEGENERATE: ONLY_DEGENERATE,
    Severity.LEAK: Divergence.any_of(Severity.DEGENERATE),
}


@dataclass(frozen=True)
class Attempt:
    """Some traffic that may show a cause, and the threshold that a response must pass to do so."""

    hypothesis: Hypothesis
    prompt: Prompt
    copies: int
    threshold: Divergence
    tries: int
    """So many would rarely all miss a difference as common as the one that was confirmed."""

    def send(self, prober: Prober, purpose: Purpose, hits: int, tries: int) -> Steps[int]:
        """Send it until it has so many hits or has had so many tries, and return its hits."""
        probe = prober.probe(self.hypothesis, purpose, self.threshold)
        prompts = [self.prompt] * min(self.copies, copies_in(self.hypothesis.treatment))
        seen = 0
        for _ in range(tries):
            yield from prober.send(self.hypothesis, prompts, probe)
            if (seen := len(prober.planner.evidence.probes[probe.number].hits)) >= hits:
                break
        return seen

    def with_treatment(self, setup: Setup) -> "Attempt":
        return replace(self, hypothesis=replace(self.hypothesis, treatment=setup))

    def changed(self, **changes: object) -> "Attempt":
        return replace(self, hypothesis=self.hypothesis.changed(**changes))


def shrink(search: Search, cause: Confirmation) -> Steps[None]:
    """Shrink a cause, and try to show it in text."""
    yield from _shrink_and_rehearse(search, cause)
    prompts = Sizer.for_a_cause(search, cause).prompts
    if not prompts[0].is_long_input:
        yield from _show_in_text(search, cause.candidate.hypothesis, prompts)


def _shrink_and_rehearse(search: Search, cause: Confirmation) -> Steps[None]:
    whole = _whole_attempt(search, cause)
    # Where idle answers go as far, one hit would not show that a smaller setup still has it.
    if whole is None or not search.state.is_steady(whole.threshold):
        return
    smaller = yield from _ever_smaller(search, whole)
    # A rehearsal that fails goes back a step.
    attempts = smaller[::-1][: effort.MAX_REHEARSED]
    if whole.threshold != cause.candidate.threshold:
        attempts, hits, tries = [*attempts, whole], effort.REHEARSAL_HITS, 3 * whole.tries
    else:
        # Rounding is common, and its test is reproduction enough.
        attempts, hits, tries = attempts[:2], effort.MIN_REHEARSAL_HITS, whole.tries + 1
    for attempt in attempts:
        if (
            yield from attempt.send(search.prober, "rehearse", hits, tries)
        ) >= effort.MIN_REHEARSAL_HITS:
            break


def _whole_attempt(search: Search, cause: Confirmation) -> Attempt | None:
    """Aim at the worst that was seen, so that rounding cannot pass for a bug while shrinking.

    Return None for a bug that only a rereading shows, which is too dear to shrink.
    """
    state, hypothesis = search.state, cause.candidate.hypothesis
    threshold, size = _under_the_worst(state, cause), state.sizes.of(hypothesis.codes)
    treatments = cause.test.treatments
    tries = _tries_for(len(hits_among(treatments, threshold)), len(treatments))
    as_tested = Attempt(cause.hypothesis, cause.prompt, cause.copies, threshold, tries)
    if threshold >= ONLY_DEGENERATE or not (size and size.kind == "corruption"):
        return as_tested
    threshold = threshold_beyond(size)
    results = [result.held_to(threshold) for result in state.treatments_of(hypothesis.codes)]
    spans = [
        (result, span)
        for result in results
        if result.divergence > threshold
        and result.difference
        and (span := result.difference.outlier_span)
    ]
    if not spans:
        # Answers that diverge at once have no stretch to compare, and show it by their margin.
        is_plain = any(state.is_a_bug(result) for batch in treatments for result in batch)
        return as_tested if is_plain else None
    plain = _PLAINLY_OVER * threshold.nats
    best, _ = max(spans, key=lambda pair: (min(pair[1].peak, plain), -pair[1].plain_by))
    if best.prompt.is_long_input or cause.prompt.is_long_input:
        length = {name: getattr(best.setup, name) for name in ("openings", "without")}
        hypothesis = hypothesis.changed(**length)
    hypothesis = search.prober.capped_past(
        [best], threshold, replace(hypothesis, treatment=best.setup)
    )
    alike = [r for r in results if (r.source, r.arm.name) == (best.source, best.arm.name)]
    tries = _tries_for(sum(result.divergence > threshold for result in alike), len(alike))
    return Attempt(hypothesis, search.planner.prompt(best.source), cause.copies, threshold, tries)


def _under_the_worst(state: DiagnosisState, cause: Confirmation) -> Divergence:
    """Return a threshold just under the bugs that a test saw, or its own if it saw none."""
    results = (result for batch in cause.test.treatments for result in batch)
    bugs = [result.divergence for result in results if state.is_a_bug(result)]
    if not bugs:
        return cause.candidate.threshold
    if max(bugs).severity in _JUST_UNDER:
        return _JUST_UNDER[max(bugs).severity]
    # A fault of the sampler makes answers diverge at no margin to speak of.
    wide = Divergence(
        Severity.TEXT, state.sizes.floor_beside(cause.hypothesis.codes).limits().wide_margin
    )
    margin = min(bugs).nats - _UNDER_THE_MARGIN
    if min(bugs).severity <= Severity.TEXT:
        has_a_margin = min(bugs).severity is Severity.TEXT and margin >= 0
        wide = min(wide, Divergence(Severity.TEXT, margin)) if has_a_margin else ONLY_TEXT
    return max(wide, cause.candidate.threshold)


def _tries_for(hits: int, tries: int) -> int:
    """Return how many tries would rarely all miss what showed so often."""
    rate = (hits + 1) / (tries + 2)
    needed = tries_to_see(rate, effort.SHRINK_MISS_RATE)
    return min(max(needed, effort.MIN_SHRINK_TRIES), effort.MAX_SHRINK_TRIES)


def _ever_smaller(search: Search, whole: Attempt) -> Steps[list[Attempt]]:
    """Return each ever smaller attempt that showed the difference once."""
    treatment, length = whole.hypothesis.treatment, text_length(whole.prompt.body)
    factors = factors_named(search.state, whole.hypothesis.codes)
    shown = [whole]
    if whole.prompt.is_long_input and treatment.openings:
        shorter = [whole.changed(openings=(n,)) for n in shorter_lengths(treatment.openings[0])]
        shown += yield from _those_that_show(search.prober, shorter)
    for factor in dict.fromkeys([*factors, *(implied for f in factors for implied in f.implies)]):
        setups = factor.smaller(shown[-1].hypothesis.treatment, length)
        attempts = list(map(shown[-1].with_treatment, setups))
        shown += yield from _those_that_show(search.prober, attempts, is_graded=factor.is_graded)
    if not (treatment.kept or treatment.twin or any(f.sets_the_prompt_length for f in factors)):
        lengths = (kept for kept in effort.SHORT_PROMPT_CHARACTERS if 2 * kept < length)
        shown += yield from _those_that_show(
            search.prober, [shown[-1].changed(kept=kept) for kept in lengths]
        )
    if whole.threshold >= ONLY_DEGENERATE and treatment.cap:
        caps = (cap for cap in effort.SHORT_ANSWER_TOKENS if 2 * cap <= treatment.cap)
        shown += yield from _those_that_show(
            search.prober, [shown[-1].changed(cap=cap) for cap in caps]
        )
    return shown[1:]


def _those_that_show(
    prober: Prober, attempts: list[Attempt], *, is_graded: bool = True
) -> Steps[list[Attempt]]:
    """Return the attempts that had a hit, the smallest last. Graded ones are bisected."""
    shown = []
    while attempts:
        index = len(attempts) // 2 if is_graded else 0
        if (yield from attempts[index].send(prober, "shrink", 1, attempts[index].tries)):
            shown.append(attempts[index])
            attempts = attempts[:index]
        else:
            attempts = attempts[index + 1 :]
    return shown


def _show_in_text(search: Search, hypothesis: Hypothesis, prompts: Sequence[Prompt]) -> Steps[None]:
    """Look among more prompts for an answer whose text differs, where only logprobs have."""
    # The long answer will do, unless the user gave prompts, which they would rather see.
    is_any_enough = search.planner.has_default_prompts
    treated = search.state.treatments_of(hypothesis.codes)
    if any(r.in_text and (is_any_enough or not r.prompt.is_long_input) for r in treated):
        return
    cap = search.planner.run.arm("reference").cap
    if isinstance(cap, int):
        hypothesis = hypothesis.changed(cap=max(cap, hypothesis.treatment.cap or 0))
    probe = search.prober.probe(hypothesis, "show", ONLY_TEXT)
    prompts = _nearest_ties_first(search.state.compared, prompts)[: effort.PROMPTS_TO_SHOW_TEXT]
    size = max(hypothesis.treatment.k - 2, 1)
    for start in range(0, len(prompts), size):
        results = yield from search.prober.send(hypothesis, prompts[start : start + size], probe)
        if any(result.in_text for result in results):
            return


def _nearest_ties_first(results: Sequence[Result], prompts: Sequence[Prompt]) -> list[Prompt]:
    """Sort the prompts by the narrowest margin between two tokens in any of their answers."""
    margins: dict[str, float] = {}
    for result in results:
        tokens = result.response.tokens
        for top in tokens.top if tokens and not result.prompt.source else ():
            if len(top) > 1:
                margins[result.source] = min(margins.get(result.source, 1), top[0][1] - top[1][1])
    return sorted(prompts, key=lambda prompt: margins.get(prompt.id, 1))
