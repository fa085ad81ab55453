"""Words in a response that belong to another request."""

import re
from collections.abc import Iterator
from functools import cached_property

from askagain.difference.alignment import generated_text
from askagain.schema.base import canonical
from askagain.schema.plan import Prompt
from askagain.schema.response import Response
from askagain.schema.run import Run

CANARY = "quozzle"
"""A made-up word. It is all through every other request, and in no answer that is sound."""
ANOTHER_PROMPT = "(words of another of your prompts)"

# So many words in a row do not come by chance. A shorter prompt must be there whole.
_STRETCH = 8
_SHORTEST_PROMPT = 5
_MAX_STRETCHES = 100_000
_MAX_WORDS = 2000
_WORD = re.compile(r"\w+")

_Words = tuple[str, ...]


class Leaks:
    def __init__(self, run: Run) -> None:
        self._prompts = [prompt for prompt in run.prompts if not prompt.own]
        self._texts: dict[str, str] = {}

    def canary_in(self, response: Response, prompt: Prompt) -> tuple[str, ...]:
        is_there = CANARY in generated_text(response).lower() and CANARY not in self._text_of(
            prompt
        )
        return (CANARY,) if is_there else ()

    def prompt_in(self, response: Response, prompt: Prompt, usual: Response) -> tuple[str, ...]:
        """Evidence of a leak only in an answer that its logprobs show to be unlikely."""
        for stretch in _stretches(generated_text(response)) if len(self._prompts) > 1 else ():
            if self._owners.get(stretch, prompt.family) not in (None, prompt.family):
                own = _WORD.findall(f"{self._text_of(prompt)} {generated_text(usual).lower()}")
                if " ".join(stretch) not in " ".join(own):
                    return (ANOTHER_PROMPT,)
        return ()

    @cached_property
    def _owners(self) -> dict[_Words, str | None]:
        """The family that alone has a stretch of words."""
        owners: dict[_Words, str | None] = {}
        for prompt in self._prompts:
            words = _words(prompt.text)
            if len(owners) > _MAX_STRETCHES:
                break
            if len(words) >= _SHORTEST_PROMPT:
                for at in range(max(len(words) - _STRETCH, 0) + 1):
                    stretch = words[at : at + _STRETCH]
                    if owners.setdefault(stretch, prompt.family) != prompt.family:
                        owners[stretch] = None
        return owners

    def _text_of(self, prompt: Prompt) -> str:
        if prompt.id not in self._texts:
            self._texts[prompt.id] = f"{prompt.text} {canonical(prompt.body)}".lower()
        return self._texts[prompt.id]


def _words(text: str) -> _Words:
    return tuple(_WORD.findall(text.lower())[:_MAX_WORDS])


def _stretches(text: str) -> Iterator[_Words]:
    words = _words(text)
    for size in range(_SHORTEST_PROMPT, _STRETCH + 1):
        yield from (words[at : at + size] for at in range(len(words) - size + 1))
