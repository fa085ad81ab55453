"""The audit experiment, which sends every prompt several times in one step.

An arm is one condition of sending. An audit has a main arm and usually a control arm, which sends
one request at a time. A grid has an arm for each combination of concurrency (`k`), temperature and
seed. Where logprobs moved, the server then reads a few idle answers again, to show its rounding.
"""

import itertools

from askagain import limits
from askagain.analysis.arm_results import results_by_arm
from askagain.analysis.audit_size import audit_size
from askagain.difference.size import needs_a_floor
from askagain.errors import InputError
from askagain.options import Settings
from askagain.outcomes.scoring import choose_scoring
from askagain.runner.cost import Cost
from askagain.runner.experiment import Done, Experiment
from askagain.runner.floor_steps import reread_step, shortest, with_rereading
from askagain.runner.settings import common_overrides, values_of
from askagain.schema.base import Json
from askagain.schema.plan import Arm, PromptSet, Step
from askagain.schema.response import Exchange, Response
from askagain.schema.run import Run

# The default number of repeats of each prompt in a control arm.
CONTROL_N = 2
# Whether to measure the server's rounding is decided on so many prompts, and repeats of each.
_WATCHED_PROMPTS, _WATCHED_REPEATS = 16, 4


class Audit(Experiment):
    """An experiment whose arms are all planned before any response is seen."""

    kind = "audit"

    def __init__(self, prompts: PromptSet, given: Settings) -> None:
        super().__init__(prompts, given)
        self.scoring = choose_scoring(given.get("outcome"), given.get("grader"), prompts.outcome)
        if self.settings["cache"] == "bypass":
            self.needs = frozenset({"cache_switch"})
        self._watched = {prompt.id for prompt in shortest(self.prompts.prompts, _WATCHED_PROMPTS)}

    def reads(self, exchange: Exchange) -> bool:
        """Keep a few responses, so that memory does not grow with the run."""
        if not isinstance(exchange, Response):
            return False
        return exchange.prompt_id in self._watched and exchange.repeat < _WATCHED_REPEATS

    def ceiling(self, run: Run) -> Cost:
        """Return the cost of the arms, and of the rereading that may follow them."""
        cost = super().ceiling(run)
        return with_rereading(cost, run, run.prompts) if self._arm_to_reread(run) else cost

    def next(self, run: Run) -> Step | Done:
        """Plan every arm in the first step, and then a rereading if a gap needs a floor."""
        if run.steps:
            return (None if run.steps[1:] else self._rereading(run)) or Done("planned")
        arms, headline_arm = _arms(self.settings, self.given)
        return Step(prompts=self.prompts.prompts, arms=arms, headline_arm=headline_arm)

    def is_an_extra(self, run: Run) -> bool:
        return bool(run.steps[-1].rereads)

    def _arm_to_reread(self, run: Run) -> Arm | None:
        """Return the idle arm whose answers may be read again, if there is one."""
        headline = run.arm(run.headline_arm)
        idle = run.arm(headline.reference or headline.name)
        has_logprobs = any(group.flat().get("logprobs") for group in idle.requests)
        return idle if idle.k == 1 and has_logprobs else None

    def _rereading(self, run: Run) -> Step | None:
        if (idle := self._arm_to_reread(run)) is None:
            return None
        by_arm = results_by_arm(run)
        headline = by_arm[run.headline_arm]
        size = audit_size(headline, by_arm.get(headline.arm.reference or ""))
        return reread_step(run, by_arm[idle.name].scorable) if needs_a_floor(size) else None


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
            f"The grid has more than the limit of {limits.ARMS} conditions. Shorten its lists."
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
