"""Measuring a planned run against a server, from the first contact to the last response."""

from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

from askagain import limits
from askagain.endpoint.client import Client
from askagain.endpoint.discovery import choose_model, identify, list_models
from askagain.engines.catalogue import SIMULATOR
from askagain.errors import InputError
from askagain.measuring import diagnosis
from askagain.measuring.cost import Spending, plan_cost, spent_in
from askagain.measuring.events import Listener, Planned
from askagain.measuring.pace import Pace
from askagain.measuring.preflight import Preflight
from askagain.measuring.recorder import Recorder
from askagain.measuring.resources import allow_connections
from askagain.measuring.scheduler import Scheduler, Stop
from askagain.measuring.settings import Settings
from askagain.schema.plan import Arm
from askagain.schema.run import Break, Run
from askagain.store.journal import Journal, Stage, read_journal

NextArms = Callable[[Run], list[Arm]]


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Measurement:
    def __init__(self, client: Client, run: Run, settings: Settings) -> None:
        self.run = run
        self._client, self._settings = client, settings
        self._pace = Pace(settings.get("max_rps"))

    async def connect(self, fallback_model: str | None = None, option: str = "--model") -> None:
        """Learn the model and the engine."""
        client, run = self._client, self.run
        allow_connections(max(arm.k or 1 for arm in run.arms))
        self._listing = await list_models(client)
        named = (
            {fallback_model}
            if fallback_model
            else {str(p.body.get("model")) for p in run.prompts if p.body.get("model")}
        )
        run.model = choose_model(self._listing, client.endpoint.model, named, option)
        run.server = await identify(client, self._listing, run.model)

    async def preflight(self) -> None:
        run = self.run
        preflight = Preflight(self._client, run, self._listing, self._pace)
        arm, prompt = run.arms[0], run.prompts[0]
        await preflight.learn(arm, prompt)
        run.simulated = run.server.engine == SIMULATOR
        if run.kind == "diagnosis" or arm.cache == "bypass":
            await preflight.find_cache_switch(arm, prompt)
        if run.kind == "diagnosis":
            await preflight.try_sampling(arm, prompt)
            run.arms = diagnosis.first_stage(run, self._settings)
        await preflight.prepare(run.arms)
        run.started_at = now()

    def resume(self, earlier: Run, torn_line: bool) -> None:
        """Go on with an earlier run, provided that this is the same plan on the same server."""
        wanted = self.run
        if wanted.kind == earlier.kind == "diagnosis":
            known = wanted.model_copy(update={"server": earlier.server})
            wanted.arms = diagnosis.first_stage(known, self._settings)
        if changes := _changes(earlier, wanted):
            raise InputError(
                f"--resume needs the same plan, and this differs in: {', '.join(changes)}. "
                "Repeat the first command, choose another --out, or start again with --force."
            )
        if earlier.status != "complete":
            earlier.breaks.append(
                Break(resumed_at=now(), responses=len(earlier.responses), torn_line=torn_line)
            )
            earlier.status, earlier.status_detail, earlier.figures = "interrupted", "", None
        self.run = earlier

    async def measure(
        self, path: Path, listener: Listener, next_arms: NextArms | None
    ) -> Stop | None:
        """Send all that has no result yet. Results go to the journal at `path`, not to memory."""
        run, settings = self.run, self._settings
        journal = Journal(path, run)
        try:
            recorder = Recorder(journal, run)
            spending = Spending(settings.get("max_total_tokens"), spent_in(run))
            listener(Planned(run, plan_cost(run)))
            run = self.run = run.model_copy(update={"responses": [], "filler": []})
            arms = run.arms
            while arms:
                for arm in arms:
                    if stop := await Scheduler(
                        self._client, run, arm, recorder, spending, self._pace
                    ).run(listener):
                        return stop
                arms = next_arms(read_journal(path)[0]) if next_arms else []
                if arms:
                    await Preflight(self._client, run, self._listing, self._pace).prepare(arms)
                    run.arms = run.arms + arms
                    journal.append(Stage(arms=arms, preflight=run.preflight))
                    listener(Planned(run, plan_cost(run), tuple(arm.name for arm in arms)))
        finally:
            journal.close()
        return None


def check_size(run: Run) -> None:
    requests = sum(arm.n * len(run.prompts_of(arm)) for arm in run.arms)
    if requests > limits.REQUESTS:
        raise InputError(
            f"The plan has {requests:,} requests, and the limit is {limits.REQUESTS:,}. "
            "Lower --n, or sample the prompts with --limit."
        )


def _changes(earlier: Run, wanted: Run) -> list[str]:
    def identity(run: Run) -> dict[str, object]:
        first = [arm for arm in run.arms if arm.stage == 1 and arm.role != "ladder"]
        fields = [name for name in Arm.model_fields if name not in ("requests", "overrides")]
        overrides = {key for arm in first for key in arm.overrides}
        return {
            "the command": run.kind,
            "the endpoint": run.endpoint and run.endpoint.model_dump(exclude={"base_url"}),
            "the API": run.api,
            "the model": run.model,
            "the prompts": run.prompts,
            "the outcome function": run.outcome,
            "the shuffle seed": run.shuffle_seed,
            "the default token cap": run.default_max_tokens,
            **{f"the arms' {name}": [getattr(arm, name) for arm in first] for name in fields},
            **{key: [arm.overrides.get(key, "unset") for arm in first] for key in overrides},
        }

    before, after = identity(earlier), identity(wanted)
    changes = [name for name in before | after if before.get(name) != after.get(name)]
    if "the arms' name" in changes:
        changes = [name for name in changes if not name.startswith("the arms'")] + ["the arms"]
    for name in ("version", "weights", "slots"):
        then, current = getattr(earlier.server, name), getattr(wanted.server, name)
        if then and current and then != current:
            changes.append(f"the server's {name}")
    return changes
