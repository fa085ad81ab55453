"""What a diagnosis concludes, what the check of a fix keeps of it, and what a tuning adds."""

from typing import Literal

from pydantic import Field, NonNegativeInt
from pydantic.json_schema import SkipJsonSchema

from askagain.schema.base import Json, Model, sparse
from askagain.schema.comparisons import ConditionDifference
from askagain.schema.divergence import StoredDivergence
from askagain.schema.readings import RereadAnswer
from askagain.schema.response import Response
from askagain.schema.sizes import Reach, Retrieval, Size


class TuningRow(Model):
    settings: str = Field(description="Empty: the command as given.")
    verdict: Literal["fixed", "partly", "not_fixed", "undecided", "not_started"]
    throughput_ratio: float | None = Field(None, description="Over that of the command as given.")
    first_token_ratio: float | None = None
    mended: list[str] = Field([], description="The findings that did not show again.")
    new: list[str] = Field([], description="What a whole diagnosis found under it.")
    starts: int = Field(description="On how many it was tried.")
    detail: str = Field("", description="The last line of its log, or why nothing was decided.")


class TuningReport(Model):
    best: str | None = Field(description="The settings that held on two starts. Null: none did.")
    command: list[str] | None = Field(None, description="With those, less its keys and folders.")
    rows: list[TuningRow] = Field(description="The first is the command as given.")
    codes: list[str] = Field(description="The findings that a launch setting could bear on.")
    noise: float = Field(description="A ratio of throughputs within this factor of 1 is none.")
    first_token_noise: float
    is_finished: bool


FindingStatus = Literal["found", "inconclusive", "not_seen", "untested"]
DifferenceKind = Literal["rounding", "sampling", "corruption", "leak", "mismatch", "unknown"]
Layer = Literal["model", "sampler", "parser", "deployment"]
FixVerdict = Literal["fixed", "partly", "not_fixed", "undecided"]


class Pair(Model):
    """Two answers to one prompt, as excerpts that begin a little before they part."""

    prompt: str
    usual_label: str
    usual: str
    odd_label: str
    odd: str
    fork: int | None = Field(description="The token at which they part, from 1; null if unknown.")
    margin: float | None = Field(description="Between the two choices there, in nats.")
    responses: SkipJsonSchema[tuple[Response, Response] | None] = Field(None, exclude=True)
    """The two whole, for the page."""


class Finding(Model):
    code: str
    status: FindingStatus
    evidence: str
    advice: str = ""
    command: str | None = Field(None, description="Checks whether the advice helped.")
    p_value: float | None = None
    upper_bound: float | None = Field(None, description="On the rate, on these prompts.")
    from_k: int | None = None
    reaches_text: bool | None = None
    summary: str = Field("", description="The evidence in a few plain words.")
    kind: DifferenceKind | None = None
    only_with: list[str] = Field([], description="Factors without which it did not show.")
    from_tokens: int | None = Field(None, description="The shortest prompt that showed it.")
    setting: str | None = Field(None, description="The engine's flag or variable to try.")
    pair: Pair | None = None
    size: Size | None = sparse(None, "Of one that was found, where logprobs could be compared.")
    layer: Layer | None = sparse(None, "Where it arises, if that shows.")
    twin: str | None = sparse(None, "The near twin after which it showed.")
    tokens_held: int | None = sparse(None, "By the requests in flight, where it took so many.")
    shares: list[float] = sparse([], "Of `backends`: each group's share of the answers.")
    is_in_state: bool = sparse(False, "It may live in the server's state, which a restart clears.")
    blind_spot: str | None = sparse(None, "Why a difference might not have shown.")


def most_severe(findings: list[Finding]) -> list[Finding]:
    """Of those found, the bugs if there are any. Beside one, rounding would only distract."""
    found = [each for each in findings if each.status == "found"]
    return [each for each in found if each.kind in ("leak", "corruption", "mismatch")] or found


class Symptom(Model):
    """Whether identical requests got different answers at all."""

    seen: bool
    kind: DifferenceKind | None = None
    in_text: bool = Field(False, description="False where only the logprobs moved.")
    responses: int = Field(0, description="That could be compared with another.")
    leaked: list[str] = Field([], description="Canaries that came back in an answer.")
    has_collapsed: bool = sparse(False, "Some answer fell into repetition, or held a leak.")
    size: Size | None = sparse(None, "Over all that moved, whatever it went with.")
    pair: Pair | None = None
    layer: Layer | None = Field(None, description="Where the most severe difference arises.")
    blind_spots: list[str] = sparse([], "Why a difference might not have shown.")
    has_no_answers: bool = sparse(False, "All were rubbish, or one text whatever was asked.")
    reach: Reach | None = sparse(None, "Of the answers that were compared.")


class Recheck(Model):
    code: str
    verdict: FixVerdict
    evidence: str
    hits: int = 0
    tries: int = 0
    upper_bound: float | None = Field(None, description="On the share of tries that show it now.")


