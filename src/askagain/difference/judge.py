"""Classifying a difference as rounding, corruption, a leak or sampling, for every command.

Each kind is a claim, and needs evidence. One pair of answers can show a leak, a collapse or an
impossible choice of token. Only the size, which is how far logprobs move over many token positions,
can show rounding. This file also works out what a request or server allows its answers to do
without any fault, such as by sampling or a penalty.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

from askagain.difference.divergence import NEGLIGIBLE_IN_A_PAIR, AnswerDifference
from askagain.difference.floor import LOGITS_A_PROBABILITY, Limits
from askagain.difference.gaps import LOG_SHIFT, STRETCH_TOKENS
from askagain.difference.positions import NEGLIGIBLE, NOTHING_IN_COMMON, UNLIKELY, Tempering
from askagain.difference.ranks import Lag
from askagain.difference.repetition import repetition_patterns
from askagain.engines.catalogue import engine_named
from askagain.engines.request_fields import PENALTIES
from askagain.limits import TOP_LOGPROBS
from askagain.schema.base import Json
from askagain.schema.findings import DifferenceKind, Layer
from askagain.schema.response import Response
from askagain.schema.run import Run
from askagain.schema.sizes import Size, SizeKind

_MISSES_IN_ONE_ANSWER, _MISSES_IN_ALL_ANSWERS, _SHARE_OF_MISSES = 2, 3, 0.01
# These bound the search for signs of a repetition penalty.
_ANSWERS_SEARCHED, _TOKENS_SEARCHED = 12, 64


@dataclass(frozen=True)
class Allowances:
    """What this server, model and request do without any fault."""

    loops: bool = False
    """Whether the model repeats itself even when nothing disturbs it."""
    samples: bool = False
    has_penalty: bool = False
    has_a_seed: bool = False
    """Whether the request has a seed that makes its answer repeat when it is sent alone."""


def verdict(pairs: Iterable[DifferenceKind], size: Size | None) -> DifferenceKind | None:
    """Classify a condition, from the kinds that `judge` gave to its pairs and from its size."""
    seen = overall(pairs)
    if seen in ("leak", "corruption") or size is None:
        return "unknown" if seen == "rounding" else seen
    if size.kind == "corruption" or seen in (None, "rounding"):
        return size.kind
    return seen


def judge(difference: AnswerDifference, allowed: Allowances) -> DifferenceKind:
    """Classify the difference between one pair of answers.

    "Rounding" here means only that nothing in the pair speaks against rounding.
    """
    if difference.leaked:
        return "leak"
    is_natural = allowed.loops or (allowed.samples and difference.repetition == "loop")
    if difference.is_degenerate and not is_natural:
        return "corruption"
    if difference.is_of_vectors:
        # Their size decides.
        return "rounding"
    is_redrawn = allowed.samples and allowed.has_a_seed and difference.has_the_same_odds
    if difference.is_reparsed or is_redrawn:
        return "corruption"
    limits = difference.floor.limits()
    is_small = 0 < difference.gap <= limits.max_token
    if not difference.in_text:
        return "rounding" if is_small else "unknown"
    if allowed.samples:
        return "rounding" if is_small else "sampling"
    choice = difference.choice
    if choice is None:
        return "unknown"
    is_far_out = choice.unlisted_margin > limits.possible_tie
    # Logprobs are from before a penalty, so after one only their change says anything.
    is_penalised = allowed.has_penalty and (choice.is_off_top or is_far_out)
    margin = 0 if is_penalised else choice.margin
    is_wide = margin > limits.wide_margin or choice.swing > limits.wide_swing
    if is_wide or (is_far_out and not is_penalised):
        return "corruption"
    return "rounding" if margin <= limits.near_tie and choice.is_listed else "unknown"


def judge_ranks(lags: Sequence[Lag], limits: Limits, *, is_excused: bool) -> SizeKind:
    """Judge an answer by how each of its tokens ranks when the server reads it again.

    With `is_excused`, sampling, a penalty or a format may have passed over the first choice.
    """
    if all(lag.is_certain and lag.nats <= limits.near_tie for lag in lags):
        return "rounding"
    misses = [lag.nats for lag in lags if lag.is_over(limits.possible_tie)]
    too_many = max(_MISSES_IN_ONE_ANSWER, _SHARE_OF_MISSES * len(lags))
    is_plain = len(misses) >= too_many or max(misses, default=0) > limits.wide_margin
    return "corruption" if is_plain and not is_excused else "unknown"


def are_too_many_misses(misses: int, tokens: int) -> bool:
    """Tell whether answers together miss the first choice too often, though none does alone."""
    return misses >= max(_MISSES_IN_ALL_ANSWERS, _SHARE_OF_MISSES * tokens)


def judge_rereading(by_ranks: SizeKind, size: Size) -> SizeKind:
    """Judge an answer that has logprobs, by their gap from its rereading and by its ranks."""
    if size.kind == "corruption" or (size.kind, by_ranks) == ("unknown", "corruption"):
        return "corruption"
    if size.kind == "rounding":
        # Equal logprobs with other choices point to the sampler's settings.
        return "unknown" if by_ranks == "corruption" else "rounding"
    # An answer may be too short for an interval, and have nothing that speaks against it.
    is_plain = by_ranks == "rounding" and size.stretch is None and size.gap <= size.resolution
    return "rounding" if is_plain else "unknown"


def limits_for_a_script() -> Json:
    """Return every threshold that repro.py needs to measure a divergence as askagain does."""
    return {
        "stretch_tokens": STRETCH_TOKENS,
        "log_shift": LOG_SHIFT,
        "logits_a_probability": LOGITS_A_PROBABILITY,
        "unlikely": UNLIKELY,
        "negligible": NEGLIGIBLE,
        "negligible_in_a_pair": NEGLIGIBLE_IN_A_PAIR,
        "nothing_in_common": NOTHING_IN_COMMON,
        "alternatives": TOP_LOGPROBS,
        "repetition": repetition_patterns(),
    }


def scale_for_a_script(difference: AnswerDifference) -> Json:
    """Return the limits that depend on the server, by which repro.py judges one like this."""
    series = difference.series
    limits = difference.floor.limits(series)
    scale = {"near_tie": difference.floor.limits().possible_tie}
    if difference.max_stretch is not None:
        return scale | {"stretch": difference.max_stretch, "token": None}
    if series and series.unit != "nats":
        return scale | {"stretch": limits.min_proof(series), "token": None}
    return scale | {"stretch": limits.max_stretch, "token": limits.max_token}


def layer_of(difference: AnswerDifference) -> Layer | None:
    """Return where a difference arose: the parser, the sampler or the model. None is unknown."""
    if difference.is_reparsed:
        return "parser"
    if difference.is_degenerate and not difference.leaked:
        # No draw from sound odds gives a collapse, so the model's own values went wrong.
        return "model"
    if difference.is_sampled and difference.has_the_same_odds:
        return "sampler"
    has_moved = difference.gap or (difference.series and difference.series.moved)
    return "model" if has_moved else None


def overall(kinds: Iterable[DifferenceKind]) -> DifferenceKind | None:
    """Return the one kind that sums up these kinds, or None if there are none.

    One leak or corruption is enough to decide. Among the other kinds, the most common wins.
    """
    counts = Counter(kinds)
    severe: tuple[DifferenceKind, ...] = ("leak", "corruption")
    return next(
        (kind for kind in severe if counts[kind]), max(counts, key=counts.__getitem__, default=None)
    )


def samples(parameters: Json) -> bool:
    """Tell whether these request parameters set a temperature above 0."""
    temperature = parameters.get("temperature")
    return isinstance(temperature, int | float) and temperature > 0


def tempering_of(run: Run, parameters: Json) -> Tempering:
    """Return the request's temperature, and whether the engine is known to scale logprobs by it."""
    engine = engine_named(run.server.engine)
    # Below this, such engines decode greedily and leave the logits as they are.
    if not samples(parameters) or parameters["temperature"] < 0.001:
        return Tempering()
    return Tempering(parameters["temperature"], bool(engine and engine.tempers_logprobs))


