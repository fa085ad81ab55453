"""An agent of three steps, on an official client: sdk_agent.py API stream|plain RESULT."""

import sys
import time

api, streams, result = sys.argv[1], sys.argv[2] == "stream", sys.argv[3]
if result == "clock":
    result = f"It is now {time.time_ns()}."

SCHEMA = {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}
COMMON = {"model": "simulated-model", "temperature": 0}
history = [{"role": "user", "content": "Refund my order."}]


def chat(tool):
    tools = {"tools": [{"type": "function", "function": {"name": tool, "parameters": SCHEMA}}]}
    how = COMMON | {"messages": history} | (tools if tool else {})
    if streams:
        with client.chat.completions.stream(**how) as stream:
            message = stream.get_final_completion().choices[0].message
    else:
        message = client.chat.completions.create(**how).choices[0].message
    history.append(message.model_dump(exclude_none=True))
    for call in message.tool_calls or ():
        history.append({"role": "tool", "tool_call_id": call.id, "content": result})


def responses(tool):
    tools = {"tools": [{"type": "function", "name": tool, "parameters": SCHEMA}]}
    how = COMMON | {"input": history} | (tools if tool else {})
    if streams:
        with client.responses.stream(**how) as stream:
            reply = stream.get_final_response()
    else:
        reply = client.responses.create(**how)
    for item in reply.output:
        history.append(item.model_dump(exclude_none=True))
        if item.type == "function_call":
            history.append(
                {"type": "function_call_output", "call_id": item.call_id, "output": result}
            )


def messages(tool):
    tools = {"tools": [{"name": tool, "input_schema": SCHEMA}]}
    how = {"model": COMMON["model"], "extra_body": COMMON, "messages": history, "max_tokens": 99}
    how |= tools if tool else {}
    if streams:
        with client.messages.stream(**how) as stream:
            reply = stream.get_final_message()
    else:
        reply = client.messages.create(**how)
    blocks = [block.model_dump(exclude_none=True) for block in reply.content]
    history.append({"role": "assistant", "content": blocks})
    for block in (each for each in blocks if each["type"] == "tool_use"):
        answer = {"type": "tool_result", "tool_use_id": block["id"], "content": result}
        history.append({"role": "user", "content": [answer]})


if api == "messages":
    import anthropic

    client = anthropic.Anthropic()
else:
    import openai

    client = openai.OpenAI()

for offered in ("find_customer", "refund", None):
    {"chat": chat, "responses": responses, "messages": messages}[api](offered)
