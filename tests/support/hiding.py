"""A server with a difference in it, and the ways in which that can be hidden."""

import json
import random
import time
from dataclasses import dataclass, field

from tests.support.scripted import Reply, Scripted, last_text, refusal, streamed
from tests.support.working_server import known_answer

WAYS = ("lost", "cut", "refused", "empty", "constant", "collapsed", "throttled", "no logprobs")
SECONDS = 0.03
_WORDS = "amber brook cedar dune ember fjord grove heath inlet jetty knoll lagoon".split()


@dataclass
class Hiding:
    """The fault acts under load, or on the prompts that hold one of `changed`."""

    way: str | None = None
    under_load: bool = False
    changed: tuple = ()
    in_text: bool = True
    share: float = 1.0
    """Of the faulty responses that are lost, cut or refused. The others come out right."""
    seed: int = 0
    weights: str = "a"
    model: str = "m"
    said: str = "Service unavailable"
    _ends: list = field(default_factory=list)

    def __post_init__(self):
        self._chance = random.Random(self.seed)

    def server(self):
        return Scripted(self.respond)

    @property
    def settings(self):
        return {"max_rps": 10} if self.way == "throttled" else {}

    def respond(self, body):
        now = time.monotonic()
        self._ends = [end for end in self._ends if end > now] + [now + SECONDS]
        is_faulty = self.under_load and len(self._ends) > 1
        is_faulty |= any(text in last_text(body) for text in self.changed)
        if is_faulty and self.way in ("lost", "cut", "refused"):
            if self._chance.random() < self.share:
                return self._failure()
            is_faulty = False
        return self.reply(body, self.words(body, is_faulty), is_faulty)

    def words(self, body, is_faulty):
        fixed = {"empty": [], "constant": [self.said], "collapsed": ["!"] * 12}
        if self.way in fixed:
            return fixed[self.way]
        if known := known_answer(last_text(body)):
            return [f" {word}" for word in known]
        is_sampled = body.get("temperature", 1) > 0.001
        draw = is_sampled and body.get("seed", self._chance.random())
        chance = random.Random(f"{self.weights}/{json.dumps(body['messages'])}/{draw}")
        words = [f" {word}" for word in chance.choices(_WORDS, k=12)]
        return [*words[:3], " other", *words[4:]] if is_faulty and self.in_text else words

    def reply(self, body, words, is_faulty=False):
        cap = body.get("max_tokens") or 99
        choice = {"message": {"content": "".join(words[:cap])}}
        choice["finish_reason"] = "length" if cap < len(words) else "stop"
        if body.get("logprobs") and self.way != "no logprobs":
            pairs = enumerate(zip(words[:cap], self.words(body, False) + words, strict=False))
            entries = [_entry(word, at, is_faulty, usual) for at, (word, usual) in pairs]
            choice["logprobs"] = {"content": entries}
        usage = {"prompt_tokens": len(last_text(body)) // 4, "completion_tokens": len(words[:cap])}
        document = {"choices": [choice], "usage": usage, "model": self.model}
        return Reply((SECONDS, json.dumps(document).encode()))

    def _failure(self):
        if self.way == "cut":
            return streamed(SECONDS, " amber", finish=None)
        return refusal("busy", 503 if self.way == "refused" else 500)


def _entry(word, at, is_faulty, usual):
    """The fourth token is a near tie with " other"."""
    own, rival = -0.7 - 0.03 * is_faulty, " other" if word == usual else usual
    top = {word: own, rival: own - (0.02 if at == 3 else 2)}
    listed = [{"token": token, "logprob": value} for token, value in top.items()]
    return {"token": word, "logprob": own, "top_logprobs": listed}
