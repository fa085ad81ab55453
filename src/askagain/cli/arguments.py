"""Turns parsed command-line flags into the arguments of the Python API."""

import os
import shlex
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast, get_origin

import askagain
from askagain.endpoint.target import Endpoint
from askagain.errors import InputError
from askagain.options import DeclaredOption, PromptOptions, Settings, declared_in

if TYPE_CHECKING:
    from askagain.schema.plan import PromptSet

Flags = Mapping[str, Any]


def endpoint_from(flags: Flags, or_else: str = "", dry_run: bool = False) -> Endpoint:
    """Build the Endpoint that the flags name, falling back on OPENAI_BASE_URL for its URL.

    A dry run needs no URL. `or_else` is an alternative for the error about a missing one to offer.
    """
    given = _given(flags, Endpoint)
    base_url = given.get("base_url") or os.environ.get("OPENAI_BASE_URL")
    if not base_url and not dry_run:
        raise InputError(
            "No server was named. Give --base-url, such as --base-url localhost:8080, or set"
            " OPENAI_BASE_URL." + (f" Or give {or_else}." if or_else else "")
        )
    headers = {}
    for header in given.get("headers", ()):
        name, _, value = header.partition(":")
        if not value.strip():
            raise InputError("Quote each header as one argument: --header 'Name: value'.")
        headers[name.strip()] = value.strip()
    given.update(base_url=base_url or "localhost", headers=headers)
    return Endpoint(**given)


def prompts_from(
    flags: Flags, default: "PromptSet | None" = None, default_limit: int | None = None
) -> "PromptSet":
    """Load the prompts that the flags name, or else `default`.

    `default_limit` applies only to a set that was named with --set.
    """
    given = _given(flags, PromptOptions)
    if "prompt" in given and "source" in given:
        raise InputError("--prompt and --set each give the prompts. Use one of them.")
    if "source" in given:
        given.setdefault("limit", default_limit)
    if source := list(given.pop("prompt", ())) or default:
        given.setdefault("source", source)
    return askagain.load_prompts(sample_seed=flags.get("shuffle_seed") or 0, **given)


def prompts_if_given(flags: Flags) -> "PromptSet | None":
    """Load the prompts that the flags name, or return None if no prompt option was given."""
    return prompts_from(flags) if _given(flags, PromptOptions) else None


def refuse_live_options(flags: Flags, why: str, but: Collection[str] = ()) -> None:
    """Raise InputError if an option for asking a server was given, other than those in `but`.

    Where no server is asked, such an option would be dropped in silence. `why` ends the message.
    """
    for holder in (Endpoint, PromptOptions, Settings):
        if name := next((name for name in _given(flags, holder) if name not in but), None):
            raise InputError(f"{declared_in(holder)[name].flag} is for asking a server, {why}")


def refuse_mixing(flags: Flags, run: Path | None, arm: str | None) -> None:
    """Refuse a server's options with a run file, and --arm without one.

    This is for `pin` and `check`, which take either a run file or a server.
    """
    if run:
        refuse_live_options(flags, "and a run file was given. Use one or the other.")
    elif arm:
        raise InputError("--arm picks from a run file. Give one, or leave it out.")


def command_for(name: str, endpoint: Endpoint, flags: Flags) -> list[str]:
    """Return the words of a command to paste, with the same server and the same grader."""
    from askagain.wording.commands import path_word, url_option

    grader = [f"--grader {path_word(flags['grader'])}"] if flags["grader"] else []
    return [f"askagain {name} {url_option(endpoint.public_url)}", *connection_words(flags), *grader]


def connection_words(flags: Flags) -> list[str]:
    """Return the endpoint's options other than its URL, quoted for a shell.

    A shell variable stands for the value of each header.
    """
    from askagain.wording.recheck_command import header_option

    words = []
    for name, value in _given(flags, Endpoint).items():
        if name == "headers":
            words += [header_option(header.partition(":")[0].strip()) for header in value]
        elif name != "base_url" and (name != "api_key_env" or value in os.environ):
            words.append(f"{declared_in(Endpoint)[name].flag} {shlex.quote(str(value))}")
    return words


def settings_from(flags: Flags) -> Settings:
    """Return the settings that were given as flags, parsed into their types."""
    declared = declared_in(Settings)
    given = _given(flags, Settings)
    return cast(Settings, {name: _parsed(declared[name], value) for name, value in given.items()})


def _given(flags: Flags, holder: type) -> dict[str, Any]:
    """Return the flags that `holder` declares and that have a value."""
    return {name: flags[name] for name in declared_in(holder) if flags.get(name) is not None}


def _parsed(declared: DeclaredOption, value: Any) -> Any:
    """Parse a flag's value where it is a comma-separated list of numbers, `none` or JSON."""
    if declared.makes_grid or declared.takes_none:
        values = [_number(declared, part) for part in value.split(",")]
        return values if len(values) > 1 else values[0]
    if get_origin(declared.kind) is dict:
        from askagain.files.records import parse_json

        try:
            return parse_json(value)
        except ValueError as error:
            raise InputError(
                f"""{declared.flag} is not valid JSON ({error}). Write it as '{{"top_k": 1}}'."""
            ) from None
    return value


def _number(declared: DeclaredOption, text: str) -> Any:
    """Parse one number of the option's type, or `none` if the option takes that."""
    if declared.takes_none and text.strip().lower() == "none":
        return None
    try:
        return declared.kind(text)
    except ValueError:
        kind = "a whole number" if declared.kind is int else "a number"
        # The value is not quoted, since --k is easily mistaken for the option that takes a key.
        raise InputError(f"{declared.flag}: a value is not {kind}. Fix it.") from None
