"""The wording of a router's providers: who answered, who is apart, and how to leave that out."""

import json
import shlex
from collections.abc import Iterator

from askagain.render.summary import MINOR, Check, Step
from askagain.schema.formatting import listed, percent
from askagain.schema.rates import ProviderDistance, Providers

_MAX_NAMED = 8


def checks(providers: Providers | None) -> Iterator[Check]:
    """Yield the line that names each provider, and says whether one is apart."""
    if providers:
        yield Check("✗" if providers.odd else MINOR, "Providers", sentences(providers))


def verdict(providers: Providers, odd: ProviderDistance) -> str:
    """Name the provider that is apart."""
    return f"One of {len(providers.each)} providers, {odd.name}, is apart from the rest."


def sentences(providers: Providers) -> str:
    """Name each provider with its responses, and say how far any is from the rest."""
    names = listed([f"{each.name} ({each.responses:,})" for each in providers.each], _MAX_NAMED)
    if providers.odd:
        return f"{names} answered. {how_far(providers.odd)}"
    if not any(each.prompts for each in providers.each):
        return (
            f"{names} answered, but never the same prompt. “askagain diagnose” asks each of them."
        )
    if len(providers.each) < 3:
        differs = percent(providers.each[0].differs or 0)
        return (
            f"{names} answered, and differ {differs} of the time. Of two, neither is the odd one."
        )
    return f"{names} answered. None was shown to be apart from the rest."


def how_far(odd: ProviderDistance) -> str:
    """Say how far a provider is from the others, beside how far they are from each other."""
    if odd.gap and odd.others_gap:
        return (
            f"{odd.name}'s logprobs are {odd.gap / odd.others_gap:.1f} times as far from the"
            f" others' as theirs are from each other ({odd.gap:.2f} nats, against"
            f" {odd.others_gap:.2f})."
        )
    differs, others = (percent(share or 0) for share in (odd.differs, odd.others_differ))
    if differs == others:
        return f"{odd.name}'s answers diverge from the others' far sooner than theirs do."
    return (
        f"{odd.name} answers otherwise than the others {differs} of the time, and they differ among"
        f" themselves {others} of the time."
    )


def exclusion(name: str) -> str:
    """Return the request field that makes OpenRouter leave this provider out."""
    return json.dumps({"provider": {"ignore": [name]}}, ensure_ascii=False)


def exclusion_step(name: str) -> Step:
    """Return the step that leaves a provider out, as an option that holds the request's field."""
    return Step("To leave it out", words=[f"--extra-body {shlex.quote(exclusion(name))}"])
