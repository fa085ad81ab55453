"""A diagnosis: a first stage, a larger try at what is inconclusive, and a ladder of lower K."""

import math

from askagain.analysis.arm_results import results_by_arm
from askagain.analysis.diagnosis.findings import tested_findings
from askagain.analysis.diagnosis.load_finding import load_arm
from askagain.analysis.diagnosis.trials import Evidence
from askagain.engines.request_fields import CACHE_SWITCHES
from askagain.errors import InputError
from askagain.experiments.diagnosis_arms import Stage
from askagain.measuring.experiment import Done, Experiment
from askagain.measuring.planning import as_sent, fix_requests, with_first_step
from askagain.measuring.settings import values_of
from askagain.option_names import either, option
from askagain.options import DIAGNOSED_PROMPTS, Settings, declared_in
from askagain.prompts.builtin import DEFAULT, builtin_set
from askagain.schema.plan import Arm, PromptSet, Step
from askagain.schema.run import Run, Server

_MAX_TOKENS = 32
_TESTED = {"load", "cache", "stream", "seed_ignored"}


class Diagnosis(Experiment):
    kind = "diagnosis"
    needs = frozenset({"cache_switch", "sampling"})
    prefers_own_route = True

    def __init__(self, prompts: PromptSet, given: Settings) -> None:
        _check(given)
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

    def worst_cases(self, run: Run) -> list[Run]:
        """Everything is inconclusive at first, and load then shows in one arm or the other."""
        servers = [run.server]
        if run.started_at is None:
            servers = [Server(logprobs=True, cache_switch=each) for each in (None, *CACHE_SWITCHES)]
        cases = []
        for server in servers:
            both = with_first_step(self, run.model_copy(update={"server": server}))
            both.add_step(as_sent(self._stage(both, 2, _TESTED), self, both))
            fix_requests(both)
            for top in (arm for arm in both.arms if arm.role == "load" and arm.stage == 2):
                cases.append(both.model_copy())
                cases[-1].add_step(Step(arms=_rungs(top)))
        return cases

    def _stage(self, run: Run, number: int, codes: set[str]) -> Step:
        settings: Settings = {"k": self.settings["k"]}
        return Stage(run, self.prompts.prompts, settings | self.given, number).step(codes)


def default_prompts() -> PromptSet:
    """The shortest open prompts, since every request pays for its prefill."""
    by_length = sorted(builtin_set(DEFAULT).prompts, key=lambda prompt: len(prompt.text))
    return PromptSet(
        name=f"{DIAGNOSED_PROMPTS} of {DEFAULT}", prompts=by_length[:DIAGNOSED_PROMPTS], origin={}
    )


def _rungs(top: Arm) -> list[Arm]:
    ks = [2**power for power in range(1, math.ceil(math.log2(top.k or 1)))]
    return [
        top.model_copy(update={"name": f"{top.name},k={k}", "k": k, "role": "ladder"}) for k in ks
    ]


def _check(given: Settings) -> None:
    for name, each in declared_in(Settings).items():
        if name in given and each.option.is_audit_only:
            raise InputError(f"A diagnosis sets {option(name)} itself. Leave it out.")
        if each.makes_grid and len(values_of(given, name)) > 1:
            raise InputError(
                f"A diagnosis takes one value for {option(name)}. For a grid, use"
                f" {either('askagain run', 'measure()')}."
            )
    if values_of(given, "k") == [1]:
        raise InputError(
            f"A diagnosis compares load with K=1, so {option('k')} must be at least 2."
        )
