"""How fast the server is, and so how long some traffic will take and how many tokens it will use.

A diagnosis chooses its depth by this, keeps to `--max-time` by it, and tells the time left. It is
fitted to the timings in the run, so a resumed run makes the same choices.
"""

from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass

import numpy as np

from askagain.diagnosis.evidence import Evidence, Result, is_answer
from askagain.dialects.request_parts import text_length, texts_of
from askagain.difference.alignment import generated_text
from askagain.runner.long_text import tokens_in_long_text
from askagain.schema.base import canonical
from askagain.schema.batches import Setup
from askagain.schema.plan import LONG_PROMPT, Prompt
from askagain.schema.response import Exchange

_CHARACTERS_A_TOKEN, _TEMPLATE_TOKENS = 4, 10
_BACKGROUND_PROMPT_TOKENS, _PREVIOUS_ANSWER_TOKENS = 35, 8
_MAX_ROUNDS_FITTED = 300
# Until a batch has been timed, a token beside the others is taken to cost this share of its own.
_SHARE_BESIDE = 0.5


@dataclass(frozen=True)
class Work:
    """Some traffic, counted by what takes time and by what is paid for."""

    rounds: float = 0
    """The requests, or the batches of them, that go one after another."""
    read: float = 0
    """The prompt tokens that no cache holds."""
    generated: float = 0
    """The tokens of the longest answer of each round."""
    beside: float = 0
    """The tokens of the other answers, which are generated at the same time."""
    measured: float = 0
    requests: float = 0
    """All requests, whether or not they are measured."""
    tokens: float = 0
    """All tokens, whether or not they are cached."""

    def __add__(self, other: "Work") -> "Work":
        return Work(*map(sum, zip(vars(self).values(), vars(other).values(), strict=True)))

    def __mul__(self, times: float) -> "Work":
        return Work(*(times * count for count in vars(self).values()))


@dataclass(frozen=True)
class ServerSpeed:
    """The seconds that a round, and a token of each kind, take."""

    a_round: float = 0
    read: float = 0
    generated: float = 0
    beside: float = 0
    between_requests: float = 0
    """The gap that `--max-rps` keeps."""

    def seconds(self, work: Work) -> float:
        """Return how long this traffic is likely to take."""
        at_the_server = work.rounds * self.a_round + work.read * self.read
        at_the_server += work.generated * self.generated + work.beside * self.beside
        return max(at_the_server, work.requests * self.between_requests)


def speed_in(evidence: Evidence) -> ServerSpeed:
    """Fit the server's speed to the latest rounds, by least squares of their relative errors."""
    from scipy.optimize import nnls

    rounds = list(_timed_rounds(evidence))[-_MAX_ROUNDS_FITTED:]
    max_rps = evidence.run.spec.settings.get("max_rps") if evidence.run.spec else None
    gap = 1 / max_rps if max_rps else 0
    if not rounds:
        return ServerSpeed(between_requests=gap)
    counts = np.array([astuple(work)[:4] for work, _ in rounds], float)
    fitted, _ = nnls(counts / [[seconds] for _, seconds in rounds], np.ones(len(rounds)))
    if not counts[:, 3].any():
        fitted[3] = _SHARE_BESIDE * fitted[2]
    # The last digits may differ between machines, and must not change what is sent.
    a_round, read, generated, beside = (float(f"{value:.3g}") for value in fitted)
    return ServerSpeed(a_round, read, generated, beside, gap)


def prompt_tokens(prompt: Prompt) -> int:
    """Estimate the length of a prompt that the server has not counted."""
    if prompt.is_long_input and prompt.family == LONG_PROMPT and prompt.source:
        return tokens_in_long_text(" ".join(texts_of(prompt.body)))
    tools = len(canonical(prompt.body["tools"])) if "tools" in prompt.body else 0
    return (text_length(prompt.body) + tools) // _CHARACTERS_A_TOKEN + _TEMPLATE_TOKENS


