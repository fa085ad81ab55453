"""What the responses of a run show of the server's own rounding, path by path.

A path is another way to compute the same answer: under load, from a warm cache, on a rereading, or
simply once more. Each sets some responses against the idle server's answer to the same request.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice

from askagain.analysis.arm_results import are_comparable
from askagain.difference.gaps import Series, typical_gap
from askagain.difference.judge import tempering_of
from askagain.difference.positions import positions_between, positions_reread
from askagain.difference.vectors import series_between
from askagain.schema.base import Json, canonical
from askagain.schema.plan import SEED_FIELDS, Arm
from askagain.schema.response import Response
from askagain.schema.run import Run
from askagain.schema.sizes import CACHE, GENERATION, LOAD, REPEAT

Paths = dict[str, list[Series]]
"""The gaps that were seen on each path, by the path's name."""

_ROLES = ("main", "control", "condition", "reference", "warm", "load")
_SAMPLING = ("temperature", "top_p", "top_k", "min_p", *SEED_FIELDS)
# Unpacking logprobs is slow, and these already give a narrow interval.
_MAX_PROMPTS, _MAX_OF_AN_ARM = 48, 3


def sampling_of(arm: Arm) -> Json:
    """Return the arm's sampling parameters. Only arms with the same ones ask the same thing."""
    return {name: value for name, value in arm.parameters().items() if name in _SAMPLING}


def paths_in(run: Run, like: Arm, without: Collection[str] = ()) -> Paths:
    """Gather the gaps on each path, from the arms that ask what the arm `like` does."""
    # The conditions of an import may be other models.
    alike = [like] if run.kind == "import" else [arm for arm in run.arms if arm.role in _ROLES]
    wanted = canonical(sampling_of(like))
    arms = {arm.name: arm for arm in alike if canonical(sampling_of(arm)) == wanted}
    by_prompt: dict[str, list[Response]] = {}
    for response in () if run.redacted else run.responses:
        if response.arm in arms and not response.error and (response.tokens or response.vectors):
            by_prompt.setdefault(response.prompt_id, []).append(response)
    paths: Paths = {}
    for responses in islice(by_prompt.values(), _MAX_PROMPTS):
        for name, response, reference in _pairs(responses, arms):
            if name not in without and are_comparable(response, reference):
                paths.setdefault(name, []).append(series_of(run, response, reference))
    if rereadings := list(_rereadings(run, arms)):
        paths[GENERATION] = rereadings
    return paths


def series_of(run: Run, response: Response, reference: Response) -> Series:
    """Return the gaps between a response of this run and another answer to the same request."""
    if vectors := series_between(response, reference):
        return vectors
    if response.tokens == reference.tokens:
        return Series(response.prompt_id, ((0, 0.0),))
    group = run.arm(response.arm).group_of(response.prompt_id)
    tempering = tempering_of(run, group.flat() if group else {})
    return Series.of(response.prompt_id, positions_between(response, reference, tempering))


def merged(all_paths: Iterable[Paths]) -> Paths:
    """Join what several runs of one server showed."""
    joined: Paths = {}
    for paths in all_paths:
        for name, series in paths.items():
            joined.setdefault(name, []).extend(series)
    return joined


def own_gap(paths: Paths) -> float | None:
    """Return the typical gap over all paths: 0 if none moved, and None if none was tried."""
    series = [response for path in paths.values() for response in path if response.gaps]
    return typical_gap(series)[0] if series else None


def spread(responses: Sequence[Response]) -> Sequence[Response]:
    """Pick a few responses, evenly spaced across the run."""
    return responses[:: -(-len(responses) // _MAX_OF_AN_ARM) or 1]


def _pairs(
    responses: Sequence[Response], arms: dict[str, Arm]
) -> Iterator[tuple[str, Response, Response]]:
    """Pair a few of one prompt's responses with its last idle one, and name each pair's path."""

    def is_busy(response: Response) -> bool:
        return (arms[response.arm].k or 1) > 1

    idle = [r for r in responses if not is_busy(r) and arms[r.arm].role != "warm"]
    reference = (idle or responses)[-1]
    for name, arm in arms.items():
        for response in spread([r for r in responses if r.arm == name and r is not reference]):
            is_other_cache = (response.cached_tokens or 0) != (reference.cached_tokens or 0)
            if is_busy(response) or is_busy(reference):
                yield LOAD, response, reference
            else:
                yield CACHE if arm.role == "warm" or is_other_cache else REPEAT, response, reference


def _rereadings(run: Run, arms: dict[str, Arm]) -> Iterator[Series]:
    """Yield the gaps between each answer that the server read again and that reading."""
    readings = {reading.key: reading for reading in run.readings if reading.way}
    for response in run.responses if readings else ():
        arm = arms.get(response.arm)
        if arm and (arm.k or 1) == 1 and (reading := readings.get(response.key)):
            group = arm.group_of(response.prompt_id)
            tempering = tempering_of(run, group.flat() if group else {})
            positions = positions_reread(response, reading, tempering)
            # The first token is read just as it was generated.
            later = [position for position in positions if position.position]
            yield Series.reread(response.prompt_id, later, reading.way)
