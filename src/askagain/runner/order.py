"""The order of sending: which arm has its turn, and which of its measured requests may go next.

An arm is one condition of sending. In a sweep, it sends each prompt once, in shuffled order. In a
burst, it sends all the repeats of one prompt together.
"""

import hashlib
import heapq
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from askagain.schema.batches import Batch
from askagain.schema.plan import Arm
from askagain.schema.readings import Reread
from askagain.schema.run import Run

Wanted = Mapping[str, Sequence[int]]
"""The repeat numbers to send, in rising order, by prompt id."""


class Repeat(NamedTuple):
    """One measured request: a prompt, and which repeat of it this is."""

    prompt_id: str
    number: int


class Turn(NamedTuple):
    """An arm, and the repeats that it sends before the next arm's turn."""

    arm: Arm
    repeats: range


Dispatch = Turn | Batch | Reread
"""The unit of work that a target is given. All of its traffic ends before the next one begins."""


def dispatches(run: Run, first_step: int) -> Iterator[Dispatch]:
    """Iterate over the dispatches of the run's steps, from the index `first_step` on."""
    if run.is_in_batches:
        return (
            dispatch for step in run.steps[first_step:] for dispatch in step.volleys or step.rereads
        )
    # Where arms take turns, only the last step may be a rereading.
    rereads = (reread for step in run.steps[first_step:] for reread in step.rereads)
    return chain(turns(run, first_step), rereads)


def turns(run: Run, first_step: int = 0) -> Iterator[Turn]:
    """Yield the arms' turns in the order of sending, from the step of index `first_step` on."""
    reached: dict[str, int] = {}
    for number, step in enumerate(run.steps):
        wanted = [(name, range(reached.get(name, 0), n)) for name, n in step.repeats.items()]
        reached |= step.repeats
        if number < first_step:
            continue
        longest = max((len(repeats) for _, repeats in wanted), default=0)
        size = step.turn or max(longest, 1)
        for start in range(0, longest, size):
            for name, repeats in wanted:
                yield Turn(run.arm(name), repeats[start : start + size])
            # A, B, B, A: a steady drift in the server then weighs on each arm alike.
            wanted.reverse()


class RequestQueue:
    """Hands out the requests of one turn."""

    def __init__(self, arm: Arm, wanted: Wanted, seed: int) -> None:
        self._arm, self._seed = arm, seed
        self.unfinished = sum(map(len, wanted.values()))
        self._left = {prompt_id: iter(repeats) for prompt_id, repeats in wanted.items()}
        self._ready: list[tuple[int, bytes, str]] = []
        self._burst: deque[Repeat] = deque()
        self._burst_open = 0
        for prompt_id in wanted:
            self._queue(prompt_id)

    @property
    def ready(self) -> int:
        """Return how many requests could be sent at this moment."""
        return len(self._burst) if self._burst_open else len(self._ready)

    def take(self) -> Repeat:
        """Remove and return the next request. At least one must be ready."""
        if self._burst_open:
            return self._burst.popleft()
        sweep, _, prompt_id = heapq.heappop(self._ready)
        if self._arm.mode == "burst":
            self._burst.extend(Repeat(prompt_id, number) for number in self._left[prompt_id])
            self._burst_open = 1 + len(self._burst)
        return Repeat(prompt_id, sweep)

    def finish(self, repeat: Repeat) -> None:
        """Mark a request as finished, which may make others ready."""
        self.unfinished -= 1
        if self._arm.mode == "burst":
            self._burst_open -= 1
        else:
            # A prompt is queued for its next sweep only now, so two copies never overlap.
            self._queue(repeat.prompt_id)

    def drop(self, prompt_id: str) -> None:
        """Send no more of a prompt. One of its requests must still be unfinished."""
        self.unfinished -= sum(1 for _ in self._left[prompt_id]) + len(self._burst)
        self._burst_open -= len(self._burst)
        self._burst.clear()

    def _queue(self, prompt_id: str) -> None:
        """Queue the prompt's next repeat, if it has one left."""
        sweep = next(self._left[prompt_id], None)
        if sweep is not None:
            # Ordering by digest is a fresh shuffle for each sweep that a resumed run repeats.
            key = f"{self._seed}/{self._arm.name}/{sweep}/{prompt_id}"
            heapq.heappush(self._ready, (sweep, hashlib.sha256(key.encode()).digest(), prompt_id))
