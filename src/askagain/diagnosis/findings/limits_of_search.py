"""What a diagnosis did not try, and the option that would."""

from collections.abc import Iterator

from askagain.diagnosis.findings.so_far import SoFar
from askagain.schema.formatting import percent
from askagain.stats.intervals import share_at_most

LEFT_OUT = "--only left it out."
_SHARED_K = 8


def not_tried(so_far: SoFar) -> Iterator[str]:
    run, results = so_far.evidence.run, so_far.current
    if run.earlier or so_far.is_pointless or not results:
        return
    settings = run.spec.settings if run.spec else {}
    if run.ending == "budget":
        yield f"whatever the {'time' if 'max_time' in settings else 'budget'} did not reach"
    if not any(result.distance for result in results) and not so_far.watched_change:
        yield "restarts"
    if longest := max(result.response.prompt_tokens or 0 for result in results):
        yield f"prompts over {longest:,} tokens"
    if (max_items := run.server.max_items) and sum(not p.own for p in run.prompts) > max_items:
        yield f"lists of over {max_items:,} items, which the server refuses"
    screened = [
        s
        for s in results
        if s.probe
        and s.probe.purpose == "screen"
        and s.side == "tried"
        and s.probe.factor != "length"
        and not s.probe.steadies
    ]
    reach = screened[-1].setup.cap if screened else None
    if reach and any(result.response.capped for result in screened if result.setup.cap == reach):
        read = max((each.positions[-1] for each in run.readings if each.positions), default=0)
        but = " in all but a few" if read >= reach else ""
        yield f"answers past {reach:,} tokens{but}"
    top = max(result.setup.at_once for result in results)
    if top == 1 or so_far.is_serial or "load" in so_far.found:
        return
    is_shared = top == _SHARED_K and not (run.endpoint and run.endpoint.is_loopback)
    if is_shared and "k" not in settings and "thorough" not in settings:
        yield f"more than {top} at once, since others may share the server"
    elif top != run.server.slots:
        yield f"more than {top:,} at once"
    counts = [r.response.preemptions for r in results if r.response.preemptions is not None]
    if counts and not any(counts):
        yield "preemption, of which the server counted none"
    busy = [s for s in results if s.setup.k == top and s.arm.role == "load"]
    if busy and not any(result.in_text for result in busy):
        yield f"faults under load in fewer than {percent(share_at_most(0, len(busy)))} of answers"
