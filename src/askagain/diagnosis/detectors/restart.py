"""A restart: each start of the server is steady, and unlike another.

Only `tune` starts a server, so only it asks for this finding. It sets the idle answers of its
diagnosis against those of each later start.
"""

from collections.abc import Sequence

from askagain.diagnosis.detector import Detector
from askagain.diagnosis.evidence import Result, is_answer
from askagain.diagnosis.findings import best_example, none_differed, pair_of
from askagain.diagnosis.planner import PlannedBatch, Steps
from askagain.diagnosis.prober import Hypothesis, Prober
from askagain.diagnosis.state import DiagnosisState
from askagain.difference.divergence import threshold_over
from askagain.schema.divergence import Divergence
from askagain.schema.findings import Finding
from askagain.schema.formatting import counted
from askagain.stats.intervals import share_at_most

RESTARTS_NOT_TRIED = "restarts"
"""How a diagnosis lists this among what it did not try."""

_ADVICE = (
    "The engine chooses its kernels or its memory anew at each start. Turn its tuning at start-up"
    " off, or keep one process for all that must be compared."
)


class Restart(Detector):
    code = "restart"
    title = "Restart"
    phrase = "from one start to the next"

    def ask_again(self, prober: Prober, diagnosis: DiagnosisState) -> Steps[None]:
        """Ask each prompt twice, so that an outlier is not taken for this start's answer."""
        planner = prober.planner
        planner.activity = "asking alone"
        for known in _idle_answers(diagnosis):
            probe = prober.probe(Hypothesis.of_one_setup(self.code, known.setup), "show")
            prompts = [planner.prompt(known.source)] * 2
            yield from planner.send([PlannedBatch("anchor", known.setup, prompts)], probe)

    def conclude_from_starts(
        self, diagnosis: DiagnosisState, starts: Sequence[DiagnosisState]
    ) -> Finding:
        """Write the finding. It is inconclusive where one more start would decide."""
        if not starts:
            return self.finding("untested", "No restart was answered.")
        moved, compared = _moved_since(
            _idle_answers(diagnosis), diagnosis.noise_threshold, starts[0]
        )
        # A cache that cannot be bypassed rounds by what it has met, so only fresh starts are alike.
        if moved and not diagnosis.can_bypass:
            if not starts[1:]:
                return self.finding(
                    "inconclusive",
                    "Answers differed after a restart, as an empty cache may make them.",
                )
            moved, compared = moved_between(starts[0], starts[1])
        if not compared or diagnosis.varies_when_idle:
            return self.finding(
                "untested", "Answers vary within one start, which hides what a restart does."
            )
        if not moved:
            finding = self.finding("not_seen", none_differed(compared, "after a restart"))
            finding.upper_bound = share_at_most(0, compared)
            return finding
        example, size = best_example(moved), diagnosis.sizes.of_results(moved)
        summary = (
            f"{'Answers' if example else 'Logprobs'} change from one start to the next, on"
            f" {len(moved)} of {counted(compared, 'prompt')}."
        )
        return Finding(
            code=self.code,
            status="found",
            summary=summary,
            evidence=f"{summary} Within each start they held.",
            advice=_ADVICE,
            reaches_text=example is not None,
            kind="rounding" if size and size.kind == "rounding" else "mismatch",
            size=size,
            pair=example and pair_of(example, ("one start", "the next")),
        )


def moved_between(first: DiagnosisState, second: DiagnosisState) -> tuple[list[Result], int]:
    """Return the answers that moved from one later start to another, and how many were compared."""
    steady = _steady_answers(first)
    return _moved_since(steady, _noise_among(steady), second)


def _moved_since(
    earlier: Sequence[Result], noise: Divergence, later: DiagnosisState
) -> tuple[list[Result], int]:
    """Return a start's answers that moved past the noise of both, and how many were compared."""
    known = {result.source: result.response for result in earlier}
    own = [result for result in _steady_answers(later) if result.source in known]
    threshold = max(noise, _noise_among(own))
    compared = [later.evidence.compared(result, known[result.source]) for result in own]
    return [result for result in compared if result.divergence > threshold], len(compared)


def _noise_among(results: Sequence[Result]) -> Divergence:
    return threshold_over(result.difference for result in results if result.difference)


def _idle_answers(diagnosis: DiagnosisState) -> list[Result]:
    """List each prompt's longest answer under the setup that the reference had in the end."""
    if not diagnosis.idle:
        return []
    final = diagnosis.idle[-1].setup
    longest: dict[str, Result] = {}
    for result in diagnosis.evidence.results:
        is_a_reference = result.arm.role == "reference" and result.side == "anchor"
        is_alike = (result.setup.sampling, result.setup.logprobs) == (
            final.sampling,
            final.logprobs,
        )
        is_sound = is_answer(result.response) and not result.divergence
        if is_a_reference and is_alike and is_sound and not result.prompt.own:
            known = longest.setdefault(result.source, result)
            longest[result.source] = max(known, result, key=lambda r: r.setup.cap or 0)
    return list(longest.values())


def _steady_answers(start: DiagnosisState) -> list[Result]:
    """List a later start's second answer to each prompt, where it is the first one again."""
    return [r for r in start.evidence.results_of(Restart.code) if r.difference and not r.in_text]


RESTART = Restart()
