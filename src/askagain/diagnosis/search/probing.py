"""The two ways to put a question to a server: a screen, which claims nothing, and a test."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice
from math import ceil

from askagain.analysis import ALPHA
from askagain.diagnosis.findings.evidence import ProbeResults, Result
from askagain.diagnosis.search.planner import PlannedBatch, Planner, Steps
from askagain.difference.divergence import LOGPROBS_ONLY, LOOP
from askagain.runner.requests import min_cap_of
from askagain.schema.batches import BatchRole, Probe, Purpose, Setup
from askagain.schema.plan import Prompt
from askagain.stats.betting import alpha_of, binomial_tail

MAX_COPIES = 16
_SLACK_TOKENS = 4
_DRY_BEFORE_CHANGE = 3
_CLEARLY_MORE, _PERHAPS_MORE = 0.02, 0.1


@dataclass(frozen=True)
class Question:
    """Does `tried` take a response further from its usual answer than `control` does?"""

    factor: str
    tried: Setup
    control: Setup
    usuals: tuple[Setup, ...]
    """With none, each response is set against its own repeat."""
    only_with: tuple[str, ...] = ()
    steadies: bool = False
    covers: tuple[str, ...] = ()

    def changed(self, **changes: object) -> "Question":
        """The same change to every setup."""
        return replace(
            self,
            tried=self.tried.but(**changes),
            control=self.control.but(**changes),
            usuals=tuple(each.but(**changes) for each in self.usuals),
        )

    def with_load(self, k: int) -> "Question":
        return replace(self, tried=self.tried.but(k=k))

    def batch(self, side: BatchRole, prompts: Sequence[Prompt]) -> PlannedBatch:
        setup = self.tried if side == "tried" else self.control
        if not self.usuals:
            return PlannedBatch(side, setup, prompts, follow=setup)
        return PlannedBatch(side, setup, prompts, follow=self.usuals[0] if setup.fresh else None)


@dataclass(frozen=True)
class Lead:
    """What a screen saw."""

    question: Question
    hits: list[Result]
    responses: int
    floor: float


@dataclass(frozen=True)
class ConfirmedFactor:
    """What a test confirmed, and how."""

    lead: Lead
    question: Question
    prompt: Prompt
    copies: int
    probed: ProbeResults


@dataclass(frozen=True)
class Patience:
    """In trials."""

    at_first: int
    after_a_win: int
    most: int


USUAL, THOROUGH = Patience(14, 25, 60), Patience(40, 60, 200)


class Prober:
    def __init__(self, planner: Planner, patience: Patience) -> None:
        self.planner, self._patience = planner, patience
        self._tests = 0

    def put(
        self,
        question: Question,
        prompts: Sequence[Prompt],
        probe: Probe,
        *,
        controls: int = 0,
        beside: Sequence[PlannedBatch] = (),
    ) -> Steps[list[Result]]:
        """One tried batch, at a random place among the others. Returns the tried results."""
        planner = self.planner
        if question.tried.rows:
            # The control has the same items, one at a time, so that the two can be weighed alike.
            prompts = planner.list_with(prompts[0])
        if question.usuals and not question.tried.fresh:
            # Where answers stray by themselves, one answer is too little to call the usual one.
            least = 1 if planner.so_far.is_steady(LOGPROBS_ONLY) else 3
            yield from planner.learn_usual(question.usuals, prompts, least)
        volleys = [question.batch("tried", prompts), *beside]
        volleys += [question.batch("control", prompts)] * controls
        planner.chance.shuffle(volleys)
        usuals = [planner.arm(setup).name for setup in question.usuals]
        results = yield from planner.send(volleys, probe.model_copy(update={"anchors": usuals}))
        return [result for result in results if result.side == "tried" and result.difference]

    def probe(self, question: Question, purpose: Purpose, floor: float) -> Probe:
        return Probe(
            number=self.planner.next_number(),
            factor=question.factor,
            purpose=purpose,
            anchors=[],
            floor=floor,
            only_with=list(question.only_with),
            steadies=question.steadies,
            covers=list(question.covers),
        )

    def screen(
        self,
        question: Question,
        batches: Sequence[Sequence[Prompt]],
        *,
        explained: float = 0,
        least: int = 1,
        calm: Setup | None = None,
        needs_warmth: bool = False,
    ) -> Steps[Lead | None]:
        """It stops at the first lead, after `least` volleys. Every third has a `calm` one by it."""
        probe = self.probe(question, "screen", 0)
        results: list[Result] = []
        lead = None
        for count, batch in enumerate(batches, 1):
            probe = probe.model_copy(
                update={"floor": max(explained, self.planner.so_far.noise_floor)}
            )
            beside = [PlannedBatch("anchor", calm, batch[:1])] if calm and count % 3 == 0 else []
            results += yield from self.put(question, batch, probe, beside=beside)
            lead = self._lead(question, results, explained, is_last=count == len(batches))
            so_far = self.planner.so_far
            is_cold = needs_warmth and not any(map(so_far.was_warm, results))
            is_futile = not results or is_cold or (question.tried.k > 1 and so_far.is_serial)
            if count >= least and (lead or (count > 1 and is_futile)):
                break
        return lead

    def narrowed(self, lead: Lead) -> Lead:
        """Of several openings, only the one that showed most."""
        if len(lead.question.tried.openings) < 2:
            return lead
        lengths = Counter(self.planner.opening_of[result.prompt.id] for result in lead.hits)
        ((words, _),) = lengths.most_common(1)
        question = lead.question
        tried, control = (
            setup.but(openings=(words,)) if setup.openings else setup
            for setup in (question.tried, question.control)
        )
        responses = max(lead.responses // len(question.tried.openings), len(lead.hits))
        return Lead(
            replace(question, tried=tried, control=control), lead.hits, responses, lead.floor
        )

    def confirm(self, lead: Lead, *, is_capped: bool = False) -> Steps[ConfirmedFactor | None]:
        """On fresh requests, until the bet is won or lost, or nothing has shown for long.

        Answers are cut just past where the lead showed, unless it `is_capped` as it should be.
        """
        planner, patience = self.planner, self._patience
        self._tests += 1
        probe = self.probe(lead.question, "confirm", lead.floor)
        probe.alpha = alpha_of(self._tests, ALPHA)
        question = lead.question
        if not is_capped:
            question = question.changed(cap=self.cap_past(lead.hits, lead.floor, question))
        ranked = Counter(result.source for result in sorted(lead.hits, key=lambda s: -s.distance))
        prompts = cycle([planner.prompt(source) for source, _ in ranked.most_common()])
        prompt, most_copies = next(prompts), copies_at(question.tried.k)
        copies = min(max(lead.responses // (4 * len(lead.hits)), 1), most_copies)
        is_steady = planner.so_far.is_steady(lead.floor) and not question.steadies
        for _ in range(patience.most):
            # More controls and copies say more, but only where a control's answer never moves.
            copies = copies if is_steady else 1
            controls = _controls(question, copies) if is_steady else 1
            yield from self.put(question, [prompt] * copies, probe, controls=controls)
            probed = planner.evidence.probes[probe.number]
            if probed.is_found:
                return ConfirmedFactor(lead, question, prompt, copies, probed)
            is_steady = is_steady and not probed.control_hits
            dry_limit = patience.after_a_win if probed.wins > 1 else patience.at_first
            if probed.bet.is_lost or probed.dry >= dry_limit:
                break
            if probed.dry and probed.dry % _DRY_BEFORE_CHANGE == 0:
                prompt, copies = next(prompts), min(2 * copies, most_copies)
                question = question if probed.wins > 1 else lead.question
        return None

    def cap_past(self, hits: Sequence[Result], floor: float, question: Question) -> int | None:
        """The fewest tokens that would have shown these hits."""
        cap, needed = question.tried.cap, []
        for result in hits:
            difference = result.difference
            # A loop or a leak takes room to show, and a tool call that is cut may be an error.
            if (
                not difference
                or result.distance >= LOOP
                or (result.usual and result.usual.tool_calls)
            ):
                return cap
            if difference.outsized:
                needed.append(difference.outsized.plain_by + 2)
            elif difference.gap_from is not None and not floor:
                needed.append(
                    difference.gap_from + 1 + (_SLACK_TOKENS if difference.gap_from else 0)
                )
            elif difference.fork is None:
                return cap
            else:
                slack = (
                    1
                    if difference.is_divergence_point_exact
                    else _SLACK_TOKENS + difference.fork // 4
                )
                needed.append(difference.fork + 1 + slack)
        # Each fresh prompt forks in a place of its own.
        if question.tried.fresh and max(needed, default=0) > 1:
            needed.append(2 * max(needed) + _SLACK_TOKENS)
        least = max(self.planner.dialect.min_cap_for(result.parameters) for result in hits)
        least = max(least, min_cap_of(self.planner.run))
        return min(max(*needed, least), cap) if cap else max(*needed, least)

    def _lead(
        self, question: Question, results: list[Result], explained: float, *, is_last: bool
    ) -> Lead | None:
        """Responses that are further off than any calm one, or that are off more often."""
        so_far = self.planner.so_far
        floor = max(explained, so_far.noise_floor)
        if hits := [result for result in results if result.distance > floor]:
            return Lead(question, hits, len(results), floor)
        for floor in (LOGPROBS_ONLY, 0.0) if not explained else ():
            hits = [result for result in results if result.distance > floor]
            strays = sum(result.distance > floor for result in so_far.calm)
            chance = binomial_tail(len(hits), len(results), (strays + 1) / (len(so_far.calm) + 2))
            if chance < (_PERHAPS_MORE if is_last else _CLEARLY_MORE):
                return Lead(question, hits, len(results), floor)
        return None


def copies_at(k: int) -> int:
    """How many of K slots may hold one measured request. The rest are for its company."""
    return min(max(k // 2, 1), MAX_COPIES)


def batches_of(prompts: Sequence[Prompt], setup: Setup, responses: int) -> list[list[Prompt]]:
    """The prompts in turn, as many to a batch as leave room for every kind of company."""
    size = copies_at(setup.k)
    if setup.company == ("alike",):
        size = max(size, min(len(prompts), setup.k - 2))
    # A list is one request, which stands for all of its items.
    size = 1 if setup.rows else max(min(size, setup.k - len(setup.company), responses), 1)
    turns: Iterator[Prompt] = cycle(prompts)
    return [list(islice(turns, size)) for _ in range(ceil(responses / size))]


def _controls(question: Question, copies: int) -> int:
    """More where they are cheap beside the tried batch."""
    return 5 if question.tried.k > question.control.k and copies == 1 else 2
