"""The answers on one page: each variant's number, and the room for whole texts."""

from collections.abc import Iterable

from askagain.schema.pages import Answer
from askagain.schema.response import Response

MOST_VARIANTS = 8

_ROOM = 4_000_000


class Answers:
    def __init__(self) -> None:
        self._numbers: dict[str, dict[str, int]] = {}
        self._room = _ROOM

    def number(self, prompt: str, response: Response) -> int:
        """From 1, in the order in which they are first asked for."""
        numbers = self._numbers.setdefault(prompt, {})
        return numbers.setdefault(response.text, len(numbers) + 1)

    def of(self, prompt: str, groups: Iterable[list[Response]]) -> list[Answer]:
        answers = []
        for group in list(groups)[:MOST_VARIANTS]:
            text = group[0].text
            self._room -= len(text)
            answers.append(
                Answer(
                    variant=self.number(prompt, group[0]),
                    count=len(group),
                    text=text if self._room >= 0 else None,
                    capped=any(response.capped for response in group),
                )
            )
        return answers
