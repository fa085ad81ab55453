"""One start of the server: its calm answers, the traffic that showed each fault, and its speed."""

from collections.abc import Collection

from askagain.diagnosis.findings.evidence import Evidence, Result, is_answer
from askagain.diagnosis.findings.so_far import SoFar
from askagain.diagnosis.search.costing import own_traffic, send_timed
from askagain.diagnosis.search.facts import USUAL_K
from askagain.diagnosis.search.planner import PlannedBatch, Steps
from askagain.diagnosis.search.probing import Prober, Question
from askagain.diagnosis.search.recheck import Recheck
from askagain.options import Settings
from askagain.runner.settings import values_of
from askagain.schema.run import Run

RESTART = "restart"

_TIMED_TOKENS, _TIMED_ROUNDS = 128, 2


class Trial(Recheck):
    def __init__(
        self, diagnosis: Run, given: Settings, codes: Collection[str], aimed_at: Collection[str]
    ) -> None:
        """`codes` are the findings to try again. It ends once all `aimed_at` have shown."""
        super().__init__(diagnosis, given, None, None)
        self.earlier.claims = [claim for claim in self.earlier.claims if claim.code in codes]
        self.aimed_at = frozenset(aimed_at).intersection(c.code for c in self.earlier.claims)

    def begin(self, prober: Prober) -> Steps[None]:
        """Twice each, so that one that strays is not taken for this start's answer."""
        planner = prober.planner
        planner.activity = "asking alone"
        for known in calm_answers(self.so_far_before):
            probe = prober.probe(Question(RESTART, known.setup, known.setup, ()), "show", 0)
            prompts = [planner.prompt(known.source)] * 2
            yield from planner.send([PlannedBatch("anchor", known.setup, prompts)], probe)

    def time(self, prober: Prober) -> Steps[None]:
        """The same for every setting, and longer than a diagnosis can afford."""
        before = self.so_far_before
        k = min([USUAL_K, before.evidence.run.server.slots or USUAL_K, *values_of(self.given, "k")])
        cap = before.evidence.run.arm("reference").cap
        can_stream = all(change.field != "stream" for change in before.evidence.run.preflight)
        cap = min(cap, _TIMED_TOKENS) if isinstance(cap, int) else _TIMED_TOKENS
        setup, prompts = own_traffic(prober.planner.prompts, k, cap, can_stream=can_stream)
        yield from send_timed(prober, setup, prompts * _TIMED_ROUNDS)


def calm_answers(so_far: SoFar) -> list[Result]:
    """Of a diagnosis: each prompt's longest, sent as the reference was in the end."""
    calm = so_far.calm[-1].setup if so_far.calm else None
    longest: dict[str, Result] = {}
    for result in so_far.evidence.results:
        is_plain = result.arm.role == "reference" and result.side == "anchor"
        is_alike = calm and (calm.sampling, calm.logprobs) == (
            result.setup.sampling,
            result.setup.logprobs,
        )
        if (
            is_plain
            and is_alike
            and not (result.prompt.own or result.distance)
            and is_answer(result.response)
        ):
            known = longest.setdefault(result.source, result)
            longest[result.source] = max(known, result, key=lambda each: each.setup.cap or 0)
    return list(longest.values())


def steady_answers(evidence: Evidence) -> list[Result]:
    """Of a trial: the second answer to each prompt, where it is the first one again."""
    asked = (r for r in evidence.results if r.probe and r.probe.factor == RESTART)
    return [result for result in asked if result.difference and not result.in_text]
