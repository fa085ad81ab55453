"""The simulator's pretend model: words that depend only on the prompt and on what is planted."""

import json
import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

from askagain.simulator.plants import Behaviour, Effects

_WORDS = (
    "river stone lamp window garden paper copper cloud harbour meadow engine thread winter bridge"
    " letter orchard candle valley mirror ladder signal basket feather market island compass anchor"
    " pepper violin tunnel saddle marble quiet bright narrow gentle early hollow steady distant"
    " carries follows gathers opens turns keeps finds crosses holds mends the a of and under beside"
).split()
_STOCK_OPENING = 40
_ENDLESS = 256
_NEAR_TIE = 0.04
_DRIFT = 0.003
# It gives gaps of 0.3 to 0.6 nats, as bugs planted in a real model did.
_FAULT = (0.25, 0.5)
_SOUND_FOR = 12
_ENDINGS = ("s", "ly", "ish")


@dataclass
class Answer:
    pieces: list[str]
    logprobs: list[dict[str, Any]]
    finish_reason: str
    tool: str | None = None
    """If set, the pieces spell this tool's arguments."""
    is_reasoning: bool = False
    identity: dict[str, Any] = field(default_factory=dict)
    inputs: int = 0
    cached: int = 0
    index: int = 0
    """Among the choices of one response."""

    @property
    def call_id(self) -> str:
        return f"call-{self.identity['id']}"

    def text(self, start: int = 0, end: int | None = None) -> str:
        return "".join(self.pieces[start:end])

    def arguments(self) -> Any:
        """As an object, which is empty if the cap cut them short."""
        return {} if self.finish_reason == "length" else json.loads(self.text())


