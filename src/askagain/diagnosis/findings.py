"""What every factor and detector needs to write its finding: a kind, an example and wording."""

from collections.abc import Iterable

from askagain.analysis.blind_spots import BlindSpot
from askagain.diagnosis.evidence import Result
from askagain.diagnosis.state import DiagnosisState
from askagain.difference.alignment import generated_text
from askagain.difference.judge import layer_of, verdict
from askagain.difference.size_words import in_full
from askagain.schema.divergence import Severity
from askagain.schema.findings import DifferenceKind, Finding, Layer, Pair
from askagain.schema.formatting import clipped, counted, percent
from askagain.schema.sizes import Size
from askagain.schema.text import shared_length
from askagain.stats.intervals import share_at_most

LEFT_OUT = "--only left it out."
NOT_REPEATED = "It was not found before, so it was not repeated."
ENDED_FIRST = "The diagnosis ended before it."

# In characters: how much of an answer is quoted, and how much of that comes before it diverges.
_EXCERPT, _LEAD_IN = 200, 28


def kind_among(
    state: DiagnosisState, results: list[Result], size: Size | None
) -> DifferenceKind | None:
    """Judge what kind of difference these results show, together with their size.

    Other text says more than a drift of logprobs, and text with a known margin (how far apart
    the two tokens were where it diverged) more than without. A collapse or a leak always counts.
    """
    moved = [r for r in results if r.in_text] or [r for r in results if r.divergence]
    with_a_margin = [r for r in moved if r.difference and r.difference.margin is not None]
    degenerate = [result for result in moved if result.is_degenerate]
    return verdict(
        map(state.classify, with_a_margin + degenerate if with_a_margin else moved), size
    )


def layer_among(
    state: DiagnosisState, results: list[Result], kind: DifferenceKind | None
) -> Layer | None:
    """Find where a difference of this kind arises. The parser or sampler outweighs rounding.

    For corruption, only the corrupt responses count, since the others may simply be sampled.
    """
    if kind == "corruption":
        results = list(filter(state.is_a_bug, results))
        if not results:
            return "model"
    layers = {layer_of(result.difference) for result in results if result.difference}
    by_severity: tuple[Layer, ...] = ("parser", "sampler", "model")
    return next((layer for layer in by_severity if layer in layers), None)


def best_example(results: Iterable[Result]) -> Result | None:
    """Choose the answer to show: the worst, then one to the user's own prompt, then the longest."""

    def rank(result: Result) -> tuple[Severity, int, bool, int]:
        severity, nats = result.divergence
        return severity, int(nats), not result.prompt.source, len(generated_text(result.response))

    return max((result for result in results if result.in_text), key=rank, default=None)


def pair_of(result: Result, labels: tuple[str, str]) -> Pair:
    """Quote a response and its reference from a little before they diverge, under these labels.

    Reasoning is quoted only where the answers themselves do not differ, and is labelled as such.
    """
    assert result.reference and result.difference
    reference, odd = result.reference.text, result.response.text
    is_in_reasoning = result.reference.reasoning != result.response.reasoning
    if reference == odd or not (reference and odd):
        reference, odd = generated_text(result.reference), generated_text(result.response)
        labels = (
            (f"{labels[0]}, reasoning", f"{labels[1]}, reasoning") if is_in_reasoning else labels
        )
    start = max(shared_length([reference, odd]) - _LEAD_IN, 0)
    if start:
        # Begin at a word, where the text has words.
        start = reference.find(" ", start, start + _LEAD_IN // 2) + 1 or start

    def excerpt(text: str) -> str:
        return clipped(("…" if start else "") + text[start:], _EXCERPT)

    point = result.difference.divergence_point
    is_exact = result.difference.is_divergence_point_exact
    return Pair(
        prompt=clipped(result.prompt.shown_text, _EXCERPT),
        usual_label=labels[0],
        usual=excerpt(reference),
        odd_label=labels[1],
        odd=excerpt(odd),
        fork=point + 1 if point is not None and is_exact else None,
        margin=result.difference.margin,
        responses=(result.reference, result.response),
    )


def add_to_summary(finding: Finding, sentence: str) -> None:
    """Add a sentence that matters enough for the summary, and so for the evidence too."""
    finding.summary += f" {sentence}"
    finding.evidence += f" {sentence}"


def size_sentence(size: Size | None) -> str:
    return in_full(size) if size else "No logprobs could be compared, so its size is unknown."


def none_differed(count: int, how: str) -> str:
    """Say that no response differed, with the bound on the rate that this gives."""
    return (
        f"None of {counted(count, 'response')} {how} differed, which bounds the rate at"
        f" {percent(share_at_most(0, count))} (95%, if they vary independently)."
    )


def unproven(code: str, condition: str, blind_spot: BlindSpot) -> Finding:
    """Write the finding of tries in which a difference might not have shown."""
    evidence = f"{condition[0].upper()}{condition[1:]}, {blind_spot.evidence}."
    return Finding(code=code, status="inconclusive", evidence=evidence, blind_spot=evidence)
