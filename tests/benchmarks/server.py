"""A server that does next to nothing, and measures how many requests it has in service."""

import asyncio
import json
import socket
import sys
import time

from aiohttp import web

MEASURED = b"measured prompt"


def chunk(text, logprobs):
    entry = {"token": text, "logprob": -0.4871234893798828, "bytes": list(text.encode())}
    described = {"content": [entry | {"top_logprobs": [entry, entry]}]} if logprobs else None
    choice = {"index": 0, "delta": {"content": text}, "logprobs": described, "finish_reason": None}
    head = {"id": "chatcmpl-0123456789", "object": "chat.completion.chunk", "model": "m"}
    return b"data: %s\n\n" % json.dumps(head | {"choices": [choice]}).encode()


class Server:
    def __init__(self, seconds, chunks, chunk_bytes):
        self.seconds, self.chunks = seconds, chunks
        self.content = {
            flag: chunk(" word".ljust(chunk_bytes, "s"), flag) for flag in (False, True)
        }
        usage = {"prompt_tokens": 9, "completion_tokens": chunks}
        self.end = (
            b"data: %s\n\ndata: [DONE]\n\n"
            % json.dumps(
                {"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": usage}
            ).encode()
        )
        self.spans = []

    async def chat(self, request):
        start, body = time.monotonic(), await request.read()
        content = self.content[b'"logprobs":true' in body]
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for index in range(1, self.chunks + 1):
            await asyncio.sleep(start + self.seconds * index / self.chunks - time.monotonic())
            await response.write(content)
        await response.write_eof(self.end)
        self.spans.append((start, time.monotonic(), MEASURED in body))
        return response

    async def in_service(self, _):
        """The time-weighted mean from the first measured request's arrival to the last one's."""
        spans, self.spans = self.spans, []
        arrivals = [start for start, _, is_measured in spans if is_measured]
        first, last = min(arrivals), max(arrivals)
        return web.json_response(
            sum(max(min(end, last) - max(start, first), 0) for start, end, _ in spans)
            / (last - first)
        )


if __name__ == "__main__":
    server, app = Server(float(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])), web.Application()
    app.add_routes(
        [web.post("/v1/chat/completions", server.chat), web.get("/in-service", server.in_service)]
    )
    listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    web.run_app(app, sock=listener, backlog=4096, print=None, access_log=None)
