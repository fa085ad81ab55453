"""Where a prompt's responses diverge, and how close the choice of token was there.

A variant is a distinct response at one level: outcome, text, reasoning or logprobs. A `Fork` is the
report's record of a divergence point. The margin is the logprob gap between the top two tokens
there, and drift is how far the logprobs of the same tokens differ between responses.
"""

import hashlib
import heapq
import json
import math
import shlex
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from pydantic_core import to_json

from askagain.analysis.arm_results import ArmResults, variants_of
from askagain.analysis.audit_size import floor_beside
from askagain.dialects import DIALECTS, dialect_named
from askagain.difference.alignment import has_holes
from askagain.difference.divergence import difference_of
from askagain.difference.judge import (
    Allowances,
    judge,
    overall,
    server_penalises,
    sets_a_penalty,
)
from askagain.schema.base import Level
from askagain.schema.findings import DifferenceKind
from askagain.schema.formatting import clipped
from askagain.schema.plan import FRESH_SALT
from askagain.schema.rates import Curve, Drift, Unit
from askagain.schema.report import Fork, Reading, Variant
from askagain.schema.response import Response
from askagain.schema.text import shared_length
from askagain.schema.tokens import Tokens
from askagain.secrecy.placeholders import PLACEHOLDER, without_user_ids
from askagain.stats.pairs import pair_rate

# The positions at which the divergence curve is evaluated.
POSITIONS = (16, 64, 256, 512, 1024)

Spelling = Callable[[Response], Sequence[Any]]
"""A function that gives a response as a sequence of token ids, token texts or characters."""

_MAX_DIVERGENCES = 5
_MAX_VARIANTS = 6
_READINGS: dict[DifferenceKind | None, Reading] = {
    "rounding": "near_tie",
    "corruption": "wide_margin",
}
_EXCERPT = 160
_MAX_CURL_LENGTH = 20_000


def has_all_tokens(response: Response) -> bool:
    """Tell whether the recorded tokens cover the whole response.

    llama.cpp leaves out a token that ends inside a character, and its end-of-text token.
    """
    tokens = response.tokens
    known = max(len(tokens.ids), len(tokens.text)) if tokens else 0
    if response.completion_tokens:
        return known >= response.completion_tokens - (not response.capped) and bool(
            known or response.empty
        )
    return "".join(tokens.text if tokens else ()) == response.reasoning + response.text


def token_spelling(responses: Sequence[Response]) -> Spelling:
    """Return a function that gives a response's token ids, or else its token texts.

    Ids are used if all the responses have them, since different pieces of characters print alike.
    """
    if all(
        response.tokens and len(response.tokens.ids) >= max(1, len(response.tokens.text))
        for response in responses
    ):
        return lambda response: response.tokens.ids if response.tokens else []
    return _token_texts


def _token_texts(response: Response) -> list[str]:
    return response.tokens.text if response.tokens else []


def entries(response: Response, max_tokens: int) -> Sequence[Any]:
    """Return the first tokens, each with its logprob and its top alternatives."""
    tokens = response.tokens
    return (
        list(zip(tokens.text, tokens.logprob, tokens.first_top(max_tokens), strict=False))
        if tokens
        else []
    )


def shared_entries(responses: Sequence[Response]) -> int:
    """Count the leading logprob entries that all the responses share.

    The entries are large, so they are unpacked one response at a time.
    """
    first, *others = responses
    shared = entries(first, len(first.tokens.text) if first.tokens else 0)
    for response in others:
        shared = shared[: shared_length([shared, entries(response, len(shared))])]
    return len(shared)


def divergence_curve(results: ArmResults, level: Level) -> Curve | None:
    """Return the share of pairs that have diverged by each position.

    The curve ends where the longest response does, or at the last of `POSITIONS`.
    """
    if level == "outcome" or results.run.redacted:
        return None
    by_prompt = results.counts(level)
    differing = [
        variants_of(results, level, prompt_id)
        for prompt_id, counts in by_prompt.items()
        if len(counts) > 1
    ]
    unit, spell = _unit_and_spelling(results, level, differing)

    def openings(response: Response) -> list[Hashable]:
        """Return a digest of the response up to each position."""
        if level == "logprobs" and response.tokens:
            return [response.tokens.digest(position) for position in positions]
        spelled = spell(response)
        return [hashlib.sha256(to_json(spelled[:position])).digest() for position in positions]

    longest = min(max(len(spell(response)) for response in results.scorable), POSITIONS[-1])
    if not longest:
        return None
    positions = [*(position for position in POSITIONS if position < longest), longest]
    shares: list[list[float]] = [[] for _ in positions]
    for variants in differing:
        prefixes: list[Counter[Hashable]] = [Counter() for _ in positions]
        for group in variants:
            for opening, counts in zip(openings(group[0]), prefixes, strict=True):
                counts[opening] += len(group)
        for share, counts in zip(shares, prefixes, strict=True):
            share.append(pair_rate(counts.values()))
    points = [
        (position, math.fsum(share) / len(by_prompt))
        for position, share in zip(positions, shares, strict=True)
    ]
    return Curve(unit=unit, points=points)


