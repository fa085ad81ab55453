"""Shows an LLM server answering wrongly, or one request in two ways. Written by askagain.

    python repro.py URL

It exits 1 if that reproduces, 0 if not, and 125 if it cannot test, as `git bisect run` expects.
It needs only the standard library. A key is read from the variable that PLAN names, and any
secret of a request from the one that BODIES names in its position.
"""

from __future__ import annotations

import base64
import contextlib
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

TEXT_KEYS = "reasoning reasoning_content thinking content text response name arguments".split()
SECRET = re.compile(r"\[hidden \$(ASKAGAIN_\w+)\]")
# The kinds of difference between two answers, from the slightest to the worst.
SEVERITIES = "none logprobs text parser beyond_rounding degenerate leak".split()


class Divergence(NamedTuple):
    """How far one answer is from another: a severity, and a size within it."""

    severity: str
    nats: float = 0.0

    def rank(self) -> tuple[int, float]:
        return SEVERITIES.index(self.severity), self.nats


class Answer(NamedTuple):
    text: str
    tokens: list[tuple[str, dict[str, float]]]
    prompt_tokens: int
    vector: tuple[float, ...] = ()
    content: str = ""
    tool_names: str = ""
    arguments: str = ""
    total_tokens: int = 0
    is_capped: bool = False

    def length(self) -> int:
        """Return how many tokens were generated, or 0 if the reply does not say."""
        return self.total_tokens - self.prompt_tokens or len(self.tokens)


def post(url: str, index: int, tag: str, hangs_up: bool = False, changes: Any = None) -> bytes:
    """Send one of BODIES with its placeholders filled in, and return the reply."""
    body, marks = json.dumps({**BODIES[index], **(changes or {})}), PLAN["marks"]
    body = body.replace(marks["round"], tag).replace(marks["salt"], secrets.token_hex(16))
    body = body.replace(marks["fresh"], str(secrets.randbelow(10_000)))
    body = SECRET.sub(lambda match: json.dumps(os.environ[match[1]])[1:-1], body)
    key = os.environ.get(PLAN["key_variable"], "").strip()
    headers = {
        k: v.replace("{key}", key) for k, v in PLAN["headers"].items() if key or "{" not in v
    }
    headers.update(
        {name: os.environ[variable] for name, variable in PLAN["header_variables"].items()}
    )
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
            raise OSError(f"HTTP {reply.status}: {reply.read(200)!a}")
        return reply.readline() if hangs_up else reply.read()
    finally:
        connection.close()


def gather(value: Any, key: str, found: dict[str, list[Any]]) -> None:
    """Collect a reply's values by key, since every API uses one of a few for what matters."""
    if isinstance(value, list):
        for item in value:
            gather(item, key, found)
    elif key in ("arguments", "input", "partial_json") and value:
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        found.setdefault("arguments", []).append(text.replace(" ", ""))
    elif isinstance(value, dict) and "logprob" in value:
        top = {one["token"]: one["logprob"] for one in [*(value.get("top_logprobs") or []), value]}
        found.setdefault("tokens", []).append((value["token"], top))
    elif isinstance(value, dict) and value.get("token_logprobs") and value.get("top_logprobs"):
        found.setdefault("tokens", []).extend(zip(value["tokens"], value["top_logprobs"]))  # noqa: B905
    elif isinstance(value, dict) and value.get("type") in ("reasoning_text", "summary_text"):
        gather(value.get("text"), "reasoning", found)
    elif isinstance(value, dict) and key != "error":
        for name, inner in value.items():
            gather(inner, name, found)
    elif value:
        found.setdefault(key, []).append(value)


def vector_in(reply: Any, row: int) -> tuple[float, ...]:
    """Return an item's embedding or its score, or nothing for generated text."""
    if isinstance(reply, dict):
        keys = [key for key in ("data", "embeddings", "results") if key in reply]
        reply = reply[keys[0]] if keys else [reply] if "embedding" in reply else []
    for position, item in enumerate(reply):
        if isinstance(item, list) and position == row:
            return tuple(item)
        if isinstance(item, dict) and item.get("index", position) == row:
            value = item.get("embedding") or [item.get("relevance_score", item.get("score"))]
            raw = base64.b64decode(value) if isinstance(value, str) else None
            return struct.unpack(f"<{len(raw) // 4}f", raw) if raw else tuple(value)
    return ()


