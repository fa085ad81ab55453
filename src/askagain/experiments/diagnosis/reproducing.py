"""The start of a diagnosis: the request as it was written, and then the reference for all else."""

from math import ceil

from askagain.analysis.diagnosis.ledger import is_answer
from askagain.analysis.diagnosis.observations import first_shot
from askagain.experiments.diagnosis.bench import Bench, Order, Steps
from askagain.experiments.diagnosis.budget import USUAL_REACH
from askagain.schema.plan import Prompt
from askagain.schema.volleys import Setup

WRITTEN = Setup()

_LEAST_REPEATS = 3
_TO_SEE_A_STRAY = 6
_PAST_A_FORK = 16
_PAST_HIDDEN_THINKING = 64


def as_written(bench: Bench) -> Steps[None]:
    """A bare prompt is sent much as the reference will be, so one of them is enough here."""
    bench.activity = "repeating the request as written"
    bench.arm(WRITTEN, "written")
    verbatim = [prompt for prompt in bench.prompts[1:] if prompt.verbatim]
    prompts = [bench.prompts[0], *verbatim]
    repeats = ceil(_TO_SEE_A_STRAY / len(prompts)) if prompts[0].verbatim else 0
    repeats = max(repeats, _LEAST_REPEATS, bench.settings.get("n", 0))
    yield from bench.send([Order("anchor", WRITTEN, [prompt] * repeats) for prompt in prompts])


def reference(bench: Bench) -> Steps[tuple[Setup, list[Prompt]]]:
    """Returns its setup, and the prompts that the server has not turned down."""
    bench.activity = "repeating it alone"
    server, n = bench.run.server, bench.settings.get("n")
    base = Setup(
        cap=_reach(bench),
        cache="bypass" if server.cache_switch else "asis",
        logprobs=True if server.logprobs else None,
    )
    # With logprobs, one prompt soon shows whether the server is steady. The rest come as needed.
    is_quick = server.logprobs and not (n or bench.prompts[0].verbatim)
    is_quick = is_quick and not any(shot.distance for shot in bench.ledger.shots)
    first = bench.prompts[:1] if is_quick else bench.prompts
    repeats = n or (2 if is_quick else max(ceil(_TO_SEE_A_STRAY / len(first)), 2))
    yield from bench.send([Order("anchor", base, [prompt] * repeats) for prompt in first])
    if not any(is_answer(shot.response) for shot in bench.ledger.shots if shot.setup == base):
        yield from bench.anchor([base], bench.prompts[len(first) :], 2)
    if not bench.standing.can_bypass:
        base = base.but(cache="asis")
    return base, answerable(bench, bench.prompts, base)


def answerable(bench: Bench, prompts: list[Prompt], base: Setup) -> list[Prompt]:
    shots = [shot for shot in bench.ledger.shots if shot.setup == base]
    failed = {shot.source for shot in shots} - {s.source for s in shots if is_answer(s.response)}
    return [prompt for prompt in prompts if prompt.id not in failed]


def _reach(bench: Bench) -> int:
    """The request's own cap, unless that is long and nothing has been seen so far in."""
    groups = bench.arm(WRITTEN).requests
    caps = [group.cap for group in groups]
    if (given := bench.settings.get("max_tokens")) is not None:
        return given
    needed = [USUAL_REACH, *(bench.dialect.least_cap_for(group.parameters) for group in groups)]
    for shot in [*bench.ledger.shots, *filter(None, [first_shot(bench.ledger)])]:
        response = shot.response
        if shot.shift and shot.shift.fork is not None:
            needed.append(shot.shift.fork + shot.shift.fork // 4 + _PAST_A_FORK)
        if response.tool_calls:
            needed.append(2 * (response.completion_tokens or 0))
        if not response.reasoning:
            needed.append((response.reasoning_tokens or 0) + _PAST_HIDDEN_THINKING)
    return max(needed) if None in caps else min(max(needed), max(cap or 0 for cap in caps))
