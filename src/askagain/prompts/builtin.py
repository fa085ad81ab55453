"""The prompt sets that ship with askagain."""

import json
from pathlib import Path

from askagain.schema.base import Json
from askagain.schema.plan import Prompt, PromptSet

NAMES = ("open40", "agent40", "math40", "long24")
DEFAULT = NAMES[0]


def manifest(name: str) -> Json:
    """Read the manifest that describes a built-in set."""
    document: Json = json.loads((_folder() / f"{name}.manifest.json").read_bytes())
    return document


def builtin_set(name: str) -> PromptSet:
    """Load a built-in set, with the outcome and the token cap that its manifest gives."""
    metadata = manifest(name)
    items = map(json.loads, (_folder() / f"{name}.jsonl").read_bytes().splitlines())
    return PromptSet(
        name=name,
        builtin=True,
        origin={"source": name},
        outcome=metadata["outcome"],
        max_tokens=metadata["max_tokens"],
        prompts=[Prompt(id=item.pop("id"), family=item.pop("family"), body=item) for item in items],
    )


def _folder() -> Path:
    """Return the folder that holds the built-in sets."""
    here = Path(__file__).parent
    # The wheel carries the sets beside this file; a checkout has them at its top.
    return here / "sets" if (here / "sets").is_dir() else here.parents[2] / "prompt_sets" / "data"
