"""The behaviours that can be planted in the simulator, and which of them act on a request.

A plant is a cause of differing answers that is switched on deliberately. A fragile prompt has a
near tie between two tokens, and a nudge tips that tie, which gives the prompt's second answer. A
fault is a failed reply, such as a 429 or a stream that stalls.
"""

import json
import random
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from askagain.errors import InputError
from askagain.option_names import option
from askagain.simulator.hosts import HOSTS, ODD_PROVIDER
from askagain.simulator.rounding import ROUNDING_NATS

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
    "prefix": "gives another answer after a cached prefix",
    "block": "corrupts an answer at random, under load, with exactly one block cached",
    "corruption": "corrupts an answer at random, from --load-from requests in flight",
    "schema": "turns an answer into !!! at random, beside a request with a JSON schema",
    "unseeded": "loses the seed at random, beside a request that has none",
    "leak": "takes words from another request at random, from --load-from in flight",
    "previous": "takes words from the request before, if it has an image",
    "length": "varies at random in a prompt of over --long-from tokens",
    "logprobs": "varies at random, late in an answer, when asked for logprobs",
    "generation": "moves the logprobs of every answer from its --late-from token on, repeatably",
    "late_load": "corrupts an answer from its --late-from token on, under load",
    "far_cache": "loses a cached prompt of over --long-from tokens",
    "far_load": "corrupts the answer to a prompt of over --long-from tokens, under load",
    "far_generation": "moves the logprobs of every answer to a prompt of over --long-from tokens",
    "far_rubbish": "turns the answer to a prompt of over --long-from tokens into !!!",
    "twin": "shares its prompt cache between requests that differ only in `lora`",
    "reuse": "reuses the cached end of the prompt before, though their beginnings differ",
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
    "stale_turn": "corrupts the answer to a conversation, just after its turn before was answered",
    "no_template": "applies no chat template, and continues the prompt as raw text",
    "lost_prompt": "has a chat template that drops the prompt",
    "truncation": "silently drops the start of a prompt of over --long-from tokens",
    "special_tokens": "ends every answer with a visible end-of-turn marker",
    "call_as_text": "returns a tool call as text, at random",
    "only_reasoning": "returns a streamed answer as reasoning",
    "nonsense": "has no idea which token comes next",
    "forgetful": "cannot repeat words from its prompt",
    "overload": "fails with status 500 from --load-from requests in flight",
}
FAULTS = ("429", "500", "reset", "stall", "error_then_done", "no_finish", "html", "endless")

SPEEDS = {"gpu": (10_000, 100, 0.01), "cpu": (100, 20, 0.5)}
"""The tokens read and generated in a second, and how much each other request slows that."""

_RANDOM_PLANTS = {"alone", "load", "neighbours"}

CHARACTERS_PER_TOKEN = 4
_BLOCK_TOKENS = 32
_LEAKED_WORDS = 5
_REUSED_CHARACTERS = 256
_IDLE_JITTER, _BUSY_JITTER = 0.00001, 0.1


@dataclass(frozen=True)
class Behaviour:
    """A simulator's configuration: its plants, its faults, and its replies' length and pace."""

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
    """A name for the model's weights. Another gives other answers under the same model name."""
    seed: int = 0
    long_from: int = 4096
    state_every: int = 20
    script: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Fixed answers, keyed by a text in the prompt: the first, then the second if there is one."""
    changed: tuple[str, ...] = ()
    """If not empty, non-default `weights` affect only prompts that hold one of these texts."""
    rounding: str | None = None
    """If set, load, the cache and rereading each round, as in a `dense` model or a `mixture`."""
    late_from: int = 13
    """The token of an answer, counted from 1, at which a late fault begins."""
    speed: str | None = None
    """If set, a reply also takes the time that a `gpu` or a `cpu` needs for its tokens."""
    host: str | None = None
    """If set, it stands in for this one of `HOSTS`, and is no known engine."""
    snapshot: str = "2026-01-15"
    """The date that a host adds to the model's name in its replies."""

    def __post_init__(self) -> None:
        if self.host not in (None, *HOSTS):
            raise InputError(f"{option('host')} is one of: {', '.join(HOSTS)}.")
        if self.speed not in (None, *SPEEDS):
            raise InputError(f"{option('speed')} is one of: {', '.join(SPEEDS)}.")
        if self.rounding not in (None, *ROUNDING_NATS):
            raise InputError(f"{option('rounding')} is one of: {', '.join(ROUNDING_NATS)}.")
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
        """Return the chance that two answers to a prompt differ where a random plant acts.

        This is the rate for text at temperature 0, averaged over prompts in general.
        """
        if _RANDOM_PLANTS.isdisjoint(self.plant):
            return 0.0
        return self.fragile * 2 * self.flip * (1 - self.flip)