def answer(
    behaviour: Behaviour,
    body: dict[str, Any],
    prompt: str,
    effects: Effects,
    *,
    is_reread: bool = False,
) -> Answer:
    """When it `is_reread`, its words are the same and nothing disturbs its logprobs."""
    is_changed = not behaviour.changed or any(text in prompt for text in behaviour.changed)
    weights = behaviour.weights if is_changed else Behaviour.weights
    weights = f"{effects.weights or weights}{body.get('lora') or ''}"
    own = random.Random(f"{weights}/{prompt}")
    is_fragile, fork = random.Random(prompt).random() < behaviour.fragile, own.randrange(3, 11)
    nudges, draw = effects.nudges if is_fragile else [], effects.draw
    if "logprobs" in behaviour.plant:
        fork = max(fork, behaviour.tokens * 5 // 6)
    other = random.Random(f"{weights}/{prompt}/{nudges}/{draw}")
    words = own.choices(_WORDS, k=max(behaviour.tokens, fork + 1))
    rivals = [_WORDS[(_WORDS.index(word) + 1) % len(_WORDS)] for word in words]
    chances = [own.uniform(0.1, 0.6) for _ in words]
    number = own.randrange(100) + (other.randrange(1, 900) if nudges or draw is not None else 0)
    if draw is not None:
        kept = _STOCK_OPENING if "stock_opening" in behaviour.plant else 0
        words[kept:] = other.choices(_WORDS, k=len(words))[kept:]
    if effects.is_redrawn or (draw is None and (nudges or effects.is_corrupt)):
        # A bug too parts an answer at its first close call.
        words[fork], rivals[fork] = rivals[fork], words[fork]
        words[fork + 1 :] = other.choices(_WORDS, k=len(words) - fork - 1)
    words[2 : 2 + len(effects.leaked)] = effects.leaked
    length = behaviour.tokens
    if effects.is_endless:
        length = (body.get("max_tokens") or _ENDLESS) + 1
        # Token by token, so that no logprob depends on the cap.
        for _ in range(length):
            words.append(own.choice(_WORDS))
            rivals.append(own.choice(_WORDS))
            chances.append(own.uniform(0.1, 0.6))
    script = next((texts for key, texts in behaviour.script.items() if key in prompt), None)
    if script and draw is None:
        words, rivals, fork = _scripted(script, is_nudged=len(nudges) % 2 == 1)
        nudges = nudges if script[1:] else []
        length, chances = len(words), [chances[at % len(chances)] for at in range(len(words))]
    pieces = [f" {word}" if index else word for index, word in enumerate(words[:length])]
    if effects.is_collapsed:
        pieces = ["!"] * len(pieces)

    tools, wanted = body.get("tools"), (body.get("response_format") or {}).get("json_schema")
    tool = own.choice(tools)["function"] if tools else None
    if tool or wanted:
        schema = tool.get("parameters", {}) if tool else (wanted or {}).get("schema", {})
        text = json.dumps(_instance(schema, schema, number))
        pieces = [text[at : at + 8] for at in range(0, len(text), 8)]
    elif "number" in prompt and len(pieces) > 2:
        pieces[-2:] = ["\nAnswer:", f" {number}"]

    cap = body.get("max_tokens") or body.get("max_completion_tokens") or len(pieces)
    finish = "length" if cap < len(pieces) else "tool_calls" if tool else "stop"
    listed = max(min(body.get("top_logprobs") or 2, 2 + len(_ENDINGS)), 2)
    logprobs = []
    for index, piece in enumerate(pieces[:cap] if body.get("logprobs") else ()):
        at = index % len(words)
        drift = 0 if effects.is_late and index < fork else _DRIFT * len("".join(nudges))
        value = -chances[at] + (0 if is_reread else effects.jitter - drift)
        # Two answers that were nudged in different ways part soon after the fork.
        is_tie = index == fork or (nudges and not script and index > fork)
        lags = {piece: 0.0, f" {rivals[at]}": _NEAR_TIE if is_tie else 2}
        if effects.is_redrawn and index == fork:
            lags = dict(zip(lags, reversed(lags.values()), strict=True))
        for rank, ending in enumerate(_ENDINGS[: listed - 2]):
            lags[f" {min(words[at], rivals[at])}{ending}"] = 3 + rank
        is_faulty = effects.is_corrupt or ("generation" in behaviour.plant and index >= _SOUND_FOR)
        if is_faulty and not is_reread:
            moved = other.uniform(*_FAULT)
            value -= moved / 2
            lags = {token: lag + moved * (lag > _NEAR_TIE) for token, lag in lags.items()}
        top = [{"token": token, "logprob": round(value - lag, 6)} for token, lag in lags.items()]
        logprobs.append(top[0] | {"top_logprobs": top})
    if tool and effects.drops_call and finish != "length":
        return Answer([""] * len(pieces), logprobs, "stop")
    return Answer(pieces[:cap], logprobs, finish, tool["name"] if tool else None)


def continued(answers: Sequence[Answer], begun: str) -> Answer:
    """One token more of whichever answer began so, or else of the last."""
    for each in answers:
        lengths = list(accumulate(map(len, each.pieces)))
        if each.text().startswith(begun) and len(begun) in lengths:
            at = lengths.index(len(begun)) + 1
            break
    else:
        at = len(begun.split())
    ending = "length" if each.pieces[at:] else "stop"
    return Answer(each.pieces[at:][:1] or [""], each.logprobs[at:][:1], ending, inputs=at)


def _scripted(script: Sequence[str], *, is_nudged: bool) -> tuple[list[str], list[str], int]:
    """The words, the rival of each, and the place of the near tie."""
    usual, second = script[0].split(), script[-1].split()
    words, others = (second, usual) if is_nudged else (usual, second)
    pairs = enumerate(zip(words, others, strict=False))
    fork = next((at for at, (ours, theirs) in pairs if ours != theirs), len(words))
    return words, [others[at] if at == fork else _WORDS[0] for at in range(len(words))], fork


def _instance(schema: dict[str, Any], root: dict[str, Any], number: int, depth: int = 0) -> Any:
    """A value that fits a JSON schema of the kind that tools and pydantic models have."""
    if "$ref" in schema:
        schema = root["$defs"][schema["$ref"].rpartition("/")[2]]
    schema = schema.get("anyOf", [schema])[0]
    if "enum" in schema:
        return schema["enum"][number % len(schema["enum"])]
    kind = schema.get("type", "object")
    if kind == "object":
        members = schema.get("properties", {}) if depth < 5 else {}
        return {name: _instance(each, root, number, depth + 1) for name, each in members.items()}
    if kind == "array":
        return [_instance(schema.get("items", {}), root, number, depth + 1)]
    return {"boolean": number % 2 == 0, "integer": number, "number": number}.get(
        kind, f"{_WORDS[number % 32]} {number}"
    )
