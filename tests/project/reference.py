"""The generated docs. `python -m tests.project.reference` rewrites them."""

import inspect
import json
import re
from typing import get_args

import typer

from askagain.cli import COMMANDS
from askagain.schema.baseline import Baseline
from askagain.schema.report import Report
from askagain.schema.run import Run
from tests.support.commands import ROOT

INTRODUCTION = """\
# Commands

Generated from the commands by `python -m tests.project.reference`.

Results go to standard output, and progress and errors to standard error. `NO_COLOR` is honoured.

| Exit code | Meaning |
| --- | --- |
| 0 | Done. Finding disagreement is a result, and so is stopping at `--max-total-tokens`. |
| 1 | A check or a verification failed. |
| 2 | Bad usage or input. |
| 3 | The endpoint was unusable, or too much was unscorable. |
| 4 | A check was inconclusive. |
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
    of_run = _rows(COMMANDS["run"])
    for name, command in COMMANDS.items():
        rows, note = _rows(command), ""
        if name == "diagnose":
            shared = [key for key, row in rows.items() if of_run.get(key) == row]
            rows = {key: row for key, row in rows.items() if key not in shared}
            note = f"\nAs in `run`: {', '.join(f'`{key}`' for key in shared)}.\n"
        header = "\n| Option | Default | Meaning |\n| --- | --- | --- |\n" if rows else ""
        yield f"## askagain {name}\n\n{command.__doc__}\n{header}{''.join(rows.values())}{note}"


def _rows(command):
    """Read from the signatures, since Typer's own objects change between its versions."""
    rows = {}
    for parameter in inspect.signature(command).parameters.values():
        kind, info = get_args(parameter.annotation)
        key, value, default = info.metavar, "", parameter.default
        if isinstance(info, typer.models.OptionInfo):
            derived = "--" + parameter.name.replace("_", "-")
            is_named, is_flag = isinstance(info.default, str), kind in (bool, bool | None)
            key = info.default if is_named else derived + f"/--no-{derived[2:]}" * is_flag
            choices = "\\|".join(
                re.findall(r"'(\w+)'", str(kind)) if "Literal" in str(kind) else ()
            )
            value = (
                ""
                if is_flag
                else f" {choices or info.metavar or derived.rpartition('-')[2].upper()}"
            )
        shown = (
            "on"
            if default is True
            else ""
            if default is None or default is False
            else f"`{default}`"
        )
        shown = "required" if default is parameter.empty else shown
        rows[key] = f"| `{key}{value}` | {shown} | {info.help} |\n"
    return rows


if __name__ == "__main__":
    for path, text in generated().items():
        (ROOT / "docs" / path).parent.mkdir(exist_ok=True)
        (ROOT / "docs" / path).write_text(text)
