"""The sets that ship with askagain."""

import json
from pathlib import Path

from askagain.schema.base import Json
from askagain.schema.plan import Prompt, PromptSet

NAMES = ("open40", "agent40", "math40", "long24")
DEFAULT = NAMES[0]


def manifest(name: str) -> Json:
    document: Json = json.loads((_folder() / f"{name}.manifest.json").read_bytes())
    return document


def builtin_set(name: str) -> PromptSet:
    about = manifest(name)
    items = map(json.loads, (_folder() / f"{name}.jsonl").read_bytes().splitlines())
    return PromptSet(
        name=name,
        builtin=True,
        origin={"source": name},
        outcome=about["outcome"],
        max_tokens=about["max_tokens"],
        prompts=[Prompt(id=item.pop("id"), family=item.pop("family"), body=item) for item in items],
    )


def _folder() -> Path:
    here = Path(__file__).parent
    # The wheel carries the sets beside this file; a checkout has them at its top.
    return here / "sets" if (here / "sets").is_dir() else here.parents[2] / "prompt_sets" / "data"
