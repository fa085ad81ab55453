"""A whole trace: the relay, N runs of the program, and the run file's content."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath

from askagain.endpoint.client import Client
from askagain.endpoint.scrubbing import Scrubber
from askagain.measuring.events import Listener, ProgramFailed, Progress
from askagain.measuring.recorder import now
from askagain.schema.plan import Arm, Prompt
from askagain.schema.run import OutcomeFunction, Run
from askagain.schema.traces import TASK, Call, ProgramRun, Trace
from askagain.tracing.alignment import aligned
from askagain.tracing.calls import CallReader
from askagain.tracing.keys import keys_at_hand
from askagain.tracing.programs import Exit, run_program
from askagain.tracing.relay import Relay
from askagain.tracing.summaries import end_of, summary_of
from askagain.version import __version__


@dataclass(frozen=True)
class Plan:
    command: Sequence[str]
    n: int
    k: int
    seconds: float
    shows_output: bool


@dataclass(frozen=True)
class _Done:
    repeat: int
    ended: Exit | None
    calls: list[Call]
    start: float
    end: float


class Session:
    def __init__(self, client: Client, plan: Plan, listener: Listener) -> None:
        self._client, self._plan, self._listener = client, plan, listener
        self._started_at, self._zero = now(), time.monotonic()
        self._reader = CallReader(self._zero)
        self._done: list[_Done] = []

    @property
    def has_runs(self) -> bool:
        return any(each.ended or each.calls for each in self._done)

    async def carry_out(self) -> None:
        repeats = iter(range(self._plan.n))

        async def work(relay: Relay) -> None:
            for repeat in repeats:
                await self._once(relay, repeat)

        try:
            async with Relay(self._client) as relay, asyncio.TaskGroup() as group:
                for _ in range(self._plan.k):
                    group.create_task(work(relay))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    def run(self) -> Run:
        """Of all that has been done, with nothing yet on the server."""
        done = sorted(self._done, key=lambda each: each.repeat)
        steps = aligned([[c for c in each.calls if not c.response.error] for each in done])
        runs = [
            ProgramRun(
                repeat=each.repeat,
                end=end_of(each.ended, each.calls, self._reader.outlines),
                exit_code=each.ended.code if each.ended else None,
                steps=own,
                failed=[call for call in each.calls if call.response.error],
            )
            for each, own in zip(done, steps, strict=True)
        ]
        summaries = [
            summary_of(run, each.start, each.end)
            for run, each in zip(runs, done, strict=True)
            if each.ended
        ]
        is_complete, plan = len(summaries) == self._plan.n, self._plan
        calls = [call for each in done for call in each.calls]
        models = (prompt.body.get("model") for prompt in self._reader.prompts)
        return Run(
            tool_version=__version__,
            kind="trace",
            status="complete" if is_complete else "interrupted",
            ending="planned" if is_complete else None,
            started_at=self._started_at,
            ended_at=now(),
            api=calls[0].api if calls else self._client.endpoint.api,
            model=", ".join(sorted({m for m in models if isinstance(m, str)})) or None,
            set_name=_program_name(plan.command),
            outcome=OutcomeFunction(name="path", source="trace"),
            headline_arm="main",
            trace=Trace(runs=runs),
            arms=[Arm(name="main", role="main", n=plan.n, k=plan.k, prompts=[TASK])],
            prompts=[Prompt(id=TASK, family=TASK, body={}), *self._reader.prompts],
            responses=summaries,
        )

    async def _once(self, relay: Relay, repeat: int) -> None:
        plan, lane, start, ended = self._plan, relay.open_lane(), self._now(), None
        try:
            api = self._client.endpoint.api
            ended = await run_program(
                plan.command, lane.root, api, plan.seconds, shows_output=plan.shows_output
            )
        finally:
            end = self._now()
            try:
                await relay.close_lane(lane)
            finally:
                keys = {*relay.keys, *keys_at_hand(passed.request for passed in lane.calls)}
                scrubber = Scrubber(self._client.endpoint, keys)
                calls = [self._reader.read(passed, scrubber) for passed in lane.calls]
                self._done.append(_Done(repeat, ended, calls, start, end))
        how = end_of(ended, calls, self._reader.outlines)
        if how in ("crashed", "no_call") and ended.last_words:
            self._listener(ProgramFailed(repeat + 1, scrubber.message(ended.last_words)))
        count = len(self._done)
        left = self._now() * (plan.n - count) / count
        self._listener(Progress("main", count, plan.n, 0, 0, 0, left))

    def _now(self) -> float:
        return time.monotonic() - self._zero


def _program_name(command: Sequence[str]) -> str:
    """Only names of files, since an argument may be a key."""
    script = [word for word in command[1:2] if PurePath(word).suffix[1:].isalpha()]
    names = [PurePath(word).name for word in [command[0], *script]]
    return " ".join(name for name in names if "=" not in name and " " not in name)[:80]
