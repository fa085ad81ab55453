"""How similar the answers to one prompt are, compared with the answers to different prompts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from askagain.analysis.arm_results import ArmResults
from askagain.analysis.rates import MIN_FAMILIES
from askagain.analysis.warnings import Sighting
from askagain.analysis.warnings.registry import WARNINGS
from askagain.schema.report import Distribution, RunWarning, Similarity
from askagain.schema.response import Response
from askagain.stats import SEED, Floats, Ints, similarity
from askagain.stats.intervals import ks_statistic, welch_t

_MAX_RESPONSES = 2000
_MAX_PER_PROMPT = 40
_MAX_DIFFERENT_PAIRS = 100_000
_NGRAM = 3
_MAX_MEAN_WORD_LENGTH = 15
_BINS = 20
_ALIKE = 0.8


@dataclass(frozen=True)
class Embedded:
    """The embedding of each answer's text, and the model that produced them."""

    model: str
    revision: str | None
    vectors: Mapping[str, Sequence[float]]


def compared_responses(results: ArmResults) -> list[Response]:
    """Return the responses to compare: a seeded sample if a matrix of all pairs is too large."""
    if results.run.redacted or results.withheld("text"):
        return []
    random = np.random.RandomState(SEED)
    groups = [responses for responses in results.by_prompt.values() if len(responses) > 1]
    per_prompt = min(_MAX_PER_PROMPT, max(map(len, groups)))
    return [
        groups[group][index]
        for group in sorted(random.permutation(len(groups))[: _MAX_RESPONSES // per_prompt])
        for index in sorted(random.permutation(len(groups[group]))[:per_prompt])
    ]


def similarities(results: ArmResults, embedded: Embedded | None) -> dict[str, Similarity]:
    """Measure the Jaccard similarity of the answers, and the cosine one if they are embedded."""
    responses = compared_responses(results)
    if not responses:
        return {}
    notes = []
    if len(responses) < sum(counts.total() for counts in results.counts("text").values()):
        notes.append(f"A seeded sample of {len(responses):,} responses was compared.")
    texts = {
        text: index
        for index, text in enumerate(dict.fromkeys(response.text for response in responses))
    }
    rows = np.array([texts[response.text] for response in responses])
    unspaced = {response.prompt_id for response in responses if _is_unspaced(response.text)}
    grams = {response.text for response in responses if response.prompt_id in unspaced}
    basis, gram_notes = "lower-cased words", []
    if unspaced:
        basis = (
            f"character {_NGRAM}-grams"
            if len(grams) == len(texts)
            else f"words and character {_NGRAM}-grams"
        )
        gram_notes = [
            f"The answers to {len(unspaced)} prompts have no spaces to split on, so they were"
            f" compared by character {_NGRAM}-grams."
        ]
    matrix = similarity.jaccard_matrix(
        [_grams(text) if text in grams else set(text.lower().split()) for text in texts]
    )
    found = {
        "jaccard": _measure(
            results, responses, matrix[np.ix_(rows, rows)], 0, basis, notes + gram_notes
        )
    }
    if embedded:
        matrix = similarity.cosine_matrix(
            np.array([embedded.vectors[text] for text in texts], float)
        )
        found["cosine"] = _measure(
            results, responses, matrix[np.ix_(rows, rows)], -1, embedded.model, notes
        )
        found["cosine"].revision = embedded.revision
    return found


def sameness_warning(found: dict[str, Similarity]) -> RunWarning | None:
    """Warn if answers to different prompts are nearly as similar as answers to one prompt."""
    for name, measure in found.items():
        other = measure.different_prompts
        if other and other.mean >= _ALIKE and measure.same_prompt.mean - other.mean < 0.1:
            sighting = Sighting(
                f"Answers to different prompts are nearly as alike ({name} {other.mean:.2f}) as"
                f" answers to one prompt ({measure.same_prompt.mean:.2f}).",
                "Read them: the model may be giving one answer to everything.",
                (measure.arm,),
            )
            return WARNINGS["same_answer_everywhere"].warning(sighting)
    return None


def _measure(
    results: ArmResults,
    responses: list[Response],
    matrix: Floats,
    floor: float,
    basis: str,
    notes: list[str],
) -> Similarity:
    """Summarise a similarity matrix for same-prompt pairs and for different-prompt pairs.

    `floor` is the lowest value that the similarity can take.
    """
    prompts = np.unique([response.prompt_id for response in responses], return_inverse=True)[1]
    units = np.unique(
        [results.prompts[response.prompt_id].family for response in responses], return_inverse=True
    )[1]
    if units.max() + 1 < MIN_FAMILIES:
        units, notes = (
            np.arange(len(responses)),
            [*notes, "The intervals hold for these prompts only."],
        )
    left, right = np.triu_indices(len(responses), 1)
    is_same = prompts[left] == prompts[right]
    same, other = np.flatnonzero(is_same), np.flatnonzero(~is_same)
    if len(other) > _MAX_DIFFERENT_PAIRS:
        notes = [
            *notes,
            (
                f"{_MAX_DIFFERENT_PAIRS:,} of the {len(other):,} different-prompt pairs were"
                " sampled, seeded."
            ),
        ]
        other = np.random.RandomState(SEED).choice(other, _MAX_DIFFERENT_PAIRS, replace=False)
    values = matrix[left, right].round(12)

    def distribution(pairs: Ints) -> Distribution:
        return _distribution(values[pairs], units[left[pairs]], units[right[pairs]], floor)

    result = Similarity(
        arm=results.arm.name, basis=basis, same_prompt=distribution(same), notes=notes
    )
    if len(other):
        result.different_prompts = distribution(other)
        result.ks = ks_statistic(values[same], values[other])
        result.welch_t = welch_t(values[same], values[other])
        result.probability_same_higher = similarity.probability_higher(values[same], values[other])
        result.p_value = similarity.label_permutation_p(matrix, left[same], right[same])
    return result


def _distribution(values: Floats, left: Ints, right: Ints, floor: float) -> Distribution:
    levels = {"5%": 0.05, "25%": 0.25, "50%": 0.5, "75%": 0.75, "95%": 0.95}
    lowest = min(0, int(np.floor(values.min() * _BINS)))
    counts, edges = np.histogram(values, np.arange(lowest, _BINS + 1) / _BINS)
    grid = np.arange(lowest * 5, _BINS * 5 + 1) / (_BINS * 5)
    return Distribution(
        pairs=len(values),
        mean=float(values.mean()),
        ci=similarity.mean_interval(values, left, right, floor),
        quantiles={name: float(np.quantile(values, level)) for name, level in levels.items()},
        histogram=list(zip(edges[:-1].tolist(), (counts / len(values)).tolist(), strict=True)),
        ecdf=list(zip(grid.tolist(), similarity.ecdf(values, grid).tolist(), strict=True)),
    )


def _is_unspaced(text: str) -> bool:
    """Tell whether the text cannot be split into words at its spaces."""
    words = text.split()
    letters = sum(map(len, words))
    # A short Chinese, Japanese or Thai sentence is no longer than a long word.
    is_script = 2 * sum(
        "\u0e00" <= char <= "\u0eff" or "\u3040" <= char <= "\u9fff" for char in text[:200]
    ) > min(letters, 200)
    return is_script or letters > _MAX_MEAN_WORD_LENGTH * max(len(words), 2)


def _grams(text: str) -> set[str]:
    """Return the character n-grams of the text, ignoring case and whitespace."""
    squeezed = "".join(text.lower().split())
    return {
        squeezed[start : start + _NGRAM] for start in range(max(len(squeezed) - _NGRAM, 0) + 1)
    } - {""}