def answer_in(data: bytes, row: int = 0) -> Answer:
    """Read a reply, whether plain or streamed. Raise OSError if it is no whole answer."""
    try:
        events = [json.loads(data)]
    except ValueError:
        lines = re.findall(rb"^(?:data: ?)?(\{.*)", data, re.M)
        events = [json.loads(line.decode(errors="replace")) for line in lines]
    if events and (vector := vector_in(events[0], row)):
        return Answer(str(vector), [], 0, vector)
    for event in (event for event in events if event.get("choices")):
        event["choices"] = [c for c in event["choices"] if (c.get("index") or 0) == row]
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
    texts = {
        key: "".join(part for part in found.get(key, []) if isinstance(part, str))
        for key in TEXT_KEYS
    }
    if (
        "error" in found
        or not ends - {"in_progress"}
        or ends & {"abort", "error", "content_filter"}
    ):
        raise OSError("an answer failed or was cut short")

    def count(*keys: str) -> int:
        return sum(max(found.get(key, [0])) for key in keys)

    read = count("prompt_tokens", "prompt_eval_count", "input_tokens", "cache_read_input_tokens")
    content = texts["content"] + texts["text"] + texts["response"]
    return Answer(
        "".join(texts.values()),
        found.get("tokens", []),
        read,
        content=re.sub(r"\s*<think>.*?(?:</think>|\Z)", "", content, flags=re.S),
        tool_names=texts["name"],
        arguments=texts["arguments"],
        total_tokens=read + count("completion_tokens", "eval_count", "output_tokens"),
        is_capped=bool(ends & {"length", "max_tokens", "incomplete"}),
    )


def batch(
    url: str, traffic: dict[str, list[int]], tag: str, at_once: bool, row: int = 0
) -> list[Answer]:
    """Send the requests that come first, then the measured ones among their background load."""
    for index in traffic["before"]:
        post(url, index, tag)
    with ThreadPoolExecutor(sum(map(len, traffic.values())) if at_once else 1) as pool:
        others = [pool.submit(post, url, index, tag) for index in traffic["beside"]]
        others += [pool.submit(post, url, index, tag, True) for index in traffic["cancelled"]]
        time.sleep(0.005)
        measured = [pool.submit(post, url, index, tag) for index in traffic["measured"]]
    if 4 * sum(other.exception() is not None for other in others) > len(others):
        raise OSError("the other requests failed")
    return [answer_in(request.result(), row) for request in measured]


def gap_at(ours: dict[str, float], theirs: dict[str, float]) -> float | None:
    """Return how far the logprobs of one position moved, or None if too few are listed."""
    limits = PLAN["limits"]
    a, b = ({t: v for t, v in top.items() if v > limits["negligible"]} for top in (ours, theirs))
    likely = {token for top in (a, b) for token in top if top[token] > limits["unlikely"]}
    if min(len(a), len(b), len(likely)) < 2:
        return None
    if moves := [abs(a[token] - b[token]) for token in a if token in b and token in likely]:
        return sum(moves) / len(moves)
    # Each one's first token fell below the other's last.
    at_least = sum(abs(max(x.values()) - min(y.values())) for x, y in ((a, b), (b, a))) / 2
    is_full = min(len(a), len(b)) >= limits["alternatives"]
    return max(at_least, limits["nothing_in_common"] if is_full else 0.0)


def beyond_rounding(
    positions: list[tuple[dict[str, float], dict[str, float]]], scale: dict[str, Any]
) -> float:
    """Return the gap of the stretch or token that moved furthest past rounding, or else 0."""
    length, shift = PLAN["limits"]["stretch_tokens"], PLAN["limits"]["log_shift"]
    gaps = [gap for gap in (gap_at(*position) for position in positions) if gap is not None]
    padded = [gap + shift for gap in gaps + [scale["stretch"] / 4] * (length - len(gaps))]
    starts = range(len(padded) - length + 1)
    worst = max(statistics.geometric_mean(padded[at : at + length]) for at in starts) - shift
    if worst > scale["stretch"]:
        return float(worst)
    return max(gaps) if gaps and max(gaps) > (scale["token"] or math.inf) else 0.0


def reread(url: str, case: dict[str, Any], answer: Answer, tag: str) -> Divergence:
    """Compare an answer with the idle server's own reading of it, at every fourth token."""
    index, positions = case["provoked"]["measured"][0], []
    for count in range(4, len(answer.tokens), 4):
        turn = {"role": "assistant", "content": "".join(text for text, _ in answer.tokens[:count])}
        changes = {**case["reread"], "messages": [*BODIES[index]["messages"], turn]}
        step = answer_in(post(url, index, tag, changes=changes))
        if step.tokens and step.prompt_tokens == answer.prompt_tokens + count:
            positions.append((answer.tokens[count][1], step.tokens[0][1]))
    if not positions:
        raise OSError("the server did not continue an unfinished answer")
    gap = beyond_rounding(positions, case["scale"])
    return Divergence("beyond_rounding" if gap else "none", gap)


