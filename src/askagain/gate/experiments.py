"""The experiments that pin an endpoint, and that check one until the verdict is certain."""

from dataclasses import replace
from itertools import cycle

from askagain.analysis.arm_reports import arm_report, headline_level
from askagain.analysis.arm_results import results_by_arm
from askagain.audit.experiment import Audit
from askagain.comparison.answers import answers_of
from askagain.comparison.closed_prompts import CLOSED_SET, closed_prompts
from askagain.comparison.fingerprint import COLD, Fingerprint, batch
from askagain.comparison.hidden_text import hidden_spans
from askagain.difference.alignment import generated_text
from askagain.engines.request_fields import only_provider
from askagain.gate.hidden_text import with_the_same_secrets_hidden
from askagain.gate.max_rate import began_cold, looks_for, sequential_gate
from askagain.gate.policy import Policy
from askagain.options import Settings
from askagain.runner.cost import Cost, cost_of
from askagain.runner.events import Outlook
from askagain.runner.experiment import Done
from askagain.runner.settings import check_single
from askagain.schema.base import Level
from askagain.schema.batches import Batch
from askagain.schema.plan import Arm, Prompt, PromptSet, Step
from askagain.schema.response import Exchange
from askagain.schema.run import Run
from askagain.secrecy.placeholders import OPENING

_REPEATS_OF_A_CHOICE = 6


class Pin(Fingerprint):
    """A fingerprint that later checks can repeat.

    A model that must sample gets prompts with closed answers. Behind a router, each prompt is held
    to one provider, so that all are covered and none is mistaken for another.
    """

    needs = frozenset({"cache_switch", "providers"})

    def _usual_repeats(self, run: Run) -> int:
        return _REPEATS_OF_A_CHOICE if run.must_sample else super()._usual_repeats(run)

    def first_step(self, run: Run, arms: list[Arm], batches: list[Batch]) -> Step:
        run.set_name = CLOSED_SET if self._is_closed(run) else run.set_name
        return super().first_step(run, arms, batches)

    def _is_closed(self, run: Run) -> bool:
        return run.must_sample and self.prompts.is_default

    def _prompts_for(self, run: Run) -> list[Prompt]:
        prompts = closed_prompts() if self._is_closed(run) else super()._prompts_for(run)
        if len(run.server.providers) < 2:
            return prompts
        return [
            prompt.model_copy(update={"body": {"provider": only_provider(name)} | prompt.body})
            for prompt, name in zip(prompts, cycle(run.server.providers))
        ]


class BaselineCheck(Fingerprint):
    """A check that asks each pinned prompt once, and again if its answer could fail the check."""

    def __init__(self, prompts: PromptSet, given: Settings, policy: Policy) -> None:
        super().__init__(prompts, given)
        self._policy, self._order = policy, policy.pins.checkable
        self._has_hidden_text = any(map(hidden_spans, policy.pins.runs))

    def next(self, run: Run) -> Step | Done:
        """Pass the latest answers to the policy, and then ask again, move on or stop."""
        if not run.steps:
            arms = [self.arm(COLD, "bypass", self._policy.max_tries)]
            return self.first_step(run, arms, [batch(COLD, self._order[0], 0)])
        ((prompt_id, repeat),) = run.steps[-1].volleys[0].requests
        latest = run.model_copy(update={"responses": run.responses[-1 - repeat :]})
        latest = self.scored(latest)
        if self._has_hidden_text or any(
            OPENING in generated_text(response) for response in latest.responses
        ):
            latest, baseline = with_the_same_secrets_hidden(latest, self._policy.pins.baseline)
            self._policy.use_baseline(baseline)
        if answers := answers_of(results_by_arm(latest)[COLD]).get(prompt_id):
            self._policy.take(prompt_id, answers)
        if self._policy.wants_another(prompt_id, repeat + 1):
            return Step(volleys=[batch(COLD, prompt_id, repeat + 1)])
        later = self._order[self._order.index(prompt_id) + 1 :]
        if not later or self._policy.has_failed:
            return Done("decided")
        return Step(volleys=[batch(COLD, later[0], 0)])

    def ceiling(self, run: Run) -> Cost:
        """Return the cost of the prompts alone, since the baseline has the server's rounding.

        Most are asked once, so that is the likely cost.
        """
        once = cost_of(run.model_copy(update={"arms": [run.arm(COLD).model_copy(update={"n": 1})]}))
        return replace(
            cost_of(run), likely_tokens=once.likely_tokens, likely_dollars=once.likely_dollars
        )

    def outlook(self) -> Outlook:
        """Estimate what is left to send from the prompts that have not been answered."""
        return Outlook("", max(len(self._order) - len(self._policy.now) - 1, 1))


class RateCheck(Audit):
    """An audit with no control, whose N grows until the rate is clearly above or below a limit."""

    def __init__(
        self, prompts: PromptSet, given: Settings, limit: float, level: Level | None
    ) -> None:
        check_single(given, ("mode", "control", "control_n"), "A live check")
        super().__init__(prompts, given)
        self._limit, self._level = limit, level
        self._looks = looks_for(limit, len(prompts.prompts), given.get("n"))
        self.settings |= {"control": False, "n": self._looks[0].repeats}

    def annotate(self, draft: Run) -> None:
        """Store the limit in the run, so that it is later judged by the rule that stopped it."""
        assert draft.spec
        draft.spec.settings["max_rate"] = self._limit

    def reads(self, exchange: Exchange) -> bool:
        return True

    def ceiling(self, run: Run) -> Cost:
        """Return the cost of running to the highest N."""
        longest = run.model_copy(update={"arms": [arm.model_copy() for arm in run.arms]})
        if more := self._looks[-1].repeats + bool(self._limit) - run.arms[0].n:
            longest.add_step(Step(more={run.headline_arm: more}))
        return cost_of(longest)

    def next(self, run: Run) -> Step | Done:
        """Stop if the rate is decided or N is at its highest, or else add repeats."""
        if not run.steps:
            return super().next(run)
        results = results_by_arm(self.scored(run))[run.headline_arm]
        report = arm_report(results, None)
        level = self._level or headline_level(report)
        if level not in report.levels or report.levels[level].rate is None:
            return Done("decided")
        if self._limit:
            gate = sequential_gate(results, level, self._limit, self.given.get("n"))
            is_decided = gate is not None and gate.status != "inconclusive"
        else:
            is_decided = bool(report.levels[level].rate)
        skipped = bool(self._limit) and began_cold(results)
        ahead = [n for look in self._looks if (n := look.repeats + skipped - results.arm.n) > 0]
        if is_decided or not ahead:
            return Done("decided" if is_decided else "budget")
        return Step(more={run.headline_arm: ahead[0]})
