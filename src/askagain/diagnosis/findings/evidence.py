"""A diagnosis, step by step: each response set against the usual one, and each probe's score.

The search reads it to choose the next step, and the report to say what was found.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

from askagain.analysis.arm_results import ArmResults
from askagain.analysis.backends import are_comparable
from askagain.difference.alignment import generated_text
from askagain.difference.divergence import AnswerDifference, difference_of
from askagain.difference.judge import samples, tempering_of
from askagain.difference.leaks import Leaks
from askagain.difference.positions import positions_reread
from askagain.difference.repetition import has_collapsed
from askagain.difference.size import Series
from askagain.schema.base import Json
from askagain.schema.batches import Batch, BatchRole, Probe, Setup
from askagain.schema.plan import Arm, Prompt, StepTaken
from askagain.schema.readings import Reading
from askagain.schema.response import Exchange, Response
from askagain.schema.run import Run
from askagain.stats.betting import Bet

# The commonest of the earliest. One that moved with the server would favour the nearer side.
_USUAL_AMONG = 5


@dataclass(frozen=True)
class Result:
    """One measured response."""

    response: Response
    prompt: Prompt
    arm: Arm
    side: BatchRole
    probe: Probe | None
    usual: Response | None = None
    difference: AnswerDifference | None = None
    """None: it failed, or there was nothing to set it against."""

    @property
    def is_drawn(self) -> bool:
        """One of several sampled choices. Only the same choice of a repeat shares its draw."""
        return self.setup.rows == "choices" and samples(self.parameters)

    @property
    def setup(self) -> Setup:
        assert self.arm.setup
        return self.arm.setup

    @property
    def source(self) -> str:
        """The user's prompt behind it."""
        return self.prompt.source or self.prompt.id

    @property
    def parameters(self) -> Json:
        group = self.arm.group_of(self.source)
        return group.flat() if group else {}

    def is_tried_for(self, codes: Collection[str]) -> bool:
        return bool(self.probe and self.side == "tried" and self.probe.factor in codes)

    @property
    def distance(self) -> float:
        return self.difference.distance if self.difference else 0.0

    @property
    def in_text(self) -> bool:
        return bool(self.difference and self.difference.in_text)


Unit = list[Result]
"""The responses of one batch that could be compared."""


@dataclass
class ProbeResults:
    """The steps of one probe. A unit is a hit if any of its responses is past the floor."""

    probe: Probe
    tried: list[Unit] = field(default_factory=list)
    controls: list[Unit] = field(default_factory=list)
    bet: Bet = field(default_factory=Bet)
    wins: int = 0
    dry: int = 0
    """Steps since the last win."""

    @property
    def is_found(self) -> bool:
        return self.probe.alpha is not None and self.bet.p_value <= self.probe.alpha

    @property
    def hits(self) -> list[Unit]:
        return hits_among(self.tried, self.probe.floor)

    @property
    def control_hits(self) -> list[Unit]:
        return hits_among(self.controls, self.probe.floor)

    def add(self, probe: Probe, tried: list[Unit], controls: list[Unit]) -> None:
        self.probe = probe
        self.tried += filter(None, tried)
        self.controls += filter(None, controls)
        self.dry += 1
        if len(tried) == 1 and controls and all([*tried, *controls]):
            ours, *theirs = (_score(unit, probe.floor) for unit in [*tried, *controls])
            if self.bet.settle(ours, theirs) > 0:
                self.wins, self.dry = self.wins + 1, 0


