"""How an error names an option: as a flag on the command line, and as an argument in Python."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_ON_COMMAND_LINE = ContextVar("on_command_line", default=False)


@contextmanager
def on_command_line() -> Iterator[None]:
    """Name options as command-line flags for as long as the block lasts."""
    token = _ON_COMMAND_LINE.set(True)
    try:
        yield
    finally:
        _ON_COMMAND_LINE.reset(token)


def cli_or_python(flag: str, python: str) -> str:
    """Return `flag` on the command line and `python` elsewhere.

    This is for options that the two interfaces do not name alike.
    """
    return flag if _ON_COMMAND_LINE.get() else python


def option(name: str) -> str:
    """Return an option's name as the user would write it: `--max-tokens` or `max_tokens`."""
    return cli_or_python(flag_of(name), f"`{name}`")


def option_with_value(name: str, value: Any) -> str:
    """Return an option with its value, as the user would write it.

    For example, `--api chat` or `api='chat'`, and `--no-control` or `control=False`.
    """
    if isinstance(value, bool):
        flag = flag_of(name if value else f"no_{name}")
    else:
        flag = f"{flag_of(name)} {'none' if value is None else value}"
    return cli_or_python(flag, f"{name}={value!r}")


def format_at(name: str) -> str:
    """Return the file format option with its value: `--format text` or `file_format='text'`."""
    return cli_or_python(f"--format {name}", f"file_format={name!r}")


def flag_of(name: str) -> str:
    """Return the flag for a Python name, such as `--max-tokens` for `max_tokens`."""
    return "--" + name.replace("_", "-")
