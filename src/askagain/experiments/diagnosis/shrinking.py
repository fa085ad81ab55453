"""From a confirmed cause to the least traffic that shows it, rehearsed on fresh requests."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil, log

from askagain.analysis.diagnosis.cases import LEAST_HITS
from askagain.analysis.diagnosis.ledger import Inquiry, Shot, hits_among
from askagain.difference.measuring import LOGPROBS_ONLY, LOOP
from askagain.experiments.diagnosis.bench import Steps
from askagain.experiments.diagnosis.probing import Cause, Prober, Question, copies_at
from askagain.factors import FACTORS
from askagain.schema.plan import Prompt
from askagain.schema.volleys import Purpose, Setup
from askagain.volleys.variants import text_length

_MISS = 0.05
_LEAST_TRIES, _MOST_TRIES = 3, 30
_REHEARSALS = 5
_MOST_REHEARSED = 3
_SHOWN_AMONG = 6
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

    def run(self, prober: Prober, purpose: Purpose, hits: int, tries: int) -> Steps[Inquiry]:
        """Until it has so many hits, or has had so many tries."""
        probe = prober.probe(self.question, purpose, self.floor)
        prompts = [self.prompt] * min(self.copies, copies_at(self.question.tried.k))
        for _ in range(tries):
            yield from prober.put(self.question, prompts, probe)
            if len(prober.bench.ledger.inquiries[probe.number].hits) >= hits:
                break
        return prober.bench.ledger.inquiries[probe.number]

    def with_tried(self, setup: Setup) -> "_Attempt":
        return replace(self, question=replace(self.question, tried=setup))

    def changed(self, **changes: object) -> "_Attempt":
        return replace(self, question=self.question.changed(**changes))


def hand_over(prober: Prober, cause: Cause, prompts: Sequence[Prompt]) -> Steps[None]:
    standing, question = prober.bench.standing, cause.question
    codes = [question.factor, *question.only_with]
    if not any(shot.in_text for shot in standing.tried_for(set(codes))):
        yield from _show_in_text(prober, cause, prompts)
    floor = _aim(prober, cause)
    share = (len(hits_among(cause.inquiry.tried, floor)) + 1) / (len(cause.inquiry.tried) + 2)
    tries = min(max(ceil(log(_MISS) / log(1 - share)), _LEAST_TRIES), _MOST_TRIES)
    whole = _Attempt(question, cause.prompt, cause.copies, floor, tries)
    # Where calm answers stray as far, one hit would not show that a smaller setup still has it.
    if not standing.is_steady(floor):
        return
    _, *smaller = yield from _shrunk(prober, whole, codes)
    # One hit may have been luck, so a rehearsal that fails goes back a step.
    candidates = smaller[::-1][:_MOST_REHEARSED]
    if floor != cause.lead.floor:
        candidates.append(whole)
    for attempt in candidates:
        rehearsal = yield from attempt.run(prober, "rehearse", _REHEARSALS, 3 * tries)
        if len(rehearsal.hits) >= LEAST_HITS:
            return


def _shrunk(prober: Prober, whole: _Attempt, codes: list[str]) -> Steps[list[_Attempt]]:
    """`whole`, and then each ever smaller attempt that showed the difference once."""
    question, length = whole.question, text_length(whole.prompt.body)
    shown = [whole]
    for code in dict.fromkeys([*codes, *(["load"] if question.tried.k > 1 else [])]):
        factor, least = FACTORS[code], shown[-1]
        smaller = [least.with_tried(each) for each in factor.smaller(least.question.tried, length)]
        shown += yield from _showing(prober, smaller, is_graded=factor.is_graded)
    if "length" not in codes and not question.tried.kept:
        shorter = [shown[-1].changed(kept=kept) for kept in _SHORT_PROMPTS if 2 * kept < length]
        shown += yield from _showing(prober, shorter)
    if whole.floor >= LOOP - 1 and (cap := question.tried.cap):
        briefer = [shown[-1].changed(cap=each) for each in _SHORT_ANSWERS if 2 * each <= cap]
        shown += yield from _showing(prober, briefer)
    return shown


def rehearse_alone(prober: Prober) -> Steps[None]:
    """What still varies with nothing to provoke it needs a reproduction too."""
    standing = prober.bench.standing
    strays = [s for s in standing.calm if s.distance and not s.setup.fresh]
    hits = [shot for shot in strays if shot.in_text] or strays
    if not hits:
        return
    ((source, _),) = Counter(shot.source for shot in hits).most_common(1)
    hits = [shot for shot in hits if shot.source == source]
    setup = max((shot.setup for shot in hits), key=lambda each: each.cap or 0)
    floor = LOGPROBS_ONLY if hits[0].in_text else 0.0
    question = Question("alone", setup, setup, ())
    question = question.changed(cap=prober.cap_past(hits, floor, question))
    attempt = _Attempt(question, prober.bench.prompt(source), 1, floor, _MOST_TRIES)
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


def _aim(prober: Prober, cause: Cause) -> float:
    """The floor under the gravest thing that the test saw, so that rounding cannot pass for it."""
    standing = prober.bench.standing
    moved = (shot for unit in cause.inquiry.tried for shot in unit if shot.distance)
    grave = [shot.distance for shot in moved if standing.kind_of(shot) in ("leak", "corruption")]
    if not grave:
        return cause.lead.floor
    if max(grave) >= LOOP:
        return max(grave) - 1
    return max(1 + standing.allowances.wide, cause.lead.floor)


def _show_in_text(prober: Prober, cause: Cause, prompts: Sequence[Prompt]) -> Steps[None]:
    """Only logprobs have moved so far. Whole answers to more prompts may show it to the eye."""
    bench = prober.bench
    cap = bench.run.arm("reference").cap
    question = cause.lead.question
    if isinstance(cap, int):
        question = question.changed(cap=max(cap, question.tried.cap or 0))
    probe = prober.probe(question, "show", LOGPROBS_ONLY)
    closest = _closest_first(bench.standing.shots, prompts)[:_SHOWN_AMONG]
    size = max(question.tried.k - 2, 1)
    for at in range(0, len(closest), size):
        shots = yield from prober.put(question, closest[at : at + size], probe)
        if any(shot.in_text for shot in shots):
            return


def _closest_first(shots: Sequence[Shot], prompts: Sequence[Prompt]) -> list[Prompt]:
    """By the nearest tie in any answer so far."""
    margins: dict[str, float] = {}
    for shot in shots:
        tokens = shot.response.tokens
        for top in tokens.top if tokens and not shot.prompt.source else ():
            if len(top) > 1:
                margins[shot.source] = min(margins.get(shot.source, 1), top[0][1] - top[1][1])
    return sorted(prompts, key=lambda prompt: margins.get(prompt.id, 1))
