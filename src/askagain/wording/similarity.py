"""The text, table and plots that show how similar answers are.

Each measure is shown for pairs of answers to the same prompt and, as a yardstick, for pairs of
answers to different prompts.
"""

from collections.abc import Iterator

from askagain.render.blocks import Paragraph, Table
from askagain.render.plots import Plot, Point, Series
from askagain.render.summary import Figures, Part
from askagain.schema.formatting import p_text, percent
from askagain.schema.report import Distribution, Report, Similarity

_AXES = {
    "jaccard": "share of their words that two answers have in common",
    "cosine": "closeness in meaning of two answers (cosine)",
}
_HEADER = ["Measure", "Pairs", "Count", "Mean (95%)", "Quantiles 5, 25, 50, 75, 95%"]


def similarity_parts(report: Report) -> Iterator[Part]:
    """Yield the parts of the similarity section, or none if similarity was not asked for."""
    measures = report.similarity.items()
    if not measures:
        if report.options.similarity:
            yield Paragraph("There is no text to measure similarity on.", tone="quiet")
        return
    yield from (
        Paragraph(_interpretation(name, similarity), name.capitalize())
        for name, similarity in measures
    )
    yield Figures([plot for measure in measures for plot in _plots(*measure)], "similarity.svg")
    rows = [
        [
            name,
            pairs,
            f"{distribution.pairs:,}",
            f"{distribution.mean:.3f} ({distribution.ci[0]:.3f} to {distribution.ci[1]:.3f})",
            ", ".join(f"{quantile:.2f}" for quantile in distribution.quantiles.values()),
        ]
        for name, similarity in measures
        for pairs, distribution in _kinds_of_pair(similarity).items()
    ]
    yield Table(_HEADER, rows)
    yield from (Paragraph(_tests(similarity), name, "quiet") for name, similarity in measures)
    yield Paragraph(
        "Similar is not the same: a sentence and its negation can score higher than a true"
        " paraphrase.",
        tone="quiet",
    )


def _kinds_of_pair(similarity: Similarity) -> dict[str, Distribution]:
    """Return the distribution of scores for each kind of pair, keyed by its label."""
    others = (
        {"different prompts": similarity.different_prompts} if similarity.different_prompts else {}
    )
    return {"same prompt": similarity.same_prompt} | others


def _interpretation(name: str, similarity: Similarity) -> str:
    """Say whether answers to one prompt score nearer to equal answers or to unrelated ones.

    A score is high or low only in comparison with those two.
    """
    same = similarity.same_prompt.mean
    text = (
        f"The {_AXES[name]}. Two answers to one prompt score {same:.2f}; equal ones would score 1"
    )
    if not similarity.different_prompts:
        return f"{text}. With one prompt, there is no telling what unrelated answers score."
    other = similarity.different_prompts.mean
    nearer = "equal answers" if same - other > 1 - same else "unrelated answers"
    return f"{text}, and unrelated ones score {other:.2f}. So they are nearer to {nearer}."


def _tests(similarity: Similarity) -> str:
    """Describe what was measured, and the tests of same-prompt pairs against the other pairs."""
    text = f"On {similarity.basis}" + (
        f", revision {similarity.revision[:12]}." if similarity.revision else "."
    )
    if similarity.p_value is not None and similarity.probability_same_higher is not None:
        t = "undefined" if similarity.welch_t is None else f"{similarity.welch_t:.1f}"
        text += (
            f" A same-prompt pair is the more similar {percent(similarity.probability_same_higher)}"
            f" of the time; KS {similarity.ks:.2f}, Welch t {t},"
            f" {p_text(similarity.p_value)} by permuting prompt labels."
        )
    return " ".join([text, *similarity.notes])


def _plots(name: str, similarity: Similarity) -> Iterator[Plot]:
    """Yield the histogram and the cumulative distribution of one measure."""
    kinds = {
        f"{pairs}, mean {scores.mean:.2f}": scores
        for pairs, scores in _kinds_of_pair(similarity).items()
    }
    yield Plot(
        f"{name.capitalize()}: share of pairs at each score",
        "Equal answers lie at 1. Answers to one prompt should lie to the right of the others.",
        _AXES[name],
        [Series(label, _outline(scores.histogram), dots=False) for label, scores in kinds.items()],
        is_share=True,
    )
    yield Plot(
        f"{name.capitalize()}: pairs at or below each score (ECDF)",
        "The lower the line stays, the more alike the pairs are.",
        _AXES[name],
        [Series(label, scores.ecdf, dots=False) for label, scores in kinds.items()],
        is_share=True,
    )


def _outline(histogram: list[Point]) -> list[Point]:
    """Return the points that trace a histogram's outline, given each bin's left edge and height."""
    edges = [left for left, _ in histogram] + [1.0]
    steps = [
        (x, share)
        for (left, share), right in zip(histogram, edges[1:], strict=True)
        for x in (left, right)
    ]
    return [(edges[0], 0), *steps, (1, 0)]
