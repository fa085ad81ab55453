"""What our commands add to Typer's: help in sections, and no echo of what may be a key.

Typer has sections only in its rich help, which reads text as markup and cuts flags short at 80
columns. It does not export the types of the context and the formatter that it passes, hence Any.
"""

import textwrap
from collections.abc import Sequence
from typing import Any

import typer
from typer.core import TyperArgument, TyperCommand, TyperGroup, TyperOption

from askagain.errors import InputError
from askagain.options import SECTIONS

START_HERE, CHANGES = "Start here", "Changes, agents and evaluations"
IN_CI, RUN_FILES = "In CI", "Run files and more"
MOST_USED, _OTHERS = "Most used", "Options"
_SECTIONS = (MOST_USED, *SECTIONS, _OTHERS)
_WIDEST_CHOICES = 60
HELP_ALL = "--help-all"
_MAX_OPTIONS_EXPLAINED = 18


class Program(TyperGroup):
    """The top-level `askagain` command, whose help groups the commands by job."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """Write the example, the commands by job with their first paragraphs, then the options."""
        jobs: dict[str, list[tuple[str, str]]] = {}
        for name, command in self.commands.items():
            assert isinstance(command, Command)
            summary = (command.help or "").split("\n\n")[0]
            jobs.setdefault(str(command.rich_help_panel), []).append((f"{name:8}", summary))
        _write_example(formatter, self.epilog)
        _write_sections(formatter, jobs | _option_rows(self, ctx))

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        """Write nothing, because the epilog is the example, which came before the commands."""


class Command(TyperCommand):
    """A command whose `epilog` is its example. An option's `rich_help_panel` is its section."""

    allow_extra_args = True

    def invoke(self, ctx: Any) -> Any:
        """Run the command, or refuse an extra argument without echoing it."""
        if ctx.args:
            # Not quoted: it may be the second half of a header, which is the key.
            raise InputError(
                "An argument belongs to no option. Quote a value that has spaces, as in --header"
                f" 'Name: value'. `askagain {self.name} --help` lists the options."
            )
        return super().invoke(ctx)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        """Return the usage line's parts, without the brackets that Typer puts around metavars."""
        arguments = [parameter for parameter in self.params if isinstance(parameter, TyperArgument)]
        return [
            "[OPTIONS]",
            *(parameter.metavar or parameter.name.upper() for parameter in arguments),
        ]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """Write the example and the most used options, and then name or explain the others."""
        _write_example(formatter, self.epilog)
        sections = _option_rows(self, ctx)
        if ctx.meta.get(HELP_ALL) or len(self.params) <= _MAX_OPTIONS_EXPLAINED:
            _write_sections(formatter, sections)
            return
        _write_sections(formatter, {MOST_USED: sections.pop(MOST_USED)})
        # Typer would break a line at the hyphen within a flag.
        flags = " ".join(flag for rows in sections.values() for flag in _flags_in(rows))
        with formatter.section(f"More options, which {HELP_ALL} explains"):
            for line in textwrap.wrap(flags, formatter.width - 2, break_on_hyphens=False):
                formatter.write(f"  {line}\n")

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Parse the arguments, and note which of its names the help was asked for by."""
        ctx.meta[HELP_ALL] = HELP_ALL in args
        return super().parse_args(ctx, args)

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        """Write nothing, because the epilog is the example, which came before the options."""


def choice_option(flag: str, choices: Sequence[str], **keywords: Any) -> Any:
    """Declare an option with fixed choices, whose error does not quote the value.

    Typer's error for a Literal does quote it, and --api is easily given a key by mistake.
    """

    def check(value: str | None) -> str | None:
        if value is not None and value not in choices:
            raise typer.BadParameter(f"choose from {', '.join(choices)}.")
        return value

    metavar = f"[{'|'.join(choices)}]"
    if len(metavar) > _WIDEST_CHOICES:
        metavar, keywords["help"] = "NAME", f"{', '.join(choices)}. {keywords['help']}"
    return typer.Option(flag, callback=check, metavar=metavar, **keywords)


def switch(flag: str, help_text: str, section: str | None = None) -> Any:
    """Declare an option that is off unless it is given, and has no --no- form."""
    return typer.Option(flag, help=help_text, rich_help_panel=section)


def path_option(metavar: str = "FILE", **keywords: Any) -> Any:
    """Declare an option that takes a path, which need not be readable.

    Typer would refuse a path that cannot be read, even one that is only written to.
    """
    return typer.Option(metavar=metavar, readable=False, **keywords)


def _option_rows(command: Any, ctx: Any) -> dict[str, list[tuple[str, str]]]:
    """Return the help rows of a command's options, by section."""
    most_used = getattr(command.callback, "most_used", ())
    sections: dict[str, list[tuple[str, str]]] = {name: [] for name in _SECTIONS}
    for parameter in command.get_params(ctx):
        if isinstance(parameter, TyperOption) and (row := parameter.get_help_record(ctx)):
            section = MOST_USED if parameter.opts[0] in most_used else parameter.rich_help_panel
            sections.setdefault(section or _OTHERS, []).append(row)
    return {name: rows for name, rows in sections.items() if rows}


def _flags_in(rows: list[tuple[str, str]]) -> list[str]:
    """Return the long flags of these rows of the help, but for --help itself."""
    words = (word.rstrip(",") for usage, _ in rows for word in usage.split())
    return [word for word in words if word.startswith("--") and not word.startswith("--help")]


def _write_sections(formatter: Any, sections: dict[str, list[tuple[str, str]]]) -> None:
    for name, rows in sections.items():
        with formatter.section(name):
            formatter.write_dl(rows, col_max=26)


def _write_example(formatter: Any, example: str | None) -> None:
    if example:
        with formatter.section("Example"):
            for line in example.splitlines():
                formatter.write(f"  {line}\n")
