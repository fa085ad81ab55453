"""A refund agent, and a server whose faults are named by words, every third time."""

import json
import uuid
from collections import Counter

from tests.support.scripted import completion
from tests.tracing.programs import program

AGENT = """
import uuid
words = sys.argv[1:]
ticket = str(uuid.uuid4()) if "ticket" in words else "T"
system = f"Now: {time.time()}" if "clock" in words else "Help."
history = [{"role": "system", "content": system}, f"Refund {ticket}"]
tools = [{"function": {"name": name}} for name in ("find_order", "refund", "escalate")]
while calls := (reply := ask(*history, tools=tools)).get("tool_calls"):
    assert "ticket" not in words or ticket in calls[0]["function"]["arguments"]
    result = calls[0]["function"]["name"] + " ok"
    history += [reply, {"role": "tool", "tool_call_id": calls[0]["id"], "content": result}]
if "guard" in words:
    ask("Is this safe? " + reply["content"])
print(reply["content"])
assert "assert" not in words or reply["content"] == "Refunded."
"""


def agent(words=""):
    return [*program(AGENT), *words.split()]


def desk(words=""):
    seen = Counter()

    def every(nth, word):
        seen[word] += 1
        return word in words.split() and seen[word] % nth == 0

    def respond(body):
        results = [turn["content"] for turn in body["messages"] if turn["role"] == "tool"]
        if "tools" not in body:
            return completion("safe")
        if results[1:]:
            refunded = "Refused." if every(3, "final") else "Refunded."
            return completion("Escalated." if "escalate" in results[-1] else refunded)
        name, arguments, text = "find_order", {}, "Let me look." if not results else ""
        if not results and every(2, "word"):
            text = "I will check."
        if results:
            name, arguments = "refund", {"usd": 3500 if every(3, "args") else 35}
            name, arguments = ("escalate", {}) if every(3, "split") else (name, arguments)
        if len(ticket := body["messages"][1]["content"].split()[-1]) > 1:
            arguments["ticket"] = ticket
        call = {"name": name, "arguments": json.dumps(arguments)}
        calls = [{"id": f"call_{uuid.uuid4().hex}", "function": call}]
        message = {"role": "assistant", "content": text, "tool_calls": calls}
        return {"choices": [{"message": message, "finish_reason": "tool_calls"}]}

    return respond
