"""From parsed options to the API's arguments."""

import os
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any, cast

from askagain.endpoint.target import Endpoint
from askagain.errors import InputError
from askagain.files.records import parse_json
from askagain.measuring.settings import Settings
from askagain.prompts.loading import load_prompts
from askagain.schema.plan import PromptSet

Options = Mapping[str, Any]

_SHARED_WITH_SECOND = (
    "api",
    "ca_bundle",
    "connect_timeout",
    "first_byte_timeout",
    "idle_timeout",
    "timeout",
    "max_response_mib",
)


def endpoint_from(options: Options) -> Endpoint:
    base_url = options["base_url"] or os.environ.get("OPENAI_BASE_URL")
    if not base_url and not options["dry_run"]:
        raise InputError(
            "No server was named. Give --base-url, such as --base-url localhost:8080, or set"
            " OPENAI_BASE_URL."
        )
    headers = {}
    for header in options["header"] or ():
        name, colon, value = header.partition(":")
        headers[name.strip() if colon else ""] = value.strip()
    given = {field.name: options[field.name] for field in fields(Endpoint) if field.name in options}
    given |= {"base_url": base_url or "localhost", "headers": headers}
    return Endpoint(**given)


def second_endpoint_from(options: Options) -> Endpoint | None:
    """It gets neither the first one's key nor its headers."""
    if not options["compare_endpoint"]:
        if options["compare_model"] or options["compare_api_key_env"] or options["compare_api"]:
            raise InputError("The --compare options need --compare-endpoint. Give its URL.")
        return None
    shared = {name: options[name] for name in _SHARED_WITH_SECOND} | {
        "api": options["compare_api"] or options["api"]
    }
    return Endpoint(
        options["compare_endpoint"],
        options["compare_model"],
        api_key_env=options["compare_api_key_env"],
        **shared,
    )


def prompts_from(
    options: Options, default: str | PromptSet, default_limit: int | None = None
) -> PromptSet:
    if options["prompt"] and options["prompt_set"]:
        raise InputError("--prompt and --set each give the prompts. Use one of them.")
    limit = (
        default_limit if options["limit"] is None and options["prompt_set"] else options["limit"]
    )
    return load_prompts(
        list(options["prompt"] or ())
        or (default if options["prompt_set"] is None else options["prompt_set"]),
        column=options["column"],
        file_format=options["file_format"],
        encoding=options["encoding"],
        limit=limit,
        sample_seed=options["shuffle_seed"],
    )


def file_options_from(options: Options) -> dict[str, Any]:
    return {name: options[name] for name in ("out", "resume", "force")}


def settings_from(options: Options) -> Settings:
    given = {
        name: options[name] for name in Settings.__annotations__ if options.get(name) is not None
    }
    parsers: dict[str, Callable[[str], float]] = {
        "k": int,
        "temperature": float,
        "seed": int,
        "max_tokens": int,
    }
    for name in parsers.keys() & given.keys():
        values = [_number(name, part, parsers[name]) for part in str(given[name]).split(",")]
        given[name] = values if len(values) > 1 else values[0]
    if "extra_body" in given:
        try:
            given["extra_body"] = parse_json(given["extra_body"])
        except ValueError as error:
            raise InputError(
                f"""--extra-body is not valid JSON ({error}). Write it as '{{"top_k": 1}}'."""
            ) from None
    if "num_ctx" in given and options["api"] != "ollama":
        raise InputError("Only Ollama's own API takes --num-ctx. Add --api ollama.")
    return cast(Settings, given)


def _number(name: str, text: str, parse: Callable[[str], float]) -> float | None:
    if text.strip().lower() == "none" and name != "k":
        return None
    try:
        return parse(text)
    except ValueError:
        kind = "a whole number" if parse is int else "a number"
        raise InputError(
            f"--{name.replace('_', '-')}: {text[:40]!r} is not {kind}. Mend it."
        ) from None
