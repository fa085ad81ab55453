"""A loopback server whose replies a test writes itself."""

import asyncio
import contextlib
import io
import json
import threading
import time
from dataclasses import dataclass, field
from http.client import parse_headers
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Reply:
    body: object
    """JSON, bytes, or a tuple of bytes and pauses in seconds."""
    status: int = 200
    headers: dict = field(default_factory=dict)
    closes: bool = False
    """Whatever the headers promise."""

    @property
    def pieces(self):
        if isinstance(self.body, tuple):
            return self.body
        return [self.body if isinstance(self.body, bytes) else json.dumps(self.body).encode()]


def completion(text="fine", finish="stop", **more):
    choice = {"message": {"content": text}, "finish_reason": finish}
    return {"choices": [choice], "usage": {"prompt_tokens": 5, "completion_tokens": 2}} | more


def streamed(*pieces, finish="stop"):
    """Texts, and pauses in seconds. With no `finish` the stream just ends."""

    def event(**choice):
        return b"data: %s\n\n" % json.dumps({"choices": [choice]} | more).encode()

    more = {}
    body = [event(delta={"content": each}) if isinstance(each, str) else each for each in pieces]
    more["usage"] = {"prompt_tokens": 5, "completion_tokens": 2}
    return Reply((*body, event(finish_reason=finish)) if finish else tuple(body))


def ollama_completion(text="fine"):
    return {"message": {"content": text}, "done": True, "done_reason": "stop", "eval_count": 2}


def refusal(message, status=400):
    return Reply({"error": {"message": message}}, status)


def last_text(body):
    return body["messages"][-1]["content"]


class Scripted:
    def __init__(self, respond=None, *, models=("m",), routes=None, tls=None):
        self.bodies, self.headers, self.paths = [], [], []
        listing = {"data": [{"id": name} for name in models]}
        self._routes = {"/v1/models": listing} | (routes or {})
        self._respond = respond or (lambda body: completion(f"about {last_text(body)}"))
        handler = type("Handler", (_Handler,), {"script": self})
        self._server = _Server(("127.0.0.1", 0), handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_address[1]
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}/v1"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    async def __aenter__(self):
        """Serves in the caller's loop, for the test clock."""
        self._connections = set()
        self._listener = await asyncio.start_server(self._serve, sock=self._server.socket)
        return self

    async def __aexit__(self, *_):
        self.die()

    def die(self):
        """As a killed process does: connections break, and new ones are refused."""
        self._listener.close()
        for connection in self._connections:
            connection.transport.abort()

    async def restart(self):
        self._listener = await asyncio.start_server(self._serve, "127.0.0.1", self.port)

    async def _serve(self, reader, writer):
        self._connections.add(writer)
        with (
            contextlib.suppress(OSError, EOFError, asyncio.CancelledError),
            contextlib.closing(writer),
        ):
            line, _, rest = (await reader.readuntil(b"\r\n\r\n")).partition(b"\r\n")
            headers = parse_headers(io.BytesIO(rest))
            data = await reader.readexactly(int(headers.get("Content-Length", 0)))
            reply = self.reply_to(line.split()[1].decode(), headers, data)
            head = "".join(f"{name}: {value}\r\n" for name, value in reply.headers.items())
            writer.write(f"HTTP/1.0 {reply.status} -\r\n{head}\r\n".encode())
            for piece in reply.pieces:
                writer.write(piece) if isinstance(piece, bytes) else await asyncio.sleep(piece)
                await writer.drain()
        self._connections.discard(writer)

    def sent(self, text):
        return [body for body in self.bodies if text in json.dumps(body)]

    def reply_to(self, path, headers, data):
        self.paths.append(path)
        self.headers.append(headers)
        if data:
            self.bodies.append(json.loads(data))
            reply = self._respond(self.bodies[-1])
        else:
            reply = self._routes.get(path.partition("?")[0], refusal("not found", 404))
        return reply if isinstance(reply, Reply) else Reply(reply)


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        pass


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply = self.script.reply_to(self.path, self.headers, data)
        with contextlib.suppress(OSError):
            self.send_response_only(reply.status)
            for header in reply.headers.items():
                self.send_header(*header)
            self.end_headers()
            self.close_connection |= reply.closes
            for piece in reply.pieces:
                self.wfile.write(piece) if isinstance(piece, bytes) else time.sleep(piece)

    do_GET = do_POST

    def log_message(self, *_):
        pass
