"""Choosing a run's API, and putting each prompt in that API's form.

A dialect is the wire format of one API. A prompt's neutral body is its form as a chat request, and
`Prompt.written` holds the request as the user wrote it, with the API that it seems to be for.
"""

from dataclasses import replace

from askagain.dialects import DEFAULT_API, dialect_named
from askagain.dialects.dialect import CannotSendError
from askagain.dialects.neutral import with_system_message
from askagain.endpoint.target import Endpoint
from askagain.errors import InputError
from askagain.option_names import option, option_with_value
from askagain.schema.base import Json
from askagain.schema.plan import Prompt, PromptSet

# A URL that ends in the route of one of these APIs names just the server. Programs rely on that.
_PASTED_AS_BASE = ("completions", "ollama")


def routed(
    endpoint: Endpoint, prompts: PromptSet, *, as_written: bool
) -> tuple[Endpoint, PromptSet]:
    """Return the endpoint with its API chosen, and the prompts with notes about that choice."""
    api, pasted = endpoint.api, endpoint.pasted_api
    if not endpoint.is_api_chosen:
        by_url = None if pasted in _PASTED_AS_BASE else pasted
        api = _asked_for(prompts.prompts, as_written) or by_url or DEFAULT_API
    path, notes = dialect_named(api).default_path, []
    written = {p.written.api: p.written.is_certain for p in prompts.prompts if p.written}
    for other, is_certain in written.items():
        if other != api:
            notes.append(
                f"A body {'is' if is_certain else 'seems'} written for"
                f" {dialect_named(other).default_path}, and goes to {path} in that API's form."
                f" {option_with_value('api', other)} sends it as written."
            )
    if pasted not in (None, api, *written) and not endpoint.is_api_chosen:
        notes.append(
            f"The URL ends in another route, and the requests go to {path}."
            f" {option_with_value('api', pasted)} sends them there."
        )
    if moved := _respelled_fields(prompts.prompts, api):
        is_kept = as_written and all(prompt.verbatim for prompt in prompts.prompts)
        notes.append(
            f"{path} does not take these where the body has them, so a server would ignore or"
            f" refuse them: {', '.join(moved)}. "
            + (
                "They are sent as written."
                if is_kept
                else "The plan shows what goes in their place."
            )
        )
    if (lacks := dialect_named(api).lacks) and dialect_named(api).gives == "text":
        notes.append(f"{path} has no {' and no '.join(lacks)}.")
    with_notes = prompts.model_copy(update={"notes": prompts.notes + notes})
    return replace(endpoint, api=str(api)), with_notes


def in_dialect(prompt: Prompt, api: str, system: str | None) -> Prompt:
    """Return the prompt in this API's form, with `system`, if given, as its system message."""
    neutral, written = prompt.neutral_body, prompt.written
    if not isinstance(neutral.get("messages"), list):
        raise InputError(f"Prompt {prompt.id} has no messages. Give it some.")
    if system is not None:
        neutral = neutral | {"messages": with_system_message(neutral["messages"], system)}
    if written and written.body and written.api == api:
        body = _as_written(prompt.id, written.body, api, system)
    else:
        body = _translated(prompt, neutral, api)
    return prompt.model_copy(
        update={"body": body, "neutral": None if body == neutral else neutral, "written": None}
    )


def _as_written(prompt_id: str, body: Json, api: str, system: str | None) -> Json:
    """Return the body as the user wrote it, changing only its system message."""
    try:
        return body if system is None else dialect_named(api).with_system(body, system)
    except CannotSendError as error:
        raise InputError(
            f"Prompt {prompt_id} has {error}, so it takes no system message. Leave that out."
        ) from None


def _translated(prompt: Prompt, neutral: Json, api: str) -> Json:
    """Encode the neutral body for this API, or raise InputError if the API cannot express it."""
    written, dialect = prompt.written, dialect_named(api)
    try:
        if (
            written
            and written.body
            and (feature := dialect_named(written.api).exclusive_feature(written.body))
        ):
            raise CannotSendError(feature, written.api)
        if (
            written
            and written.is_certain
            and (own := dialect_named(written.api)).gives != dialect.gives
        ):
            raise CannotSendError(f"a request for {own.gives}", written.api)
        if neutral.get("n") not in (None, 1) and not dialect.takes_n:
            raise CannotSendError("several choices")
        return dialect.encode(neutral)
    except CannotSendError as error:
        better = written.api if written and written.api != api else error.better_api
        raise InputError(
            f"Prompt {prompt.id} has {error}, which {option_with_value('api', api)}"
            " cannot send. Use"
            f" {option_with_value('api', better)}."
        ) from None


def _respelled_fields(prompts: list[Prompt], api: str) -> list[str]:
    """List the fields that the prompts have where this API does not take them.

    A misplaced field may be the very fault that is being reported.
    """
    dialect = dialect_named(api)
    moved: dict[str, None] = {}
    for prompt in prompts:
        if prompt.written and prompt.written.api == api:
            given = dialect.parameters_of(prompt.written.body or prompt.body)
            moved |= dict.fromkeys(dialect.misplaced_in(given))
    return list(moved)


def _asked_for(prompts: list[Prompt], as_written: bool) -> str | None:
    """Return the API that the prompts were written for, or None if they do not point to one."""
    written = [(prompt.id, prompt.written) for prompt in prompts if prompt.written]
    wanted = {original.api: prompt_id for prompt_id, original in written if original.is_certain}
    if not wanted:
        likely = {original.api for _, original in written}
        if as_written and len(likely) == 1 and len(written) == len(prompts):
            return likely.pop()
        wanted = {
            dialect_named(original.api).chat_api: prompt_id for prompt_id, original in written
        }
        wanted.pop(DEFAULT_API, None)
    if len(wanted) > 1:
        routes = [
            f"{name} is for {dialect_named(api).default_path}" for api, name in wanted.items()
        ]
        raise InputError(
            f"A run speaks one API, but prompt {' and '.join(routes)}. Split the file, or send them"
            f" all to one with {option('api')}."
        )
    return next(iter(wanted), None)