def skips(answer: Answer, before: str, token: str) -> bool:
    """Tell whether the next tokens have no entry, as happens with speculative decoding."""
    return answer.text.startswith(before) and not answer.text.startswith(before + token)


def repetition_in(text: str) -> str | None:
    """Tell whether a text ends in a "collapse" into a few characters, or in a longer "loop"."""
    patterns, backwards = PLAN["limits"]["repetition"], text.strip()[::-1]
    if match := re.match(patterns["collapse"], backwards, re.S):
        if not re.fullmatch(patterns["layout"], match[1] or match[2]):
            return "collapse"
        return "loop" if match[1] else None
    return "loop" if re.match(patterns["loop"], backwards, re.S) else None


def divergence_of_vectors(
    ours: tuple[float, ...], theirs: tuple[float, ...], limit: float
) -> Divergence:
    """Measure an embedding's move as a share of its length, and a score's as a probability's."""
    if ours == theirs:
        return Divergence("none")
    if ours[1:]:
        length = max(math.hypot(*ours), math.hypot(*theirs))
        moved = math.dist(ours, theirs) / length if len(ours) == len(theirs) else 2.0
    elif 0 <= ours[0] <= 1 and 0 <= theirs[0] <= 1:
        moved = abs(ours[0] - theirs[0])
    else:
        moved = abs(ours[0] - theirs[0]) / PLAN["limits"]["logits_a_probability"]
    return Divergence("beyond_rounding" if moved > limit else "text", moved)


def divergence(answer: Answer, reference: Answer, scale: dict[str, Any]) -> Divergence:
    """Measure how far an answer is from its reference, as askagain itself does."""
    limits = PLAN["limits"]
    if answer.vector:
        return divergence_of_vectors(answer.vector, reference.vector, scale["stretch"])
    if PLAN["marks"]["canary"] in answer.text.lower():
        return Divergence("leak")
    gap, margin, positions, shared = 0.0, None, [], ""
    for (token, top), (other, its_top) in zip(answer.tokens, reference.tokens):  # noqa: B905
        if token != other and (skips(answer, shared, token) or skips(reference, shared, other)):
            break
        positions.append((top, its_top))
        shared += token
        if token != other:
            ours = top.get(token, 0) - top.get(other, min(top.values()))
            theirs = its_top.get(other, 0) - its_top.get(token, min(its_top.values()))
            margin = max(abs(ours), abs(theirs))
            break
        both = ((top[t], its_top[t]) for t in top if t in its_top)
        gap = max(
            [gap, *(abs(a - b) for a, b in both if min(a, b) > limits["negligible_in_a_pair"])]
        )
    repetition = None if repetition_in(reference.text) else repetition_in(answer.text)
    # A small model may well talk in circles after a near tie.
    is_near_tie = margin is not None and margin <= scale["near_tie"]
    if repetition == "collapse" or (repetition and not is_near_tie):
        return Divergence("degenerate")
    if size := beyond_rounding(positions, scale):
        return Divergence("beyond_rounding", size)
    if answer.text != reference.text:
        return Divergence("text", max(gap, margin or 0))
    return Divergence("logprobs" if gap else "none", gap)


def passes(found: Divergence, threshold: dict[str, Any]) -> bool:
    """Tell whether a divergence counts. A threshold with no size covers its whole severity."""
    nats = math.inf if threshold["nats"] is None else threshold["nats"]
    return found.rank() > Divergence(threshold["severity"], nats).rank()


def described(found: Divergence, references: list[Answer], text: str, floor: float | None) -> str:
    if found.severity == "leak":
        return f"the canary {PLAN['marks']['canary']!r} came back"
    is_of_vectors = bool(references and references[0].vector)
    if is_of_vectors or found.severity in ("logprobs", "beyond_rounding"):
        moved = f"moved by {found.nats:.2g}"
        moved = f"the values {moved}" if is_of_vectors else f"logprobs {moved} nats"
        if not floor:
            return f"{moved}; the server's own rounding was not measured"
        return f"{moved}, {found.nats / floor:.1f} times the {floor:.2g} that rounding gave"
    if PLAN["has_leak"]:
        return "another answer"
    return f"usual {references[0].text[:300]!a}\n  now   {text[:300]!a}"


