"""What a diagnosis concludes, what the check of a fix keeps of it, and what a tuning adds.

The symptom says whether answers differed at all, and a finding is the conclusion about one possible
cause, which its code names. A try is one attempt to provoke a difference, and a hit is a try that
showed it. The check of a fix (`diagnose --against`) repeats each earlier finding as a claim.
"""

from collections.abc import Sequence
from typing import Literal

from pydantic import Field, NonNegativeInt
from pydantic.json_schema import SkipJsonSchema

from askagain.schema.base import Json, Model, sparse
from askagain.schema.checks import CheckCode, HealthCheck, Rule, failed, is_always_wrong
from askagain.schema.comparisons import ConditionDifference
from askagain.schema.divergence import StoredDivergence
from askagain.schema.rates import Providers
from askagain.schema.readings import RereadAnswer
from askagain.schema.response import Response
from askagain.schema.sizes import PathGap, Reach, Retrieval, Size

FindingStatus = Literal["found", "inconclusive", "not_seen", "untested"]
DifferenceKind = Literal["rounding", "sampling", "corruption", "leak", "mismatch", "unknown"]
Layer = Literal["model", "sampler", "parser", "deployment"]
CutShort = Literal["time", "tokens", "stopped"]
FixVerdict = Literal["fixed", "partly", "not_fixed", "undecided"]
UNFINISHED = "The diagnosis did not get to its end."
"""The blind spot of a run that was stopped, or whose server failed."""


class Speed(Model):
    """The speed of the user's own requests, with the prompt cache as they would meet it."""

    tokens_per_second: float | None = Field(
        description="The total throughput, with several requests at once."
    )
    first_token_seconds: float | None = Field(
        description="The median time to the first token, with several requests at once."
    )
    request_seconds: float | None = Field(
        description="The time that the first request takes when it is repeated alone."
    )
    cached_share: float | None = sparse(None, "The share of prompt tokens that the cache supplied.")


class TimedLoad(Model):
    """The traffic under which a speed was measured. Lengths are medians, in tokens."""

    at_once: int
    prompt_tokens: int | None
    answer_tokens: int | None
    cached_share: float | None = Field(
        description="The share of prompt tokens that the cache supplied before the change."
    )


class TuningRow(Model):
    """The result of starting the server with one choice of launch settings."""

    settings: str = Field(
        description="The settings that were tried. Empty for the command as given."
    )
    verdict: Literal["fixed", "partly", "not_fixed", "undecided", "not_started"]
    throughput_ratio: float | None = Field(
        None, description="The throughput, divided by that of the command as given."
    )
    first_token_ratio: float | None = None
    mended: list[str] = Field(
        [], description="The findings that these settings fixed: they did not show again."
    )
    new: list[str] = Field([], description="What a whole diagnosis found under these settings.")
    starts: int = Field(
        description="The number of server starts on which these settings were tried."
    )
    detail: str = Field(
        "", description="The last line of the server's log, or why nothing was decided."
    )


class TuningReport(Model):
    """What `tune` found: the result of each choice of launch settings, and the best one."""

    best: str | None = Field(
        description="The settings that held on two starts, or null if none did."
    )
    command: list[str] | None = Field(
        None,
        description="The server's command with the best settings, without its keys and folders.",
    )
    rows: list[TuningRow] = Field(
        description="A row for each choice of settings. The first is the command as given."
    )
    codes: list[str] = Field(description="The findings that a launch setting could bear on.")
    noise: float = Field(
        description="A ratio of throughputs within this factor of 1 counts as no change."
    )
    first_token_noise: float
    is_finished: bool
    reach: Reach | None = sparse(None, "The lengths that the best settings' diagnosis covered.")
    comparisons: int | None = sparse(None, "How many answers that diagnosis compared.")
    speed_as_given: Speed | None = sparse(None, "What the ratios of the rows are ratios to.")
    timed_load: TimedLoad | None = sparse(None, "The traffic under which each row was timed.")


class Pair(Model):
    """Two answers to one prompt, as excerpts that begin a little before they diverge.

    `usual` is the reference answer, and `odd` is the one that differs from it.
    """

    prompt: str
    usual_label: str
    usual: str
    odd_label: str
    odd: str
    fork: int | None = Field(
        description="The token at which the answers diverge, counted from 1; null if unknown."
    )
    margin: float | None = Field(
        description="The gap between the two choices at the divergence point, in nats."
    )
    responses: SkipJsonSchema[tuple[Response, Response] | None] = Field(None, exclude=True)
    """The two whole responses, for the HTML page."""


