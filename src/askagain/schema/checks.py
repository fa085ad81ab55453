"""The checks of whether a server works at all, and what repro.py needs to repeat a failed one.

Comparing a server with itself cannot show a fault that is always there. A check needs no second
answer to compare with: it knows what a right answer holds, or what no answer may hold.
"""

from collections.abc import Iterable
from typing import Literal

from pydantic import Field

from askagain.schema.base import Model, sparse

CheckCode = Literal[
    "template", "truncation", "special_tokens", "parsing", "nonsense", "recall", "errors"
]
CheckStatus = Literal["passed", "failed", "untested"]
FaultKind = Literal[
    "no_template",
    "text_dropped",
    "one_answer",
    "prompt_cut",
    "context_shift",
    "answer_cut",
    "marker",
    "runs_on",
    "call_as_text",
    "broken_call",
    "not_json",
    "only_reasoning",
    "reasoning_as_text",
    "empty",
    "flat",
    "collapse",
    "forgets",
    "overflow",
    "stream_cut",
    "failure",
]
"""The ways in which a check can fail. The advice depends on this, and on the engine."""

TITLES: dict[CheckCode, str] = {
    "template": "Template",
    "truncation": "Truncation",
    "special_tokens": "Special tokens",
    "parsing": "Parsing",
    "nonsense": "Nonsense",
    "recall": "Recall",
    "errors": "Errors",
}
"""What heads each check's line on a screen, in the order of a report."""


class HealthCheck(Model):
    """The result of one check, with evidence that a person can verify and what to do about it."""

    code: CheckCode
    status: CheckStatus
    evidence: str = Field("", description="What was seen. It may quote an answer or an error.")
    advice: str = ""
    summary: str = Field("", description="The result in a sentence that quotes nothing.")
    kind: FaultKind | None = sparse(None, "The way in which it failed.")
    setting: str | None = sparse(None, "The engine's flag or variable that fixes it.")
    command: str | None = sparse(None, "A command that checks whether the advice helped.")
    only_when: list[str] = sparse([], "The conditions without which the fault did not show.")
    hits: int = sparse(0, "How many of the `tries` showed the fault.")
    tries: int = sparse(0, "How many responses could have shown the fault.")
    from_k: int | None = sparse(None, "The lowest number of requests in flight that showed it.")
    from_tokens: int | None = sparse(None, "The prompt length from which it showed, if it has one.")

    def unquoted(self) -> "HealthCheck":
        """Return a copy whose evidence holds no text of a user's or a server's."""
        return self.model_copy(update={"evidence": self.summary})


def failed(checks: Iterable[HealthCheck]) -> list[HealthCheck]:
    """Return the checks that failed."""
    return [check for check in checks if check.status == "failed"]


def is_always_wrong(checks: Iterable[HealthCheck]) -> bool:
    """Tell whether a check shows that the model is computed wrongly under every condition."""
    return any(check.kind in ("forgets", "flat") and not check.only_when for check in checks)


class Rule(Model):
    """How repro.py tells from a batch's replies that a check's fault is there."""

    test: Literal[
        "content_matches",
        "only_reasoning",
        "broken_call",
        "not_json",
        "empty",
        "flat",
        "collapse",
        "lacks_words",
        "same_answer",
        "tokens_at_most",
        "tokens_apart_at_most",
        "passes_context",
        "ends_at",
        "fails",
    ]
    pattern: str = ""
    """The regular expression of `content_matches`."""
    number: float = 0
    """The limit of a test that has one: a count of tokens, or a logprob.

    For `collapse`, it is the token at which a long answer collapsed.
    """
    is_no_refusal: bool = False
    """For `fails`, a refusal of the request says nothing, since it may only be too long here."""
    words: list[list[str]] = []
    """For `lacks_words`, the words that each measured request asks for."""
