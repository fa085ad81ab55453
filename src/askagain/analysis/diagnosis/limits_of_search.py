"""What a diagnosis did not try, and the option that would."""

from collections.abc import Iterator

from askagain.analysis.diagnosis.standing import Standing
from askagain.schema.formatting import percent
from askagain.stats.intervals import share_at_most

_SHARED_K = 8


def not_tried(standing: Standing) -> Iterator[str]:
    run, shots = standing.ledger.run, standing.current
    if run.earlier or standing.replay or not shots:
        return
    settings = run.spec.settings if run.spec else {}
    if run.ending == "budget":
        yield "whatever the budget did not reach"
    if longest := max(shot.response.prompt_tokens or 0 for shot in shots):
        yield f"prompts over {longest:,} tokens"
    screened = [
        s for s in shots if s.probe and s.probe.purpose == "screen" and not s.probe.steadies
    ]
    reach = screened[-1].setup.cap if screened else None
    if reach and any(shot.response.capped for shot in screened if shot.setup.cap == reach):
        yield f"answers past {reach:,} tokens"
    top = max(shot.setup.at_once for shot in shots)
    if top == 1 or standing.is_serial or "load" in standing.found:
        return
    is_shared = top == _SHARED_K and not (run.endpoint and run.endpoint.is_loopback)
    if is_shared and "k" not in settings and "thorough" not in settings:
        yield f"more than {top} at once, since others may share the server"
    elif top != run.server.slots:
        yield f"more than {top:,} at once"
    busy = [s for s in shots if s.setup.k == top and s.arm.role == "load"]
    if busy and not any(shot.in_text for shot in busy):
        yield f"faults under load in fewer than {percent(share_at_most(0, len(busy)))} of answers"
