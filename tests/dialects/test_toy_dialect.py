"""A whole new API in one module: nothing else needs to know of it."""

import pytest

import askagain
from askagain import dialects
from askagain.dialects.dialect import Dialect
from tests.support.scripted import Scripted, completion, last_text

NAMES = {"max_tokens": "budget", "seed": "dice"}


class Toy(Dialect):
    route = "/ask"
    content_fields = ("lines",)

    def auth_headers(self, key):
        return {"X-Pass": key}

    def encode(self, body):
        return {"lines": [message["content"] for message in body["messages"]]}

    def common_form(self, parameters):
        ours = {theirs: common for common, theirs in NAMES.items()}
        return {ours.get(key, key): value for key, value in parameters.items()}

    def wire_form(self, fields):
        return {NAMES.get(key, key): value for key, value in fields.items()}

    def decode(self, payload, reply):
        reply.add_content(payload["said"])
        reply.stop("length" if payload["ran_out"] else "stop")


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setitem(dialects.DIALECTS, "toy", f"{__name__}:Toy")
    monkeypatch.setenv("OPENAI_API_KEY", "the-toy-key")
    with Scripted(lambda body: {"said": f"about {body['lines'][-1]}", "ran_out": True}) as toy:
        yield toy


def test_its_route_key_cap_and_seed_are_used_for_every_request(server):
    endpoint = askagain.Endpoint(f"{server.url}/ask", api="toy")
    run = askagain.measure(endpoint, ["mine"], n=2, k=3, max_tokens=9, seed=4)
    assert server.paths[-1] == "/v1/ask"
    assert server.headers[-1]["X-Pass"] == "the-toy-key"
    assert [(body["budget"], body["dice"]) for body in server.sent("mine")] == [(9, 4)] * 4
    assert all("lines" in body and "budget" in body for body in server.bodies)
    assert run.filler
    assert [(r.content, r.capped) for r in run.responses] == [("about mine", True)] * 4
    assert askagain.verify(run).problems == []


def test_it_can_be_compared_with_another_api(server):
    with Scripted(lambda body: completion(f"about {last_text(body)}")) as chat:
        a, b = askagain.measure_both(
            askagain.Endpoint(server.url, api="toy"), chat.url, ["a", "b"], n=2, k=1, system="Hi."
        )
    report = askagain.compare(a, b)
    assert (report.comparison.prompts, report.contrasts[0].cross_rate) == (2, 0)
