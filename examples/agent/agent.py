"""A small refund agent on the official client. It knows nothing of askagain.

askagain trace --base-url localhost:8080 --n 10 -- python examples/agent/agent.py
"""

import json
from datetime import UTC, datetime

from openai import OpenAI

client = OpenAI(api_key="none")

RESULTS = {"find_order": {"item": "kettle", "paid": 35}, "refund": {"refunded": 35}}
ORDER = {"order": {"type": "integer", "enum": [1042]}}
ARGUMENTS = {"type": "object", "properties": ORDER, "required": ["order"]}

history = []


def act(request, names, temperature=0):
    """The model calls one of these tools. Returns its name."""
    history.append({"role": "user", "content": f"{request} Call a function."})
    reply = client.chat.completions.create(
        model="smol",
        messages=history,
        tools=[
            {"type": "function", "function": {"name": n, "parameters": ARGUMENTS}} for n in names
        ],
        tool_choice="required",
        parallel_tool_calls=False,
        temperature=temperature,
        max_tokens=64,
    )
    message = reply.choices[0].message
    history.append(message.model_dump(exclude_none=True))
    (call,) = message.tool_calls
    result = json.dumps(RESULTS[call.function.name])
    history.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return call.function.name


act(f"It is {datetime.now(UTC).isoformat()}. Order 1042 leaks.", ["find_order"])
decision = act("Should we refund it?", ["find_order", "refund"], temperature=0.5)
assert decision == "refund", "A faulty item must be refunded."
