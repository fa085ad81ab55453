"""Starts a server again and again, to find the launch settings under which its answers repeat.

The server is first diagnosed with its command as given. Each further start runs a trial, which
repeats the traffic that showed each fault and times the server. `tuning/search.py` chooses the
settings for each start.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Unpack

from askagain import limits
from askagain.api.blocking import blocking
from askagain.api.conducting import Job, conduct
from askagain.api.running import diagnosis_job
from askagain.diagnosis.detectors.restart import RESTART
from askagain.diagnosis.experiment import Scope
from askagain.endpoint.target import Endpoint
from askagain.engines.settings import SETTINGS, Setting
from askagain.errors import EndpointError, InputError
from askagain.option_names import option, option_with_value
from askagain.options import Settings
from askagain.prompts.loading import PromptSource
from askagain.runner.events import Event, Finished, Listener, Progress, Starting, ignore
from askagain.runner.experiment import Experiment
from askagain.runner.planning import draft_of, plan_changes
from askagain.runner.sending.endpoint_target import EndpointTarget
from askagain.schema.base import short_digest
from askagain.schema.run import Run, Start, Tuning
from askagain.schema.sealing import seal
from askagain.store.destination import claimed, exclusive
from askagain.store.runfile import write_run
from askagain.tuning.commands import Command, users_setting
from askagain.tuning.results import Results
from askagain.tuning.search import Search, Wanted, max_starts
from askagain.tuning.servers import NotStartedError, serving
from askagain.tuning.trial import Trial

_LOOPBACK = Endpoint("127.0.0.1")
_STARTS_TO_FINISH = 2
# The user's settings that a trial takes. The rest of its plan comes from the diagnosis.
_TRIAL_SETTINGS = ("k", "max_rps")


async def tune_async(
    command: Sequence[str],
    prompts: PromptSource | None = None,
    *,
    tries: Sequence[str] = (),
    like: Endpoint = _LOOPBACK,
    ready_timeout: float = limits.READY_SECONDS,
    thorough: bool = False,
    only: Sequence[str] = (),
    out: str | Path | None = None,
    resume: bool = False,
    force: bool = False,
    on_event: Listener = ignore,
    **settings: Unpack[Settings],
) -> Run:
    """Diagnose the server that `command` starts, and try settings. `analyse` gives `tuning`.

    The command has `{port}` for its port. `tries` are more flags or NAME=value variables to try.
    `like` gives the model, the API, the key and the timeouts, and its URL is not used.
    """
    if isinstance(command, str) or isinstance(tries, str):
        raise InputError("Give the command, and the settings to try, as lists.")
    if not 0 < ready_timeout < 1e9 or len(tries) > limits.TRIED_SETTINGS:
        raise InputError(
            f"{option('ready_timeout')} is above 0, and at most {limits.TRIED_SETTINGS} settings"
            " can be tried."
        )
    given = Command(tuple(map(str, command)))
    given.check()
    new_job = partial(diagnosis_job, like, prompts, settings, Scope(thorough, only), None)
    job, user_settings = new_job(out), list(map(users_setting, tries))
    assert isinstance(job.target, EndpointTarget)
    tuner = _Tuner(given, user_settings, job, job.target.endpoint, new_job, ready_timeout, on_event)
    return await tuner.tune(resume=resume, force=force)


tune = blocking(tune_async)


def best_command(run: Run, command: Sequence[str], tries: Sequence[str]) -> list[str]:
    """Return the server's command with the best settings, or an empty list if none held.

    It is built from `command`, so it has the folders that the run does not hold.
    """
    search = Search(Command(tuple(command)), list(map(users_setting, tries)), Results.of(run))
    best = search.results.best
    return search.command.changed(search.settings_named(best.parts)).without_keys() if best else []


class _OnAnyPort(EndpointTarget):
    """A target that is identified by the server's command, and not by its address.

    A resumed tuning meets the same command on another port.
    """

    command_hash = ""

    def describe(self, experiment: Experiment, draft: Run) -> None:
        """Describe the endpoint in the draft, with the command's hash in place of its address."""
        super().describe(experiment, draft)
        assert draft.endpoint and draft.spec
        draft.endpoint.host_hash, draft.endpoint.base_url = self.command_hash[:8], None


