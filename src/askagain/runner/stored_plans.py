"""Sending a stored run's plan again. It may be anyone's, so none of its paths is ever opened."""

from typing import cast

from askagain.dialects import DIALECTS
from askagain.errors import InputError
from askagain.options import Settings, sent_settings
from askagain.outcomes.scoring import choose_scoring
from askagain.runner.experiment import Done, Experiment
from askagain.runner.settings import checked
from askagain.schema.plan import Arm, PromptSet, Step, Written
from askagain.schema.response import Exchange
from askagain.schema.run import Run


def prompts_of(run: Run) -> PromptSet:
    """Return the user's prompts from a stored run, or raise InputError if it cannot be repeated.

    They include any system message, and can still be translated for another API.
    """
    if run.trace:
        raise InputError(
            "A trace has no plan to repeat. Trace the program against the other server too, and"
            " compare the two files."
        )
    if run.redacted or not all(prompt.body for prompt in run.prompts):
        raise InputError(
            "That run holds no prompts to send, as after `redact` or an import of responses alone."
            " Use a run that has them."
        )
    if not run.intact:
        raise InputError("That run does not match its digest. Use an unedited copy.")
    prompts = [
        prompt.model_copy(
            update={
                "written": Written(api=run.api, body=prompt.body) if run.api in DIALECTS else None
            }
        )
        for prompt in run.prompts
        if not prompt.own
    ]
    is_builtin = run.outcome and run.outcome.source == "builtin"
    return PromptSet(
        name=run.set_name,
        prompts=prompts,
        outcome=run.outcome.name if run.outcome and is_builtin else None,
        max_tokens=run.default_max_tokens,
    )


def settings_of(run: Run) -> Settings:
    """Return the stored run's settings that went into its requests."""
    stored = run.spec.settings if run.spec else {}
    kept = (*sent_settings(), "stream", "logprobs", "extra_body")
    return checked(cast(Settings, {name: stored[name] for name in kept if name in stored}))


class RepeatedAudit(Experiment):
    """An experiment that sends the arms of a stored audit again."""

    kind = "audit"

    def __init__(self, prompts: PromptSet, given: Settings, original: Run) -> None:
        super().__init__(prompts, {"shuffle_seed": original.shuffle_seed or 0} | given)
        self.scoring = choose_scoring(given.get("outcome"), given.get("grader"), prompts.outcome)
        self._original = original
        if any(arm.cache == "bypass" for arm in original.arms):
            self.needs = frozenset({"cache_switch"})

    def reads(self, exchange: Exchange) -> bool:
        return False

    def next(self, run: Run) -> Step | Done:
        """Return the original's arms as the only step."""
        if run.steps:
            return Done("planned")
        arms = [Arm(**dict(arm) | {"requests": [], "setup": None}) for arm in self._original.arms]
        for arm in arms:
            arm.overrides = self.scrubber.value(self.scrubber.fields(arm.overrides))
        return Step(
            prompts=self.prompts.prompts, arms=arms, headline_arm=self._original.headline_arm
        )
