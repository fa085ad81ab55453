"""The verdict on two sides: identical, different only by rounding, different, or undecided.

The gap is how far the logprobs of the same tokens, or the vectors, typically moved between the
sides. The floor is the gap that rounding alone gives. A confound is a difference in conditions,
such as another chat template, that may explain the result.

An `AnswerPair` holds one prompt's answers on sides `a` and `b`, and `main` is a side's responses in
the arm that is compared. For a few pairs of responses, its `positions` are their logprobs token by
token until they diverge, and its `series` are the gaps at those positions.
"""

import re
from collections.abc import Iterable, Sequence
from statistics import fmean, median_low

from askagain.analysis import ALPHA
from askagain.analysis.retrieval import retrieval_of
from askagain.analysis.server_paths import Paths
from askagain.analysis.warnings import Sighting
from askagain.analysis.warnings.registry import WARNINGS
from askagain.comparison.answers import AnswerPair, Answers, most_severe_first
from askagain.difference.alignment import generated_text, lined_up
from askagain.difference.floor import NO_FLOOR, Floor
from askagain.difference.size import size_of
from askagain.difference.size_words import in_brief, resolution_sentence, retrieval_sentence
from askagain.engines.catalogue import advice_for
from askagain.schema.base import Json
from askagain.schema.comparisons import ConditionDifference, Distance, Sameness
from askagain.schema.formatting import counted
from askagain.schema.report import RunWarning
from askagain.schema.response import Response
from askagain.schema.sizes import LIMIT_FLOORS, Retrieval, SizeKind
from askagain.schema.text import shared_length
from askagain.stats import TAIL
from askagain.stats.kernel import kernel_p

_MAX_CHANGES = 200
_KERNEL_RESPONSES, _KERNEL_WORDS = 20, 50
_WORD = re.compile(r"[\u0e00-\u0eff\u2e80-\u9fff]|[^\s\u0e00-\u0eff\u2e80-\u9fff]+")

_Verdict = tuple[Sameness, str]

# These conditions say how much was requested and in what form, and not which server answered.
_HARMLESS = frozenset(
    "set prompts families outcome n mode label thorough stream logprobs top_logprobs include"
    " return_token_ids cache_prompt cache_salt".split()
)
# A server that does not report one of these may well have the same value as the other.
_SELF_DESCRIBED = ("engine_version", "slots", "context", "quantisation", "weights")


def distance_of(pairs: Sequence[AnswerPair], *, used_cache: bool) -> Distance:
    """Measure how far apart the sides are, and give the verdict.

    `used_cache` says that a side used its prompt cache, so that its repeats may be copies of one
    rounding.
    """
    paired = [pair for pair in pairs if not pair.is_blank]
    distance = measured(paired)
    is_unseeded = [
        pair.is_sampled and not (pair.a.is_seeded and pair.b.is_seeded) for pair in paired
    ]
    if distance.basis == "text" or any(is_unseeded):
        distance.kernel_p = _kernel_p(paired)
    if not paired:
        distance.why = "No prompt has an answer on both sides."
    elif distance.basis == "text":
        is_copied = not any(is_unseeded) and (used_cache or distance.is_sampled)
        distance.verdict, distance.why = _by_text(distance, is_copied)
    elif distance.kernel_p is not None and distance.kernel_p <= ALPHA:
        distance.verdict, distance.why = _by_text(distance, is_copied=False)
    else:
        distance.verdict, distance.why = by_logprobs(distance, paired)
        unjudged = sum(
            pair.has_changed and not (pair.is_explained or pair.is_sampled) for pair in paired
        )
        if unjudged and distance.verdict == "rounding":
            distance.verdict = "undecided"
            distance.why = (
                f"The gap is that of rounding, but on {counted(unjudged, 'prompt')} the logprobs do"
                " not show why the answer changed."
            )
    return distance


def measured(paired: Sequence[AnswerPair], tail: float = TAIL) -> Distance:
    """Return the figures of the distance between the sides, with the verdict left undecided."""
    changed = [pair for pair in paired if pair.has_changed]
    distance = Distance(
        verdict="undecided",
        basis="text",
        answered=len(paired),
        is_sampled=any(pair.is_sampled for pair in paired),
        changed=len(changed),
        not_rounding=sum(pair.reading == "not_rounding" for pair in changed),
        changes=most_severe_first([pair.as_change() for pair in changed])[:_MAX_CHANGES],
    )
    comparable = [pair for pair in paired if pair.series]
    if not comparable or 2 * len(comparable) < len(paired):
        return distance
    _add_gap(distance, comparable, tail)
    if comparable[0].a.main[0].vectors:
        distance.basis, distance.retrieval = "vectors", _retrieval(comparable)
    else:
        distance.basis = "logprobs"
        _add_agreement(distance, comparable)
    return distance


