"""What the factors are told of the server and the request."""

from askagain import limits
from askagain.diagnosis.factors.factor import Depth, Facts
from askagain.diagnosis.search.planner import Planner
from askagain.dialects.request_parts import text_length
from askagain.engines.catalogue import Engine, engine_named
from askagain.options import Settings
from askagain.runner.settings import single_overrides, values_of
from askagain.runner.twins import extra_fields
from askagain.schema.batches import Setup
from askagain.schema.plan import Prompt
from askagain.schema.run import Run

USUAL_K, HIGH_K = 8, 32
_TOKENS_A_WORD = 1.25
_SPARE_TOKENS = 64
_MIN_ROOM = 4


def load_range(run: Run, settings: Settings, *, thorough: bool) -> tuple[int, int]:
    """The K to begin at, and the most to climb to. Elsewhere, others may share the server."""
    is_ours = thorough or bool(run.endpoint and run.endpoint.is_loopback)
    first, top = values_of(settings, "k") * 2 or (USUAL_K, HIGH_K if is_ours else USUAL_K)
    slots = run.server.slots or top
    return min(first, slots), min(top, slots)


def facts_of(planner: Planner, base: Setup, prompts: list[Prompt], depth: Depth) -> Facts:
    run, so_far, dialect = planner.run, planner.so_far, planner.dialect
    first_k, top_k = load_range(run, planner.settings, thorough=depth == "thorough")
    arm = planner.arm(base)
    groups = [arm.group_of(prompt.id) or arm.requests[0] for prompt in prompts]
    refused = {*run.server.refuses, *(c.field for c in run.preflight if c.action == "dropped")}
    # A server that is not known may refuse a field that OpenAI's API does not have.
    fields = {"temperature", "seed", "stream", *(["top_k"] if run.server.engine else [])}
    is_zero_set = (single_overrides(planner.settings) | dict(base.sampling)).get("temperature") == 0
    is_misplaced = any("temperature" in dialect.misplaced_in(g.parameters) for g in groups)
    is_listable = dialect.gives == "vectors" and bool(dialect.list_fields and prompts[1:])
    warm = [result for result in so_far.results if result.arm.cache == "asis"]
    return Facts(
        base=base,
        depth=depth,
        found=so_far.found,
        prompts=len(prompts),
        prompt_length=base.kept or max(text_length(prompt.body) for prompt in prompts),
        room=_room(planner, base),
        has_tools=any("tools" in prompt.body for prompt in prompts),
        is_at_zero=is_zero_set
        or (not is_misplaced and all(g.flat().get("temperature") == 0 for g in groups)),
        can_vary=frozenset(fields - refused - set(dialect.lacks)),
        streams=bool(groups[0].parameters.get("stream", dialect.streams_lines)),
        can_bypass=so_far.can_bypass,
        was_warm=any(map(so_far.was_warm, warm)),
        first_k=first_k,
        top_k=first_k if so_far.load and so_far.load.queued else top_k,
        is_serial=so_far.is_serial,
        has_load=top_k > 1 and not so_far.is_serial,
        preempts=(engine_named(run.server.engine) or Engine("unknown")).preempts,
        has_extra_fields=any(extra_fields(prompt.body, dialect) for prompt in prompts),
        generates=dialect.gives == "text",
        rows=next((p.rows for p in prompts if p.rows), "list" if is_listable else None),
    )


def _room(planner: Planner, base: Setup) -> int:
    context = planner.run.server.context
    if context is None:
        return limits.WORDS
    plain = (result for result in planner.evidence.results if not result.prompt.source)
    used = max((result.response.prompt_tokens or 0 for result in plain), default=0)
    left = context - used - (base.cap or 0) - _SPARE_TOKENS
    return min(max(int(left / _TOKENS_A_WORD), _MIN_ROOM), limits.WORDS)
