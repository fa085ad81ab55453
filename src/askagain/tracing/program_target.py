"""A program as a target: each repeat runs it once, and a local relay records its model calls."""

import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace

from askagain.endpoint.client import Client
from askagain.endpoint.discovery import identify, list_models
from askagain.endpoint.target import Endpoint
from askagain.engines.catalogue import SIMULATOR
from askagain.errors import ReplayError
from askagain.runner.events import Listener, ProgramFailed
from askagain.runner.experiment import Experiment
from askagain.runner.recorder import Recorder
from askagain.schema.base import short_digest
from askagain.schema.response import Response
from askagain.schema.run import OutcomeFunction, Run
from askagain.schema.traces import BY_ACTIONS, Call, ProgramRun, Trace
from askagain.secrecy.command_lines import learn_secrets_of
from askagain.store.journal import ProgramEntry
from askagain.tracing.branchings import branchings_of
from askagain.tracing.calls import CallReader, hide_secrets_in_reply
from askagain.tracing.masks import Masks
from askagain.tracing.outcomes import complete_trace, end_of, summary_of
from askagain.tracing.programs import Exit, Program
from askagain.tracing.relay import Lane, Relay
from askagain.tracing.repeats import RepeatedTarget
from askagain.tracing.replay import Recording, Tape
from askagain.tracing.steps import lined_up

_MAX_PRINTED_CHARACTERS = 2000


class ProgramTarget(RepeatedTarget):
    """A target that runs the user's program and records its calls to the endpoint."""

    def __init__(
        self,
        endpoint: Endpoint,
        program: Program,
        ignored: Sequence[str] = (),
        recording: Recording | None = None,
    ) -> None:
        """Set up the target. With a `recording`, each run gets its first answers from that."""
        self._endpoint, self._program, self._recording = endpoint, program, recording
        self._ignored, self._masks = list(ignored), Masks(ignored)

    def describe(self, experiment: Experiment, draft: Run) -> None:
        """Record the endpoint, an empty trace and a digest of the command in the draft run."""
        assert draft.spec
        draft.api, draft.endpoint = self._endpoint.api, self._endpoint.address(with_url=False)
        draft.outcome = OutcomeFunction(name=BY_ACTIONS, source="trace")
        replayed = self._recording.replayed if self._recording else None
        draft.trace = Trace(runs=[], ignored=self._ignored, replayed=replayed)
        draft.spec.settings |= (
            {"ignore_hash": short_digest(self._ignored)[:4]} if self._ignored else {}
        )
        # An argument may be a key, so a resume knows its command by a digest too short to give one.
        words = experiment.scrubber.value(list(self._program.command))
        draft.spec.settings["command_hash"] = short_digest([words, draft.api])[:4]

    @asynccontextmanager
    async def started(
        self, experiment: Experiment, draft: Run, listener: Listener
    ) -> AsyncIterator[None]:
        """Start the relay and identify the server."""
        learn_secrets_of(self._program.command, experiment.scrubber)
        # Any key here may be another provider's. With a model named, a refused list is no fault.
        keyless = replace(self._endpoint, api_key_env=None, headers={}, model="any")
        async with (
            super().started(experiment, draft, listener),
            Client(keyless, self.scrubber) as client,
            Relay(client, self.scrubber) as self._relay,
        ):
            listing = await list_models(client)
            server = await identify(client, listing, next(iter(listing.models), ""))
            draft.server.engine, draft.server.version = server.engine, server.version
            draft.simulated = server.engine == SIMULATOR
            self._engine, self._reader = server.engine, CallReader(self.scrubber, self._masks)
            yield

    def reopen(self, earlier: Run) -> None:
        """Prepare to resume: drop the program runs that did not end, and load the requests."""
        assert earlier.trace
        ended = {response.repeat for response in earlier.responses}
        earlier.trace.runs = [run for run in earlier.trace.runs if run.repeat in ended]
        self._reader.take_up(earlier)

    async def once(self, repeat: int, recorder: Recorder) -> Response:
        """Run the program once, journal its calls, and return the response that summarises it."""
        lane, start, program_exit = self._relay.open_lane(), time.monotonic(), None
        tape = Tape(self._recording, self.scrubber) if self._recording else None
        lane.recorded = tape.reply_to if tape else None
        try:
            program_exit = await self._program.run(lane.root, self._endpoint.api, self._engine)
        finally:
            end = time.monotonic()
            try:
                await self._relay.close_lane(lane)
            finally:
                if program_exit or lane.calls:
                    run = self._record(repeat, program_exit, lane, recorder)
        if tape and (fault := tape.fault_at_the_end()):
            raise ReplayError(fault)
        if run.end in ("crashed", "no_call") and program_exit.last_words:
            self.listener(ProgramFailed(repeat + 1, self.scrubber.message(program_exit.last_words)))
        return summary_of(run, Response(start=start, end=end))

    def finish(self, run: Run) -> Run:
        """Hide the secrets that were learned late, align the runs, and note the suspect step."""
        assert run.trace
        # A later run may have given away a secret that an earlier reply holds.
        prompts = {prompt.id: prompt for prompt in run.prompts}
        for program_run in run.trace.runs:
            for call in [*program_run.steps, *program_run.failed]:
                hide_secrets_in_reply(call, prompts[call.response.prompt_id], self.scrubber)
        run = complete_trace(super().finish(run))
        assert run.trace
        branchings, deciding = branchings_of(lined_up(run))
        candidate = deciding or next(
            (branching for branching in branchings if branching.kind != "harmless"), None
        )
        run.trace.suspect = candidate.step if candidate else None
        return run

    def _record(
        self, repeat: int, program_exit: Exit | None, lane: Lane, recorder: Recorder
    ) -> ProgramRun:
        """Parse the calls of one program run, and write the run to the journal."""
        known = len(self._reader.prompts)
        calls = self._reader.read(lane.calls, recorder.zero)
        run = ProgramRun(
            repeat=repeat,
            end=end_of(program_exit, calls, self._reader.outlines),
            printed=self._stored_output(program_exit.printed, calls) if program_exit else "",
            exit_code=program_exit.code if program_exit else None,
            steps=[call for call in calls if not call.response.error],
            failed=[call for call in calls if call.response.error],
        )
        recorder.program_run(ProgramEntry(prompts=self._reader.prompts[known:], run=run))
        return run

    def _stored_output(self, printed: str, calls: list[Call]) -> str:
        """Return the program's output as it is stored: masked, and without keys.

        Long output is cut to its end, with a digest by which a change before that still shows.
        """
        model_text = "\n".join(call.response.content for call in calls)
        text = self._masks.printed(
            self.scrubber.without_keys(printed, model_text), model_text
        ).strip()
        is_long = len(text) > _MAX_PRINTED_CHARACTERS
        return (
            f"(#{short_digest(text)[:8]}) …{text[-_MAX_PRINTED_CHARACTERS:]}" if is_long else text
        )