class Against(Model):
    run_sha256: str = Field(description="Of the earlier diagnosis.")
    verdict: FixVerdict
    findings: list[Recheck]
    tokens_per_second_before: float | None = None
    tokens_per_second_now: float | None = None
    throughput_ratio: float | None = Field(None, description="Now over before, under one load.")
    first_token_ratio: float | None = sparse(None, "The same, of the time to the first token.")
    request_seconds: tuple[float, float] | None = sparse(None, "Alone, before and now.")
    held_to: int | None = sparse(None, "A given K, if below the load that showed it.")
    unsure: list[str] = sparse([], "What the earlier diagnosis left open. It was not tried again.")
    advised: list[str] | None = sparse(None, "By the earlier diagnosis. Absent: unknown.")
    differences: list[ConditionDifference] | None = sparse(
        None, "In what the server says of itself, and in sampling. Absent: unknown."
    )
    file: SkipJsonSchema[str | None] = Field(None, exclude=True)
    """The earlier diagnosis's, for the command that repeats it."""


class Conclusions(Model):
    symptom: Symptom
    findings: list[Finding]
    not_tried: list[str] = []
    against: Against | None = None
    retrieval: Retrieval | None = sparse(None, "Of embeddings or rerank.")
    tuning: TuningReport | None = sparse(None, "Of `tune`.")
    reread: list[RereadAnswer] = sparse(
        [], "The answers that were read again, the most severe first."
    )


class Traffic(Model):
    """The bodies of one batch, as they are sent."""

    before: list[Json] = Field(description="One at a time, and first.")
    beside: list[Json] = Field(description="In flight together with the measured ones.")
    cancelled: list[Json] = Field(description="The same, and hung up on at their first token.")
    measured: list[Json]


class Case(Model):
    """The least traffic that showed a cause, and how often it did."""

    codes: list[str]
    condition: str
    provoked: Traffic
    references: list[Traffic] = Field(description="With none, its own repeat is the reference.")
    threshold: StoredDivergence
    is_noisy: bool = Field(description="Idle answers differed too, so one hit proves nothing.")
    hits: int
    tries: int
    rounds: int = Field(description="So many rounds are very likely to show it.")
    row: int = Field(0, description="The item of the provoked response that is compared.")
    needs_logprobs: bool = Field(False, description="It showed only in them.")
    is_in_state: bool = Field(False, description="Its absence shows nothing, after a restart.")
    is_lasting: bool = Field(False, description="The reference must be taken first.")
    reread: Json | None = Field(
        None,
        description="Where it shows in a rereading: the fields that each step of that changes.",
    )


class Reproduction(Model):
    """All that repro.py is made from."""

    route: str
    is_under_v1: bool
    key_variable: str
    headers: dict[str, str] = Field(description="A value names the key as {key}.")
    header_variables: dict[str, str] = Field(description="By header, the variable that holds it.")
    marks: dict[str, str] = Field(description="The placeholders in the bodies, and the canary.")
    limits: Json = Field(description="The judge's thresholds, which the script judges by.")
    cases: list[Case]
    sanity: list[Json] = Field(description="Two requests that any sound server answers unalike.")


class Claim(Model):
    """A finding of an earlier diagnosis, which this one repeats."""

    code: str
    hits: NonNegativeInt = 0
    tries: NonNegativeInt = 0
    varied_alone: bool = False
    begins_at: int | None = sparse(None, "Where it showed only in a rereading: from which token.")
    gap: float | None = sparse(None, "Where it was its size that put it beyond rounding.")
    at_once: int = sparse(1, "The fewest requests that were in flight when it showed.")
    needs_logprobs: bool = sparse(False, "It showed only in them.")
    is_in_state: bool = sparse(False, "Any restart clears it, and its trigger is unknown.")
    is_shared_answer: bool = sparse(False, "A twin that asked otherwise got the same answer.")
    sound_answer: str | None = sparse(None, "Of `lasting`: a digest of the answer before it.")


class Speed(Model):
    """Of the user's own requests, with the prompt cache as they would meet it."""

    tokens_per_second: float | None = Field(description="In all, with several at once.")
    first_token_seconds: float | None = Field(description="The median, with several at once.")
    request_seconds: float | None = Field(description="Of the first request, repeated alone.")


class Earlier(Model):
    run_sha256: str
    claims: list[Claim]
    tokens_per_second: float | None = Field(None, description="As in `speed`.")
    advised: list[str] | None = sparse(None, "Each finding's setting, or else its advice.")
    conditions: Json | None = sparse(None, "What its server said of itself, and its sampling.")
    file: str | None = sparse(None, "Its file's name.")
    speed: Speed | None = sparse(None, "What a fix's cost is measured against.")
    unsure: list[str] = sparse([], "The codes that it could neither confirm nor clear.")
    answers: list[Response] = sparse([], "A few usual ones, to know the same model by.")
