"""What else differs between two sides, and could be why their answers do."""

from collections.abc import Sequence
from statistics import median_low

from askagain.analysis.warnings import Sighting
from askagain.analysis.warnings.registry import WARNINGS
from askagain.comparison.answers import Answers
from askagain.comparison.pairs import AnswerPair
from askagain.difference.alignment import lined_up
from askagain.engines.catalogue import advice_for
from askagain.schema.base import Json
from askagain.schema.comparisons import ConditionDifference
from askagain.schema.formatting import counted
from askagain.schema.report import RunWarning
from askagain.schema.sequences import shared_length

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
