"""Small programs to trace, and a server that plays a refund desk."""

import itertools
import sys
import textwrap
from pathlib import Path

from tests.support.scripted import completion

PRELUDE = """
import json, os, sys, time, urllib.request
URL = os.environ.get("OPENAI_BASE_URL")

def post(body, path="/chat/completions", headers={}):
    request = urllib.request.Request(URL + path, json.dumps(body).encode(), headers)
    return urllib.request.urlopen(request)

def ask(*messages, **more):
    turns = [{"role": "user", "content": m} if isinstance(m, str) else m for m in messages]
    return json.load(post({"model": "m", "messages": turns} | more))["choices"][0]["message"]

def turn():
    with open("turns", "a") as file:
        file.write("x")
        return file.tell() - 1
"""

AGENT = """
tools = [{"function": {"name": name}} for name in ("find_customer", "get_policy", "refund")]
history = ["Refund me."]
while calls := (reply := ask(*history, tools=tools)).get("tool_calls"):
    history += [reply, {"role": "tool", "tool_call_id": calls[0]["id"], "content": "ok"}]
"""


def program(code):
    Path("agent.py").write_text(PRELUDE + textwrap.dedent(code))
    return [sys.executable, "-S", "agent.py"]


def desk(detours=()):
    """In the numbered runs, the model looks the policy up before it refunds."""
    runs, ids = itertools.count(), itertools.count()

    def reply(body):
        called = [
            m["tool_calls"][0]["function"]["name"] for m in body["messages"] if "tool_calls" in m
        ]
        if called[-1:] == ["refund"]:
            return completion("Refunded.")
        name = "refund" if called else "find_customer"
        if called == ["find_customer"] and next(runs) in detours:
            name = "get_policy"
        call = {"id": f"call_{next(ids)}", "function": {"name": name, "arguments": "{}"}}
        message = {"role": "assistant", "tool_calls": [call]}
        return {"choices": [{"message": message, "finish_reason": "tool_calls"}]}

    return reply
