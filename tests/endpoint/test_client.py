import itertools
import json
import ssl
import threading
from pathlib import Path

import pytest
import trustme

import askagain
from askagain import Endpoint, EndpointError, InputError
from askagain.endpoint.target import split_url
from tests.support.clock import on_test_clock
from tests.support.scripted import Reply, Scripted, completion, last_text

QUICK = {"n": 2, "k": 1, "control": False}
PIECE = b'data: {"choices": [{"delta": {"content": "a"}}]}\n\n'
KEY = "sk-planted/0123456789+abc"


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("localhost:11434", "http://localhost:11434"),
        ("127.0.0.1:8080/v1/", "http://127.0.0.1:8080/v1"),
        ("http://[::1]:80/v1/chat/completions", "http://[::1]:80/v1"),
        ("box:11434/api/chat", "http://box:11434"),
        (
            "api.example.com/openai/v1?api-version=1",
            "https://api.example.com/openai/v1?api-version=1",
        ),
    ],
)
def test_urls_as_people_paste_them(given, expected):
    assert split_url(given).geturl() == expected


@pytest.mark.parametrize(
    "url", ["", "ftp://host", "http://", "host:port", "http://a b", "http://a..b"]
)
def test_a_bad_url_is_refused(url):
    with pytest.raises(InputError, match="base URL"):
        Endpoint(url)


@pytest.mark.parametrize(
    ("given", "served"),
    [("", "/v1"), ("/proxy", "/proxy/v1"), ("/v1beta/openai", "/v1beta/openai"), ("", "")],
)
def test_the_routes_are_found_with_or_without_v1(given, served):
    routes = {"/v1/models": Reply({}, 404), f"{served}/models": {"data": [{"id": "m"}]}}
    with Scripted(routes=routes) as server:
        askagain.measure(f"127.0.0.1:{server.port}{given}", ["a"], **QUICK)
    assert server.paths[-1] == f"{served}/chat/completions"


@pytest.mark.parametrize(
    ("limit", "body"),
    [
        ("first_byte_timeout", (1, PIECE)),
        ("idle_timeout", (PIECE, 1, PIECE)),
        ("timeout", (PIECE, 0.02) * 50),
    ],
)
def test_each_timeout_ends_a_request_and_names_its_option(limit, body):
    server = Scripted(lambda sent: Reply(body) if last_text(sent) == "slow" else completion())
    with on_test_clock(server):
        run = askagain.measure(
            Endpoint(server.url, **{limit: 0.25}), ["slow"], n=2, k=2, mode="burst", control=False
        )
    assert [response.error.reason for response in run.responses] == ["timeout"] * 2
    assert f"(`{limit}`)" in run.responses[0].error.message


def test_a_private_authority_needs_its_bundle():
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path("ca.pem")
    with Scripted(tls=context) as server:
        with pytest.raises(EndpointError, match="`ca_bundle`"):
            askagain.measure(server.url, ["a"], **QUICK)
        assert (
            askagain.measure(Endpoint(server.url, ca_bundle="ca.pem"), ["a"], **QUICK).status
            == "complete"
        )


def test_proxy_variables_are_honoured(monkeypatch):
    with Scripted() as origin, Scripted() as proxy:
        monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{proxy.port}")
        askagain.measure(Endpoint(origin.url, "m"), ["a"], **QUICK)
        assert (origin.paths, proxy.paths[-1]) == ([], f"{origin.url}/chat/completions")
        monkeypatch.setenv("HTTP_PROXY", f"socks5://127.0.0.1:{proxy.port}")
        with pytest.raises(InputError, match="SOCKS"):
            askagain.measure(origin.url, ["a"], **QUICK)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        askagain.measure(origin.url, ["a"], **QUICK)
        assert origin.paths[-1] == "/v1/chat/completions"


def test_a_redirect_is_not_followed_and_a_cookie_is_not_returned():
    with (
        Scripted() as elsewhere,
        Scripted(lambda _: Reply(b"", 307, {"Location": elsewhere.url})) as server,
    ):
        with pytest.raises(EndpointError, match="no redirect is followed"):
            askagain.measure(server.url, ["a"], **QUICK)
        assert elsewhere.paths == []
    with Scripted(lambda _: Reply(completion(), headers={"Set-Cookie": "backend=1"})) as server:
        askagain.measure(server.url, ["a"], **QUICK)
    assert not any("Cookie" in headers for headers in server.headers)


@pytest.mark.parametrize(
    ("k", "name", "reused"), [(8, "other", False), (32, "llama.cpp", False), (32, "other", True)]
)
def test_connections_are_kept_only_at_high_k_and_never_with_llama_cpp(k, name, reused):
    peers = []

    def keep_alive(_):
        peers.append(threading.current_thread())
        body = json.dumps(completion()).encode()
        return Reply(
            body, headers={"Connection": "keep-alive", "Content-Length": len(body), "Server": name}
        )

    with Scripted(keep_alive) as server:
        askagain.measure(server.url, ["a"], n=3, k=k, filler=False, control=False)
    assert (len(set(peers)) < len(peers)) == reused


