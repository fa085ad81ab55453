"""From the prompts that two sides answered to identical, rounding, different or undecided."""

import re
from collections.abc import Iterable, Sequence
from statistics import fmean

from askagain.analysis import ALPHA
from askagain.analysis.retrieval import retrieval_of
from askagain.comparison.pairs import AnswerPair, gravest_first
from askagain.difference.alignment import said_by
from askagain.difference.size import BEYOND, size_of
from askagain.difference.size_words import in_brief, retrieval_sentence, too_small
from askagain.schema.comparisons import Distance, Sameness
from askagain.schema.formatting import counted
from askagain.schema.response import Response
from askagain.schema.sizes import Retrieval, SizeKind
from askagain.stats import TAIL
from askagain.stats.kernel import kernel_p

_MOST_CHANGES = 200
_KERNEL_RESPONSES, _KERNEL_WORDS = 20, 50
_WORD = re.compile(r"[\u0e00-\u0eff\u2e80-\u9fff]|[^\s\u0e00-\u0eff\u2e80-\u9fff]+")

_Verdict = tuple[Sameness, str]


def distance_of(pairs: Sequence[AnswerPair], *, used_cache: bool) -> Distance:
    """`used_cache`: a side's repeats may be copies of one rounding."""
    paired = [each for each in pairs if not each.is_blank]
    distance = measured(paired)
    is_free = [each.is_sampled and not (each.a.is_seeded and each.b.is_seeded) for each in paired]
    if distance.basis == "text" or any(is_free):
        distance.kernel_p = _kernel_p(paired)
    if not paired:
        distance.why = "No prompt has an answer on both sides."
    elif distance.basis == "text":
        is_copied = not any(is_free) and (used_cache or distance.is_sampled)
        distance.verdict, distance.why = _by_text(distance, is_copied)
    elif distance.kernel_p is not None and distance.kernel_p <= ALPHA:
        distance.verdict, distance.why = _by_text(distance, is_copied=False)
    else:
        distance.verdict, distance.why = by_logprobs(distance, paired)
        unjudged = sum(e.has_changed and not (e.is_weighed or e.is_sampled) for e in paired)
        if unjudged and distance.verdict == "rounding":
            distance.verdict = "undecided"
            distance.why = (
                f"The gap is that of rounding, but on {counted(unjudged, 'prompt')} the logprobs do"
                " not show why the answer changed."
            )
    return distance


def measured(paired: Sequence[AnswerPair], tail: float = TAIL) -> Distance:
    """The figures, with no verdict yet."""
    changed = [each for each in paired if each.has_changed]
    distance = Distance(
        verdict="undecided",
        basis="text",
        answered=len(paired),
        is_sampled=any(each.is_sampled for each in paired),
        changed=len(changed),
        not_rounding=sum(each.reading == "not_rounding" for each in changed),
        changes=gravest_first([each.as_change() for each in changed])[:_MOST_CHANGES],
    )
    weighed = [each for each in paired if each.series]
    if not weighed or 2 * len(weighed) < len(paired):
        return distance
    _add_gap(distance, weighed, tail)
    if weighed[0].a.main[0].vectors:
        distance.basis, distance.retrieval = "vectors", _retrieval(weighed)
    else:
        distance.basis = "logprobs"
        _add_sizes(distance, weighed)
    return distance


