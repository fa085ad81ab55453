"""The generated docs. `python -m tests.project.reference` rewrites them."""

import inspect
import json
from collections import Counter
from dataclasses import dataclass
from itertools import groupby

import typer
from typer.core import TyperOption

from askagain.options import SECTIONS
from askagain.schema.baseline import Baseline
from askagain.schema.report import Report
from askagain.schema.run import Run
from tests.support.commands import COMMANDS, ROOT

OTHERS = "Others"
INTRODUCTION = """\
# Commands

Generated from the commands by `python -m tests.project.reference`. Defaults are in parentheses.
A command's `--help` explains its most used options, and `--help-all` every one.

Results go to standard output, and progress and errors to standard error. `NO_COLOR` is honoured.

| Exit code | Meaning |
| --- | --- |
| 0 | Done. Finding disagreement is a result, and so is stopping at `--max-total-tokens`. |
| 1 | A check or a verification failed. |
| 2 | Bad usage or input. |
| 3 | The endpoint was unusable, too many requests failed, or a replay met another request. |
| 4 | A check was inconclusive, or a report could not be verified. |
| 130 | Interrupted. |"""


def generated():
    schemas = {"run": Run, "report": Report, "baseline": Baseline}
    pages = {
        f"schemas/{name}.schema.json": json.dumps(model.model_json_schema(), indent=1) + "\n"
        for name, model in schemas.items()
    }
    return pages | {"commands.md": _reference()}


@dataclass(frozen=True)
class Flag:
    name: str
    usage: str
    meaning: str


def _reference():
    taken = {name: _flags(command) for name, command in COMMANDS.items()}
    uses = Counter(flag for flags in taken.values() for flag in flags)
    groups = {section: [] for section in (*SECTIONS, OTHERS)}
    for flag in (flag for flag, count in uses.items() if count > 1):
        sections = (flags[flag] for flags in taken.values() if flags.get(flag) in SECTIONS)
        groups[next(sections, OTHERS)].append(flag)
    parts = [INTRODUCTION]
    for name, command in COMMANDS.items():
        usage = [name, *command.collect_usage_pieces(typer.Context(command))[1:]]
        parts += [f"## askagain {' '.join(usage)}", inspect.cleandoc(command.help)]
        parts.append(_listed(flag for flag in taken[name] if uses[flag] == 1))
        parts.append(_shared(taken[name], groups))
    parts.append("## Shared options")
    for section, flags in groups.items():
        parts += [f"### {section}", _listed(flags)]
    return "\n\n".join(filter(None, parts)) + "\n"


def _listed(flags):
    """Neighbours with one meaning share a line."""
    return "\n".join(
        f"- {', '.join(flag.usage for flag in alike)}: {meaning}"
        for meaning, alike in groupby(flags, key=lambda flag: flag.meaning)
    )


def _shared(taken, groups):
    """A group of which it takes most is named whole, with what it lacks."""
    wholes, singles, names = [], [], {flag.name for flag in taken}
    for section, flags in groups.items():
        has = [flag.name for flag in flags if flag in taken]
        lacks = [flag.name for flag in flags if flag.name not in names]
        if section != OTHERS and len(has) > len(lacks) + 2:
            link = f"[{section}](#{section.lower().replace(' ', '-')})"
            wholes.append(f"{link} (less {', '.join(lacks)})" if lacks else link)
        else:
            singles += has
    return f"Shared options: {', '.join(wholes + singles)}." if wholes or singles else ""


def _flags(command):
    """Each with the section of the help that it is in."""
    flags = {}
    context = typer.Context(command)
    for option in (each for each in command.params if isinstance(each, TyperOption)):
        name = "/".join(option.opts + option.secondary_opts)
        names, help_text = option.get_help_record(context)
        value = "" if option.is_flag else " " + names.split()[-1]
        meaning, _, note = help_text.partition("  [")
        default = f" ({note.removeprefix('default: ').removesuffix(']')})" if note else ""
        flags[Flag(f"`{name}`", f"`{name}{value}`{default}", meaning)] = option.rich_help_panel
    return flags


if __name__ == "__main__":
    for path, text in generated().items():
        (ROOT / "docs" / path).parent.mkdir(exist_ok=True)
        (ROOT / "docs" / path).write_text(text)
