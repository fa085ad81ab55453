"""How alike answers are: the plots, the figures, and what counts as high."""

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
    measures = report.similarity.items()
    if not measures:
        if report.options.similarity:
            yield Paragraph("There is no text to measure similarity on.", tone="quiet")
        return
    yield from (Paragraph(_reading(name, each), name.capitalize()) for name, each in measures)
    yield Figures([plot for each in measures for plot in _plots(*each)], "similarity.svg")
    rows = [
        [
            name,
            pairs,
            f"{found.pairs:,}",
            f"{found.mean:.3f} ({found.ci[0]:.3f} to {found.ci[1]:.3f})",
            ", ".join(f"{quantile:.2f}" for quantile in found.quantiles.values()),
        ]
        for name, each in measures
        for pairs, found in _kinds_of_pair(each).items()
    ]
    yield Table(_HEADER, rows)
    yield from (Paragraph(_tests(each), name, "quiet") for name, each in measures)
    yield Paragraph(
        "Similar is not the same: a sentence and its negation can score higher than a true"
        " paraphrase.",
        tone="quiet",
    )


def _kinds_of_pair(found: Similarity) -> dict[str, Distribution]:
    others = {"different prompts": found.different_prompts} if found.different_prompts else {}
    return {"same prompt": found.same_prompt} | others


def _reading(name: str, found: Similarity) -> str:
    """A figure is high or low only beside that of unrelated answers, and that of equal ones."""
    same = found.same_prompt.mean
    said = (
        f"The {_AXES[name]}. Two answers to one prompt score {same:.2f}; equal ones would score 1"
    )
    if not found.different_prompts:
        return f"{said}. With one prompt, there is no telling what unrelated answers score."
    other = found.different_prompts.mean
    nearer = "equal answers" if same - other > 1 - same else "unrelated answers"
    return f"{said}, and unrelated ones score {other:.2f}. So they are nearer to {nearer}."


def _tests(found: Similarity) -> str:
    said = f"On {found.basis}" + (f", revision {found.revision[:12]}." if found.revision else ".")
    if found.p_value is not None and found.probability_same_higher is not None:
        t = "undefined" if found.welch_t is None else f"{found.welch_t:.1f}"
        said += (
            f" A same-prompt pair is the more similar {percent(found.probability_same_higher)}"
            f" of the time; KS {found.ks:.2f}, Welch t {t}, {p_text(found.p_value)} by permuting"
            " prompt labels."
        )
    return " ".join([said, *found.notes])


def _plots(name: str, found: Similarity) -> Iterator[Plot]:
    kinds = {f"{pairs}, mean {d.mean:.2f}": d for pairs, d in _kinds_of_pair(found).items()}
    yield Plot(
        f"{name.capitalize()}: share of pairs at each score",
        "Equal answers lie at 1. Answers to one prompt should lie to the right of the others.",
        _AXES[name],
        [Series(label, _outline(each.histogram), dots=False) for label, each in kinds.items()],
        is_share=True,
    )
    yield Plot(
        f"{name.capitalize()}: pairs at or below each score (ECDF)",
        "The lower the line stays, the more alike the pairs are.",
        _AXES[name],
        [Series(label, each.ecdf, dots=False) for label, each in kinds.items()],
        is_share=True,
    )


def _outline(histogram: list[Point]) -> list[Point]:
    edges = [left for left, _ in histogram] + [1.0]
    steps = [
        (x, share)
        for (left, share), right in zip(histogram, edges[1:], strict=True)
        for x in (left, right)
    ]
    return [(edges[0], 0), *steps, (1, 0)]