def by_logprobs(distance: Distance, paired: Sequence[AnswerPair]) -> _Verdict:
    """Return the verdict and its reason, judging by the logprobs or the vectors."""
    size = distance.size
    if not distance.is_sampled and all(pair.is_identical for pair in paired):
        what = "value" if distance.basis == "vectors" else "token and every logprob"
        return "identical", f"Every {what} was the same."
    if size and distance.basis == "vectors":
        kinds: dict[SizeKind, Sameness] = {"rounding": "rounding", "corruption": "different"}
        effect = f" {retrieval_sentence(distance.retrieval)}" if distance.retrieval else ""
        doubt = (
            f" Whether that is rounding is unknown: {size.why}." if size.kind == "unknown" else ""
        )
        return kinds.get(size.kind, "undecided"), in_brief(size) + doubt + effect
    if size and size.kind == "corruption":
        return "different", f"{in_brief(size)} That is beyond rounding."
    if distance.not_rounding:
        answers = counted(distance.not_rounding, "answer")
        gap = f" {in_brief(size)}" if size else ""
        return "different", f"{answers} changed where rounding could not tip the choice.{gap}"
    if size is None:
        return "undecided", "No logprobs could be compared."
    if size.kind == "rounding":
        return "rounding", f"{in_brief(size)} {resolution_sentence(size)}"
    return "undecided", f"{in_brief(size)} Whether that is rounding is unknown: {size.why}."


def _by_text(distance: Distance, is_copied: bool) -> _Verdict:
    """Return the verdict and its reason, judging by the kernel test of the words alone."""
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
    """Measure what B's vectors would do to a search among A's."""
    references = {pair.a.prompt.id: pair.a.variants[0] for pair in pairs}
    others = (
        response.model_copy(update={"prompt_id": pair.a.prompt.id})
        for pair in pairs
        for response in pair.b.variants
    )
    return retrieval_of(references, others, [pair.a.prompt for pair in pairs])


def _add_agreement(distance: Distance, pairs: Sequence[AnswerPair]) -> None:
    """Add the top-token agreement, the number of shared alternatives and the KL divergence.

    Positions are pooled, since a mean of each prompt's share would overweight early divergences.
    """
    positions = [position for pair in pairs for compared in pair.positions for position in compared]
    weights = [
        1 / len(pair.positions) for pair in pairs for compared in pair.positions for _ in compared
    ]
    distance.positions = round(sum(weights))
    distance.top1_agreement = fmean([position.agrees for position in positions], weights)
    distance.shared_tokens = fmean([len(position.shared) for position in positions], weights)
    distance.first_token_agreement = fmean(
        fmean(compared[0].agrees for compared in pair.positions) for pair in pairs
    )
    distance.kl = _mean(
        _mean(position.kl for compared in pair.positions for position in compared) for pair in pairs
    )


def floor_between(a: Paths, b: Paths) -> Floor:
    """Return the floor of a comparison with side A, the reference.

    B's paths count only as far as they are like A's, or B's own fault could excuse the difference.
    So where A never moves, there is no floor.
    """
    ours, theirs = Floor.of(a), Floor.of(b)
    limits = ours.own_limits
    if limits.floor is None:
        return NO_FLOOR
    highest = LIMIT_FLOORS * max(limits.floor, *(path.gap for path in limits.paths))
    return Floor((*ours.paths, *(path for path in theirs.paths if path.gap <= highest)))


def _add_gap(distance: Distance, pairs: Sequence[AnswerPair], tail: float) -> None:
    """Add the gap between the sides, its interval and its ratio to the floor."""
    size = size_of((series for pair in pairs for series in pair.series), pairs[0].floor, tail)
    assert size
    distance.size, distance.gap, distance.gap_ci = size, size.gap, size.ci
    distance.floor, distance.ratio_ci = size.floor, size.ratio_ci if size.gap else None


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _kernel_p(paired: Sequence[AnswerPair]) -> float | None:
    """Test whether the sides' words differ, on the prompts with at least two answers a side."""
    usable = [pair for pair in paired if min(len(pair.a.main), len(pair.b.main)) > 1]
    sides = ((_words_of(pair.a.main), _words_of(pair.b.main)) for pair in usable)
    return kernel_p(sides) if usable else None


