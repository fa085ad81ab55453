"""What a diagnosis sends: batches of requests, each under a setup, in service of some probe.

A diagnosis asks whether a factor, such as load, changes answers. It sends a prompt with the factor
(the treatment) and without it (the control), and compares each answer with a reference, which is
normally the idle server's answer to the same prompt. Three models record this:

- A `Setup` says how requests are sent: how many at once, beside what, and after what.
- A `Batch` is a few measured requests that are sent under one setup.
- A `Probe` labels a step, which is a list of batches, with the factor and the reason for it.

For example, a trial of load is a step whose probe has the `factor` "load" and the `purpose`
"confirm". It holds one treatment batch with `k=8`, shuffled among control batches with `k=1`.

Only measured requests are compared. The background load, and the requests that are served before a
batch, are there only to put the server in some state.

Stored keys keep their first spelling: a step's batches are in `volleys`, the background load is
`company`, the treatment is `tried`, a reference is an `anchor`, and a threshold is a `floor`.
"""

from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, NonNegativeInt, PositiveInt

from askagain import limits
from askagain.options import CachePolicy
from askagain.schema.base import Model, sparse
from askagain.schema.divergence import NO_DIVERGENCE, StoredDivergence

BackgroundKind = Literal[
    "alike",
    "sampling",
    "unseeded",
    "schema",
    "long",
    "cancelled",
    "own",
    "twin",
    "holding",
    "lengthy",
]
"""A kind of request in the background load. `runner/batch_bodies.py` builds them.

- `alike`: a short, unrelated prompt with the measured request's parameters.
- `sampling`: an unrelated prompt, sampled with a temperature and a top-p of its own.
- `unseeded`: an unrelated prompt at temperature 1, with no seed.
- `schema`: a request for output that follows a JSON schema.
- `long`: a long prompt, of `Setup.long_words` words.
- `cancelled`: a request that is hung up on at its first token.
- `own`: another of the user's own prompts.
- `twin`: the measured request without its extra fields.
- `holding`: a long prompt like `long`, sent so that the server holds many tokens at once.
- `lengthy`: like `alike`, but it asks for a long answer, so that the load lasts as long as one.
"""
Before = Literal["itself", "other", "opening", "twin"]
"""A kind of request that is served to its end just before the measured one.

- `itself`: the same prompt with the lowest token cap, which warms the prompt cache.
- `other`: an unrelated prompt.
- `opening`: an unrelated prompt with the same opening, so that only that prefix is cached.
- `twin`: a near-duplicate of the request, which `Setup.twin` names.
"""
Purpose = Literal[
    "screen", "confirm", "show", "size", "shrink", "rehearse", "recheck", "watch", "rebase", "cost"
]
"""Why a probe's batches are sent.

- `screen`: look cheaply for a divergence under the treatment. A hit is only a candidate.
- `confirm`: test a candidate on new requests, in trials of the treatment against controls.
- `show`: get answers to set side by side, such as texts that differ where only logprobs had.
- `size`: gather enough logprobs to measure how large the difference is.
- `shrink`: look for smaller traffic, such as a lower K, that still shows the difference.
- `rehearse`: repeat the traffic that repro.py would send, to count how often it shows it.
- `recheck`: repeat the traffic of an earlier diagnosis, to see whether a fix worked.
- `watch`: ask an idle request again, to see whether the reference answer has changed for good.
- `rebase`: discard all reference answers after such a change, and take a new one.
- `cost`: time the user's own requests. The answers are not compared.
"""
Rows = Literal["list", "choices"]
"""How one request holds several items: as a `list` of inputs, or as `n` `choices`."""
BatchRole = Literal["tried", "control", "anchor", "follow"]
"""The part that a batch plays in its step.

- `tried`: the treatment, which has the factor under test.
- `control`: the same setup without that factor.
- `anchor`: gives reference answers, which later answers to the same prompts are compared with.
- `follow`: repeats the prompts of the batch just before it, to give that batch its references. It
  serves where none can be taken in advance, as for a `fresh` prompt. Its own answers are not
  judged, so requests that are only timed or shown have this role too.
"""


