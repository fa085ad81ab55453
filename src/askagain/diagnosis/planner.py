"""Turning "send these prompts under that setup" into a step of the run, within the budget.

A diagnosis is written as generators. Each yields a step, and when it is resumed, that step's
results are in the evidence. Nothing here does I/O, so a resumed run replays the same decisions.
"""

import copy
import random
from collections import Counter
from collections.abc import Container, Generator, Hashable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import TypeVar

from askagain import limits
from askagain.diagnosis.budget import Account
from askagain.diagnosis.evidence import Evidence, Result, is_answer
from askagain.diagnosis.forecast import Forecast
from askagain.diagnosis.speed import (
    Work,
    lengths_of,
    prompt_tokens,
    work_of_a_batch,
    work_of_rereading,
)
from askagain.diagnosis.state import LOAD_ARM, Cause, DiagnosisState
from askagain.dialects.dialect import CannotSendError, Dialect
from askagain.dialects.neutral import (
    SYSTEM_ROLES,
    less,
    objects_in,
    parts_of,
    with_system_message,
    without_system,
)
from askagain.dialects.request_parts import mark, text_locations
from askagain.engines.catalogue import Engine, engine_named
from askagain.engines.request_fields import only_provider
from askagain.options import Settings
from askagain.runner.batch_bodies import UNRELATED_PROMPT, Bodies, plain_words
from askagain.runner.cost import Cost
from askagain.runner.events import Estimated, Learned
from askagain.runner.long_text import long_text
from askagain.runner.requests import dialect_of, min_cap_of, request_groups
from askagain.runner.settings import single_overrides
from askagain.schema.base import Json, short_digest
from askagain.schema.batches import BackgroundKind, Batch, BatchRole, Probe, Setup
from askagain.schema.plan import Arm, Prompt, Role, Step
from askagain.schema.readings import Reread
from askagain.schema.run import Run

T = TypeVar("T")
Steps = Generator[Step, None, T]
"""A part of the search: it yields steps to send, and returns a T."""

# A report contrasts the first arm of each of these roles with the reference.
_CONTRASTED_ROLES: tuple[Role, ...] = (LOAD_ARM, "warm", "stream")
_TAG_LENGTH = 6
# What `Setup.without` may name beside parameters.
_PARTS_OF_A_PROMPT = ("tools", "system")
# The length of a usual answer is taken from so many first results. Before any, it is a guess.
_FIRST_RESULTS, _GUESSED_ANSWER_TOKENS = 24, 256


@dataclass(frozen=True)
class PlannedBatch:
    """One batch, before it has an arm."""

    side: BatchRole
    setup: Setup
    prompts: Sequence[Prompt]
    follow: Setup | None = None
    """Each prompt is then sent again in this way, which gives its reference."""


