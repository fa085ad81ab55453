"""Turning "send these prompts under that setup" into a step, within the budget."""

import random
from collections import Counter
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from askagain import limits
from askagain.diagnosis.findings.evidence import Evidence, Result
from askagain.diagnosis.findings.so_far import SoFar
from askagain.diagnosis.search.arms import arm_for
from askagain.diagnosis.search.budget import Account
from askagain.diagnosis.search.variants import variant_of
from askagain.options import Settings
from askagain.runner.batch_bodies import Bodies
from askagain.runner.cost import Cost
from askagain.runner.requests import dialect_of, min_cap_of, request_groups
from askagain.schema.base import Json, short_digest
from askagain.schema.batches import BackgroundKind, Batch, BatchRole, Probe, Setup
from askagain.schema.plan import Arm, Prompt, Role, Step
from askagain.schema.readings import Reread

T = TypeVar("T")
Steps = Generator[Step, None, T]
"""When it goes on after a step, that step's results are in the evidence."""

_TAG_LENGTH = 6
_AT_FIRST = 150


@dataclass(frozen=True)
class PlannedBatch:
    """One batch, before it has an arm."""

    side: BatchRole
    setup: Setup
    prompts: Sequence[Prompt]
    follow: Setup | None = None
    """Each prompt is then sent again in this way, to learn its own usual answer."""


