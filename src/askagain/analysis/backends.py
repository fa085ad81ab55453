"""Detection of what really answered the requests: several backends, or a response cache.

A backend is identified by the provider, model and fingerprint that a response reports.
"""

from collections import Counter
from collections.abc import Callable

from askagain.analysis.arm_results import ArmResults
from askagain.analysis.rates import mean_rate, observation
from askagain.schema.rates import BackendRate
from askagain.schema.response import Response
from askagain.schema.run import Run

_IDENTITY = ("provider", "model", "fingerprint")
_MAX_LISTED = 20

BackendNamer = Callable[[Response], str]


def backend_namer(run: Run) -> BackendNamer | None:
    """Return a function that names a response's backend by the fields that changed in the run.

    Return None if no field changed.
    """
    seen = {
        (response.provider, response.model, response.fingerprint)
        for response in run.responses
        if response.error is None
    }
    changed = [
        name
        for name, values in zip(_IDENTITY, zip(*seen, strict=True), strict=False)
        if len(set(values) - {None}) > 1
    ]
    if not changed:
        return None
    return lambda response: " / ".join(getattr(response, name) or "unnamed" for name in changed)


def backend_rates(results: ArmResults, namer: BackendNamer | None) -> list[BackendRate]:
    """Return the text disagreement rate within each backend, for those that answered most."""
    if namer is None:
        return []
    groups: dict[str, dict[str, list[Response]]] = {}
    for response in results.scorable:
        groups.setdefault(namer(response), {}).setdefault(response.prompt_id, []).append(response)
    sizes = {name: sum(map(len, prompts.values())) for name, prompts in groups.items()}
    rates = []
    for name in sorted(groups, key=lambda name: (-sizes[name], name))[:_MAX_LISTED]:
        observations = [
            observation(results.prompts[prompt_id].family, results.count("text", responses))
            for prompt_id, responses in groups[name].items()
            if len(responses) > 1 and not results.withheld("text")
        ]
        rates.append(BackendRate(backend=name, responses=sizes[name], text=mean_rate(observations)))
    return rates


def replay_evidence(results: ArmResults) -> str | None:
    """Return the evidence that a response cache answered, as a clause, or None."""
    if hits := sum(response.cache_hit for response in results.scorable):
        return f"a cache header marked {hits:,} of {len(results.scorable):,} responses as hits"
    repeats = [response for responses in results.by_prompt.values() for response in responses[1:]]
    free = sum(response.completion_tokens == 0 and not response.empty for response in repeats)
    if 2 * free > len(repeats):
        return f"{free:,} of {len(repeats):,} repeats had text and a usage of zero tokens"
    # Both are needed, because Ollama's three-digit ids collide by chance.
    identities = Counter((r.id, r.created) for r in results.scorable if r.id and r.created)
    shared = {identity: count for identity, count in identities.items() if count > 1}
    if not shared or results.run.server.reuses_ids:
        return None
    constant = _constant_ids(results.run)
    copies = sum(count - 1 for (reply_id, _), count in shared.items() if reply_id not in constant)
    if 2 * copies > len(repeats):
        return f"{copies:,} of {len(repeats):,} repeats had the id and creation time of another"
    return None


def _constant_ids(run: Run) -> set[str | None]:
    """Return the ids that came with several prompts or creation times, and so name no one reply.

    `transformers serve` calls every reply req_0, so two that are made in one second look alike.
    """
    uses = {(response.id, response.prompt_id, response.created) for response in run.responses}
    return {reply_id for reply_id, count in Counter(use[0] for use in uses).items() if count > 1}
