"""Whether the temperature and the seed reach the sampler, on open prompts of askagain's own."""

from askagain.analysis.diagnosis.ledger import Shot, is_answer
from askagain.analysis.diagnosis.sampler import ENOUGH_TO_CLEAR, ENOUGH_TO_FIND
from askagain.difference.measuring import LOGPROBS_ONLY, said_by
from askagain.experiments.diagnosis.bench import Bench, Order, Steps
from askagain.experiments.diagnosis.probing import Lead, Prober, Question
from askagain.measuring.routing import in_dialect
from askagain.measuring.settings import values_of
from askagain.schema.plan import Prompt, SamplingRole
from askagain.schema.volleys import Setup

# A user's prompt may have one likely answer at any temperature. This has none.
_TEXT = "Invent a strange name for a boat. Then invent five more."
# A model may open every answer, or its reasoning, with the same words. The last is for reasoning.
_CAPS = (12, 64, 256, 2048)


def check_sampler(prober: Prober, base: Setup) -> Steps[None]:
    bench = prober.bench
    refuses = bench.run.server.refuses
    if "temperature" in refuses or values_of(bench.settings, "temperature") == [None]:
        return
    body = {"messages": [{"role": "user", "content": _TEXT}]}
    own = Prompt(id="askagain/sampling-1", family="askagain/sampling", body=body, own=True)
    prompt = bench.adopt(in_dialect(own, bench.run.api or "", bench.settings.get("system")))
    has_seed = "seed" not in refuses

    def setup(role: SamplingRole, cap: int, temperature: int, seed: int | None) -> Setup:
        made = Setup(
            cap=max(cap, bench.dialect.least_cap),
            cache=base.cache,
            logprobs=False,
            sampling=(("temperature", temperature), ("seed", seed if has_seed else None)),
            vary_seed=role == "many_seeds" and has_seed,
        )
        bench.arm(made, role, [prompt])
        return made

    for cap in _CAPS:
        hot = setup("many_seeds", cap, 1, 1000)
        answers = yield from _answers(bench, hot, prompt)
        if _distinct(answers) == ENOUGH_TO_CLEAR or not _may_go_on(answers, cap):
            break
    if len(answers) < ENOUGH_TO_CLEAR:
        return
    if _distinct(answers) < ENOUGH_TO_CLEAR:
        orders = [Order("anchor", each, [prompt]) for each in (hot, setup("greedy", cap, 0, None))]
        yield from bench.send(orders * ENOUGH_TO_FIND)
    if has_seed and _distinct([shot for shot in bench.ledger.shots if shot.setup == hot]) > 2:
        seeded = setup("one_seed", cap, 1, 42)
        answers = yield from _answers(bench, seeded, prompt)
        if hits := [shot for shot in answers if shot.in_text]:
            question = Question("seed_ignored", seeded, setup("greedy", cap, 0, None), ())
            yield from prober.confirm(
                Lead(question, hits, len(hits), LOGPROBS_ONLY), is_capped=True
            )


def _answers(bench: Bench, setup: Setup, prompt: Prompt) -> Steps[list[Shot]]:
    shots = yield from bench.send([Order("anchor", setup, [prompt] * ENOUGH_TO_CLEAR)])
    return [shot for shot in shots if is_answer(shot.response)]


def _distinct(shots: list[Shot]) -> int:
    return len({said_by(shot.response) for shot in shots if is_answer(shot.response)})


def _may_go_on(answers: list[Shot], cap: int) -> bool:
    """Whether more tokens could show what these did not."""
    is_thinking = any(shot.response.empty for shot in answers)
    return any(shot.response.capped for shot in answers) and (is_thinking or cap < _CAPS[-2])