class Setup(Model):
    """The conditions under which a request is sent. Each distinct setup is one arm of the run.

    A treatment and its control are two setups that differ in one factor. Null leaves a field as the
    request or the options have it.
    """

    model_config = ConfigDict(frozen=True)

    cap: PositiveInt | None = None
    """The maximum number of tokens in the answer."""
    cache: CachePolicy = "asis"
    """Whether the server's prompt cache is left as it is, or bypassed."""
    stream: bool | None = None
    logprobs: bool | None = None
    sampling: tuple[tuple[str, int | float | None], ...] = ()
    """Sampling parameters to override, as pairs of a name and a value."""
    vary_seed: bool = False
    """Whether each repeat gets a different seed."""
    k: int = Field(1, ge=1, le=limits.K)
    """The number of slots, K, that the measured requests and the background load share."""
    company: tuple[BackgroundKind, ...] = Field(
        (),
        description="The background load: the kinds of unmeasured request that take turns to fill"
        " those of the K slots that the measured requests leave free.",
    )
    in_turn: bool = Field(
        False,
        description="Whether the background requests go first, one at a time, so that the server"
        " gets the same traffic with nothing concurrent.",
    )
    long_words: int = Field(
        0, ge=0, le=limits.WORDS, description="The words in each long background request."
    )
    before: tuple[Before, ...] = Field(
        ("itself",),
        description="The kinds of unmeasured request that are served just before the measured"
        " one, in order. The default is a copy of the request itself, which warms the"
        " cache.",
    )
    fresh: bool = Field(
        False,
        description="Whether each sending adds a new unique tag to the prompt, so that no cache"
        " has seen it. Such a prompt has no reference yet, so a `follow` batch gives"
        " one.",
    )
    openings: tuple[PositiveInt, ...] = Field(
        (),
        description="The lengths, in words, of filler text that is put before a prompt to make it"
        " long or give it a prefix to cache. Successive `fresh` prompts take the lengths in"
        " turn. Otherwise there is one length, and every sending has the same text.",
    )
    kept: PositiveInt | None = Field(
        None,
        description="The number of characters of the prompt that are kept, by cutting the middle"
        " out of each text. Null keeps it whole.",
    )
    twin: str | None = sparse(
        None, "The name of the near-duplicate of the request that is served before it."
    )
    rows: Rows | None = sparse(
        None, "If set, the batch's requests go as the items of one request, in this form."
    )
    checks: Literal["own", "given"] | None = sparse(
        None,
        "Set if the arm checks that the server works, and then says what it sends: questions of"
        " askagain's own, or the requests that were given. Its answers are compared with none.",
    )
    without: tuple[str, ...] = sparse((), "The fields that are left out of the request.")
    provider: str | None = sparse(None, "The one provider that a router is to use.")

    def but(self, **changes: Any) -> Self:
        """Return a copy with these fields changed."""
        return self.model_copy(update=changes)

    @property
    def has_a_shared_opening(self) -> bool:
        """Tell whether its prompts are made long, each by the same text at every sending."""
        return bool(self.openings) and not self.fresh

    @property
    def at_once(self) -> int:
        """Return how many requests are in flight together."""
        return 1 if self.in_turn else self.k


class Batch(Model):
    """Measured requests that go out together with their background load, or in turn at K=1."""

    arm: str
    """The name of the arm, which holds the batch's `Setup`."""
    side: BatchRole = Field(
        description="The batch's role. `tried` is the treatment, and `control` lacks the factor"
        " under test. An `anchor` gives reference answers for later batches, and a"
        " `follow` gives them for the batch just before it."
    )
    requests: list[tuple[str, NonNegativeInt]] = Field(
        min_length=1, description="The prompt id and the repeat number of each measured request."
    )
    is_led_in: bool = sparse(
        True, "False if the copy of each request that `Setup.before` asks for may be skipped."
    )


class Probe(Model):
    """The label on a step that says which factor its batches are about, and why they are sent.

    A screen or a test takes several steps. All steps with one `number` belong to the same probe.
    """

    number: int
    factor: str
    """The code of the factor or detector that the probe is about, such as `load`."""
    purpose: Purpose
    anchors: list[str] = Field(
        description="The names of the arms whose answers are the reference. If it is empty, each"
        " response is compared with its own repeat in the `follow` batch."
    )
    floor: StoredDivergence = Field(
        NO_DIVERGENCE,
        description="The threshold for a hit. A divergence up to it does not count, such as one"
        " that idle noise or a factor already found explains.",
    )
    alpha: float | None = Field(
        None,
        gt=0,
        lt=1,
        description="This test's share of the diagnosis's chance of a false finding.",
    )
    only_with: list[str] = []
    """The codes of other factors that are at work in both the treatment and the control."""
    steadies: bool = Field(
        False,
        description="Whether the control is to become the new reference, since the present one"
        " varies.",
    )
    covers: list[str] = sparse(
        [], "The codes of other factors that were at work in the same screen."
    )
