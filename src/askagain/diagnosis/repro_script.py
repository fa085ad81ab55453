"""Shows an LLM server answering one request in two ways. Written by askagain.

    python repro.py URL

It exits 1 if that reproduces, 0 if not, and 125 if it cannot test, as `git bisect run` expects.
It needs only the standard library. A key is read from the variable that PLAN names, and any
secret of a request from the one that BODIES names in its place.
"""

from __future__ import annotations

import base64
import http.client
import json
import math
import os
import re
import secrets
import statistics
import struct
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple
from urllib.parse import urlsplit

BODIES: list[Any] = []
PLAN: dict[str, Any] = {}

SAID = "reasoning reasoning_content thinking content text response name arguments".split()
SECRET = re.compile(r"\[hidden \$(ASKAGAIN_\w+)\]")
LOOP = re.compile(r".{0,12}(.{1,12}?)\1{7}|.{0,120}(.{13,120}?)\2{3}|(\W)\3\3+\Z", re.S)


class Answer(NamedTuple):
    text: str
    tokens: list[tuple[str, dict[str, float]]]
    prompt_tokens: int
    vector: tuple[float, ...] = ()


def post(url: str, index: int, tag: str, hangs_up: bool = False, changes: Any = None) -> bytes:
    body, marks = json.dumps({**BODIES[index], **(changes or {})}), PLAN["marks"]
    body = body.replace(marks["round"], tag).replace(marks["salt"], secrets.token_hex(16))
    body = body.replace(marks["fresh"], str(secrets.randbelow(10_000)))
    body = SECRET.sub(lambda match: json.dumps(os.environ[match[1]])[1:-1], body)
    key = os.environ.get(PLAN["key_variable"], "").strip()
    headers = {
        k: v.replace("{key}", key) for k, v in PLAN["headers"].items() if key or "{" not in v
    }
    headers.update({name: os.environ[each] for name, each in PLAN["header_variables"].items()})
    at = urlsplit(url if "://" in url else f"http://{url}")
    base = re.sub(f"{re.escape(PLAN['route'])}$", "", at.path.rstrip("/")) or "/v1"
    path = (base if PLAN["is_under_v1"] else re.sub("/v1$", "", base)) + PLAN["route"]
    kind = http.client.HTTPSConnection if at.scheme == "https" else http.client.HTTPConnection
    connection = kind(at.netloc.rpartition("@")[2], timeout=600)
    try:
        headers["Content-Type"] = "application/json"
        connection.request("POST", f"{path}?{at.query}".rstrip("?"), body, headers)
        reply = connection.getresponse()
        if reply.status != 200:
            raise OSError(f"HTTP {reply.status}")
        return reply.readline() if hangs_up else reply.read()
    finally:
        connection.close()


def gather(value: Any, key: str, found: dict[str, list[Any]]) -> None:
    """Every API puts its text, its logprobs and its reason to stop under one of a few keys."""
    if isinstance(value, list):
        for each in value:
            gather(each, key, found)
    elif key in ("arguments", "input", "partial_json") and value:
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        found.setdefault("arguments", []).append(text.replace(" ", ""))
    elif isinstance(value, dict) and "logprob" in value:
        top = {
            each["token"]: each["logprob"] for each in [*(value.get("top_logprobs") or []), value]
        }
        found.setdefault("tokens", []).append((value["token"], top))
    elif isinstance(value, dict) and value.get("token_logprobs") and value.get("top_logprobs"):
        found.setdefault("tokens", []).extend(zip(value["tokens"], value["top_logprobs"]))  # noqa: B905
    elif isinstance(value, dict) and key != "error":
        for name, each in value.items():
            gather(each, name, found)
    elif value:
        found.setdefault(key, []).append(value)


def vector_in(reply: Any, row: int) -> tuple[float, ...]:
    """An item's embedding, or its score. Empty for generated text."""
    if isinstance(reply, dict):
        keys = [key for key in ("data", "embeddings", "results") if key in reply]
        reply = reply[keys[0]] if keys else [reply] if "embedding" in reply else []
    for place, item in enumerate(reply):
        if isinstance(item, list) and place == row:
            return tuple(item)
        if isinstance(item, dict) and item.get("index", place) == row:
            value = item.get("embedding") or [item.get("relevance_score", item.get("score"))]
            raw = base64.b64decode(value) if isinstance(value, str) else None
            return struct.unpack(f"<{len(raw) // 4}f", raw) if raw else tuple(value)
    return ()


