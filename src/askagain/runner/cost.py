"""What a plan can cost in tokens, and the limits on spending."""

import re
from dataclasses import dataclass

from askagain.dialects.dialect import Dialect
from askagain.runner.filler import LONGEST_INPUT_BYTES, filler_cap, likely_filler, max_filler
from askagain.runner.order import turns
from askagain.runner.requests import dialect_of
from askagain.schema.base import Json, canonical
from askagain.schema.response import Exchange
from askagain.schema.run import Run

_TEMPLATE_TOKENS = 64
_IMAGE_TOKENS = 4096
_BASE64 = re.compile(r"[A-Za-z0-9+/=]{200,}")
_UNCAPPED_GUESS = 4096
_BYTES_A_TOKEN, _LIKELY_TEMPLATE, _LIKELY_FILLER_INPUT = 4, 20, 70


@dataclass(frozen=True)
class Cost:
    """Upper bounds. Input is counted as a token per byte, which no tokenizer exceeds for text."""

    requests: int
    input_tokens: int
    output_tokens: int | None
    """None when some request has no token cap."""
    filler_tokens: int
    likely_tokens: int | None = None
    """An estimate, not a bound: as if every answer ran to its cap."""
    likely_without_a_cause: int | None = None
    """The same for a diagnosis that finds no cause, and so searches to the end."""

    @property
    def total_tokens(self) -> int | None:
        if self.output_tokens is None:
            return None
        return self.input_tokens + self.output_tokens + self.filler_tokens


def highest_cost(plans: list[Run]) -> Cost:
    costs = [_cost(plan) for plan in plans]
    outputs = [cost.output_tokens for cost in costs]
    return Cost(
        requests=max(cost.requests for cost in costs),
        input_tokens=max(cost.input_tokens for cost in costs),
        output_tokens=None if None in outputs else max(each or 0 for each in outputs),
        filler_tokens=max(cost.filler_tokens for cost in costs),
        likely_tokens=None if None in outputs else max(c.likely_tokens or 0 for c in costs),
    )


def _cost(run: Run) -> Cost:
    requests = inputs = filler = 0
    outputs: int | None = 0
    dialect, bodies = dialect_of(run), {prompt.id: prompt.body for prompt in run.prompts}
    sizes = {prompt_id: max_input(dialect, body) for prompt_id, body in bodies.items()}
    for arm in run.arms:
        ids = [prompt.id for prompt in run.prompts_of(arm)]
        requests += arm.n * len(ids)
        inputs += arm.n * sum(sizes[each] for each in ids)
        for group in arm.requests:
            count = arm.n * sum(
                dialect.item_count(bodies[each] | group.parameters) for each in group.prompts or ids
            )
            outputs = None if outputs is None or group.cap is None else outputs + count * group.cap
    prompts = {arm.name: len(run.prompts_of(arm)) for arm in run.arms}
    likely = likely_input(inputs, requests) + (outputs or 0)
    for arm, repeats in turns(run):
        count, cap = prompts[arm.name], filler_cap(arm)
        filler += filler_allowance(cap, max_filler(arm, count, len(repeats)))
        likely += likely_filler(arm, count, len(repeats)) * (_LIKELY_FILLER_INPUT + 3 * cap // 4)
    return Cost(requests, inputs, outputs, filler, None if outputs is None else likely)


def likely_input(most: int, requests: int) -> int:
    """From the bound on the input of so many requests."""
    return (most - requests * _TEMPLATE_TOKENS) // _BYTES_A_TOKEN + requests * _LIKELY_TEMPLATE


def filler_allowance(cap: int, requests: int = 1) -> int:
    return requests * (cap + LONGEST_INPUT_BYTES + _TEMPLATE_TOKENS)


def max_tokens_of(dialect: Dialect, body: Json) -> int:
    """What to set aside for a request before its usage is known."""
    outputs = (dialect.cap(body) or _UNCAPPED_GUESS) * dialect.item_count(body)
    return outputs + max_input(dialect, body)


def max_input(dialect: Dialect, body: Json) -> int:
    text = canonical(dialect.content_of(body))
    images = text.count(dialect.image_mark)
    return (
        len(_BASE64.sub("", text) if images else text) + images * _IMAGE_TOKENS + _TEMPLATE_TOKENS
    )


def charge(exchange: Exchange, set_aside: int) -> int:
    """What a request cost. Without a usage count, that is all that it could have cost."""
    is_free = exchange.error and exchange.error.reason in ("connect", "http_error")
    return (exchange.prompt_tokens or 0) + (exchange.completion_tokens or 0) or (
        0 if is_free else set_aside
    )


def spent_in(run: Run) -> int:
    inputs = (
        {prompt.id: max_input(dialect_of(run), prompt.body) for prompt in run.prompts}
        if run.responses or run.resent
        else {}
    )
    caps = {arm.name: filler_cap(arm) for arm in run.arms}
    measured = sum(
        charge(r, caps[r.arm] + inputs[r.prompt_id]) for r in [*run.responses, *run.resent]
    )
    filler = sum(charge(each, filler_allowance(caps[each.arm])) for each in run.filler)
    return measured + filler + sum(each.tokens_spent for each in run.readings)


@dataclass
class Spending:
    """The token limit. Filler counts toward it."""

    max_tokens: int | None
    spent: int
    """With what is set aside for requests in flight."""
    overrun: int = 0
    """The most by which a request has cost more than its cap allows, as hidden thinking can."""

    def set_aside(self, tokens: int) -> int:
        self.spent += tokens + self.overrun
        return tokens + self.overrun

    def settle(self, exchange: Exchange, tokens: int, set_aside: int) -> None:
        cost = charge(exchange, tokens)
        self.spent += cost - set_aside
        self.overrun = max(self.overrun, cost - tokens)

    def affords(self, tokens: int) -> bool:
        return self.max_tokens is None or self.spent + tokens + self.overrun <= self.max_tokens
