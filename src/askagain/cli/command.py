"""Commands and options on click, with help in sections."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import MISSING, fields, is_dataclass
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import click

from askagain.dialects import MODULES
from askagain.errors import InputError
from askagain.options import ENDPOINT, SECTIONS, Declared, declared_in

PATH = click.Path(path_type=Path, readable=False)

_FIRST = "Most used"


class Flag(click.Option):
    """An option under a heading of the help. `shown_default` is only shown, never passed on."""

    def __init__(
        self,
        names: list[str],
        help_text: str,
        section: str = "Options",
        shown_default: Any = None,
        **more: Any,
    ) -> None:
        default = more.get("default", shown_default)
        self.section, self.meaning = section, help_text
        self.default_text = "on" if default is True else ""
        if default is not None and not isinstance(default, bool):
            self.default_text = str(default)
        shown = f" [default: {self.default_text}]" if self.default_text else ""
        super().__init__(names, help=help_text + shown, **more)


class OneOf(click.Choice[str]):
    def get_invalid_choice_message(self, value: Any, ctx: click.Context | None) -> str:
        # Not quoted: --api is easily taken for the place of a key.
        return f"choose from {', '.join(self.choices)}."


class Command(click.Command):
    allow_extra_args = True

    def __init__(
        self, *args: Any, example: str = "", first: Sequence[str] = (), **more: Any
    ) -> None:
        """`first` are the flags that a newcomer needs, which lead the help."""
        super().__init__(*args, **more)
        self.example, self._first = example, first

    def invoke(self, ctx: click.Context) -> Any:
        if ctx.args:
            # Not quoted: it may be the second half of a header, which is the key.
            raise InputError(
                "An argument belongs to no option. Quote a value that has spaces, as in --header"
                f" 'Name: value'. `askagain {self.name} --help` lists the options."
            )
        return super().invoke(ctx)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        if self.example:
            with formatter.section("Example"):
                for line in self.example.splitlines():
                    formatter.write(f"  {line}\n")
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (row := parameter.get_help_record(ctx)):
                is_first = parameter.opts[-1] in self._first
                section = _FIRST if is_first else getattr(parameter, "section", "Options")
                sections.setdefault(section, []).append(row)
        is_a_run = ENDPOINT in sections
        order = [_FIRST, *(SECTIONS if is_a_run else ()), *sections]
        for section in sorted(sections, key=order.index):
            with formatter.section(section):
                formatter.write_dl(sections[section], col_max=26)


def command(
    name: str, *parameters: click.Parameter, example: str = "", first: Sequence[str] = ()
) -> Callable[[Callable[..., None]], click.Command]:
    """The function gets each parameter as a keyword, and its docstring is the help."""
    return click.command(name, cls=Command, params=list(parameters), example=example, first=first)


def flags_for(holder: type, without: Iterable[str] = ()) -> list[Flag]:
    """For the options of Settings, PromptOptions or Endpoint. One that is left out gives None."""
    defaults = {f.name: f.default for f in fields(holder)} if is_dataclass(holder) else {}
    return [
        flag_for(each, None if defaults.get(name) is MISSING else defaults.get(name))
        for name, each in declared_in(holder).items()
        if name not in without
    ]


def flag_for(declared: Declared, field_default: Any = None) -> Flag:
    option, kind, flag = declared.option, declared.kind, declared.flag
    how: dict[str, Any] = {"metavar": option.metavar or flag.rpartition("-")[2].upper()}
    if kind is bool:
        flag += "" if option.default is False else f"/--no-{flag.removeprefix('--')}"
        how = {"is_flag": True}
    elif declared.name == "api":
        how = {"type": OneOf(list(MODULES))}
    elif get_origin(kind) is Literal:
        how = {"type": OneOf(get_args(kind))}
    elif get_origin(kind) in (list, Mapping):
        how["multiple"] = True
    elif kind in (int, float) and not (declared.makes_grid or declared.takes_none):
        how["type"] = kind
    shown = option.default if field_default is None else field_default
    made = Flag([flag, declared.name], option.help, option.section, shown, **how)
    if kind is bool:
        made.default = None
    return made
