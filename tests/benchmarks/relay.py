"""What the pass-through of `trace` adds to the first token, one request at a time."""

import asyncio
import http.client
import json
import time
from statistics import median, quantiles
from urllib.parse import urlsplit

from askagain.endpoint.client import Client
from askagain.endpoint.target import Endpoint
from askagain.simulator.server import MODEL
from askagain.tracing.relay import Relay
from tests.support.commands import simulate_command

REQUESTS = 300
BODY = {"model": MODEL, "stream": True, "messages": [{"role": "user", "content": "word " * 800}]}


def first_token(base):
    url, body = urlsplit(base), json.dumps(BODY)
    connection, start = http.client.HTTPConnection(url.netloc), time.perf_counter()
    connection.request("POST", f"{url.path}/chat/completions", body)
    reply = connection.getresponse()
    reply.readline()
    seconds = time.perf_counter() - start
    reply.read()
    connection.close()
    return 1000 * seconds


async def in_turns(url):
    async with (
        Client(Endpoint(url, api_key_env=None, use_proxy=False)) as client,
        Relay(client, client.scrubber) as relay,
    ):
        through = f"{relay.open_lane().root}/v1"
        return await asyncio.to_thread(
            lambda: [(first_token(url), first_token(through)) for _ in range(REQUESTS)]
        )


def pass_through(_):
    with simulate_command("--seconds", "0.02") as (_, url):
        pairs = asyncio.run(in_turns(url))
    added = [through - direct for direct, through in pairs]
    direct, through = map(median, zip(*pairs, strict=True))
    yield [
        f"{direct:.1f} ms direct",
        f"{through:.1f} ms through",
        f"adds {median(added):.1f} ms, and {quantiles(added, n=20)[-1]:.1f} at the 95th percentile",
    ]