class Evidence:
    def __init__(self, run: Run) -> None:
        """It begins with none of the run's steps."""
        self.run, self.leaks = run, Leaks(run)
        self.steps = 0
        self.rebased = False
        """The server's answers changed, and the usual ones were learnt afresh."""
        self.results: list[Result] = []
        self.filler: list[Exchange] = []
        self.probes: dict[int, ProbeResults] = {}
        self.readings: dict[tuple[str, str, int], Reading] = {}
        self._reread_series: dict[tuple[str, str, int], Series] = {}
        self._responses: dict[tuple[str, str, int], Response] = {}
        self._indexed = 0
        self._prompts: dict[str, Prompt] = {}
        self._answers: dict[tuple[str, str], list[Response]] = {}
        self._draws: dict[tuple[str, str, int], list[Response]] = {}

    @classmethod
    def of(cls, run: Run) -> "Evidence":
        evidence = cls(run)
        for step in run.steps:
            evidence.add(step)
        return evidence

    def add(self, step: StepTaken) -> None:
        self._index()
        if step.probe and step.probe.purpose == "rebase":
            self.rebased, self._answers = True, {}
        wanted = {each.key for each in step.rereads}
        self.readings |= {each.key: each for each in self.run.readings if each.key in wanted}
        results: list[list[Result]] = []
        for batch, after in zip(step.volleys, [*step.volleys[1:], None], strict=False):
            follow = after if after and after.side == "follow" != batch.side else None
            results.append(list(self._results(batch, follow, step.probe)))
        everything = [result for each in results for result in each]
        # Only now, so that all units of a trial meet the same usual answer.
        for result in everything:
            if step.probe and result.side != "anchor" and step.probe.purpose != "cost":
                self._remember(result.response)
        if probe := step.probe:
            units = {
                side: [
                    [result for result in each if result.difference]
                    for batch, each in zip(step.volleys, results, strict=True)
                    if batch.side == side
                ]
                for side in ("tried", "control")
            }
            probed = self.probes.setdefault(probe.number, ProbeResults(probe))
            probed.add(probe, units["tried"], units["control"])
        self.results += everything
        self._take_filler(max((result.response.end or 0 for result in everything), default=0))
        self.steps += 1

    def usual_answers(self, arm: str, prompt_id: str) -> list[Response]:
        """Those that could be the usual answer, in order."""
        return self._answers.get((arm, prompt_id), [])

    def reread_series(self, result: Result) -> Series | None:
        """Its gaps from its own rereading. None where it has none."""
        response, key = result.response, result.response.key
        if key in self.readings and key not in self._reread_series:
            tempering = tempering_of(self.run, result.parameters)
            places = positions_reread(response, self.readings[key], tempering)
            self._reread_series[key] = Series.of(response.prompt_id, places)
        series = self._reread_series.get(key)
        return series if series and series.gaps else None

    def arm_results(self, arm: str, turns: int | None = None) -> ArmResults:
        """Of the steps so far, or of the arm's first so many volleys."""

        def is_wanted(exchange: Exchange) -> bool:
            return exchange.arm == arm and (turns is None or exchange.turn < turns)

        responses = [result.response for result in self.results if is_wanted(result.response)]
        filler = list(filter(is_wanted, self.filler))
        return ArmResults(self.run, self.run.arm(arm), responses, filler, [])

    def compared(self, result: Result, usual: Response) -> Result:
        response, is_sampled = result.response, samples(result.parameters)
        difference = difference_of(
            response,
            usual,
            samples=is_sampled,
            # Streaming changes which logprobs a server reports.
            by_logprobs=self.run.arm(usual.arm).stream == result.arm.stream,
            leaked=self.leaks.canary_in(response, result.prompt),
            tempering=tempering_of(self.run, result.parameters),
        )
        if difference and difference.is_unlikely and not difference.leaked:
            difference = replace(
                difference, leaked=self.leaks.prompt_in(response, result.prompt, usual)
            )
        return replace(result, usual=usual, difference=difference)

    def _results(self, batch: Batch, follow: Batch | None, probe: Probe | None) -> Iterable[Result]:
        arm = self.run.arm(batch.arm)
        for index, (prompt_id, repeat) in enumerate(batch.requests):
            response = self._responses.get((batch.arm, prompt_id, repeat))
            if response is None:
                continue
            result = Result(response, self._prompts[prompt_id], arm, batch.side, probe)
            if result.is_drawn:
                pools = [self._draws.setdefault((batch.arm, prompt_id, index), [])]
            elif follow:
                asked = follow.requests[index : index + 1]
                pools = [[r for each in asked if (r := self._responses.get((follow.arm, *each)))]]
            else:
                names = probe.anchors if probe and batch.side != "anchor" else [batch.arm]
                pools = [self.usual_answers(name, prompt_id) for name in names]
            # What came before a cut shows a difference, though it is no answer.
            if (is_answer(response) or has_collapsed(response)) and batch.side != "follow":
                usuals = filter(None, (_usual_among(response, pool) for pool in pools))
                options = [self.compared(result, usual) for usual in usuals]
                result = min(
                    (s for s in options if s.difference), key=lambda s: s.distance, default=result
                )
            # The first response of all may be unlike the rest, so it is not taken as usual.
            if result.is_drawn:
                pools[0] += [response] if is_answer(response) else []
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
    return response.error is None and not response.filtered


def hits_among(units: Iterable[Unit], floor: float) -> list[Unit]:
    return [unit for unit in units if any(result.distance > floor for result in unit)]


def _usual_among(response: Response, pool: Sequence[Response]) -> Response | None:
    earliest = [r for r in pool if is_answer(r) and are_comparable(r, response)][:_USUAL_AMONG]
    counts = Counter(map(generated_text, earliest))
    return max(earliest, key=lambda each: counts[generated_text(each)], default=None)


def _score(unit: Unit, floor: float) -> float:
    return fmean(result.distance if result.distance > floor else 0 for result in unit)
