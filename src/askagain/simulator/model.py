"""The simulator's pretend model, whose words depend only on the request and on what is planted.

Each answer has one near tie between two tokens. A nudge from a plant tips the tie, and the answer
diverges from the reference answer at that position.
"""

import json
import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import accumulate
from typing import Any

from askagain.simulator.knowledge import (
    asks_for_a_story,
    capital_asked_for,
    key_words_in,
    line_to_repeat,
    wants_one_word,
)
from askagain.simulator.plants import Behaviour, Effects
from askagain.simulator.rounding import noise_at, rounded

_WORDS = (
    "river stone lamp window garden paper copper cloud harbour meadow engine thread winter bridge"
    " letter orchard candle valley mirror ladder signal basket feather market island compass anchor"
    " pepper violin tunnel saddle marble quiet bright narrow gentle early hollow steady distant"
    " carries follows gathers opens turns keeps finds crosses holds mends the a of and under beside"
).split()
_RIVALS = dict(zip(_WORDS, [*_WORDS[1:], _WORDS[0]], strict=True))
_STOCK_OPENING_WORDS = 40
# The length of an answer that ignores the end-of-sequence token, if the request has no cap.
_ENDLESS_TOKENS = 256
_STORY_TOKENS = 1100
# The logprob gap between the top two tokens at a near tie.
_NEAR_TIE = 0.04
# How far nudges move each logprob, for each character of their names.
_DRIFT = 0.003
# How far a corrupt answer's logprobs are shifted, by the server's rounding. The gap is about six
# times that rounding, as with bugs planted in a real model. With no rounding to show a scale, it
# must be beyond what any model rounds.
_CORRUPTION_NATS = {None: (1.0, 2.0), "dense": (0.17, 0.3), "mixture": (0.85, 1.5)}
# How much less likely every token is where the model has no idea.
_FLAT_NATS = 5
_SHARE_OF_THE_FAVOURITE = 0.85
# Suffixes that make the alternative tokens after the top two.
_ENDINGS = ("s", "ly", "ish")


@dataclass
class Answer:
    """One generated answer, before an API formats it. Its `pieces` are its tokens."""

    pieces: list[str]
    logprobs: list[dict[str, Any]]
    finish_reason: str
    tool: str | None = None
    """The name of the tool that is called, if any. The pieces then spell its arguments."""
    is_reasoning: bool = False
    identity: dict[str, Any] = field(default_factory=dict)
    """The response's id, creation time, model and system fingerprint."""
    inputs: int = 0
    """The number of prompt tokens."""
    cached: int = 0
    is_a_step: bool = False
    """Whether it is one token of a rereading."""
    index: int = 0
    """The index of this answer among the choices of one response."""

    thought: int = 0
    """The tokens of hidden reasoning that came before the pieces."""
    counts_thought: bool = True
    """Whether the usage says how many of its tokens those were."""
    cost: float | None = None

    @property
    def outputs(self) -> int:
        """Return the tokens that were generated, whether or not they are shown."""
        is_all_thought = self.thought and not any(self.pieces)
        return self.thought + (0 if is_all_thought else len(self.pieces))

    @property
    def call_id(self) -> str:
        return f"call-{self.identity['id']}"

    def text(self, start: int = 0, end: int | None = None) -> str:
        """Return the text of the tokens from `start` up to `end`."""
        return "".join(self.pieces[start:end])

    def arguments(self) -> Any:
        """Return the tool's arguments as an object, which is empty if the cap cut them short."""
        return {} if self.finish_reason == "length" else json.loads(self.text())