def sets_a_penalty(parameters: Json) -> bool:
    """Tell whether these request parameters turn on any penalty."""
    return any(parameters.get(name) not in (None, off) for name, off in PENALTIES.items())


def server_penalises(run: Run) -> bool:
    """Tell whether the server applies a repetition penalty of its own.

    Either its settings or engine version say so, or greedy answers that were sent alone pass over a
    repeated token.
    """
    server, engine = run.server, engine_named(run.server.engine)
    if server.repeat_penalty not in (None, 1) or (engine and engine.penalises(server.version)):
        return True
    greedy = {arm.name for arm in run.arms if arm.k == 1 and _is_greedy(arm.parameters())}
    alone = (response for response in run.responses if response.arm in greedy and response.tokens)
    return any(map(_passes_over_a_repeat, islice(alone, _ANSWERS_SEARCHED if greedy else 0)))


def _is_greedy(parameters: Json) -> bool:
    return parameters.get("temperature") == 0


def _passes_over_a_repeat(response: Response) -> bool:
    """Tell whether the answer ever passed over a first choice that it had already generated."""
    assert response.tokens
    tokens = response.tokens
    return any(
        top and top[0][1] > tokens.logprob[position] and top[0][0] in tokens.text[:position]
        for position, top in enumerate(tokens.first_top(_TOKENS_SEARCHED))
    )