def _words_of(responses: list[Response]) -> list[Sequence[str]]:
    return [
        _words(generated_text(response))[:_KERNEL_WORDS]
        for response in responses[:_KERNEL_RESPONSES]
    ]


def _words(text: str) -> list[str]:
    """Split text into words, taking each character of an unspaced East Asian script as one."""
    return _WORD.findall(text)


def confounds_of(
    pairs: Sequence[AnswerPair], differences: Sequence[ConditionDifference]
) -> list[ConditionDifference]:
    """Return the differences in conditions or backend that could explain different answers."""
    unknown = {
        difference.name
        for difference in differences
        if difference.name in _SELF_DESCRIBED and None in (difference.a, difference.b)
    }
    if any(difference.name == "engine" for difference in differences):
        # One gives a digest of its weights and another their size, even for the same file.
        unknown.add("weights")
    # The provider is taken from the replies, below.
    left_out = {*_HARMLESS, *unknown, "provider", "held_to"}
    found = [difference for difference in differences if difference.name not in left_out]
    for name in ("fingerprint", "provider"):
        ours: Json = dict.fromkeys(
            getattr(response, name) for pair in pairs for response in pair.a.main
        )
        theirs: Json = dict.fromkeys(
            getattr(response, name) for pair in pairs for response in pair.b.main
        )
        a, b = (", ".join(filter(None, side)) for side in (ours, theirs))
        if a and b and ours.keys() != theirs.keys():
            found.append(ConditionDifference(name=name, a=a, b=b))
    return found


def confound_warnings(
    pairs: Sequence[AnswerPair], a: str, b: str, engine: str | None
) -> list[RunWarning]:
    """Warn of a different chat template, tokenizer or repetition penalty.

    `a` and `b` are what the sides are called, and `engine` is that of `b`.
    """
    warnings = _prompt_tokens_warning(pairs, a, b, engine), _penalty_warning(pairs, a, b)
    return [warning for warning in warnings if warning]


def _prompt_tokens_warning(
    pairs: Sequence[AnswerPair], a: str, b: str, engine: str | None
) -> RunWarning | None:
    """Warn that the sides count a different number of tokens in the same prompts."""
    counts = [(pair.a.prompt_tokens, pair.b.prompt_tokens) for pair in pairs]
    changes = [theirs - ours for ours, theirs in counts if ours and theirs]
    if not (unequal := [change for change in changes if change]):
        return None
    extra = median_low(unequal)
    about = "" if len(set(unequal)) == 1 else "about "
    return WARNINGS["prompt_tokens_differ"].warning(
        Sighting(
            f"{len(unequal):,} of {counted(len(changes), 'prompt')} are {about}"
            f"{counted(abs(extra), 'token')} {'longer' if extra > 0 else 'shorter'} on {b} than on"
            f" {a}: another chat template or tokenizer.",
            advice_for("template", engine),
        )
    )


def _penalty_warning(pairs: Sequence[AnswerPair], a: str, b: str) -> RunWarning | None:
    """Warn that a repetition penalty on one side changed some answers."""
    changed = [(pair.a, pair.b) for pair in pairs if pair.has_changed and not pair.is_sampled]
    for name, sides in ((a, changed), (b, [pair[::-1] for pair in changed])):
        if count := sum(_diverges_by_a_penalty(*pair) for pair in sides):
            return WARNINGS["penalty_differs"].warning(
                Sighting(
                    f"In {count:,} of {counted(len(changed), 'changed answer')}, {name} passed over"
                    " its likeliest token, as a repetition penalty makes it do.",
                    "Give both the same penalty. Ollama before 0.32.10 has one by default: put"
                    " “PARAMETER repeat_penalty 1” in its Modelfile.",
                )
            )
    return None


def _diverges_by_a_penalty(side: Answers, other: Answers) -> bool:
    """Tell whether `side` passed over its likeliest token where `other` chose it.

    Logprobs are computed before a penalty, so they show the token that it displaced.
    """
    both = lined_up(side.variants[0], other.variants[0]) if side.has_penalty else None
    if both is None:
        return False
    ours, theirs = both
    position = shared_length([ours.text, theirs.text])
    if position == min(len(ours.text), len(theirs.text)):
        return False
    top = dict(ours.top_at(position))
    return (
        theirs.text[position] in top
        and top[theirs.text[position]] == max(top.values()) > ours.logprob[position]
    )