@dataclass(eq=False)
class ChatRequest:
    """A request in flight, or one item of it, converted to the chat API's form."""

    body: dict[str, Any]
    prompt: str
    row: int = 0
    """The index of this item among the items of its HTTP request."""

    @property
    def tokens(self) -> int:
        """Return the prompt's length in simulated tokens."""
        return len(self.prompt) // CHARACTERS_PER_TOKEN

    @property
    def words(self) -> list[str]:
        """Return the words of the last message."""
        return re.findall(r"\w+", json.dumps(self.body["messages"][-1:]).partition("content")[2])


def as_the_model_gets_it(behaviour: Behaviour, request: ChatRequest) -> ChatRequest:
    """Return the request with its prompt as a planted template or context leaves it."""
    prompt = request.prompt
    if "no_template" in behaviour.plant:
        # A token for the start of the text, and the text itself.
        prompt = "<s> " + " ".join(str(turn.get("content")) for turn in request.body["messages"])
    if "lost_prompt" in behaviour.plant:
        prompt = "<s> a template"
    if "truncation" in behaviour.plant:
        prompt = prompt[-behaviour.long_from * CHARACTERS_PER_TOKEN :]
    return ChatRequest(request.body, prompt, request.row)


@dataclass
class Effects:
    """What the plants do to one answer."""

    nudges: list[str] = field(default_factory=list)
    """The names of the disturbances that act. Each tips a near tie the other way."""
    is_late: bool = False
    """Whether the nudges act only from five sixths of the way through the answer."""
    draw: object = None
    """The value that seeds sampling, or None for greedy decoding."""
    jitter: float = 0.0
    path: str = ""
    """What seeds the rounding of this answer. It is empty if the server was idle and cold."""
    is_tipped: bool = False
    """Whether the near tie goes the other way, as rounding on some path may have made it."""
    is_corrupt: bool = False
    is_quantised: bool = False
    """Whether a router's odd provider answers."""
    wrong_from: int | None = None
    """The position from which logprobs are shifted, though the words stay as they are."""
    has_lost_the_prompt: bool = False
    is_collapsed: bool = False
    """Whether every token becomes an exclamation mark."""
    leaked: list[str] = field(default_factory=list)
    """Words from another request that appear in the answer."""
    cached: int = 0
    """How many prompt tokens are reported as cached."""
    is_second_backend: bool = False
    weights: str | None = None
    """The weights to use in place of the configured ones."""
    is_endless: bool = False
    drops_call: bool = False
    spells_out_call: bool = False
    """Whether a tool call comes as text in the content."""
    is_redrawn: bool = False
    """Whether, from its near tie on, the answer draws other tokens from the same distribution."""


