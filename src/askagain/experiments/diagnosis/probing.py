"""The two ways to put a question to a server: a screen, which claims nothing, and a test."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice
from math import ceil

from askagain.analysis import ALPHA
from askagain.analysis.diagnosis.ledger import Inquiry, Shot
from askagain.difference.measuring import LOGPROBS_ONLY, LOOP
from askagain.experiments.diagnosis.bench import Bench, Order, Steps
from askagain.schema.plan import Prompt
from askagain.schema.volleys import Probe, Purpose, Setup, Side
from askagain.stats.betting import alpha_of, binomial_tail

MOST_COPIES = 16
_SLACK_TOKENS = 4
_DRY_BEFORE_CHANGE = 3
_CLEARLY_MORE, _PERHAPS_MORE = 0.02, 0.1


@dataclass(frozen=True)
class Question:
    """Does `tried` take a response further from its usual answer than `control` does?"""

    factor: str
    tried: Setup
    control: Setup
    anchors: tuple[Setup, ...]
    """With none, each response is set against its own repeat."""
    only_with: tuple[str, ...] = ()
    steadies: bool = False

    def changed(self, **changes: object) -> "Question":
        """The same change to every setup."""
        return replace(
            self,
            tried=self.tried.but(**changes),
            control=self.control.but(**changes),
            anchors=tuple(each.but(**changes) for each in self.anchors),
        )

    def order(self, side: Side, prompts: Sequence[Prompt]) -> Order:
        setup = self.tried if side == "tried" else self.control
        if not self.anchors:
            return Order(side, setup, prompts, follow=setup)
        return Order(side, setup, prompts, follow=self.anchors[0] if setup.fresh else None)


@dataclass(frozen=True)
class Lead:
    """What a screen saw."""

    question: Question
    hits: list[Shot]
    responses: int
    floor: float


@dataclass(frozen=True)
class Cause:
    """What a test confirmed, and how."""

    lead: Lead
    question: Question
    prompt: Prompt
    copies: int
    inquiry: Inquiry


@dataclass(frozen=True)
class Patience:
    """In trials."""

    at_first: int
    after_a_win: int
    most: int


USUAL, THOROUGH = Patience(14, 25, 60), Patience(40, 60, 200)


class Prober:
    def __init__(self, bench: Bench, patience: Patience) -> None:
        self.bench, self._patience = bench, patience
        self._tests = 0

    def put(
        self,
        question: Question,
        prompts: Sequence[Prompt],
        probe: Probe,
        *,
        controls: int = 0,
        beside: Sequence[Order] = (),
    ) -> Steps[list[Shot]]:
        """One tried volley, at a random place among the others. Returns the tried shots."""
        bench = self.bench
        if question.anchors and not question.tried.fresh:
            # Where answers stray by themselves, one answer is too little to call the usual one.
            least = 1 if bench.standing.is_steady(LOGPROBS_ONLY) else 3
            yield from bench.anchor(question.anchors, prompts, least)
        orders = [question.order("tried", prompts), *beside]
        orders += [question.order("control", prompts)] * controls
        bench.chance.shuffle(orders)
        anchors = [bench.arm(setup).name for setup in question.anchors]
        shots = yield from bench.send(orders, probe.model_copy(update={"anchors": anchors}))
        return [shot for shot in shots if shot.side == "tried" and shot.shift]

    def probe(self, question: Question, purpose: Purpose, floor: float) -> Probe:
        return Probe(
            number=self.bench.next_number(),
            factor=question.factor,
            purpose=purpose,
            anchors=[],
            floor=floor,
            only_with=list(question.only_with),
            steadies=question.steadies,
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
        shots: list[Shot] = []
        lead = None
        for count, batch in enumerate(batches, 1):
            probe = probe.model_copy(
                update={"floor": max(explained, self.bench.standing.noise_floor)}
            )
            beside = [Order("anchor", calm, batch[:1])] if calm and count % 3 == 0 else []
            shots += yield from self.put(question, batch, probe, beside=beside)
            lead = self._lead(question, shots, explained, is_last=count == len(batches))
            is_futile = not shots or (
                needs_warmth and not any(map(self.bench.standing.was_warm, shots))
            )
            if count >= least and (lead or (count > 1 and is_futile)):
                break
        return lead

    def narrowed(self, lead: Lead) -> Lead:
        """Of several openings, only the one that showed most."""
        if len(lead.question.tried.openings) < 2:
            return lead
        lengths = Counter(self.bench.opening_of[shot.prompt.id] for shot in lead.hits)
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

    def confirm(self, lead: Lead, *, is_capped: bool = False) -> Steps[Cause | None]:
        """On fresh requests, until the bet is won or lost, or nothing has shown for long.

        Answers are cut just past where the lead showed, unless it `is_capped` as it should be.
        """
        bench, patience = self.bench, self._patience
        self._tests += 1
        probe = self.probe(lead.question, "confirm", lead.floor)
        probe.alpha = alpha_of(self._tests, ALPHA)
        question = lead.question
        if not is_capped:
            question = question.changed(cap=self.cap_past(lead.hits, lead.floor, question))
        ranked = Counter(shot.source for shot in sorted(lead.hits, key=lambda s: -s.distance))
        prompts = cycle([bench.prompt(source) for source, _ in ranked.most_common()])
        prompt, most_copies = next(prompts), copies_at(question.tried.k)
        copies = min(max(lead.responses // (4 * len(lead.hits)), 1), most_copies)
        is_steady = bench.standing.is_steady(lead.floor) and not question.steadies
        for _ in range(patience.most):
            # More controls and copies say more, but only where a control's answer never moves.
            copies = copies if is_steady else 1
            controls = _controls(question, copies) if is_steady else 1
            yield from self.put(question, [prompt] * copies, probe, controls=controls)
            inquiry = bench.ledger.inquiries[probe.number]
            if inquiry.is_found:
                return Cause(lead, question, prompt, copies, inquiry)
            is_steady = is_steady and not inquiry.control_hits
            dry_limit = patience.after_a_win if inquiry.wins > 1 else patience.at_first
            if inquiry.bet.is_lost or inquiry.dry >= dry_limit:
                break
            if inquiry.dry and inquiry.dry % _DRY_BEFORE_CHANGE == 0:
                prompt, copies = next(prompts), min(2 * copies, most_copies)
                question = question if inquiry.wins > 1 else lead.question
        return None

    def cap_past(self, hits: Sequence[Shot], floor: float, question: Question) -> int | None:
        """The fewest tokens that would have shown these hits."""
        cap, needed = question.tried.cap, []
        for shot in hits:
            shift = shot.shift
            # A loop or a leak takes room to show, and a tool call that is cut may be an error.
            if not shift or shot.distance >= LOOP or (shot.anchor and shot.anchor.tool_calls):
                return cap
            if shift.gap_from is not None and not floor:
                needed.append(shift.gap_from + 1 + (_SLACK_TOKENS if shift.gap_from else 0))
            elif shift.fork is None:
                return cap
            else:
                slack = 1 if shift.is_fork_exact else _SLACK_TOKENS + shift.fork // 4
                needed.append(shift.fork + 1 + slack)
        # Each fresh prompt forks in a place of its own.
        if question.tried.fresh and max(needed, default=0) > 1:
            needed.append(2 * max(needed) + _SLACK_TOKENS)
        least = max(self.bench.dialect.least_cap_for(shot.parameters) for shot in hits)
        return min(max(*needed, least), cap) if cap else max(*needed, least)

    def _lead(
        self, question: Question, shots: list[Shot], explained: float, *, is_last: bool
    ) -> Lead | None:
        """Responses that are further off than any calm one, or that are off more often."""
        standing = self.bench.standing
        floor = max(explained, standing.noise_floor)
        if hits := [shot for shot in shots if shot.distance > floor]:
            return Lead(question, hits, len(shots), floor)
        for floor in (LOGPROBS_ONLY, 0.0) if not explained else ():
            hits = [shot for shot in shots if shot.distance > floor]
            strays = sum(shot.distance > floor for shot in standing.calm)
            chance = binomial_tail(len(hits), len(shots), (strays + 1) / (len(standing.calm) + 2))
            if chance < (_PERHAPS_MORE if is_last else _CLEARLY_MORE):
                return Lead(question, hits, len(shots), floor)
        return None


def copies_at(k: int) -> int:
    """How many of K slots may hold one measured request. The rest are for its company."""
    return min(max(k // 2, 1), MOST_COPIES)


def batches_of(prompts: Sequence[Prompt], setup: Setup, responses: int) -> list[list[Prompt]]:
    """The prompts in turn, as many to a volley as leave room for every kind of company."""
    size = copies_at(setup.k)
    if setup.company == ("alike",):
        size = max(size, min(len(prompts), setup.k - 2))
    size = max(min(size, setup.k - len(setup.company), responses), 1)
    turns: Iterator[Prompt] = cycle(prompts)
    return [list(islice(turns, size)) for _ in range(ceil(responses / size))]


def _controls(question: Question, copies: int) -> int:
    """More where they are cheap beside the tried volley."""
    return 4 if question.tried.k > question.control.k and copies == 1 else 2
