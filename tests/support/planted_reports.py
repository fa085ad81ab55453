"""Ten public reports of wrong output, each planted in a proxy before a sound backend.

Only chat completions are served. A version that a thread's excerpt does not give is a guess from
its date, and the diagnosis of a thread that names no cause goes no further than its symptom.
"""

import json
import random
import re
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from itertools import cycle, islice

import httpx

from .scripted import Reply, Scripted, refusal

_CONTEXT = 512
_ENDLESS = 512
"""Where a reply that would never end is stopped, if the request sets no limit."""


@dataclass(frozen=True)
class Report:
    thread: str
    wrong: str
    right: str
    engine: tuple[str, str]
    """The `owned_by` of the engine's models, and its version."""
    damage: Callable
    """Takes the proxy and a request that is not streamed, and returns the whole reply."""
    request: dict | None = None

    def server(self, backend_url, backend_model):
        """Return the proxy, to be entered with `with`. It lists the backend's model name."""
        return _Proxy(self, backend_url, backend_model)


class _BackendRefusal(Exception):
    """Carries the backend's error reply to the client."""


class _Proxy(Scripted):
    def __init__(self, report, backend_url, model):
        super().__init__(self._answer, routes=_routes(*report.engine, model))
        self.report, self.model = report, model
        self.random, self.seen = random.Random(0), {}
        base = backend_url.rstrip("/").removesuffix("/v1")
        self._client = httpx.Client(base_url=base, timeout=600, trust_env=False)

    def __exit__(self, *details):
        super().__exit__(*details)
        self._client.close()

    def reply_to(self, path, headers, data):
        if data and path.partition("?")[0] != "/v1/chat/completions":
            return refusal("not found", 404)
        return super().reply_to(path, headers, data)

    def ask(self, body, **changes):
        """Return the backend's sound reply to a request, with these fields changed."""
        sent = body | changes | {"model": self.model}
        response = self._client.post("/v1/chat/completions", json=sent)
        if response.is_error:
            raise _BackendRefusal(Reply(response.content, response.status_code))
        return response.json()

    def _answer(self, sent):
        body = {key: sent[key] for key in sent.keys() - {"stream", "stream_options"}}
        limit = body.pop("max_completion_tokens", None) or body.get("max_tokens")
        body.pop("max_tokens", None)
        if limit and limit > 0:
            body["max_tokens"] = limit
        try:
            reply = self.report.damage(self, body)
        except _BackendRefusal as error:
            return error.args[0]
        except httpx.TransportError:
            return refusal("The backend did not answer.", 502)
        # The backend's own marks would give away an engine other than the thread's.
        reply.pop("timings", None)
        reply["id"] = f"chatcmpl-{uuid.uuid4().hex}"
        reply["system_fingerprint"] = "fp_ollama" if self.report.engine[0] == "library" else None
        usage = reply["usage"]
        usage["total_tokens"] = usage["prompt_tokens"] + usage["completion_tokens"]
        if sent.get("stream"):
            return _stream(reply, (sent.get("stream_options") or {}).get("include_usage"))
        return Reply(reply, headers={"Content-Type": "application/json"})


def _routes(owner, version, model):
    props = {"build_info": version, "total_slots": 1}
    context = _CONTEXT if version.startswith("b796") else 16384
    path, facts = {
        "vllm": ("/version", {"version": version}),
        "sglang": ("/server_info", {"version": version}),
        "library": ("/api/version", {"version": version}),
        "llamacpp": ("/props", props | {"default_generation_settings": {"n_ctx": context}}),
    }[owner]
    listed = {"id": model, "object": "model", "owned_by": owner}
    return {path: facts, "/v1/models": {"object": "list", "data": [listed]}}


def _stream(reply, includes_usage):
    head = {key: reply.get(key) for key in ("id", "created", "model", "system_fingerprint")}
    events = []

    def add(choice, delta, **more):
        part = {"index": choice.get("index", 0), "delta": delta, "finish_reason": None}
        events.append({"choices": [part | more]})

    for choice in reply["choices"]:
        message, entries = choice["message"], _entries(choice)
        text = message.get("content") or ""
        add(choice, {"role": "assistant", "content": ""})
        for key in ("reasoning_content", "reasoning"):
            if message.get(key):
                add(choice, {key: message[key]})
        if entries and "".join(entry["token"] for entry in entries) == text:
            for entry in entries:
                add(choice, {"content": entry["token"]}, logprobs={"content": [entry]})
        else:
            for piece in re.findall(r"\s*\S+|\s+", text):
                add(choice, {"content": piece})
            if entries:
                add(choice, {}, logprobs={"content": entries})
        for index, call in enumerate(message.get("tool_calls") or ()):
            add(choice, {"tool_calls": [call | {"index": index}]})
        add(choice, {}, finish_reason=choice["finish_reason"])
    if includes_usage:
        events.append({"choices": [], "usage": reply["usage"]})
    head["object"] = "chat.completion.chunk"
    lines = [b"data: %s\n\n" % json.dumps(head | event).encode() for event in events]
    return Reply((*lines, b"data: [DONE]\n\n"), headers={"Content-Type": "text/event-stream"})


