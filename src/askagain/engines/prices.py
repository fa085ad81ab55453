"""What a model's tokens cost: as the user gives it, as the server lists it, or from a price list.

The list is the one that comes with genai-prices. It is never updated over the network.
"""

import math
import re
from contextlib import suppress

from askagain.errors import InputError
from askagain.option_names import option
from askagain.schema.base import Json
from askagain.schema.response import Response
from askagain.schema.run import Price

# The list is asked the price of so many tokens, which is below any tier for long prompts.
_TOKENS = 1000
# An output token commonly costs about so many input tokens.
_OUTPUT_TO_INPUT = 4
_CLOSED_WEIGHTS = re.compile(
    r"gpt-\d|o\d\b|chatgpt|claude|gemini|grok|text-embedding", re.IGNORECASE
)


def given_price(text: str) -> Price:
    """Read the value of `--price`, or raise InputError."""
    with suppress(ValueError):
        inputs, outputs = (float(part.strip().removeprefix("$")) for part in text.split(","))
        if math.isfinite(inputs + outputs):
            return Price(input=inputs, output=outputs, source="given")
    raise InputError(
        f"{option('price')} takes the dollars for a million input tokens and for a million output"
        " tokens, such as 2.5,10."
    )


def listed_price(entry: Json) -> Price | None:
    """Return the price in a model's entry at /v1/models, where OpenRouter gives it for a token."""
    with suppress(LookupError, TypeError, ValueError):
        inputs, outputs = (1e6 * float(entry["pricing"][key]) for key in ("prompt", "completion"))
        if math.isfinite(inputs + outputs):
            return Price(input=round(inputs, 6), output=round(outputs, 6), source="server")
    return None


def published_price(model: str, base_url: str) -> Price | None:
    """Return the list's price of the model at this URL, or else at its maker's own API.

    The second holds only for closed weights, since anyone may serve open ones at any price.
    """
    from genai_prices import Usage, calc_price

    usages = (
        Usage(input_tokens=_TOKENS),
        Usage(output_tokens=_TOKENS),
        Usage(input_tokens=_TOKENS, cache_read_tokens=_TOKENS),
    )
    for url in (base_url, None) if _CLOSED_WEIGHTS.match(model) else (base_url,):
        with suppress(LookupError, ValueError):
            prices = (calc_price(usage, model, provider_api_url=url) for usage in usages)
            inputs, outputs, cached = (float(p.total_price * 10**6 / _TOKENS) for p in prices)
            if inputs or outputs:
                return Price(input=inputs, output=outputs, cached_input=cached, source="list")
    return None


def price_by_a_reply(response: Response) -> Price | None:
    """Estimate the price from what one reply says that it cost."""
    tokens = (response.prompt_tokens or 0) + _OUTPUT_TO_INPUT * (response.completion_tokens or 0)
    if response.cost is None or not tokens:
        return None
    each = 1e6 * response.cost / tokens
    return Price(input=each, output=_OUTPUT_TO_INPUT * each, source="replies")
