"""What a trace of release 0.2 lacks, worked out from what it holds."""

from askagain.schema.base import short_digest
from askagain.schema.run import Run
from askagain.tracing.actions import note_actions
from askagain.tracing.harmless import Masks


def lined_up(run: Run) -> Run:
    """A trace of release 0.2 has no actions or gists, so a copy is given them."""
    assert run.trace
    if all(step.action and step.gist for each in run.trace.runs for step in each.steps):
        return run
    trace, masks = run.trace.model_copy(deep=True), Masks(run.trace.ignored)
    gists = {p.id: short_digest(masks.request(p.body)) if p.body else p.id for p in run.prompts}
    for call in (call for each in trace.runs for call in [*each.steps, *each.failed]):
        call.gist, call.action = gists.get(call.response.prompt_id, ""), call.action or call.name
    if not run.redacted:
        trace.set_aside = note_actions(trace.runs, run.prompts, masks)
    return run.model_copy(update={"trace": trace})
