"""A mock of a server that works, for tests to break. It shares no code with the simulator.

Its tokens are words. Its model knows three capitals, repeats quoted or listed words, and otherwise
says what its prompt's hash decides.
"""

import json
import random
import re
import time
from dataclasses import dataclass, field

from tests.support.scripted import Reply, Scripted

TEMPLATE_TOKENS = 9
SECONDS = 0.05
_WORDS = "the a boat river stone light under over slowly bright cold runs holds near".split()
_CAPITALS = {"France": "Paris", "Japan": "Tokyo", "Italy": "Rome"}
_IDENTITIES = {
    None: {},
    "llama.cpp": {"/props": {"total_slots": 4, "build_info": "b1"}},
    "Ollama": {"/api/version": {"version": "0.24.0"}},
    "vLLM": {"/version": {"version": "0.36.0"}},
}


@dataclass
class Turn:
    """One request and its answer, which a fault may change before it is sent."""

    body: dict
    in_flight: int
    prompt: str
    words: list
    prompt_tokens: int | None
    logprob: float | None = -0.2
    reasoning: str = ""
    tool_calls: list = field(default_factory=list)
    cached_tokens: int | None = None
    ends_its_stream: bool = True

    @property
    def is_ours(self):
        """Whether it is one of the questions that askagain adds."""
        return bool(re.search("^Hi$|capital of|Repeat this|My list", self.prompt))


def known_answer(prompt):
    """The words of the right answer to one of askagain's questions, if the prompt is one."""
    if line := re.search(r'exactly: "([^"]*)"|My list is: ([^.]*)', prompt):
        return (line[1] or line[2]).split()
    if country := re.search(r"capital of (\w+)", prompt):
        return ["It", "is", f"{_CAPITALS[country[1]]}."]
    return None


def answer_to(prompt, body):
    if known := known_answer(prompt):
        return known
    draw = body.get("seed", random.random()) if body.get("temperature", 1) else 0
    return ["Well", *random.Random(f"{prompt}/{draw}").choices(_WORDS, k=19)]


def working_server(fault=lambda turn: None, *, engine=None, context=None, routes=None, posts=None):
    """`fault` changes a turn, or returns a reply. `posts` answers the engine's own routes."""
    ends = []

    def respond(body):
        if server.paths[-1] != "/v1/chat/completions":
            return (posts or {}).get(server.paths[-1], lambda _: Reply({}, 404))(body)
        now = time.monotonic()
        ends[:] = [*(end for end in ends if end > now), now + SECONDS * 0.9]
        prompt = " ".join(message["content"] for message in body["messages"])
        count = len(prompt.split()) + TEMPLATE_TOKENS
        turn = Turn(body, len(ends), prompt, answer_to(prompt, body), count)
        return fault(turn) or _reply(turn)

    entry = {"id": "m", "owned_by": "vllm" if engine == "vLLM" else "", "max_model_len": context}
    known = {"/v1/models": {"data": [entry]}} | _IDENTITIES[engine] | (routes or {})
    server = Scripted(respond, routes=known)
    return server


def _reply(turn):
    cap = turn.body.get("max_tokens") or 1000
    thoughts = turn.reasoning.split()[:cap]
    words = turn.words[: cap - len(thoughts)]
    is_cut = len(words) + len(thoughts) < len(turn.words) + len(turn.reasoning.split())
    message = {"content": " ".join(words), "reasoning": " ".join(thoughts)}
    if turn.tool_calls:
        message["tool_calls"] = [
            {
                "index": 0,
                "id": str(random.random()),
                "function": {"name": name, "arguments": arguments},
            }
            for name, arguments in turn.tool_calls
        ]
    choice = {"finish_reason": ("length" if is_cut else "stop") if turn.ends_its_stream else None}
    if turn.body.get("logprobs") and turn.logprob is not None:
        tokens = [f" {word}" if index else word for index, word in enumerate(words)]
        choice["logprobs"] = {"content": [_entry(token, turn.logprob) for token in tokens]}
    generated = len(words) + len(thoughts) + 5 * len(turn.tool_calls)
    usage = {"prompt_tokens": turn.prompt_tokens, "completion_tokens": generated}
    usage["prompt_tokens_details"] = {"cached_tokens": turn.cached_tokens}
    counts = {} if turn.prompt_tokens is None else {"usage": usage}
    if not turn.body.get("stream"):
        return Reply(
            (SECONDS, json.dumps({"choices": [choice | {"message": message}]} | counts).encode())
        )
    event = json.dumps({"choices": [choice | {"delta": message}]} | counts).encode()
    return Reply((SECONDS, b"data: %s\n\ndata: [DONE]\n\n" % event))


def _entry(token, logprob):
    top = [{"token": token, "logprob": logprob}, {"token": " else", "logprob": logprob - 2}]
    return top[0] | {"top_logprobs": top}
