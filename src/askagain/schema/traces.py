"""The model calls of a program that was run several times, and what a report says of them.

A step is one call that got a complete answer. A run's path is the names of the tools that its steps
called, and its actions are those calls with their arguments.
"""

from collections import Counter
from collections.abc import Hashable
from itertools import takewhile
from typing import Literal, NamedTuple

from pydantic import Field, NonNegativeInt

from askagain.schema.base import Model, sparse
from askagain.schema.rates import Interval, Rate
from askagain.schema.response import Response
from askagain.schema.sizes import Retrieval, Size

End = Literal["finished", "crashed", "hung", "no_call", "call_failed", "interrupted"]
END_WORDS: dict[End, str] = {
    "finished": "finished",
    "crashed": "failed",
    "hung": "hung",
    "no_call": "called no model",
    "call_failed": "lost a call",
    "interrupted": "interrupted",
}
"""How reports say that a run ended."""
Follows = Literal["failure", "path", "output"]
"""How the ends of runs are told apart: by exit status, by path, or by output."""
SplitCause = Literal["endpoint", "request"]

TASK = "task"
"""The one prompt of a trace's arm. Its responses stand for whole runs of the program."""
ANSWER = "(answer)"
"""The name of a step that called no tool."""
PATH_JOINT = " > "
NO_TOOLS = "(no tools)"
BY_ACTIONS, BY_NAMES = "actions", "path"
"""The names of a trace's outcome functions.

Release 0.2 stored the second, which compares only the tools' names.
"""


class RawReply(Model):
    """A provider's reply as the program got it, without secrets. `replay` sends it again."""

    status: int = Field(ge=100, le=999)
    content_type: str = Field(pattern="^[ -~]*$")
    body: str
    should_retry: bool | None = sparse(None, "The header x-should-retry, which clients obey.")
    is_cut: bool = sparse(False, "Whether the connection broke before the end of the body.")


class Call(Model):
    """One request that the traced program made to a model, and its response."""

    api: str
    name: str = Field(description="The names of the tools that the response called.")
    response: Response = Field(
        description="The response. Its prompt is the call's request, without ids."
    )
    action: str = sparse(
        "", "The tool calls with their arguments, except arguments that are fresh in every run."
    )
    gist: str = sparse("", "A key that is the same for requests that differ only in times and ids.")
    is_parallel: bool = Field(
        False, description="Whether the call overlapped another call in some run."
    )
    reply: RawReply | None = sparse(
        None, "The raw reply. It is absent before version 4, and where no reply came."
    )

    @property
    def gives_vectors(self) -> bool:
        """Tell whether the call is for embeddings or rerank scores, rather than for text."""
        return "embed" in self.api or "rerank" in self.api

    @property
    def said(self) -> Hashable:
        """Return the response's reasoning and text, as a key for comparing calls."""
        return self.response.reasoning, self.response.text


class ProgramRun(Model):
    """One execution of the traced program."""

    repeat: NonNegativeInt
    end: End
    exit_code: int | None = None
    printed: str = sparse("", "The end of the program's standard output, without times and ids.")
    steps: list[Call] = Field(
        description="The answered calls. Parallel calls are in the same order in every run."
    )
    failed: list[Call] = Field(
        [], description="The calls that got no complete answer. They are not steps."
    )

    @property
    def path(self) -> list[str]:
        """Return the names of the tools that were called, step by step."""
        return [step.name for step in self.steps if step.name != ANSWER]

    @property
    def actions(self) -> list[str]:
        """Return the tool calls step by step, with their arguments where those are recorded."""
        return [step.action or step.name for step in self.steps if step.name != ANSWER]

    @property
    def final(self) -> list[Response]:
        """Return the responses that make up the program's final answer.

        That is the last text response, or all the parallel ones if the program ends by fanning out.
        If it has no text response, it is every response.
        """
        steps = [step for step in self.steps if not step.gives_vectors]
        fanned = takewhile(lambda step: step.is_parallel and step.name == ANSWER, steps[::-1])
        return [step.response for step in list(fanned)[::-1] or steps[-1:] or self.steps]

    @property
    def final_text(self) -> str:
        """Return the texts of the final responses, joined by newlines."""
        return "\n".join(response.text for response in self.final)

    @property
    def path_text(self) -> str:
        """Return the path on one line, such as "search > fetch"."""
        return PATH_JOINT.join(self.path) or NO_TOOLS


class Parting(NamedTuple):
    """The first step at which runs diverge, and whether their requests or responses differ."""

    steps_before: int
    cause: SplitCause
    calls: list[Call | None]
    """The call of each run that got this far, or None for a run that had already finished."""


class Replayed(Model):
    """The recorded run whose first steps were replayed, and how that run ended."""

    run: int
    live_from: int
    sense: Follows
    end: str = Field(
        description=(
            "The recorded run's exit status, its path from `live_from` on, or its final answer."
        )
    )


