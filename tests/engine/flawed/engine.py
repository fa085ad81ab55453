"""Continuous batching, a prefix cache in blocks of 16 tokens, and sampling, as vLLM has them."""

import queue
from collections.abc import Callable
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np

BLOCK = 16
MOST_BLOCKS = 2000
MOST_REQUESTS = 32
ROWS_AT_ONCE = 128


@dataclass
class Place:
    """A token, and (logprob, rank) by token id: for that token first, and then for the top ones."""

    token: int
    scores: dict
    finish_reason: str | None = None


@dataclass(eq=False)
class Request:
    prompt: list
    max_tokens: int
    temperature: float
    random: np.random.Generator
    salt: str | None
    top: int | None
    prompt_top: int | None
    deliver: Callable  # Called with each generated Place, on the engine's thread.

    abandoned: bool = False
    cached: int = 0  # Tokens of the prompt that came from the cache.
    length: int = 0  # Tokens whose keys and values were in `kv` before this step.
    kv: np.ndarray | None = None
    pending: list = field(default_factory=list)  # The tokens of this step.
    generated: list = field(default_factory=list)
    prompt_places: list = field(default_factory=list)


class PrefixCache:
    def __init__(self, bug):
        self.bug = bug
        self.blocks = {}

    def load(self, request):
        for span, key in blocks_of(request):
            if key not in self.blocks:
                break
            request.kv[..., span, :] = self.blocks[key]
            request.cached = span.stop

    def store(self, request):
        for span, key in blocks_of(request):
            if key not in self.blocks:
                block = self.bug.stored(request, request.kv[..., span, :])
                if block is not None:
                    self.blocks[key] = block.astype(ml_dtypes.bfloat16)
        while len(self.blocks) > MOST_BLOCKS:
            del self.blocks[next(iter(self.blocks))]


def blocks_of(request):
    """The whole blocks before the prompt's last token, which is always computed."""
    for end in range(BLOCK, len(request.prompt), BLOCK):
        yield slice(end - BLOCK, end), (request.salt, tuple(request.prompt[:end]))


class Engine:
    def __init__(self, model, bug):
        self.model = model
        self.bug = bug
        self.cache = PrefixCache(bug)
        self.waiting = queue.SimpleQueue()

    def run(self):
        batch = []
        while True:
            batch = [request for request in batch if not request.abandoned]
            while not batch or (len(batch) < MOST_REQUESTS and not self.waiting.empty()):
                request = self.waiting.get()
                if not request.abandoned:
                    self.start(request)
                    batch.append(request)
            batch = self.step(batch)

    def start(self, request):
        request.kv = self.model.empty_kv(len(request.prompt) + request.max_tokens)
        if request.prompt_top is None:
            self.cache.load(request)
        request.length = request.cached
        request.pending = request.prompt[request.cached :]
        self.bug.started(request)

    def step(self, batch):
        """Generate a token for each request, and return those that want more."""
        states = self.model.forward(batch)
        all_logits = self.model.logits(np.stack([rows[-1] for rows in states]))
        unfinished = []
        for request, rows, logits in zip(batch, states, all_logits, strict=True):
            if not request.generated:
                self.cache.store(request)
                if request.prompt_top is not None:
                    self.score_prompt(request, rows[:-1])
            place = self.advance(request, self.bug.logits(request, logits, batch))
            request.deliver(place)
            if place.finish_reason is None:
                unfinished.append(request)
        return unfinished

    def score_prompt(self, request, rows):
        for start in range(0, len(rows), ROWS_AT_ONCE):
            all_logits = self.model.logits(rows[start : start + ROWS_AT_ONCE])
            for token, logits in zip(request.prompt[start + 1 :], all_logits, strict=False):
                request.prompt_places.append(scored(token, logits, request.prompt_top))

    def advance(self, request, logits):
        token = sample(logits, request.temperature, request.random)
        request.length += len(request.pending)
        request.pending = [token]
        request.generated.append(token)
        place = Place(token, {}) if request.top is None else scored(token, logits, request.top)
        if token == self.model.end_token:
            place.finish_reason = "stop"
        elif len(request.generated) >= request.max_tokens:
            place.finish_reason = "length"
        return place


def sample(logits, temperature, random):
    if temperature < 1e-5:
        return int(logits.argmax())
    # A race of exponentials, as in vLLM: under one seed, only a close call changes the winner.
    weights = np.exp((logits - logits.max()) / temperature)
    return int((weights / random.standard_exponential(len(weights))).argmax())


def scored(token, logits, top):
    shifted = logits - logits.max()
    total = np.log(np.exp(shifted).sum())
    scores = {
        token: (float(shifted[token] - total), int(np.count_nonzero(logits >= logits[token])))
    }
    for rank, candidate in enumerate(best(logits, top), start=1):
        scores[candidate] = (float(shifted[candidate] - total), rank)
    return Place(token, scores)


def best(logits, count):
    """The top tokens. Ties are common in bfloat16, and go to the lower id, as in `sample`."""
    if not count:
        return []
    candidates = np.flatnonzero(logits >= np.partition(logits, -count)[-count])
    return candidates[np.argsort(-logits[candidates], kind="stable")[:count]].tolist()
