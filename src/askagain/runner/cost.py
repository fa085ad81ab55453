"""What a plan can cost in tokens, and the limit on spending.

Filler means the unscored requests that keep the server under load. Its tokens count too.
"""

import re
from dataclasses import dataclass, replace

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
    requests = inputs = short_outputs = 0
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
            short_outputs += count * min(group.cap or 0, _SHORT_ANSWER)
    prompts = {arm.name: len(run.prompts_of(arm)) for arm in run.arms}
    filler, read = 0, likely_input(inputs, requests)
    low, high = read + short_outputs, read + (outputs or 0)
    for arm, repeats in turns(run):
        count, cap = prompts[arm.name], filler_cap(arm)
        filler += filler_allowance(cap, max_filler(arm, count, len(repeats)))
        beside = likely_filler(arm, count, len(repeats))
        low += beside * (_LIKELY_FILLER_INPUT + min(3 * cap // 4, _SHORT_ANSWER))
        high += beside * (_LIKELY_FILLER_INPUT + 3 * cap // 4)
    likely = None if outputs is None else (low, high)
    cost = Cost(requests, inputs, outputs, filler, None if filler else 0, likely_tokens=likely)
    return cost.with_others(run.server.trial_requests, run.server.trial_tokens)


def likely_input(bound: int, requests: int) -> int:
    """Estimate the input tokens of `requests` requests from the upper bound on their input."""
    return (bound - requests * _TEMPLATE_TOKENS) // _BYTES_PER_TOKEN + requests * _LIKELY_TEMPLATE


def filler_allowance(cap: int, requests: int = 1) -> int:
    """Return the most tokens that this many filler requests with this token cap can cost."""
    return requests * (cap + LONGEST_INPUT_BYTES + _TEMPLATE_TOKENS)


def max_tokens_of(dialect: Dialect, body: Json) -> int:
    """Return the tokens to set aside for a request before its usage is known."""
    outputs = (dialect.cap(body) or _UNCAPPED_GUESS) * dialect.item_count(body)
    return outputs + max_input(dialect, body)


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


def spent_in(run: Run) -> int:
    """Return the tokens that the run has spent, including filler, resends and rereadings."""
    inputs = (
        {prompt.id: max_input(dialect_of(run), prompt.body) for prompt in run.prompts}
        if run.responses or run.resent
        else {}
    )
    caps = {arm.name: filler_cap(arm) for arm in run.arms}
    measured = sum(
        charge(response, caps[response.arm] + inputs[response.prompt_id])
        for response in [*run.responses, *run.resent]
    )
    filler = sum(charge(exchange, filler_allowance(caps[exchange.arm])) for exchange in run.filler)
    return measured + filler + sum(reading.tokens_spent for reading in run.readings)


@dataclass
class Spending:
    """The tokens spent, held against the token limit. Filler counts toward it."""

    max_tokens: int | None
    spent: int
    """The tokens spent, including those that are set aside for requests in flight."""
    overrun: int = 0
    """The most by which a request has cost more than its cap allows, as hidden thinking can."""

    def set_aside(self, tokens: int) -> int:
        """Reserve tokens for a request, plus the largest overrun, and return their sum."""
        self.spent += tokens + self.overrun
        return tokens + self.overrun

    def settle(self, exchange: Exchange, tokens: int, set_aside: int) -> None:
        """Replace a request's reservation with its real cost. `tokens` is its expected maximum."""
        cost = charge(exchange, tokens)
        self.spent += cost - set_aside
        self.overrun = max(self.overrun, cost - tokens)

    def affords(self, tokens: int) -> bool:
        """Tell whether a request of this many tokens fits under the limit."""
        return self.max_tokens is None or self.spent + tokens + self.overrun <= self.max_tokens
