"""The generated docs. `python -m tests.project.reference` rewrites them."""

import inspect
import json

import typer
from typer.core import TyperOption

from askagain.schema.baseline import Baseline
from askagain.schema.report import Report
from askagain.schema.run import Run
from tests.support.commands import COMMANDS, ROOT

INTRODUCTION = """\
# Commands

Generated from the commands by `python -m tests.project.reference`.

Results go to standard output, and progress and errors to standard error. `NO_COLOR` is honoured.

| Exit code | Meaning |
| --- | --- |
| 0 | Done. Finding disagreement is a result, and so is stopping at `--max-total-tokens`. |
| 1 | A check or a verification failed. |
| 2 | Bad usage or input. |
| 3 | The endpoint was unusable, too much was unscorable, or a replay met another request. |
| 4 | A check was inconclusive, or a report could not be verified. |
| 130 | Interrupted. |
"""


def generated():
    schemas = {"run": Run, "report": Report, "baseline": Baseline}
    pages = {
        f"schemas/{name}.schema.json": json.dumps(model.model_json_schema(), indent=1) + "\n"
        for name, model in schemas.items()
    }
    return pages | {"commands.md": "\n".join([INTRODUCTION, *_commands()])}


def _commands():
    told = {}
    for command in COMMANDS.values():
        rows = _rows(command)
        shared = [key for key, row in rows.items() if told.get(key) == row]
        rows = {key: row for key, row in rows.items() if key not in shared}
        told = rows | told
        note = (
            f"\nAs first given above: {', '.join(f'`{key}`' for key in shared)}.\n"
            if shared
            else ""
        )
        header = "\n| Option | Default | Meaning |\n| --- | --- | --- |\n" if rows else ""
        usage = [command.name, *command.collect_usage_pieces(typer.Context(command))[1:]]
        about = inspect.cleandoc(command.help)
        about += f"\n\n```sh\n{command.epilog}\n```" if command.epilog else ""
        yield f"## askagain {' '.join(usage)}\n\n{about}\n{header}{''.join(rows.values())}{note}"


def _rows(command):
    rows = {}
    context = typer.Context(command)
    for flag in (each for each in command.params if isinstance(each, TyperOption)):
        key = "/".join(flag.opts + flag.secondary_opts)
        names, help_text = flag.get_help_record(context)
        value = "" if flag.is_flag else " " + names.split()[-1]
        meaning, _, note = help_text.partition("  [")
        default = note.removeprefix("default: ").removesuffix("]")
        if default and not flag.required:
            default = f"`{default}`"
        shown = (key + value).replace("|", "\\|")
        rows[key] = f"| `{shown}` | {default} | {meaning} |\n"
    return rows


if __name__ == "__main__":
    for path, text in generated().items():
        (ROOT / "docs" / path).parent.mkdir(exist_ok=True)
        (ROOT / "docs" / path).write_text(text)
