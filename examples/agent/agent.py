"""A small refund agent on the official client. It knows nothing of askagain.

askagain trace --base-url localhost:8080 --n 10 --k 4 -- python examples/agent/agent.py
"""

import json

from openai import OpenAI

client = OpenAI(api_key="none")

ORDER = {"order": 1042, "item": "kettle", "paid": 35, "days_since_delivery": 12}
RESULTS = {
    "find_order": ORDER,
    "get_policy": {"refund_within_days": 30},
    "refund": {"refunded": 35},
}
ARGUMENTS = {"type": "object", "properties": {"order": {"type": "integer"}}, "required": ["order"]}

history = []


def ask(**how):
    reply = client.chat.completions.create(
        model="smol", messages=history, temperature=0, max_tokens=64, **how
    )
    return reply.choices[0].message


unused = list(RESULTS)
for request in ("Order 1042 leaks. Call a function.", "Refund order 1042."):
    history.append({"role": "user", "content": request})
    tools = [{"type": "function", "function": {"name": n, "parameters": ARGUMENTS}} for n in unused]
    message = ask(tools=tools, tool_choice="required", parallel_tool_calls=False)
    history.append(message.model_dump(exclude_none=True))
    for call in message.tool_calls or ():
        result = json.dumps(RESULTS[call.function.name])
        history.append({"role": "tool", "tool_call_id": call.id, "content": result})
        unused.remove(call.function.name)

history.append({"role": "user", "content": "Now write the customer a friendly letter."})
print(ask().content)
