"""A request as the checks see it, and the sign of a fault that its response may show."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from askagain.dialects.neutral import objects_in
from askagain.dialects.request_parts import texts_of
from askagain.difference.alignment import generated_text
from askagain.engines.catalogue import engine_named
from askagain.schema.base import Json
from askagain.schema.checks import CheckCode, FaultKind
from askagain.schema.formatting import clipped
from askagain.schema.plan import CAP_FIELDS
from askagain.schema.response import Response
from askagain.schema.run import Server

_QUOTED_CHARACTERS = 60
_CAP_NAMES = (*CAP_FIELDS, "max_output_tokens", "num_predict")
_SCHEMA_FIELDS = ("parameters", "input_schema")

# For each kind of fault: the check that it fails, and the sentence that leads a verdict.
_FAULTS: dict[FaultKind, tuple[CheckCode, str]] = {
    "no_template": ("template", "The server applies no chat template"),
    "text_dropped": ("template", "The chat template drops text from the prompt"),
    "one_answer": ("template", "The server gives one answer, whatever it is asked"),
    "prompt_cut": ("truncation", "The server silently drops part of the prompt"),
    "context_shift": ("truncation", "The server silently drops part of the prompt in mid-answer"),
    "answer_cut": ("truncation", "Answers break off where the context ends"),
    "marker": ("special_tokens", "The model's special tokens show in its answers"),
    "runs_on": ("special_tokens", "Answers run on past the end of their turn"),
    "call_as_text": ("parsing", "Tool calls arrive as text"),
    "broken_call": ("parsing", "Tool calls arrive with arguments that are not JSON"),
    "not_json": ("parsing", "Answers that must be JSON are not"),
    "only_reasoning": ("parsing", "The answer arrives as reasoning, and the content is empty"),
    "reasoning_as_text": ("parsing", "The model's reasoning arrives in the content"),
    "empty": ("nonsense", "The server's answers are empty"),
    "flat": ("nonsense", "The server's answers are nonsense"),
    "collapse": ("nonsense", "The server's answers collapse into repetition"),
    "forgets": ("recall", "The model cannot repeat a few words from its prompt"),
    "overflow": ("errors", "Requests that succeed alone fail"),
    "stream_cut": ("errors", "Requests that succeed alone fail"),
    "failure": ("errors", "Requests that succeed alone fail"),
}


def code_of(kind: FaultKind) -> CheckCode:
    """Return the code of the check that a fault of this kind fails."""
    return _FAULTS[kind][0]


def verdict_on(kind: FaultKind) -> str:
    """Say what is wrong, in a sentence that has no full stop yet, so that conditions can follow."""
    return _FAULTS[kind][1]


class Sign(NamedTuple):
    """What one response shows of a fault."""

    kind: FaultKind
    seen: str
    """Completes "The response …", in askagain's own words."""
    quote: str = ""
    """The part of the answer that shows it."""

    @property
    def quoted(self) -> str:
        """Return what was seen, with the quotation after it."""
        return f"{self.seen}: {quotation(self.quote)}" if self.quote else self.seen


def quotation(text: str, length: int = _QUOTED_CHARACTERS) -> str:
    """Return the start of a text in quotation marks, on one line."""
    return f"“{clipped(' '.join(text.split()), length)}”"


@dataclass(frozen=True)
class Request:
    """A request and the server that it went to. All its repeats share one of these."""

    body: Json
    """The prompt, as a chat request."""
    parameters: Json
    server: Server
    api: str | None

    @property
    def is_raw(self) -> bool:
        """Tell whether the prompt goes to the model as it is, with no chat template."""
        return self.api == "completions" or bool(self.parameters.get("raw"))

    @property
    def is_counted_exactly(self) -> bool:
        """Tell whether the server's count of prompt tokens is known to be no estimate."""
        engine = engine_named(self.server.engine)
        return bool(engine and engine.counts_exactly)

    @property
    def cap(self) -> int | None:
        """Return the request's token cap, however its API spells that."""
        caps = (self.parameters.get(name) for name in _CAP_NAMES)
        return next((cap for cap in caps if isinstance(cap, int) and cap > 0), None)

    @property
    def sets_its_context(self) -> bool:
        """Tell whether the request itself limits the context, as Ollama's `num_ctx` does."""
        return self.api == "ollama" and "num_ctx" in self.parameters

    @cached_property
    def text(self) -> str:
        return "\n".join(texts_of(self.body))

    @property
    def last_text(self) -> str:
        """Return the text of the last turn, which is the question."""
        return " ".join(texts_of({"messages": objects_in(self.body.get("messages"))[-1:]}))

    @cached_property
    def words(self) -> list[str]:
        """List the words that must reach the model. A template may drop its earlier reasoning."""
        return " ".join(texts_of({"messages": list(self._turns_of_others())})).split()

    @cached_property
    def tools(self) -> dict[str, str]:
        """Return the argument schema of each tool that may be called, as JSON, by its name."""
        offered = objects_in(self.body.get("tools"))
        tools = objects_in([tool.get("function") or tool.get("custom") or tool for tool in offered])
        return {
            str(tool.get("name")): json.dumps(
                next((tool[field] for field in _SCHEMA_FIELDS if field in tool), None)
            )
            for tool in tools
        }

    def _turns_of_others(self) -> Iterator[Json]:
        turns = objects_in(self.body.get("messages"))
        return (turn for turn in turns if turn.get("role") != "assistant")


def is_finished(response: Response) -> bool:
    """Tell whether the model itself ended this answer, and no cap, filter or failure did."""
    return not (response.error or response.capped or response.filtered)


def has_ended_by_itself(request: Request, response: Response) -> bool:
    """Tell whether an answer is finished and plainly short of its cap.

    Some servers, such as `transformers serve`, give `stop` for an answer that the cap has cut. With
    no count, a token is taken to be as short as two characters.
    """
    tokens = response.completion_tokens or len(generated_text(response)) // 2
    return is_finished(response) and (request.cap is None or tokens < request.cap)
