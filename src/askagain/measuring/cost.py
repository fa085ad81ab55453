"""What a plan can cost in tokens, and the limits on spending."""

import asyncio
import time
from dataclasses import dataclass

from askagain.measuring.filler import LONGEST_INPUT_BYTES, filler_cap, most_filler
from askagain.measuring.requests import input_bytes
from askagain.schema.base import Json
from askagain.schema.plan import RequestGroup
from askagain.schema.response import Exchange
from askagain.schema.run import Run

_TEMPLATE_TOKENS = 64
_BYTES_PER_TOKEN = 3
_UNCAPPED_GUESS = 4096


@dataclass(frozen=True)
class Cost:
    """Upper bounds. Input is counted as a token per byte, which no tokenizer exceeds for text."""

    requests: int
    input_tokens: int
    output_tokens: int | None
    """None when some request has no token cap."""
    filler_tokens: int

    @property
    def total_tokens(self) -> int | None:
        if self.output_tokens is None:
            return None
        return self.input_tokens + self.output_tokens + self.filler_tokens


def plan_cost(run: Run) -> Cost:
    requests = inputs = filler = 0
    outputs: int | None = 0
    sizes = {prompt.id: input_bytes(prompt.body) + _TEMPLATE_TOKENS for prompt in run.prompts}
    for arm in run.arms:
        ids = [prompt.id for prompt in run.prompts_of(arm)]
        requests += arm.n * len(ids)
        inputs += arm.n * sum(sizes[each] for each in ids)
        filler += filler_allowance(filler_cap(arm), most_filler(arm, len(ids)))
        for group in arm.requests:
            count = arm.n * len(group.prompts or ids)
            outputs = None if outputs is None or group.cap is None else outputs + count * group.cap
    return Cost(requests, inputs, outputs, filler)


def filler_allowance(cap: int, requests: int = 1) -> int:
    return requests * (cap + LONGEST_INPUT_BYTES // _BYTES_PER_TOKEN + _TEMPLATE_TOKENS)


def expected_tokens(body: Json) -> int:
    """What to set aside for a request before its usage is known."""
    cap = RequestGroup.model_construct(parameters=body).cap or _UNCAPPED_GUESS
    return cap + input_bytes(body) // _BYTES_PER_TOKEN + _TEMPLATE_TOKENS


def used_tokens(exchange: Exchange) -> int:
    return (exchange.prompt_tokens or 0) + (exchange.completion_tokens or 0)


class Spending:
    """The token limit and the pace. Filler counts toward both."""

    def __init__(self, max_tokens: int | None, max_rps: float | None, spent: int = 0) -> None:
        self.max_tokens = max_tokens
        self.spent = spent
        """With what is set aside for requests in flight."""
        self._gap = 1 / max_rps if max_rps else 0
        self._next_turn = 0.0

    def affords(self, tokens: int) -> bool:
        return self.max_tokens is None or self.spent + tokens <= self.max_tokens

    async def take_turn(self) -> None:
        now = time.monotonic()
        turn = max(now, self._next_turn)
        self._next_turn = turn + self._gap
        if turn > now:
            await asyncio.sleep(turn - now)
