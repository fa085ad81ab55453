"""Faults that real engines have, or that a deployment gives them."""

import json
from itertools import chain, cycle, repeat
from pathlib import Path

import pytest

import askagain
from tests.engine.servers import (
    llama_server,
    ollama_server,
    program,
    proxy_to,
)
from tests.support.commands import codes, finding, found

pytestmark = pytest.mark.engine

RULES = [
    f"Rule {number}: {goods} may be returned within {days} days, with the receipt."
    for number, (goods, days) in enumerate(
        zip("Boots Tents Ropes Maps Lamps Stoves".split(), range(11, 17), strict=True), 1
    )
]
LONG_REQUEST = {
    "model": "smol",
    "messages": [
        {"role": "system", "content": "\n".join(["You help the customers of a shop.", *RULES])},
        {"role": "user", "content": "Tell me how to return a tent."},
    ],
    "temperature": 0,
    "max_tokens": 24,
}
TEXTS = ["A stove comes with two years of cover.", "Where is my parcel?", "Delivery costs nothing."]


def diagnosed(cli, url, body, *options):
    Path("body.json").write_text(json.dumps(body))
    cli("diagnose", "--base-url", url, "--set", "body.json", *options)
    cli("verify", "diagnosis.json")
    return askagain.analyse("diagnosis.json")


def test_chunks_reused_from_a_twin_are_found_and_the_cache_is_kept(cli, gguf):
    with llama_server(gguf, "-np", "1", "--cache-reuse", "64") as url:
        report = diagnosed(cli, url, LONG_REQUEST, "--only", "previous")
    previous = finding(report, "previous")
    assert (previous.status, previous.setting) == ("found", "--cache-reuse 0")
    assert "line" in previous.twin


def test_two_quantisations_behind_a_proxy_are_replicas(cli, gguf, coarse_gguf):
    with (
        llama_server(gguf) as fine,
        llama_server(coarse_gguf) as coarse,
        proxy_to(fine, cycle([fine, coarse])) as proxy,
    ):
        cli("diagnose", "--base-url", proxy.url)
    report = askagain.analyse("diagnosis.json")
    assert (found(report), report.symptom.kind) == ({"backends"}, "mismatch")
    assert finding(report, "backends").shares == pytest.approx([0.5, 0.5], abs=0.15)
    for_the_checks = sum(arm.requests for arm in report.arms.values() if arm.role == "check")
    assert len(proxy.bodies) - for_the_checks < 60


@pytest.mark.slow
def test_weights_that_are_swapped_during_a_run_are_a_change_at_one_moment(gguf, coarse_gguf):
    with (
        llama_server(gguf) as fine,
        llama_server(coarse_gguf) as coarse,
        proxy_to(fine, chain([fine] * 25, repeat(coarse))) as proxy,
    ):
        run = askagain.measure(proxy.url, askagain.load_prompts(limit=8), n=6, k=1, max_tokens=16)
    assert "changed_during_run" in codes(askagain.analyse(run))


@pytest.mark.parametrize(("slots", "kinds"), [("8", {"corruption"}), ("1", {None, "rounding"})])
def test_a_text_in_a_list_against_the_same_text_alone(cli, gguf, slots, kinds):
    with llama_server(gguf, "-np", slots, "--embeddings", "--pooling", "mean") as url:
        report = diagnosed(cli, url, {"model": "smol", "input": TEXTS}, "--only", "rows")
    assert report.symptom.kind in kinds
    assert slots == "1" or finding(report, "rows").kind == "corruption"


@pytest.mark.parametrize("api", ["embeddings", "ollama-embed"])
def test_an_embedding_model_is_sound_on_ollama(cli, embedder, api):
    with ollama_server(embedder) as url:
        report = diagnosed(cli, url, {"model": "smol", "input": TEXTS}, "--api", api)
    assert report.symptom.kind in (None, "rounding")
    assert not report.symptom.blind_spots


def test_embeddings_are_pinned_on_one_engine_and_checked_on_another(cli, gguf, embedder):
    with llama_server(embedder, "--embeddings") as url:
        cli("pin", "--base-url", f"{url}/v1/embeddings", "--limit", 12, "--out", "pin.json")
    with ollama_server(embedder) as url:
        assert (
            "Passed"
            in cli("check", "--baseline", "pin.json", "--base-url", f"{url}/v1/embeddings").out
        )
    with llama_server(embedder, "--embeddings", "--pooling", "cls") as url:
        cli("check", "--baseline", "pin.json", "--base-url", f"{url}/v1/embeddings", code=1)


def test_a_reranker_is_sound_on_llama_cpp(cli, reranker):
    with llama_server(reranker, "--reranking", "-np", "4") as url:
        report = diagnosed(cli, url, {"model": "smol", "query": "Postage?", "documents": TEXTS})
    assert report.symptom.kind in (None, "rounding")
    assert not report.symptom.blind_spots


@pytest.mark.slow
def test_tuning_starts_and_restarts_a_real_server(cli, gguf):
    line = [program("llama-server"), "-m", gguf, "-t", "1", "-np", "1", "--port", "{port}"]
    cli("tune", "--prompt", "Why is the sea salty?", "--only", "cache", "--", *line)
    report = askagain.analyse("tune.json")
    # Whether the cache rounds otherwise depends on the processor.
    assert report.tuning.best == ("--no-cache-prompt" if "cache" in found(report) else "")
