"""Whether two sides are identical, differ by rounding or differ, and what else may explain that."""

import re
from collections.abc import Iterable, Sequence
from statistics import fmean, median_low

from askagain.analysis import ALPHA
from askagain.analysis.retrieval import retrieval_of
from askagain.analysis.warnings import Sighting
from askagain.analysis.warnings.registry import WARNINGS
from askagain.comparison.answers import AnswerPair, Answers, most_severe_first
from askagain.difference.alignment import generated_text, lined_up
from askagain.difference.size import BEYOND, size_of
from askagain.difference.size_words import in_brief, retrieval_sentence, too_small
from askagain.engines.catalogue import advice_for
from askagain.schema.base import Json
from askagain.schema.comparisons import ConditionDifference, Distance, Sameness
from askagain.schema.formatting import counted
from askagain.schema.report import RunWarning
from askagain.schema.response import Response
from askagain.schema.sizes import Retrieval, SizeKind
from askagain.schema.text import shared_length
from askagain.stats import TAIL
from askagain.stats.kernel import kernel_p

_MAX_CHANGES = 200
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
        changes=most_severe_first([each.as_change() for each in changed])[:_MAX_CHANGES],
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
    return [_words(generated_text(each))[:_KERNEL_WORDS] for each in responses[:_KERNEL_RESPONSES]]


def _words(text: str) -> list[str]:
    """A character counts as a word in the scripts of East Asia, which have no spaces."""
    return _WORD.findall(text)


# They say how much was asked, or how the question was put, and not who answered.
_HARMLESS = frozenset(
    "set prompts families outcome n mode label thorough stream logprobs top_logprobs include"
    " return_token_ids cache_prompt cache_salt".split()
)
# A server that does not tell one of these may well have the other's.
_SELF_DESCRIBED = ("engine_version", "slots", "context", "quantisation", "weights")


def confounds_of(
    pairs: Sequence[AnswerPair], differences: Sequence[ConditionDifference]
) -> list[ConditionDifference]:
    unknown = {e.name for e in differences if e.name in _SELF_DESCRIBED and None in (e.a, e.b)}
    if any(each.name == "engine" for each in differences):
        # One gives a digest of its weights and another their size, even for the same file.
        unknown.add("weights")
    found = [each for each in differences if each.name not in _HARMLESS | unknown]
    for name in ("fingerprint", "provider"):
        ours: Json = dict.fromkeys(getattr(r, name) for each in pairs for r in each.a.main)
        theirs: Json = dict.fromkeys(getattr(r, name) for each in pairs for r in each.b.main)
        a, b = (", ".join(filter(None, side)) for side in (ours, theirs))
        if a and b and ours.keys() != theirs.keys():
            found.append(ConditionDifference(name=name, a=a, b=b))
    return found


def confound_warnings(
    pairs: Sequence[AnswerPair], a: str, b: str, engine: str | None
) -> list[RunWarning]:
    """`a` and `b` are what the sides are called, and `engine` is that of `b`."""
    warnings = _prompt_tokens_warning(pairs, a, b, engine), _penalty_warning(pairs, a, b)
    return [warning for warning in warnings if warning]


def _prompt_tokens_warning(
    pairs: Sequence[AnswerPair], a: str, b: str, engine: str | None
) -> RunWarning | None:
    counts = [(each.a.prompt_tokens, each.b.prompt_tokens) for each in pairs]
    changes = [theirs - ours for ours, theirs in counts if ours and theirs]
    if not (unequal := [change for change in changes if change]):
        return None
    usual = median_low(unequal)
    about = "" if len(set(unequal)) == 1 else "about "
    return WARNINGS["prompt_tokens_differ"].warning(
        Sighting(
            f"{len(unequal):,} of {counted(len(changes), 'prompt')} are {about}"
            f"{counted(abs(usual), 'token')} {'longer' if usual > 0 else 'shorter'} on {b} than on"
            f" {a}: another chat template or tokenizer.",
            advice_for("template", engine),
        )
    )


def _penalty_warning(pairs: Sequence[AnswerPair], a: str, b: str) -> RunWarning | None:
    changed = [(each.a, each.b) for each in pairs if each.has_changed and not each.is_sampled]
    for name, sides in ((a, changed), (b, [pair[::-1] for pair in changed])):
        if count := sum(_parts_by_a_penalty(*pair) for pair in sides):
            return WARNINGS["penalty_differs"].warning(
                Sighting(
                    f"In {count:,} of {counted(len(changed), 'changed answer')}, {name} passed over"
                    " its likeliest token, as a repetition penalty makes it do.",
                    "Give both the same penalty. Ollama before 0.32.10 has one by default: put"
                    " `PARAMETER repeat_penalty 1` in its Modelfile.",
                )
            )
    return None


def _parts_by_a_penalty(side: Answers, other: Answers) -> bool:
    """Logprobs are from before a penalty, so they show the token that it displaced."""
    both = lined_up(side.variants[0], other.variants[0]) if side.has_penalty else None
    if both is None:
        return False
    ours, theirs = both
    at = shared_length([ours.text, theirs.text])
    if at == min(len(ours.text), len(theirs.text)):
        return False
    top = dict(ours.top_at(at))
    return theirs.text[at] in top and top[theirs.text[at]] == max(top.values()) > ours.logprob[at]
