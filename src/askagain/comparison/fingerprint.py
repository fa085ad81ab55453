"""The fingerprint experiment, which records a server's answers for a later comparison.

It sends each prompt alone and in a fixed order: cold (bypassing the prompt cache), warm, and then
cold again. The default prompts have short answers, so a few long answers, a long prompt and a tool
call are added, since some faults show only there. The text of the added prompts is model-written.

It ends by measuring the server's own rounding: a few prompts go under a light load and, unless two
paths have moved by then, a few answers are read again.
"""

from askagain import limits
from askagain.analysis.server_paths import paths_in
from askagain.dialects import dialect_named
from askagain.dialects.dialect import CannotSendError
from askagain.dialects.neutral import conversation, function_tool
from askagain.difference.floor import Floor
from askagain.difference.judge import samples
from askagain.engines.request_fields import CACHE_SWITCHES
from askagain.errors import InputError
from askagain.option_names import option
from askagain.options import CachePolicy, Settings
from askagain.outcomes.scoring import choose_scoring
from askagain.runner.cost import Cost
from askagain.runner.events import Outlook
from askagain.runner.experiment import Done, Experiment
from askagain.runner.floor_steps import (
    BUSY,
    WARM,
    busy_step,
    reread_step,
    shortest,
    with_a_step,
    with_rereading,
)
from askagain.runner.requests import dialect_of
from askagain.runner.routing import in_dialect
from askagain.runner.settings import check_single, single_overrides
from askagain.schema.batches import Batch, Setup
from askagain.schema.plan import FRESH_SALT, SEED_FIELDS, Arm, Prompt, PromptSet, Role, Step
from askagain.schema.run import Run

# The token cap of a long answer.
LONG_ANSWER = 96
_LONG_ANSWERS = 3
# The context, in tokens, that a server needs for the long prompt.
_LONG_PROMPT_CONTEXT = 800
_GOODS = "rope lamps flour nails paper candles boots".split()
_LEDGER = "\n".join(
    f"Crate {number} holds {_GOODS[number % 7]} and weighs {number * 37 % 90 + 10} kg."
    for number in range(1, 37)
)
LONG_PROMPT = Prompt(
    id="askagain/long-prompt",
    family="askagain/long-prompt",
    body={"messages": conversation(f"{_LEDGER}\nWhat does crate 3 hold?")},
)
TOOL_PROMPT = Prompt(
    id="askagain/tool-call",
    family="askagain/tool-call",
    body={
        "messages": conversation("Look up the weather in Lisbon."),
        "tools": [
            function_tool(
                name="get_weather",
                description="The current weather in a city.",
                parameters={
                    "type": "object",
                    "properties": {"city": {"type": "string"}},
                    "required": ["city"],
                },
            )
        ],
        "max_tokens": LONG_ANSWER,
    },
)

NOT_FOR_FINGERPRINTS = ("k", "mode", "control", "control_n", "filler", "cache")
COLD: Role = "main"

_REPEATS, _SAMPLED_REPEATS = 2, 10
_OWN_PROMPTS_CAP = 64


