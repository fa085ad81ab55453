"""Each engine's best way first, and then the one that any server may have."""

from collections.abc import Awaitable, Callable

from askagain.difference.alignment import said_by, skeleton
from askagain.difference.places import places_reread
from askagain.difference.requests import sets_a_penalty
from askagain.engines.catalogue import Engine, engine_named
from askagain.engines.request_fields import CONSTRAINTS
from askagain.runner.rereading import by_ids, by_text
from askagain.runner.rereading.session import CannotReadError, RereadingSession, Top
from askagain.schema.readings import Reading, Way
from askagain.secrecy.placeholders import OPENING

_WAYS: dict[Way, Callable[[RereadingSession], Awaitable[None]]] = {
    "prompt_logprobs": by_ids.prompt_logprobs,
    "token_steps": by_ids.token_steps,
    "raw_steps": by_text.raw_steps,
    "text_steps": by_text.text_steps,
}


async def read(session: RereadingSession) -> Reading:
    """Raises StopError."""
    engine = engine_named(session.run.server.engine)
    if why_not := _why_not(session, engine):
        return session.reading(None, why_not)
    ways: list[Way] = [*session.engine.rereads_by, "text_steps"]
    for way in ways:
        try:
            await _WAYS[way](session)
            return _proven(session, session.reading(way))
        except CannotReadError as error:
            why_not = str(error)
            session.clear()
    return session.reading(None, why_not)


def _why_not(session: RereadingSession, engine: Engine | None) -> str:
    # The alternatives at each step would spell it out.
    if OPENING in said_by(session.answer):
        return "part of it is hidden as a secret"
    is_shaped = sets_a_penalty(session.sent) or not CONSTRAINTS.isdisjoint(session.sent)
    if is_shaped and session.answer.tokens and (engine is None or engine.tempers_logprobs):
        return "its logprobs may be from after its penalty or format"
    return ""


def _have_nothing_in_common(ours: Top, theirs: Top) -> bool:
    """Tell whether neither list has the other's first token, as after two different prompts."""
    a, b = ([skeleton(token) for token, _ in top] for top in (ours, theirs))
    return a[0] not in b and b[0] not in a


def _proven(session: RereadingSession, reading: Reading) -> Reading:
    if not any(reading.tokens.top):
        raise CannotReadError("the server gave no logprobs")
    ours, theirs = reading.tokens.top[0], session.first_top_of_the_request
    if ours and theirs and reading.positions[0] == 0 and _have_nothing_in_common(ours, theirs):
        raise CannotReadError("the prompt could not be given again token for token")
    # The first token comes from the prompt alone, whatever generating does after it.
    first = [each for each in places_reread(session.answer, reading) if each.position == 0]
    is_calm = session.is_own and session.run.arm(session.wanted.arm).role == "reference"
    if is_calm and first and not first[0].shared:
        raise CannotReadError("the server spells its tokens otherwise when it reads")
    return reading
