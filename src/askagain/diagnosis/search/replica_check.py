"""Asking the same thing many times in a row, to see whether the answers fall into groups."""

from collections.abc import Sequence

from askagain.diagnosis.findings.replicas import BACKENDS, REPEATS, groups_in
from askagain.diagnosis.search.planner import PlannedBatch, Steps
from askagain.diagnosis.search.probing import Prober, Question
from askagain.schema.batches import Setup
from askagain.schema.plan import Prompt

_OTHER_PROMPTS, _THEIR_REPEATS = 3, 4
_WITH_LOGPROBS = 16


def check_replicas(prober: Prober, base: Setup, prompts: Sequence[Prompt]) -> Steps[None]:
    """No request goes between them, or a balancer that takes turns would show only one side."""
    planner = prober.planner
    planner.activity = "looking for several backends"
    cap = min(base.cap or _WITH_LOGPROBS, _WITH_LOGPROBS) if base.logprobs else base.cap
    setup = base.but(before=(), cap=cap)
    probe = prober.probe(Question(BACKENDS, setup, setup, ()), "screen", 0)
    first = yield from planner.send([PlannedBatch("anchor", setup, [prompts[0]] * REPEATS)], probe)
    for prompt in prompts[1:][:_OTHER_PROMPTS]:
        is_open = groups_in(first) or planner.run.server.unsteady or planner.run.earlier
        if is_open and not planner.so_far.replicas:
            batch = PlannedBatch("anchor", setup, [prompt] * _THEIR_REPEATS)
            yield from planner.send([batch], probe)
