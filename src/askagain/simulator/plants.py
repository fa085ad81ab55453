"""Which plants act on a request, given what else the simulator has seen and is serving."""

import json
import random
import re
from dataclasses import dataclass, field
from typing import Any

from askagain.simulator.behaviour import Behaviour

CHARACTERS_A_TOKEN = 4
_BLOCK = 32
_LEAKED_WORDS = 5
_QUIET, _LOUD = 0.00001, 0.1


@dataclass(eq=False)
class Asked:
    """A request in flight, as chat would have it."""

    body: dict[str, Any]
    prompt: str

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


class Plants:
    def __init__(self, behaviour: Behaviour, chance: random.Random) -> None:
        self._behaviour, self._chance = behaviour, chance
        self.in_flight: list[Asked] = []
        self._whole: set[str] = set()
        self._blocks: set[int] = set()
        self._previous: Asked | None = None
        self._served = 0

    def effects_on(self, asked: Asked) -> Effects:
        behaviour, plant, body = self._behaviour, self._behaviour.plant, asked.body
        uses_cache = body.get("cache_prompt", True)
        is_warm, blocks = (
            asked.prompt in self._whole and uses_cache,
            self._take_blocks(asked) * uses_cache,
        )
        others = [each for each in self.in_flight if each is not asked and "queued" not in plant]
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
        self._whole.add(asked.prompt)
        self._previous, self._served = asked, self._served + 1
        return effects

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
