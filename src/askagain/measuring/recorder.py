"""Journalling each result as it ends, while keeping only counts in memory."""

import time
from collections import Counter, defaultdict

from askagain.measuring.events import Progress
from askagain.schema.response import Exchange, Response
from askagain.schema.run import Run
from askagain.store.journal import Journal


class Recorder:
    def __init__(self, journal: Journal, run: Run) -> None:
        """`run` holds what was recorded before a resume."""
        self.journal = journal
        self.done: defaultdict[str, defaultdict[str, set[int]]] = defaultdict(
            lambda: defaultdict(set)
        )
        """By arm and prompt, the repeats that had a result when the run was resumed."""
        self.filler_sent = len(run.filler)
        earlier = [*run.responses, *run.filler]
        self._part = len(run.breaks)
        self._zero = time.monotonic() - max((e.end or 0 for e in earlier), default=0)
        self._counts: Counter[str] = Counter()
        self._unscorable: Counter[str] = Counter()
        self._first_text: defaultdict[str, dict[str, int]] = defaultdict(dict)
        self._disagreeing: defaultdict[str, set[str]] = defaultdict(set)
        for response in run.responses:
            self.done[response.arm][response.prompt_id].add(response.repeat)
            self._tally(response)

    def response(self, response: Response) -> None:
        self._append(response)
        self._tally(response)

    def filler(self, response: Response) -> None:
        self._append(Exchange(**{name: getattr(response, name) for name in Exchange.model_fields}))

    def has_answers(self, arm: str) -> bool:
        return self._counts[arm] > self._unscorable[arm]

    def progress(self, arm: str, left: int, in_flight: int, seconds_left: float | None) -> Progress:
        done, disagreeing = self._counts[arm], len(self._disagreeing[arm])
        return Progress(
            arm, done, done + left, in_flight, disagreeing, self._unscorable[arm], seconds_left
        )

    def _append(self, exchange: Exchange) -> None:
        exchange.part = self._part
        for name in ("start", "first_token", "end"):
            if (moment := getattr(exchange, name)) is not None:
                setattr(exchange, name, round(moment - self._zero, 6))
        self.journal.append(exchange)

    def _tally(self, response: Response) -> None:
        self._counts[response.arm] += 1
        if response.error:
            self._unscorable[response.arm] += 1
            return
        text = hash(response.text)
        if self._first_text[response.arm].setdefault(response.prompt_id, text) != text:
            self._disagreeing[response.arm].add(response.prompt_id)
