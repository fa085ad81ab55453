"""A diagnosis as an experiment: its inputs, its budget, and what its preflight tries."""

import secrets
from collections.abc import Sequence
from pathlib import Path

from askagain.diagnosis.findings.conclusions import CODES
from askagain.diagnosis.search.arms import arm_for
from askagain.diagnosis.search.budget import USUAL_REACH, budget_for
from askagain.diagnosis.search.facts import HIGH_K
from askagain.diagnosis.search.items import items_in
from askagain.diagnosis.search.planner import Planner, Steps
from askagain.diagnosis.search.replayed import Replayed
from askagain.diagnosis.search.reproducing import opening_batches
from askagain.diagnosis.search.stages import diagnosis_steps
from askagain.errors import InputError
from askagain.files.paths import shareable
from askagain.option_names import option
from askagain.options import DIAGNOSED_PROMPTS, Settings, declared_in
from askagain.prompts.builtin import DEFAULT, builtin_set
from askagain.runner.cost import Cost
from askagain.runner.requests import dialect_of, request_group
from askagain.runner.routing import in_dialect
from askagain.runner.settings import check_single, values_of
from askagain.schema.base import Json
from askagain.schema.batches import Setup
from askagain.schema.formatting import listed
from askagain.schema.plan import Arm, Prompt, PromptSet
from askagain.schema.run import Ending, Run

_MAX_TOKENS = 32


class Scope:
    """How far a diagnosis goes."""

    def __init__(
        self, thorough: bool = False, only: Sequence[str] = (), max_time: float | None = None
    ) -> None:
        words = only.split(",") if isinstance(only, str) else only
        self.is_thorough = thorough
        self.only = list(dict.fromkeys(code for word in words if (code := word.strip())))
        if unknown := [code for code in self.only if code not in CODES]:
            raise InputError(
                f"{option('only')} has no {unknown[0][:40]!r}. Choose from: {', '.join(CODES)}."
            )
        if "queued" in self.only and "load" not in self.only:
            # A queue shows only under load.
            self.only.append("load")
        if max_time is not None and not 0 < max_time < 1e9:
            raise InputError(f"{option('max_time')} is a number of seconds above 0.")
        given = {"thorough": thorough, "only": ",".join(self.only), "max_time": max_time}
        self.options: Json = {name: value for name, value in given.items() if value}
        """Those that were given, as a run stores them."""


class Diagnosis(Replayed):
    kind = "diagnosis"
    needs = frozenset({"cache_switch", "sampling"})
    as_written = True

    def __init__(
        self, prompts: PromptSet, given: Settings, scope: Scope, out: str | Path | None
    ) -> None:
        _check(given)
        if suspects := prompts.suspects[:DIAGNOSED_PROMPTS]:
            note = (
                f"Taking the requests at which that run varied: {listed([p.id for p in suspects])}."
            )
            is_sampled = "limit" in (prompts.origin or {})
            notes = [] if is_sampled else prompts.notes
            prompts = prompts.model_copy(update={"prompts": suspects, "notes": [*notes, note]})
        super().__init__(prompts, given)
        self.default_max_tokens = _MAX_TOKENS
        self._scope, self._out = scope, out

    def annotate(self, draft: Run) -> None:
        assert draft.spec
        draft.spec.nonce = new_nonce()
        draft.spec.out = shareable(self._out) if self._out else None
        draft.spec.settings |= self._scope.options

    def subjects(self, run: Run) -> list[Prompt]:
        system = self.settings.get("system")
        whole = (in_dialect(prompt, run.api or "", system) for prompt in self.prompts.prompts)
        dialect, max_items = dialect_of(run), run.server.max_items
        return [item for prompt in whole for item in items_in(prompt, dialect, max_items)]

    def opening_batches(self, run: Run) -> int:
        return opening_batches([prompt for prompt in run.prompts if not prompt.own])

    def steps(self, planner: Planner) -> Steps[Ending]:
        return diagnosis_steps(planner, thorough=self._scope.is_thorough, only=self._scope.only)

    def ceiling(self, run: Run) -> Cost:
        """It owes nothing to the server, so that a dry run states the very same."""
        unknown = run.model_copy(update={"preflight": []})
        dialect, arm = dialect_of(run), self._arm(Setup())
        bodies = [
            dialect.request(prompt, request_group(unknown, arm, prompt).parameters)
            for prompt in self.subjects(run)
        ]
        longest = max(dialect.cap(body) or USUAL_REACH for body in bodies)
        return budget_for(
            dialect,
            bodies,
            self.given.get("max_tokens") or min(longest, USUAL_REACH),
            repeats=self.given.get("n", 0),
            k=max(values_of(self.given, "k"), default=HIGH_K),
            thorough=self._scope.is_thorough,
            only=self._scope.only,
        )

    def trial_arms(self, run: Run) -> list[Arm]:
        """With logprobs, unless they are turned off, and then streamed."""
        logprobs = self.given.get("logprobs", "logprobs" not in dialect_of(run).lacks)
        probing = Setup(cap=_MAX_TOKENS, logprobs=logprobs)
        return [self._arm(probing), self._arm(probing.but(stream=True, logprobs=False))]

    def _arm(self, setup: Setup) -> Arm:
        return arm_for(setup, "probe", self.given, (), can_bypass=False)


def new_nonce() -> str:
    return secrets.token_hex(8)


def default_prompts() -> PromptSet:
    """The shortest open prompts, since every request pays for its prefill."""
    by_length = sorted(builtin_set(DEFAULT).prompts, key=lambda prompt: len(prompt.text))
    return PromptSet(
        name=f"{DIAGNOSED_PROMPTS} of {DEFAULT}", prompts=by_length[:DIAGNOSED_PROMPTS], origin={}
    )


def _check(given: Settings) -> None:
    for_audits = [name for name, each in declared_in(Settings).items() if each.option.is_audit_only]
    check_single(given, for_audits, "A diagnosis")
