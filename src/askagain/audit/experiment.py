"""The audit experiment, which sends every prompt several times in a single step.

An arm is one condition of sending. An audit has a main arm and usually a control arm, which sends
one request at a time. A grid has an arm for each combination of concurrency (`k`), temperature and
seed.
"""

import itertools

from askagain import limits
from askagain.errors import InputError
from askagain.options import Settings
from askagain.outcomes.scoring import choose_scoring
from askagain.runner.experiment import Done, Experiment
from askagain.runner.settings import common_overrides, values_of
from askagain.schema.base import Json
from askagain.schema.plan import Arm, PromptSet, Step
from askagain.schema.run import Run

# The default number of repeats of each prompt in a control arm.
CONTROL_N = 2


class Audit(Experiment):
    """An experiment whose arms are all planned before any response is seen."""

    kind = "audit"
    is_adaptive = False

    def __init__(self, prompts: PromptSet, given: Settings) -> None:
        super().__init__(prompts, given)
        self.scoring = choose_scoring(given.get("outcome"), given.get("grader"), prompts.outcome)
        if self.settings["cache"] == "bypass":
            self.needs = frozenset({"cache_switch"})

    def next(self, run: Run) -> Step | Done:
        """Plan every arm in the first step, and finish after it."""
        if run.steps:
            return Done("planned")
        arms, headline_arm = _arms(self.settings, self.given)
        return Step(prompts=self.prompts.prompts, arms=arms, headline_arm=headline_arm)


def _arms(settings: Settings, given: Settings) -> tuple[list[Arm], str]:
    """Return the arms in running order, and the name of the headline arm."""
    ks = values_of(settings, "k")
    axes = {
        name: values for name in ("temperature", "seed") if (values := values_of(settings, name))
    }
    samplings = [
        dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())
    ]
    if len(samplings) * len(ks) > limits.ARMS:
        raise InputError(
            f"The grid has more than the limit of {limits.ARMS} arms. Shorten its lists."
        )
    is_grid = len(samplings) * len(ks) > 1
    is_asked_for = "control" in given or "control_n" in given
    has_control = settings["control"] and (1 not in ks or (is_asked_for and not is_grid))
    has_control = has_control and (len(samplings) == 1 or "control_n" in settings)

    arms: list[Arm] = []
    for sampling in samplings:
        label = [f"{name}={_spelled(sampling[name])}" for name in axes if len(axes[name]) > 1]
        loaded = []
        for k in ks:
            name = ",".join([f"k={k}", *label] if len(ks) > 1 else label)
            arm = _arm(settings, name or "main", k, sampling)
            arm.role, arm.series = "condition" if is_grid else "main", ",".join(label)
            loaded.append(arm)
        if has_control:
            control = _arm(settings, ",".join(["control", *label]), 1, sampling)
            control.role, control.mode = "control", "sweep"
            control.n = settings.get("control_n", CONTROL_N)
            loaded.append(control)
        reference = loaded[-1] if has_control else loaded[ks.index(min(ks))]
        for arm in loaded:
            arm.reference = None if arm is reference else reference.name
        arms += loaded
    return arms, arms[ks.index(max(ks))].name


def _arm(settings: Settings, name: str, k: int, sampling: Json) -> Arm:
    return Arm(
        name=name,
        n=settings["n"],
        k=k,
        mode=settings["mode"],
        cache=settings["cache"],
        filler=settings["filler"] and settings["mode"] == "sweep" and k > 1,
        stream=settings.get("stream"),
        logprobs=settings.get("logprobs"),
        overrides=common_overrides(settings) | sampling,
    )


def _spelled(value: float | None) -> str:
    """Format a temperature or a seed for the name of an arm."""
    return "none" if value is None else str(value).removesuffix(".0")
