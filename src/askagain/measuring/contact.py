"""The first contact with a server: what it serves, and what it accepts."""

from dataclasses import dataclass

from askagain.endpoint.client import Client
from askagain.endpoint.discovery import Listing, choose_model, identify, list_models, unusable
from askagain.engines.catalogue import SIMULATOR
from askagain.measuring.experiment import Experiment
from askagain.measuring.pace import Pace
from askagain.measuring.planning import with_first_step
from askagain.measuring.preflight import Preflight
from askagain.measuring.resources import allow_connections
from askagain.option_names import either, option
from askagain.schema.run import Run


@dataclass(frozen=True)
class Contact:
    client: Client
    listing: Listing
    pace: Pace


async def connect(client: Client, draft: Run, pace: Pace, second_to: Run | None = None) -> Contact:
    """Note the model and the engine on the draft. A second endpoint prefers the first's model."""
    allow_connections(max(arm.k or 1 for arm in draft.arms))
    listing = await list_models(client)
    while listing.failure and listing.failure.retry_after is not None:
        if not pace.pause(listing.failure.retry_after):
            raise unusable(listing.failure, client)
        await pace.wait_for_turn()
        listing = await list_models(client)
    if second_to:
        suggested, its_option = {str(second_to.model)}, either("--compare-model", "`model`")
    else:
        suggested = {str(p.body["model"]) for p in draft.prompts if p.body.get("model")}
        its_option = option("model")
    draft.model = choose_model(listing, client.endpoint.model, suggested, its_option)
    draft.server = await identify(client, listing, draft.model)
    return Contact(client, listing, pace)


async def preflighted(experiment: Experiment, draft: Run, contact: Contact) -> Run:
    """The run with the first step that suits this server, and its exact requests."""
    preflight = Preflight(contact.client, draft, contact.listing, contact.pace)
    arm = draft.arms[0]
    prompt = draft.prompts_of(arm)[0]
    await preflight.learn(arm, prompt)
    draft.simulated = draft.server.engine == SIMULATOR
    if "cache_switch" in experiment.needs:
        await preflight.find_cache_switch(arm, prompt)
    if "sampling" in experiment.needs:
        await preflight.try_sampling(arm, prompt)
    run = with_first_step(experiment, draft)
    await preflight.prepare(run, run.arms)
    return run
