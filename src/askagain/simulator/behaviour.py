"""What is planted in a simulator."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from askagain.errors import InputError
from askagain.option_names import option

PLANTS = {
    "alone": "varies at random, even with one request in flight",
    "load": "varies at random from --load-from requests in flight",
    "neighbours": "varies at random, only beside a different prompt",
    "cache": "gives another answer when the prompt is cached",
    "stream": "gives another answer when not streamed",
    "seed_ignored": "samples freely whatever the seed",
    "temperature_ignored": "never samples",
    "backends": "answers from one of two backends that disagree",
    "replayed": "replays the first response to each request",
    "queued": "serves one request at a time",
    "empty": "spends every token on reasoning",
    "jitter": "moves logprobs by 0.00001 at random, and by 0.1 under load",
    "drift": "has a hidden state that is drawn anew every --state-every requests",
    "restart": "keeps some prompts on their second answer throughout; --seed says which",
    "first": "gives another answer to the first request of all",
    "prefix": "gives another answer after a cached opening",
    "block": "corrupts an answer at random, under load, with exactly one block cached",
    "corruption": "corrupts an answer at random, from --load-from requests in flight",
    "schema": "turns an answer into !!! at random, beside a request with a JSON schema",
    "unseeded": "loses the seed at random, beside a request that has none",
    "leak": "takes words from another request at random, from --load-from in flight",
    "previous": "takes words from the request before, if it has an image",
    "length": "varies at random in a prompt of over --long-from tokens",
    "logprobs": "varies at random, late in an answer, when asked for logprobs",
    "generation": "moves the logprobs of every answer from its 13th token, the same each time",
    "twin": "shares its prompt cache between requests that differ only in `lora`",
    "reuse": "reuses the cached end of the prompt before, though their openings differ",
    "woken": "turns every answer to a cached prompt into !!!",
    "sticky": "keeps one request's `ignore_eos` for all later ones",
    "swap": "takes other weights after --state-every requests",
    "replicas": "answers by turns from two backends with other weights and the same name",
    "parser": "drops a streamed tool call at random, from --load-from in flight",
    "preempt": "starts a seed afresh at random, while over --long-from tokens are in flight",
    "rows": "gives each later item of a list, or each later choice, another answer",
    "wrong_rows": "corrupts each later item of a list",
    "zero_unset": "takes temperature 0 for none, and samples",
    "stock_opening": "begins every answer with the same 40 words, whatever the sampling",
}
FAULTS = ("429", "500", "reset", "stall", "error_then_done", "no_finish", "html", "endless")

_RANDOM_PLANTS = {"alone", "load", "neighbours"}


@dataclass(frozen=True)
class Behaviour:
    plant: Collection[str] = ()
    flip: float = 0.3
    """The chance that a fragile prompt takes its second answer, where a random plant acts."""
    fragile: float = 1.0
    """The share of prompts that have a second answer."""
    load_from: int = 2
    fault: str | None = None
    fault_every: int = 50
    seconds: float = 0.05
    tokens: int = 24
    chunks: int = 6
    weights: str = "a"
    """Another value gives other answers under the same model name."""
    seed: int = 0
    long_from: int = 4096
    state_every: int = 20
    script: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By a text in the prompt: its answer, and then its second answer if it has one."""
    changed: tuple[str, ...] = ()
    """If given, other `weights` act only on prompts that hold one of these texts."""

    def __post_init__(self) -> None:
        for name in self.plant:
            if name not in PLANTS:
                raise InputError(f"{name!r} cannot be planted. Choose from: {', '.join(PLANTS)}.")
        if self.fault not in (None, *FAULTS):
            raise InputError(f"{self.fault!r} is not a fault. Choose from: {', '.join(FAULTS)}.")
        if not (0 <= self.flip <= 1 and 0 <= self.fragile <= 1):
            raise InputError(f"{option('flip')} and {option('fragile')} are fractions from 0 to 1.")
        if not (
            self.seconds >= 0
            and min(self.tokens, self.chunks, self.fault_every, self.state_every) >= 1
        ):
            raise InputError(
                f"{option('seconds')} cannot be negative; {option('tokens')},"
                f" {option('chunks')}, {option('fault_every')} and"
                f" {option('state_every')} start at 1."
            )

    @property
    def true_rate(self) -> float:
        """Of text at temperature 0 where a random plant acts, over prompts in general."""
        if _RANDOM_PLANTS.isdisjoint(self.plant):
            return 0.0
        return self.fragile * 2 * self.flip * (1 - self.flip)
