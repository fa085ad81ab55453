"""Whether the recorded requests kept to the plan."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

from askagain.analysis.arm_results import ArmResults, results_by_arm
from askagain.schema.formatting import listed
from askagain.schema.response import Exchange
from askagain.schema.run import Run


def schedule_problems(run: Run) -> Iterator[str]:
    by_arm = results_by_arm(run)
    spans = []
    for name, results in by_arm.items():
        for problem in _arm_problems(results):
            yield f"Arm {name}: {problem}."
        turns: dict[tuple[int, int], list[Exchange]] = {}
        for exchange in [*results.responses, *results.resent, *results.filler]:
            turns.setdefault((exchange.part, exchange.turn), []).append(exchange)
        for timed in filter(None, map(_spans, turns.values())):
            spans.append((min(start for start, _ in timed), max(end for _, end in timed), name))
    for (_, end, earlier), (start, _, later) in pairwise(sorted(spans)):
        if start < end:
            yield f"Arm {later} began before arm {earlier} had drained."


def _arm_problems(results: ArmResults) -> Iterator[str]:
    arm, run = results.arm, results.run
    sent = Counter((response.prompt_id, response.repeat) for response in results.responses)
    if wrong := sorted(
        {
            p
            for (p, repeat), n in sent.items()
            if n > 1 or repeat >= arm.n or p not in results.prompts
        }
    ):
        yield f"a repeat is recorded twice or was never planned, on {listed(wrong)}"
    if run.status == "complete" and arm.k is not None and results.unfinished:
        yield (
            f"the run is marked complete, with fewer than N={arm.n} responses to"
            f" {listed(results.unfinished)}"
        )
    everything = _spans([*results.responses, *results.resent, *results.filler])
    if arm.setup and arm.setup.rows:
        # The items of one request share its times.
        everything = list(set(everything))
    if any(end < start for start, end in everything):
        yield "a request ends before it starts"
    elif arm.k and (peak := _peak(everything)) > arm.k:
        yield f"{peak} requests were in flight, and K is {arm.k}"
    # A prompt's burst may be finished in a later turn, or after a resume.
    groups: dict[tuple[str, tuple[int, int]], list[Exchange]] = {}
    for response in results.responses:
        groups.setdefault((response.prompt_id, (response.part, response.turn)), []).append(response)
    spans = {key: timed for key, each in groups.items() if (timed := _spans(each))}
    if arm.mode == "sweep" and (
        doubled := [p for (p, _), each in spans.items() if _peak(each) > 1]
    ):
        yield f"two copies of a prompt were in flight in sweep mode, on {listed(doubled)}"
    bursts = [(min(each)[0], max(end for _, end in each)) for each in spans.values()]
    if arm.mode == "burst" and _peak(bursts) > 1:
        yield "different prompts were in flight together in burst mode"


def _spans(exchanges: Sequence[Exchange]) -> list[tuple[float, float]]:
    return [(e.start, e.end) for e in exchanges if e.start is not None and e.end is not None]


def _peak(spans: list[tuple[float, float]]) -> int:
    peak = current = 0
    for _, step in sorted(event for start, end in spans for event in ((start, 1), (end, -1))):
        current += step
        peak = max(peak, current)
    return peak
