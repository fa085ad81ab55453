"""A run's plan and likely cost, shown before its first measured request, and what it spent.

An arm is one condition of sending. Filler is unscored requests that only add load.
"""

from collections.abc import Iterator

from askagain.dialects import DIALECTS, dialect_named
from askagain.option_names import option
from askagain.render.blocks import Block, Code, Heading, Paragraph, Table
from askagain.schema.baseline import Spent
from askagain.schema.formatting import clipped, counted, dollars, roughly, value_text
from askagain.schema.plan import Arm
from askagain.schema.run import Run
from askagain.wording.conditions import arm_traits
from askagain.wording.sections import BURST, SIMULATED

_GROUPS_SHOWN = 3
_PRICE_SOURCES = {
    "given": "as given",
    "server": "as the server lists it",
    "list": "by the list of genai-prices, which may be out of date",
    "replies": "by the cost of a trial request",
}


def short_plan(run: Run, label: str) -> Iterator[Block]:
    """Yield the plan in brief: the model, prompts and schedule, and any cautions.

    With the line from `short_cost`, it takes three or four lines.
    """
    main_arm = _main_arm(run)
    prompts = (
        [prompt for prompt in run.prompts if not prompt.own]
        if run.is_search
        else run.prompts_of(main_arm)
    )
    engine = f" on {run.server.engine}" if run.server.engine else ""
    temperature = main_arm.parameters().get("temperature")
    sampling = "no temperature" if temperature is None else f"temperature {value_text(temperature)}"
    cap = (
        f"up to {main_arm.cap} tokens"
        if isinstance(main_arm.cap, int)
        else ""
        if main_arm.cap
        else "no cap"
    )
    facts = [f"{run.model or 'your model'}{engine}", counted(len(prompts), "prompt"), sampling, cap]
    if run.api in DIALECTS and dialect_named(run.api).gives != "text":
        del facts[2:]
    if run.kind == "reread":
        facts[1:] = [
            counted(sum(response.arm != main_arm.name for response in run.responses), "answer")
        ]
    yield Paragraph(" · ".join(filter(None, facts)), label)
    yield Paragraph(_schedule(run, main_arm), "Each")
    yield from _cautions(run, main_arm)


def plan_details(run: Run, path: str) -> Iterator[Block]:
    """Yield what `-v` and `--dry-run` add to the short plan: the arms and the request fields."""
    outcome = f"outcome {run.outcome.name}" if run.outcome else "no outcome function"
    yield Paragraph(f"set {run.set_name}, at {path}; {outcome}.", "Asked")
    if not run.is_search:
        yield arms_table(run, run.arms)
    groups = _main_arm(run).requests
    for group in groups[:_GROUPS_SHOWN]:
        scope = counted(len(group.prompts), "prompt") if group.prompts else "each prompt"
        fields = (f"{key}={clipped(value_text(value), 120)}" for key, value in group.flat().items())
        yield Paragraph(
            f"{', '.join(fields)}. Added by askagain: {', '.join(group.added) or 'nothing'}.",
            f"{'First sent' if run.is_search else 'Sent'} with {scope}",
        )
    if rest := groups[_GROUPS_SHOWN:]:
        yield Paragraph(f"There are {len(rest)} more sets of fields; --dry-run shows them all.")


def arms_table(run: Run, arms: list[Arm]) -> Table:
    """Return a table of each arm's number of requests and its conditions."""
    rows = []
    for arm in arms:
        traits = ", ".join(arm_traits(arm, arm.parameters(), arm.setup))
        filler = ", with background requests" if arm.filler else ""
        rows.append([arm.name, f"{arm.n * len(run.prompts_of(arm)):,}", traits + filler])
    return Table(["Condition", "Requests", "Conditions"], rows)


def _main_arm(run: Run) -> Arm:
    """Return the arm that the plan describes: the first of a search or reread, or the headline."""
    return run.arms[0] if run.is_search or run.kind == "reread" else run.arm(run.headline_arm)


def _schedule(run: Run, main_arm: Arm) -> str:
    """Return a phrase for how often, and under what load, each prompt is sent."""
    if run.earlier:
        return "as it was sent when the earlier diagnosis found each cause"
    if run.is_search:
        return "alone, cached, beside others and more; then long prompts and long answers"
    if run.kind == "reread":
        return "answer is read again by the server, alone, after one of its own"
    if run.kind == "fingerprint":
        return "one at a time, with the prompt cache bypassed where that can be done"
    if main_arm.role == "condition":
        return f"{main_arm.n} times under each of {len(run.arms)} conditions"
    stages = (f"{arm.n} times, {arm.k if arm.k != 1 else 'one'} at a time" for arm in run.arms)
    return "; then ".join(stages)


def _cautions(run: Run, main_arm: Arm) -> Iterator[Block]:
    """Yield the changes that the preflight made to requests, and notes on how to read the run."""
    server = run.server
    for change in run.preflight:
        to = f" ({change.to})" if change.to else ""
        yield Paragraph(
            f"{change.action} {change.field}{to}: {change.reason}", "Preflight", "warning"
        )
    if server.reasoning_room:
        yield Paragraph(
            f"The model reasons before it answers, so the token cap was raised by"
            f" {server.reasoning_room:,}. A trial took about {roughly(server.reasoning_tokens)}.",
            "Preflight",
            "warning",
        )
    notes = list(run.notes)
    if run.must_sample and dialect_named(run.api or "chat").gives == "text":
        notes.append("The model takes no temperature, so it samples, and open answers will vary.")
    if run.simulated:
        notes.append(SIMULATED)
    if main_arm.mode == "burst":
        notes.append(BURST)
    if server.model_listed is False:
        notes.append(f"The server does not list that model, and answers as {server.model}.")
    if main_arm.cache == "bypass" and run.started_at and not server.cache_switch:
        notes.append(
            "This server has no known way to bypass its prompt cache, so the cache stays as it is."
        )
    if run.breaks:
        notes.append(f"Resuming: {counted(len(run.responses), 'response')} already recorded.")
    yield from (Paragraph(note, "Note") for note in notes)


