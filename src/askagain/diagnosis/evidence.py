"""The responses of a diagnosis, step by step: each against its reference, and each test's score.

A reference is the answer that the same prompt gets when the server is idle. A factor may allow a
second one, and a response is then set against the nearer. A probe is a group of steps with one
purpose, such as screening or confirming a factor. The search reads this evidence to choose its next
step, and the report to say what was found, so the two cannot disagree.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace

from askagain import limits
from askagain.analysis.arm_results import ArmResults, are_comparable
from askagain.analysis.blind_spots import BlindSpot, Observed, blind_spot, false_answers
from askagain.analysis.failed_responses import has_met_a_limit
from askagain.analysis.health.nonsense import FLAT_ON_A_PLAIN_QUESTION, confidence, flat_sign
from askagain.diagnosis.effort import REFERENCE_CANDIDATES
from askagain.difference.alignment import generated_text
from askagain.difference.divergence import AnswerDifference, difference_of
from askagain.difference.floor import NO_FLOOR, Floor
from askagain.difference.gaps import Series
from askagain.difference.judge import samples, tempering_of
from askagain.difference.leaks import Leaks
from askagain.difference.positions import positions_reread
from askagain.difference.repetition import has_collapsed, is_unnatural_collapse
from askagain.engines.catalogue import where_to_look
from askagain.engines.replies import was_accepted
from askagain.schema.base import Json
from askagain.schema.batches import Batch, BatchRole, Probe, Purpose, Setup
from askagain.schema.divergence import NO_DIVERGENCE, Divergence, Severity
from askagain.schema.formatting import counted
from askagain.schema.plan import LONG_PROMPT, Arm, Prompt, StepTaken
from askagain.schema.readings import Reading
from askagain.schema.response import Exchange, Failure, Response
from askagain.schema.run import Run
from askagain.schema.sizes import REPEAT
from askagain.stats.betting import Bet

ResponseKey = tuple[str, str, int]
"""A response's arm, prompt and repeat."""


@dataclass(frozen=True)
class Result:
    """One measured response, with how it was sent and how it differs from its reference."""

    response: Response
    prompt: Prompt
    arm: Arm
    side: BatchRole
    probe: Probe | None
    reference: Response | None = None
    difference: AnswerDifference | None = None
    """None if the request failed, or if there was no reference to set it against."""

    @property
    def setup(self) -> Setup:
        assert self.arm.setup
        return self.arm.setup

    @property
    def source(self) -> str:
        """Return the id of the user's prompt that this one was made from."""
        return self.prompt.source or self.prompt.id

    @property
    def parameters(self) -> Json:
        group = self.arm.group_of(self.source) or next(iter(self.arm.requests), None)
        return group.flat() if group else {}

    @property
    def divergence(self) -> Divergence:
        return self.difference.divergence if self.difference else NO_DIVERGENCE

    @property
    def in_text(self) -> bool:
        """Tell whether its text differs, and not only its logprobs."""
        return bool(self.difference and self.difference.in_text)

    @property
    def is_degenerate(self) -> bool:
        """Tell whether it collapsed into repetition or holds another request's words."""
        return self.divergence.severity >= Severity.DEGENERATE

    @property
    def has_a_long_prompt(self) -> bool:
        """Tell whether it answers askagain's own long prompt."""
        return self.prompt.is_long_input and self.prompt.family == LONG_PROMPT

    @property
    def has_a_long_answer(self) -> bool:
        """Tell whether it answers askagain's own request for a long answer."""
        return self.prompt.is_long_input and not self.has_a_long_prompt

    @property
    def has_met_a_limit(self) -> bool:
        """Tell whether it is a long input of askagain's own that was too much for the server."""
        return has_met_a_limit(self.response, self.prompt, self.setup.k)

    @property
    def is_a_sampled_choice(self) -> bool:
        """Tell whether it is one of several sampled choices, whose draws differ by design."""
        return self.setup.rows == "choices" and samples(self.parameters)

    def held_to(self, threshold: Divergence) -> "Result":
        """Return it as it stands against a threshold, whose size may be the limit of a stretch."""
        if self.difference is None or not threshold.is_by_size:
            return self
        return replace(self, difference=replace(self.difference, max_stretch=threshold.nats))

    def is_treatment_of(self, codes: Collection[str]) -> bool:
        """Tell whether it was sent to try one of these factors, and not as a control."""
        return bool(self.probe and self.side == "tried" and self.probe.factor in codes)

    def has_purpose(self, purpose: Purpose) -> bool:
        return self.probe is not None and self.probe.purpose == purpose

    def is_for(self, code: str) -> bool:
        """Tell whether it was sent for the check, factor or detector with this code."""
        return self.probe is not None and self.probe.factor == code


BatchResults = list[Result]
"""The responses of one batch that could be compared with their references."""


