"""A fingerprint: each prompt alone and in a fixed order, cold, warm, and then cold again."""

from askagain import limits
from askagain.dialects import dialect_named
from askagain.dialects.dialect import CannotSendError
from askagain.dialects.neutral import conversation, function_tool
from askagain.difference.judge import samples
from askagain.errors import InputError
from askagain.option_names import option
from askagain.options import CachePolicy, Settings
from askagain.outcomes.scoring import choose_scoring
from askagain.runner.events import Outlook
from askagain.runner.experiment import Done, Experiment
from askagain.runner.routing import in_dialect
from askagain.runner.settings import check_single, single_overrides
from askagain.schema.batches import Batch, Setup
from askagain.schema.plan import SEED_FIELDS, Arm, Prompt, PromptSet, Role, Step
from askagain.schema.run import Run

# What a fingerprint asks beside its short answers, since some faults show only there.
#
# The text is model-written.

LONG_ANSWER = 96
_LONG_ANSWERS = 3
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


def with_long_answers(prompts: PromptSet) -> PromptSet:
    """A few, spread over the set."""
    every = -(-len(prompts.prompts) // _LONG_ANSWERS)
    longer = [
        each.model_copy(update={"body": each.body | {"max_tokens": LONG_ANSWER}})
        if index % every == every - 1
        else each
        for index, each in enumerate(prompts.prompts)
    ]
    return prompts.model_copy(update={"prompts": longer})


def reaching_prompts(run: Run) -> list[Prompt]:
    """Those that this server can take, as far as is known."""
    has_room = (run.server.context or _LONG_PROMPT_CONTEXT) >= _LONG_PROMPT_CONTEXT
    prompts = [LONG_PROMPT] if has_room else []
    try:
        dialect_named(run.api or "").encode(TOOL_PROMPT.body)
    except CannotSendError:
        return prompts
    return prompts if "tools" in run.server.refuses else [*prompts, TOOL_PROMPT]


NOT_FOR_FINGERPRINTS = ("k", "mode", "control", "control_n", "filler", "cache")
COLD: Role = "main"
WARM: Role = "warm"

_REPEATS, _SAMPLED_REPEATS = 2, 10
_OWN_PROMPTS_CAP = 64


class Fingerprint(Experiment):
    """A step is one prompt, so that several servers can take turns."""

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
        is_free = any(samples(b) and all(b.get(s) is None for s in SEED_FIELDS) for b in sent)
        self._repeats = given.get("n", _SAMPLED_REPEATS if is_free else _REPEATS)
        self._left = 1

    def next(self, run: Run) -> Step | Done:
        ids = [prompt.id for prompt in self._prompts_for(run)]
        sweep, index = divmod(len(run.steps), len(ids))
        self._left = (self._repeats + 1) * len(ids) - len(run.responses)
        if sweep == self._repeats:
            return Done("planned")
        volleys = [batch(COLD, ids[index], sweep)]
        volleys += [] if sweep else [batch(WARM, ids[index], 0)]
        arms = [self.arm(COLD, "bypass", self._repeats), self.arm(WARM, "asis", 1)]
        return Step(volleys=volleys) if run.steps else self.first_step(run, arms, volleys)

    def outlook(self) -> Outlook:
        return Outlook("", max(self._left - 1, 1))

    def first_step(self, run: Run, arms: list[Arm], volleys: list[Batch]) -> Step:
        system, api = self.settings.get("system"), run.api or ""
        prompts = [in_dialect(prompt, api, system) for prompt in self._prompts_for(run)]
        for arm in arms:
            arm.prompts = [prompt.id for prompt in prompts]
        return Step(prompts=prompts, arms=arms, volleys=volleys, headline_arm=COLD)

    def _prompts_for(self, run: Run) -> list[Prompt]:
        return self.prompts.prompts + (reaching_prompts(run) if self.prompts.is_default else [])

    def arm(self, name: Role, cache: CachePolicy, n: int) -> Arm:
        """Not streamed, since some servers then leave logprobs out."""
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
            overrides={"top_logprobs": limits.ALTERNATIVES} | single_overrides(self.given),
            setup=Setup(cache=cache, before=()),
        )


def batch(arm: str, prompt_id: str, repeat: int) -> Batch:
    return Batch(arm=arm, side="anchor", requests=[(prompt_id, repeat)])


def with_short_answers(prompts: PromptSet, given: Settings, builtin_cap: int) -> PromptSet:
    """A few tokens tell servers apart, but an outcome or a tool call needs the whole answer."""
    outcome = given.get("grader") or given.get("outcome", prompts.outcome)
    if outcome not in (None, "none") or any("tools" in p.body for p in prompts.prompts):
        return prompts
    if not prompts.builtin:
        return prompts.model_copy(update={"max_tokens": _OWN_PROMPTS_CAP})
    return with_long_answers(prompts).model_copy(update={"max_tokens": builtin_cap})
