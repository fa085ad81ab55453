"""Finding words in a response that belong to another request.

There are two signs: the canary word, and a phrase from another of the user's prompts.
"""

import re
from collections.abc import Iterator
from functools import cached_property

from askagain.difference.alignment import generated_text
from askagain.schema.base import canonical
from askagain.schema.plan import Prompt
from askagain.schema.response import Response
from askagain.schema.run import Run

CANARY = "quozzle"
"""A made-up word that fills the other requests, and that no sound answer contains."""
ANOTHER_PROMPT = "(words of another of your prompts)"
"""What is reported in place of the words that leaked from another of the user's prompts."""

# So many words in a row do not come by chance. A shorter prompt must be there whole.
_PHRASE_WORDS = 8
_MIN_PROMPT_WORDS = 5
_MAX_PHRASES = 100_000
_MAX_WORDS = 2000
_WORD = re.compile(r"\w+")

_Words = tuple[str, ...]


class Leaks:
    """A search for leaked words in the responses of one run."""

    def __init__(self, run: Run) -> None:
        self._prompts = [prompt for prompt in run.prompts if not prompt.own]
        self._texts: dict[str, str] = {}

    def canary_in(self, response: Response, prompt: Prompt) -> tuple[str, ...]:
        """Return the canary word if the response has it and its own prompt does not."""
        is_there = CANARY in generated_text(response).lower() and CANARY not in self._text_of(
            prompt
        )
        return (CANARY,) if is_there else ()

    def prompt_in(self, response: Response, prompt: Prompt, reference: Response) -> tuple[str, ...]:
        """Return `ANOTHER_PROMPT` if the response quotes a prompt of another family.

        A phrase that its own prompt or the reference answer has does not count. A quotation is
        evidence of a leak only in an answer that its logprobs show to be unlikely.
        """
        for phrase in _phrases(generated_text(response)) if len(self._prompts) > 1 else ():
            if self._owners.get(phrase, prompt.family) not in (None, prompt.family):
                own = _WORD.findall(f"{self._text_of(prompt)} {generated_text(reference).lower()}")
                if " ".join(phrase) not in " ".join(own):
                    return (ANOTHER_PROMPT,)
        return ()

    @cached_property
    def _owners(self) -> dict[_Words, str | None]:
        """Map each phrase of the prompts to the one family that has it, or None if several do."""
        owners: dict[_Words, str | None] = {}
        for prompt in self._prompts:
            words = _words(prompt.text)
            if len(owners) > _MAX_PHRASES:
                break
            if len(words) >= _MIN_PROMPT_WORDS:
                for start in range(max(len(words) - _PHRASE_WORDS, 0) + 1):
                    phrase = words[start : start + _PHRASE_WORDS]
                    if owners.setdefault(phrase, prompt.family) != prompt.family:
                        owners[phrase] = None
        return owners

    def _text_of(self, prompt: Prompt) -> str:
        if prompt.id not in self._texts:
            self._texts[prompt.id] = f"{prompt.text} {canonical(prompt.body)}".lower()
        return self._texts[prompt.id]


def _words(text: str) -> _Words:
    return tuple(_WORD.findall(text.lower())[:_MAX_WORDS])


def _phrases(text: str) -> Iterator[_Words]:
    """Yield every run of consecutive words that could match a phrase of a prompt."""
    words = _words(text)
    for size in range(_MIN_PROMPT_WORDS, _PHRASE_WORDS + 1):
        yield from (words[start : start + size] for start in range(len(words) - size + 1))
