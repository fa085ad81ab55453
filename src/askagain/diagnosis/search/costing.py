"""The user's own traffic, timed, so that what a fix costs can be told."""

from itertools import cycle, islice

from askagain.diagnosis.factors.factor import Facts
from askagain.diagnosis.findings.speed import SPEED
from askagain.diagnosis.search.planner import PlannedBatch, Steps
from askagain.diagnosis.search.probing import Prober, Question
from askagain.schema.batches import Setup
from askagain.schema.plan import Prompt

# askagain's own prompts stand for nobody's traffic, so a few tokens will do.
_OF_THE_DEFAULT = 8


def time_own_traffic(prober: Prober, facts: Facts, reach: int | None) -> Steps[None]:
    planner, k = prober.planner, 1 if facts.is_serial else facts.first_k
    cap = min(reach or _OF_THE_DEFAULT, _OF_THE_DEFAULT) if planner.has_default_prompts else reach
    setup, prompts = own_traffic(planner.prompts, k, cap, can_stream="stream" in facts.can_vary)
    yield from send_timed(prober, setup, prompts)


def own_traffic(
    prompts: list[Prompt], k: int, cap: int | None, *, can_stream: bool
) -> tuple[Setup, list[Prompt]]:
    """Several at once, each with its prompt in the cache if the server keeps one."""
    stream, company = True if can_stream else None, ("own",) if k > 1 else ()
    setup = Setup(cap=cap, stream=stream, logprobs=False, k=k).but(company=company)
    return setup, list(islice(cycle(prompts), max(k, 2)))


def send_timed(prober: Prober, setup: Setup, prompts: list[Prompt]) -> Steps[None]:
    prober.planner.activity = "timing your own requests"
    prober.planner.arm(setup, "probe")
    probe = prober.probe(Question(SPEED, setup, setup, ()), "cost", 0)
    # The load may be held lower than it was.
    size = setup.k if setup.k > 1 else len(prompts)
    volleys = [prompts[at : at + size] for at in range(0, len(prompts), size)]
    yield from prober.planner.send([PlannedBatch("follow", setup, v) for v in volleys], probe)
