"""Holding a run to `--max-total-tokens` and `--max-cost`, with the requests in flight counted.

The most that a request can cost is set aside before it is sent. Its real cost replaces that.
"""

from dataclasses import dataclass
from typing import NamedTuple

from askagain.errors import InputError
from askagain.option_names import option, option_with_value
from askagain.runner.cost import Usage, charge, filler_usage, max_input
from askagain.runner.filler import filler_cap
from askagain.runner.requests import dialect_of
from askagain.schema.response import Exchange
from askagain.schema.run import Price, Run

# A router lists one price for a model, and its providers may charge a few times that.
_MARGIN_OF_A_ROUTER = 3
# A server may count a few closing tokens beyond the cap.
_CAP_SLACK = 8


class Amount(NamedTuple):
    tokens: int
    dollars: float


@dataclass
class Spending:
    """What has been spent, held against the limits. Filler counts toward them."""

    max_tokens: int | None = None
    max_dollars: float | None = None
    price: Price | None = None
    tokens: int = 0
    """The tokens spent, including those that are set aside for requests in flight."""
    dollars: float = 0
    _overrun: int = 0
    """The most by which a request has cost more than its cap allows, as hidden thinking can."""
    _markup: float = 1
    """The most by which a reply's own cost has passed the price, as a factor."""
    _is_out_of_money: bool = False
    _has_passed_a_cap: bool = False

    @property
    def is_limited(self) -> bool:
        return self.max_tokens is not None or self.max_dollars is not None

    @property
    def limit_reached(self) -> str:
        """Return the option, with its value, that ruled out the latest request."""
        if self._is_out_of_money:
            return option_with_value("max_cost", self.max_dollars)
        return option_with_value("max_total_tokens", self.max_tokens)

    def affords(self, usage: Usage) -> bool:
        """Tell whether a request that may use this much fits under the limits."""
        most = self._most(usage)
        limit = self.max_dollars
        self._is_out_of_money = limit is not None and self.dollars + most.dollars > limit
        has_tokens = self.max_tokens is None or self.tokens + most.tokens <= self.max_tokens
        return has_tokens and not self._is_out_of_money

    def set_aside(self, usage: Usage) -> Amount:
        """Reserve the most that a request can cost, and return that."""
        most = self._most(usage)
        self._add(most)
        return most

    def settle(self, exchange: Exchange, usage: Usage, set_aside: Amount) -> None:
        """Replace a request's reservation with its real cost. `usage` is its expected maximum."""
        real = self._real(exchange, usage)
        self._add(Amount(real.tokens - set_aside.tokens, real.dollars - set_aside.dollars))
        self._overrun = max(self._overrun, real.tokens - usage.tokens)
        self._has_passed_a_cap |= (exchange.completion_tokens or 0) > usage.outputs + _CAP_SLACK
        counts = exchange.prompt_tokens or 0, exchange.completion_tokens or 0
        if exchange.cost and self.price and (listed := self.price.of(*counts)):
            self._markup = max(self._markup, exchange.cost / listed)

    def count(self, exchange: Exchange, usage: Usage) -> None:
        """Add a request for which nothing was set aside."""
        self.settle(exchange, usage, Amount(0, 0))

    def go_on_from(self, run: Run) -> None:
        """Take what a run has spent so far, with its filler, resends and rereadings."""
        self.price = self.price or run.price
        self.tokens, self.dollars = 0, run.server.trial_cost
        if not self.is_limited:
            return
        caps = {arm.name: filler_cap(arm) for arm in run.arms}
        inputs = {prompt.id: max_input(dialect_of(run), prompt.body) for prompt in run.prompts}
        for response in [*run.responses, *run.resent]:
            self.count(response, Usage(inputs[response.prompt_id], caps[response.arm]))
        for exchange in run.filler:
            self.count(exchange, filler_usage(caps[exchange.arm]))
        self.add_read(sum(reading.tokens_spent for reading in run.readings))

    def add_read(self, tokens: int) -> None:
        """Add tokens that were nearly all read, and not generated."""
        self._add(Amount(tokens, self.price.of(tokens, 0) if self.price else 0))

    def check_that_it_can_hold(self, run: Run) -> None:
        """Raise InputError if `--max-cost` is given, and the cost of a request has no bound."""
        if self.max_dollars is None:
            return
        if self.price is None:
            raise InputError(
                f"{option('max_cost')} needs a price, and none is known for this model. Give it"
                f" with {option('price')}, or limit the run with {option('max_total_tokens')}."
            )
        if self._has_passed_a_cap:
            raise InputError(
                f"{option('max_cost')} cannot hold here, since the server charges for reasoning"
                f" beyond the token cap. Leave it out, and take few prompts with {option('limit')}."
            )
        groups = (group for arm in run.arms for group in arm.requests)
        if dialect_of(run).gives == "text" and not all(group.cap for group in groups):
            raise InputError(
                f"{option('max_cost')} cannot hold for a request with no token cap. Give one with"
                f" {option('max_tokens')}."
            )

    def _add(self, amount: Amount) -> None:
        self.tokens, self.dollars = self.tokens + amount.tokens, self.dollars + amount.dollars

    def _most(self, usage: Usage) -> Amount:
        dollars = 0.0
        if self.price:
            margin = _MARGIN_OF_A_ROUTER if self.price.source in ("server", "replies") else 1
            dollars = self.price.of(usage.inputs, usage.outputs + self._overrun)
            dollars *= max(margin, self._markup)
        return Amount(usage.tokens + self._overrun, dollars)

    def _real(self, exchange: Exchange, usage: Usage) -> Amount:
        """Return what a request cost. Without a count, that is all that it could have."""
        tokens = charge(exchange, usage.tokens)
        if self.price is None or not tokens:
            return Amount(tokens, exchange.cost or 0)
        dollars = self.price.charged_for(exchange)
        return Amount(tokens, self.price.of(*usage) if dollars is None else dollars)
