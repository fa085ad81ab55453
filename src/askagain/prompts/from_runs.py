"""The requests of a trace or an audit, as prompts."""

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
    return isinstance(record, dict) and record.get("format") == RUN_FORMAT


def run_drafts(document: Json) -> Iterator[Draft]:
    """Raises ValueError with the cause and the remedy."""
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
    """The commonest request of each step."""
    bodies, parting = {prompt.id: prompt.body for prompt in run.prompts}, trace.parting()
    suspect = trace.suspect or (parting and parting.steps_before + 1)
    for index in range(trace.longest):
        call = trace.usual_call(index)
        draft = request_draft(bodies[call.response.prompt_id], _route(call.api))
        draft.id, draft.family, draft.is_command = f"step-{index + 1}", TASK, True
        draft.suspicion = int(suspect == index + 1)
        asked = {each and (each.gist or each.response.prompt_id) for each in trace.calls_at(index)}
        if draft.suspicion and parting and parting.cause == "request" and len(asked) > 1:
            draft.notes.append(
                f"At step {index + 1} it was the program that sent another request, so the endpoint"
                " may have no part in that split."
            )
        yield draft


def _requests(run: Run) -> Iterator[Draft]:
    """As the headline arm sent them, less its way round the prompt cache."""
    arm = run.arm(run.headline_arm)
    texts: dict[str, set[str]] = {}
    for response in run.responses:
        if response.arm == arm.name and not response.error:
            texts.setdefault(response.prompt_id, set()).add(response.text)
    for prompt in (each for each in run.prompts_of(arm) if each.body):
        body, group = prompt.body, arm.group_of(prompt.id)
        if group and run.api in DIALECTS:
            bypass = run.server.cache_switch if arm.cache == "bypass" else None
            sent = {k: v for k, v in group.parameters.items() if k != bypass and v != FRESH_SALT}
            body = dialect_named(run.api).request(prompt, sent)
        draft = request_draft(body, _route(run.api))
        draft.id, draft.family = prompt.id, prompt.family
        draft.suspicion = max(len(texts.get(prompt.id, ())) - 1, 0)
        yield draft


def _route(api: str | None) -> str:
    return dialect_named(api).usual_path if api in DIALECTS else ""