class Planner:
    """Makes the steps of one diagnosis, and keeps its state up to date as their results come in."""

    def __init__(
        self,
        evidence: Evidence,
        causes: Sequence[Cause],
        prompts: list[Prompt],
        settings: Settings,
        budget: Cost,
    ) -> None:
        """Begin with the user's `prompts`, in the form that the run's API takes."""
        self.evidence, self.run = evidence, evidence.run
        self.prompts, self.settings = prompts, settings
        self.state = DiagnosisState(evidence, causes, is_live=True)
        self.dialect = dialect_of(self.run)
        options = self.run.spec.settings if self.run.spec else {}
        self.account = Account(budget, evidence, self.dialect, max_seconds=options.get("max_time"))
        self.random = random.Random(self.run.shuffle_seed)
        self.activity = ""
        """What the progress bar says is going on."""
        self.forecast = Forecast(self.account)
        self.news: list[Estimated | Learned] = []
        """What the screen is to show as it becomes known, beside the checks and the tests."""
        self.skips_lead_ins = False
        """A cold request needs no copy of itself before it, since order is known not to matter."""
        self.opening_words: dict[str, int] = {}
        """The words that were put before each variant of a prompt, by its id."""
        self.checks_done: list[str] = []
        """The codes of the checks that have a result for the screen to show, in order."""
        self._arms: dict[Setup, Arm] = {}
        self._prompts_by_id = {prompt.id: prompt for prompt in prompts}
        self._shared_variants: dict[Hashable, Prompt] = {}
        self._repeats: Counter[tuple[str, str]] = Counter()
        self._turns: Counter[str] = Counter()
        self._uses: Counter[Setup] = Counter()
        self._next_step = Step(prompts=list(prompts))
        self._probes = 0

    def send(
        self, batches: Sequence[PlannedBatch], probe: Probe | None = None
    ) -> Steps[list[Result]]:
        """Send the batches as one step, and return their results. Raise OutOfBudgetError."""
        sendings: list[tuple[BatchRole, Arm, list[Prompt]]] = []
        for batch in batches:
            prompts = [self._as_sent(prompt, batch.setup) for prompt in batch.prompts]
            sendings.append((batch.side, self.arm(batch.setup), prompts))
            if batch.follow:
                sendings.append(("follow", self.arm(batch.follow), prompts))
        self._admit(sendings)
        self._next_step.probe = probe
        self._next_step.volleys = [
            Batch(
                arm=arm.name,
                side=side,
                requests=[self._numbered(arm, prompt) for prompt in prompts],
                is_led_in=not (self.skips_lead_ins and arm.cache == "bypass"),
            )
            for side, arm, prompts in sendings
        ]
        known = len(self.evidence.sent)
        yield from self._take_step()
        return self.evidence.sent[known:]

    def reread(
        self, results: Sequence[Result], stride: int, max_tokens: int, prefill_batch: int = 0
    ) -> Steps[None]:
        """Have the server read these answers again. Raise OutOfBudgetError."""
        results = [r for r in results if r.response.key not in self.evidence.readings]
        if not results:
            return
        lengths = [(prompt, min(answer, max_tokens)) for prompt, answer in map(lengths_of, results)]
        works = (self.work_of_rereading(*pair, stride, prefill_batch) for pair in lengths)
        self.account.admit_rereading(lengths, stride, prefill_batch, sum(works, Work()))
        how = {"stride": stride, "batch": prefill_batch, "most": max_tokens}
        self._next_step.rereads = [
            Reread(arm=arm, prompt_id=prompt_id, repeat=repeat, **how)
            for arm, prompt_id, repeat in (result.response.key for result in results)
        ]
        yield from self._take_step()

    def get_references(
        self, setups: Sequence[Setup], prompts: Sequence[Prompt], count: int
    ) -> Steps[None]:
        """Ask each prompt under each setup until it has `count` answers since the last resume."""
        batches = []
        for setup in setups:
            for prompt in {prompt.id: prompt for prompt in prompts}.values():
                sent = self._as_sent(prompt, setup)
                answers = self.evidence.answers_to(self.arm(setup).name, sent.id)
                lacking = count - sum(answer.part == self.part for answer in answers)
                batches += [PlannedBatch("anchor", setup, [prompt])] * max(lacking, 0)
        if batches:
            yield from self.send(batches)

    def arm(self, setup: Setup, role: Role | None = None, own: Sequence[Prompt] = ()) -> Arm:
        """Return the setup's arm, which is made on first use. `own` replace the user's prompts."""
        if setup not in self._arms:
            taken = {arm.name for arm in self._arms.values()}
            arm = arm_for(setup, role, self.settings, taken, can_bypass=self.state.can_bypass)
            if setup.cap and setup.cap != self.settings.get("max_tokens"):
                arm.overrides["max_tokens"] = max(setup.cap, min_cap_of(self.run))
            holder = self.run.model_copy(update={"prompts": list(own) or self.prompts})
            arm.requests, arm.prompts = request_groups(holder, arm), []
            if arm.name in _CONTRASTED_ROLES:
                idle = setup.but(k=1, company=(), stream=None, cache="bypass")
                reference = self._arms.get(idle) or self._arms.get(idle.but(cache="asis"))
                arm.reference = reference.name if reference else None
            self._arms[setup] = arm
            self._next_step.arms.append(arm.model_copy(deep=True))
            if arm.name in ("written", LOAD_ARM):
                self._next_step.headline_arm = arm.name
        return self._arms[setup]

    def prompt(self, prompt_id: str) -> Prompt:
        return self._prompts_by_id[prompt_id]

    @property
    def known_prompts(self) -> list[Prompt]:
        """List the user's prompts, and all that have been added to them."""
        return list(self._prompts_by_id.values())

    def prompt_from(self, earlier: Run, prompt_id: str) -> Prompt:
        """Return this run's form of an earlier diagnosis's prompt, adding it if need be."""
        theirs = next(prompt for prompt in earlier.prompts if prompt.id == prompt_id)
        same = (
            p
            for p in self._prompts_by_id.values()
            if p.id.rstrip("_") == prompt_id and p.body == theirs.body
        )
        return (next(same, None) or self.adopt(theirs)) if theirs.own else self.prompt(prompt_id)

    def list_with(self, prompt: Prompt) -> list[Prompt]:
        """Return the items of the request that a prompt is from, or else make a list of all."""
        size = min(limits.DIAGNOSED_ITEMS, self.run.server.max_items or limits.DIAGNOSED_ITEMS)
        return list(map(self.prompt, prompt.siblings)) or self.prompts[:size]

    def adopt(self, prompt: Prompt) -> Prompt:
        """Add a prompt of askagain's own to the run, under an id that no other has."""
        name = prompt.id
        while name in self._prompts_by_id:
            name += "_"
        self._prompts_by_id[name] = prompt = prompt.model_copy(update={"id": name})
        self._next_step.prompts.append(prompt)
        return prompt

    def next_probe_number(self) -> int:
        self._probes += 1
        return self._probes

    @property
    def part(self) -> int:
        """Return how often the run had been resumed when its latest request was sent."""
        return self.evidence.sent[-1].response.part if self.evidence.sent else 0

    @property
    def has_default_prompts(self) -> bool:
        return self.run.spec is not None and self.run.spec.prompts == {}

    def work_of(self, setup: Setup, prompts: Sequence[Prompt]) -> Work:
        """Estimate one batch of these prompts, by the lengths of the first answers."""
        first = [r for r in self.evidence.results[:_FIRST_RESULTS] if is_answer(r.response)]
        template = lengths_of(first[0])[0] - prompt_tokens(first[0].prompt) if first else 0
        prompt = fmean(map(prompt_tokens, prompts)) + template + fmean(setup.openings or [0])
        answer = setup.cap or _GUESSED_ANSWER_TOKENS
        if first and not (prompts[0].is_long_input or any(r.response.capped for r in first)):
            answer = max(lengths_of(result)[1] for result in first)
        has_lead_ins = not self.skips_lead_ins
        return work_of_a_batch(setup, len(prompts), prompt, answer, has_lead_ins=has_lead_ins)

    def work_of_rereading(self, prompt: int, answer: int, stride: int, batch: int) -> Work:
        """Estimate a rereading, which takes one request where the engine can score so many."""
        server = self.run.server
        engine = engine_named(server.engine) or Engine("unknown")
        is_scored_at_once = "prompt_logprobs" in engine.rereads_by and (
            prompt + answer <= engine.max_scored_tokens(server.version)
        )
        if not self._has_a_prompt_cache():
            batch = prompt + answer
        return work_of_rereading(prompt, answer, stride, batch, by_steps=not is_scored_at_once)

    def _has_a_prompt_cache(self) -> bool:
        """Tell whether to count on a cache. One that counts no hits is not, under `--max-time`."""
        repeats = (r.response for r in self.evidence.sent if r.arm.cache == "asis")
        counts = [r.cached_tokens for r in repeats if r.cached_tokens is not None]
        return any(counts) if counts else self.account.max_seconds is None

    def _take_step(self) -> Steps[None]:
        step, self._next_step = self._next_step, Step()
        yield step
        self.state = DiagnosisState(self.evidence, self.state.causes, is_live=True)

    def _as_sent(self, prompt: Prompt, setup: Setup) -> Prompt:
        """Return the variant of the prompt that a setup calls for: tagged, lengthened or cut."""
        parts = tuple(part for part in setup.without if part in _PARTS_OF_A_PROMPT)
        if not (setup.fresh or setup.kept or parts or setup.openings):
            return prompt
        key = prompt.id, setup.kept, parts, setup.openings
        if not setup.fresh and key in self._shared_variants:
            return self._shared_variants[key]
        number = len(self._prompts_by_id)
        nonce = self.run.spec and self.run.spec.nonce
        is_tagged = setup.fresh or setup.openings
        tag = f"x{short_digest([nonce, number])[:_TAG_LENGTH]}" if is_tagged else None
        words = setup.openings[self._uses[setup] % len(setup.openings)] if setup.openings else 0
        self._uses[setup] += 1
        name = f"{prompt.id}~{number}"
        variant = self.adopt(
            _variant_of(_without(prompt, parts), self.dialect, name, tag, words, setup.kept)
        )
        self.opening_words[variant.id] = words
        if not setup.fresh:
            self._shared_variants[key] = variant
        return variant

    def _numbered(self, arm: Arm, prompt: Prompt) -> tuple[str, int]:
        self._repeats[arm.name, prompt.id] += 1
        return prompt.id, self._repeats[arm.name, prompt.id] - 1

    def _admit(self, sendings: list[tuple[BatchRole, Arm, list[Prompt]]]) -> None:
        """Put every body that the step would send to the account, which may refuse them."""
        measured: list[Json] = []
        unmeasured: list[tuple[BackgroundKind | None, Json]] = []
        likely = Work()
        for _, arm, prompts in sendings:
            self._turns[arm.name] += 1
            if self.account.max_seconds and arm.setup:
                likely += self.work_of(arm.setup.but(openings=()), prompts)
            bodies = Bodies(self.dialect, arm, self.prompts, (), min_cap_of(self.run))
            measured += map(bodies.measured, prompts)
            for group in [prompts] if bodies.setup.k > 1 else [[prompt] for prompt in prompts]:
                unmeasured += [(None, body) for _, body in bodies.before(group)]
                unmeasured += bodies.beside(group, self._turns[arm.name] - 1)
        self.account.admit(measured, unmeasured, likely)


