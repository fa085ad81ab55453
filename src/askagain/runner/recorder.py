"""The recorder, which journals each result as it ends and reports progress.

An arm is one condition of sending, and a turn is the requests that it sends before the next arm
takes over. Filler is any unmeasured request that is sent among the measured ones.
"""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from askagain.runner.events import Listener, Outlook, Progress
from askagain.runner.order import Repeat, Turn, Wanted
from askagain.schema.batches import Batch
from askagain.schema.failures import is_hopeless
from askagain.schema.readings import Reading
from askagain.schema.response import Exchange, Failure, Response
from askagain.schema.run import Run
from askagain.store.journal import Journal, ProgramEntry

_BLANKS_TO_STOP = 6
_TOO_FEW_TO_TIME = 2


def now() -> str:
    """Return the current UTC time in ISO 8601, to the second."""
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def make_times_relative(exchange: Exchange, zero: float) -> None:
    """Change the exchange's monotonic times to seconds since `zero`, the run's own clock."""
    for name in ("start", "first_token", "end"):
        if (moment := getattr(exchange, name)) is not None:
            setattr(exchange, name, round(moment - zero, 6))


@dataclass
class _Tally:
    """The running counts of one arm's responses."""

    done: int = 0
    unscorable: int = 0
    first_texts: dict[str, int] = field(default_factory=dict)
    disagreeing: set[str] = field(default_factory=set)
    unanswered: dict[str, list[Failure]] = field(default_factory=dict)
    """The failures of each prompt that has never been answered, by prompt id."""

    def count(self, response: Response) -> None:
        self.done += 1
        if response.error:
            self.unscorable += 1
            if response.prompt_id not in self.first_texts:
                self.unanswered.setdefault(response.prompt_id, []).append(response.error)
            return
        self.unanswered.pop(response.prompt_id, None)
        text = hash(response.text)
        if self.first_texts.setdefault(response.prompt_id, text) != text:
            self.disagreeing.add(response.prompt_id)


@dataclass(frozen=True)
class _Turn:
    """The turn or batch that is being sent."""

    arm: str
    number: int
    later: int
    """The number of the arm's requests that come after this turn."""
    done_before: int
    began: float