class Planner:
    def __init__(
        self, evidence: Evidence, prompts: list[Prompt], settings: Settings, budget: Cost
    ) -> None:
        """`prompts` are the user's, as the run's API takes them."""
        self.evidence, self.run, self.prompts, self.settings = (
            evidence,
            evidence.run,
            prompts,
            settings,
        )
        self.dialect = dialect_of(self.run)
        asked = self.run.spec.settings if self.run.spec else {}
        self.account = Account(budget, evidence, self.dialect, max_seconds=asked.get("max_time"))
        self.chance = random.Random(self.run.shuffle_seed)
        self.activity = ""
        self.may_end_sooner = False
        """The work that is expected is that of a deep search, which a cause cuts short."""
        self.spares_lead_ins = False
        """The request before is known not to matter where the cache is bypassed."""
        self._work_at_the_end = 0.0
        self.opening_of: dict[str, int] = {}
        """By a variant's id, the words before it."""
        self._arms: dict[Setup, Arm] = {}
        self._known = {prompt.id: prompt for prompt in prompts}
        self._shortened: dict[tuple[str, int], Prompt] = {}
        self._repeats: Counter[tuple[str, str]] = Counter()
        self._turns: Counter[str] = Counter()
        self._uses: Counter[Setup] = Counter()
        self._new = Step(prompts=list(prompts))
        self.so_far = SoFar(evidence)
        self._probes = 0

    def prompt(self, prompt_id: str) -> Prompt:
        return self._known[prompt_id]

    def list_with(self, prompt: Prompt) -> list[Prompt]:
        """The items of the request that it is from, or else all that could make up a list."""
        size = min(limits.DIAGNOSED_ITEMS, self.run.server.max_items or limits.DIAGNOSED_ITEMS)
        return list(map(self.prompt, prompt.siblings)) or self.prompts[:size]

    def expect(self, work: float) -> None:
        """So much is left, as `Account.work_done` counts it."""
        self._work_at_the_end = self.account.work_done + work

    @property
    def work_left(self) -> float:
        return max(self._work_at_the_end - self.account.work_done, 0)

    @property
    def has_default_prompts(self) -> bool:
        return self.run.spec is not None and self.run.spec.prompts == {}

    @property
    def requests_left(self) -> int:
        """Of the average size so far, so that their number tells the time."""
        done = self.account.work_done
        if not (done and self._work_at_the_end):
            return _AT_FIRST
        return max(round(len(self.evidence.results) * self.work_left / done), 1)

    def next_number(self) -> int:
        self._probes += 1
        return self._probes

    def adopt(self, prompt: Prompt) -> Prompt:
        """One of askagain's own, under an id that the user's do not have."""
        name = prompt.id
        while name in self._known:
            name += "_"
        self._known[name] = prompt = prompt.model_copy(update={"id": name})
        self._new.prompts.append(prompt)
        return prompt

    def arm(self, setup: Setup, role: Role | None = None, own: Sequence[Prompt] = ()) -> Arm:
        """It is made on first use. `own` are its prompts, where they are not the user's."""
        if setup not in self._arms:
            taken = {arm.name for arm in self._arms.values()}
            arm = arm_for(setup, role, self.settings, taken, can_bypass=self.so_far.can_bypass)
            if setup.cap and setup.cap != self.settings.get("max_tokens"):
                arm.overrides["max_tokens"] = max(setup.cap, min_cap_of(self.run))
            holder = self.run.model_copy(update={"prompts": list(own) or self.prompts})
            arm.requests, arm.prompts = request_groups(holder, arm), []
            if arm.name in ("load", "warm", "stream"):
                calm = setup.but(k=1, company=(), stream=None, cache="bypass")
                reference = self._arms.get(calm) or self._arms.get(calm.but(cache="asis"))
                arm.reference = reference.name if reference else None
            self._arms[setup] = arm
            self._new.arms.append(arm.model_copy(deep=True))
            if arm.name in ("written", "load"):
                self._new.headline_arm = arm.name
        return self._arms[setup]

    def send(
        self, volleys: Sequence[PlannedBatch], probe: Probe | None = None
    ) -> Steps[list[Result]]:
        """Raises OutOfBudgetError. Returns the step's results."""
        sendings: list[tuple[BatchRole, Arm, list[Prompt]]] = []
        for batch in volleys:
            prompts = [self._as_sent(prompt, batch.setup) for prompt in batch.prompts]
            sendings.append((batch.side, self.arm(batch.setup), prompts))
            if batch.follow:
                sendings.append(("follow", self.arm(batch.follow), prompts))
        self._admit(sendings)
        step, self._new = self._new, Step()
        step.probe = probe
        step.volleys = [
            Batch(
                arm=arm.name,
                side=side,
                requests=[self._numbered(arm, prompt) for prompt in prompts],
                is_led_in=not (self.spares_lead_ins and arm.cache == "bypass"),
            )
            for side, arm, prompts in sendings
        ]
        before = len(self.evidence.results)
        yield step
        self.so_far = SoFar(self.evidence)
        return self.evidence.results[before:]

    def reread(
        self, results: Sequence[Result], stride: int, most: int, batch: int = 0
    ) -> Steps[None]:
        """Have the server read these answers again. Raises OutOfBudgetError."""
        responses = [r.response for r in results if r.response.key not in self.evidence.readings]
        if not responses:
            return
        self.account.admit_rereading(responses, stride)
        step, self._new = self._new, Step()
        step.rereads = [
            Reread(arm=arm, prompt_id=name, repeat=repeat, stride=stride, batch=batch, most=most)
            for arm, name, repeat in (response.key for response in responses)
        ]
        yield step
        self.so_far = SoFar(self.evidence)

    def learn_usual(
        self, setups: Sequence[Setup], prompts: Sequence[Prompt], least: int
    ) -> Steps[None]:
        """Get the prompts their usual answers, where they have fewer since the last resume."""
        part = self.evidence.results[-1].response.part if self.evidence.results else 0
        volleys = []
        for setup in setups:
            for prompt in {prompt.id: prompt for prompt in prompts}.values():
                answers = self.evidence.usual_answers(
                    self.arm(setup).name, self._as_sent(prompt, setup).id
                )
                lacking = least - sum(answer.part == part for answer in answers)
                volleys += [PlannedBatch("anchor", setup, [prompt])] * max(lacking, 0)
        if volleys:
            yield from self.send(volleys)

    def _as_sent(self, prompt: Prompt, setup: Setup) -> Prompt:
        if not (setup.fresh or setup.kept):
            return prompt
        if not setup.fresh and setup.kept and (prompt.id, setup.kept) in self._shortened:
            return self._shortened[prompt.id, setup.kept]
        number = len(self._known)
        nonce = self.run.spec and self.run.spec.nonce
        tag = f"x{short_digest([nonce, number])[:_TAG_LENGTH]}" if setup.fresh else None
        opening = setup.openings[self._uses[setup] % len(setup.openings)] if setup.openings else 0
        self._uses[setup] += 1
        variant = self.adopt(
            variant_of(
                prompt,
                self.dialect,
                f"{prompt.id}~{number}",
                tag=tag,
                opening=opening,
                kept=setup.kept,
            )
        )
        self.opening_of[variant.id] = opening
        if setup.kept and not setup.fresh:
            self._shortened[prompt.id, setup.kept] = variant
        return variant

    def _numbered(self, arm: Arm, prompt: Prompt) -> tuple[str, int]:
        self._repeats[arm.name, prompt.id] += 1
        return prompt.id, self._repeats[arm.name, prompt.id] - 1

    def _admit(self, sendings: list[tuple[BatchRole, Arm, list[Prompt]]]) -> None:
        measured: list[Json] = []
        unmeasured: list[tuple[BackgroundKind | None, Json]] = []
        for _, arm, prompts in sendings:
            self._turns[arm.name] += 1
            bodies = Bodies(self.dialect, arm, self.prompts, (), min_cap_of(self.run))
            measured += map(bodies.measured, prompts)
            for group in [prompts] if bodies.setup.k > 1 else [[each] for each in prompts]:
                unmeasured += [(None, body) for _, body in bodies.before(group)]
                unmeasured += bodies.beside(group, self._turns[arm.name] - 1)
        self.account.admit(measured, unmeasured)
