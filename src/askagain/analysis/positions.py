"""Where responses part: in tokens if every token is known, and in characters otherwise."""

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from pydantic_core import to_json

from askagain.analysis.arm_results import ArmResults
from askagain.schema.base import Level
from askagain.schema.rates import Curve, Unit
from askagain.schema.response import Response
from askagain.schema.sequences import shared_length
from askagain.stats.pairs import pair_rate

POSITIONS = (16, 64, 256, 512, 1024)

Spelling = Callable[[Response], Sequence[Any]]


def has_all_tokens(response: Response) -> bool:
    """llama.cpp leaves out a token that ends inside a character, and its end-of-text token."""
    tokens = response.tokens
    known = max(len(tokens.ids), len(tokens.text)) if tokens else 0
    if response.completion_tokens:
        return known >= response.completion_tokens - (not response.capped) and bool(
            known or response.empty
        )
    return "".join(tokens.text if tokens else ()) == response.reasoning + response.text


def token_spelling(responses: Sequence[Response]) -> Spelling:
    """Ids where all have them, since pieces of characters print alike."""
    if all(r.tokens and len(r.tokens.ids) >= max(1, len(r.tokens.text)) for r in responses):
        return lambda response: response.tokens.ids if response.tokens else []
    return _token_texts


def _token_texts(response: Response) -> list[str]:
    return response.tokens.text if response.tokens else []


def entries(response: Response, most: int) -> Sequence[Any]:
    """The first tokens, each with all that was recorded about it."""
    tokens = response.tokens
    return (
        list(zip(tokens.text, tokens.logprob, tokens.first_top(most), strict=False))
        if tokens
        else []
    )


def shared_entries(responses: Sequence[Response]) -> int:
    """How many all begin with. They are unpacked one response at a time, being large."""
    first, *others = responses
    shared = entries(first, len(first.tokens.text) if first.tokens else 0)
    for response in others:
        shared = shared[: shared_length([shared, entries(response, len(shared))])]
    return len(shared)


def variants_of(results: ArmResults, level: Level, prompt_id: str) -> list[list[Response]]:
    """The prompt's responses by variant, commonest first."""
    groups: dict[Hashable, list[Response]] = {}
    key = results.key(level)
    for response in results.by_prompt[prompt_id]:
        groups.setdefault(key(response), []).append(response)
    groups.pop(None, None)
    return sorted(groups.values(), key=len, reverse=True)


def divergence_curve(results: ArmResults, level: Level) -> Curve | None:
    """It ends where the longest response does."""
    if level == "outcome" or results.run.redacted:
        return None
    by_prompt = results.counts(level)
    differing = [variants_of(results, level, p) for p, c in by_prompt.items() if len(c) > 1]
    unit, spell = _measure(results, level, differing)

    def openings(response: Response) -> list[Hashable]:
        """A digest of the response up to each position."""
        if level == "logprobs" and response.tokens:
            return [response.tokens.digest(position) for position in positions]
        spelled = spell(response)
        return [hashlib.sha256(to_json(spelled[:position])).digest() for position in positions]

    longest = min(max(len(spell(response)) for response in results.scorable), POSITIONS[-1])
    if not longest:
        return None
    positions = [*(position for position in POSITIONS if position < longest), longest]
    shares: list[list[float]] = [[] for _ in positions]
    for variants in differing:
        prefixes: list[Counter[Hashable]] = [Counter() for _ in positions]
        for group in variants:
            for opening, counts in zip(openings(group[0]), prefixes, strict=True):
                counts[opening] += len(group)
        for share, counts in zip(shares, prefixes, strict=True):
            share.append(pair_rate(counts.values()))
    points = [
        (p, math.fsum(share) / len(by_prompt)) for p, share in zip(positions, shares, strict=True)
    ]
    return Curve(unit=unit, points=points)


def _measure(
    results: ArmResults, level: Level, differing: list[list[list[Response]]]
) -> tuple[Unit, Spelling]:
    is_complete = all(map(has_all_tokens, results.scorable))
    if level == "logprobs":
        return ("tokens" if is_complete else "logprob entries"), _token_texts
    # A reasoning model's tokens begin with its reasoning, so they do not locate the visible text.
    if is_complete and (level == "reasoning" or "reasoning" not in results.levels):
        spell = token_spelling(results.scorable)
        if all(
            len({tuple(spell(g[0])) for g in variants}) == len(variants) for variants in differing
        ):
            return "tokens", spell
    return "characters", (lambda r: r.reasoning) if level == "reasoning" else (lambda r: r.text)