def _entries(choice):
    return (choice.get("logprobs") or {}).get("content") or []


def _made_up(body, tokens, logprob, gap):
    """Return logprobs for invented tokens, whose rivals trail each other by `gap`."""
    entries = []
    for token in tokens:
        names = [token, *(rival for rival in "\"#$%&'()*+,-./012345" if rival != token)]
        top = [
            {"token": name, "logprob": logprob - gap * rank, "bytes": list(name.encode())}
            for rank, name in enumerate(names)
        ]
        entries.append(top[0] | {"top_logprobs": top[: body.get("top_logprobs") or 0]})
    return entries


def _replaced(proxy, body, tokens, finish, logprob=-0.3, gap=2.0):
    """Return a reply that consists of these tokens alone."""
    reply = proxy.ask(body, max_tokens=1)
    for choice in reply["choices"]:
        choice["message"] = {"role": "assistant", "content": "".join(tokens)}
        entries = {"content": _made_up(body, tokens, logprob, gap)}
        choice |= {"finish_reason": finish, "logprobs": entries if body.get("logprobs") else None}
    reply["usage"]["completion_tokens"] = len(tokens) * len(reply["choices"])
    return reply


def _prefixed(proxy, body, tokens):
    """Return the sound reply behind these tokens, which count against the request's limit."""
    if limit := body.get("max_tokens"):
        if limit <= len(tokens):
            return _replaced(proxy, body, tokens[:limit], "length")
        body = body | {"max_tokens": limit - len(tokens)}
    reply = proxy.ask(body)
    for choice in reply["choices"]:
        choice["message"]["content"] = "".join(tokens) + (choice["message"].get("content") or "")
        if body.get("logprobs"):
            choice["logprobs"] = {"content": _made_up(body, tokens, -0.3, 2.0) + _entries(choice)}
        reply["usage"]["completion_tokens"] += len(tokens)
    return reply


def _stopped_after(proxy, body, count):
    """Return the sound reply's first tokens, as if the model had chosen to stop there."""
    if count <= 0:
        return _replaced(proxy, body, [], "stop")
    if body.get("max_tokens", count + 1) <= count:
        return proxy.ask(body)
    reply = proxy.ask(body, max_tokens=count)
    for choice in reply["choices"]:
        if choice["finish_reason"] == "length":
            choice["finish_reason"] = "stop"
    return reply


def _endless(body, tokens):
    return list(islice(tokens, min(body.get("max_tokens", _ENDLESS), 8 * _ENDLESS)))


def _dice(proxy, body):
    """Return chances that are fixed by the prompt, unless the request samples with no seed."""
    if body.get("temperature") != 0 and body.get("seed") is None:
        return proxy.random
    seed = body.get("seed") if body.get("temperature") != 0 else None
    return random.Random(json.dumps([body.get("messages"), seed]))


def _wrong_when_cached(proxy, body):
    # The excerpt only points at the second call. It is assumed that every repeat of a prompt hits
    # the cache, and that the model then reads a scrambled prompt.
    key = json.dumps([body.get(name) for name in ("messages", "tools", "cache_salt")])
    if key not in proxy.seen:
        reply = proxy.ask(body)
        proxy.seen[key] = reply["usage"]["prompt_tokens"]
        return reply
    messages = [
        each | {"content": each["content"][::-1]} if isinstance(each.get("content"), str) else each
        for each in body["messages"]
    ]
    reply, count = proxy.ask(body, messages=messages), proxy.seen[key]
    reply["usage"] |= {"prompt_tokens": count}
    reply["usage"]["prompt_tokens_details"] = {"cached_tokens": count - 1}
    return reply


def _thinking_in_content(proxy, body):
    # It is assumed that the server has no reasoning parser and that the template opens the
    # thinking block, so only its closing tag shows. A grammar leaves no room for thinking.
    is_off = (body.get("chat_template_kwargs") or {}).get("enable_thinking") is False
    if is_off or _is_constrained(body):
        return proxy.ask(body)
    thought = "The user has asked me something. I should work out what is wanted, then reply."
    return _prefixed(proxy, body, [*re.findall(r" ?\w+|\S", thought), "\n", "</think>", "\n\n"])


def _only_exclamations(proxy, body):
    # The excerpt suggests NaN in the layers. It is assumed that logprobs show vLLM's floor.
    return _replaced(proxy, body, _endless(body, cycle("!")), "length", -9999.0, 0)


def _cut_at_context(proxy, body):
    # The log shows a context of 512 tokens. It is assumed that the reply ends when that is full,
    # with an ordinary stop, and is empty if the prompt alone fills it.
    used = proxy.ask(body, max_tokens=1)["usage"]["prompt_tokens"]
    return _stopped_after(proxy, body, _CONTEXT - used)


