"""What can be planted in the simulator, and which plants act on a request."""

import json
import random
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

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


CHARACTERS_A_TOKEN = 4
_BLOCK = 32
_LEAKED_WORDS = 5
_REUSED = 256
_QUIET, _LOUD = 0.00001, 0.1


@dataclass(eq=False)
class Asked:
    """A request in flight, as chat would have it."""

    body: dict[str, Any]
    prompt: str
    row: int = 0
    """Its place among the items of its request."""

    @property
    def tokens(self) -> int:
        return len(self.prompt) // CHARACTERS_A_TOKEN

    @property
    def words(self) -> list[str]:
        return re.findall(r"\w+", json.dumps(self.body["messages"][-1:]).partition("content")[2])


@dataclass
class Effects:
    nudges: list[str] = field(default_factory=list)
    """Each tips a near tie the other way."""
    is_late: bool = False
    """The nudges act only from five sixths of the answer on."""
    draw: object = None
    """What sampling depends on. None: it is greedy."""
    jitter: float = 0.0
    is_corrupt: bool = False
    is_collapsed: bool = False
    leaked: list[str] = field(default_factory=list)
    cached: int = 0
    is_second_backend: bool = False
    weights: str | None = None
    """In place of the usual ones."""
    is_endless: bool = False
    drops_call: bool = False
    is_redrawn: bool = False
    """From its near tie on, it draws other tokens from the same odds."""


class Plants:
    def __init__(self, behaviour: Behaviour, chance: random.Random) -> None:
        self._behaviour, self._chance = behaviour, chance
        self.in_flight: list[Asked] = []
        self._whole: set[str] = set()
        self._blocks: set[int] = set()
        self._previous: Asked | None = None
        self._served = 0
        self._adapters: dict[str, object] = {}
        self._ignores_eos = False
        self.preemptions = 0

    def effects_on(self, asked: Asked) -> Effects:
        behaviour, plant, body = self._behaviour, self._behaviour.plant, asked.body
        uses_cache = body.get("cache_prompt", True)
        is_warm, blocks = (
            asked.prompt in self._whole and uses_cache,
            self._take_blocks(asked) * uses_cache,
        )
        others = [
            each
            for each in self.in_flight
            if each is not asked and not asked.row and "queued" not in plant
        ]
        is_busy = len(others) + 1 >= behaviour.load_from
        effects = Effects(cached=asked.tokens - 1 if is_warm else blocks * _BLOCK)
        effects.is_second_backend = "backends" in plant and self._chance.random() < 0.5

        def strikes(**conditions: object) -> bool:
            acts = any(holds and name in plant for name, holds in conditions.items())
            return acts and self._chance.random() < behaviour.flip

        if strikes(
            alone=True,
            load=is_busy,
            neighbours=any(each.prompt != asked.prompt for each in others),
            length=asked.tokens > behaviour.long_from,
        ):
            effects.nudges.append("flip")
        elif strikes(logprobs=body.get("logprobs")):
            effects.nudges, effects.is_late = ["flip"], True
        state = random.Random(f"{behaviour.seed}/{self._served // behaviour.state_every}")
        steady = {
            "cache": is_warm,
            "stream": not body.get("stream"),
            "backends": effects.is_second_backend,
            "prefix": blocks and not is_warm,
            "first": not self._served,
            "rows": asked.row,
            "restart": "restart" in plant and _is_shifted(behaviour, asked),
            "drift": "drift" in plant and state.random() < behaviour.flip,
        }
        effects.nudges += [name for name, acts in steady.items() if acts and name in plant]
        if "jitter" in plant:
            effects.jitter = self._chance.uniform(-1, 0) * (_LOUD if is_busy else _QUIET)
        effects.is_corrupt = strikes(corruption=is_busy, block=is_busy and blocks == 1)
        effects.is_collapsed = strikes(
            schema=any(map(_has_schema, others)) and not _has_schema(asked)
        )
        strangers = [each for each in others if each.prompt != asked.prompt]
        if strikes(leak=is_busy and strangers):
            effects.leaked = self._some_words_of(self._chance.choice(strangers))
        before = self._previous
        if (
            "previous" in plant
            and "image" in asked.prompt
            and before
            and before.prompt != asked.prompt
        ):
            effects.leaked = self._some_words_of(before)
        loses_seed = strikes(unseeded=any(_is_unseeded(each) for each in others))
        effects.draw = self._draw(body, loses_seed)
        self._add_state(asked, effects, is_warm=is_warm)
        effects.is_corrupt |= "wrong_rows" in plant and asked.row > 0
        effects.drops_call = strikes(parser=is_busy and body.get("stream"))
        held = sum(each.tokens for each in self.in_flight)
        if strikes(preempt=others and held > behaviour.long_from):
            effects.is_redrawn, self.preemptions = effects.draw is not None, self.preemptions + 1
        self._whole.add(asked.prompt)
        self._previous, self._served = asked, self._served + 1
        return effects

    def _add_state(self, asked: Asked, effects: Effects, *, is_warm: bool) -> None:
        """What earlier requests have left behind."""
        plant, body, before = self._behaviour.plant, asked.body, self._previous
        if not is_warm:
            self._adapters[asked.prompt] = body.get("lora")
        effects.is_corrupt |= "twin" in plant and self._adapters[asked.prompt] != body.get("lora")
        effects.is_collapsed |= "woken" in plant and bool(is_warm)
        has_same_end = before and before.prompt[-_REUSED:] == asked.prompt[-_REUSED:]
        may_reuse = has_same_end and asked.prompt[_REUSED:] and body.get("cache_prompt", True)
        if "reuse" in plant and may_reuse and before and len(before.prompt) > len(asked.prompt):
            effects.nudges.append("reuse")
            effects.cached = asked.tokens - 1
        self._ignores_eos |= "sticky" in plant and bool(body.get("ignore_eos"))
        effects.is_endless = self._ignores_eos or bool(body.get("ignore_eos"))
        has_swapped = "swap" in plant and self._served >= self._behaviour.state_every
        if has_swapped or ("replicas" in plant and self._served % 2):
            effects.weights = f"{self._behaviour.weights}2"

    def _draw(self, body: dict[str, Any], loses_seed: bool) -> object:
        plant, temperature = self._behaviour.plant, body.get("temperature", 1)
        if "zero_unset" in plant:
            temperature = temperature or 1
        if not temperature or temperature < 0.001 or "temperature_ignored" in plant:
            return None
        is_free = body.get("seed") is None or "seed_ignored" in plant or loses_seed
        return self._chance.random() if is_free else body["seed"]

    def _take_blocks(self, asked: Asked) -> int:
        """How many of its first blocks were in the cache. All of them are, afterwards."""
        size, chain, hits = _BLOCK * CHARACTERS_A_TOKEN, 0, 0
        for start in range(0, len(asked.prompt) - size + 1, size):
            chain = hash((chain, asked.prompt[start : start + size]))
            hits += chain in self._blocks
            self._blocks.add(chain)
        return hits

    def _some_words_of(self, other: Asked) -> list[str]:
        words = other.words
        start = self._chance.randrange(max(len(words) - _LEAKED_WORDS, 0) + 1)
        return words[start : start + _LEAKED_WORDS]


def _is_shifted(behaviour: Behaviour, asked: Asked) -> bool:
    return random.Random(f"{behaviour.seed}/{asked.prompt}").random() < behaviour.flip


def _has_schema(asked: Asked) -> bool:
    return bool((asked.body.get("response_format") or {}).get("json_schema"))


def _is_unseeded(asked: Asked) -> bool:
    return bool(asked.body.get("temperature", 1)) and asked.body.get("seed") is None
