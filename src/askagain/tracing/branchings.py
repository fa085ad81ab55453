"""The forks of a trace, as a report tells them."""

from collections import Counter
from typing import get_args

from askagain.dialects.tool_results import latest_results
from askagain.difference.alignment import said_by
from askagain.schema.base import Json, canonical
from askagain.schema.run import Run
from askagain.schema.traces import Branching, Deciding, Follows, Parting, ProgramRun
from askagain.tracing.deciding import Ends, decision_of
from askagain.tracing.endings import end_in, with_an_outcome
from askagain.tracing.forks import Fork, first_of_each, forks_of
from askagain.tracing.harmless import Masks
from askagain.tracing.splits import split_of, ways_of

_MOST_TOLD = 200


def branchings_of(run: Run) -> tuple[list[Branching], Deciding | None]:
    """Of a trace that is lined up."""
    assert run.trace
    masks, runs = Masks(run.trace.ignored), with_an_outcome(run.trace)
    results = {prompt.id: _results_text(prompt.body, masks) for prompt in run.prompts}
    forks = forks_of(runs, results, masks)
    told = [_told(run, fork, results, masks) for fork in list(first_of_each(forks))[:_MOST_TOLD]]
    ends: dict[Follows, Ends] = {
        sense: {each.repeat: end_in(sense, each, masks) for each in runs}
        for sense in get_args(Follows)
    }
    # Another tool matters more than another wording of an argument.
    if len({each.path_text for each in runs}) > 1:
        ends["path"] = {each.repeat: each.path_text for each in runs}
    answers = {each.repeat: masks.less_ignored(each.final_text) for each in runs}
    if (decision := decision_of(forks, ends, answers)) is None:
        return told, None
    end = ends[decision.follows]
    commonness = Counter(end.values())
    odd = min(
        decision.fork.runs, key=lambda each: (not each.exit_code, commonness[end[each.repeat]])
    )
    return told, Deciding(
        **dict(_told(run, decision.fork, results, masks)),
        follows=decision.follows,
        is_whole=decision.is_whole,
        may_be_chance=decision.may_be_chance,
        or_steps=sorted({each.index + 1 for each in decision.rivals}),
        odd_run=odd.repeat + 1,
    )


def _results_text(body: Json, masks: Masks) -> str:
    results = masks.value(latest_results(body))
    return "\n".join(each if isinstance(each, str) else canonical(each) for each in results)


def _told(run: Run, fork: Fork, results: dict[str, str], masks: Masks) -> Branching:
    index, runs = fork.index, fork.runs
    if fork.is_in_results:
        given = Counter(results[each.steps[index].response.prompt_id] for each in runs)
        return Branching(
            step=index + 1,
            cause="request",
            kind="request",
            where="tool results",
            ways=ways_of(given),
            distinct=len(given),
        )
    calls = [each.steps[index] if index < len(each.steps) else None for each in runs]
    past = masks if fork.kind == "request" else None
    split = split_of(run, Parting(index, fork.cause, calls), past)
    told = Branching(**dict(split), kind=fork.kind)
    if fork.kind == "harmless":
        found = Counter(part for way in split.ways for part in set(masks.found_in(way.text)))
        kinds = (kind for (kind, _), count in found.items() if count < len(split.ways))
        told.what = " and ".join(dict.fromkeys(kinds)) or "a timestamp or an id"
    elif fork.cause == "endpoint" and not run.redacted:

        def text(each: ProgramRun) -> str:
            step = each.steps[index]
            return step.action if fork.kind == "action" else said_by(step.response)

        texts = Counter(map(text, runs))
        told.ways, told.distinct = ways_of(texts), len(texts)
        for way, (whole, _) in zip(told.ways, texts.most_common(), strict=False):
            way.failed = sum(bool(each.exit_code) for each in runs if text(each) == whole)
    return told
