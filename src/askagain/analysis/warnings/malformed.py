"""Warnings of malformed answers that are too rare, or too much the model's own, to fail a check."""

from collections import Counter

from askagain.analysis.health.messages import unrunnable_calls
from askagain.analysis.health.runs import RunFault, answers_in
from askagain.analysis.health.signs import is_finished
from askagain.analysis.warnings import Sighting
from askagain.schema.formatting import counted, listed
from askagain.schema.run import Run


def malformed_answers(faults: list[RunFault]) -> Sighting | None:
    """Warn of a few answers with special tokens in them, or with a part in the wrong field."""
    rare = [fault for fault in faults if not (fault.is_clear or fault.sign.kind == "broken_call")]
    if not rare:
        return None
    clauses = [
        f"{fault.hits.total():,} of {counted(fault.tries.total(), 'response')} {fault.sign.seen}"
        for fault in rare
    ]
    return Sighting(
        f"{'; '.join(clauses)}.",
        f"Run “askagain diagnose” on {rare[0].first.response.prompt_id}, to see what brings it on.",
    )


def invalid_tool_calls(run: Run, *_: object) -> Sighting | None:
    """Warn of tool calls that name an unknown tool or have invalid arguments."""
    if not any(prompt.neutral_body.get("tools") for prompt in run.prompts):
        return None
    # The cap may have cut a call's name or its arguments.
    calling = [
        (request, response)
        for request, response in answers_in(run)
        if response.tool_calls and is_finished(response)
    ]
    faults = Counter(
        fault
        for request, response in calling
        if request.tools
        for fault in unrunnable_calls(request, response)
    )
    if not faults:
        return None
    total = counted(sum(len(response.tool_calls) for _, response in calling), "tool call")
    named = listed([f"{count}× {fault}" for fault, count in faults.most_common()], 3)
    return Sighting(
        f"Of {total}, {faults.total():,} would not run: {named}.",
        "They count as answers here. Check the server's chat template and tool-call parser.",
    )
