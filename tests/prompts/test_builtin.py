import hashlib

import pytest

from askagain import load_prompts
from askagain.prompts.builtin import manifest
from prompt_sets.building import DATA, files


def test_the_shipped_files_are_what_the_generators_write():
    assert {path.name: path.read_text() for path in DATA.iterdir()} == files()


@pytest.mark.parametrize(
    ("name", "size", "families", "outcome"),
    [
        ("open40", 40, 40, None),
        ("agent40", 40, 20, "tool_call"),
        ("math40", 40, 20, "number"),
        ("long24", 24, 12, "number"),
    ],
)
def test_a_set_is_as_its_manifest_says(name, size, families, outcome):
    prompts, about = load_prompts(name), manifest(name)
    lengths = [len(prompt.text) for prompt in prompts.prompts]
    assert len({prompt.text for prompt in prompts.prompts}) == size
    assert (len({prompt.family for prompt in prompts.prompts}), prompts.outcome) == (
        families,
        outcome,
    )
    assert max(lengths) > 3 * min(lengths)
    hashes = [
        hashlib.sha256(line).hexdigest()
        for line in (DATA / f"{name}.jsonl").read_bytes().splitlines()
    ]
    assert list(about["items"].values()) == hashes
    assert (about["synthetic"], about["authorship"]) == (True, "model-written")
    assert name != "agent40" or all(len(prompt.body["tools"]) >= 3 for prompt in prompts.prompts)
