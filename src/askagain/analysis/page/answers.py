"""The answers on one page: each variant's number, and the room for whole texts."""

from collections.abc import Iterable

from askagain.schema.formatting import clipped
from askagain.schema.pages import Answer
from askagain.schema.response import Response

COMMONEST = 8

_ROOM = 4_000_000
# Prompts and rare answers have room of their own, so that they never crowd out a common answer.
_SPARE_ROOM = 2_000_000
_MARKUP, _PROMPT_OPENING = 200, 600


class Answers:
    def __init__(self) -> None:
        self._numbers: dict[str, dict[str, int]] = {}
        self._room, self._spare_room = _ROOM, _SPARE_ROOM

    def number(self, prompt: str, response: Response) -> int:
        """From 1, in the order in which they are first asked for."""
        numbers = self._numbers.setdefault(prompt, {})
        return numbers.setdefault(response.text, len(numbers) + 1)

    def prompt(self, text: str) -> str:
        return text if self._has_spare_room(text) else clipped(text, _PROMPT_OPENING)

    def of(self, prompt: str, groups: Iterable[list[Response]]) -> list[Answer]:
        answers = []
        for rank, group in enumerate(groups):
            text, is_rare = group[0].text, rank >= COMMONEST
            if not is_rare:
                self._room -= len(text)
            elif not self._has_spare_room(text):
                break
            answers.append(
                Answer(
                    variant=self.number(prompt, group[0]),
                    count=len(group),
                    text=text if is_rare or self._room >= 0 else None,
                    capped=any(response.capped for response in group),
                )
            )
        return answers

    def _has_spare_room(self, text: str) -> bool:
        self._spare_room -= len(text) + _MARKUP
        return self._spare_room >= 0
