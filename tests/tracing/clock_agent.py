"""An agent on an official client, with the time in its prompt. It exits 5 if it escalates."""

import sys
from datetime import UTC, datetime

API, *STREAMS = sys.argv[1:]
SYSTEM = f"It is {datetime.now(UTC).isoformat()}."
history = [{"role": "user", "content": "Refund me."}]


def chat():
    import openai

    completions = openai.OpenAI(api_key="none").chat.completions
    asked = {"model": "m", "messages": [{"role": "system", "content": SYSTEM}, *history]}
    if STREAMS:
        with completions.stream(**asked) as stream:
            reply = stream.get_final_completion()
    else:
        reply = completions.create(**asked)
    return [call.function.name for call in reply.choices[0].message.tool_calls or ()]


def responses():
    import openai

    api = openai.OpenAI(api_key="none").responses
    asked = {"model": "m", "instructions": SYSTEM, "input": history}
    if STREAMS:
        with api.stream(**asked) as stream:
            reply = stream.get_final_response()
    else:
        reply = api.create(**asked)
    return [item.name for item in reply.output if item.type == "function_call"]


def messages():
    import anthropic

    api = anthropic.Anthropic(api_key="none").messages
    asked = {"model": "m", "system": SYSTEM, "messages": history, "max_tokens": 64}
    if STREAMS:
        with api.stream(**asked) as stream:
            reply = stream.get_final_message()
    else:
        reply = api.create(**asked)
    return [block.name for block in reply.content if block.type == "tool_use"]


called = []
while names := {"chat": chat, "responses": responses, "messages": messages}[API]():
    called += names
    history.append({"role": "user", "content": f"{names[0]} is done."})
sys.exit(5 if "escalate" in called else 0)