@dataclass
class ProbeResults:
    """All the batches of one probe. A batch is a hit if any response passes the threshold.

    In a test, each step is a trial: one treatment batch at a random place among control batches.
    The bet wins when the treatment ranks above every control: by its worst severity, then by the
    share of its responses that have that, and then by their size.
    """

    probe: Probe
    treatments: list[BatchResults] = field(default_factory=list)
    controls: list[BatchResults] = field(default_factory=list)
    bet: Bet = field(default_factory=Bet)
    wins: int = 0
    trials_since_a_win: int = 0

    @property
    def is_confirmed(self) -> bool:
        return self.probe.alpha is not None and self.bet.p_value <= self.probe.alpha

    @property
    def codes(self) -> tuple[str, ...]:
        """Return the factor that it tests, and any that must be at work with it."""
        return self.probe.factor, *self.probe.only_with

    @property
    def hits(self) -> list[BatchResults]:
        return hits_among(self.treatments, self.probe.floor)

    @property
    def control_hits(self) -> list[BatchResults]:
        return hits_among(self.controls, self.probe.floor)

    def add(
        self, probe: Probe, treatments: list[BatchResults], controls: list[BatchResults]
    ) -> None:
        """Add one step, and settle the bet if it was a whole trial."""
        self.probe = probe
        self.treatments += filter(None, treatments)
        self.controls += filter(None, controls)
        self.trials_since_a_win += 1
        if len(treatments) == 1 and controls and all([*treatments, *controls]):
            ours, *theirs = (_rank(batch, probe.floor) for batch in [*treatments, *controls])
            if self.bet.settle(ours, theirs) > 0:
                self.wins, self.trials_since_a_win = self.wins + 1, 0