def with_long_answers(prompts: PromptSet) -> PromptSet:
    """Raise the token cap of a few prompts, evenly spaced over the set."""
    every = -(-len(prompts.prompts) // _LONG_ANSWERS)
    longer = [
        prompt.model_copy(update={"body": prompt.body | {"max_tokens": LONG_ANSWER}})
        if index % every == every - 1
        else prompt
        for index, prompt in enumerate(prompts.prompts)
    ]
    return prompts.model_copy(update={"prompts": longer})


def coverage_prompts(run: Run) -> list[Prompt]:
    """Return the long prompt and the tool prompt, unless the server is known not to take them."""
    has_room = (run.server.context or _LONG_PROMPT_CONTEXT) >= _LONG_PROMPT_CONTEXT
    prompts = [LONG_PROMPT] if has_room else []
    try:
        dialect_named(run.api or "").encode(TOOL_PROMPT.body)
    except CannotSendError:
        return prompts
    return prompts if "tools" in run.server.refuses else [*prompts, TOOL_PROMPT]


class Fingerprint(Experiment):
    """The experiment that sends one prompt in each step, so that several servers can take turns."""

    kind = "fingerprint"
    needs = frozenset({"cache_switch"})

    def __init__(self, prompts: PromptSet, given: Settings) -> None:
        check_single(given, NOT_FOR_FINGERPRINTS, "A fingerprint")
        if len(prompts.prompts) > limits.FINGERPRINTED_PROMPTS:
            raise InputError(
                f"A fingerprint takes at most {limits.FINGERPRINTED_PROMPTS:,} prompts. Sample"
                f" them with {option('limit')}."
            )
        super().__init__(prompts, given)
        self.scoring = choose_scoring(given.get("outcome"), given.get("grader"), prompts.outcome)
        if prompts.is_default:
            self.needs |= {"tools"}
        sent = [prompt.body | single_overrides(given) for prompt in prompts.prompts]
        is_unseeded = any(
            samples(body) and all(body.get(field) is None for field in SEED_FIELDS) for body in sent
        )
        self._is_unseeded = is_unseeded
        self._left = 1

    def next(self, run: Run) -> Step | Done:
        """Plan the next prompt's cold request, followed in the first sweep by a warm one."""
        ids = [prompt.id for prompt in self._prompts_for(run)]
        sweep, index = divmod(len(run.steps), len(ids))
        repeats = self.given.get("n", self._usual_repeats(run))
        self._left = (repeats + 1) * len(ids) - len(run.responses)
        if sweep >= repeats:
            return self._floor_step(run) or Done("planned")
        batches = [batch(COLD, ids[index], sweep)]
        batches += [] if sweep else [batch(WARM, ids[index], 0)]
        arms = [self.arm(COLD, "bypass", repeats), self.arm(WARM, "asis", 1)]
        if CACHE_SWITCHES.get(run.server.cache_switch or "") == FRESH_SALT:
            # A salted request leaves nothing in the cache that an unsalted one could use.
            arms[1].setup = Setup(before=("itself",))
        return Step(volleys=batches) if run.steps else self.first_step(run, arms, batches)

    def _usual_repeats(self, run: Run) -> int:
        return _SAMPLED_REPEATS if self._is_unseeded or run.must_sample else _REPEATS

    def _floor_step(self, run: Run) -> Step | None:
        """Plan the next way to show the server's rounding, once the sweeps are over."""
        cold = run.arm(COLD)
        answers = [r for r in run.responses if r.arm == COLD and (r.tokens or r.vectors)]
        answered = {answer.prompt_id for answer in answers}
        prompts = shortest([prompt for prompt in run.prompts if prompt.id in answered])
        if run.steps[-1].rereads:
            return None
        if step := busy_step(run, cold, prompts, {}):
            self._left = len(prompts) + 1 - sum(r.arm == BUSY for r in run.responses)
            return step
        if Floor.of(paths_in(run, cold)).own_limits.is_firm:
            return None
        return reread_step(run, answers)

    def is_an_extra(self, run: Run) -> bool:
        step = run.steps[-1]
        return bool(step.rereads) or step.volleys[0].arm == BUSY

    def ceiling(self, run: Run) -> Cost:
        """Return the cost of the sweeps, and of measuring the server's rounding after them."""
        cost, cold = super().ceiling(run), run.arm(COLD)
        may_give_logprobs = cold.logprobs and (run.server.logprobs or not run.server.trial_requests)
        if run.arms[2:] or not (may_give_logprobs or dialect_of(run).gives != "text"):
            return cost
        cost = with_a_step(cost, run, busy_step(run, cold, shortest(run.prompts), {}))
        return with_rereading(cost, run, run.prompts) if dialect_of(run).gives == "text" else cost

    def outlook(self) -> Outlook:
        """Estimate how many requests remain."""
        return Outlook("", max(self._left - 1, 1))

    def first_step(self, run: Run, arms: list[Arm], batches: list[Batch]) -> Step:
        """Build the first step, which also declares the prompts and the arms."""
        system, api = self.settings.get("system"), run.api or ""
        prompts = [in_dialect(prompt, api, system) for prompt in self._prompts_for(run)]
        for arm in arms:
            arm.prompts = [prompt.id for prompt in prompts]
        return Step(prompts=prompts, arms=arms, volleys=batches, headline_arm=COLD)

    def _prompts_for(self, run: Run) -> list[Prompt]:
        return self.prompts.prompts + (coverage_prompts(run) if self.prompts.is_default else [])

    def arm(self, name: Role, cache: CachePolicy, n: int) -> Arm:
        """Build an arm that sends one request at a time under this cache policy.

        It does not stream by default, since some servers then leave logprobs out.
        """
        logprobs = self.given.get("logprobs", True)
        return Arm(
            name=name,
            role=name,
            n=n,
            k=1,
            mode="sweep",
            cache=cache,
            stream=self.given.get("stream", False),
            logprobs=logprobs,
            overrides={"top_logprobs": limits.TOP_LOGPROBS} | single_overrides(self.given),
            setup=Setup(cache=cache, before=()),
        )


def batch(arm: str, prompt_id: str, repeat: int) -> Batch:
    """Build a batch that holds a single request."""
    return Batch(arm=arm, side="anchor", requests=[(prompt_id, repeat)])


def with_short_answers(prompts: PromptSet, given: Settings, builtin_cap: int) -> PromptSet:
    """Lower the token cap of the prompts, unless an outcome or a tool call needs whole answers.

    A few tokens are enough to tell servers apart.
    """
    outcome = given.get("grader") or given.get("outcome", prompts.outcome)
    if outcome not in (None, "none") or any("tools" in prompt.body for prompt in prompts.prompts):
        return prompts
    if not prompts.builtin:
        return prompts.model_copy(update={"max_tokens": _OWN_PROMPTS_CAP})
    return with_long_answers(prompts).model_copy(update={"max_tokens": builtin_cap})