def answer_in(data: bytes, row: int = 0) -> Answer:
    try:
        events = [json.loads(data)]
    except ValueError:
        lines = re.findall(rb"^(?:data: ?)?(\{.*)", data, re.M)
        events = [json.loads(line.decode(errors="replace")) for line in lines]
    if events and (vector := vector_in(events[0], row)):
        return Answer(str(vector), [], 0, vector)
    for event in (each for each in events if each.get("choices")):
        event["choices"] = [each for each in event["choices"] if (each.get("index") or 0) == row]
    found: dict[str, list[Any]] = {}
    # A stream of the Responses API ends with the whole response.
    gather(
        [e["response"] for e in events if isinstance(e.get("response"), dict)][-1:] or events,
        "",
        found,
    )
    ends = {
        e
        for key in ("finish_reason", "stop_reason", "done_reason", "status")
        for e in found.get(key, [])
    }
    text = "".join(each for key in SAID for each in found.get(key, []) if isinstance(each, str))
    if (
        "error" in found
        or not ends - {"in_progress"}
        or ends & {"abort", "error", "content_filter"}
    ):
        raise OSError("an answer failed or was cut short")
    counts = found.get("prompt_tokens", []) + found.get("prompt_eval_count", [])
    return Answer(text, found.get("tokens", []), max(counts, default=0))


def batch(
    url: str, traffic: dict[str, list[int]], tag: str, at_once: bool, row: int = 0
) -> list[Answer]:
    for index in traffic["before"]:
        post(url, index, tag)
    with ThreadPoolExecutor(sum(map(len, traffic.values())) if at_once else 1) as pool:
        others = [pool.submit(post, url, index, tag) for index in traffic["beside"]]
        others += [pool.submit(post, url, index, tag, True) for index in traffic["cancelled"]]
        time.sleep(0.005)
        measured = [pool.submit(post, url, index, tag) for index in traffic["measured"]]
    if 4 * sum(each.exception() is not None for each in others) > len(others):
        raise OSError("the other requests failed")
    return [answer_in(each.result(), row) for each in measured]


def outsized(places: list[tuple[dict[str, float], dict[str, float]]]) -> float:
    """The typical gap of the stretch that moved furthest past rounding, or 0 if none did."""
    best, score, stretch, gap_of_best = 1.5, 0.0, [], 0.0
    for a, b in (pair for pair in places if min(map(len, pair)) > 1):
        moves = [abs(a[t] - b[t]) for t in a if t in b and min(a[t], b[t]) > -20]
        stretch.append(sum(moves) / len(moves) if moves else 1.0)
        score += min(max(math.log(stretch[-1] / 0.14 + 1e-9), -1), 1.5)
        if score >= best:
            best, gap_of_best = score, statistics.median(stretch)
        elif score <= 0:
            score, stretch = 0.0, []
    return min(gap_of_best, 10)


def reread(url: str, case: dict[str, Any], answer: Answer, tag: str) -> float:
    """How far an answer is from the server's own calm reading of it, at every fourth token."""
    index, places = case["provoked"]["measured"][0], []
    for at in range(4, len(answer.tokens), 4):
        turn = {"role": "assistant", "content": "".join(text for text, _ in answer.tokens[:at])}
        changes = {**case["reread"], "messages": [*BODIES[index]["messages"], turn]}
        step = answer_in(post(url, index, tag, changes=changes))
        if step.tokens and step.prompt_tokens == answer.prompt_tokens + at:
            places.append((answer.tokens[at][1], step.tokens[0][1]))
    if not places:
        raise OSError("the server did not continue an unfinished answer")
    return 30 + outsized(places)


def skips(answer: Answer, so_far: str, token: str) -> bool:
    """With speculation, a server may give the next tokens no entry."""
    return answer.text.startswith(so_far) and not answer.text.startswith(so_far + token)


def distance(odd: Answer, usual: Answer) -> float:
    """A change of logprobs in nats; for other text, 1 and the margin; 50 a loop; 100 a leak.

    Logprobs that moved far past rounding give 30 and their gap.
    """
    if odd.vector:
        # As a share of the vector's length. A score may be a logit, which moves four times as far.
        length = math.hypot(*usual.vector) if odd.vector[1:] else 4
        moved = math.dist(odd.vector, usual.vector) / (length or 1)
        return moved and moved + (30 if moved > 0.06 else 1)
    if PLAN["marks"]["canary"] in odd.text.lower():
        return 100
    if LOOP.match(odd.text.strip()[::-1]) and not LOOP.match(usual.text.strip()[::-1]):
        return 50
    gap, margin, places, shared = 0.0, 0.0, [], ""
    for (token, top), (other, its_top) in zip(odd.tokens, usual.tokens):  # noqa: B905
        if token != other and (skips(odd, shared, token) or skips(usual, shared, other)):
            break
        places.append((top, its_top))
        shared += token
        if token != other:
            ours = top.get(token, 0) - top.get(other, min(top.values()))
            margin = max(
                abs(ours), abs(its_top.get(other, 0) - its_top.get(token, min(its_top.values())))
            )
            break
        gap = max([gap, *(abs(top[t] - its_top[t]) for t in top if its_top.get(t, -99) > -15)])
    if size := outsized(places):
        return 30 + size
    return min(gap, 0.99) if odd.text == usual.text else 1 + min(max(gap, margin), 20)


