"""What our commands add to Typer's: help in sections, and no echo of what may be a key.

Typer has sections only in its rich help, which reads text as markup and cuts flags short at 80
columns. It does not export the types of the context and the formatter that it passes, hence Any.
"""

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


class Program(TyperGroup):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        """The commands come first, by job, each with its whole first paragraph."""
        jobs: dict[str, list[tuple[str, str]]] = {}
        for name, command in self.commands.items():
            assert isinstance(command, Command)
            summary = (command.help or "").split("\n\n")[0]
            jobs.setdefault(str(command.rich_help_panel), []).append((f"{name:8}", summary))
        _write_example(formatter, self.epilog)
        _write_sections(formatter, jobs | _option_rows(self, ctx))

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        """It is the example, which came before the commands."""


class Command(TyperCommand):
    """Its `epilog` is its example, and an option's `rich_help_panel` is its section."""

    allow_extra_args = True

    def invoke(self, ctx: Any) -> Any:
        if ctx.args:
            # Not quoted: it may be the second half of a header, which is the key.
            raise InputError(
                "An argument belongs to no option. Quote a value that has spaces, as in --header"
                f" 'Name: value'. `askagain {self.name} --help` lists the options."
            )
        return super().invoke(ctx)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        """Typer would put braces or brackets around each argument's metavar."""
        arguments = [each for each in self.params if isinstance(each, TyperArgument)]
        return ["[OPTIONS]", *(each.metavar or each.name.upper() for each in arguments)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        _write_example(formatter, self.epilog)
        _write_sections(formatter, _option_rows(self, ctx))

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        """It is the example, which came before the options."""


def choice_option(flag: str, choices: Sequence[str], **how: Any) -> Any:
    """In place of a Literal, whose error quotes the value: --api is easily given a key."""

    def check(value: str | None) -> str | None:
        if value is not None and value not in choices:
            raise typer.BadParameter(f"choose from {', '.join(choices)}.")
        return value

    metavar = f"[{'|'.join(choices)}]"
    if len(metavar) > _WIDEST_CHOICES:
        metavar, how["help"] = "NAME", f"{', '.join(choices)}. {how['help']}"
    return typer.Option(flag, callback=check, metavar=metavar, **how)


def switch(flag: str, help_text: str, section: str | None = None) -> Any:
    """An option that is off unless it is given, and has no --no- form."""
    return typer.Option(flag, help=help_text, rich_help_panel=section)


def path_option(metavar: str = "FILE", **how: Any) -> Any:
    """Typer would refuse a path that cannot be read, even one that is only written to."""
    return typer.Option(metavar=metavar, readable=False, **how)


def _option_rows(command: Any, ctx: Any) -> dict[str, list[tuple[str, str]]]:
    most_used = getattr(command.callback, "most_used", ())
    sections: dict[str, list[tuple[str, str]]] = {name: [] for name in _SECTIONS}
    for parameter in command.get_params(ctx):
        if isinstance(parameter, TyperOption) and (row := parameter.get_help_record(ctx)):
            section = MOST_USED if parameter.opts[0] in most_used else parameter.rich_help_panel
            sections.setdefault(section or _OTHERS, []).append(row)
    return {name: rows for name, rows in sections.items() if rows}


def _write_sections(formatter: Any, sections: dict[str, list[tuple[str, str]]]) -> None:
    for name, rows in sections.items():
        with formatter.section(name):
            formatter.write_dl(rows, col_max=26)


def _write_example(formatter: Any, example: str | None) -> None:
    if example:
        with formatter.section("Example"):
            for line in example.splitlines():
                formatter.write(f"  {line}\n")
