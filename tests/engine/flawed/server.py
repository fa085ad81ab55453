"""vLLM's routes and refusals, on loopback. Of the sampler's options: temperature and seed."""

import asyncio
import contextlib
import functools
import json
import os
import threading
import traceback

import numpy as np
from aiohttp import web

from .engine import Request
from .replies import MODEL_NAME, ChatReply, CompletionReply
from .vocabulary import chat_text

CONTEXT = 4096
MOST_LOGPROBS = 20


class Server:
    def __init__(self, engine, vocabulary):
        self.engine = engine
        self.vocabulary = vocabulary

    def serve(self, port):
        model = {"id": MODEL_NAME, "object": "model", "owned_by": "vllm", "max_model_len": CONTEXT}
        app = web.Application(client_max_size=2**24)
        app.router.add_post("/v1/chat/completions", self.chat)
        app.router.add_post("/v1/completions", self.completions)
        app.router.add_post("/tokenize", self.tokenize)
        app.router.add_get("/health", fixed({}))
        app.router.add_get("/version", fixed({"version": "0.0.0"}))
        app.router.add_get("/v1/models", fixed({"object": "list", "data": [model]}))
        threading.Thread(target=self.run_engine, daemon=True).start()
        web.run_app(
            app,
            host="127.0.0.1",
            port=port,
            print=None,
            handler_cancellation=True,
            shutdown_timeout=1,
        )

    def run_engine(self):
        """A crash ends the server, which would otherwise leave every request waiting."""
        try:
            self.engine.run()
        except Exception:
            traceback.print_exc()
            os._exit(1)

    async def tokenize(self, http):
        tokens = self.prompt(await http.json())
        return web.json_response({"count": len(tokens), "max_model_len": CONTEXT, "tokens": tokens})

    async def chat(self, http):
        body = await http.json()
        top = (body.get("top_logprobs") or 0) if body.get("logprobs") else None
        return await self.answer(http, body, ChatReply, top, default_cap=CONTEXT)

    async def completions(self, http):
        body = await http.json()
        return await self.answer(http, body, CompletionReply, body.get("logprobs"), default_cap=16)

    async def answer(self, http, body, reply_class, top, default_cap):
        check_options(body, top)
        prompt, places = self.prompt(body), asyncio.Queue()
        loop, seed = asyncio.get_running_loop(), body.get("seed")
        request = Request(
            prompt=prompt,
            max_tokens=token_cap(body, prompt, default_cap),
            temperature=1 if body.get("temperature") is None else body["temperature"],
            random=np.random.default_rng(None if seed is None else seed % 2**64),
            salt=body.get("cache_salt"),
            top=top,
            prompt_top=top if body.get("echo") else body.get("prompt_logprobs"),
            deliver=functools.partial(loop.call_soon_threadsafe, places.put_nowait),
        )
        reply = reply_class(body, request, self.vocabulary)
        self.engine.waiting.put(request)
        try:
            if body.get("stream"):
                return await stream(http, body, reply, places)
            while reply.finish_reason is None:
                reply.add(await places.get())
            return web.json_response(reply.whole())
        finally:
            request.abandoned = True

    def prompt(self, body):
        if "messages" in body:
            continues = body.get("continue_final_message", False)
            opens = body.get("add_generation_prompt", True)
            if continues and opens:
                raise refusal(
                    "Cannot set both `continue_final_message` and `add_generation_prompt` to True."
                )
            prompt = chat_text(
                body["messages"], continue_final_message=continues, add_generation_prompt=opens
            )
        else:
            prompt = body.get("prompt") or []
        if isinstance(prompt, str):
            return self.vocabulary.encode(prompt)
        if not all(isinstance(each, int) and 0 <= each < self.vocabulary.size for each in prompt):
            raise refusal("The prompt must be one text, or token ids in the vocabulary.", "prompt")
        return prompt


async def stream(http, body, reply, places):
    response = web.StreamResponse(headers={"content-type": "text/event-stream; charset=utf-8"})

    async def send(*chunks):
        events = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)
        await response.write(events.encode())

    with contextlib.suppress(ConnectionError):
        await response.prepare(http)
        reply.add(await places.get())
        await send(*reply.opening_chunks(), reply.latest_chunk())
        while reply.finish_reason is None:
            reply.add(await places.get())
            await send(reply.latest_chunk())
        if (body.get("stream_options") or {}).get("include_usage"):
            await send(reply.usage_chunk())
        await response.write(b"data: [DONE]\n\n")
    return response


def check_options(body, top):
    if body.get("model") not in (None, MODEL_NAME):
        raise refusal(f"The model `{body['model']}` does not exist.", "model", web.HTTPNotFound)
    if body.get("stream") and body.get("prompt_logprobs"):
        raise refusal("`prompt_logprobs` are not available when `stream=True`.", "prompt_logprobs")
    for kind, name, count in [
        ("sample", "logprobs", top),
        ("prompt", "prompt_logprobs", body.get("prompt_logprobs")),
    ]:
        if not 0 <= (count or 0) <= MOST_LOGPROBS:
            raise refusal(
                f"Requested {kind} logprobs of {count}, "
                f"which is greater than max allowed: {MOST_LOGPROBS}",
                name,
            )


def token_cap(body, prompt, default):
    if not prompt:
        raise refusal("The prompt cannot be empty.", "prompt")
    room = CONTEXT - len(prompt)
    cap = body.get("max_completion_tokens") or body.get("max_tokens")
    if cap is None:
        cap = max(1, min(default, room))
    if cap < 1:
        raise refusal(f"max_tokens must be at least 1, got {cap}.", "max_tokens")
    if cap > room:
        raise refusal(
            f"This model's maximum context length is {CONTEXT} tokens. However, you requested "
            f"{cap} output tokens and your prompt contains {len(prompt)} input tokens.",
            "input_tokens",
        )
    return cap


def refusal(message, parameter=None, status=web.HTTPBadRequest):
    error = {
        "message": message,
        "type": status.__name__.removeprefix("HTTP") + "Error",
        "param": parameter,
        "code": status.status_code,
    }
    return status(text=json.dumps({"error": error}), content_type="application/json")


def fixed(payload):
    async def handler(_):
        return web.json_response(payload)

    return handler