def lengths_of(result: Result) -> tuple[int, int]:
    """Return the tokens of a prompt and of its answer, estimated where the server gave no count."""
    response = result.response
    answer = 0 if response.vectors else len(generated_text(response)) // _CHARACTERS_A_TOKEN + 1
    return (
        response.prompt_tokens or prompt_tokens(result.prompt),
        response.completion_tokens or min(answer, result.setup.cap or answer),
    )


def work_of_a_batch(
    setup: Setup, measured: int, prompt: float, answer: float, *, has_lead_ins: bool = True
) -> Work:
    """Estimate one batch of so many requests, whose prompts and answers have about these lengths.

    Without `has_lead_ins`, a request that bypasses the cache has no copy of itself before it.
    """
    answer = min(answer, setup.cap or answer)
    work, is_cached = Work(), False
    for kind in setup.before:
        if kind == "other":
            work += _alone(_BACKGROUND_PROMPT_TOKENS, _PREVIOUS_ANSWER_TOKENS)
        elif not setup.rows and (setup.cache == "asis" or (has_lead_ins and setup.k == 1)):
            work += _alone(prompt, 1) * (measured if setup.fresh else 1)
            is_cached = setup.cache == "asis"
    others = max(setup.k - measured, 0) if setup.company else 0
    long_share = sum(kind in ("long", "holding") for kind in setup.company)
    other = _BACKGROUND_PROMPT_TOKENS + setup.long_words * long_share / max(len(setup.company), 1)
    requests = measured + others
    rounds = requests if setup.at_once == 1 and not setup.rows else 1
    return work + Work(
        rounds=rounds,
        read=others * other + (0 if is_cached else measured * prompt),
        generated=rounds * answer,
        beside=(requests - rounds) * answer,
        measured=measured,
        requests=requests,
        tokens=measured * prompt + others * other + requests * answer,
    )


def work_of_rereading(prompt: int, answer: int, stride: int, batch: int, *, by_steps: bool) -> Work:
    """Estimate the rereading of one answer, whose steps each read `batch` tokens afresh, if any."""
    if not by_steps:
        return _alone(prompt + answer, 1)
    steps = answer / stride + 1
    requests = 2 * steps if batch else steps
    read = prompt + max(steps * min(batch, prompt + answer / 2), answer)
    return Work(requests, read, requests, 0, 0, requests, requests * (prompt + answer / 2))


def _alone(prompt: float, answer: float) -> Work:
    return Work(1, prompt, answer, 0, 0, 1, prompt + answer)


def _timed_rounds(evidence: Evidence) -> Iterator[tuple[Work, float]]:
    """Yield each request that went alone and each batch, with the seconds that it took."""
    batches: dict[tuple[str, int, int], list[tuple[Exchange, int, int]]] = {}
    seen: set[str] = set()
    for index, result in enumerate(evidence.sent):
        response, (prompt, answer) = result.response, lengths_of(result)
        is_new = result.prompt.id not in seen and "itself" not in result.setup.before
        seen.add(result.prompt.id)
        # The first request may have had to wait for the model to load.
        if not (index and is_answer(response) and response.seconds) or result.setup.rows:
            continue
        if response.cached_tokens is not None:
            prompt = max(prompt - response.cached_tokens, 0)
        elif not (is_new or result.setup.cache == "bypass"):
            # A cache may have held it, so it says nothing of how fast a long prompt is read.
            prompt = min(prompt, _TEMPLATE_TOKENS)
        key = response.arm, response.part, response.turn if result.setup.at_once > 1 else -index
        batches.setdefault(key, []).append((response, prompt, answer))
    for other in evidence.filler:
        batch = batches.get((other.arm, other.part, other.turn))
        if batch and other.company and not other.error:
            prompt = other.prompt_tokens or _BACKGROUND_PROMPT_TOKENS
            batch.append((other, prompt, other.completion_tokens or batch[0][2]))
    return map(_round_of, batches.values())


def _round_of(batch: Sequence[tuple[Exchange, int, int]]) -> tuple[Work, float]:
    exchanges, prompts, answers = zip(*batch, strict=True)
    seconds = max(each.end or 0 for each in exchanges) - min(each.start or 0 for each in exchanges)
    return Work(1, sum(prompts), max(answers), sum(answers) - max(answers)), seconds
