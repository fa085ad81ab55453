"""Answers that fall into a few steady groups, which come from several backends."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

from askagain.diagnosis.findings.evidence import Evidence, Result, is_answer
from askagain.difference.alignment import generated_text
from askagain.difference.divergence import LOOP
from askagain.difference.size import size_of
from askagain.difference.vectors import has_a_zero_vector
from askagain.schema.formatting import listed
from askagain.schema.sizes import Size

BACKENDS = "backends"
REPEATS = 12

_MAX_GROUPS, _MAX_ODD = 4, 2
_PROMPTS_BY_TEXT = 3

Group = list[Result]


@dataclass(frozen=True)
class Replicas:
    groups: list[Group]
    """Of one prompt's answers. The largest is first."""
    across: Result
    """One of the second group, set against the first."""
    size: Size | None
    signs: list[str]
    """Clauses. Without one, two steady answers could be a near tie's."""


def replicas_in(evidence: Evidence) -> Replicas | None:
    """By the latest check, since sampling may have been turned off before it."""
    asked = [r for r in evidence.results if r.probe and r.probe.factor == BACKENDS]
    by_prompt: dict[str, Group] = {}
    for result in (r for r in asked if r.probe == asked[-1].probe):
        by_prompt.setdefault(result.source, []).append(result)
    first, *others = by_prompt.values() or [[]]
    if not (groups := groups_in(first)):
        return None
    pairs = [(group[-1], groups[0][-1]) for group in groups[1:]]
    pairs += [pair for each in others for pair in _unlike(each)]
    across = [evidence.compared(ours, theirs.response) for ours, theirs in pairs]
    vectors = (vector for result in asked for vector in result.response.vectors)
    if any(result.distance >= LOOP for result in across) or has_a_zero_vector(vectors):
        return None
    size = size_of(r.difference.series for r in across if r.difference and r.difference.series)
    signs = [*_by_distance(across, size), *_by_origin(first, groups)]
    if unsteady := evidence.run.server.unsteady:
        signs.append(f"the server gives its {listed(unsteady)} otherwise when asked again")
    return Replicas(groups, across[0], size, signs) if signs else None


def groups_in(results: Sequence[Result]) -> list[Group]:
    """Empty unless nearly all are in a few groups. Each backend's first answer may be cold."""
    answered = [result for result in results if is_answer(result.response)]
    keys: list[Callable[[Result], Hashable]] = [
        _exactly,
        lambda each: generated_text(each.response),
    ]
    for key in keys:
        alike: dict[Hashable, Group] = {}
        for result in answered:
            alike.setdefault(key(result), []).append(result)
        groups = sorted((each for each in alike.values() if each[1:]), key=len, reverse=True)
        is_exact = all(len(set(map(_exactly, each))) <= 2 for each in groups)
        is_all = sum(map(len, groups)) >= REPEATS - _MAX_ODD
        if 1 < len(groups) <= _MAX_GROUPS and is_exact and is_all:
            return groups
    return []


def _exactly(result: Result) -> Hashable:
    tokens = result.response.tokens
    return generated_text(result.response), tokens and tokens.digest()


def _unlike(results: Group) -> list[tuple[Result, Result]]:
    kinds = list({_exactly(r): r for r in results if is_answer(r.response)}.values())
    return [(each, kinds[0]) for each in kinds[1:]]


def _by_distance(across: Sequence[Result], size: Size | None) -> Iterator[str]:
    differences = [(result.source, result.difference) for result in across if result.difference]
    far = {source for source, each in differences if each.outsized}
    is_plain = (
        far and len(far) == len(dict(differences)) and all(e.outsized for _, e in differences)
    )
    if size and (size.kind == "corruption" or (is_plain and size.gap > 4 * size.floor)):
        yield "they are further apart than rounding takes them"
    elif size is None:
        at_once = {source for source, each in differences if each.fork == 0}
        if len(at_once) >= _PROMPTS_BY_TEXT:
            yield f"they part at the first word on {len(at_once)} prompts"


def _by_origin(results: Sequence[Result], groups: Sequence[Group]) -> Iterator[str]:
    number = {id(result): at for at, group in enumerate(groups) for result in group}
    grouped = [(number[id(r)], r.response) for r in results if id(r) in number]
    for name in grouped[0][1].headers:
        pairs = {(response.headers.get(name), at) for at, response in grouped}
        if len(pairs) == len(dict(pairs)) <= _MAX_GROUPS and None not in dict(pairs):
            yield f"the header {name} goes with them"
    lengths = {(response.prompt_tokens, at) for at, response in grouped}
    if len(lengths) == len(dict(lengths)) == len(groups):
        yield "they count the prompt's tokens otherwise"
    turns = [number.get(id(result)) for result in results]
    for period in range(2, _MAX_GROUPS + 1):
        if turns[period:] == turns[:-period] and None not in turns:
            yield "they come by turns"
            break
