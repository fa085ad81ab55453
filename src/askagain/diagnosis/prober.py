"""The two ways to put a hypothesis to a server: a screen, and then a test.

A hypothesis says that a treatment, such as load, takes answers further from their idle reference
than a control does. The control is the same setup without that one factor.

A screen sends the treatment and looks for responses that diverge. It is cheap and claims nothing,
and what it turns up is a candidate. A test then sends fresh requests, in trials: one treatment
batch at a random place among control batches. If the factor does nothing, the treatment is no
likelier than any control to be the worst of its trial, whatever drifts or is left over from the
batch before. So a bet on it is fair, and multiplies its stake by 1/α with a chance of at most α,
whenever it stops (see `stats/betting.py`). Each test gets a share of one alpha, so that all tests
of a diagnosis together blame a factor wrongly at most 1% of the time.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice
from math import ceil, inf

from askagain.analysis import ALPHA
from askagain.diagnosis import effort
from askagain.diagnosis.evidence import ProbeResults, Result
from askagain.diagnosis.planner import PlannedBatch, Planner, Steps
from askagain.runner.requests import min_cap_of
from askagain.schema.batches import BatchRole, Probe, Purpose, Setup
from askagain.schema.divergence import NO_DIVERGENCE, ONLY_TEXT, Divergence, Severity
from askagain.schema.plan import Prompt
from askagain.stats.betting import alpha_of, binomial_tail

# Diverging more often than idle answers is worth a test below these p-values: early, and last.
_CLEARLY_MORE, _PERHAPS_MORE = 0.02, 0.1


@dataclass(frozen=True)
class Hypothesis:
    """That `treatment` takes a response further from its reference than `control` does."""

    code: str
    """The code of the factor or detector that it is about."""
    treatment: Setup
    control: Setup
    references: tuple[Setup, ...]
    """The setups that give the reference. With none, a response is set against its own repeat."""
    only_with: tuple[str, ...] = ()
    """The codes of other factors that are at work in both the treatment and the control."""
    steadies: bool = False
    """The treatment is the request as it is, and the control is to become the new reference."""
    covers: tuple[str, ...] = ()
    """The codes of all the factors that one shared screen stands for."""

    @classmethod
    def of_one_setup(cls, code: str, setup: Setup) -> "Hypothesis":
        """Make one that contrasts nothing, to label a detector's requests."""
        return cls(code, setup, setup, ())

    @property
    def codes(self) -> tuple[str, ...]:
        return self.code, *self.only_with

    def changed(self, **changes: object) -> "Hypothesis":
        """Return it with the same change made to every setup."""
        return replace(
            self,
            treatment=self.treatment.but(**changes),
            control=self.control.but(**changes),
            references=tuple(reference.but(**changes) for reference in self.references),
        )

    def batch(self, side: BatchRole, prompts: Sequence[Prompt]) -> PlannedBatch:
        """Plan one side's batch. A prompt that has no reference yet is asked again for one."""
        setup = self.treatment if side == "tried" else self.control
        if not self.references:
            return PlannedBatch(side, setup, prompts, follow=setup)
        return PlannedBatch(side, setup, prompts, self.references[0] if setup.fresh else None)


@dataclass(frozen=True)
class Candidate:
    """What a screen saw, and a test has yet to confirm."""

    hypothesis: Hypothesis
    hits: list[Result]
    responses: int
    """How many were screened to get those hits."""
    threshold: Divergence


@dataclass(frozen=True)
class Confirmation:
    """A test that was won, with the traffic that won it."""

    candidate: Candidate
    hypothesis: Hypothesis
    """As it was last tested, which may be with a lower token cap than it was screened with."""
    prompt: Prompt
    copies: int
    test: ProbeResults


