"""A diagnosis as an experiment that the runner can drive: its inputs, its budget and its steps.

The runner asks for one step at a time. The steps come from the generator in `algorithm.py`, which
does no I/O, so a resumed run replays it from the start over the steps that are already stored.
"""

import secrets
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from askagain import limits
from askagain.diagnosis import effort
from askagain.diagnosis.algorithm import diagnose
from askagain.diagnosis.budget import budget_for
from askagain.diagnosis.checks.examination import CHECKS, check_named
from askagain.diagnosis.detectors.first import first_result
from askagain.diagnosis.evidence import Evidence, Result
from askagain.diagnosis.factor import factors_named
from askagain.diagnosis.factors.sampling import MUST_SAMPLE, SAMPLING
from askagain.diagnosis.planner import Planner, Steps, arm_for
from askagain.diagnosis.reference import opening_batches
from askagain.diagnosis.registry import all_causes, cause_named, in_report_order
from askagain.diagnosis.state import DiagnosisState
from askagain.dialects.dialect import Dialect
from askagain.errors import InputError
from askagain.files.paths import shareable
from askagain.option_names import option, option_with_value
from askagain.options import DIAGNOSED_PROMPTS, Settings, declared_in
from askagain.prompts.builtin import DEFAULT, builtin_set
from askagain.runner.cost import Cost
from askagain.runner.events import Checked, Confirmed, Learned, News, Outlook
from askagain.runner.experiment import Done, Experiment
from askagain.runner.requests import dialect_of, request_group
from askagain.runner.routing import in_dialect
from askagain.runner.settings import check_single, values_of
from askagain.schema.base import Json, canonical
from askagain.schema.batches import Setup
from askagain.schema.formatting import listed
from askagain.schema.plan import Arm, Prompt, PromptSet, Step
from askagain.schema.run import Ending, Run


class Scope:
    """How far a diagnosis goes, as `--thorough`, `--only` and `--max-time` set it."""

    def __init__(
        self, thorough: bool = False, only: Sequence[str] = (), max_time: float | None = None
    ) -> None:
        words = only.split(",") if isinstance(only, str) else only
        named = list(dict.fromkeys(code for word in words if (code := word.strip())))
        codes = [*(cause.code for cause in in_report_order()), *(check.code for check in CHECKS)]
        if unknown := [code for code in named if code not in codes]:
            raise InputError(
                f"{option('only')} has no {unknown[0][:40]!r}. Choose from: {', '.join(codes)}."
            )
        if max_time is not None and not 0 < max_time < 1e9:
            raise InputError(f"{option('max_time')} is a number of seconds above 0.")
        needed = (other.code for code in named for other in cause_named(code).shows_only_with)
        self.is_thorough, self.only = thorough, list(dict.fromkeys([*named, *needed]))
        given = {"thorough": thorough, "only": ",".join(self.only), "max_time": max_time}
        self.options: Json = {name: value for name, value in given.items() if value}
        """The options that were given, as a run stores them."""


@dataclass
class _Replay:
    """A generator of steps, kept between two steps of one run only to save replaying it."""

    planner: Planner
    steps: Steps[Ending]
    upcoming: Step | Done
    news: list[News] = field(default_factory=list)
    _told: Counter[str] = field(default_factory=Counter)

    def gather_news(self) -> None:
        """Add what the last step has made known: checks, tests that were won, and the rest."""
        planner, told = self.planner, self._told
        state = planner.state
        if not told["symptom"] and (moved := _first_difference(state)):
            what = "answers" if moved.in_text else "logprobs"
            self.news.append(Learned("Answers", f"Identical requests got different {what}."))
            told["symptom"] = 1
        if not told["must sample"] and state.stopped_by is SAMPLING:
            self.news.append(Learned(SAMPLING.title, f"{MUST_SAMPLE} Only the checks follow."))
            told["must sample"] = 1
        for check in filter(None, map(check_named, planner.checks_done[told["checks"] :])):
            self.news.append(Checked(check.conclude(state)))
        for test in state.confirmed:
            for factor in factors_named(state, [test.probe.factor]):
                if not told[factor.code]:
                    self.news.append(Confirmed(factor.first_finding(state, test)))
                told[factor.code] = 1
        self.news += planner.news[told["news"] :]
        told["checks"], told["news"] = len(planner.checks_done), len(planner.news)


