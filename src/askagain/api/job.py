"""One run's life: its plan, its lock and journal, the measuring, and the sealed file."""

import asyncio
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

from askagain.analysis.arm_results import results_by_arm
from askagain.analysis.diagnosis.load_finding import load_arm
from askagain.analysis.diagnosis.trials import Evidence
from askagain.analysis.report import build_report
from askagain.api.storing import with_figures
from askagain.endpoint.client import Client
from askagain.endpoint.scrubbing import Scrubber
from askagain.endpoint.target import Endpoint
from askagain.errors import EndpointError, InputError
from askagain.measuring import diagnosis
from askagain.measuring.audit import audit_arms
from askagain.measuring.events import Finished, Listener
from askagain.measuring.measurement import Measurement, check_size, now
from askagain.measuring.requests import in_dialect, request_groups, with_system
from askagain.measuring.resources import fewer_collections
from askagain.measuring.scheduler import Stop
from askagain.measuring.settings import Settings, checked
from askagain.outcomes.scoring import choose_scoring, scored
from askagain.prompts.loading import PromptSource, load_prompts
from askagain.schema.base import canonical
from askagain.schema.plan import Arm
from askagain.schema.report import ReportOptions
from askagain.schema.run import Kind, Run
from askagain.schema.sealing import seal
from askagain.store.journal import exclusive, journal_path, read_journal
from askagain.store.loading import read_run
from askagain.store.runfile import write_run
from askagain.version import __version__


class Job:
    def __init__(
        self, kind: Kind, endpoint: str | Endpoint, prompts: PromptSource, given: Settings
    ) -> None:
        """Checks all that can be checked without a server."""
        self._endpoint = endpoint = Endpoint(endpoint) if isinstance(endpoint, str) else endpoint
        self._settings = settings = checked(given)
        chosen = load_prompts(prompts)
        is_audit = kind == "audit"
        if not is_audit and "n" not in given:
            del settings["n"]
        self._scoring = choose_scoring(
            settings.get("outcome"), settings.get("grader"), chosen.outcome if is_audit else None
        )
        own = [] if is_audit else diagnosis.own_prompts()
        arms, headline = audit_arms(settings) if is_audit else ([Arm(name="load", n=2)], "load")
        self.run = Run(
            tool_version=__version__,
            kind=kind,
            api=endpoint.api,
            model=endpoint.model,
            endpoint=endpoint.address(settings["record_base_url"]),
            set_name=chosen.name,
            notes=chosen.notes,
            shuffle_seed=settings["shuffle_seed"],
            default_max_tokens=chosen.max_tokens if is_audit else diagnosis.MAX_TOKENS,
            outcome=self._scoring and self._scoring.function,
            headline_arm=headline,
            arms=arms,
            prompts=[
                in_dialect(with_system(p, settings.get("system")), endpoint.api)
                for p in chosen.prompts + own
            ],
        )
        if not is_audit:
            diagnosis.check_settings(given)
            self.run.arms = diagnosis.first_stage(self.run, settings)
        check_size(self.run)
        stored = [[prompt.body for prompt in self.run.prompts], self.run.arms[0].overrides]
        if Scrubber(endpoint).holds_key(canonical(stored)):
            raise InputError(
                "The API key is also in a prompt or in --extra-body, and the run file stores "
                "those. Remove it there, and send keys with --api-key-env or --header."
            )
        self.is_resumed = False

    def fix_requests(self) -> None:
        for arm in self.run.arms:
            arm.requests = request_groups(self.run, arm)

    async def open(
        self,
        stack: AsyncExitStack,
        out: str | Path | None,
        *,
        resume: bool,
        force: bool,
        second_to: "Job | None" = None,
    ) -> None:
        """Take the run's lock and pass the preflight. No existing file is touched yet."""
        if resume and (force or out is None):
            raise InputError(
                "--resume continues the run at --out, so it needs that and cannot go with --force."
            )
        self._out = None if out is None else Path(out)
        path = self._out or Path(stack.enter_context(tempfile.TemporaryDirectory()), "run.json")
        stack.enter_context(exclusive(path))
        self._journal = journal_path(path)
        existing = next((each for each in (self._journal, path) if each.exists()), None)
        if existing and not (resume or force):
            raise InputError(
                f"{existing} already exists. Choose another --out, finish a partial run with "
                "--resume, or replace it with --force."
            )
        client = await stack.enter_async_context(Client(self._endpoint))
        self._measurement = Measurement(client, self.run, self._settings)
        if second_to:
            await self._measurement.connect(second_to.run.model, "--compare-model")
        else:
            await self._measurement.connect()
        if existing and resume:
            earlier, torn = (
                read_journal(existing) if existing == self._journal else (read_run(path), False)
            )
            if not earlier.intact:
                raise InputError(
                    f"{path} does not match its digest, so it cannot be resumed. Start again with"
                    " --force."
                )
            self._measurement.resume(earlier, torn)
            self.run, self.is_resumed = earlier, True
        else:
            await self._measurement.preflight()

    def discard_earlier(self) -> None:
        for path in (self._out, self._journal):
            if path:
                path.unlink(missing_ok=True)

    async def execute(self, listener: Listener) -> Run:
        """Measure, then seal and write whatever there is, even when cancelled."""
        if self.run.status == "complete":
            listener(Finished(self.run, self._out))
            return self.run
        next_arms = self._next_arms if self.run.kind == "diagnosis" else None
        try:
            with fewer_collections():
                stop = await self._measurement.measure(self._journal, listener, next_arms)
        except asyncio.CancelledError:
            self._finish(Stop("interrupted", ""), listener)
            raise
        except EndpointError as error:
            stop = Stop("failed", str(error))
        return self._finish(stop, listener)

    def _next_arms(self, run: Run) -> list[Arm]:
        findings = build_report(run, ReportOptions()).findings
        shows_load = any(
            finding.code == "load" and finding.status == "found" for finding in findings
        )
        top = load_arm(Evidence(run, results_by_arm(run))) if shows_load else None
        return diagnosis.next_stage(run, self._settings, findings, top)

    def _finish(self, stop: Stop | None, listener: Listener) -> Run:
        run = read_journal(self._journal)[0]
        run.status, run.status_detail = (stop.status, stop.detail) if stop else ("complete", "")
        run.ended_at = now()
        run = with_figures(scored(run, self._scoring) if self._scoring else run)
        if self._out is None:
            seal(run)
        else:
            try:
                write_run(run, self._out)
            except InputError as error:
                raise InputError(
                    f"{error} The responses are safe in {self._journal}; --resume writes the run"
                    " file."
                ) from None
        self._journal.unlink()
        listener(Finished(run, self._out))
        return run
