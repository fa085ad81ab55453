"""The first contact with a server: what it serves, and what it accepts."""

import asyncio
from dataclasses import dataclass, field

from askagain.endpoint.client import Client
from askagain.endpoint.discovery import Listing, choose_model, identify, list_models, unusable
from askagain.engines.catalogue import SIMULATOR
from askagain.measuring.cost import Spending, most_tokens
from askagain.measuring.experiment import Experiment
from askagain.measuring.pace import Pace
from askagain.measuring.planning import with_first_step
from askagain.measuring.preflight import Preflight
from askagain.measuring.recorder import count_from
from askagain.measuring.requests import with_fresh_salt
from askagain.measuring.resources import allow_connections
from askagain.option_names import either, option
from askagain.schema.run import Run
from askagain.volleys.bodies import Bodies


@dataclass(frozen=True)
class Contact:
    client: Client
    listing: Listing
    pace: Pace
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Held for a step of volleys. Runs that share it take turns."""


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
        suggested = {draft.model} if draft.model else suggested
        its_option = option("model")
    draft.model = choose_model(listing, client.endpoint.model, suggested, its_option)
    draft.server = await identify(client, listing, draft.model)
    return Contact(client, listing, pace)


async def preflighted(experiment: Experiment, draft: Run, contact: Contact) -> Run:
    """The run with the first step that suits this server, and its exact requests."""
    preflight = Preflight(contact.client, draft, contact.listing, contact.pace)
    opening = await _opening(experiment, draft, preflight) if draft.is_search else None
    trials = experiment.trial_arms(draft)
    arm = (trials or draft.arms)[0]
    prompt = draft.prompts_of(arm)[0]
    await preflight.learn(arm, prompt)
    draft.simulated = draft.server.engine == SIMULATOR
    if "cache_switch" in experiment.needs:
        await preflight.find_cache_switch(arm, prompt)
    if "sampling" in experiment.needs:
        await preflight.try_sampling(arm, prompt)
    if trials:
        await preflight.prepare(draft, trials)
    if opening:
        run, run.server = opening, draft.server
        run.preflight, run.simulated = draft.preflight, draft.simulated
        return run
    run = with_first_step(experiment, draft)
    if not trials:
        await preflight.prepare(run, run.arms)
    return run


async def _opening(experiment: Experiment, draft: Run, preflight: Preflight) -> Run | None:
    """The run with its first request answered, before any trial can change the server's state.

    None if that request fails. The preflight then finds out why, and it is sent again.
    """
    run = with_first_step(experiment, draft)
    volley = run.steps[0].volleys[0]
    prompt_id, repeat = volley.requests[0]
    bodies = Bodies.of(run, run.arm(volley.arm))
    body = bodies.measured(next(prompt for prompt in run.prompts if prompt.id == prompt_id))
    spending = Spending(experiment.settings.get("max_total_tokens"), 0)
    if not spending.affords(most_tokens(bodies.dialect, body)):
        return None
    response = await preflight.send_when_let(with_fresh_salt(body))
    if response.error:
        return None
    response.arm, response.prompt_id, response.repeat = volley.arm, prompt_id, repeat
    count_from(response, response.start or 0)
    run.responses = [response]
    return run
