"""Rereading: having a server score given answers token by token, to see if it would give them."""

from pathlib import Path
from typing import Unpack

from askagain import limits
from askagain.api.blocking import blocking
from askagain.api.conducting import Job, conduct
from askagain.api.running import checked_inputs, for_endpoint
from askagain.api.storing import for_analysis
from askagain.endpoint.target import Endpoint
from askagain.errors import InputError
from askagain.option_names import option
from askagain.options import Settings
from askagain.prompts.loading import PromptSource, load_prompts
from askagain.rereading.answers import Given, from_request, from_run
from askagain.rereading.experiment import Rereading
from askagain.runner.events import Listener, ignore
from askagain.runner.sending.endpoint_target import EndpointTarget
from askagain.schema.response import Response
from askagain.schema.run import Run


async def reread_async(
    endpoint: str | Endpoint,
    source: Run | PromptSource,
    *,
    answer: str | Path | Response | None = None,
    limit: int = limits.DEFAULT_REREAD_ANSWERS,
    out: str | Path | None = None,
    resume: bool = False,
    force: bool = False,
    on_event: Listener = ignore,
    **settings: Unpack[Settings],
) -> Run:
    """Measure whether this server would have given these answers.

    `source` is a run or a trace, of which `limit` answers are read. With `answer`, `source` is the
    one request that got that answer. A `str` is the answer's text, and a `Path` is a file that
    holds the text or the server's whole reply.

    Pass the run to `analyse`, whose report has the result in `symptom` and `reread`.
    """
    if not 1 <= limit <= limits.REREAD_ANSWERS:
        raise InputError(f"{option('limit')} must be from 1 to {limits.REREAD_ANSWERS:,}.")
    inputs = [Path(source)] if isinstance(source, str | Path) else []
    inputs += [answer] if isinstance(answer, Path) else []
    if out and Path(out).resolve() in [path.resolve() for path in inputs]:
        raise InputError(f"That would replace a file to read. Choose another {option('out')}.")
    given = _answers_to_reread(source, answer, limit)
    endpoint, prompts, sent = for_endpoint(
        Rereading, endpoint, *checked_inputs(given.prompts, settings)
    )
    job = Job(Rereading(Given(prompts, given.answers), sent), EndpointTarget(endpoint), out)
    return await conduct(job, resume=resume, force=force, on_event=on_event)


reread = blocking(reread_async)


def _answers_to_reread(
    source: Run | PromptSource, answer: str | Path | Response | None, limit: int
) -> Given:
    """Return the prompts and answers from a run, or from one request and its answer."""
    if answer is not None and not isinstance(source, Run):
        return from_request(load_prompts(source), answer)
    if answer is not None:
        raise InputError(f"A run holds its own answers. Leave {option('answer')} out.")
    with_answer = f"If it is a request, give the answer that it got with {option('answer')}."
    if not isinstance(source, Run | str | Path):
        raise InputError(f"That is no run. {with_answer}")
    try:
        run = for_analysis(source)
    except InputError as error:
        raise InputError(f"{error} {with_answer}") from None
    return from_run(run, limit)