def by_logprobs(distance: Distance, paired: Sequence[AnswerPair]) -> _Verdict:
    size = distance.size
    if not distance.is_sampled and all(each.is_identical for each in paired):
        what = "value" if distance.basis == "vectors" else "token and every logprob"
        return "identical", f"Every {what} was the same."
    if size and distance.basis == "vectors":
        kinds: dict[SizeKind, Sameness] = {"rounding": "rounding", "corruption": "different"}
        effect = f" {retrieval_sentence(distance.retrieval)}" if distance.retrieval else ""
        return kinds.get(size.kind, "undecided"), in_brief(size) + effect
    if size and size.kind == "corruption":
        if size.ci and size.ci[0] > BEYOND * size.floor:
            times = f"{size.gap / size.floor:.{1 if size.gap < 10 * size.floor else 0}f}"
            return "different", f"The gap is {times} times what rounding gives."
        return "different", f"Some answers moved beyond rounding. {in_brief(size)}"
    if distance.not_rounding:
        forks = counted(distance.not_rounding, "answer")
        return "different", f"{forks} changed where rounding could not tip the choice."
    if size is None:
        return "undecided", "No logprobs could be compared."
    if size.kind == "rounding":
        return "rounding", f"The gap is no more than rounding gives. {too_small(size)}"
    return "undecided", f"The gap may be more than rounding gives: {size.why}."


def _by_text(distance: Distance, is_copied: bool) -> _Verdict:
    p = distance.kernel_p
    if p is None:
        return "undecided", "With no logprobs, it takes two answers a side to each prompt."
    if p > ALPHA:
        seen = "No difference was shown" if distance.changed else "No answer changed"
        return "undecided", f"{seen}, but text alone cannot show that the same model gave them."
    if is_copied and 2 * distance.changed < distance.answered:
        return "undecided", "With no logprobs, so few changes cannot be told from a restart's."
    return "different", "The words differ more between the sides than within them."


def _retrieval(pairs: Sequence[AnswerPair]) -> Retrieval | None:
    usual = {each.a.prompt.id: each.a.variants[0] for each in pairs}
    others = (
        response.model_copy(update={"prompt_id": each.a.prompt.id})
        for each in pairs
        for response in each.b.variants
    )
    return retrieval_of(usual, others, [each.a.prompt for each in pairs])


def _add_sizes(distance: Distance, weighed: Sequence[AnswerPair]) -> None:
    """Positions are pooled, since a mean of each prompt's share would overweight early forks."""
    positions = [position for each in weighed for pair in each.places for position in pair]
    weights = [1 / len(each.places) for each in weighed for pair in each.places for _ in pair]
    distance.positions = round(sum(weights))
    distance.top1_agreement = fmean([each.agrees for each in positions], weights)
    distance.shared_tokens = fmean([len(each.shared) for each in positions], weights)
    distance.first_token_agreement = fmean(
        fmean(pair[0].agrees for pair in each.places) for each in weighed
    )
    distance.kl = _mean(_mean(p.kl for pair in each.places for p in pair) for each in weighed)


def _add_gap(distance: Distance, weighed: Sequence[AnswerPair], tail: float) -> None:
    """A side's gap from itself is a harmless path, unless the other side never moves."""
    own_a = [series for each in weighed for series in each.a.from_itself]
    own_b = [series for each in weighed for series in each.b.from_itself]
    distance.floor_a, distance.floor_b = (
        size.gap if (size := size_of(own)) else None for own in (own_a, own_b)
    )
    harmless = [own_a, own_b] if distance.floor_a and distance.floor_b != 0 else []
    size = size_of((series for each in weighed for series in each.series), harmless, tail)
    assert size
    distance.size, distance.gap, distance.gap_ci = size, size.gap, size.ci
    distance.floor = size.floor
    if size.ci and size.gap:
        distance.ratio_ci = size.ci[0] / size.floor, size.ci[1] / size.floor


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _kernel_p(paired: Sequence[AnswerPair]) -> float | None:
    usable = [each for each in paired if min(len(each.a.main), len(each.b.main)) > 1]
    sides = ((_words_of(each.a.main), _words_of(each.b.main)) for each in usable)
    return kernel_p(sides) if usable else None


def _words_of(responses: list[Response]) -> list[Sequence[str]]:
    return [_words(said_by(each))[:_KERNEL_WORDS] for each in responses[:_KERNEL_RESPONSES]]


def _words(text: str) -> list[str]:
    """A character counts as a word in the scripts of East Asia, which have no spaces."""
    return _WORD.findall(text)
