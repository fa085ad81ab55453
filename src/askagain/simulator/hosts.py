"""Hosted APIs that the simulator can stand in for: what each refuses, hides, routes and charges.

The refusals and the fields follow the providers' documentation and public bug reports. No live API
was used to check them.
"""

import random
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]

HOSTS = {
    "openai": "a reasoning model of OpenAI's, which must sample and hides its reasoning",
    "anthropic": "a model of Anthropic's that thinks unseen, and takes no temperature",
    "router": "a router such as OpenRouter, with four providers; Delta has 4-bit weights",
    "chat": "an ordinary hosted model, which takes a temperature and gives no logprobs",
}
PROVIDERS = ("Alfa", "Bravo", "Charlie", "Delta")
ODD_PROVIDER = "Delta"
DOLLARS_A_TOKEN = {"prompt": 0.000002, "completion": 0.000008}
"""The router's listed price. Each later provider charges a tenth more."""

_ENGINES_OWN_FIELDS = ("cache_prompt", "cache_salt", "return_token_ids", "top_k", "min_p")
# The hidden reasoning on a question with a one-word answer, and on any other.
_BRIEF_THOUGHT, _USUAL_THOUGHT = (40, 120), (300, 600)


@dataclass(frozen=True)
class Refusal:
    status: int
    message: str


@dataclass(frozen=True)
class Served:
    """How a host has one request answered."""

    body: Json
    """The request as the model gets it."""
    thought: int = 0
    """The tokens of hidden reasoning, which count against the cap."""
    is_cut_in_thought: bool = False
    provider: str | None = None


def refusal_by(host: str, sent: Json) -> Refusal | None:
    """Return the error with which the host turns this request down, if it does."""
    temperature = sent.get("temperature", 1)
    if host == "router":
        return None if _allowed(sent) else Refusal(404, "No allowed providers are available.")
    if host == "anthropic":
        is_set = temperature != 1
        return Refusal(400, "`temperature` is deprecated for this model.") if is_set else None
    if unknown := next((name for name in _ENGINES_OWN_FIELDS if name in sent), None):
        return Refusal(400, f"Unrecognized request argument supplied: {unknown}")
    if sent.get("logprobs"):
        return Refusal(403, "You are not allowed to request logprobs from this model")
    if host == "chat":
        return None
    if "max_tokens" in sent:
        return Refusal(400, "'max_tokens' is not supported. Use 'max_completion_tokens' instead.")
    if temperature != 1:
        return Refusal(400, f"'temperature' does not support {temperature} with this model.")
    if sent.get("max_completion_tokens") == 1:
        return Refusal(400, "Could not finish the message because max_tokens was reached.")
    return None


def served_by(host: str, body: Json, *, is_closed: bool, rng: random.Random) -> Served:
    """Route a request, or have the model reason first. `is_closed` asks for one word."""
    if host == "router":
        return Served(body, provider=rng.choice(_allowed(body)))
    body = body | {"logprobs": False}
    if host == "chat":
        return Served(body)
    thought = rng.randint(*(_BRIEF_THOUGHT if is_closed else _USUAL_THOUGHT))
    cap = body.get("max_completion_tokens") or body.get("max_tokens")
    left = cap and cap - thought
    body |= {"temperature": 1, "seed": None, "max_completion_tokens": None, "max_tokens": left}
    if cap and cap <= thought:
        return Served(body | {"max_tokens": 1}, cap, is_cut_in_thought=True)
    return Served(body, thought)


def cost_at(provider: str, inputs: int, outputs: int) -> float:
    """Return what the router charges for a reply of this provider, in dollars."""
    listed = inputs * DOLLARS_A_TOKEN["prompt"] + outputs * DOLLARS_A_TOKEN["completion"]
    return listed * (1 + PROVIDERS.index(provider) / 10)


def _allowed(body: Json) -> list[str]:
    wanted = body.get("provider") or {}
    only, ignored = ([name.lower() for name in wanted.get(key) or ()] for key in ("only", "ignore"))
    allowed = (name for name in PROVIDERS if not only or name.lower() in only)
    return [name for name in allowed if name.lower() not in ignored]
