import asyncio
import json
import threading
from pathlib import Path

import httpx
import pytest

import askagain
from askagain.endpoint.client import Client
from askagain.tracing.relay import Relay
from tests.support.scripted import Reply, Scripted, completion, ollama_completion
from tests.tracing.programs import program

BODY = {"model": "m", "messages": []}


def through(server, work):
    async def main():
        async with (
            Client(askagain.Endpoint(server.url, api_key_env=None)) as client,
            Relay(client, client.scrubber) as relay,
            httpx.AsyncClient(trust_env=False) as http,
        ):
            return await work(http, relay, relay.open_lane())

    return asyncio.run(main())


def test_a_stream_is_not_held_back():
    heard = threading.Event()

    class Waiting(Reply):
        @property
        def pieces(self):
            yield b"data: first\n\n"
            yield b"data: %s\n\n" % str(heard.wait(60)).encode()

    async def work(http, _, lane):
        async with http.stream("POST", f"{lane.root}/v1/chat/completions", json=BODY) as reply:
            lines = reply.aiter_lines()
            first = await anext(lines)
            heard.set()
            return [first, *[line async for line in lines if line]]

    with Scripted(lambda _: Waiting(None)) as server:
        assert through(server, work) == ["data: first", "data: True"]


@pytest.mark.parametrize("status", [307, 400, 429, 503])
def test_an_error_arrives_as_it_was_sent(status):
    sent = Reply(b"<p>no \xff</p>", status, {"Retry-After": "7", "Location": "/elsewhere"})
    with Scripted(lambda _: sent) as server:
        reply = through(
            server, lambda http, _, lane: http.post(f"{lane.root}/v1/messages?a=1", json=BODY)
        )
    assert (reply.status_code, reply.content, reply.headers["retry-after"]) == (
        status,
        sent.body,
        "7",
    )
    assert server.paths == ["/v1/messages?a=1"]


def test_a_stream_that_breaks_reaches_the_program_broken():
    cut = Reply(b"data: {}\n\n", headers={"Content-Length": "999"}, closes=True)
    with Scripted(lambda _: cut) as server, pytest.raises(httpx.TransportError):
        through(server, lambda http, _, lane: http.post(f"{lane.root}/v1/responses", json=BODY))


def test_only_an_open_lanes_own_path_is_served():
    async def work(http, relay, lane):
        origin = lane.root.rpartition("/")[0]
        paths = [
            f"{origin}/v1/models",
            f"{origin}/{'0' * 32}/v1/models",
            f"{lane.root}/v1/%2e%2e/x",
        ]
        codes = [(await http.get(path)).status_code for path in [*paths, f"{lane.root}/v1/models"]]
        await relay.close_lane(lane)
        return origin, [*codes, (await http.get(f"{lane.root}/v1/models")).status_code]

    with Scripted() as server:
        origin, codes = through(server, work)
    assert (codes, server.paths) == ([404, 404, 404, 200, 404], ["/v1/models"])
    assert origin.startswith("http://127.0.0.1:")


SAVES_ITS_VARIABLES = """
names = [name for name in os.environ if name.endswith("_BASE_URL")]
json.dump([sys.argv[1], {name: os.environ[name] for name in names}], open("seen", "w"))
"""


@pytest.mark.parametrize(
    ("api", "name"), [("chat", "OPENAI_BASE_URL"), ("messages", "ANTHROPIC_BASE_URL")]
)
def test_one_variable_is_set_and_url_is_its_value(monkeypatch, api, name):
    monkeypatch.delenv("ANTHROPIC_BASE_URL", raising=False)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-of-one-provider")
    with Scripted() as server:
        endpoint = askagain.Endpoint(server.url, api=api)
        askagain.trace(endpoint, [*program(SAVES_ITS_VARIABLES), "{url}"], n=2)
    url, variables = json.loads(Path("seen").read_text())
    assert variables == {name: url}
    assert "sk-of-one-provider" not in "".join(map(str, server.headers))


def test_headers_are_passed_on_and_never_stored():
    key = "key-0123456789abcdef"
    body, headers = {"messages": [{"content": key}]}, {"X-Api-Key": key, "X-Team": "blue"}
    code = f"post({body}, headers={headers}).read()"
    with Scripted(lambda body: completion(f"Your key is {key}")) as server:
        askagain.trace(server.url, program(code), n=2, out="trace.json")
    assert (server.headers[-1]["X-Api-Key"], server.headers[-1]["X-Team"]) == (key, "blue")
    assert [
        word for word in (key, "blue", "X-Team") if word in Path("trace.json").read_text()
    ] == []


def test_ollamas_own_route_is_beside_v1():
    code = 'URL = sys.argv[1]; post({"messages": [], "stream": False}, "/api/chat").read()'
    with Scripted(lambda _: ollama_completion()) as server:
        endpoint = askagain.Endpoint(server.url, api="ollama")
        run = askagain.trace(endpoint, [*program(code), "{url}"], n=2)
    assert (server.paths[-1], [each.text for each in run.responses]) == ("/api/chat", ["fine"] * 2)