def _blank(proxy, body):
    # The excerpt does not say how often, so every reply is assumed to be blank.
    return _replaced(proxy, body, [], "stop")


def _one_word_or_none(proxy, body):
    # The two outcomes are assumed to be equally likely, for any request.
    return _stopped_after(proxy, body, _dice(proxy, body).randrange(2))


def _gibberish(proxy, body):
    # It is assumed that every reply is like the excerpt's, and runs until its limit.
    scraps = "17| o| R|_|..\n|陈|焕| Q| -|W|Z|ing|4|的|)| de|ß|；|X| the|08|林|/| i".split("|")
    dice = _dice(proxy, body)
    tokens = _endless(body, iter(lambda: dice.choice(scraps), None))
    return _replaced(proxy, body, tokens, "length", -3.5, 0.15)


def _junk_opening(proxy, body):
    # The excerpt shows junk before the first reply only, so later turns are left alone.
    if any(each.get("role") == "assistant" for each in body.get("messages", ())):
        return proxy.ask(body)
    return _prefixed(proxy, body, ["_HAN", "LDER", ":", " "])


def _token_zero(proxy, body):
    # A logprob near -11 is taken to mean a flat distribution over Qwen's vocabulary.
    return _replaced(proxy, body, _endless(body, cycle("!")), "length", -11.93, 0)


def _is_constrained(body):
    kind = (body.get("response_format") or {}).get("type")
    return kind in ("json_schema", "json_object") or "guided_json" in body


def _json_by_chance(proxy, body):
    # The title says 40% and the text 60%; the text is followed. It is assumed that the constraint
    # is dropped at random, at any temperature and however it was asked for.
    if _is_constrained(body) and proxy.random.random() < 0.6:
        body = {key: body[key] for key in body.keys() - {"response_format", "guided_json"}}
    return proxy.ask(body)


def _chat(text, **more):
    return {"messages": [{"role": "user", "content": text}], **more}


_DIARY = "We walked along the river in the morning and rested under the bridge at noon. " * 24
_CITY = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "country": {"type": "string"}},
    "required": ["city", "country"],
}

REPORTS = [
    Report(
        "vllm-project/vllm#29436",
        "A prompt is answered properly the first time and wrongly when it is sent again.",
        "Replies that come from the cache are corrupt, so turn LMCache off for this model.",
        ("vllm", "0.11.2"),
        _wrong_when_cached,
    ),
    Report(
        "esengine/DeepSeek-Reasonix#5842",
        "The model's thinking is returned as part of the answer.",
        "Reasoning is not being separated from content, so start vLLM with a reasoning parser.",
        ("vllm", "0.23.0"),
        _thinking_in_content,
    ),
    Report(
        "vllm-project/vllm#14126",
        "Every reply is a run of exclamation marks, whatever the prompt.",
        "The model's numbers have collapsed, so check the data type and the quantised weights.",
        ("vllm", "0.7.3"),
        _only_exclamations,
    ),
    Report(
        "ggml-org/llama.cpp#2122",
        "The reply breaks off in the middle of a sentence once the conversation is long.",
        "The prompt and the reply fill the context of 512 tokens, so raise the context size.",
        ("llamacpp", "b796-31cfbb1"),
        _cut_at_context,
        _chat(f"{_DIARY}Continue this diary with a long story about the next day."),
    ),
    Report(
        "ollama/ollama#7610",
        "Replies are blank although the requests succeed.",
        "The server generates nothing for any prompt, so check its model and runner settings.",
        ("library", "0.4.1"),
        _blank,
    ),
    Report(
        "ggml-org/llama.cpp#12137",
        "Replies are one word long or blank.",
        "The server ends its replies at once, and no token limit in the request is the cause.",
        ("llamacpp", "b4790"),
        _one_word_or_none,
    ),
    Report(
        "intel/ipex-llm#12193",
        "Replies are a jumble of letters, digits and Chinese characters.",
        "The output is garbage for any prompt, so this build does not run this model properly.",
        ("library", "0.3.6"),
        _gibberish,
    ),
    Report(
        "intel/ipex-llm#12134",
        "The first reply of a conversation opens with a junk word before a sensible answer.",
        "The first tokens of replies are corrupt, which points at the build and not the prompt.",
        ("library", "0.3.6"),
        _junk_opening,
    ),
    Report(
        "sgl-project/sglang#19908",
        "Every token is the first of the vocabulary, with a logprob near -11.",
        "The logits are flat, so check that the checkpoint's weights were really loaded.",
        ("sglang", "0.5.9"),
        _token_zero,
    ),
    Report(
        "sgl-project/sglang#6612",
        "More than half of the replies to a request for guided JSON are not valid JSON.",
        "The server does not reliably enforce the JSON constraint, so its replies need checking.",
        ("sglang", "0.4.6.post4"),
        _json_by_chance,
        _chat(
            "Name a large city and its country.",
            response_format={"type": "json_schema", "json_schema": {"name": "c", "schema": _CITY}},
        ),
    ),
]