def test_a_server_that_closes_kept_connections_loses_no_measured_request():
    body = json.dumps(completion()).encode()
    headers = {"Connection": "keep-alive", "Content-Length": len(body)}
    with Scripted(lambda _: Reply((body, 0.3), headers=headers, closes=True)) as server:
        run = askagain.measure(server.url, ["a", "b"], n=4, k=32, filler=False, control=False)
    assert [response.error for response in run.responses] == [None] * 8


def test_reading_in_batches_delays_neither_the_first_token_nor_the_end():
    stream = (PIECE, 0.02, PIECE, 0.02, b'data: {"choices": [{"finish_reason": "stop"}]}\n\n')
    with Scripted(lambda _: Reply(stream)) as server, pytest.MonkeyPatch.context() as patch:
        patch.setattr("askagain.endpoint.client._GATHER_SECONDS", 3600)
        run = askagain.measure(
            Endpoint(server.url, timeout=20), ["a"], n=2, k=32, filler=False, control=False
        )
    assert all(r.content == "aa" and not r.error and r.first_token < r.end for r in run.responses)


def echoing(body):
    if last_text(body) == "fail":
        return Reply(
            json.dumps({"error": f"bad {KEY} header-secret-1 query-secret-1"}).encode(), 401
        )
    reply = completion(
        f"your key is {KEY}", system_fingerprint=KEY, id=KEY, model=KEY, provider=KEY
    )
    reply["choices"][0]["message"] |= {
        "reasoning": KEY,
        "tool_calls": [{"function": {"name": KEY, "arguments": KEY}}],
    }
    reply["choices"][0]["logprobs"] = {
        "content": [{"token": part, "logprob": -1} for part in (KEY[:12], KEY[12:])]
    }
    return reply


def test_a_key_reaches_no_file_or_output_even_when_echoed(cli, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    with Scripted(echoing, routes={"/props": {"total_slots": 1, "build_info": KEY}}) as server:
        options = [
            "--base-url",
            f"{server.url}?token=query-secret-1",
            "--api-key-env",
            "MY_KEY",
            "--header",
            "X-Team: header-secret-1",
        ]
        results = [
            cli(
                "run",
                *options,
                "--prompt",
                "ok",
                "--prompt",
                "fail",
                "--n",
                2,
                "--k",
                1,
                "--record-base-url",
                code=3,
            )
        ]
    results += [cli("report", "run.json"), cli("run", *options, "--out", "other.json", code=3)]
    assert (server.headers[-1]["Authorization"], server.headers[-1]["X-Team"]) == (
        f"Bearer {KEY}",
        "header-secret-1",
    )
    written = [path.read_text(errors="replace") for path in Path().rglob("*") if path.is_file()]
    assert len(written) == 5 and askagain.load("run.json").endpoint.base_url == server.url
    for text in [*written, *(result.out + result.err for result in results)]:
        assert not any(
            secret in text for secret in (KEY[:12], KEY[12:], "header-secret", "query-secret")
        )


def test_the_run_file_is_private_by_default():
    routes = {
        "/props": {"total_slots": 8, "model_path": "/secret/m.gguf", "connect_code": "tunnel"}
    }
    with Scripted(routes=routes) as server:
        run = askagain.measure(
            f"http://me:password1@127.0.0.1:{server.port}", ["a"], out="run.json", **QUICK
        )
    assert server.headers[-1]["Authorization"] == "Basic bWU6cGFzc3dvcmQx"
    assert (run.server.engine, run.server.slots) == ("llama.cpp", 8)
    assert not any(
        word in Path("run.json").read_text()
        for word in ("127.0.0.1", "password1", "/secret", "tunnel")
    )
    assert Path("run.json").stat().st_mode & 0o077 == 0


def test_a_key_in_the_body_or_in_place_of_its_variable_is_refused_unechoed(cli, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with Scripted() as server:
        for options in (
            ["--extra-body", json.dumps({"api_key": KEY})],
            ["--api-key-env", KEY],
            ["--header", KEY],
            ["--header", "Authorization:", "Bearer", KEY],
            ["--dry-run", "--prompt", KEY],
        ):
            assert KEY not in cli("run", "--base-url", server.url, *options, code=2).err
    assert server.paths == []


def test_hiding_header_values_never_merges_answers_and_a_cookie_is_sent():
    answers = itertools.cycle(["production", "tenant-00001", "tenant-00002"])
    headers = {"X-Env": "production", "X-A": "tenant-00001", "X-B": "tenant-00002", "Cookie": "a=b"}
    with Scripted(lambda _: completion(next(answers)), models=["tenant-00001"]) as server:
        run = askagain.measure(Endpoint(server.url, headers=headers), ["a"], **QUICK | {"n": 3})
    assert askagain.analyse(run).lead.rate == 1 and "production" in [
        r.content for r in run.responses
    ]
    assert (server.headers[-1]["Cookie"], server.bodies[-1]["model"]) == ("a=b", "tenant-00001")