def answer(
    behaviour: Behaviour,
    body: dict[str, Any],
    prompt: str,
    effects: Effects,
    *,
    reread_at: range | None = None,
) -> Answer:
    """Generate the answer to a chat request, with the plants' effects applied.

    With `reread_at`, the words are the same, and only those positions get logprobs, which nothing
    but rounding disturbs.
    """
    is_reread = reread_at is not None
    length = max(behaviour.tokens, _STORY_TOKENS if asks_for_a_story(prompt) else 0)
    is_changed = not behaviour.changed or any(text in prompt for text in behaviour.changed)
    weights = behaviour.weights if is_changed else Behaviour.weights
    weights = f"{effects.weights or weights}{body.get('lora') or ''}"
    is_fragile = random.Random(prompt).random() < behaviour.fragile
    # The key words of a long prompt are certain, so the near tie comes after them.
    key_words = key_words_in(prompt)
    late_tie = behaviour.tokens * 5 // 6 if "logprobs" in behaviour.plant else len(key_words)
    divergence, usual, known, state = _reference(f"{weights}/{prompt}", length, late_tie)
    words, rivals, surprisals = list(usual), list(map(_RIVALS.__getitem__, usual)), list(known)
    reference_rng = random.Random(0)
    reference_rng.setstate(state)
    nudges, draw = effects.nudges if is_fragile else [], effects.draw
    variant_rng = random.Random(f"{weights}/{prompt}/{nudges}/{draw}")
    number = reference_rng.randrange(100) + (
        variant_rng.randrange(1, 900) if nudges or draw is not None else 0
    )
    if draw is not None:
        kept = _STOCK_OPENING_WORDS if "stock_opening" in behaviour.plant else 0
        words[kept:] = variant_rng.choices(_WORDS, k=len(words))[kept:]
    is_tipped = effects.is_tipped
    if behaviour.rounding and effects.path and is_fragile:
        own, rival = noise_at(behaviour.rounding, effects.path, prompt, divergence, 2)
        is_tipped = rival - own > _NEAR_TIE
    if effects.is_redrawn or (draw is None and (nudges or effects.is_corrupt or is_tipped)):
        # Corruption, like rounding, makes an answer diverge at its first near tie.
        words[divergence], rivals[divergence] = rivals[divergence], words[divergence]
        words[divergence + 1 :] = variant_rng.choices(_WORDS, k=len(words) - divergence - 1)
    words[2 : 2 + len(effects.leaked)] = effects.leaked
    if effects.is_endless:
        length = (body.get("max_tokens") or _ENDLESS_TOKENS) + 1
        # Draw token by token, so that no logprob depends on the cap.
        for _ in range(length):
            words.append(reference_rng.choice(_WORDS))
            rivals.append(reference_rng.choice(_WORDS))
            surprisals.append(reference_rng.uniform(0.1, 0.6))
    script = next((texts for key, texts in behaviour.script.items() if key in prompt), None)
    knows = {"nonsense", "forgetful"}.isdisjoint(behaviour.plant)
    if (capital := capital_asked_for(prompt)) and "nonsense" not in behaviour.plant:
        words[0] = capital
    if knows and not effects.has_lost_the_prompt and draw is None:
        words[: len(key_words)] = key_words
    if knows and (line := line_to_repeat(prompt)):
        script, draw = [line], None
    if not script and wants_one_word(prompt):
        # Its favourite word comes most of the time, and a quantised model has another.
        is_usual = draw is None or variant_rng.random() < _SHARE_OF_THE_FAVOURITE
        script = [usual[effects.is_quantised if is_usual else variant_rng.randrange(2, 4)]]
        draw = None
    if script and draw is None:
        words, rivals, divergence = _scripted(script, is_nudged=len(nudges) % 2 == 1)
        nudges = nudges if script[1:] else []
        length, surprisals = (
            len(words),
            [surprisals[i % len(surprisals)] for i in range(len(words))],
        )
    pieces = [f" {word}" if index else word for index, word in enumerate(words[:length])]
    if "no_template" in behaviour.plant:
        pieces[0] = f", {pieces[0]}"
    if "special_tokens" in behaviour.plant:
        pieces.append("<|im_end|>")
    if effects.is_collapsed:
        pieces = ["!"] * len(pieces)

    tools, wanted = body.get("tools"), (body.get("response_format") or {}).get("json_schema")
    tool = reference_rng.choice(tools)["function"] if tools else None
    if tool or wanted:
        schema = tool.get("parameters", {}) if tool else (wanted or {}).get("schema", {})
        text = json.dumps(_instance(schema, schema, number))
        if tool and effects.spells_out_call:
            text, tool = f'<tool_call>{{"name": "{tool["name"]}", "arguments": {text}}}', None
        pieces = [text[start : start + 8] for start in range(0, len(text), 8)]
    elif "number" in prompt and len(pieces) > 2:
        pieces[-2:] = ["\nAnswer:", f" {number}"]

    cap = body.get("max_tokens") or body.get("max_completion_tokens") or len(pieces)
    finish = "length" if cap < len(pieces) else "tool_calls" if tool else "stop"
    top_count = max(min(body.get("top_logprobs") or 2, 2 + len(_ENDINGS)), 2)
    logprobs = []
    described = range(len(pieces[:cap]) if body.get("logprobs") else 0)
    for index in described if reread_at is None else described[reread_at.start : reread_at.stop]:
        piece, position = pieces[index], index % len(words)
        drift = 0 if effects.is_late and index < divergence else _DRIFT * len("".join(nudges))
        value = -surprisals[position] + (0 if is_reread else effects.jitter - drift)
        value -= _FLAT_NATS if "nonsense" in behaviour.plant else 0
        # Two answers with different nudges diverge from each other soon after the first near tie.
        is_tie = index == divergence or (nudges and not script and index > divergence)
        lags = {piece: 0.0, f" {rivals[position]}": _NEAR_TIE if is_tie else 2}
        if effects.is_redrawn and index == divergence:
            lags = dict(zip(lags, reversed(lags.values()), strict=True))
        for rank, ending in enumerate(_ENDINGS[: top_count - 2]):
            lags[f" {min(words[position], rivals[position])}{ending}"] = 3 + rank
        is_late = effects.wrong_from is not None and index >= effects.wrong_from
        if (effects.is_corrupt or is_late) and not is_reread:
            shift = variant_rng.uniform(*_CORRUPTION_NATS[behaviour.rounding])
            value -= shift / 2
            lags = {token: lag + shift * (lag > _NEAR_TIE) for token, lag in lags.items()}
        values = {token: value - lag for token, lag in lags.items()}
        if behaviour.rounding:
            path = "reread" if is_reread else effects.path
            noise = noise_at(behaviour.rounding, path, prompt, index, len(values))
            values = rounded(values, noise, is_greedy=draw is None and not is_reread)
        top = [{"token": token, "logprob": round(logprob, 6)} for token, logprob in values.items()]
        logprobs.append(top[0] | {"top_logprobs": top})
    if tool and effects.drops_call and finish != "length":
        return Answer([""] * len(pieces), logprobs, "stop")
    return Answer(pieces[:cap], logprobs, finish, tool["name"] if tool else None)