def short_cost(
    run: Run,
    requests: int,
    others: int | None,
    likely: tuple[int, int] | None,
    ceiling: int | None,
    limit: int | None,
) -> Block:
    """Return one line with the most requests and tokens, and the likely tokens if they are known.

    `others` is the bound on unmeasured requests, which filler does not have. Without a token cap
    there is no `ceiling`, though the run may still end by itself at `limit`.
    """
    is_exact = not (run.is_search or requests > run.planned_requests)
    count = f"{'' if is_exact else 'up to '}{counted(requests, 'request')}"
    if others is None:
        count += ", and background requests to keep up the load"
    elif run.is_search:
        count = f"up to {requests + others:,} requests in all"
    elif others:
        count += f", and up to {others:,} more beside them"
    # A resumed run may have been given another limit than the one that it stores.
    if given := run.spec and not run.breaks and run.spec.settings.get("max_total_tokens"):
        ceiling, limit = ceiling and min(ceiling, given), min(limit or given, given)
    if ceiling is None and limit:
        ends = f"it ends at {limit:,} tokens, which an answer with no token cap could pass"
        return Paragraph(f"{count}; {ends}", "Cost")
    if ceiling is None:
        return Paragraph(f"{count}; with no token cap, tokens have no bound", "Cost")
    if likely is None:
        is_timed_first = run.is_search and not run.earlier
        later = ". An estimate follows once the server is timed." if is_timed_first else ""
        return Paragraph(f"{count}; at most {ceiling:,} tokens{later}", "Cost")
    low, high = (min(estimate, ceiling) for estimate in likely)
    about = roughly(high) if high < 1.5 * low else f"{roughly(low)} to {roughly(high)}"
    return Paragraph(f"{count}; about {about} tokens (at most {ceiling:,})", "Cost")


def money(run: Run, likely: tuple[float, float] | None, ceiling: int | None) -> Iterator[Block]:
    """Yield the line on what the run is likely to cost in dollars, where a price is known."""
    if (price := run.price) is None:
        if run.server.is_hosted:
            yield Paragraph(
                f"No price is known for this model. {option('price')} gives one.", "Money"
            )
        return
    limit = run.spec and not run.breaks and run.spec.settings.get("max_cost")
    parts = []
    if likely:
        low, high = map(dollars, likely)
        parts.append(f"about {high if likely[1] < 1.5 * likely[0] else f'{low} to {high}'}")
    elif ceiling and not limit:
        parts.append(f"at most {dollars(price.of(0, ceiling) or price.of(ceiling, 0))}")
    if limit:
        parts.append(f"it stops before {dollars(limit)}")
    rate = f"{dollars(price.input)} and {dollars(price.output)} a million tokens in and out"
    amounts = f"{'; '.join(parts)}. " if parts else ""
    yield Paragraph(f"{amounts}The price is {rate}, {_PRICE_SOURCES[price.source]}.", "Money")


def estimate_text(requests: int, tokens: int, seconds: float, cost: float | None) -> str:
    """Return the sentence with a diagnosis's likely totals."""
    minutes = round(seconds / 60)
    time = counted(minutes, "minute") if minutes > 1 else counted(max(round(seconds), 1), "second")
    return (
        f"about {roughly(requests)} requests, {roughly(tokens)} tokens"
        f"{'' if cost is None else f', {dollars(cost)}'} and {time} in all. A bug takes more to"
        " confirm."
    )


def cost_block(run: Run, requests: int, inputs: int, outputs: int | None, filler: int) -> Block:
    """Return a paragraph on a fixed plan's maximum cost, split into input, output and filler."""
    count = counted(requests, "request")
    if requests > run.planned_requests:
        count = f"at most {count}"
    tokens = "no bound on tokens, since some have no cap"
    if outputs is not None:
        tokens = (
            f"at most {inputs + outputs + filler:,} tokens: {outputs:,} generated, {inputs:,} of"
            f" input (counted as one a byte, about four times too many) and {filler:,} for"
            " background requests"
        )
    trials = "" if run.server.trial_requests else " A few short trial requests come on top."
    return Paragraph(f"{count}, and {tokens}.{trials}", "Ceiling")


def spent_text(spent: Spent) -> str:
    """Return a sentence on the requests, tokens and time that were spent."""
    text = counted(spent.requests, "request")
    text += f" and {spent.other_requests:,} more beside them" if spent.other_requests else ""
    text += f", {counted(spent.tokens, 'token')}" if spent.tokens else ", tokens not counted"
    text += "" if spent.dollars is None else f", {dollars(spent.dollars)}"
    return text + (f", {spent.seconds:,.0f} s." if spent.seconds and spent.seconds >= 1 else ".")


def request_blocks(run: Run, requests: dict[str, list[str]]) -> Iterator[Block]:
    """Yield each arm's distinct request bodies under a heading, one body to a line."""
    for name, bodies in requests.items():
        if bodies:
            title = f"Requests under the condition {name}, each sent {run.arm(name).n} times"
            yield Heading("The first requests, as they are sent" if run.is_search else title)
            yield Code(bodies)
