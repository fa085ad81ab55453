"""From a confirmed cause to the least traffic that shows it, rehearsed on fresh requests."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil, log

from askagain.diagnosis.factors import FACTORS
from askagain.diagnosis.findings.cases import MIN_HITS, floor_beyond
from askagain.diagnosis.findings.evidence import ProbeResults, Result, hits_among
from askagain.diagnosis.search.planner import Steps
from askagain.diagnosis.search.probing import ConfirmedFactor, Prober, Question, copies_at
from askagain.dialects.request_parts import text_length
from askagain.difference.divergence import LOGPROBS_ONLY, LOOP, OUTSIZED
from askagain.schema.batches import Purpose, Setup
from askagain.schema.plan import Prompt

_MISS = 0.05
_MIN_TRIES, _MAX_TRIES = 3, 30
_REHEARSALS = 3
_MAX_REHEARSED = 3
_SHOWN_AMONG = 6
# Of the stretches that score so much, the shortest will do.
_PLAIN_SCORE = 6
_SHORT_PROMPTS = (100, 400, 1600, 6400)
_SHORT_ANSWERS = (8, 16, 32, 64, 128)


@dataclass(frozen=True)
class _Attempt:
    question: Question
    prompt: Prompt
    copies: int
    floor: float
    tries: int
    """So many would rarely all miss a difference as common as the one that was confirmed."""

    def run(self, prober: Prober, purpose: Purpose, hits: int, tries: int) -> Steps[ProbeResults]:
        """Until it has so many hits, or has had so many tries."""
        probe = prober.probe(self.question, purpose, self.floor)
        prompts = [self.prompt] * min(self.copies, copies_at(self.question.tried.k))
        for _ in range(tries):
            yield from prober.put(self.question, prompts, probe)
            if len(prober.planner.evidence.probes[probe.number].hits) >= hits:
                break
        return prober.planner.evidence.probes[probe.number]

    def with_tried(self, setup: Setup) -> "_Attempt":
        return replace(self, question=replace(self.question, tried=setup))

    def changed(self, **changes: object) -> "_Attempt":
        return replace(self, question=self.question.changed(**changes))


def hand_over(prober: Prober, cause: ConfirmedFactor) -> Steps[int]:
    """Returns the fewest requests at once that showed it."""
    so_far, question = prober.planner.so_far, cause.question
    codes = [question.factor, *question.only_with]
    floor = _aim(prober, cause)
    tries = _tries(len(hits_among(cause.probed.tried, floor)), len(cause.probed.tried))
    whole = _Attempt(question, cause.prompt, cause.copies, floor, tries)
    size = prober.planner.so_far.sizes.of(codes)
    if floor < LOOP - 1 and size and size.kind == "corruption":
        by_size = _aimed_at_size(prober, cause, floor_beyond(size))
        if by_size is None:
            # Only a rereading shows it, and that is too dear to shrink.
            return question.tried.k
        whole = by_size
    floor, tries = whole.floor, whole.tries
    # Where calm answers stray as far, one hit would not show that a smaller setup still has it.
    if not so_far.is_steady(floor):
        return question.tried.k
    _, *smaller = yield from _shrunk(prober, whole, codes)
    # One hit may have been luck, so a rehearsal that fails goes back a step.
    candidates = smaller[::-1][:_MAX_REHEARSED]
    if floor != cause.lead.floor:
        candidates.append(whole)
    # Rounding is common, and its test is reproduction enough.
    is_grave = floor != cause.lead.floor
    for attempt in candidates if is_grave else candidates[:2]:
        hits, most = (_REHEARSALS, 3 * tries) if is_grave else (MIN_HITS, tries + 1)
        if len((yield from attempt.run(prober, "rehearse", hits, most)).hits) >= MIN_HITS:
            break
    return min(attempt.question.tried.k for attempt in [whole, *smaller])


def _tries(hits: int, tried: int) -> int:
    share = (hits + 1) / (tried + 2)
    return min(max(ceil(log(_MISS) / log(1 - share)), _MIN_TRIES), _MAX_TRIES)


def _aimed_at_size(prober: Prober, cause: ConfirmedFactor, floor: float) -> _Attempt | None:
    """At the prompt whose logprobs moved most, so that rounding cannot pass for the bug."""
    question = cause.lead.question
    results = prober.planner.so_far.tried_for({question.factor, *question.only_with})
    spans = [
        (result, span)
        for result in results
        if result.distance > floor and result.difference and (span := result.difference.outsized)
    ]
    if not spans:
        return None
    best, _ = max(spans, key=lambda each: (min(each[1].score, _PLAIN_SCORE), -each[1].plain_by))
    question = replace(question, tried=best.setup)
    question = question.changed(cap=prober.cap_past([best], floor, question))
    alike = [r for r in results if (r.source, r.arm.name) == (best.source, best.arm.name)]
    tries = _tries(sum(result.distance > floor for result in alike), len(alike))
    return _Attempt(question, prober.planner.prompt(best.source), cause.copies, floor, tries)


def _shrunk(prober: Prober, whole: _Attempt, codes: list[str]) -> Steps[list[_Attempt]]:
    """`whole`, and then each ever smaller attempt that showed the difference once."""
    question, length = whole.question, text_length(whole.prompt.body)
    shown = [whole]
    for code in dict.fromkeys([*codes, *(["load"] if question.tried.k > 1 else [])]):
        factor, least = FACTORS[code], shown[-1]
        smaller = [least.with_tried(each) for each in factor.smaller(least.question.tried, length)]
        shown += yield from _showing(prober, smaller, is_graded=factor.is_graded)
    if "length" not in codes and not (question.tried.kept or question.tried.twin):
        shorter = [shown[-1].changed(kept=kept) for kept in _SHORT_PROMPTS if 2 * kept < length]
        shown += yield from _showing(prober, shorter)
    if whole.floor >= LOOP - 1 and (cap := question.tried.cap):
        briefer = [shown[-1].changed(cap=each) for each in _SHORT_ANSWERS if 2 * each <= cap]
        shown += yield from _showing(prober, briefer)
    return shown


def rehearse_alone(prober: Prober) -> Steps[None]:
    """What still varies with nothing to provoke it needs a reproduction too."""
    so_far = prober.planner.so_far
    strays = [s for s in so_far.calm if s.distance and not s.setup.fresh]
    size = so_far.sizes.alone(so_far.calm)
    hits = [result for result in strays if result.in_text] or strays
    outsized = [result for result in strays if OUTSIZED < result.distance < LOOP]
    beyond = floor_beyond(size) if outsized and size and size.kind == "corruption" else None
    hits = outsized if beyond else hits
    if not hits:
        return
    ((source, _),) = Counter(result.source for result in hits).most_common(1)
    hits = [result for result in hits if result.source == source]
    setup = max((result.setup for result in hits), key=lambda each: each.cap or 0)
    floor = beyond or (LOGPROBS_ONLY if hits[0].in_text else 0.0)
    question = Question("alone", setup, setup, ())
    question = question.changed(cap=prober.cap_past(hits, floor, question))
    attempt = _Attempt(question, prober.planner.prompt(source), 1, floor, _MAX_TRIES)
    yield from attempt.run(prober, "rehearse", _REHEARSALS, attempt.tries)


def _showing(
    prober: Prober, attempts: list[_Attempt], *, is_graded: bool = True
) -> Steps[list[_Attempt]]:
    """Those that had a hit, the least last. By halves where they are graded, else one by one."""
    shown = []
    while attempts:
        at = len(attempts) // 2 if is_graded else 0
        if (yield from attempts[at].run(prober, "shrink", 1, attempts[at].tries)).hits:
            shown.append(attempts[at])
            attempts = attempts[:at]
        else:
            attempts = attempts[at + 1 :]
    return shown


def _aim(prober: Prober, cause: ConfirmedFactor) -> float:
    """The floor under the worst that the test saw."""
    so_far = prober.planner.so_far
    moved = (result for unit in cause.probed.tried for result in unit if result.distance)
    grave = [
        result.distance for result in moved if so_far.kind_of(result) in ("leak", "corruption")
    ]
    if not grave:
        return cause.lead.floor
    if max(grave) >= LOOP:
        return max(grave) - 1
    # A fault of the sampler parts answers at no margin to speak of.
    under_all = max(min(grave) - 0.5, LOGPROBS_ONLY)
    return max(min(1 + so_far.allowances.wide, under_all), cause.lead.floor)


def show_in_text(prober: Prober, cause: ConfirmedFactor, prompts: Sequence[Prompt]) -> Steps[None]:
    """Where only logprobs have moved, whole answers to more prompts may show it to the eye."""
    planner, codes = prober.planner, {cause.question.factor, *cause.question.only_with}
    if any(result.in_text for result in planner.so_far.tried_for(codes)):
        return
    cap = planner.run.arm("reference").cap
    question = cause.lead.question
    if isinstance(cap, int):
        question = question.changed(cap=max(cap, question.tried.cap or 0))
    probe = prober.probe(question, "show", LOGPROBS_ONLY)
    closest = _closest_first(planner.so_far.results, prompts)[:_SHOWN_AMONG]
    size = max(question.tried.k - 2, 1)
    for at in range(0, len(closest), size):
        results = yield from prober.put(question, closest[at : at + size], probe)
        if any(result.in_text for result in results):
            return


def _closest_first(results: Sequence[Result], prompts: Sequence[Prompt]) -> list[Prompt]:
    """By the nearest tie in any answer so far."""
    margins: dict[str, float] = {}
    for result in results:
        tokens = result.response.tokens
        for top in tokens.top if tokens and not result.prompt.source else ():
            if len(top) > 1:
                margins[result.source] = min(margins.get(result.source, 1), top[0][1] - top[1][1])
    return sorted(prompts, key=lambda prompt: margins.get(prompt.id, 1))