@lru_cache(maxsize=64)
def _reference(
    seed: str, length: int, min_tie: int
) -> tuple[int, tuple[str, ...], tuple[float, ...], tuple[Any, ...]]:
    """Draw the usual answer: its near tie, its words, their surprisals, and the state after."""
    chance = random.Random(seed)
    tie = max(chance.randrange(3, 11), min_tie)
    words = tuple(chance.choices(_WORDS, k=max(length, tie + 1)))
    return tie, words, tuple(chance.uniform(0.1, 0.6) for _ in words), chance.getstate()


def continued(
    behaviour: Behaviour, body: dict[str, Any], prompt: str, ways: Sequence[Effects], prefix: str
) -> Answer:
    """Return the token after `prefix`, in the first of these ways to answer that begins with it.

    If none does, it is the last way's.
    """
    for effects in ways:
        pieces = answer(behaviour, body, prompt, effects, reread_at=range(0)).pieces
        if "".join(pieces).startswith(prefix):
            lengths = list(accumulate(map(len, pieces)))
            if len(prefix) in lengths:
                position = lengths.index(len(prefix)) + 1
                break
    else:
        position = len(prefix.split())
    whole = answer(behaviour, body, prompt, effects, reread_at=range(position, position + 1))
    rest = whole.pieces[position:]
    return Answer(rest[:1] or [""], whole.logprobs, "length" if rest else "stop", inputs=position)


def _scripted(script: Sequence[str], *, is_nudged: bool) -> tuple[list[str], list[str], int]:
    """Return a scripted answer's words, the runner-up to each, and the near tie's position."""
    reference, second = script[0].split(), script[-1].split()
    words, others = (second, reference) if is_nudged else (reference, second)
    pairs = enumerate(zip(words, others, strict=False))
    divergence = next(
        (position for position, (ours, theirs) in pairs if ours != theirs), len(words)
    )
    return (
        words,
        [
            others[position] if position == divergence else _WORDS[0]
            for position in range(len(words))
        ],
        divergence,
    )


def _instance(schema: dict[str, Any], root: dict[str, Any], number: int, depth: int = 0) -> Any:
    """Return a value that fits a JSON schema of the kind that tools and pydantic models have."""
    if "$ref" in schema:
        schema = root["$defs"][schema["$ref"].rpartition("/")[2]]
    schema = schema.get("anyOf", [schema])[0]
    if "enum" in schema:
        return schema["enum"][number % len(schema["enum"])]
    kind = schema.get("type", "object")
    if kind == "object":
        members = schema.get("properties", {}) if depth < 5 else {}
        return {
            name: _instance(member, root, number, depth + 1) for name, member in members.items()
        }
    if kind == "array":
        return [_instance(schema.get("items", {}), root, number, depth + 1)]
    return {"boolean": number % 2 == 0, "integer": number, "number": number}.get(
        kind, f"{_WORDS[number % 32]} {number}"
    )
