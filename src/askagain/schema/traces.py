"""The model calls of a program that was run several times, and what a report says of them."""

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
Follows = Literal["failure", "path", "output"]
SplitCause = Literal["endpoint", "request"]

TASK = "task"
"""The one prompt of a trace's arm. Its responses stand for whole runs of the program."""
ANSWER = "(answer)"
"""The name of a step that called no tool."""
PATH_JOINT = " > "
NO_TOOLS = "(no tools)"
BY_ACTIONS, BY_NAMES = "actions", "path"
"""A trace's outcome function. Release 0.2 stored the latter, which has only the tools' names."""


class RawReply(Model):
    """A provider's reply as the program got it, less secrets. `replay` sends it again."""

    status: int = Field(ge=100, le=999)
    content_type: str = Field(pattern="^[ -~]*$")
    body: str
    should_retry: bool | None = sparse(None, "The header x-should-retry, which clients obey.")
    is_cut: bool = sparse(False, "The connection broke before the body's end.")


class Call(Model):
    api: str
    name: str = Field(description="The tools that its response called.")
    response: Response = Field(description="Its prompt is the request, less ids.")
    action: str = sparse("", "Those with their arguments, less any that are fresh in every run.")
    gist: str = sparse("", "The same for requests that differ only in times and ids.")
    is_parallel: bool = Field(False, description="In some run, it overlapped another call.")
    reply: RawReply | None = sparse(None, "Absent before version 4, and where no reply came.")

    @property
    def gives_vectors(self) -> bool:
        return "embed" in self.api or "rerank" in self.api

    @property
    def said(self) -> Hashable:
        return self.response.reasoning, self.response.text


class ProgramRun(Model):
    repeat: NonNegativeInt
    end: End
    exit_code: int | None = None
    printed: str = sparse("", "The end of its standard output, less times and ids.")
    steps: list[Call] = Field(description="Parallel calls are in the same order in every run.")
    failed: list[Call] = Field([], description="Calls that got no whole answer. They are no steps.")

    @property
    def path(self) -> list[str]:
        return [step.name for step in self.steps if step.name != ANSWER]

    @property
    def actions(self) -> list[str]:
        return [step.action or step.name for step in self.steps if step.name != ANSWER]

    @property
    def final(self) -> list[Response]:
        """The last text, or all of them where the program ends by fanning out, or has none."""
        steps = [step for step in self.steps if not step.gives_vectors]
        fanned = takewhile(lambda step: step.is_parallel and step.name == ANSWER, steps[::-1])
        return [step.response for step in list(fanned)[::-1] or steps[-1:] or self.steps]

    @property
    def final_text(self) -> str:
        return "\n".join(response.text for response in self.final)

    @property
    def path_text(self) -> str:
        return PATH_JOINT.join(self.path) or NO_TOOLS


class Parting(NamedTuple):
    steps_before: int
    cause: SplitCause
    calls: list[Call | None]
    """Of each run that got so far. None where it had finished."""


class Replayed(Model):
    run: int
    live_from: int
    sense: Follows
    end: str = Field(description="That run's exit status, path from there on, or final answer.")


class Trace(Model):
    runs: list[ProgramRun]
    ignored: list[str] = sparse([], "Regular expressions for what is no difference.")
    set_aside: list[str] = sparse([], "Arguments that are fresh in every run.")
    suspect: int | None = sparse(None, "The step that decides, which `diagnose` takes. From 1.")
    replayed: Replayed | None = sparse(None, "Where its first steps were those of a recorded run.")

    def calls_at(self, index: int) -> list[Call | None]:
        return [
            run.steps[index] if index < len(run.steps) else None
            for run in self.runs
            if index < len(run.steps) or run.end == "finished"
        ]

    def usual_call(self, index: int) -> Call:
        """One with the commonest request at this step."""
        calls = [call for call in self.calls_at(index) if call]
        counts = Counter(call.response.prompt_id for call in calls)
        return max(calls, key=lambda call: counts[call.response.prompt_id])

    @property
    def longest(self) -> int:
        return max((len(run.steps) for run in self.runs), default=0)

    def parting(self) -> Parting | None:
        """The first step at which the runs are not all alike."""
        for index in range(self.longest):
            calls = self.calls_at(index)
            if len({call and call.response.prompt_id for call in calls}) > 1:
                return Parting(index, "request", calls)
            if len({call and call.said for call in calls}) > 1:
                return Parting(index, "endpoint", calls)
        return None


class Path(Model):
    steps: list[str]
    count: int
    actions: list[str] = sparse([], "The steps with their arguments, where they have any.")


class FailedRuns(Path):
    """The steps go as far as they got."""

    end: End
    detail: str = ""


class Way(Model):
    count: int
    text: str
    failed: int = sparse(0, "Of those runs.")


class Split(Model):
    step: int = Field(description="Counted from 1.")
    cause: SplitCause
    where: str | None = Field(None, description="The part of the request that differs.")
    is_reordered: bool = Field(False, description="It holds the same things in another order.")
    ways: list[Way] = Field([], description="The responses, or that part. The commonest first.")
    distinct: int
    size: Size | None = sparse(None, "Where the responses are vectors or scores.")
    retrieval: Retrieval | None = sparse(None, "What that does to a search among them.")


class Branching(Split):
    kind: Literal["harmless", "request", "wording", "action"]
    what: str = Field("", description="Of a harmless one, such as a timestamp.")


class Deciding(Branching):
    follows: Follows = Field(description="What goes with it.")
    is_whole: bool = Field(description="It accounts for every difference in that.")
    may_be_chance: bool = Field(False, description="Some step could have fitted so well by chance.")
    or_steps: list[int] = Field(description="Earlier ones that so few runs cannot rule out.")
    odd_run: int = Field(description="One that failed, or took the rarest way. Counted from 1.")


class Likeness(Model):
    """How many runs ended as the one whose first steps they replayed."""

    run: int
    live_from: int
    alike: int
    runs: int
    ci: Interval


class TraceReport(Model):
    runs: int
    calls: int
    failed_calls: int
    paths: list[Path] = Field(description="Of the runs that finished. The commonest first.")
    failures: list[FailedRuns]
    final_answers: int = Field(description="How many different ones there were.")
    path_rate: Rate
    answer_rate: Rate
    split: Split | None = Field(description="The first difference of any kind.")
    branchings: list[Branching] = Field([], description="Every step at which runs part.")
    deciding: Deciding | None = None
    ends_follow: Literal["program", "unknown"] | None = Field(
        None, description="Where ends differ and no step decides: the program, if answers did not."
    )
    failed_runs: list[int] = Field([], description="Counted from 1.")
    outputs: int = Field(0, description="How many different things the program printed.")
    printed: list[Way] = Field([], description="Where those differ, the commonest.")
    set_aside: list[str] = Field([], description="Arguments that are fresh in every run.")
    replayed: Likeness | None = None

    @property
    def all_paths(self) -> list[Path]:
        return [*self.paths, *self.failures]