def _unit_and_spelling(
    results: ArmResults, level: Level, differing: list[list[list[Response]]]
) -> tuple[Unit, Spelling]:
    """Choose the unit of the divergence curve, and a function that splits a response into it."""
    is_complete = all(map(has_all_tokens, results.scorable))
    if level == "logprobs":
        return ("tokens" if is_complete else "logprob entries"), _token_texts
    # A reasoning model's tokens begin with its reasoning, so they do not locate the visible text.
    if is_complete and (level == "reasoning" or "reasoning" not in results.levels):
        spell = token_spelling(results.scorable)
        if all(
            len({tuple(spell(group[0])) for group in variants}) == len(variants)
            for variants in differing
        ):
            return "tokens", spell
    return "characters", (lambda response: response.reasoning) if level == "reasoning" else (
        lambda response: response.text
    )


def divergence_points(results: ArmResults) -> list[Fork]:
    """Return the divergence points of the least stable prompts.

    Prompts in which only the logprobs moved come last.
    """
    if results.run.redacted or results.withheld("text"):
        return []
    forks: list[Fork] = []
    differing: set[str] = set()
    for level in (level for level in results.levels if level != "outcome"):
        counts = results.counts(level)
        rates = {
            prompt_id: pair_rate(variants.values())
            for prompt_id, variants in counts.items()
            if len(variants) > 1 and prompt_id not in differing
        }
        differing |= rates.keys()
        room = max(_MAX_DIVERGENCES - len(forks), level == "logprobs")
        worst = heapq.nlargest(
            room,
            rates,
            key=lambda prompt_id: (_outcome_differs(results, prompt_id), rates[prompt_id]),
        )
        forks += [_divergence_point(results, level, prompt_id) for prompt_id in worst]
    return forks


def drift_of(results: ArmResults) -> Drift | None:
    """Measure how far logprobs differ between responses that have the same text."""
    if "logprobs" not in results.levels or results.withheld("logprobs") or results.run.redacted:
        return None
    drifts = []
    for prompt_id, counts in results.counts("logprobs").items():
        if len(counts) > 1:
            same_text = [
                group
                for group in variants_of(results, "text", prompt_id)
                if len(results.count("logprobs", group)) > 1
            ]
            drifts += (
                [max(_drift(_token_records(group)) for group in same_text)] if same_text else []
            )
    return Drift(prompts=len(drifts), largest=max(drifts, default=0))


def margin_at(responses: Sequence[Response]) -> float | None:
    """Return the logprob gap between the top two tokens where these responses diverge.

    If the responses disagree on the gap, return the widest.
    """
    records = _token_records(responses)
    if len(records) < 2:
        return None
    index = shared_length([tokens.text for tokens in records])
    distinct = {id(tokens): tokens for tokens in records if index < len(tokens.text)}
    logprobs = ([logprob for _, logprob in tokens.top_at(index)] for tokens in distinct.values())
    return max((top[0] - top[1] for top in logprobs if len(top) > 1), default=None)


def curl_line(results: ArmResults, prompt_id: str) -> str | None:
    """Return a curl command that sends the prompt as this arm did, or None if there can be none."""
    group, api = results.arm.group_of(prompt_id), results.run.api
    if group is None or api is None or api not in DIALECTS or results.run.redacted:
        return None
    dialect = dialect_named(api)
    parameters = {
        name: "change-me-each-time" if value == FRESH_SALT else value
        for name, value in group.parameters.items()
    }
    # ASCII JSON holds no control character, so the quoted line is safe to print and to paste.
    request = without_user_ids(dialect.request(results.prompts[prompt_id], parameters))
    body = json.dumps(request, separators=(",", ":"))
    if len(body) > _MAX_CURL_LENGTH:
        return None
    headers = {**dialect.auth_headers("$OPENAI_API_KEY"), **dialect.headers}
    header_flags = " ".join(f'-H "{name}: {value}"' for name, value in headers.items())
    # BASE_URL is as --base-url takes it, so with or without /v1, unless it has a path of its own.
    has_own_path = results.run.endpoint and results.run.endpoint.path_hash and dialect.is_under_v1
    url = (
        f"$BASE_URL{dialect.route}" if has_own_path else f"${{BASE_URL%/v1}}{dialect.default_path}"
    )
    data = PLACEHOLDER.sub(r"""'"${\1:?}"'""", shlex.quote(body))
    return f"curl \"{url}\" {header_flags} -H 'Content-Type: application/json' --data-raw {data}"


