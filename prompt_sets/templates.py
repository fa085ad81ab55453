"""Filling in a prompt's template: `<a|b|c>` takes one of the words, `<3..9>` a whole number."""

import random
import re
from collections.abc import Iterator
from typing import Any

Item = dict[str, Any]


def filled(template: str, chance: random.Random) -> str:
    def choose(match: re.Match[str]) -> str:
        bounds = re.fullmatch(r"(\d+)\.\.(\d+)", match[1])
        options = range(int(bounds[1]), int(bounds[2]) + 1) if bounds else match[1].split("|")
        # Of Random's methods, only random() is promised to stay the same across Python versions.
        return str(options[int(chance.random() * len(options))])

    return re.sub(r"<([^<>]+)>", choose, template)


def items(
    templates: dict[str, str], copies: int, chance: random.Random, ending: str = ""
) -> Iterator[Item]:
    """`copies` different prompts from each family's template."""
    for family, template in templates.items():
        texts: dict[str, None] = {}
        while len(texts) < copies:
            texts[filled(template, chance) + ending] = None
        for number, text in enumerate(texts, 1):
            name = family if copies == 1 else f"{family}-{number}"
            yield {"id": name, "family": family, "messages": [{"role": "user", "content": text}]}
