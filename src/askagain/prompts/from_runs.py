"""Reading the requests in a run file back as prompts.

The run is either an audit, which repeats prompts, or a trace, which records the requests of a
program step by step. An arm is one condition of sending in a run.
"""

from collections.abc import Iterator

from pydantic import ValidationError

from askagain.dialects import DIALECTS, dialect_named
from askagain.option_names import option
from askagain.prompts.bodies import Draft, request_draft
from askagain.schema.base import Json
from askagain.schema.plan import FRESH_SALT
from askagain.schema.run import Run
from askagain.schema.traces import TASK, Trace
from askagain.schema.upgrades import RUN_FORMAT


def is_run_file(record: object) -> bool:
    """Tell whether a JSON value names the format of askagain's run files."""
    return isinstance(record, dict) and record.get("format") == RUN_FORMAT


def run_drafts(document: Json) -> Iterator[Draft]:
    """Return a draft prompt for each request of an audit, or for each step of a trace.

    Raise ValueError with the cause and the remedy if the run cannot supply prompts.
    """
    try:
        run = Run.model_validate(document)
    except ValidationError:
        raise ValueError("this run file cannot be read. `askagain verify` says why.") from None
    if run.redacted or not any(prompt.body for prompt in run.prompts):
        raise ValueError("this run holds no requests. Give the prompts themselves.")
    if run.is_search:
        raise ValueError(f"this is a diagnosis. Repeat it with {option('against')}.")
    return _steps(run, run.trace) if run.trace else _requests(run)


def _steps(run: Run, trace: Trace) -> Iterator[Draft]:
    """Yield the most common request of each step, and mark the suspect step.

    That is the step that the trace names, or else the first at which its runs diverged.
    """
    bodies, divergence = {prompt.id: prompt.body for prompt in run.prompts}, trace.parting()
    suspect = trace.suspect or (divergence and divergence.steps_before + 1)
    for index in range(trace.longest):
        call = trace.most_common_call(index)
        draft = request_draft(bodies[call.response.prompt_id], _route(call.api))
        draft.id, draft.family, draft.is_command = f"step-{index + 1}", TASK, True
        draft.suspicion = int(suspect == index + 1)
        requests = {
            other and (other.gist or other.response.prompt_id) for other in trace.calls_at(index)
        }
        if draft.suspicion and divergence and divergence.cause == "request" and len(requests) > 1:
            draft.notes.append(
                f"At step {index + 1} it was the program that sent another request, so the endpoint"
                " may have no part in that split."
            )
        yield draft


def _requests(run: Run) -> Iterator[Draft]:
    """Yield the requests as the headline arm sent them, without its prompt cache bypass."""
    arm = run.arm(run.headline_arm)
    texts: dict[str, set[str]] = {}
    for response in run.responses:
        if response.arm == arm.name and not response.error:
            texts.setdefault(response.prompt_id, set()).add(response.text)
    for prompt in (prompt for prompt in run.prompts_of(arm) if prompt.body):
        body, group = prompt.body, arm.group_of(prompt.id)
        if group and run.api in DIALECTS:
            bypass = run.server.cache_switch if arm.cache == "bypass" else None
            sent = {
                key: value
                for key, value in group.parameters.items()
                if key != bypass and value != FRESH_SALT
            }
            body = dialect_named(run.api).request(prompt, sent)
        draft = request_draft(body, _route(run.api))
        draft.id, draft.family = prompt.id, prompt.family
        draft.suspicion = max(len(texts.get(prompt.id, ())) - 1, 0)
        yield draft


def _route(api: str | None) -> str:
    """Return the standard path of an API, or "" if the API is not known."""
    return dialect_named(api).default_path if api in DIALECTS else ""
