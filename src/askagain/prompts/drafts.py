"""A prompt before it has its final id and family."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from askagain.dialects.neutral import conversation
from askagain.files.text import Source
from askagain.schema.base import Json, canonical
from askagain.schema.plan import Written

_CONTENT_ONLY = {"messages", "tools"}


class NoPromptError(ValueError):
    """A record is well formed and holds no prompt. A file may have a few of those."""

    def __init__(self, cause: str, remedy: str = "Fill it in or remove it.") -> None:
        super().__init__(f"{cause}. {remedy}")
        self.cause = cause


@dataclass
class Draft:
    body: Json
    """In the neutral form."""
    written: Written | None = None
    id: str | None = None
    family: str | None = None
    line: int = 0
    notes: list[str] = field(default_factory=list)
    is_command: bool = False
    suspicion: int = 0
    """In the run that it is from: how many other answers it got, or 1 at a trace's split."""

    @property
    def whole(self) -> bool:
        return self.is_command or not self.body.keys() <= _CONTENT_ONLY

    @property
    def identity(self) -> str:
        """The model is replaced when the request is sent, so it does not make a prompt distinct."""
        return canonical(((self.written and self.written.body) or self.body) | {"model": None})


@dataclass(frozen=True)
class Skipped:
    line: int
    why: NoPromptError


def row_of(source: Source, line: int, read: Callable[..., Draft], *given: Any) -> Draft | Skipped:
    try:
        draft = read(*given)
    except NoPromptError as why:
        return Skipped(line, why)
    except ValueError as error:
        raise source.error(line, str(error)) from None
    draft.line = line
    return draft


def text_draft(text: Any, system: Any = None) -> Draft:
    if not isinstance(text, str) or not text.strip():
        raise NoPromptError("the prompt is empty or is not text")
    return Draft({"messages": conversation(text, system if isinstance(system, str) else None)})


def named(keys: Iterable[str]) -> str:
    return ", ".join(key[:60] for key in list(keys)[:12]) or "no keys"
