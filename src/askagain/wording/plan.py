"""A run's plan and likely cost, shown before its first measured request, and what it spent."""

from collections.abc import Iterator

from askagain.dialects import DIALECTS, dialect_named
from askagain.render.blocks import Block, Code, Heading, Paragraph, Table
from askagain.schema.baseline import Spent
from askagain.schema.formatting import clipped, counted, value_text
from askagain.schema.plan import Arm
from askagain.schema.run import Run
from askagain.wording.conditions import arm_traits
from askagain.wording.sections import BURST, SIMULATED

_GROUPS_SHOWN = 3


def short_plan(run: Run, label: str) -> Iterator[Block]:
    """With the line of its cost, three or four lines."""
    lead = _lead(run)
    prompts = [p for p in run.prompts if not p.own] if run.is_search else run.prompts_of(lead)
    engine = f" on {run.server.engine}" if run.server.engine else ""
    sampling = f"temperature {value_text(lead.parameters().get('temperature'))}"
    cap = f"up to {lead.cap} tokens" if isinstance(lead.cap, int) else "" if lead.cap else "no cap"
    facts = [f"{run.model or 'your model'}{engine}", counted(len(prompts), "prompt"), sampling, cap]
    if run.api in DIALECTS and dialect_named(run.api).gives != "text":
        del facts[2:]
    if run.kind == "reread":
        facts[1:] = [counted(sum(each.arm != lead.name for each in run.responses), "answer")]
    yield Paragraph(" · ".join(filter(None, facts)), label)
    yield Paragraph(_schedule(run, lead), "Each")
    yield from _cautions(run, lead)


def plan_details(run: Run, path: str) -> Iterator[Block]:
    """What -v and --dry-run add to it."""
    outcome = f"outcome {run.outcome.name}" if run.outcome else "no outcome function"
    yield Paragraph(f"set {run.set_name}, at {path}; {outcome}.", "Asked")
    if not run.is_search:
        yield arms_table(run, run.arms)
    groups = _lead(run).requests
    for group in groups[:_GROUPS_SHOWN]:
        whom = counted(len(group.prompts), "prompt") if group.prompts else "each prompt"
        fields = (f"{key}={clipped(value_text(v), 120)}" for key, v in group.flat().items())
        yield Paragraph(
            f"{', '.join(fields)}. Added by askagain: {', '.join(group.added) or 'nothing'}.",
            f"{'First sent' if run.is_search else 'Sent'} with {whom}",
        )
    if rest := groups[_GROUPS_SHOWN:]:
        yield Paragraph(f"There are {len(rest)} more sets of fields; --dry-run shows them all.")


def arms_table(run: Run, arms: list[Arm]) -> Table:
    rows = []
    for arm in arms:
        traits = ", ".join(arm_traits(arm, arm.parameters(), arm.setup))
        filler = ", with filler" if arm.filler else ""
        rows.append([arm.name, f"{arm.n * len(run.prompts_of(arm)):,}", traits + filler])
    return Table(["Arm", "Requests", "Conditions"], rows)


def _lead(run: Run) -> Arm:
    return run.arms[0] if run.is_search or run.kind == "reread" else run.arm(run.headline_arm)


def _schedule(run: Run, lead: Arm) -> str:
    if run.earlier:
        return "as it was sent when the earlier diagnosis found each cause"
    if run.is_search:
        return "alone, then beside others, cached and more, until the cause is clear"
    if run.kind == "reread":
        return "answer is read again by the server, alone, after one of its own"
    if run.kind == "fingerprint":
        return "one at a time, with the prompt cache bypassed where that can be done"
    if lead.role == "condition":
        return f"{lead.n} times under each of {len(run.arms)} conditions"
    stages = (f"{arm.n} times, {arm.k if arm.k != 1 else 'one'} at a time" for arm in run.arms)
    return "; then ".join(stages)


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


def short_cost(
    run: Run, requests: int, likely: int | None, most: int | None, *, likely_at_most: int | None
) -> Block:
    count = counted(requests, "request")
    is_open_ended = run.is_search or requests > run.planned_requests
    said = f"up to {count}" if is_open_ended else count
    if likely is None:
        return Paragraph(f"{said}; with no token cap, tokens have no bound", "Cost")
    about = " to ".join(
        f"{int(float(f'{each:.2g}')):,}" for each in (likely, likely_at_most) if each is not None
    )
    ceiling = f"at most {most:,}" if most else "no bound, as there is no cap"
    return Paragraph(f"{said}; about {about} tokens ({ceiling})", "Cost")


def cost_block(run: Run, requests: int, inputs: int, outputs: int | None, filler: int) -> Block:
    count = counted(requests, "request")
    if run.is_search:
        count = f"It stops when decided, and at the latest at {count}"
    elif requests > run.planned_requests:
        count = f"at most {count}"
    tokens = "no bound on tokens, since some have no cap"
    if outputs is not None:
        tokens = (
            f"at most {inputs + outputs + filler:,} tokens: {outputs:,} generated, {inputs:,} of"
            f" input (counted as one a byte, about four times too many) and {filler:,} for filler"
        )
    said = f"{count}, and {tokens}. A few short trial requests come on top."
    return Paragraph(said, "Budget" if run.is_search else "Ceiling")


def spent_text(spent: Spent) -> str:
    said = counted(spent.requests, "request")
    said += f" and {spent.other_requests:,} more beside them" if spent.other_requests else ""
    said += f", {counted(spent.tokens, 'token')}" if spent.tokens else ", tokens not counted"
    return said + (f", {spent.seconds:,.0f} s." if spent.seconds and spent.seconds >= 1 else ".")


def request_blocks(run: Run, requests: dict[str, list[str]]) -> Iterator[Block]:
    """By arm, every distinct request, one to a line."""
    for name, bodies in requests.items():
        if bodies:
            title = f"Requests of arm {name}, each sent {run.arm(name).n} times"
            yield Heading("The first requests, as they are sent" if run.is_search else title)
            yield Code(bodies)