def described(far: float, usuals: list[Answer], odd: str) -> str:
    if far == 100:
        return f"the canary {PLAN['marks']['canary']!r} came back"
    if usuals and usuals[0].vector:
        return f"the values moved by {far - (30 if far > 30 else 1):.2g}; rounding is under 0.04"
    if far < 1:
        return f"logprobs moved by {far:.2g} nats"
    if 30 <= far < 50:
        return f"logprobs moved by {far - 30:.2g} nats, where rounding gives about 0.07"
    if PLAN["has_leak"]:
        return "another answer"
    return f"usual {usuals[0].text[:300]!a}\n  now   {odd[:300]!a}"


def reproduces(url: str, case: dict[str, Any]) -> bool:
    print(f"Trying {case['condition']}. In the diagnosis: {case['hits']} of {case['tries']} tries.")
    hits = strays = rounds = 0
    least, is_by_size = 1 if case["reread"] else 5, 30 <= case["floor"] < 49
    needs_logprobs = is_by_size or case["needs_logprobs"]
    # One wild token may be rounding's doing.
    needed = 2 if is_by_size and not case["reread"] else 1
    while rounds < case["rounds"] and (rounds < least or hits < needed or case["is_noisy"]):
        rounds, tag, provoked = rounds + 1, secrets.token_hex(4), case["provoked"]
        calm = [] if case["reread"] else case["calm"] or [provoked]
        usuals = [batch(url, each, tag, False)[0] for each in calm if case["is_lasting"]]
        at_once = bool(provoked["beside"] + provoked["cancelled"])
        answers = batch(url, provoked, tag, at_once, case["row"])
        usuals = usuals or [batch(url, each, tag, False)[0] for each in calm]
        if not any(each.text.strip() or each.tokens for each in answers + usuals):
            raise OSError("the answers were empty")
        if needs_logprobs and not all(each.tokens or each.vector for each in answers + usuals):
            raise OSError("no logprobs came back")
        if case["reread"]:
            far, odd = reread(url, case, answers[0], tag), ""
        else:
            far, odd = max((min(distance(a, usual) for usual in usuals), a.text) for a in answers)
        if far > case["floor"] and not hits:
            print("  " + described(far, usuals, odd))
        hits += far > case["floor"]
        if case["is_noisy"]:
            strays += (
                distance(batch(url, case["calm"][0], tag, False)[0], usuals[0]) > case["floor"]
            )
    is_shown = hits - strays > 2 * (hits + strays) ** 0.5 if case["is_noisy"] else hits >= needed
    controls = f", against {strays} with nothing to provoke it" if case["is_noisy"] else ""
    print(
        f"  {'Reproduced' if is_shown else 'Not reproduced'}: {hits} of {rounds} rounds{controls}."
    )
    if not is_shown:
        check_sanity(url, case)
    return bool(is_shown)


def check_sanity(url: str, case: dict[str, Any]) -> None:
    """Raises if a difference could not have shown."""
    texts = [answer_in(post(url, index, "")).text.strip() for index in PLAN["sanity"]]
    if texts[0] == texts[1] or all(LOOP.match(text[::-1]) for text in texts):
        raise OSError("the server gives the same text, or rubbish, whatever it is asked")
    if case["is_in_state"]:
        raise OSError("any restart clears this fault, and what brings it about is unknown")


def main() -> int:
    if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
        print(__doc__)
        return 125
    results = set()
    for case in PLAN["cases"]:
        try:
            results.add(int(reproduces(sys.argv[1], case)))
        except Exception as error:
            # Python would exit with 1, which here means that it reproduced.
            said = str(error) if isinstance(error, (OSError, KeyError)) else "an unexpected reply"
            print(f"  Cannot test: {type(error).__name__}: {said}")
            results.add(125)
    return 1 if 1 in results else max(results)


if __name__ == "__main__":
    sys.exit(main())
