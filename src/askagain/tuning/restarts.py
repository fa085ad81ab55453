"""The finding `restart`: each start of the server is steady, and unlike another."""

from collections.abc import Sequence

from askagain.diagnosis.findings.evidence import Result
from askagain.diagnosis.findings.not_found import none_of
from askagain.diagnosis.findings.pairs import most_telling, pair_of
from askagain.diagnosis.findings.so_far import SoFar
from askagain.difference.divergence import floor_over
from askagain.schema.findings import Finding
from askagain.schema.formatting import counted
from askagain.stats.intervals import share_at_most
from askagain.tuning.trial import RESTART, calm_answers, steady_answers

_ADVICE = (
    "The engine chooses its kernels or its memory anew at each start. Turn its tuning at start-up"
    " off, or keep one process for all that must be compared."
)


def across(earlier: Sequence[Result], floor: float, later: SoFar) -> tuple[list[Result], int]:
    """The later start's answers that moved past the noise of both, and how many were compared."""
    known = {result.source: result.response for result in earlier}
    own = [result for result in steady_answers(later.evidence) if result.source in known]
    floor = max(floor, floor_over(result.difference for result in own if result.difference))
    compared = [later.evidence.compared(result, known[result.source]) for result in own]
    return [result for result in compared if result.distance > floor], len(compared)


def between(first: SoFar, second: SoFar) -> tuple[list[Result], int]:
    """Of two trials."""
    steady = steady_answers(first.evidence)
    return across(steady, floor_over(r.difference for r in steady if r.difference), second)


def restart_finding(diagnosis: SoFar, starts: Sequence[SoFar]) -> Finding:
    """Inconclusive: another start would decide."""
    untested = Finding(code=RESTART, status="untested", evidence="No restart was answered.")
    if not starts:
        return untested
    moved, compared = across(calm_answers(diagnosis), diagnosis.noise_floor, starts[0])
    # A cache that cannot be bypassed rounds by what it has met, so only two fresh starts are alike.
    if moved and not diagnosis.can_bypass:
        if not starts[1:]:
            said = "Answers differed after a restart, as an empty cache may make them."
            return Finding(code=RESTART, status="inconclusive", evidence=said)
        moved, compared = between(starts[0], starts[1])
    if not compared or any(result.in_text for result in diagnosis.calm):
        untested.evidence = "Answers vary within one start, which hides what a restart does."
        return untested
    if not moved:
        said, bound = none_of(compared, "after a restart"), share_at_most(0, compared)
        return Finding(code=RESTART, status="not_seen", evidence=said, upper_bound=bound)
    telling, size = most_telling(moved), diagnosis.sizes.alone(moved)
    summary = (
        f"{'Answers' if telling else 'Logprobs'} change from one start to the next, on"
        f" {len(moved)} of {counted(compared, 'prompt')}."
    )
    return Finding(
        code=RESTART,
        status="found",
        summary=summary,
        evidence=f"{summary} Within each start they held.",
        advice=_ADVICE,
        reaches_text=telling is not None,
        kind="rounding" if size and size.kind == "rounding" else "mismatch",
        size=size,
        pair=telling and pair_of(telling, ("one start", "the next")),
    )