class Plants:
    """The server state that plants depend on: requests in flight, the cache and the history."""

    def __init__(self, behaviour: Behaviour, rng: random.Random) -> None:
        self._behaviour, self._rng = behaviour, rng
        self.in_flight: list[ChatRequest] = []
        self._cached_prompts: set[str] = set()
        self._cached_blocks: set[int] = set()
        self._previous: ChatRequest | None = None
        self._served = 0
        self._adapters: dict[str, object] = {}
        self._ignores_eos = False
        self.preemptions = 0

    def effects_on(self, request: ChatRequest, provider: str | None = None) -> Effects:
        """Decide what the plants do to this request, and record it in the cache and history."""
        behaviour, plant, body = self._behaviour, self._behaviour.plant, request.body
        uses_cache = body.get("cache_prompt", True)
        is_warm, blocks = (
            request.prompt in self._cached_prompts and uses_cache,
            self._cache_blocks(request) * uses_cache,
        )
        others = [
            other
            for other in self.in_flight
            if other is not request and not request.row and "queued" not in plant
        ]
        is_busy = len(others) + 1 >= behaviour.load_from
        effects = Effects(cached=request.tokens - 1 if is_warm else blocks * _BLOCK_TOKENS)
        effects.is_second_backend = "backends" in plant and self._rng.random() < 0.5

        def acts_by_chance(**conditions: object) -> bool:
            """Return True with chance `flip` if a named plant is on and its condition holds."""
            acts = any(holds and name in plant for name, holds in conditions.items())
            return acts and self._rng.random() < behaviour.flip

        if acts_by_chance(
            alone=True,
            load=is_busy,
            neighbours=any(other.prompt != request.prompt for other in others),
            length=request.tokens > behaviour.long_from,
        ):
            effects.nudges.append("flip")
        elif acts_by_chance(logprobs=body.get("logprobs")):
            effects.nudges, effects.is_late = ["flip"], True
        state = random.Random(f"{behaviour.seed}/{self._served // behaviour.state_every}")
        deterministic = {
            "cache": is_warm,
            "stream": not body.get("stream"),
            "backends": effects.is_second_backend,
            "prefix": blocks and not is_warm,
            "first": not self._served,
            "rows": request.row,
            "restart": "restart" in plant and _is_shifted_by_restart(behaviour, request),
            "drift": "drift" in plant and state.random() < behaviour.flip,
        }
        effects.nudges += [name for name, acts in deterministic.items() if acts and name in plant]
        if behaviour.rounding and (others or effects.cached):
            effects.path = f"batch {self._rng.random()}" if others else f"cached {effects.cached}"
        if provider:
            # Each provider rounds in a way of its own.
            effects.path = f"{provider} {effects.path}" if behaviour.rounding else ""
            effects.is_quantised = provider == ODD_PROVIDER
        if "jitter" in plant:
            effects.jitter = self._rng.uniform(-1, 0) * (_BUSY_JITTER if is_busy else _IDLE_JITTER)
        effects.is_corrupt = acts_by_chance(corruption=is_busy, block=is_busy and blocks == 1)
        effects.is_collapsed = acts_by_chance(
            schema=any(map(_has_schema, others)) and not _has_schema(request)
        )
        strangers = [other for other in others if other.prompt != request.prompt]
        if acts_by_chance(leak=is_busy and strangers):
            effects.leaked = self._some_words_of(self._rng.choice(strangers))
        previous = self._previous
        if (
            "previous" in plant
            and "image" in request.prompt
            and previous
            and previous.prompt != request.prompt
        ):
            effects.leaked = self._some_words_of(previous)
        loses_seed = acts_by_chance(unseeded=any(_is_unseeded(other) for other in others))
        effects.draw = self._draw(body, loses_seed)
        self._add_state(request, effects, is_warm=is_warm)
        effects.is_corrupt |= "wrong_rows" in plant and request.row > 0
        effects.is_corrupt |= effects.is_quantised
        self._add_faults_of_length(request, effects, is_busy=is_busy)
        effects.drops_call = acts_by_chance(parser=is_busy and body.get("stream"))
        effects.spells_out_call = acts_by_chance(call_as_text=body.get("tools"))
        tokens_in_flight = sum(other.tokens for other in self.in_flight)
        if acts_by_chance(preempt=others and tokens_in_flight > behaviour.long_from):
            effects.is_redrawn, self.preemptions = effects.draw is not None, self.preemptions + 1
        self._cached_prompts.add(request.prompt)
        self._previous, self._served = request, self._served + 1
        return effects

    def _add_faults_of_length(
        self, request: ChatRequest, effects: Effects, *, is_busy: bool
    ) -> None:
        """Add the faults that begin late in an answer, or far into a prompt."""
        behaviour, plant = self._behaviour, self._behaviour.plant
        is_far = request.tokens > behaviour.long_from
        if "generation" in plant or ("late_load" in plant and is_busy):
            effects.wrong_from = behaviour.late_from - 1
        if "far_generation" in plant and is_far:
            effects.wrong_from = 1
        effects.has_lost_the_prompt = "far_cache" in plant and effects.cached > behaviour.long_from
        effects.is_corrupt |= effects.has_lost_the_prompt
        effects.is_corrupt |= "far_load" in plant and is_far and is_busy
        effects.is_collapsed |= "far_rubbish" in plant and is_far

    def _add_state(self, request: ChatRequest, effects: Effects, *, is_warm: bool) -> None:
        """Add the effects of state that earlier requests have left behind."""
        plant, body, previous = self._behaviour.plant, request.body, self._previous
        if not is_warm:
            self._adapters[request.prompt] = body.get("lora")
        effects.is_corrupt |= "twin" in plant and self._adapters[request.prompt] != body.get("lora")
        turns = body["messages"]
        was_answered = previous and previous.body.get("max_tokens") != 1
        is_next_turn = previous and was_answered and previous.body["messages"] == turns[:-2]
        effects.is_corrupt |= "stale_turn" in plant and bool(is_next_turn)
        effects.is_collapsed |= "woken" in plant and bool(is_warm)
        has_same_end = (
            previous
            and previous.prompt[-_REUSED_CHARACTERS:] == request.prompt[-_REUSED_CHARACTERS:]
        )
        may_reuse = (
            has_same_end and request.prompt[_REUSED_CHARACTERS:] and body.get("cache_prompt", True)
        )
        if (
            "reuse" in plant
            and may_reuse
            and previous
            and len(previous.prompt) > len(request.prompt)
        ):
            effects.nudges.append("reuse")
            effects.cached = request.tokens - 1
        self._ignores_eos |= "sticky" in plant and bool(body.get("ignore_eos"))
        effects.is_endless = self._ignores_eos or bool(body.get("ignore_eos"))
        has_swapped = "swap" in plant and self._served >= self._behaviour.state_every
        if has_swapped or ("replicas" in plant and self._served % 2):
            effects.weights = f"{self._behaviour.weights}2"

    def _draw(self, body: dict[str, Any], loses_seed: bool) -> object:
        """Return the value that seeds this request's sampling, or None if it is greedy."""
        plant, temperature = self._behaviour.plant, body.get("temperature", 1)
        if "zero_unset" in plant:
            temperature = temperature or 1
        if not temperature or temperature < 0.001 or "temperature_ignored" in plant:
            return None
        is_free = body.get("seed") is None or "seed_ignored" in plant or loses_seed
        return self._rng.random() if is_free else body["seed"]

    def _cache_blocks(self, request: ChatRequest) -> int:
        """Put the prompt's blocks in the prefix cache, and return how many were already there."""
        size, chain, hits = _BLOCK_TOKENS * CHARACTERS_PER_TOKEN, 0, 0
        for start in range(0, len(request.prompt) - size + 1, size):
            chain = hash((chain, request.prompt[start : start + size]))
            hits += chain in self._cached_blocks
            self._cached_blocks.add(chain)
        return hits

    def _some_words_of(self, other: ChatRequest) -> list[str]:
        words = other.words
        start = self._rng.randrange(max(len(words) - _LEAKED_WORDS, 0) + 1)
        return words[start : start + _LEAKED_WORDS]


def _is_shifted_by_restart(behaviour: Behaviour, request: ChatRequest) -> bool:
    return random.Random(f"{behaviour.seed}/{request.prompt}").random() < behaviour.flip


def _has_schema(request: ChatRequest) -> bool:
    return bool((request.body.get("response_format") or {}).get("json_schema"))


def _is_unseeded(request: ChatRequest) -> bool:
    return bool(request.body.get("temperature", 1)) and request.body.get("seed") is None
