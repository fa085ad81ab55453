"""What is planted in a simulator."""

from collections.abc import Collection
from dataclasses import dataclass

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

    def __post_init__(self) -> None:
        for name in self.plant:
            if name not in PLANTS:
                raise InputError(f"{name!r} cannot be planted. Choose from: {', '.join(PLANTS)}.")
        if self.fault not in (None, *FAULTS):
            raise InputError(f"{self.fault!r} is not a fault. Choose from: {', '.join(FAULTS)}.")
        if not (0 <= self.flip <= 1 and 0 <= self.fragile <= 1):
            raise InputError(f"{option('flip')} and {option('fragile')} are fractions from 0 to 1.")
        if not (self.seconds >= 0 and min(self.tokens, self.chunks, self.fault_every) >= 1):
            raise InputError(
                f"{option('seconds')} cannot be negative; {option('tokens')},"
                f" {option('chunks')} and {option('fault_every')} start at 1."
            )

    @property
    def true_rate(self) -> float:
        """Of text at temperature 0 where a random plant acts, over prompts in general."""
        if _RANDOM_PLANTS.isdisjoint(self.plant):
            return 0.0
        return self.fragile * 2 * self.flip * (1 - self.flip)
