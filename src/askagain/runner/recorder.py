"""The scheduler's sink: it journals each result as it ends, and reports progress."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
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


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def count_from(exchange: Exchange, zero: float) -> None:
    """Put its times on the run's own clock."""
    for name in ("start", "first_token", "end"):
        if (moment := getattr(exchange, name)) is not None:
            setattr(exchange, name, round(moment - zero, 6))


@dataclass
class _Tally:
    """Of one arm."""

    done: int = 0
    unscorable: int = 0
    first_texts: dict[str, int] = field(default_factory=dict)
    disagreeing: set[str] = field(default_factory=set)
    unanswered: dict[str, list[Failure]] = field(default_factory=dict)
    """The failures of each prompt that has had nothing else."""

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
    arm: str
    number: int
    later: int
    """The arm's requests that come after this turn."""
    done_before: int
    began: float


class Recorder:
    def __init__(
        self, journal: Journal, so_far: Run, listener: Listener, kept_in: Run | None
    ) -> None:
        """Only counts stay in memory, unless there is a run to keep the results in."""
        self._journal, self._listener, self._kept_in = journal, listener, kept_in
        self._filler_sent = len(so_far.filler)
        self._progress = Progress("", 0, 1, 0, 0, 0, None)
        self._is_in_batches = so_far.is_in_batches
        self._part = len(so_far.breaks)
        ends = (each.end or 0 for each in [*so_far.responses, *so_far.resent, *so_far.filler])
        self.zero = time.monotonic() - max(ends, default=0)
        """The moment from which the run's own clock counts."""
        self._tallies: defaultdict[str, _Tally] = defaultdict(_Tally)
        self._turns: Counter[str] = Counter()
        self._done_earlier: dict[tuple[str, str], set[int]] = {}
        for response in so_far.responses:
            key = response.arm, response.prompt_id
            self._done_earlier.setdefault(key, set()).add(response.repeat)
            self._tallies[response.arm].count(response)
        self.outlook = Outlook("", 1)
        self._began, self._done_at_first = time.monotonic(), len(so_far.responses)
        if kept_in:
            kept_in.responses, kept_in.filler = list(so_far.responses), list(so_far.filler)
            kept_in.readings = list(so_far.readings)

    def begin_turn(self, turn: Turn, ids: Sequence[str]) -> Wanted:
        """Returns those of these prompts' repeats that have no result yet."""
        arm, repeats, name = turn.arm, turn.repeats, turn.arm.name
        later, done = (arm.n - repeats.stop) * len(ids), self._tallies[name].done
        self._turn = _Turn(name, self._turns[name], later, done, time.monotonic())
        self._turns[name] += 1
        wanted: dict[str, Sequence[int]] = {}
        for prompt_id in ids:
            earlier = self._done_earlier.get((name, prompt_id))
            wanted[prompt_id] = [r for r in repeats if r not in earlier] if earlier else repeats
        return wanted

    def begin_batch(self, batch: Batch) -> list[Repeat]:
        """Returns those of its requests that have no result yet."""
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
        tally = self._tallies[self._turn.arm]
        return tally.done > tally.unscorable

    def is_hopeless(self, arm: str, prompt_id: str) -> bool:
        failures = self._tallies[arm].unanswered.get(prompt_id)
        return failures is not None and is_hopeless(failures)

    def next_filler_number(self) -> int:
        self._filler_sent += 1
        return self._filler_sent

    def response(self, response: Response) -> None:
        self._journal.append(self._stamped(response))
        self._tallies[response.arm].count(response)
        if self._kept_in:
            self._kept_in.responses.append(response)

    def reading(self, reading: Reading) -> None:
        self._journal.append(reading)
        if self._kept_in:
            self._kept_in.readings.append(reading)
        self._listener(replace(self._progress, activity=self.outlook.activity))

    def program_run(self, entry: ProgramEntry) -> None:
        self._journal.append(entry)

    def resent(self, response: Response) -> None:
        self._journal.append_resent(self._stamped(response))

    def filler(self, response: Response) -> None:
        exchange = Exchange(**{name: getattr(response, name) for name in Exchange.model_fields})
        self._journal.append(self._stamped(exchange))
        if self._kept_in:
            self._kept_in.filler.append(exchange)

    def report(self, unfinished: int, in_flight: int) -> None:
        turn, tally = self._turn, self._tallies[self._turn.arm]
        left, seconds_left = unfinished + turn.later, None
        if sent := tally.done - turn.done_before:
            seconds_left = (time.monotonic() - turn.began) * left / sent
        self._progress = Progress(
            arm=turn.arm,
            done=tally.done,
            total=tally.done + left,
            in_flight=in_flight,
            disagreeing=len(tally.disagreeing),
            unscorable=tally.unscorable,
            seconds_left=seconds_left,
        )
        self._listener(self._progress)

    def report_whole(self, in_flight: int) -> None:
        """Batches are short, so their progress is that of the whole run."""
        tallies, left = self._tallies.values(), self.outlook.requests_left
        done = sum(tally.done for tally in tallies)
        sent = done - self._done_at_first
        self._progress = Progress(
            arm=self._turn.arm,
            done=done,
            total=done + left,
            in_flight=in_flight,
            disagreeing=len(self._tallies[self._turn.arm].disagreeing),
            unscorable=sum(tally.unscorable for tally in tallies),
            seconds_left=(time.monotonic() - self._began) * left / sent if sent else None,
            activity=self.outlook.activity,
            may_end_sooner=self.outlook.may_end_sooner,
        )
        self._listener(self._progress)

    def report_end(self) -> None:
        """Of volleys, whose total was an estimate until now."""
        if self._is_in_batches:
            self.outlook = replace(self.outlook, requests_left=0)
            self.report_whole(0)

    def report_wait(self, seconds: float) -> None:
        self._listener(replace(self._progress, waiting=seconds))

    async def sync(self) -> None:
        await asyncio.to_thread(self._journal.sync)

    def _stamped(self, exchange: Exchange) -> Exchange:
        exchange.arm, exchange.part, exchange.turn = self._turn.arm, self._part, self._turn.number
        count_from(exchange, self.zero)
        return exchange