def arm_for(
    setup: Setup, role: Role | None, settings: Settings, taken: Container[str], *, can_bypass: bool
) -> Arm:
    """Make the arm for a setup. With no `role`, that follows from what the setup does."""
    role = "check" if setup.checks else role
    label = role or "+".join(_features_of(setup, can_bypass)) or "reference"
    named_roles: tuple[Role, ...] = ("reference", *_CONTRASTED_ROLES)
    role = role or next((known for known in named_roles if known == label), "probe")
    is_plain = role in ("reference", LOAD_ARM) and not (
        setup.fresh or setup.kept or setup.sampling or setup.provider
    )
    is_plain = is_plain and "lengthy" not in setup.company
    return Arm(
        name=_arm_name(label, setup, taken),
        role=role,
        setup=setup,
        n=1,
        k=setup.at_once,
        cache=setup.cache,
        filler=setup.k > 1,
        stream=settings.get("stream") if setup.stream is None else setup.stream,
        logprobs=settings.get("logprobs") if setup.logprobs is None else setup.logprobs,
        overrides=single_overrides(settings)
        | dict(setup.sampling)
        | dict.fromkeys(setup.without)
        | ({"provider": only_provider(setup.provider)} if setup.provider else {})
        | ({"max_tokens": setup.cap} if setup.cap else {}),
        vary_seed=setup.vary_seed,
        one_token=setup.cap == 1,
        series=f"cap={setup.cap}" if is_plain and setup.logprobs is not False else None,
    )