class Prober:
    """Screens and tests hypotheses, and counts the tests so that they share one alpha."""

    def __init__(self, planner: Planner, patience: effort.Patience) -> None:
        self.planner, self._patience = planner, patience
        self._tests = 0

    def screen(
        self,
        hypothesis: Hypothesis,
        batches: Sequence[Sequence[Prompt]],
        *,
        explained: Divergence = NO_DIVERGENCE,
        min_batches: int = 1,
        idle: Setup | None = None,
        needs_warmth: bool = False,
    ) -> Steps[Candidate | None]:
        """Send batches under the treatment until one diverges, and at least `min_batches`.

        A divergence counts only past the idle noise, and past what is `explained` by the factors
        already found. With `idle`, a request under that setup is added to every third batch.
        """
        probe = self.probe(hypothesis, "screen")
        results: list[Result] = []
        candidate = None
        for count, prompts in enumerate(batches, 1):
            threshold = max(explained, self.planner.state.noise_threshold)
            probe = probe.model_copy(update={"floor": threshold})
            is_due = count % effort.BATCHES_BETWEEN_IDLE_REQUESTS == 0
            others = [PlannedBatch("anchor", idle, prompts[:1])] if idle and is_due else []
            results += yield from self.send(hypothesis, prompts, probe, others=others)
            candidate = self._candidate(hypothesis, results, explained, count == len(batches))
            state = self.planner.state
            is_cold = needs_warmth and not any(map(state.was_warm, results))
            is_futile = not results or is_cold or (hypothesis.treatment.k > 1 and state.is_serial)
            if count >= min_batches and (candidate or (count > 1 and is_futile)):
                break
        return candidate

    def confirm(
        self, candidate: Candidate, *, keeps_its_cap: bool = False
    ) -> Steps[Confirmation | None]:
        """Test a candidate on fresh requests, until the bet is won, lost, or long without a win.

        It begins with the least traffic that may show it, and goes back to that of the screen while
        nothing shows. Answers are not cut short if it `keeps_its_cap`.
        """
        planner, patience = self.planner, self._patience
        self._tests += 1
        probe = self.probe(candidate.hypothesis, "confirm", candidate.threshold)
        probe.alpha = alpha_of(self._tests, ALPHA)
        hypothesis, *larger = (
            [candidate.hypothesis] if keeps_its_cap else self.cheapest_first(candidate)
        )
        worst_first = sorted(candidate.hits, key=lambda hit: hit.divergence, reverse=True)
        sources = [source for source, _ in Counter(hit.source for hit in worst_first).most_common()]
        # A rare fault gets several copies of the prompt in each batch.
        copies = max(candidate.responses // (4 * len(candidate.hits)), 1)
        if is_common := is_slight_and_common(candidate):
            sources.sort(key=lambda source: source != _earliest(candidate).source)
            # The first to arrive may be done with its few tokens before the others join it.
            copies = 2
        prompts = cycle(map(planner.prompt, sources))
        prompt, copies = next(prompts), min(copies, copies_in(hypothesis.treatment))
        is_steady = planner.state.is_steady(candidate.threshold) and not hypothesis.steadies
        for _ in range(patience.at_most):
            # More controls and copies say more, but only where a control's answer never moves.
            copies = copies if is_steady else 1
            controls = _controls_for(hypothesis, copies) if is_steady else 1
            yield from self.send(hypothesis, [prompt] * copies, probe, controls=controls)
            test = planner.evidence.probes[probe.number]
            if test.is_confirmed:
                return Confirmation(candidate, hypothesis, prompt, copies, test)
            is_steady = is_steady and not test.control_hits
            dry = test.trials_since_a_win
            if test.bet.is_lost or dry >= (
                patience.after_a_win if test.wins > 1 else patience.at_first
            ):
                break
            if dry and dry % effort.DRY_TRIALS_BEFORE_A_CHANGE == 0:
                hypothesis = larger.pop(0) if larger and test.wins < 2 else hypothesis
                prompt, copies = next(prompts), min(2 * copies, copies_in(hypothesis.treatment))
            elif is_common and not test.wins:
                # What shows in most answers and not in this one needs another prompt.
                prompt = next(prompts)
        return None

    def cheapest_first(self, candidate: Candidate) -> list[Hypothesis]:
        """List the forms in which to test a candidate, ending with the one that was screened.

        Rounding is expected, and shows in nearly every answer. It is tried on the answer in which
        it showed first, which often takes a single token, and under a small load.
        """
        whole, threshold = candidate.hypothesis, candidate.threshold
        forms = [self.capped_past(candidate.hits, threshold, whole), whole]
        if is_slight_and_common(candidate):
            least = self.capped_past([_earliest(candidate)], threshold, whole)
            treatment, k = least.treatment, effort.K_FOR_ROUNDING
            if treatment.k > k and treatment.company == ("alike",) and least.control.k == 1:
                forms.insert(0, least)
                least = replace(least, treatment=treatment.but(k=k))
            forms.insert(0, least)
        return list(dict.fromkeys(forms))

    def send(
        self,
        hypothesis: Hypothesis,
        prompts: Sequence[Prompt],
        probe: Probe,
        *,
        controls: int = 0,
        others: Sequence[PlannedBatch] = (),
    ) -> Steps[list[Result]]:
        """Send one treatment batch at a random place among the others, and return its results."""
        planner = self.planner
        if hypothesis.treatment.rows:
            # The control has the same items, one at a time, so that the two can be weighed alike.
            prompts = planner.list_with(prompts[0])
        if hypothesis.references and not hypothesis.treatment.fresh:
            count = 1 if planner.state.is_steady(ONLY_TEXT) else effort.NOISY_REFERENCE_ANSWERS
            yield from planner.get_references(hypothesis.references, prompts, count)
        batches = [hypothesis.batch("tried", prompts), *others]
        batches += [hypothesis.batch("control", prompts)] * controls
        planner.random.shuffle(batches)
        anchors = [planner.arm(setup).name for setup in hypothesis.references]
        part = planner.part
        results = yield from planner.send(batches, probe.model_copy(update={"anchors": anchors}))
        if planner.part != part and probe.purpose != "confirm":
            # Answers are not compared across a resume, and a screen may have only this one batch.
            return (yield from self.send(hypothesis, prompts, probe, controls=controls))
        return [result for result in results if result.side == "tried" and result.difference]

    def probe(
        self, hypothesis: Hypothesis, purpose: Purpose, threshold: Divergence = NO_DIVERGENCE
    ) -> Probe:
        """Make the label that the run file keeps with each step of a screen, a test or the like."""
        return Probe(
            number=self.planner.next_probe_number(),
            factor=hypothesis.code,
            purpose=purpose,
            anchors=[],
            floor=threshold,
            only_with=list(hypothesis.only_with),
            steadies=hypothesis.steadies,
            covers=list(hypothesis.covers),
        )

    def narrowed(self, candidate: Candidate) -> Candidate:
        """Keep, of a candidate's several lengths of opening, the one that showed it most."""
        hypothesis = candidate.hypothesis
        if len(hypothesis.treatment.openings) < 2:
            return candidate
        lengths = Counter(self.planner.opening_words[hit.prompt.id] for hit in candidate.hits)
        ((words, _),) = lengths.most_common(1)
        treatment, control = (
            setup.but(openings=(words,)) if setup.openings else setup
            for setup in (hypothesis.treatment, hypothesis.control)
        )
        responses = candidate.responses // len(hypothesis.treatment.openings)
        return replace(
            candidate,
            hypothesis=replace(hypothesis, treatment=treatment, control=control),
            responses=max(responses, len(candidate.hits)),
        )

    def capped_past(
        self, hits: Sequence[Result], threshold: Divergence, hypothesis: Hypothesis
    ) -> Hypothesis:
        """Return the hypothesis with the lowest token cap that would have shown these hits."""
        return hypothesis.changed(cap=self.cap_past(hits, threshold, hypothesis))

    def cap_past(
        self, hits: Sequence[Result], threshold: Divergence, hypothesis: Hypothesis
    ) -> int | None:
        """Return the fewest tokens that would have shown these hits."""
        cap, needed = hypothesis.treatment.cap, []
        for hit in hits:
            if (tokens := _tokens_to_show(hit, threshold)) is None:
                return cap
            needed.append(tokens)
        # Each fresh prompt diverges in a place of its own.
        if hypothesis.treatment.fresh and max(needed, default=0) > 1:
            needed.append(2 * max(needed) + effort.SLACK_TOKENS)
        needed += [self.planner.dialect.min_cap_for(hit.parameters) for hit in hits]
        enough = max(*needed, min_cap_of(self.planner.run))
        return min(enough, cap) if cap else enough

    def _candidate(
        self, hypothesis: Hypothesis, results: list[Result], explained: Divergence, is_last: bool
    ) -> Candidate | None:
        """Look for responses that are further off than any idle one, or that are off more often."""
        state = self.planner.state
        threshold = max(explained, state.noise_threshold)
        if hits := [result for result in results if result.divergence > threshold]:
            return Candidate(hypothesis, hits, len(results), threshold)
        for threshold in () if explained else (ONLY_TEXT, NO_DIVERGENCE):
            hits = [result for result in results if result.divergence > threshold]
            idle_hits = sum(result.divergence > threshold for result in state.idle)
            p_value = binomial_tail(
                len(hits), len(results), (idle_hits + 1) / (len(state.idle) + 2)
            )
            if p_value < (_PERHAPS_MORE if is_last else _CLEARLY_MORE):
                return Candidate(hypothesis, hits, len(results), threshold)
        return None


def copies_at(k: int) -> int:
    """Return how many of K slots may hold one measured request. The rest are background load."""
    return min(max(k // 2, 1), effort.MAX_COPIES)


def copies_in(setup: Setup) -> int:
    """Return how many copies of a prompt a batch may hold. The cache may have room for one long."""
    return 1 if setup.has_a_shared_opening else copies_at(setup.k)


def is_slight_and_common(candidate: Candidate) -> bool:
    """Tell whether most responses moved, and no logprob further than rounding may take it."""
    is_slight = all(
        hit.response.tokens and hit.divergence.severity <= Severity.TEXT for hit in candidate.hits
    )
    is_common = len(candidate.hits) >= effort.COMMON_SHARE * candidate.responses
    return is_slight and is_common and not candidate.threshold


def _earliest(candidate: Candidate) -> Result:
    return min(candidate.hits, key=lambda hit: _tokens_to_show(hit, candidate.threshold) or inf)


def batches_of(prompts: Sequence[Prompt], setup: Setup, responses: int) -> list[list[Prompt]]:
    """Deal the prompts into batches that leave a slot for every kind of background request."""
    size = copies_at(setup.k)
    if setup.company == ("alike",):
        size = max(size, min(len(prompts), setup.k - 2))
    # A list is one request, which stands for all of its items.
    is_one = setup.rows or setup.has_a_shared_opening
    size = 1 if is_one else max(min(size, setup.k - len(setup.company), responses), 1)
    turns: Iterator[Prompt] = cycle(prompts)
    return [list(islice(turns, size)) for _ in range(ceil(responses / size))]


def _controls_for(hypothesis: Hypothesis, copies: int) -> int:
    control = hypothesis.control
    is_short = not (control.has_a_shared_opening or "lengthy" in hypothesis.treatment.company)
    are_cheap = hypothesis.treatment.k > control.k and copies == 1 and is_short
    return effort.CHEAP_CONTROLS if are_cheap else effort.CONTROLS


def _tokens_to_show(hit: Result, threshold: Divergence) -> int | None:
    """Return the cap that would have shown one hit, or None if it takes the whole answer."""
    difference = hit.difference
    # A loop or a leak takes room to show, and a tool call that is cut may be an error.
    if not difference or hit.is_degenerate or (hit.reference and hit.reference.tool_calls):
        return None
    if difference.outlier_span:
        return difference.outlier_span.plain_by + 2
    if difference.gap_from is not None and not threshold:
        return difference.gap_from + 1 + (effort.SLACK_TOKENS if difference.gap_from else 0)
    if (point := difference.divergence_point) is None:
        return None
    return (
        point
        + 1
        + (1 if difference.is_divergence_point_exact else effort.SLACK_TOKENS + point // 4)
    )