class Diagnosis(Experiment):
    """The experiment behind `askagain diagnose`."""

    kind = "diagnosis"
    needs = frozenset({"cache_switch", "sampling", "providers"})
    as_written = True

    def __init__(
        self, prompts: PromptSet, given: Settings, scope: Scope, out: str | Path | None
    ) -> None:
        declared = declared_in(Settings).items()
        check_single(
            given, [name for name, one in declared if one.option.is_audit_only], "A diagnosis"
        )
        if suspects := prompts.suspects[:DIAGNOSED_PROMPTS]:
            note = (
                f"Taking the requests at which that run varied: {listed([p.id for p in suspects])}."
            )
            notes = [] if "limit" in (prompts.origin or {}) else prompts.notes
            prompts = prompts.model_copy(update={"prompts": suspects, "notes": [*notes, note]})
        super().__init__(prompts, given)
        self.default_max_tokens = effort.DEFAULT_CAP
        self._scope, self._out = scope, out
        self._replay: _Replay | None = None

    def annotate(self, draft: Run) -> None:
        assert draft.spec
        draft.spec.nonce = new_nonce()
        draft.spec.out = shareable(self._out) if self._out else None
        draft.spec.settings |= self._scope.options

    def subjects(self, run: Run) -> list[Prompt]:
        """List the user's prompts as the run's API takes them, with each item of a list apart."""
        system, dialect = self.settings.get("system"), dialect_of(run)
        whole = (in_dialect(prompt, run.api or "", system) for prompt in self.prompts.prompts)
        return [
            item for prompt in whole for item in _items_in(prompt, dialect, run.server.max_items)
        ]

    def opening_batches(self, run: Run) -> int:
        return opening_batches([prompt for prompt in run.prompts if not prompt.own])

    def steps(self, planner: Planner) -> Steps[Ending]:
        return diagnose(planner, thorough=self._scope.is_thorough, only=self._scope.only)

    def ceiling(self, run: Run) -> Cost:
        """Return the budget. A dry run, which does not know the engine, states no less."""
        unknown = run.model_copy(update={"preflight": []})
        dialect, arm = dialect_of(run), self._arm(Setup())
        bodies = [
            dialect.request(prompt, request_group(unknown, arm, prompt).parameters)
            for prompt in self.subjects(run)
        ]
        longest = max(dialect.cap(body) or effort.MAX_REFERENCE_TOKENS for body in bodies)
        return budget_for(
            run,
            dialect,
            bodies,
            self.given.get("max_tokens") or min(longest, effort.MAX_REFERENCE_TOKENS),
            repeats=self.given.get("n", 0),
            k=max(values_of(self.given, "k"), default=effort.HIGH_K),
        )

    def trial_arms(self, run: Run) -> list[Arm]:
        """List what preflight tries: a request with logprobs, unless they are off, and a stream."""
        logprobs = self.given.get("logprobs", "logprobs" not in dialect_of(run).lacks)
        plain = Setup(cap=effort.DEFAULT_CAP, logprobs=logprobs)
        return [self._arm(plain), self._arm(plain.but(stream=True, logprobs=False))]

    def next(self, run: Run) -> Step | Done:
        replay = self._replay
        if replay is None or replay.planner.run is not run:
            planner = Planner(
                Evidence(run), all_causes(), self.subjects(run), self.given, self.ceiling(run)
            )
            steps = self.steps(planner)
            replay = self._replay = _Replay(planner, steps, _next_of(steps))
        for taken in run.steps[replay.planner.evidence.steps :]:
            step = replay.upcoming
            if isinstance(step, Done) or (step.volleys, step.rereads) != (
                taken.volleys,
                taken.rereads,
            ):
                raise InputError(
                    "This diagnosis was begun by an askagain that searches in another order, so it"
                    f" cannot go on. Report what there is, or start afresh with"
                    f" {option_with_value('force', True)}."
                )
            replay.planner.evidence.add(taken)
            replay.upcoming = _next_of(replay.steps)
            replay.gather_news()
        return replay.upcoming

    def outlook(self) -> Outlook:
        if self._replay is None:
            return super().outlook()
        planner = self._replay.planner
        return Outlook(
            planner.activity,
            planner.forecast.requests_left,
            is_even=False,
            seconds_left=planner.forecast.seconds_left,
            news=tuple(self._replay.news),
        )

    def _arm(self, setup: Setup) -> Arm:
        return arm_for(setup, "probe", self.given, (), can_bypass=False)


def _first_difference(state: DiagnosisState) -> Result | None:
    """Return a response that differs from its reference, and in its text if there is one."""
    results = filter(None, [first_result(state.evidence), *state.compared])
    moved = (result for result in results if result.divergence)
    return max(moved, key=lambda result: result.in_text, default=None)


def new_nonce() -> str:
    """Make the seed of a diagnosis's fresh tags, so that no earlier run has cached its prompts."""
    return secrets.token_hex(8)


def default_prompts() -> PromptSet:
    """Return the shortest built-in open prompts, since every request pays for its prefill."""
    by_length = sorted(builtin_set(DEFAULT).prompts, key=lambda prompt: len(prompt.text))
    return PromptSet(
        name=f"{DIAGNOSED_PROMPTS} of {DEFAULT}", prompts=by_length[:DIAGNOSED_PROMPTS], origin={}
    )


def _next_of(steps: Steps[Ending]) -> Step | Done:
    try:
        return next(steps)
    except StopIteration as end:
        return Done(end.value)


def _items_in(prompt: Prompt, dialect: Dialect, max_items: int | None) -> Iterator[Prompt]:
    """Yield a prompt for each distinct item, or the prompt itself if it asks for one answer.

    A list that is longer than the server's `max_items` is taken as several lists.
    """
    bodies = dialect.items_of(prompt.body)
    if len(bodies) == 1:
        yield prompt
        return
    if len(bodies) > limits.DIAGNOSED_ITEMS:
        raise InputError(
            f"Prompt {prompt.id} has {len(bodies):,} items, and a diagnosis sends each alone too."
            f" Shorten it to {limits.DIAGNOSED_ITEMS}."
        )
    distinct = {canonical(body): body for body in bodies}
    names = {key: f"{prompt.id}/{number}" for number, key in enumerate(distinct, 1)}
    is_listed = dialect.item_count(prompt.body | {"n": 1}) > 1
    in_order, size = [names[canonical(body)] for body in bodies], max_items or len(bodies)
    for key, body in distinct.items():
        start = in_order.index(names[key]) // size * size
        own = {
            "id": names[key],
            "body": body,
            "neutral": dialect.neutral(body),
            "siblings": in_order[start : start + size],
            "rows": "list" if is_listed else "choices",
        }
        yield prompt.model_copy(update=own)
