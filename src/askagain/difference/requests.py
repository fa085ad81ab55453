"""What a request's parameters, and the server's own, allow its answers to do."""

from itertools import islice

from askagain.difference.places import Tempering
from askagain.engines.catalogue import engine_named
from askagain.engines.request_fields import PENALTIES
from askagain.schema.base import Json
from askagain.schema.response import Response
from askagain.schema.run import Run

_ANSWERS_SEARCHED, _TOKENS_SEARCHED = 12, 64


def samples(parameters: Json) -> bool:
    temperature = parameters.get("temperature")
    return isinstance(temperature, int | float) and temperature > 0


def tempering_of(run: Run, parameters: Json) -> Tempering:
    engine = engine_named(run.server.engine)
    # Below this, such engines decode greedily and leave the logits as they are.
    if not samples(parameters) or parameters["temperature"] < 0.001:
        return Tempering()
    return Tempering(parameters["temperature"], bool(engine and engine.tempers_logprobs))


def sets_a_penalty(parameters: Json) -> bool:
    return any(parameters.get(name) not in (None, off) for name, off in PENALTIES.items())


def server_penalises(run: Run) -> bool:
    """By what it says of itself, or because greedy answers, alone, pass over a repeated token."""
    server, engine = run.server, engine_named(run.server.engine)
    if server.repeat_penalty not in (None, 1) or (engine and engine.penalises(server.version)):
        return True
    greedy = {arm.name for arm in run.arms if arm.k == 1 and _is_greedy(arm.parameters())}
    alone = (each for each in run.responses if each.arm in greedy and each.tokens)
    return any(map(_passes_over_a_repeat, islice(alone, _ANSWERS_SEARCHED if greedy else 0)))


def _is_greedy(parameters: Json) -> bool:
    return parameters.get("temperature") == 0


def _passes_over_a_repeat(response: Response) -> bool:
    assert response.tokens
    tokens = response.tokens
    return any(
        top and top[0][1] > tokens.logprob[at] and top[0][0] in tokens.text[:at]
        for at, top in enumerate(tokens.first_top(_TOKENS_SEARCHED))
    )
