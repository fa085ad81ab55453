"""What a plan can cost, in tokens and in dollars.

Filler means the unscored requests that keep the server under load. Its tokens count too.
"""

import re
from dataclasses import dataclass, replace
from typing import NamedTuple

from askagain.dialects.dialect import Dialect
from askagain.runner.filler import LONGEST_INPUT_BYTES, filler_cap, likely_filler, max_filler
from askagain.runner.order import turns
from askagain.runner.requests import dialect_of
from askagain.schema.base import Json, canonical
from askagain.schema.response import Exchange
from askagain.schema.run import Run

# The allowances for what a chat template adds to a request, and for each image.
_TEMPLATE_TOKENS = 64
_IMAGE_TOKENS = 4096
_BASE64 = re.compile(r"[A-Za-z0-9+/=]{200,}")
# The output tokens to set aside for a request that has no token cap.
_UNCAPPED_GUESS = 4096
# Typical values, which serve for estimates and never for bounds.
_BYTES_PER_TOKEN, _LIKELY_TEMPLATE, _LIKELY_FILLER_INPUT = 4, 20, 70
_SHORT_ANSWER = 32


class Usage(NamedTuple):
    """Some tokens, apart by how they are priced."""

    inputs: int
    outputs: int

    @property
    def tokens(self) -> int:
        return self.inputs + self.outputs


@dataclass(frozen=True)
class Cost:
    """Upper bounds on a run's cost.

    Input is counted as a token per byte, which no tokenizer exceeds for text.
    """

    requests: int
    """The bound on measured requests."""
    input_tokens: int
    output_tokens: int | None
    """The bound on output tokens, or None if some request has no token cap."""
    filler_tokens: int
    other_requests: int | None = 0
    """The bound on unmeasured requests, or None for filler, of which only the tokens are bound."""
    limit: int | None = None
    """The total of tokens at which the run ends by itself, if it has one."""
    likely_tokens: tuple[int, int] | None = None
    """Estimates of the total, if the answers are short and if they all run to their cap."""
    likely_dollars: tuple[float, float] | None = None
    """What those would cost, if a price is known."""

    @property
    def total_tokens(self) -> int | None:
        """Return the bound on all tokens, or None if some request has no token cap."""
        if self.output_tokens is None:
            return None
        total = self.input_tokens + self.output_tokens + self.filler_tokens
        return min(total, self.limit or total)

    def with_others(self, requests: int, tokens: int) -> "Cost":
        """Add unmeasured requests, and the most tokens that they can cost."""
        others = None if self.other_requests is None else self.other_requests + requests
        return replace(self, other_requests=others, filler_tokens=self.filler_tokens + tokens)


def cost_of(run: Run) -> Cost:
    """Return what the arms of a plan can cost, with the trial requests that have been sent."""
    requests = inputs = short_outputs = long_outputs = 0
    # The room for reasoning is a bound, of which a model uses little.
    room, thought = run.server.reasoning_room, run.server.reasoning_tokens
    short = _SHORT_ANSWER + thought // 4
    outputs: int | None = 0
    dialect, bodies = dialect_of(run), {prompt.id: prompt.body for prompt in run.prompts}
    sizes = {prompt_id: max_input(dialect, body) for prompt_id, body in bodies.items()}
    for arm in run.arms:
        ids = [prompt.id for prompt in run.prompts_of(arm)]
        requests += arm.n * len(ids)
        inputs += arm.n * sum(sizes[prompt_id] for prompt_id in ids)
        for group in arm.requests:
            count = arm.n * sum(
                dialect.item_count(bodies[prompt_id] | group.parameters)
                for prompt_id in group.prompts or ids
            )
            outputs = None if outputs is None or group.cap is None else outputs + count * group.cap
            short_outputs += count * min(group.cap or 0, short)
            long_outputs += count * _likely_at_most(group.cap or 0, room, thought)
    prompts = {arm.name: len(run.prompts_of(arm)) for arm in run.arms}
    filler, read = 0, likely_input(inputs, requests)
    for arm, repeats in turns(run):
        count, cap = prompts[arm.name], filler_cap(arm)
        filler += filler_allowance(cap, max_filler(arm, count, len(repeats)))
        beside = likely_filler(arm, count, len(repeats))
        read += beside * _LIKELY_FILLER_INPUT
        short_outputs += beside * min(3 * cap // 4, short)
        long_outputs += beside * 3 * _likely_at_most(cap, room, thought) // 4
    cost = Cost(requests, inputs, outputs, filler, None if filler else 0)
    if outputs is not None:
        cost = replace(cost, likely_tokens=(read + short_outputs, read + long_outputs))
    if outputs is not None and (price := run.price):
        dollars = price.of(read, short_outputs), price.of(read, long_outputs)
        cost = replace(cost, likely_dollars=dollars)
    return cost.with_others(run.server.trial_requests, run.server.trial_tokens)


def _likely_at_most(cap: int, room: int, thought: int) -> int:
    """Return the cap, with twice the trial's reasoning in place of any room for reasoning."""
    return min(cap, cap - room + 2 * thought) if cap > room > 0 else cap


def likely_input(bound: int, requests: int) -> int:
    """Estimate the input tokens of `requests` requests from the upper bound on their input."""
    return (bound - requests * _TEMPLATE_TOKENS) // _BYTES_PER_TOKEN + requests * _LIKELY_TEMPLATE


def filler_allowance(cap: int, requests: int = 1) -> int:
    """Return the most tokens that this many filler requests with this token cap can cost."""
    return filler_usage(cap, requests).tokens


def max_usage_of(dialect: Dialect, *bodies: Json) -> Usage:
    """Return the tokens to set aside for these requests before their usage is known."""
    outputs = ((dialect.cap(body) or _UNCAPPED_GUESS) * dialect.item_count(body) for body in bodies)
    return Usage(sum(max_input(dialect, body) for body in bodies), sum(outputs))


def filler_usage(cap: int, requests: int = 1) -> Usage:
    """Return the most that this many filler requests with this token cap can use."""
    return Usage(requests * (LONGEST_INPUT_BYTES + _TEMPLATE_TOKENS), requests * cap)


def max_input(dialect: Dialect, body: Json) -> int:
    """Return an upper bound on a request's input tokens."""
    text = canonical(dialect.content_of(body))
    images = text.count(dialect.image_mark)
    return (
        len(_BASE64.sub("", text) if images else text) + images * _IMAGE_TOKENS + _TEMPLATE_TOKENS
    )


def charge(exchange: Exchange, set_aside: int) -> int:
    """Return the tokens that a request cost.

    Without a usage count, that is all that was set aside for it, unless it failed to connect or got
    an HTTP error, which costs nothing.
    """
    is_free = exchange.error and exchange.error.reason in ("connect", "http_error")
    return (exchange.prompt_tokens or 0) + (exchange.completion_tokens or 0) or (
        0 if is_free else set_aside
    )
