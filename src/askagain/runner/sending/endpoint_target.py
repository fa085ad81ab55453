"""An HTTP endpoint as a run's target: finding what it serves and accepts, and sending to it.

A draft is a run that is planned but not begun. The preflight is the trial requests that learn what
the server accepts. A dispatch is one unit of work: an arm's turn, a batch, or an answer to reread.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from askagain.endpoint.client import Client, holds_key, register_secrets
from askagain.endpoint.discovery import (
    Listing,
    add_loaded_context,
    choose_model,
    identify,
    list_models,
    unlisted_model,
    unsteady_facts,
    unusable,
)
from askagain.endpoint.target import Endpoint
from askagain.engines.catalogue import SIMULATED_HOST, SIMULATOR
from askagain.engines.prices import given_price, listed_price, published_price
from askagain.errors import InputError
from askagain.option_names import cli_or_python, option
from askagain.runner.cost import charge
from askagain.runner.events import Listener, Progress
from askagain.runner.experiment import Experiment, Stop, Target
from askagain.runner.order import Dispatch
from askagain.runner.planning import with_first_step
from askagain.runner.recorder import Recorder
from askagain.runner.rereading.methods import read
from askagain.runner.rereading.session import RereadingSession, StopError
from askagain.runner.resources import allow_connections
from askagain.runner.sending.batch_sender import BatchSender, send_opening_batches
from askagain.runner.sending.preflight import Preflight, rendered
from askagain.runner.sending.scheduler import Scheduler, Source
from askagain.runner.sending.sender import Pace
from askagain.runner.spending import Spending
from askagain.schema.base import Json, canonical
from askagain.schema.batches import Batch
from askagain.schema.failures import discard_outage_failures
from askagain.schema.plan import Step
from askagain.schema.readings import Reread
from askagain.schema.run import Run


class EndpointTarget(Target):
    """The target that sends a run's requests to an endpoint."""

    def __init__(self, endpoint: Endpoint, model_option: str | None = None) -> None:
        """Set the endpoint. `model_option` is the option that names its model, if not `model`."""
        self.endpoint = endpoint
        self._model_option = model_option or option("model")

    def describe(self, experiment: Experiment, draft: Run) -> None:
        """Record the endpoint on the draft. Raise InputError if its key is in the requests."""
        endpoint, settings = self.endpoint, experiment.settings
        assert draft.spec
        draft.spec.connection = endpoint.connection_options()
        draft.spec.header_names = list(endpoint.headers)
        draft.api, draft.model = endpoint.api, endpoint.model or experiment.default_model
        draft.endpoint = endpoint.address(settings["record_base_url"])
        draft.endpoint.is_loopback = draft.kind == "diagnosis" and endpoint.is_loopback
        draft.endpoint.is_private = draft.kind == "diagnosis" and endpoint.is_private
        draft.shuffle_seed, draft.provider = settings["shuffle_seed"], endpoint.provider
        draft.price = given_price(settings["price"]) if "price" in settings else None
        for answer in experiment.answers:
            register_secrets(experiment.scrubber, endpoint)
            experiment.scrubber.clean(answer)
        given = [[prompt.body for prompt in experiment.prompts.prompts], draft.spec.settings]
        if holds_key(endpoint, experiment.scrubber.revealed(canonical(given))):
            ways = cli_or_python(
                "--api-key-env or --header", "the Endpoint's `api_key_env` or `headers`"
            )
            raise InputError(
                f"The API key is also in a prompt or in {option('extra_body')}, where it does not"
                f" belong. Remove it there, and send keys with {ways}."
            )

    @asynccontextmanager
    async def started(
        self, experiment: Experiment, draft: Run, listener: Listener
    ) -> AsyncIterator[None]:
        """Open the client, choose the model, and identify the engine."""

        def announce(seconds: float) -> None:
            listener(Progress("", 0, 1, 0, 0, 0, None, waiting=seconds))

        plan = [[prompt.body for prompt in draft.prompts], [arm.overrides for arm in draft.arms]]
        experiment.scrubber.require(canonical(plan))
        allow_connections(max(arm.k or 1 for arm in draft.arms))
        self._pace = Pace(experiment.settings.get("max_rps"), announce)
        settings = experiment.settings
        self._spending = Spending(settings.get("max_total_tokens"), settings.get("max_cost"))
        async with Client(self.endpoint, experiment.scrubber) as self._client:
            self._batches = BatchSender(self._client, self._spending, self._pace)
            self._listing = await self._list_models()
            named = {
                str(prompt.body["model"]) for prompt in draft.prompts if prompt.body.get("model")
            }
            suggested = {draft.model} if draft.model else named
            if not (suggested or self._listing.models or self._client.dialect.gives == "text"):
                suggested = await unlisted_model(self._client)
            draft.model = choose_model(
                self._listing, self.endpoint.model, suggested, self._model_option
            )
            draft.server = await identify(self._client, self._listing, draft.model)
            self.find_the_price(draft, self._listing.find(draft.model) or {})
            self._spending.price = draft.price
            if draft.kind == "diagnosis":
                self._client.records_headers = True
                draft.server.unsteady = await unsteady_facts(
                    self._client, draft.server, draft.model
                )
            yield

    def find_the_price(self, draft: Run, listed: Json) -> None:
        """Record the model's price, unless one was given or a known engine serves it."""
        if draft.model and not (draft.price or draft.server.engine):
            url = self.endpoint.public_url
            draft.price = listed_price(listed) or published_price(draft.model, url or "")

    async def begin(self, experiment: Experiment, draft: Run) -> Run:
        """Run the preflight, and return the new run with its first step."""
        run = await self._preflighted(experiment, draft)
        self._spending.go_on_from(run)
        self._spending.check_that_it_can_hold(run)
        return run

    def reopen(self, earlier: Run) -> None:
        """Withdraw the failures of a final outage, so that those requests are sent again."""
        discard_outage_failures(earlier)
        self._spending.go_on_from(earlier)
        self._spending.check_that_it_can_hold(earlier)

    async def admit(self, run: Run, step: Step) -> None:
        """Allow enough connections for the step, and run the preflight for any new arms."""
        allow_connections(max(arm.k or 1 for arm in run.arms))
        # A trial request between two batches would disturb what they measure.
        if not step.is_in_batches:
            await self._preflight(run).prepare(run, step.arms)

    async def send(self, run: Run, dispatch: Dispatch, recorder: Recorder) -> Stop | None:
        """Send a batch, a rereading or an arm's turn, and return a `Stop` if the run must end."""
        self._pace.on_pause = recorder.report_wait
        if isinstance(dispatch, Batch):
            return await self._batches.send(run, dispatch, recorder)
        if isinstance(dispatch, Reread):
            return await self._reread(run, dispatch, recorder)
        prompts = run.prompts_of(dispatch.arm)
        ids = [
            prompt.id
            for prompt in prompts
            if not recorder.is_hopeless(dispatch.arm.name, prompt.id)
        ]
        source = Source(run, dispatch.arm, recorder.begin_turn(dispatch, ids))
        return await Scheduler(self._client, source, recorder, self._spending, self._pace).run()

    def finish(self, run: Run) -> Run:
        """Return the run, without counting the failures of the outage that ended it as results."""
        if run.status == "failed":
            discard_outage_failures(run)
        return run

    async def _reread(self, run: Run, wanted: Reread, recorder: Recorder) -> Stop | None:
        """Have the server read an answer again, unless the run already has that reading."""
        if any(reading.key == wanted.key for reading in run.readings):
            return None
        prompt = next(prompt for prompt in run.prompts if prompt.id == wanted.prompt_id)
        answer = next(response for response in run.responses if response.key == wanted.key)
        session = RereadingSession(
            self._client, self._pace, self._spending, run, wanted, prompt, answer
        )
        try:
            recorder.reading(await read(session))
        except StopError as error:
            return error.stop
        return None

    async def _list_models(self) -> Listing:
        """List the server's models, trying again after each wait that it asks for."""
        listing = await list_models(self._client)
        while listing.failure and listing.failure.retry_after is not None:
            if not self._pace.pause(listing.failure.retry_after):
                raise unusable(listing.failure, self._client)
            await self._pace.wait_for_turn()
            listing = await list_models(self._client)
        return listing

    def _preflight(self, run: Run) -> Preflight:
        return Preflight(self._client, run, self._listing, self._pace, self._spending)

    async def _preflighted(self, experiment: Experiment, draft: Run) -> Run:
        """Learn what the experiment needs to know of the server, and return the planned run."""
        preflight = self._preflight(draft)
        opening = await self._opening(experiment, draft) if draft.is_search else None
        trials = experiment.trial_arms(draft)
        arm = (trials or draft.arms)[0]
        prompt = draft.prompts_of(arm)[0]
        await preflight.learn(arm, prompt)
        owner = (self._listing.find(draft.model or "") or {}).get("owned_by")
        draft.simulated = draft.server.engine == SIMULATOR or owner == SIMULATED_HOST
        await add_loaded_context(self._client, draft.server, draft.model or "")
        self._spending.check_that_it_can_hold(draft)
        if draft.kind != "reread":
            await preflight.make_room_to_reason(
                arm, prompt, compares_reasoning=draft.kind != "audit"
            )
        if opening and draft.server.reasoning_room:
            _count_as_trials(opening, draft)
            opening = None
        if "providers" in experiment.needs:
            await preflight.find_providers(arm, prompt)
        if draft.kind in ("fingerprint", "diagnosis") and (
            text := await rendered(self._client, draft, prompt)
        ):
            draft.server.rendered = prompt.id, text
        if "cache_switch" in experiment.needs:
            await preflight.find_cache_switch(arm, prompt)
        if "sampling" in experiment.needs:
            await preflight.try_sampling(arm, prompt)
        if "tools" in experiment.needs and "tools" in draft.prompts[-1].neutral_body:
            await preflight.try_tools(arm, draft.prompts[-1])
        if trials:
            await preflight.prepare(draft, trials)
        draft.server.is_hosted = self._seems_hosted(draft) or owner == SIMULATED_HOST
        if opening:
            run, run.server, run.price = opening, draft.server, draft.price
            run.preflight, run.simulated = draft.preflight, draft.simulated
            return run
        run = with_first_step(experiment, draft)
        if not trials:
            await preflight.prepare(run, run.arms)
        return run

    def _seems_hosted(self, draft: Run) -> bool:
        """Tell whether this is someone else's API, so that advice on running it is no use."""
        is_near = self.endpoint.is_loopback or self.endpoint.is_private
        is_for_sale = draft.price is not None and draft.price.source != "given"
        signs = is_for_sale, draft.must_sample, draft.server.providers, draft.api == "messages"
        return draft.server.engine is None and (any(signs) or not is_near)

    async def _opening(self, experiment: Experiment, draft: Run) -> Run | None:
        """Send a search's first batches before any trial request, and return the run with them.

        Return None if the very first request fails. The preflight then finds out why.
        """
        run = with_first_step(experiment, draft)
        try:
            self._spending.check_that_it_can_hold(run)
        except InputError:
            # A trial request may yet show the price.
            return None
        batch_count = experiment.opening_batches(run)
        await send_opening_batches(run, batch_count, self._client, self._pace, self._spending)
        return run if run.responses else None


def _count_as_trials(opening: Run, draft: Run) -> None:
    """Count a search's first requests as trial ones, since they left no room for reasoning."""
    server = draft.server
    for response in opening.responses:
        server.trial_requests += 1
        server.trial_tokens += charge(response, 0)
        server.trial_cost += (draft.price and draft.price.charged_for(response)) or 0