class Trace(Model):
    """All the runs of a traced program."""

    runs: list[ProgramRun]
    ignored: list[str] = sparse(
        [], "Regular expressions for text that does not count as a difference."
    )
    set_aside: list[str] = sparse([], "Arguments that are fresh in every run.")
    suspect: int | None = sparse(
        None, "The step that decides how a run ends, which `diagnose` takes. Counted from 1."
    )
    replayed: Replayed | None = sparse(
        None, "The recorded run that supplied the first steps, if this trace is a replay."
    )

    def calls_at(self, index: int) -> list[Call | None]:
        """Return each run's call at a step, or None for a run that had already finished.

        A run that ended in any other way before that step is left out.
        """
        return [
            run.steps[index] if index < len(run.steps) else None
            for run in self.runs
            if index < len(run.steps) or run.end == "finished"
        ]

    def most_common_call(self, index: int) -> Call:
        """Return a call that has the most common request at this step."""
        calls = [call for call in self.calls_at(index) if call]
        counts = Counter(call.response.prompt_id for call in calls)
        return max(calls, key=lambda call: counts[call.response.prompt_id])

    @property
    def longest(self) -> int:
        """Return the number of steps in the longest run."""
        return max((len(run.steps) for run in self.runs), default=0)

    def parting(self) -> Parting | None:
        """Return the first step at which the runs diverge, or None if they never do."""
        for index in range(self.longest):
            calls = self.calls_at(index)
            if len({call and call.response.prompt_id for call in calls}) > 1:
                return Parting(index, "request", calls)
            if len({call and call.said for call in calls}) > 1:
                return Parting(index, "endpoint", calls)
        return None


class Path(Model):
    """One sequence of tool calls, and the number of runs that took it."""

    steps: list[str]
    count: int
    actions: list[str] = sparse([], "The steps with their arguments, where they have any.")


class FailedRuns(Path):
    """Runs that failed in the same way. The steps go as far as those runs got."""

    end: End
    detail: str = ""


class Way(Model):
    """One of the ways in which runs differ, as text, and the number of runs that went that way."""

    count: int
    text: str
    failed: int = sparse(0, "How many of the runs that went this way failed.")


class Split(Model):
    """A step at which runs diverge."""

    step: int = Field(description="The step's number, counted from 1.")
    cause: SplitCause
    where: str | None = Field(None, description="The part of the request that differs.")
    is_reordered: bool = Field(
        False, description="Whether the part that differs holds the same things in another order."
    )
    ways: list[Way] = Field(
        [],
        description=(
            "The distinct responses, or versions of the request's part, the most common first."
        ),
    )
    distinct: int
    size: Size | None = sparse(
        None, "The size of the difference, if the responses are vectors or scores."
    )
    retrieval: Retrieval | None = sparse(
        None, "The effect of differing vectors or scores on a search among them."
    )


class Branching(Split):
    """A step at which runs diverge, with the kind of difference."""

    kind: Literal["harmless", "request", "wording", "action"]
    what: str = Field("", description="What differs, if it is harmless, such as a timestamp.")


class Deciding(Branching):
    """The divergence that best accounts for how the runs ended."""

    follows: Follows = Field(
        description="The aspect of a run's end that goes with this divergence."
    )
    is_whole: bool = Field(
        description="Whether this divergence accounts for every difference in `follows`."
    )
    may_be_chance: bool = Field(
        False, description="Whether some step could have fitted this well by chance."
    )
    or_steps: list[int] = Field(description="Earlier steps that so few runs cannot rule out.")
    odd_run: int = Field(
        description="A run that failed, or that took the rarest way. Counted from 1."
    )


class Likeness(Model):
    """How many runs ended in the same way as the run whose first steps they replayed."""

    run: int
    live_from: int
    alike: int
    runs: int
    ci: Interval


class TraceReport(Model):
    """The figures of a trace: the paths that its runs took, and where they diverged."""

    runs: int
    calls: int
    failed_calls: int
    paths: list[Path] = Field(
        description="The paths of the runs that finished, the most common first."
    )
    failures: list[FailedRuns]
    final_answers: int = Field(description="The number of distinct final answers.")
    path_rate: Rate
    answer_rate: Rate
    split: Split | None = Field(description="The first difference of any kind.")
    branchings: list[Branching] = Field([], description="Every step at which runs diverge.")
    deciding: Deciding | None = None
    ends_follow: Literal["program", "unknown"] | None = Field(
        None,
        description=(
            "What the ends depend on, if they differ and no step decides them. It is the program"
            " itself if the model's answers did not differ."
        ),
    )
    failed_runs: list[int] = Field(
        [], description="The numbers of the runs that failed, counted from 1."
    )
    outputs: int = Field(0, description="How many different things the program printed.")
    printed: list[Way] = Field(
        [], description="The most common outputs of the program, if they differ."
    )
    set_aside: list[str] = Field([], description="Arguments that are fresh in every run.")
    replayed: Likeness | None = None

    @property
    def all_paths(self) -> list[Path]:
        """Return the paths of the runs that finished, and then of those that failed."""
        return [*self.paths, *self.failures]
