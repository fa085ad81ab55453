"""What a fingerprint asks beside its short answers, since some faults show only there.

The text is model-written.
"""

from askagain.dialects import dialect_named
from askagain.dialects.dialect import CannotSendError
from askagain.dialects.neutral import conversation, function_tool
from askagain.schema.plan import Prompt, PromptSet
from askagain.schema.run import Run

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