def _features_of(setup: Setup, can_bypass: bool) -> list[str]:
    """List what a setup does to a request, as the words of its arm's name."""
    is_busy, is_prefix = setup.at_once > 1, "opening" in setup.before
    is_after = "other" in setup.before or bool(setup.twin)
    holds = {
        "load": is_busy and setup.company in (("alike",), ("lengthy",)),
        "holding": is_busy and setup.company == ("holding",),
        "neighbours": is_busy and setup.company not in (("alike",), ("lengthy",), ("holding",)),
        "rows": bool(setup.rows),
        "in_turn": setup.in_turn,
        "warm": can_bypass and setup.cache == "asis" and not (is_prefix or is_after),
        "cold": not can_bypass and setup.fresh and "itself" not in setup.before and not is_prefix,
        "prefix": is_prefix,
        "long": bool(setup.openings) and not is_prefix,
        "previous": is_after,
        "stream": setup.stream is not None,
    }
    return [name for name, does in holds.items() if does]


def _arm_name(label: str, setup: Setup, taken: Container[str]) -> str:
    """Name an arm by its label alone if that is free, and else by what sets it apart too."""
    marks = {
        f"k={setup.k}": setup.k > 1,
        f"cap={setup.cap}": setup.cap,
        "no_logprobs": setup.logprobs is False,
        "no_sampling": setup.sampling and label == "reference",
        "fresh": setup.fresh,
        f"kept={setup.kept}": setup.kept,
    }
    full = ",".join([label, *(word for word, applies in marks.items() if applies)])
    name, number = label if label not in taken else full, 1
    while name in taken:
        number += 1
        name = f"{full},{number}"
    return name


