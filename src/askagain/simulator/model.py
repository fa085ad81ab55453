"""The simulator's pretend model: words that depend only on the prompt and on what is planted."""

import json
import random
from dataclasses import dataclass, field
from typing import Any

from askagain.simulator.behaviour import Behaviour

_WORDS = [
    "river",
    "stone",
    "lamp",
    "window",
    "garden",
    "paper",
    "copper",
    "cloud",
    "harbour",
    "meadow",
    "engine",
    "thread",
    "winter",
    "bridge",
    "letter",
    "orchard",
    "candle",
    "valley",
    "mirror",
    "ladder",
    "signal",
    "basket",
    "feather",
    "market",
    "island",
    "compass",
    "anchor",
    "pepper",
    "violin",
    "tunnel",
    "saddle",
    "marble",
    "quiet",
    "bright",
    "narrow",
    "gentle",
    "early",
    "hollow",
    "steady",
    "distant",
    "carries",
    "follows",
    "gathers",
    "opens",
    "turns",
    "keeps",
    "finds",
    "crosses",
    "holds",
    "mends",
    "the",
    "a",
    "of",
    "and",
    "under",
    "beside",
]
_NEAR_TIE = 0.04
_DRIFT = 0.003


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

    @property
    def call_id(self) -> str:
        return f"call-{self.identity['id']}"

    def text(self, start: int = 0, end: int | None = None) -> str:
        return "".join(self.pieces[start:end])

    def arguments(self) -> Any:
        """As an object, which is empty if the cap cut them short."""
        return {} if self.finish_reason == "length" else json.loads(self.text())


def answer(
    behaviour: Behaviour, body: dict[str, Any], prompt: str, nudges: list[str], draw: object
) -> Answer:
    """`nudges` name the plants that act on this request; `draw` is what sampling depends on."""
    own = random.Random(f"{behaviour.weights}/{prompt}")
    is_fragile, fork = random.Random(prompt).random() < behaviour.fragile, own.randrange(3, 11)
    nudges = nudges if is_fragile else []
    other = random.Random(f"{behaviour.weights}/{prompt}/{nudges}/{draw}")
    words = own.choices(_WORDS, k=max(behaviour.tokens, fork + 1))
    rivals = [_WORDS[(_WORDS.index(word) + 1) % len(_WORDS)] for word in words]
    chances = [own.uniform(0.1, 0.6) for _ in words]
    number = own.randrange(100) + (other.randrange(1, 900) if nudges or draw is not None else 0)
    if draw is not None:
        words = other.choices(_WORDS, k=len(words))
    elif nudges:
        words[fork], rivals[fork] = rivals[fork], words[fork]
        words[fork + 1 :] = other.choices(_WORDS, k=len(words) - fork - 1)
    pieces = [f" {word}" if index else word for index, word in enumerate(words[: behaviour.tokens])]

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
    logprobs = []
    for index, piece in enumerate(pieces[:cap] if body.get("logprobs") else ()):
        at = index % len(words)
        value = round(-chances[at] - _DRIFT * len("".join(nudges)), 6)
        rival = {
            "token": " " + rivals[at],
            "logprob": round(value - (_NEAR_TIE if index == fork else 2), 6),
        }
        entry = {"token": piece, "logprob": value}
        logprobs.append(entry | {"top_logprobs": [entry, rival]})
    return Answer(pieces[:cap], logprobs, finish, tool["name"] if tool else None)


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
