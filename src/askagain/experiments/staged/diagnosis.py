"""A diagnosis: a first stage, a larger try at what is inconclusive, and a ladder of lower K."""

import math

from askagain.analysis.arm_results import results_by_arm
from askagain.analysis.staged.findings import tested_findings
from askagain.analysis.staged.load_finding import load_arm
from askagain.analysis.staged.trials import Evidence
from askagain.experiments.staged.arms import Stage
from askagain.measuring.cost import Cost, highest_cost
from askagain.measuring.experiment import Done, Experiment
from askagain.measuring.planning import as_sent, fix_requests, with_first_step
from askagain.options import Settings
from askagain.schema.plan import Arm, PromptSet, Step
from askagain.schema.run import Run

_MAX_TOKENS = 32
_TESTED = {"load", "cache", "stream", "seed_ignored"}


class StagedDiagnosis(Experiment):
    kind = "diagnosis"

    def __init__(self, prompts: PromptSet, given: Settings) -> None:
        super().__init__(prompts, given)
        self.default_max_tokens = _MAX_TOKENS

    def next(self, run: Run) -> Step | Done:
        if not run.steps:
            return self._stage(run, 1, _TESTED).model_copy(update={"headline_arm": "load"})
        if any(arm.role == "ladder" for arm in run.arms):
            return Done("planned")
        evidence = Evidence(run, results_by_arm(run))
        statuses = {finding.code: finding.status for finding in tested_findings(evidence)}
        if all(arm.stage == 1 for arm in run.arms):
            unsettled = {code for code, status in statuses.items() if status == "inconclusive"}
            if (step := self._stage(run, 2, unsettled)).arms:
                return step
        top = load_arm(evidence) if statuses["load"] == "found" else None
        rungs = _rungs(run.arm(top)) if top else []
        return Step(arms=rungs) if rungs else Done("planned")

    def ceiling(self, run: Run) -> Cost:
        """Everything is inconclusive at first, and load then shows in one arm or the other."""
        both = with_first_step(self, run)
        both.add_step(as_sent(self._stage(both, 2, _TESTED), self, both))
        fix_requests(both)
        cases = []
        for top in (arm for arm in both.arms if arm.role == "load" and arm.stage == 2):
            cases.append(both.model_copy())
            cases[-1].add_step(Step(arms=_rungs(top)))
        return highest_cost(cases)

    def _stage(self, run: Run, number: int, codes: set[str]) -> Step:
        settings: Settings = {"k": self.settings["k"]}
        return Stage(run, self.prompts.prompts, settings | self.given, number).step(codes)


def _rungs(top: Arm) -> list[Arm]:
    ks = [2**power for power in range(1, math.ceil(math.log2(top.k or 1)))]
    return [
        top.model_copy(update={"name": f"{top.name},k={k}", "k": k, "role": "ladder"}) for k in ks
    ]