def one_round(
    url: str, case: dict[str, Any], tag: str, is_by_size: bool
) -> tuple[Divergence, list[Answer], Answer]:
    """Send a case's traffic once. Return its worst divergence, the references, and that answer."""
    provoked = case["provoked"]
    idle = [] if case["reread"] else case["references"] or [provoked]
    references = [batch(url, traffic, tag, False)[0] for traffic in idle if case["is_lasting"]]
    at_once = bool(provoked["beside"] + provoked["cancelled"])
    answers = batch(url, provoked, tag, at_once, case["row"])
    references = references or [batch(url, traffic, tag, False)[0] for traffic in idle]
    if not any(answer.text.strip() or answer.tokens for answer in answers + references):
        raise OSError("the answers were empty")
    has_logprobs = all(answer.tokens or answer.vector for answer in answers + references)
    if (is_by_size or case["needs_logprobs"]) and not has_logprobs:
        raise OSError("no logprobs came back")
    if case["reread"]:
        return reread(url, case, answers[0], tag), references, answers[0]
    nearest = [
        (min((divergence(a, r, case["scale"]) for r in references), key=Divergence.rank), a)
        for a in answers
    ]
    worst, answer = max(nearest, key=lambda pair: pair[0].rank())
    return worst, references, answer


def reproduces(url: str, case: dict[str, Any]) -> bool:
    """Send rounds of one case until it has shown, or would have."""
    print(f"Trying {case['condition']}. In the diagnosis: {case['hits']} of {case['tries']} tries.")
    hits = control_hits = rounds = longest = 0
    threshold, min_rounds = case["threshold"], 1 if case["reread"] else 5
    is_by_size = threshold["severity"] == "beyond_rounding" and threshold["nats"] is not None
    # One wild token may be rounding's doing.
    needed = 2 if is_by_size and not case["reread"] else 1
    while rounds < case["rounds"] and (rounds < min_rounds or hits < needed or case["is_noisy"]):
        rounds, tag = rounds + 1, secrets.token_hex(4)
        worst, references, answer = one_round(url, case, tag, is_by_size)
        longest = max(longest, answer.length())
        if passes(worst, threshold) and not hits:
            print("  " + described(worst, references, answer.text, case["scale"]["floor"]))
        hits += passes(worst, threshold)
        if case["is_noisy"]:
            control = batch(url, case["references"][0], tag, False)[0]
            control_hits += passes(divergence(control, references[0], case["scale"]), threshold)
    is_shown, controls = hits >= needed, ""
    if case["is_noisy"]:
        is_shown = hits - control_hits > 2 * (hits + control_hits) ** 0.5
        controls = f", against {control_hits} with nothing to provoke it"
    print(
        f"  {'Reproduced' if is_shown else 'Not reproduced'}: {hits} of {rounds} rounds{controls}."
    )
    if not is_shown:
        check_length(longest, case.get("from_token", 0))
        check_sanity(url, case)
    return is_shown


def shows_the_fault(url: str, rule: dict[str, Any], answers: list[Answer]) -> bool:
    """Tell whether a batch's answers show the fault of a failed check."""
    test, number, first = rule["test"], rule["number"], answers[0]
    if test in ("tokens_at_most", "tokens_apart_at_most", "passes_context", "ends_at"):
        if not first.prompt_tokens:
            raise OSError("the server gave no token counts")
        apart = answers[-1].prompt_tokens - first.prompt_tokens
        if test == "ends_at":
            return bool(first.total_tokens == number)
        if test == "passes_context":
            return first.total_tokens > (context_of(url) or number) + 2
        return bool((first.prompt_tokens if test == "tokens_at_most" else apart) <= number)
    if test == "lacks_words":
        asked = [has_words(a, words) for a, words in zip(answers, rule["words"]) if words]  # noqa: B905
        return 2 * sum(asked) < len(asked)
    if test == "flat":
        if not first.tokens:
            raise OSError("no logprobs came back")
        return bool(statistics.median(max(top.values()) for _, top in first.tokens) < number)
    if test == "only_reasoning":
        return not (first.content.strip() or first.arguments or first.is_capped)
    if test in ("broken_call", "not_json"):
        text = first.content if test == "not_json" else first.arguments
        return not (first.is_capped or is_json(text))
    if test == "empty":
        return not first.text.strip()
    if test == "same_answer":
        return len({answer.text for answer in answers}) == 1
    if test == "collapse":
        return repetition_in(first.text) == "collapse"
    return bool(re.search(rule["pattern"], first.content + first.tool_names))


