"""Which measured request may go next."""

import hashlib
import heapq
from collections import deque
from collections.abc import Iterator, Mapping, Set

from askagain.schema.plan import Arm

Job = tuple[str, int]
"""A prompt's id and a repeat."""


class Order:
    """Hands out an arm's requests that have no result yet."""

    def __init__(self, arm: Arm, ids: list[str], done: Mapping[str, Set[int]], seed: int) -> None:
        self._arm, self._done, self._seed = arm, done, seed
        self.unfinished = sum(arm.n - len(done.get(each, ())) for each in ids)
        self._ready: list[tuple[int, bytes, str]] = []
        self._burst: deque[Job] = deque()
        self._burst_open = 0
        for prompt_id in ids:
            self._queue(prompt_id, 0)

    @property
    def ready(self) -> int:
        """How many requests could be sent now."""
        return len(self._burst) if self._burst_open else len(self._ready)

    def take(self) -> Job:
        if self._arm.mode == "sweep":
            sweep, _, prompt_id = heapq.heappop(self._ready)
            return prompt_id, sweep
        if not self._burst_open:
            prompt_id = heapq.heappop(self._ready)[2]
            self._burst.extend((prompt_id, repeat) for repeat in self._missing(prompt_id, 0))
            self._burst_open = len(self._burst)
        return self._burst.popleft()

    def finish(self, job: Job) -> None:
        self.unfinished -= 1
        if self._arm.mode == "sweep":
            # A prompt is queued for its next sweep only now, so two copies never overlap.
            self._queue(job[0], job[1] + 1)
        else:
            self._burst_open -= 1

    def _queue(self, prompt_id: str, first: int) -> None:
        sweep = next(self._missing(prompt_id, first), None)
        if sweep is not None:
            # Ordering by digest is a fresh shuffle for each sweep that a resumed run repeats.
            key = f"{self._seed}/{self._arm.name}/{sweep}/{prompt_id}"
            heapq.heappush(self._ready, (sweep, hashlib.sha256(key.encode()).digest(), prompt_id))

    def _missing(self, prompt_id: str, first: int) -> Iterator[int]:
        done = self._done.get(prompt_id, ())
        return (repeat for repeat in range(first, self._arm.n) if repeat not in done)
