"""What the factors are told of the server and the request."""

from askagain import limits
from askagain.experiments.diagnosis.bench import Bench
from askagain.factors.factor import Depth, Scene
from askagain.measuring.settings import single_overrides, values_of
from askagain.options import Settings
from askagain.schema.plan import Prompt
from askagain.schema.run import Run
from askagain.schema.volleys import Setup
from askagain.volleys.variants import text_length

USUAL_K, HIGH_K = 8, 32
_TOKENS_A_WORD = 1.25
_SPARE_TOKENS = 64
_LEAST_ROOM = 4


def load_range(run: Run, settings: Settings, *, thorough: bool) -> tuple[int, int]:
    """The K to begin at, and the most to climb to. Elsewhere, others may share the server."""
    is_ours = thorough or bool(run.endpoint and run.endpoint.is_loopback)
    first, top = values_of(settings, "k") * 2 or (USUAL_K, HIGH_K if is_ours else USUAL_K)
    slots = max(run.server.slots or top, 2)
    return min(first, slots), min(top, slots)


def scene_of(bench: Bench, base: Setup, prompts: list[Prompt], depth: Depth) -> Scene:
    run, standing, dialect = bench.run, bench.standing, bench.dialect
    first_k, top_k = load_range(run, bench.settings, thorough=depth == "thorough")
    arm = bench.arm(base)
    groups = [arm.group_of(prompt.id) or arm.requests[0] for prompt in prompts]
    refused = {*run.server.refuses, *(c.field for c in run.preflight if c.action == "dropped")}
    # A server that is not known may refuse a field that OpenAI's API does not have.
    fields = {"temperature", "seed", "stream", *(["top_k"] if run.server.engine else [])}
    is_zero_set = (single_overrides(bench.settings) | dict(base.sampling)).get("temperature") == 0
    is_misplaced = any("temperature" in dialect.misplaced_in(g.parameters) for g in groups)
    warm = [shot for shot in standing.shots if shot.arm.cache == "asis"]
    return Scene(
        base=base,
        depth=depth,
        found=standing.found,
        prompts=len(prompts),
        prompt_length=base.kept or max(text_length(prompt.body) for prompt in prompts),
        room=_room(bench, base),
        has_tools=any("tools" in prompt.body for prompt in prompts),
        is_at_zero=is_zero_set
        or (not is_misplaced and all(g.flat().get("temperature") == 0 for g in groups)),
        can_vary=frozenset(fields - refused),
        streams=bool(groups[0].parameters.get("stream", dialect.streams_lines)),
        can_bypass=standing.can_bypass,
        was_warm=any(map(standing.was_warm, warm)),
        first_k=first_k,
        top_k=first_k if standing.load and standing.load.queued else top_k,
        is_serial=standing.is_serial,
    )


def _room(bench: Bench, base: Setup) -> int:
    context = bench.run.server.context
    if context is None:
        return limits.WORDS
    plain = (shot for shot in bench.ledger.shots if not shot.prompt.source)
    used = max((shot.response.prompt_tokens or 0 for shot in plain), default=0)
    left = context - used - (base.cap or 0) - _SPARE_TOKENS
    return min(max(int(left / _TOKENS_A_WORD), _LEAST_ROOM), limits.WORDS)
