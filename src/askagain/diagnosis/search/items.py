"""A request for several answers, taken apart so that each item can be asked alone."""

from collections.abc import Iterator

from askagain import limits
from askagain.dialects.dialect import Dialect
from askagain.errors import InputError
from askagain.schema.base import canonical
from askagain.schema.plan import Prompt


def items_in(prompt: Prompt, dialect: Dialect, max_items: int | None) -> Iterator[Prompt]:
    """Yield a prompt for each distinct item, or the prompt itself if it asks for one answer.

    A list that is longer than the server's `max_items` is taken as several lists.
    """
    bodies = dialect.items_of(prompt.body)
    if len(bodies) == 1:
        yield prompt
        return
    if len(bodies) > limits.DIAGNOSED_ITEMS:
        raise InputError(
            f"Prompt {prompt.id} has {len(bodies):,} items, and a diagnosis sends each alone too."
            f" Shorten it to {limits.DIAGNOSED_ITEMS}."
        )
    distinct = {canonical(body): body for body in bodies}
    names = {key: f"{prompt.id}/{number}" for number, key in enumerate(distinct, 1)}
    is_listed = dialect.item_count(prompt.body | {"n": 1}) > 1
    in_order, size = [names[canonical(body)] for body in bodies], max_items or len(bodies)
    for key, body in distinct.items():
        start = in_order.index(names[key]) // size * size
        own = {
            "id": names[key],
            "body": body,
            "neutral": dialect.neutral(body),
            "siblings": in_order[start : start + size],
            "rows": "list" if is_listed else "choices",
        }
        yield prompt.model_copy(update=own)