class Recorder:
    """Writes results to the journal, counts them, and tells the listener of progress."""

    def __init__(
        self,
        journal: Journal,
        initial: Run,
        listener: Listener,
        keep_in: Run,
        is_kept: Callable[[Exchange], bool],
    ) -> None:
        """Start from the results in `initial`.

        The results for which `is_kept` holds are added to the run `keep_in`. Of the others, only
        counts stay in memory.
        """
        self._journal, self._listener, self._kept_in = journal, listener, keep_in
        self._is_kept = is_kept
        self._filler_sent = len(initial.filler)
        self._progress = Progress("", 0, 1, 0, 0, 0, None)
        self._is_in_batches = initial.is_in_batches
        self._part = len(initial.breaks)
        # A search uses short caps on purpose, and a known engine hides no reasoning.
        self._counts_blanks = not (initial.is_search or initial.server.engine)
        self._answers = self._blanks = 0
        exchanges = [*initial.responses, *initial.resent, *initial.filler]
        ends = [each.end or 0 for each in exchanges] + [each.end or 0 for each in initial.readings]
        self._tokens = sum(map(_tokens_in, exchanges))
        self.zero = time.monotonic() - max(ends, default=0)
        """The moment from which the run's own clock counts."""
        self._tallies: defaultdict[str, _Tally] = defaultdict(_Tally)
        self._turns: Counter[str] = Counter()
        self._done_earlier: dict[tuple[str, str], set[int]] = {}
        for response in initial.responses:
            key = response.arm, response.prompt_id
            self._done_earlier.setdefault(key, set()).add(response.repeat)
            self._tallies[response.arm].count(response)
        self.expect(Outlook("", 1))
        self._began, self._done_at_first = time.monotonic(), len(initial.responses)
        keep_in.responses = list(filter(is_kept, initial.responses))
        keep_in.filler = list(filter(is_kept, initial.filler))
        keep_in.readings = list(initial.readings)

    def expect(self, outlook: Outlook) -> None:
        """Take the experiment's view of what is left, as a step begins."""
        self._outlook, self._step_began = outlook, time.monotonic()

    def begin_turn(self, turn: Turn, ids: Sequence[str]) -> Wanted:
        """Start a turn, and return the repeats of these prompts that have no result yet."""
        arm, repeats, name = turn.arm, turn.repeats, turn.arm.name
        later, done = (arm.n - repeats.stop) * len(ids), self._tallies[name].done
        self._turn = _Turn(name, self._turns[name], later, done, time.monotonic())
        self._turns[name] += 1
        wanted: dict[str, Sequence[int]] = {}
        for prompt_id in ids:
            earlier = self._done_earlier.get((name, prompt_id))
            wanted[prompt_id] = (
                [number for number in repeats if number not in earlier] if earlier else repeats
            )
        return wanted

    def begin_batch(self, batch: Batch) -> list[Repeat]:
        """Start a batch, and return those of its requests that have no result yet."""
        name = batch.arm
        self._turn = _Turn(name, self._turns[name], 0, self._tallies[name].done, time.monotonic())
        self._turns[name] += 1
        return [
            Repeat(prompt_id, number)
            for prompt_id, number in batch.requests
            if number not in self._done_earlier.get((name, prompt_id), ())
        ]

    @property
    def has_answers(self) -> bool:
        """Tell whether any request of the current arm has succeeded."""
        tally = self._tallies[self._turn.arm]
        return tally.done > tally.unscorable

    @property
    def blanks_bought(self) -> tuple[int, int] | None:
        """Return how many of how many answers were all hidden reasoning, if most of them were."""
        is_too_many = self._blanks >= _BLANKS_TO_STOP and 2 * self._blanks > self._answers
        return (self._blanks, self._answers) if is_too_many else None

    def is_hopeless(self, arm: str, prompt_id: str) -> bool:
        """Tell whether a prompt has only failed in this arm, often enough to stop sending it."""
        failures = self._tallies[arm].unanswered.get(prompt_id)
        return failures is not None and is_hopeless(failures)

    def next_filler_number(self) -> int:
        """Return a number that no earlier filler request of this run has had."""
        self._filler_sent += 1
        return self._filler_sent

    def response(self, response: Response) -> None:
        """Record the result of a measured request."""
        self._journal.append(self._stamped(response))
        self._tallies[response.arm].count(response)
        self._answers += response.error is None
        self._blanks += self._counts_blanks and _is_spent_unseen(response)
        if self._is_kept(response):
            self._kept_in.responses.append(response)

    def reading(self, reading: Reading) -> None:
        """Record the server's rereading of an answer, and report progress."""
        reading.end = round(time.monotonic() - self.zero, 6)
        self._journal.append(reading)
        self._kept_in.readings.append(reading)
        activity, left = self._outlook.activity, self._seconds_expected()
        self._listener(replace(self._progress, activity=activity, seconds_left=left))

    def program_run(self, entry: ProgramEntry) -> None:
        """Record one run of a traced program."""
        self._journal.append(entry)

    def resent(self, response: Response) -> None:
        """Record a failed attempt that is no result, because its request is to be sent again."""
        self._journal.append_resent(self._stamped(response))

    def filler(self, response: Response) -> None:
        """Record a filler request, without its answer."""
        exchange = Exchange(**{name: getattr(response, name) for name in Exchange.model_fields})
        self._journal.append(self._stamped(exchange))
        if self._is_kept(exchange):
            self._kept_in.filler.append(exchange)

    def report(self, unfinished: int, in_flight: int) -> None:
        """Report the current arm's progress. `unfinished` counts the requests left in this turn."""
        turn, tally = self._turn, self._tallies[self._turn.arm]
        left, seconds_left = unfinished + turn.later, None
        # The first to end of those that began together says little of how long each takes.
        if (sent := tally.done - turn.done_before) > max(in_flight, _TOO_FEW_TO_TIME):
            seconds_left = (time.monotonic() - turn.began) * left / sent
        self._progress = Progress(
            arm=turn.arm,
            done=tally.done,
            total=tally.done + left,
            in_flight=in_flight,
            disagreeing=len(tally.disagreeing),
            unscorable=tally.unscorable,
            seconds_left=seconds_left,
            tokens=self._tokens,
        )
        self._listener(self._progress)

    def report_overall(self, in_flight: int) -> None:
        """Report the progress of the whole run, since a batch is too short to have its own."""
        tallies, left = self._tallies.values(), self._outlook.requests_left
        done = sum(tally.done for tally in tallies)
        sent, seconds_left = done - self._done_at_first, self._seconds_expected()
        if self._outlook.is_even and sent > _TOO_FEW_TO_TIME:
            seconds_left = (time.monotonic() - self._began) * left / sent
        self._progress = Progress(
            arm=self._turn.arm,
            done=done,
            total=done + left,
            in_flight=in_flight,
            disagreeing=len(self._tallies[self._turn.arm].disagreeing),
            unscorable=sum(tally.unscorable for tally in tallies),
            seconds_left=seconds_left,
            activity=self._outlook.activity,
            tokens=self._tokens,
        )
        self._listener(self._progress)

    def report_end(self) -> None:
        """Report the final count of a run of batches, whose total was an estimate while it ran."""
        if self._is_in_batches:
            self._outlook = replace(self._outlook, requests_left=0)
            self.report_overall(0)

    def report_wait(self, seconds: float) -> None:
        """Report that the server has asked for a wait of this many seconds."""
        self._listener(replace(self._progress, waiting=seconds))

    async def sync(self) -> None:
        """Flush the journal to disk without blocking the event loop."""
        await asyncio.to_thread(self._journal.sync)

    def _seconds_expected(self) -> float | None:
        """Return what is left of the experiment's own estimate, unless the step has outlived it."""
        left = (self._outlook.seconds_left or 0) - (time.monotonic() - self._step_began)
        return left if left > 0 else None

    def _stamped(self, exchange: Exchange) -> Exchange:
        """Label the exchange with the current arm, part and turn, and put it on the run's clock."""
        exchange.arm, exchange.part, exchange.turn = self._turn.arm, self._part, self._turn.number
        make_times_relative(exchange, self.zero)
        self._tokens += _tokens_in(exchange)
        return exchange


def _tokens_in(exchange: Exchange) -> int:
    return (exchange.prompt_tokens or 0) + (exchange.completion_tokens or 0)


def _is_spent_unseen(response: Response) -> bool:
    """Tell whether the whole cap was paid for, and nothing at all came of it."""
    is_blank = not (response.content or response.reasoning or response.tool_calls)
    return response.capped and is_blank and (response.completion_tokens or 0) > 1
