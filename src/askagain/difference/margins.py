"""How close the choice was at the token where two answers part."""

from dataclasses import dataclass

from askagain import limits
from askagain.schema.readings import UNLISTED
from askagain.schema.tokens import Tokens

# Forks on real engines sat within 0.21 nats, and one step of a bfloat16 logit can be 0.25.
NEAR_TIE_NATS = 0.5


@dataclass(frozen=True)
class Choice:
    """In nats. A rival that is not listed counts as level with the last token that is."""

    margin: float
    """The larger of the two leads, each of an answer's own token over the other's."""
    swing: float
    """How far the one token moved against the other."""
    is_listed: bool
    """At least one answer lists the other's token."""
    is_far_out: bool
    """Full lists show that a token is nowhere near the other's choice."""
    is_off_top: bool
    """One of the two took a token that it ranked well below another."""


def choice_at(a: Tokens, b: Tokens, at: int) -> Choice | None:
    """None where the logprobs do not describe it."""
    sides = [
        (tokens.text[at], tokens.logprob[at], {t: v for t, v in tokens.top_at(at) if v > UNLISTED})
        for tokens in (a, b)
        if at < len(tokens.text)
    ]
    if not sides or any(len(top) < 2 for _, _, top in sides):
        return None
    is_off_top = any(max(top.values()) - own > NEAR_TIE_NATS for _, own, top in sides)
    if len(sides) == 1:
        # Most servers do not describe the token that ends an answer. At best it was the runner-up.
        ((token, own, top),) = sides
        lead = own - max(value for other, value in top.items() if other != token)
        return Choice(abs(lead), 0, is_listed=True, is_far_out=False, is_off_top=is_off_top)
    leads, unlisted_leads = [], []
    for (_, own, top), (rival, _, _) in (sides, sides[::-1]):
        leads.append(own - top.get(rival, min(top.values())))
        if rival not in top:
            unlisted_leads.append(leads[-1])
    is_listed = len(unlisted_leads) < 2
    is_full = all(len(top) >= limits.ALTERNATIVES for _, _, top in sides)
    return Choice(
        margin=max(map(abs, leads)),
        swing=abs(sum(leads)),
        is_listed=is_listed,
        is_far_out=is_full and (not is_listed or max(unlisted_leads, default=0) > NEAR_TIE_NATS),
        is_off_top=is_off_top,
    )