def context_of(url: str) -> int | None:
    """Ask llama.cpp or Ollama for the context that it has now, since a fix may be a larger one."""
    at = urlsplit(url if "://" in url else f"http://{url}")
    kind = http.client.HTTPSConnection if at.scheme == "https" else http.client.HTTPConnection
    for path in ("/v1/models", "/api/ps"):
        with contextlib.closing(kind(at.netloc.rpartition("@")[2], timeout=60)) as connection:
            connection.request("GET", path)
            sizes = rb'"(?:n_ctx|context_length|max_model_len)": ?(\d+)'
            if size := re.search(sizes, connection.getresponse().read()):
                return int(size[1])
    return None


def has_words(answer: Answer, words: list[str]) -> bool:
    """Tell whether an answer holds the one word that was asked for, or two of several in order."""
    said = " ".join(word for word in re.findall("[a-z]+", answer.text.lower()) if word in words)
    pairs = [f"{word} {after}" for word, after in zip(words, words[1:])]  # noqa: B905, RUF007
    return any(part in said for part in pairs or words)


def is_json(arguments: str) -> bool:
    """Tell whether a text is JSON, or is the arguments of several tool calls that each are."""
    try:
        json.loads(f"[{arguments.replace('}{', '},{')}]")
    except ValueError:
        return False
    return True


def failure_in(url: str, check: dict[str, Any], tag: str) -> str | None:
    """Send a batch whose requests should all be answered, and say how one was not."""
    try:
        answers = batch(url, check["traffic"], tag, check["at_once"])
    except (OSError, http.client.HTTPException) as error:
        is_refused = check["rule"]["is_no_refusal"] and str(error).startswith("HTTP 4")
        if is_refused or str(error).startswith(("HTTP 401", "HTTP 403", "HTTP 404", "HTTP 429")):
            raise
        return str(error)
    number = check["rule"]["number"]
    if any(a.is_capped and 0 < a.total_tokens - a.prompt_tokens <= number for a in answers):
        return "an answer was cut short"
    return None if all(answer.text for answer in answers) else "an answer was empty"


def fails_again(url: str, check: dict[str, Any]) -> bool:
    """Send rounds of a failed check's traffic until its fault has shown, or would have."""
    print(f"{check['summary']} In the diagnosis: {check['hits']} of {check['tries']} tries.")
    # The server must answer at all, or a failure would show nothing.
    answer_in(post(url, PLAN["sanity"][0], ""))
    longest = 0
    for rounds in range(1, check["rounds"] + 1):
        tag = secrets.token_hex(4)
        if check["rule"]["test"] == "fails":
            seen = failure_in(url, check, tag)
        else:
            answers = batch(url, check["traffic"], tag, check["at_once"])
            longest = max(longest, answers[0].length())
            counts = ", ".join(str(answer.prompt_tokens) for answer in answers)
            text = "an answer" if PLAN["has_leak"] else ascii(answers[-1].text[-300:])
            is_shown = shows_the_fault(url, check["rule"], answers)
            seen = f"{text}, with prompt tokens: {counts}" if is_shown else None
        if seen:
            print(f"  Reproduced in round {rounds}: {seen}")
            return True
    print(f"  Not reproduced in {check['rounds']} rounds.")
    if check["rule"]["test"] == "collapse":
        check_length(longest, int(check["rule"]["number"]))
    check_sanity(url, check)
    return False


def check_length(longest: int, from_token: int) -> None:
    """Raise OSError if every answer ended before the token at which the fault begins."""
    if 0 < longest < from_token:
        raise OSError(f"the fault begins at token {from_token}, and no answer passed {longest}")


def check_sanity(url: str, case: dict[str, Any]) -> None:
    """Raise OSError if a difference could not have shown."""
    texts = [answer_in(post(url, index, "")).text.strip() for index in PLAN["sanity"]]
    if texts[0] == texts[1] or all(map(repetition_in, texts)):
        raise OSError("the server gives the same text, or rubbish, whatever it is asked")
    if case.get("is_in_state"):
        raise OSError("any restart clears this fault, and what brings it about is unknown")


def main() -> int:
    if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
        print(__doc__)
        return 125
    results = set()
    for case in PLAN["checks"] + PLAN["cases"]:
        try:
            results.add(int((fails_again if "rule" in case else reproduces)(sys.argv[1], case)))
        except Exception as error:
            # Python would exit with 1, which here means that it reproduced.
            reason = str(error) if isinstance(error, (OSError, KeyError)) else "an unexpected reply"
            print(f"  Cannot test: {type(error).__name__}: {reason}")
            results.add(125)
    return 1 if 1 in results else max(results)


if __name__ == "__main__":
    sys.exit(main())
