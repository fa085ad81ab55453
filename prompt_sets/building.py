"""Each set's items and manifest, as the text of their files."""

import hashlib
import json
import random
from pathlib import Path

from prompt_sets import agent40, long24, math40, open40

DATA = Path(__file__).parent / "data"


def files() -> dict[str, str]:
    texts = {}
    for generator in (open40, agent40, math40, long24):
        name = generator.__name__.rpartition(".")[2]
        items = list(generator.generate(random.Random(generator.SEED)))
        lines = {item["id"]: json.dumps(item) for item in items}
        manifest = {
            "name": name,
            "description": generator.__doc__,
            "generator": f"prompt_sets/{name}.py",
            "seed": generator.SEED,
            "licence": "Apache-2.0",
            "synthetic": True,
            "authorship": "model-written",
            "outcome": generator.OUTCOME,
            "max_tokens": generator.MAX_TOKENS,
            "families": list(dict.fromkeys(item["family"] for item in items)),
            "items": {
                key: hashlib.sha256(line.encode()).hexdigest() for key, line in lines.items()
            },
        }
        texts[f"{name}.jsonl"] = "".join(f"{line}\n" for line in lines.values())
        texts[f"{name}.manifest.json"] = json.dumps(manifest, indent=1) + "\n"
    return texts
