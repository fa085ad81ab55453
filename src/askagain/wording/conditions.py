"""Words for a server, the conditions that it was tested under, and how far a verdict holds.

An arm is one condition of sending, and a trait is a phrase for one aspect of it, such as "8 at a
time".
"""

from collections import Counter
from collections.abc import Collection, Iterator

from askagain.options import sent_settings
from askagain.schema.base import Json
from askagain.schema.batches import Setup
from askagain.schema.comparisons import ConditionDifference
from askagain.schema.formatting import clipped, counted, value_text
from askagain.schema.plan import SEED_FIELDS, Arm
from askagain.schema.rates import ArmReport
from askagain.schema.report import Report
from askagain.schema.sizes import Reach

_NAMES = {"engine_version": "build", "k": "requests at once"}


def server_title(conditions: Json) -> str:
    """Return a one-line name for a server from its label, model and engine."""
    engine = " ".join(filter(None, [conditions.get("engine"), conditions.get("engine_version")]))
    served = (conditions.get("model") or "unknown model") + (f" on {engine}" if engine else "")
    if provider := conditions.get("held_to"):
        served += f" at {provider}"
    return " · ".join(filter(None, [conditions.get("label"), served]))


def differences_text(differences: list[ConditionDifference], max_with_values: int) -> str:
    """List the conditions that differ between two runs, with both values of each.

    If there are more than `max_with_values`, give only their names, since every name then matters
    more than any value.
    """
    phrases = []
    for difference in differences:
        name = _NAMES.get(difference.name, difference.name.replace("_", " "))
        a, b = (clipped(value_text(value), 20) for value in (difference.a, difference.b))
        phrases.append(name if len(differences) > max_with_values else f"{name} {a} → {b}")
    return ", ".join(phrases)


def traits_by_arm(report: Report) -> dict[str, list[str]]:
    """Return the traits of each arm, keyed by the arm's name."""
    return {
        name: list(arm_traits(arm, arm.parameters, report.setups.get(name)))
        for name, arm in report.arms.items()
    }


def arm_titles(report: Report, among: Collection[str] = ()) -> dict[str, str]:
    """Return a title for each arm that says what sets it apart from the others.

    The titles are keyed by arm name. If `among` names any arms, only those are titled and compared.
    """
    traits = {
        name: phrases
        for name, phrases in traits_by_arm(report).items()
        if name in among or not among
    }
    holders = Counter(trait for phrases in traits.values() for trait in set(phrases))
    titles = {}
    for name, phrases in traits.items():
        arm, own = report.arms[name], [trait for trait in phrases if holders[trait] < len(traits)]
        if arm.k is None:
            titles[name] = name if arm.role == "condition" else "these repeats"
        else:
            titles[name] = ", ".join(own or phrases[:1])
            if arm.role == "control" and not own and len(traits) > 1:
                titles[name] += ", afterwards"
    return titles


def arm_traits(arm: Arm | ArmReport, sent: Json, setup: Setup | None) -> Iterator[str]:
    """Yield phrases for what an arm sends and how, starting with its load.

    Yield none for imported responses, whose conditions are unknown.
    """
    if arm.k is None:
        return
    yield f"{arm.k} at a time" if arm.k > 1 else "one at a time"
    if arm.mode == "burst" and arm.k > 1:
        yield "in bursts"
    if arm.role == "written":
        yield "as it was written"
    yield "asked to skip the cache" if arm.cache == "bypass" else "cache allowed"
    yield from _setup_traits(setup) if setup else ()
    yield f"temperature {value_text(sent.get('temperature'))}"
    seeds = [f"seed {value_text(sent[field])}" for field in SEED_FIELDS if field in sent]
    yield from ["a new seed each time"] if arm.vary_seed else seeds or ["no seed"]
    for name, setting in sent_settings().items():
        if setting.option.may_drop and name in sent and name not in SEED_FIELDS:
            yield f"{name} {value_text(sent[name])}"
    if arm.cap is None:
        yield "no token cap"
    else:
        yield f"up to {counted(arm.cap, 'token')}" if isinstance(arm.cap, int) else "several caps"


def _setup_traits(setup: Setup) -> Iterator[str]:
    """Yield phrases for what a diagnosis did to provoke a difference, such as background load."""
    if setup.in_turn:
        yield "after the other requests instead of beside them"
    elif setup.k > 1 and setup.company == ("holding",):
        yield "beside long prompts"
    elif setup.k > 1 and setup.company != ("alike",):
        yield "beside other kinds of request"
    if "other" in setup.before:
        yield "straight after another conversation"
    if setup.twin:
        yield "straight after a nearly identical request"
    if setup.rows:
        yield "as items of one request"
    if setup.openings:
        cached = "cached " if "opening" in setup.before else ""
        yield f"with a {cached}prefix of up to {counted(max(setup.openings), 'word')}"
    if setup.fresh:
        yield "tagged so that no cache has seen it"
    if setup.kept:
        yield f"cut to {counted(setup.kept, 'character')}"
    if setup.stream is not None:
        yield "streamed" if setup.stream else "not streamed"
    if setup.logprobs is False:
        yield "without logprobs"


def coverage_sentence(reach: Reach | None) -> str:
    """Return a sentence on the maximum answer and prompt lengths that a verdict covers.

    It starts with a space, so that it can be appended. It is empty if the server counted no tokens.
    """
    if reach is None or not (reach.answer_tokens and reach.prompt_tokens):
        return ""
    tools = " A tool call was tested too." if reach.has_tool_call else ""
    return (
        f" The longest answer tested had {counted(reach.answer_tokens, 'token')}, and the longest"
        f" prompt {reach.prompt_tokens:,}.{tools}"
    )
