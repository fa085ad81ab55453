"""A run's plan, shown before its first measured request."""

from collections.abc import Iterator

from askagain.render.blocks import Block, Code, Heading, Paragraph, Table
from askagain.render.wording import BURST, SIMULATED, schedule_text
from askagain.schema.formatting import clipped, counted, value_text
from askagain.schema.plan import Arm
from askagain.schema.run import Run

_GROUPS_SHOWN = 3


def plan_blocks(run: Run, path: str, label: str = "Plan") -> Iterator[Block]:
    lead, server = run.arm(run.headline_arm), run.server
    prompts = [p for p in run.prompts if not p.own] if run.is_search else run.prompts_of(lead)
    engine = (
        " on " + " ".join(filter(None, [server.engine, server.version])) if server.engine else ""
    )
    slots = f", {counted(server.slots, 'slot')}" if server.slots else ""
    outcome = f"outcome {run.outcome.name}" if run.outcome else "no outcome function"
    families = counted(len({prompt.family for prompt in prompts}), "family")
    yield Paragraph(
        f"{run.model or 'the server’s model'}{engine}{slots}, at {path}; set {run.set_name},"
        f" {counted(len(prompts), 'prompt')} in {families}; {outcome}.",
        label,
    )
    if run.is_search:
        lead = run.arms[0]
    else:
        yield arms_table(run, run.arms)
    for group in lead.requests[:_GROUPS_SHOWN]:
        label = (
            f"Sent with {counted(len(group.prompts), 'prompt')}"
            if group.prompts
            else "Sent with each prompt"
        )
        label = label.replace("Sent", "First sent") if run.is_search else label
        fields = ", ".join(
            f"{key}={clipped(value_text(value), 120)}" for key, value in group.flat().items()
        )
        yield Paragraph(
            f"{fields}. Added by askagain: {', '.join(group.added) or 'nothing'}.", label
        )
    if len(lead.requests) > _GROUPS_SHOWN:
        yield Paragraph(
            f"The other prompts have {len(lead.requests) - _GROUPS_SHOWN} more sets of fields;"
            " --dry-run shows them all."
        )
    yield from _cautions(run, lead)


def short_plan(run: Run, label: str) -> Iterator[Block]:
    """With the line of its cost, three or four lines."""
    lead = run.arms[0] if run.is_search else run.arm(run.headline_arm)
    prompts = [p for p in run.prompts if not p.own] if run.is_search else run.prompts_of(lead)
    engine = f" on {run.server.engine}" if run.server.engine else ""
    sampling = f"temperature {value_text(lead.parameters().get('temperature'))}"
    cap = f"up to {lead.cap} tokens" if isinstance(lead.cap, int) else "" if lead.cap else "no cap"
    facts = [f"{run.model or 'your model'}{engine}", counted(len(prompts), "prompt"), sampling, cap]
    yield Paragraph(" · ".join(filter(None, facts)), label)
    yield Paragraph(_schedule(run, lead), "Each")
    yield from _cautions(run, lead)


def _schedule(run: Run, lead: Arm) -> str:
    if run.earlier:
        return "as it was sent when the earlier diagnosis found each cause"
    if run.is_search:
        return "alone, then beside others, cached and more, until the cause is clear"
    if run.kind == "fingerprint":
        return "one at a time, with the prompt cache bypassed where that can be done"
    if lead.role == "condition":
        return f"{lead.n} times under each of {len(run.arms)} conditions"
    stages = (f"{arm.n} times, {arm.k if arm.k != 1 else 'one'} at a time" for arm in run.arms)
    return "; then ".join(stages)


def short_cost(run: Run, requests: int, likely: int | None, most: int | None) -> Block:
    count = counted(requests, "request")
    is_open_ended = run.is_search or requests > run.planned_requests
    said = f"up to {count}" if is_open_ended else count
    if likely is None:
        return Paragraph(f"{said}; with no token cap, tokens have no bound", "Cost")
    ceiling = f"at most {most:,}" if most else "no bound, as there is no cap"
    return Paragraph(f"{said}; about {int(float(f'{likely:.2g}')):,} tokens ({ceiling})", "Cost")


def _cautions(run: Run, lead: Arm) -> Iterator[Block]:
    server = run.server
    for change in run.preflight:
        to = f" ({change.to})" if change.to else ""
        yield Paragraph(
            f"{change.action} {change.field}{to}: {change.reason}", "Preflight", "warning"
        )
    notes = list(run.notes)
    if run.simulated:
        notes.append(SIMULATED)
    if lead.mode == "burst":
        notes.append(BURST)
    if server.model_listed is False:
        notes.append(f"The server does not list that model, and answers as {server.model}.")
    if lead.cache == "bypass" and run.started_at and not server.cache_switch:
        notes.append(
            "This server has no known way to bypass its prompt cache, so the cache stays as it is."
        )
    if run.breaks:
        notes.append(f"Resuming: {counted(len(run.responses), 'response')} already recorded.")
    yield from (Paragraph(note, "Note") for note in notes)


def arms_table(run: Run, arms: list[Arm]) -> Table:
    rows = [
        [
            arm.name,
            f"{arm.n * len(run.prompts_of(arm)):,}",
            schedule_text(
                arm.parameters() | {"k": arm.k, "n": arm.n, "mode": arm.mode, "cache": arm.cache},
                arm.cap,
            )
            + (", filler" if arm.filler else ""),
        ]
        for arm in arms
    ]
    return Table(["Arm", "Requests", "Conditions"], rows)


def cost_block(run: Run, requests: int, inputs: int, outputs: int | None, filler: int) -> Block:
    planned = run.planned_requests
    count = counted(requests, "request")
    if run.is_search:
        tokens = f"{inputs + outputs + filler:,} tokens" if outputs is not None else None
        return Paragraph(
            f"It stops when decided, and at the latest at {count}"
            + (
                f" or {tokens}. "
                if tokens
                else ". The request has no token cap, so tokens have no bound. "
            )
            + "The requests beside and before them count only as tokens. A few short trial requests"
            " come on top.",
            "Budget",
        )
    if requests > planned:
        count = f"at most {count}"
    if outputs is None:
        return Paragraph(f"{count}, and no bound on tokens, since some have no cap.", "Ceiling")
    return Paragraph(
        f"{count}, and at most {inputs + outputs + filler:,} tokens:"
        f" {outputs:,} generated, {inputs:,} of input (counted as one a byte, about four times too"
        f" many) and {filler:,} for filler. A few short trial requests come on top.",
        "Ceiling",
    )


def request_blocks(run: Run, requests: dict[str, list[str]]) -> Iterator[Block]:
    """By arm, every distinct request, one to a line."""
    for name, bodies in requests.items():
        if bodies:
            title = f"Requests of arm {name}, each sent {run.arm(name).n} times"
            yield Heading("The first requests, as they are sent" if run.is_search else title)
            yield Code(bodies)
