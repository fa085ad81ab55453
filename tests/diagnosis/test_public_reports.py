"""Mechanisms from public bug reports, each in a mock that shares no code with the simulator."""

import asyncio
import json
import math
import random
from itertools import count

import askagain
from tests.support.clock import on_test_clock
from tests.support.commands import finding, found
from tests.support.scripted import Reply, Scripted, completion

WORDS = "the a boat river stone light under over slowly bright cold runs holds near".split()
DOCUMENTS = ["Tents may be returned.", "Boots have a warranty.", "Shipping is free."]
SECONDS = 0.05


def prose(body, about):
    """One answer for each `about`, unless the request samples."""
    seed = body.get("seed") if body.get("temperature", 1) else 0
    words = random.Random(f"{about}/{seed}").choices(WORDS, k=12)
    return " ".join(words[: body.get("max_tokens")])


def slowly(payload, **headers):
    return Reply((SECONDS, json.dumps(payload).encode()), headers=headers)


def diagnosed(respond, bodies):
    with on_test_clock(Scripted(respond)) as server:
        return askagain.analyse(askagain.diagnose(server.url, bodies))


def chat(content):
    return {"model": "m", "messages": [{"role": "user", "content": content}], "temperature": 0}


def scored(scores):
    return slowly({"results": [{"index": i, "relevance_score": s} for i, s in enumerate(scores)]})


def logit(query, document):
    return random.Random(f"{query}/{document}").uniform(-6, 6)


def test_a_cache_key_that_lacks_the_image():
    """LMCache/LMCache#4086."""
    first_with = {}

    def respond(body):
        whole = json.dumps(body["messages"])
        words = "".join(part for part in whole.split('"') if not part.startswith("data:"))
        return slowly(completion(prose(body, first_with.setdefault(words, whole))))

    def asking_of(image):
        picture = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{image}"}}
        return chat([{"type": "text", "text": "What is in this picture?"}, picture])

    report = diagnosed(respond, [asking_of("AAAA"), asking_of("BBBB")])
    # With no logprobs and no way round the cache, a model that ignores images would look alike.
    assert finding(report, "previous").status == "inconclusive"
    assert "with another image" in finding(report, "previous").evidence


def test_a_replica_that_gives_rubbish():
    """tenstorrent/tt-xla#5892."""
    turns = count()

    def respond(body):
        return slowly(
            completion("Block" * 12 if next(turns) % 2 else prose(body, body["messages"]))
        )

    report = diagnosed(respond, [chat("Tell the history of computing.")])
    assert found(report) == {"backends"}
    assert report.symptom.kind in ("corruption", "mismatch")


def test_a_batch_that_is_scored_against_its_first_query():
    """xorbitsai/inference#5269."""
    batch = {"until": 0}

    def respond(body):
        now = asyncio.get_running_loop().time()
        if now >= batch["until"]:
            batch.update(until=now + SECONDS / 2, query=body["query"])
        return scored(logit(batch["query"], each) for each in body["documents"])

    report = diagnosed(respond, [{"model": "m", "query": "Returns", "documents": DOCUMENTS}])
    assert found(report) in ({"load"}, {"neighbours"})
    assert report.symptom.kind == "corruption"


def test_a_response_cache_whose_key_lacks_the_token_cap():
    """Continuum-AI-Corp/OrcaRouter-Lite#84."""
    kept = {}

    def respond(body):
        key = json.dumps([body["messages"], body.get("temperature") or 0, body.get("seed")])
        state = "HIT" if key in kept else "MISS"
        kept.setdefault(key, completion(prose(body, body["messages"]), id=f"c{len(kept)}"))
        return slowly(kept[key], **{"x-orca-cache": state})

    assert found(diagnosed(respond, [chat("Describe a harbour.")])) == {"replayed"}


def test_scores_that_are_normalised_over_their_batch():
    """Marker-Inc-Korea/AutoRAG#403."""

    def respond(body):
        weights = [math.exp(logit(body["query"], each)) for each in body["documents"]]
        return scored(each / sum(weights) for each in weights)

    report = diagnosed(respond, [{"model": "m", "query": "Returns", "documents": DOCUMENTS}])
    assert (found(report), finding(report, "rows").kind) == ({"rows"}, "corruption")


def test_a_rare_fault_that_gives_one_wrong_answer_twice_is_no_replica():
    chance = random.Random(3)

    def respond(body):
        is_struck = chance.random() < 0.12
        text = prose(body, [body["messages"], is_struck])
        shift = 2 if is_struck else 0
        tops = (
            [{"token": word, "logprob": -0.1}, {"token": "z", "logprob": -3 - shift}]
            for word in text.split()
        )
        reply = completion(text)
        reply["choices"][0]["logprobs"] = {
            "content": [top[0] | {"top_logprobs": top} for top in tops]
        }
        return slowly(reply)

    report = diagnosed(respond, [chat("Tell the history of computing.")])
    assert finding(report, "alone").status == "found"
    assert "backends" not in found(report)
