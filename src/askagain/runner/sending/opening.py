"""A diagnosis's first requests, sent before any trial request can change the server's state."""

from askagain.endpoint.client import Client
from askagain.runner.cost import Spending, charge, most_tokens
from askagain.runner.order import Repeat
from askagain.runner.recorder import count_from
from askagain.runner.requests import with_fresh_salt
from askagain.runner.sending.pace import Pace
from askagain.runner.sending.sender import send_when_let
from askagain.runner.volley_bodies import Bodies
from askagain.schema.run import Run


async def send_opening(run: Run, volleys: int, client: Client, pace: Pace, limit: Spending) -> None:
    """Each of these volleys is one request. One that fails is left for after the preflight."""
    prompts, spending = {prompt.id: prompt for prompt in run.prompts}, Spending(limit.max_tokens, 0)
    zero = None
    for turn, volley in enumerate(run.steps[0].volleys[:volleys]):
        bodies = Bodies.of(run, run.arm(volley.arm))
        (body,) = bodies.all_measured([prompts[prompt_id] for prompt_id, _ in volley.requests])
        if not spending.affords(tokens := most_tokens(bodies.dialect, body)):
            return
        response = await send_when_let(client, pace, with_fresh_salt(body))
        if response.error:
            return
        spending.spent += charge(response, tokens)
        zero = zero or response.start or 0
        response.arm, response.turn = volley.arm, turn
        count_from(response, zero)
        run.responses += bodies.results_in(response, [Repeat(*each) for each in volley.requests])