class Finding(Model):
    """The conclusion about one possible cause, with its evidence and what to do about it."""

    code: str
    status: FindingStatus
    evidence: str
    advice: str = ""
    command: str | None = Field(
        None, description="A command that checks whether the advice helped."
    )
    p_value: float | None = None
    upper_bound: float | None = Field(
        None, description="An upper bound on the rate of differences, on these prompts."
    )
    from_k: int | None = None
    """The lowest number of requests in flight at which it showed."""
    reaches_text: bool | None = None
    """Whether the text differed, and not only the logprobs."""
    summary: str = Field("", description="The evidence in a few plain words.")
    kind: DifferenceKind | None = None
    only_with: list[str] = Field(
        [], description="The factors without which the difference did not show."
    )
    from_tokens: int | None = Field(
        None, description="The length of the shortest prompt that showed the difference."
    )
    setting: str | None = Field(None, description="The engine's flag or variable to try.")
    pair: Pair | None = None
    size: Size | None = sparse(
        None, "The size of a difference that was found, where logprobs could be compared."
    )
    layer: Layer | None = sparse(None, "The layer in which the difference arises, if that shows.")
    twin: str | None = sparse(None, "The near-duplicate request after which the difference showed.")
    tokens_held: int | None = sparse(
        None, "The tokens held by the requests in flight, where it took so many to show."
    )
    shares: list[float] = sparse(
        [], "For the `backends` finding, each group's share of the answers."
    )
    providers: Providers | None = sparse(None, "For `backends`, the providers of a router.")
    is_in_state: bool = sparse(
        False, "Whether the fault may live in the server's state, which a restart clears."
    )
    blind_spot: str | None = sparse(None, "Why a difference might not have shown.")
    how_sure: SkipJsonSchema[str] = Field("", exclude=True)
    """The sentence of the evidence that gives the test's result."""


def most_severe(findings: list[Finding], checks: Sequence[HealthCheck] = ()) -> list[Finding]:
    """Return the bugs among the findings that were found, or all of those if nothing is broken.

    Beside a bug or a failed check, rounding would only distract. And where the model is always
    computed wrongly, how far its answers move says nothing of any other bug.
    """
    found = [finding for finding in findings if finding.status == "found"]
    severe = ("leak",) if is_always_wrong(checks) else ("leak", "corruption", "mismatch")
    bugs = [finding for finding in found if finding.kind in severe]
    return bugs if bugs or failed(checks) else found


class Symptom(Model):
    """Whether identical requests got different answers at all."""

    seen: bool
    kind: DifferenceKind | None = None
    in_text: bool = Field(False, description="False where only the logprobs moved.")
    responses: int = Field(
        0, description="The number of responses that could be compared with another."
    )
    leaked: list[str] = Field(
        [], description="The canary words of other requests that came back in an answer."
    )
    has_collapsed: bool = sparse(False, "Whether some answer fell into repetition, or held a leak.")
    size: Size | None = sparse(None, "The size over all responses that moved, whatever the cause.")
    pair: Pair | None = None
    layer: Layer | None = Field(None, description="Where the most severe difference arises.")
    blind_spots: list[str] = sparse([], "Why a difference might not have shown.")
    has_no_answers: bool = sparse(
        False, "Whether all answers were rubbish, or one text whatever was asked."
    )
    reach: Reach | None = sparse(None, "The maximum lengths among the answers that were compared.")
    cut_short: CutShort | None = sparse(None, "What ended the search early, if anything did.")


class Recheck(Model):
    """The verdict on one earlier finding, after its traffic was sent again."""

    code: str
    verdict: FixVerdict
    evidence: str
    hits: int = 0
    tries: int = 0
    upper_bound: float | None = Field(
        None, description="An upper bound on the share of tries that still show the difference."
    )


class Against(Model):
    """The check of a fix: how this run compares with the earlier diagnosis that it repeats."""

    run_sha256: str = Field(description="The digest of the earlier diagnosis.")
    verdict: FixVerdict
    findings: list[Recheck]
    tokens_per_second_before: float | None = None
    tokens_per_second_now: float | None = None
    throughput_ratio: float | None = Field(
        None, description="This run's throughput divided by the earlier one, under the same load."
    )
    first_token_ratio: float | None = sparse(
        None, "This run's time to the first token, divided by the earlier one."
    )
    first_token_seconds: tuple[float, float] | None = sparse(
        None, "The median time to the first token: earlier, and in this run."
    )
    timed_load: TimedLoad | None = sparse(None, "The traffic under which both runs were timed.")
    request_seconds: tuple[float, float] | None = sparse(
        None, "The time that one request takes alone: earlier, and in this run."
    )
    held_to: int | None = sparse(
        None, "The K that the user gave, if it is below the load that showed the fault."
    )
    unsure: list[str] = sparse([], "What the earlier diagnosis left open. It was not tried again.")
    advised: list[str] | None = sparse(
        None, "What the earlier diagnosis advised. Absent if that is unknown."
    )
    differences: list[ConditionDifference] | None = sparse(
        None,
        "What changed in the server's description of itself, and in sampling. Absent"
        " if that is unknown.",
    )
    file: SkipJsonSchema[str | None] = Field(None, exclude=True)
    """The earlier diagnosis's file, for the command that repeats it."""