def _divergence_point(results: ArmResults, level: Level, prompt_id: str) -> Fork:
    """Describe where the prompt's variants diverge, and how each one continues."""
    # Reasoning comes first, so where it differs, that is where the responses diverge.
    if level == "text" and len(results.count("reasoning", results.by_prompt[prompt_id])) > 1:
        level = "reasoning"
    variants = variants_of(results, level, prompt_id)
    firsts = [group[0] for group in variants]
    texts = [response.reasoning if level == "reasoning" else response.text for response in firsts]
    records = (
        _token_records(firsts)
        if all(response.tokens and response.tokens.text for response in firsts)
        else []
    )
    if level == "logprobs":
        index = shared_entries(firsts)
    else:
        index = shared_length([tokens.text for tokens in records] or [""])
    cut = shared_length(texts)
    unit: Unit = "characters"
    position = cut
    if level == "logprobs":
        unit, position = "tokens" if all(map(has_all_tokens, firsts)) else "logprob entries", index
    elif all(map(has_all_tokens, firsts)):
        unit, position = "tokens", shared_length(list(map(token_spelling(firsts), firsts)))
    elif results.run.kind == "function" and (lists := _list_items(texts)):
        unit, position = "items", shared_length(lists)
        cut = len("[" + ",".join(lists[0][:position]))
        cut += all(text[cut : cut + 1] == "," for text in texts)
    if (
        records
        and texts[0].startswith(before := "".join(records[0].text[:index]))
        and len(before) <= cut
    ):
        cut = len(before)
    margin = None if level == "logprobs" or not records else margin_at(firsts)
    everyone = _token_records([response for group in variants for response in group])
    return Fork(
        arm=results.arm.name,
        prompt_id=prompt_id,
        prompt=clipped(results.prompts[prompt_id].text, _EXCERPT),
        level=level,
        responses=sum(map(len, variants)),
        distinct=len(variants),
        variants=[
            Variant(
                count=len(variants[rank]),
                text=clipped(texts[rank][cut:], _EXCERPT),
                token="".join(records[rank].text[index : index + 1]) if records else None,
            )
            for rank in range(min(len(variants), _MAX_VARIANTS))
        ],
        shared_prefix="…" + texts[0][cut - _EXCERPT : cut] if cut > _EXCERPT else texts[0][:cut],
        position=position + 1,
        unit=unit,
        margin=margin,
        drift=_drift(everyone) if records and (index or level == "logprobs") else None,
        reading=_reading(results, level, variants),
        curl=curl_line(results, prompt_id),
    )


def _list_items(texts: Sequence[str]) -> list[list[str]] | None:
    """Split each text into its items if all are JSON lists, as a function's value is stored."""
    try:
        values = [json.loads(text) for text in texts]
    except (ValueError, RecursionError):
        return None
    if not all(isinstance(value, list) for value in values):
        return None
    compact = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
    return [list(map(compact, value)) for value in values]


def _reading(results: ArmResults, level: Level, variants: list[list[Response]]) -> Reading:
    """Classify the divergence by judging the variants that are shown against the most common."""
    if level == "logprobs":
        return "drift_only"
    reference, *others = (group[0] for group in variants[:_MAX_VARIANTS])
    group = results.arm.group_of(reference.prompt_id)
    if group and group.flat().get("temperature") != 0 and not reference.vectors:
        return "sampling"
    floor = floor_beside(results)
    found = (difference_of(response, reference, samples=False, floor=floor) for response in others)
    unlike = list(filter(None, found))
    # The warning of corruption tells whether the model repeats itself, from the whole run.
    allowed = Allowances(
        loops=True,
        has_penalty=sets_a_penalty(group.flat() if group else {}) or server_penalises(results.run),
    )
    return _READINGS.get(overall(judge(difference, allowed) for difference in unlike), "unknown")


def _token_records(responses: Sequence[Response]) -> list[Tokens]:
    """Return the recorded tokens of the responses that have any.

    Return none at all if a response has missing tokens, since an index is then not a position.
    """
    if any(map(has_holes, responses)):
        return []
    return [response.tokens for response in responses if response.tokens and response.tokens.text]


def _drift(records: Sequence[Tokens]) -> float:
    """Return the largest logprob difference between responses, over the tokens that they share."""
    distinct = list({id(tokens): tokens for tokens in records}.values())
    shared = shared_length([tokens.text for tokens in distinct] or [""])
    columns = zip(*(tokens.logprob[:shared] for tokens in distinct), strict=True)
    return max((max(column) - min(column) for column in columns), default=0.0)


def _outcome_differs(results: ArmResults, prompt_id: str) -> bool:
    return "outcome" in results.levels and len(results.counts("outcome").get(prompt_id, ())) > 1
