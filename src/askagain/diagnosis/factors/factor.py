"""What a diagnosis must know of a factor, and what a factor may know of a diagnosis."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from askagain.schema.batches import Rows, Setup
from askagain.schema.run import Run

Depth = Literal["light", "deep", "thorough"]
"""A search is light once it has a cause to report, and deep until then."""

_RESPONSES: dict[Depth, int] = {"light": 2, "deep": 8, "thorough": 24}
_MAX_FOR_COVERAGE = 24


@dataclass(frozen=True)
class Facts:
    """What is known of the server and the request so far."""

    base: Setup
    """Alone, cold where that can be had, and as steady as it could be made."""
    depth: Depth
    found: frozenset[str]
    prompts: int
    prompt_length: int
    """Of the longest, in characters."""
    room: int
    """The words that can be added to a prompt within the server's context."""
    has_tools: bool
    is_at_zero: bool
    """Every request asks for temperature 0, where the server will read it."""
    can_vary: frozenset[str]
    """Of temperature, seed, top_k, logprobs and stream."""
    streams: bool
    can_bypass: bool
    was_warm: bool
    """The server has counted cached tokens for the request, or counts none at all."""
    first_k: int
    top_k: int
    """Where load may climb to. It is `first_k` on a server that has been seen to queue."""
    is_serial: bool
    has_load: bool
    """Requests may go out together, and the server may work on several."""
    preempts: bool
    has_extra_fields: bool
    generates: bool
    rows: Rows | None
    """How several items can be asked for at once, if that is to be tried."""

    @property
    def calm(self) -> Setup:
        """How a fresh prompt is sent for its usual answer. A lead-in would double the cost."""
        is_spared = self.can_bypass and "previous" not in self.found
        return self.base.but(before=()) if is_spared else self.base


class Factor:
    """Each method's default suits a factor that has no use for it."""

    code: str
    title: str
    phrase: str
    """Completes "Answers vary …"."""
    advice: str
    """What anyone can do, with no access to the server."""
    is_graded = True
    """What shows in one of `smaller` shows in the later ones too."""

    needs_text = True
    """It means nothing to embeddings or to rerank."""

    def setups(self, facts: Facts) -> Iterator[Setup]:
        """Those to screen, until one shows something."""
        if setup := self.add(facts.base, facts):
            yield setup

    def add(self, setup: Setup, facts: Facts) -> Setup | None:
        """The setup with this factor at work too. None if it cannot be tried."""
        return None

    def without(self, setup: Setup, facts: Facts) -> Setup:
        """The control: as like the setup as can be, but for this factor."""
        return facts.base

    def usuals(self, setup: Setup, facts: Facts) -> tuple[Setup, ...]:
        """What gives the usual answer. With none, each response is set against its own repeat."""
        return (facts.calm if setup.fresh else facts.base,)

    def explained_by(self, facts: Facts) -> tuple[str, ...]:
        """Factors that come with this one. Once they are found, only something graver counts."""
        return ()

    def responses(self, setup: Setup, facts: Facts) -> int:
        """How many to screen. Where only text can show it, every prompt must have its turn."""
        is_sensitive = facts.depth == "light" and facts.base.logprobs
        coverage = 0 if is_sensitive else min(facts.prompts, _MAX_FOR_COVERAGE)
        return max(_RESPONSES[facts.depth], coverage)

    def steadier(self, facts: Facts, *, in_text: bool) -> Iterator[tuple[Setup, Setup]]:
        """For a request that varies alone: itself, and the same with this factor taken away."""
        return iter(())

    def smaller(self, setup: Setup, prompt_length: int) -> list[Setup]:
        """Setups with less of this factor, the least first."""
        return []

    def needs_cached_tokens(self) -> bool:
        """Whether a try with none counted was no try at all."""
        return False

    def condition(self, setup: Setup) -> str:
        """Completes "Answers change …"."""
        raise NotImplementedError

    def labels(self, setup: Setup) -> tuple[str, str]:
        """A word for the usual answer, and one for the answer under this setup."""
        return "once", "again"

    def why_untried(self, run: Run) -> str | None:
        return None