class Conclusions(Model):
    """All that a diagnosis or a rereading concludes."""

    symptom: Symptom
    checks: list[HealthCheck] = sparse([], "Whether the server works at all.")
    findings: list[Finding]
    not_tried: list[str] = []
    against: Against | None = None
    retrieval: Retrieval | None = sparse(None, "The effect on a search, for embeddings or rerank.")
    tuning: TuningReport | None = sparse(None, "The results of `tune`, if the run is a tuning.")
    reread: list[RereadAnswer] = sparse(
        [], "The answers that were read again, the most severe first."
    )


class Traffic(Model):
    """The bodies of one batch, as they are sent."""

    before: list[Json] = Field(description="The requests that are sent first, one at a time.")
    beside: list[Json] = Field(
        description="The background load, in flight together with the measured requests."
    )
    cancelled: list[Json] = Field(
        description="Background requests that are hung up on at their first token."
    )
    measured: list[Json]


class Case(Model):
    """The smallest traffic that showed a cause, and how often it did."""

    codes: list[str]
    condition: str
    provoked: Traffic
    """The traffic that provokes the difference."""
    references: list[Traffic] = Field(
        description="The traffic that gives the reference answers. With none, the provoked"
        " request's own repeat is the reference."
    )
    threshold: StoredDivergence
    scale: Json = Field({}, description="The limits that follow from the server's own rounding.")
    is_noisy: bool = Field(description="Idle answers differed too, so one hit proves nothing.")
    hits: int
    tries: int
    rounds: int = Field(
        description="A number of rounds that is very likely to show the difference."
    )
    from_token: int = sparse(0, "Where in an answer the fault begins. A shorter one shows nothing.")
    row: int = Field(0, description="The item of the provoked response that is compared.")
    needs_logprobs: bool = Field(
        False, description="Whether the difference showed only in the logprobs."
    )
    is_in_state: bool = Field(
        False,
        description="Whether the fault may live in the server's state, so that its absence after"
        " a restart shows nothing.",
    )
    is_lasting: bool = Field(
        False, description="Whether the change lasts, so that the reference must be taken first."
    )
    reread: Json | None = Field(
        None,
        description="If the difference shows when an answer is read again, the request fields"
        " that each step of that rereading changes.",
    )


class CheckCase(Model):
    """The smallest traffic that showed a failed check's fault, and how to see that in replies."""

    code: CheckCode
    summary: str
    traffic: Traffic
    at_once: bool = Field(description="Whether the measured requests go out together.")
    rule: Rule
    hits: int
    tries: int
    rounds: int = Field(description="A number of rounds that is very likely to show the fault.")


class Reproduction(Model):
    """All that repro.py is made from."""

    route: str
    is_under_v1: bool
    key_variable: str
    headers: dict[str, str] = Field(
        description="The headers to send. In a value, {key} stands for the API key."
    )
    header_variables: dict[str, str] = Field(
        description="The environment variable that holds each further header's value."
    )
    marks: dict[str, str] = Field(description="The placeholders in the bodies, and the canary.")
    limits: Json = Field(description="The judge's thresholds, which the script judges by.")
    cases: list[Case]
    checks: list[CheckCase]
    sanity: list[Json] = Field(
        description="Two requests that any sound server answers differently."
    )


class Claim(Model):
    """A finding or a failed check of an earlier diagnosis, which this one repeats."""

    code: str
    hits: NonNegativeInt = 0
    tries: NonNegativeInt = 0
    only_when: list[str] = sparse([], "For a check, the conditions under which it failed.")
    varied_alone: bool = False
    """Whether idle answers differed too."""
    begins_at: int | None = sparse(
        None, "The token from which the difference showed, if only a rereading showed it."
    )
    gap: float | None = sparse(
        None, "The gap in logprobs, if it was its size that put it beyond rounding."
    )
    answer_tokens: int | None = sparse(
        None, "For a long answer that collapsed, about the token at which it did."
    )
    at_once: int = sparse(1, "The fewest requests that were in flight when it showed.")
    needs_logprobs: bool = sparse(False, "Whether the difference showed only in the logprobs.")
    is_in_state: bool = sparse(
        False, "Whether any restart clears the fault, and its trigger is unknown."
    )
    is_shared_answer: bool = sparse(
        False, "Whether a near-duplicate that asked something else got the same answer."
    )
    sound_answer: str | None = sparse(
        None, "For the `lasting` finding, a digest of the answer before the change."
    )


class Earlier(Model):
    """What the check of a fix keeps of the earlier diagnosis that it repeats."""

    run_sha256: str
    claims: list[Claim]
    tokens_per_second: float | None = Field(None, description="The same throughput as in `speed`.")
    advised: list[str] | None = sparse(None, "Each finding's setting, or else its advice.")
    conditions: Json | None = sparse(
        None, "What the earlier server said of itself, and the sampling parameters."
    )
    file: str | None = sparse(None, "The name of the earlier diagnosis's file.")
    speed: Speed | None = sparse(None, "What a fix's cost is measured against.")
    unsure: list[str] = sparse(
        [], "The codes of the findings that could be neither confirmed nor cleared."
    )
    answers: list[Response] = sparse(
        [], "A few reference answers, by which to recognise the same model."
    )
    paths: list[PathGap] = sparse([], "The paths on which the server's rounding was measured.")
