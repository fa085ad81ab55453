"""The command that repeats a diagnosis, to see whether a change to the server helped."""

import json
import re
import shlex
from collections.abc import Iterator
from typing import Any

from askagain.dialects import DEFAULT_API
from askagain.option_names import flag_of
from askagain.options import DIAGNOSED_PROMPTS, PromptOptions, Settings, declared_in
from askagain.schema.plan import Spec
from askagain.schema.run import Run

_PATHS = ("source", "ca_bundle", "system_file", "against")
_OUT = "--out after.json"


def recheck_command(run: Run) -> str:
    """Return the shell command that checks whether a diagnosis's findings are fixed.

    A diagnosis that was written to a file is checked against that. Any other is run again. What the
    run does not hold becomes a shell variable, and the shell refuses one that is unset.
    """
    spec = run.spec or Spec()
    words = ["askagain diagnose", '--base-url "$BASE_URL"']
    if spec.out:
        return " ".join([*words, *recheck_options(run), *_option("against", spec.out), _OUT])
    words += _option("model", run.model)
    # A file's bodies could choose another API than the one that this run was told to use.
    if run.api != DEFAULT_API or spec.prompts is None or "source" in spec.prompts:
        words += _option("api", run.api or DEFAULT_API)
    for name in spec.header_names:
        words.append(header_option(name))
    settings = dict(spec.settings)
    if spec.prompts is None:
        words.append(f"--set {_variable('prompts')}")
    for name, value in (spec.prompts or {}).items():
        if name == "sample_seed":
            settings |= {"shuffle_seed": value} if value or "shuffle_seed" in settings else {}
        elif name in declared_in(PromptOptions):
            words += _option(name, value)
    count = sum(not prompt.own for prompt in run.prompts)
    if count > DIAGNOSED_PROMPTS and "limit" not in (spec.prompts or {}):
        words += _option("limit", count)
    return " ".join([*words, *_options(settings | spec.connection), _OUT])


def recheck_options(run: Run) -> list[str]:
    """Return the options that `--against` does not take from the file.

    They say how to connect, and how much load the server may be sent.
    """
    spec = run.spec or Spec()
    load = {name: spec.settings[name] for name in ("k", "max_rps") if name in spec.settings}
    return [*map(header_option, spec.header_names), *_options(spec.connection | load)]


def header_option(name: str) -> str:
    """Return a --header option whose value is a shell variable named after the header."""
    return f"--header {_quoted(f'{name}: ')}{_variable(name)}"


def _options(values: dict[str, Any]) -> Iterator[str]:
    """Yield the shell words for these options, skipping any whose name is not a plain one."""
    for name, value in values.items():
        # The names come from a file that anyone may have written.
        if re.fullmatch("[a-z_]+", name):
            yield from _option(name, value)


def _option(name: str, value: Any) -> Iterator[str]:
    """Yield one option as its flag and its value, quoted for a shell."""
    declared = declared_in(Settings).get(name) or declared_in(PromptOptions).get(name)
    flag = declared.flag if declared else flag_of(name)
    if isinstance(value, list):
        for item in value if name == "prompt" else value[:1]:
            yield from _option(name, item)
    elif isinstance(value, bool):
        if value or not declared or declared.option.default is not False:
            yield flag if value else flag_of(f"no_{name}")
    elif value is None:
        yield f"{flag} {'none' if declared and declared.takes_none else _variable(name)}"
    elif name in _PATHS and str(value).startswith("~/"):
        yield f"{flag} ~/{_quoted(value[2:])}"
    else:
        yield f"{flag} {_quoted(value if isinstance(value, str) else json.dumps(value))}"


def _variable(name: str) -> str:
    """Return a reference to a shell variable that fails if the variable is unset or empty."""
    return '"${' + re.sub(r"^(?=\d)|[^A-Z0-9]", "_", name.upper()) + ':?}"'


def _quoted(text: str) -> str:
    """Quote text on one printable line, for bash and zsh."""
    if text.isprintable():
        return shlex.quote(text)
    spelled = (
        character if character.isprintable() and character not in "\\'" else _bytes_of(character)
        for character in text
    )
    return f"$'{''.join(spelled)}'"


def _bytes_of(character: str) -> str:
    """Return a character as the escapes that a shell reads within $'...'."""
    return "\\n" if character == "\n" else "".join(f"\\x{byte:02x}" for byte in character.encode())
