"""A program as a target: each repeat runs it once, behind the relay."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from askagain.endpoint.client import Client
from askagain.endpoint.discovery import identify, list_models
from askagain.endpoint.target import Endpoint
from askagain.engines.catalogue import SIMULATOR
from askagain.runner.events import Listener, ProgramFailed
from askagain.runner.experiment import Experiment
from askagain.runner.recorder import Recorder
from askagain.schema.base import short_digest
from askagain.schema.response import Response
from askagain.schema.run import OutcomeFunction, Run
from askagain.schema.traces import ProgramRun, Trace
from askagain.store.journal import ProgramEntry
from askagain.tracing.calls import CallReader
from askagain.tracing.endings import end_of, settled, summary_of
from askagain.tracing.programs import Exit, Program
from askagain.tracing.relay import Lane, Relay
from askagain.tracing.repeats import RepeatedTarget


class ProgramTarget(RepeatedTarget):
    def __init__(self, endpoint: Endpoint, program: Program) -> None:
        self._endpoint, self._program = endpoint, program

    def describe(self, experiment: Experiment, draft: Run) -> None:
        assert draft.spec
        draft.api, draft.endpoint = self._endpoint.api, self._endpoint.address(with_url=False)
        draft.outcome, draft.trace = OutcomeFunction(name="path", source="trace"), Trace(runs=[])
        # An argument may be a key, so a resume knows its command by a digest too short to give one.
        words = experiment.scrubber.value(list(self._program.command))
        draft.spec.settings["command_hash"] = short_digest([words, draft.api])[:4]

    @asynccontextmanager
    async def started(
        self, experiment: Experiment, draft: Run, listener: Listener
    ) -> AsyncIterator[None]:
        # Any key here may be another provider's. With a model named, a refused list is no fault.
        keyless = replace(self._endpoint, api_key_env=None, headers={}, model="any")
        async with (
            super().started(experiment, draft, listener),
            Client(keyless, self.scrubber) as client,
            Relay(client) as self._relay,
        ):
            listing = await list_models(client)
            server = await identify(client, listing, next(iter(listing.models), ""))
            draft.server.engine, draft.server.version = server.engine, server.version
            draft.simulated = server.engine == SIMULATOR
            self._engine, self._reader = server.engine, CallReader(self.scrubber)
            yield

    def reopen(self, earlier: Run) -> None:
        assert earlier.trace
        ended = {response.repeat for response in earlier.responses}
        earlier.trace.runs = [each for each in earlier.trace.runs if each.repeat in ended]
        self._reader.take_up(earlier)

    async def once(self, repeat: int, recorder: Recorder) -> Response:
        lane, start, ended = self._relay.open_lane(), time.monotonic(), None
        try:
            ended = await self._program.run(lane.root, self._endpoint.api, self._engine)
        finally:
            end = time.monotonic()
            try:
                await self._relay.close_lane(lane)
            finally:
                if ended or lane.calls:
                    run = self._record(repeat, ended, lane, recorder)
        if run.end in ("crashed", "no_call") and ended.last_words:
            self.listener(ProgramFailed(repeat + 1, self.scrubber.message(ended.last_words)))
        return summary_of(run, Response(start=start, end=end))

    def finish(self, run: Run) -> Run:
        return settled(super().finish(run))

    def _record(
        self, repeat: int, ended: Exit | None, lane: Lane, recorder: Recorder
    ) -> ProgramRun:
        known = len(self._reader.prompts)
        calls = self._reader.read(lane.calls, recorder.zero)
        run = ProgramRun(
            repeat=repeat,
            end=end_of(ended, calls, self._reader.outlines),
            exit_code=ended.code if ended else None,
            steps=[call for call in calls if not call.response.error],
            failed=[call for call in calls if call.response.error],
        )
        recorder.program_run(ProgramEntry(prompts=self._reader.prompts[known:], run=run))
        return run
