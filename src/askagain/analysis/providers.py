"""Splitting a router's answers by provider, and finding one that is apart from the rest.

Sound providers differ by rounding, so each is judged by how far the others are from each other.
That takes three providers. The test pairs by prompt, since some prompts vary far more than others.
"""

from collections.abc import Iterable, Sequence
from itertools import combinations
from statistics import fmean
from typing import NamedTuple

from askagain.analysis import ALPHA
from askagain.analysis.server_paths import series_of
from askagain.difference.alignment import generated_text
from askagain.difference.gaps import Series, typical_gap
from askagain.schema.base import canonical
from askagain.schema.rates import ProviderDistance, Providers
from askagain.schema.response import Response
from askagain.schema.run import Run
from askagain.schema.sizes import LIMIT_FLOORS
from askagain.schema.text import shared_length

_MAX_PROVIDERS, _MAX_PROMPTS, _ANSWERS_OF_EACH = 12, 100, 2
# By text alone, a provider is apart only if it is this many times as far as the others are.
_FAR_BY_TEXT = 1.5
# Two answers that part after so many characters are half as far apart as two that part at once.
_HALFWAY_CHARACTERS = 100


class _Pair(NamedTuple):
    """Two providers' answers to one request."""

    names: tuple[str, str]
    by_text: float
    """0 if they are the same, and otherwise up to 1, the sooner they part."""
    series: Series | None


def providers_in(run: Run, responses: Iterable[Response]) -> Providers | None:
    """Set each provider against the rest, or return None unless several answered."""
    by_request: dict[tuple[str, str], dict[str, list[Response]]] = {}
    counts: dict[str, int] = {}
    asked = {arm.name: canonical(_what_is_asked(arm.parameters())) for arm in run.arms}
    for response in responses:
        if response.provider and response.error is None and generated_text(response):
            counts[response.provider] = counts.get(response.provider, 0) + 1
            answers = by_request.setdefault((asked[response.arm], response.prompt_id), {})
            answers.setdefault(response.provider, []).append(response)
    names = sorted(sorted(counts, key=counts.__getitem__, reverse=True)[:_MAX_PROVIDERS])
    shared = [answers for answers in by_request.values() if len(answers) > 1][:_MAX_PROMPTS]
    if len(names) < 2 or run.redacted:
        return None
    pairs = [list(_pairs_in(run, answers, names)) for answers in shared]
    each = [_distance(name, counts[name], pairs) for name in names]
    apart = [provider for provider in each if _is_far(provider, pairs, len(names))]
    if apart:
        min(apart, key=lambda provider: provider.p_value or 0).is_apart = True
    return Providers(each=each)


def _what_is_asked(parameters: dict[str, object]) -> dict[str, object]:
    return {name: value for name, value in parameters.items() if name != "provider"}


def _pairs_in(
    run: Run, answers: dict[str, list[Response]], names: Sequence[str]
) -> Iterable[_Pair]:
    for one, other in combinations((name for name in names if name in answers), 2):
        for a, b in zip(answers[one][:_ANSWERS_OF_EACH], answers[other], strict=False):
            texts = generated_text(a), generated_text(b)
            nearness = shared_length(texts) / _HALFWAY_CHARACTERS
            series = series_of(run, a, b) if a.tokens and a.tokens.text and b.tokens else None
            yield _Pair((one, other), (texts[0] != texts[1]) / (1 + nearness), series)


def _split(name: str, pairs: Sequence[_Pair]) -> tuple[list[_Pair], list[_Pair]]:
    """Return the pairs that this provider is in, and those that it is not."""
    return [p for p in pairs if name in p.names], [p for p in pairs if name not in p.names]


def _distance(name: str, responses: int, by_prompt: list[list[_Pair]]) -> ProviderDistance:
    from scipy.stats import wilcoxon

    split = [_split(name, pairs) for pairs in by_prompt]
    own, rest = ([sides[side] for sides in split if sides[side]] for side in (0, 1))
    gap, others_gap = (_gap([pair for pairs in side for pair in pairs]) for side in (own, rest))
    measure = _by_text if gap is None or others_gap is None else _gap
    excess = [(measure(a) or 0) - (measure(b) or 0) for a, b in split if a and b]
    excess = [difference for difference in excess if difference]
    return ProviderDistance(
        name=name,
        responses=responses,
        prompts=len(own),
        differs=_share_that_differ(own),
        others_differ=_share_that_differ(rest),
        gap=gap,
        others_gap=others_gap,
        p_value=float(wilcoxon(excess, alternative="greater", method="approx").pvalue)
        if excess
        else None,
    )


def _is_far(provider: ProviderDistance, by_prompt: list[list[_Pair]], providers: int) -> bool:
    """Tell whether it is surely further from the others than they are from each other, and far."""
    if provider.p_value is None or provider.p_value * providers > ALPHA:
        return False
    if provider.gap is not None and provider.others_gap is not None:
        return provider.gap > LIMIT_FLOORS * provider.others_gap
    own, rest = _split(provider.name, [pair for pairs in by_prompt for pair in pairs])
    return _by_text(own) > _FAR_BY_TEXT * _by_text(rest)


def _gap(pairs: Sequence[_Pair]) -> float | None:
    series = [pair.series for pair in pairs if pair.series and pair.series.gaps]
    return typical_gap(series)[0] if series else None


def _by_text(pairs: Sequence[_Pair]) -> float:
    return fmean(pair.by_text for pair in pairs)


def _share_that_differ(by_prompt: list[list[_Pair]]) -> float | None:
    shares = [fmean(pair.by_text > 0 for pair in pairs) for pairs in by_prompt]
    return fmean(shares) if shares else None