class Evidence:
    """A run's results as far as the steps that have been added. It begins with none."""

    def __init__(self, run: Run) -> None:
        self.run, self.leaks = run, Leaks(run)
        self.steps = 0
        self.has_new_references = False
        """The server's answers changed for good, and the references were taken afresh."""
        self.sent: list[Result] = []
        """Every measured request's result, in order. Each is also in one of the next two lists,
        unless it is a long input of askagain's own that met a limit of the server."""
        self.checked: list[Result] = []
        """Those of the checks of whether the server works, which are compared with no other."""
        self.results: list[Result] = []
        """Those of the search for what answers vary with."""
        self.filler: list[Exchange] = []
        """The unmeasured requests: background load, and those sent just before a measured one."""
        self.probes: dict[int, ProbeResults] = {}
        self.readings: dict[ResponseKey, Reading] = {}
        self.floor = NO_FLOOR
        """A rough floor from all that has moved so far. It keeps rounding from ranking as a bug."""
        self._series_by_factor: dict[str, list[Series]] = {}
        self._series_at_the_last_floor = 0
        self._reread_series: dict[ResponseKey, Series] = {}
        self._responses: dict[ResponseKey, Response] = {}
        self._indexed = 0
        self._prompts: dict[str, Prompt] = {}
        self._answers: dict[tuple[str, str], list[Response]] = {}
        self._sampled_choices: dict[tuple[str, str, int], list[Response]] = {}

    @classmethod
    def of(cls, run: Run) -> "Evidence":
        """Return the evidence of a whole run."""
        evidence = cls(run)
        for step in run.steps:
            evidence.add(step)
        return evidence

    def add(self, step: StepTaken) -> None:
        """Take in the responses of the run's next step."""
        self._index()
        if step.probe and step.probe.purpose == "rebase":
            self.has_new_references, self._answers = True, {}
        wanted = {reread.key for reread in step.rereads}
        self.readings |= {read.key: read for read in self.run.readings if read.key in wanted}
        by_batch: list[list[Result]] = []
        for batch, after in zip(step.volleys, [*step.volleys[1:], None], strict=False):
            follow = after if after and after.side == "follow" != batch.side else None
            by_batch.append(list(self._results(batch, follow, step.probe)))
        results = [result for batch_results in by_batch for result in batch_results]
        self.sent += results
        self._take_filler(max((result.response.end or 0 for result in results), default=0))
        self.steps += 1
        if any(self.run.arm(batch.arm).role == "check" for batch in step.volleys):
            self.checked += results
            return
        # These become references only now, so that all batches of a trial meet the same one.
        for result in results:
            if step.probe and result.side != "anchor" and step.probe.purpose != "cost":
                self._remember(result.response)
        if probe := step.probe:
            treatments, controls = (
                [
                    [result for result in batch_results if result.difference]
                    for batch, batch_results in zip(step.volleys, by_batch, strict=True)
                    if batch.side == side
                ]
                for side in ("tried", "control")
            )
            self.probes.setdefault(probe.number, ProbeResults(probe)).add(
                probe, treatments, controls
            )
        self.results += [result for result in results if not result.has_met_a_limit]
        self._update_the_floor(results)

    def _update_the_floor(self, results: Sequence[Result]) -> None:
        """Measure the floor again whenever a quarter more has moved, and apply it to all results.

        A test's batches keep the floor of their own step, so a trial that is settled stays so.
        """
        for result in (result for result in results if not result.has_a_long_prompt):
            if result.difference and (series := result.difference.series) and series.moved:
                name = result.probe.factor if result.probe and result.side == "tried" else REPEAT
                self._series_by_factor.setdefault(name, []).append(series)
        count = sum(map(len, self._series_by_factor.values()))
        if 4 * count <= 5 * self._series_at_the_last_floor:
            return
        self._series_at_the_last_floor = count
        measured = Floor.of(self._series_by_factor).paths
        self.floor = Floor((*measured, *(self.run.earlier.paths if self.run.earlier else ())), True)
        self.results = [
            replace(result, difference=replace(result.difference, floor=self.floor))
            if result.difference and result.divergence
            else result
            for result in self.results
        ]

    def results_of(self, code: str) -> list[Result]:
        """Return every result of the probes that bear this code, on any side."""
        return [result for result in self.results if result.is_for(code)]

    def probes_of(self, code: str) -> list[ProbeResults]:
        """Return every probe that bears this code, in order."""
        return [probe for probe in self.probes.values() if probe.probe.factor == code]

    def answers_to(self, arm: str, prompt_id: str) -> list[Response]:
        """Return the answers that could be a prompt's reference in an arm, in order."""
        return self._answers.get((arm, prompt_id), [])

    def reread_series(self, result: Result) -> Series | None:
        """Return an answer's gaps from the server's rereading of it, if it has any."""
        response, key = result.response, result.response.key
        if key in self.readings and key not in self._reread_series:
            tempering = tempering_of(self.run, result.parameters)
            positions = positions_reread(response, self.readings[key], tempering)
            self._reread_series[key] = Series.reread(
                response.prompt_id, positions, self.readings[key].way
            )
        series = self._reread_series.get(key)
        return series if series and series.gaps else None

    def arm_results(self, arm: str) -> ArmResults:
        """Return one arm's responses so far, in the form that the analysis of an audit takes."""
        responses = [result.response for result in self.results if result.arm.name == arm]
        filler = [exchange for exchange in self.filler if exchange.arm == arm]
        return ArmResults(self.run, self.run.arm(arm), responses, filler, [])

    def compared(self, result: Result, reference: Response) -> Result:
        """Return the result as set against this reference."""
        response = result.response
        difference = difference_of(
            response,
            reference,
            samples=samples(result.parameters),
            # Streaming changes which logprobs a server reports.
            by_logprobs=self.run.arm(reference.arm).stream == result.arm.stream,
            leaked=self.leaks.canary_in(response, result.prompt),
            tempering=tempering_of(self.run, result.parameters),
            floor=self.floor,
            max_positions=limits.REREAD_TOKENS,
        )
        if difference and difference.is_unlikely and not difference.leaked:
            leaked = self.leaks.prompt_in(response, result.prompt, reference)
            difference = replace(difference, leaked=leaked)
        if difference and result.prompt.is_long_input and not has_collapsed(response):
            # A small model may well talk in circles so far into an answer or a prompt.
            difference = replace(difference, repetition=None)
        result = replace(result, reference=reference, difference=difference)
        return result.held_to(result.probe.floor) if result.probe else result

    def observed(self, results: Sequence[Result], *, needs_logprobs: bool = False) -> Observed:
        """Gather what was sent with these results, whether or not they could be compared."""
        turns = {_turn_of(result.response) for result in results}
        return Observed(
            self.run,
            [result.response for result in results],
            [exchange for exchange in self.filler if _turn_of(exchange) in turns],
            [response for response in self.run.resent if _turn_of(response) in turns],
            min((result.setup.at_once for result in results), default=1),
            needs_logprobs,
        )

    def failures_before(self, results: Sequence[Result]) -> dict[ResponseKey, Failure]:
        """Find the results whose treatment was a request before them, where that one failed."""
        failed = {
            _turn_of(exchange): exchange.error
            for exchange in self.filler
            if exchange.error and exchange.company is None and not was_accepted(exchange.error)
        }
        return {
            result.response.key: failure
            for result in results
            if result.side == "tried" and result.setup.before and result.setup.cache == "asis"
            # After a failed request, a health probe is sent in the same turn.
            if (failure := failed.get(_turn_of(result.response))) and not result.response.error
        }

    def blind_spot(
        self, results: Sequence[Result], *, needs_logprobs: bool = False
    ) -> BlindSpot | None:
        """Find why a difference might not have shown. Each load is a condition of its own."""
        if failures := self.failures_before(results):
            return BlindSpot(
                f"{counted(len(failures), 'response')} lacked the request that was to come first,"
                f" which failed ({next(iter(failures.values())).label})",
                where_to_look(self.run.server),
            )
        for k in sorted({result.setup.at_once for result in results}):
            at_this_load = [result for result in results if result.setup.at_once == k]
            if found := blind_spot(self.observed(at_this_load, needs_logprobs=needs_logprobs)):
                return found
        return None

    def no_real_answers(self) -> BlindSpot | None:
        """Find whether every idle answer is rubbish or one text, which leaves no reference."""
        idle = [result.response for result in self.results if result.arm.role == "reference"]
        own = [r.response for r in self.checked if r.setup.checks == "own" and r.setup.logprobs]
        judged = [answer for answer in [*own, *idle] if confidence(answer) is not None]
        if len(own) > 1 and judged and all(flat_sign(a, FLAT_ON_A_PLAIN_QUESTION) for a in judged):
            return BlindSpot("every answer is nonsense", "That is a fault of the server.")
        texts = {generated_text(response) for response in idle if is_answer(response)}
        if len(texts) > 1 and not all(map(is_unnatural_collapse, texts)):
            return None
        return false_answers(Observed(self.run, idle))

    def _results(self, batch: Batch, follow: Batch | None, probe: Probe | None) -> Iterable[Result]:
        """Yield a batch's results, each set against the nearest of its possible references."""
        arm = self.run.arm(batch.arm)
        for index, (prompt_id, repeat) in enumerate(batch.requests):
            response = self._responses.get((batch.arm, prompt_id, repeat))
            if response is None:
                continue
            result = Result(response, self._prompts[prompt_id], arm, batch.side, probe)
            if result.is_a_sampled_choice:
                # Only the same choice of an earlier repeat shares its draw.
                pools = [self._sampled_choices.setdefault((batch.arm, prompt_id, index), [])]
            elif follow:
                keys = ((follow.arm, *request) for request in follow.requests[index : index + 1])
                pools = [[self._responses[key] for key in keys if key in self._responses]]
            else:
                names = probe.anchors if probe and batch.side != "anchor" else [batch.arm]
                pools = [self.answers_to(name, prompt_id) for name in names]
            # What came before a cut shows a difference, though it is no answer.
            if (is_answer(response) or has_collapsed(response)) and batch.side != "follow":
                references = filter(None, (_reference_among(response, pool) for pool in pools))
                options = [self.compared(result, reference) for reference in references]
                compared = (option for option in options if option.difference)
                result = min(compared, key=lambda option: option.divergence, default=result)
            if result.is_a_sampled_choice:
                pools[0] += [response] if is_answer(response) else []
            # The first response of all may be unlike the rest, so it is never a reference.
            elif (batch.side == "anchor" or not probe) and response is not self.run.responses[0]:
                self._remember(response)
            yield result

    def _remember(self, response: Response) -> None:
        if is_answer(response):
            self._answers.setdefault((response.arm, response.prompt_id), []).append(response)

    def _index(self) -> None:
        for response in self.run.responses[self._indexed :]:
            self._responses[response.key] = response
        self._indexed = len(self.run.responses)
        self._prompts |= {prompt.id: prompt for prompt in self.run.prompts[len(self._prompts) :]}

    def _take_filler(self, until: float) -> None:
        for exchange in self.run.filler[len(self.filler) :]:
            if (exchange.start or 0) > until:
                break
            self.filler.append(exchange)