@dataclass
class _Tuner:
    """One tuning in progress, which starts the servers and keeps their results in one run."""

    command: Command
    user_settings: list[Setting]
    job: Job
    """The diagnosis of the command as given."""
    like: Endpoint
    """The template for each start's endpoint, which differs from it only in its port."""
    new_job: Callable[[None], Job]
    """A function that makes a further diagnosis, which has no file of its own."""
    ready_timeout: float
    listener: Listener
    _starts: int = 0
    _max_starts: int = 0

    async def tune(self, *, resume: bool, force: bool) -> Run:
        """Diagnose the command as given, unless a tuning is resumed, and then try settings."""
        out = self.job.out
        draft = draft_of(self.job.experiment, self._target(self.like))
        known = max(map(len, SETTINGS.values()))
        self._max_starts = max_starts(known + len(self.user_settings))
        with claimed(out, resume=resume, force=force) as destination:
            earlier = destination.read_earlier()[0] if destination.earlier else None
        if earlier:
            draft.model = draft.model or earlier.model
            _check_same_plan(earlier, draft)
        if earlier and earlier.tuning:
            run = earlier
        else:
            # A diagnosis is of one process, so one that was cut short begins again.
            run = await self._diagnose_as_given(force=force or earlier is not None)
            if run.status != "complete":
                return run
            run.tuning = Tuning(command=self.command.shareable())
        with exclusive(Path(out)) if out else nullcontext():
            try:
                await self._search(run)
            finally:
                self._save(run)
                self.listener(Finished(run, Path(out) if out else None))
        return run

    async def _diagnose_as_given(self, *, force: bool) -> Run:
        """Start the server with its command unchanged, and diagnose it."""

        def on_event(event: Event) -> None:
            if not (isinstance(event, Finished) and event.run.status == "complete"):
                self.listener(event)

        try:
            async with self._serving(self.command, "as given") as endpoint:
                job = replace(self.job, target=self._target(endpoint))
                return await conduct(job, force=force, on_event=on_event)
        except NotStartedError as error:
            raise EndpointError(f"The server did not start as given. {error}") from None

    async def _search(self, run: Run) -> None:
        """Make each start that the search asks for, and record it in the run."""
        assert run.tuning
        diagnosis = run.model_copy(update={"tuning": None})
        seal(diagnosis)
        search = Search(self.command, self.user_settings, Results.of(run))
        while not search.results.diagnosis.is_untestable and (wanted := search.next()):
            self._save(run)
            self._starts = len(run.tuning.starts) + 1
            if search.results.given.starts:
                may_differ = RESTART.code in search.results.codes
                planned = max_starts(len(search.all_candidates), may_differ_by_start=may_differ)
                # A later diagnosis may call for starts that were not foreseen.
                self._max_starts = max(planned, self._starts + _STARTS_TO_FINISH)
            start = await self._start(diagnosis, search, wanted)
            run.tuning.starts.append(start)
        run.tuning.is_finished = True

    async def _start(self, diagnosis: Run, search: Search, wanted: Wanted) -> Start:
        """Start the server with the wanted settings and run a trial, then a diagnosis if needed."""
        command, labels = self.command.changed(wanted.settings), search.labels(wanted.settings)
        start = Start(settings=list(labels), command=command.shareable())
        results = search.results
        codes = results.faults if wanted.settings else []
        aimed_at = (
            codes
            if wanted.is_whole
            else [code for setting in wanted.settings for code in setting.fixes]
        )
        given: Settings = {
            k: v for k, v in self.job.experiment.given.items() if k in _TRIAL_SETTINGS
        }  # type: ignore[assignment]
        trial = Trial(diagnosis, given, codes, aimed_at)
        # The diagnosis holds placeholders for its prompts' secrets, which this scrubber knows.
        trial.scrubber = self.job.experiment.scrubber

        def on_event(event: Event) -> None:
            if isinstance(event, Progress):
                self.listener(event)

        try:
            async with self._serving(command, " ".join(labels) or "as given") as endpoint:
                target = self._target(replace(endpoint, api=diagnosis.api or endpoint.api))
                start.run = await conduct(Job(trial, target), on_event=on_event)
                start.failure = start.run.status_detail or None
                results.add(start)
                if results.wants_a_diagnosis(start):
                    again = replace(self.new_job(None), target=self._target(endpoint))
                    start.diagnosis = await conduct(again, on_event=on_event)
                    start.failure = start.diagnosis.status_detail or None
                    results.add_diagnosis(start)
        except (NotStartedError, EndpointError) as error:
            start.failure = command.scrubbed(str(error))
            if start.run is None:
                results.add(start)
        return start

    def _serving(self, command: Command, label: str) -> AbstractAsyncContextManager[Endpoint]:
        """Announce the next start, and return a context within which its server runs."""
        self._starts += 1
        self.listener(starting := Starting(self._starts, self._max_starts, label))
        return serving(
            command,
            self.like,
            self.ready_timeout,
            lambda seconds: self.listener(replace(starting, seconds=seconds)),
        )

    def _target(self, endpoint: Endpoint) -> EndpointTarget:
        """Return the endpoint as a target identified by the command and the user's settings."""
        target = _OnAnyPort(endpoint)
        target.command_hash = short_digest(
            [
                self.command.changed([setting]).without_keys()
                for setting in [Setting(), *self.user_settings]
            ]
        )
        return target

    def _save(self, run: Run) -> None:
        """Write the run to its file, or only seal it if it has none."""
        if self.job.out:
            write_run(run, Path(self.job.out))
        else:
            seal(run)


def _check_same_plan(earlier: Run, draft: Run) -> None:
    """Raise InputError if the tuning to resume had another plan."""
    if changes := plan_changes(earlier, draft):
        differences = ", ".join(changes).replace(
            "the endpoint", "the command or the settings to try"
        )
        raise InputError(
            f"{option_with_value('resume', True)} needs the same plan, and this"
            f" differs in: {differences}. Ask for"
            f" the same again, or start afresh with {option_with_value('force', True)}."
        )