def _variant_of(
    prompt: Prompt, dialect: Dialect, name: str, tag: str | None, opening: int, kept: int | None
) -> Prompt:
    """Copy a prompt with a tag, after `opening` words, or cut to `kept` characters."""
    body, neutral = copy.deepcopy(prompt.body), copy.deepcopy(prompt.neutral)
    for form in filter(None, [body, neutral]):
        if kept:
            _shorten(form, kept)
        if tag and not (opening and prompt.is_long_input):
            mark(form, tag)
    primer = None
    if opening and prompt.is_long_input:
        text = long_text(opening, prompt.expected)
        for form in filter(None, [body, neutral]):
            holder, key = next(text_locations(form))
            holder[key] = f"Case {tag}. {text}\n\n{holder[key]}"
    elif opening:
        system = f"Case {tag}. {plain_words(opening)}\n\n{_system_text(neutral or body)}".strip()
        question = dialect.plain_content(UNRELATED_PROMPT)
        question |= {"tools": body["tools"]} if "tools" in body else {}
        body, primer = _opened(body, dialect, system), _opened(question, dialect, system)
        if neutral:
            neutral["messages"] = with_system_message(neutral["messages"], system)
    made = {"id": name, "body": body, "neutral": neutral, "tag": tag, "primer": primer}
    return prompt.model_copy(update=made | {"own": True, "source": prompt.source or prompt.id})


def _without(prompt: Prompt, parts: Sequence[str]) -> Prompt:
    """Copy a prompt without its tools or its system message, if `parts` names those."""

    def stripped(body: Json) -> Json:
        if "system" in parts:
            body = less(body, "instructions")
            body |= {"messages": without_system(body["messages"])} if "messages" in body else {}
        return less(body, *parts)

    neutral = prompt.neutral and stripped(prompt.neutral)
    return prompt.model_copy(update={"body": stripped(prompt.body), "neutral": neutral})


def _shorten(body: Json, kept: int) -> None:
    """Cut the middle out of each text. The short ones stay whole for as long as they can."""
    places = sorted(text_locations(body), key=lambda place: len(place[0][place[1]]))
    for index, (holder, key) in enumerate(places):
        text, share = holder[key], max(kept // (len(places) - index), 2)
        if len(text) > share:
            holder[key] = text[: share // 2] + text[-(share // 2) :]
        kept -= len(holder[key])


def _system_text(neutral: Json) -> str:
    systems = (m for m in objects_in(neutral.get("messages")) if m.get("role") in SYSTEM_ROLES)
    parts = (part for message in systems for part in objects_in(parts_of(message.get("content"))))
    return "\n\n".join(str(part.get("text", "")) for part in parts)


def _opened(body: Json, dialect: Dialect, system: str) -> Json:
    try:
        return dialect.with_system(body, system)
    except CannotSendError:
        # A raw prompt has no system message, so the opening is simply its first words.
        for holder, key in list(text_locations(body))[:1]:
            holder[key] = f"{system}\n\n{holder[key]}"
        return body
