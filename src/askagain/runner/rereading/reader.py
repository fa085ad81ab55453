"""Each engine's best way first, and then the one that any server may have."""

from collections.abc import Awaitable, Callable

from askagain.difference.alignment import said_by
from askagain.difference.places import places_reread
from askagain.difference.requests import sets_a_penalty
from askagain.engines.catalogue import Engine, engine_named
from askagain.engines.request_fields import CONSTRAINTS
from askagain.runner.rereading import by_ids, by_text
from askagain.runner.rereading.desk import CannotReadError, Desk
from askagain.schema.readings import Reading, Way
from askagain.secrecy.placeholders import OPENING

_WAYS: dict[Way, Callable[[Desk], Awaitable[None]]] = {
    "prompt_logprobs": by_ids.prompt_logprobs,
    "token_steps": by_ids.token_steps,
    "raw_steps": by_text.raw_steps,
    "text_steps": by_text.text_steps,
}


async def read(desk: Desk) -> Reading:
    """Raises StopError."""
    engine = engine_named(desk.run.server.engine)
    if why_not := _why_not(desk, engine):
        return desk.reading(None, why_not)
    ways: list[Way] = [engine.rereads_by] if engine and engine.rereads_by else []
    for way in [*ways, "text_steps"]:
        try:
            await _WAYS[way](desk)
            return _proven(desk, desk.reading(way))
        except CannotReadError as error:
            why_not = str(error)
            desk.clear()
    return desk.reading(None, why_not)


def _why_not(desk: Desk, engine: Engine | None) -> str:
    # The alternatives at each step would spell it out.
    if OPENING in said_by(desk.answer):
        return "part of it is hidden as a secret"
    is_shaped = sets_a_penalty(desk.sent) or not CONSTRAINTS.isdisjoint(desk.sent)
    if is_shaped and desk.answer.tokens and (engine is None or engine.tempers_logprobs):
        return "its logprobs may be from after its penalty or format"
    return ""


def _proven(desk: Desk, reading: Reading) -> Reading:
    if not any(reading.tokens.top):
        raise CannotReadError("the server gave no logprobs")
    # The first token comes from the prompt alone, whatever generating does after it.
    first = [each for each in places_reread(desk.answer, reading) if each.position == 0]
    is_calm = desk.is_own and desk.run.arm(desk.wanted.arm).role == "reference"
    if is_calm and first and not first[0].shared:
        raise CannotReadError("the server spells its tokens otherwise when it reads")
    return reading