def is_answer(response: Response) -> bool:
    """Tell whether a response is the model's whole answer, and no error or filtered one."""
    return response.error is None and not response.filtered


def hits_among(batches: Iterable[BatchResults], threshold: Divergence) -> list[BatchResults]:
    """Return the batches in which some response diverged past the threshold."""
    return [batch for batch in batches if any(result.divergence > threshold for result in batch)]


def _turn_of(exchange: Exchange) -> tuple[str, int, int]:
    return exchange.arm, exchange.part, exchange.turn


def _reference_among(response: Response, pool: Sequence[Response]) -> Response | None:
    """Choose the commonest of the earliest answers that came from the same backend."""
    comparable = [other for other in pool if is_answer(other) and are_comparable(other, response)]
    earliest = comparable[:REFERENCE_CANDIDATES]
    counts = Counter(map(generated_text, earliest))
    return max(earliest, key=lambda answer: counts[generated_text(answer)], default=None)


def _rank(batch: BatchResults, threshold: Divergence) -> tuple[float, ...]:
    """Rank a batch by its worst severity: first how many responses have it, and then how far."""
    hits = [result.divergence for result in batch if result.divergence > threshold]
    rank: list[float] = []
    for severity in sorted(Severity, reverse=True):
        sizes = [hit.nats for hit in hits if hit.severity is severity]
        rank += [len(sizes) / len(batch), sum(sizes) / len(batch)]
    return tuple(rank)
