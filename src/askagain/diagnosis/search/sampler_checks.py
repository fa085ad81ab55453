"""Whether the temperature and the seed reach the sampler, on open prompts of askagain's own."""

from askagain.diagnosis.findings.evidence import Result, is_answer
from askagain.diagnosis.findings.sampler import ENOUGH_TO_CLEAR, ENOUGH_TO_FIND
from askagain.diagnosis.search.planner import PlannedBatch, Planner, Steps
from askagain.diagnosis.search.probing import Lead, Prober, Question
from askagain.difference.alignment import generated_text
from askagain.difference.divergence import LOGPROBS_ONLY
from askagain.runner.requests import min_cap_of
from askagain.runner.routing import in_dialect
from askagain.runner.settings import values_of
from askagain.schema.batches import Setup
from askagain.schema.plan import Prompt, SamplingRole

# A user's prompt may have one likely answer at any temperature. This has none.
_TEXT = "Invent a strange name for a boat. Then invent five more."
# A model may open every answer, or its reasoning, with the same words. The last is for reasoning.
_CAPS = (10, 64, 256, 2048)


def check_sampler(prober: Prober, base: Setup) -> Steps[None]:
    planner = prober.planner
    refuses = planner.run.server.refuses
    if "temperature" in refuses or values_of(planner.settings, "temperature") == [None]:
        return
    body = {"messages": [{"role": "user", "content": _TEXT}]}
    own = Prompt(id="askagain/sampling-1", family="askagain/sampling", body=body, own=True)
    prompt = planner.adopt(in_dialect(own, planner.run.api or "", planner.settings.get("system")))
    has_seed = "seed" not in refuses

    def setup(role: SamplingRole, cap: int, temperature: int, seed: int | None) -> Setup:
        made = Setup(
            cap=max(cap, min_cap_of(planner.run)),
            cache=base.cache,
            logprobs=False,
            sampling=(("temperature", temperature), ("seed", seed if has_seed else None)),
            vary_seed=role == "many_seeds" and has_seed,
        )
        planner.arm(made, role, [prompt])
        return made

    for cap in _CAPS:
        hot = setup("many_seeds", cap, 1, 1000)
        answers = yield from _answers(planner, hot, prompt)
        if _distinct(answers) == ENOUGH_TO_CLEAR or not _may_go_on(answers, cap):
            break
    if len(answers) < ENOUGH_TO_CLEAR:
        return
    if _distinct(answers) < ENOUGH_TO_CLEAR:
        volleys = [
            PlannedBatch("anchor", each, [prompt]) for each in (hot, setup("greedy", cap, 0, None))
        ]
        yield from planner.send(volleys * ENOUGH_TO_FIND)
    if (
        has_seed
        and _distinct([result for result in planner.evidence.results if result.setup == hot]) > 2
    ):
        seeded = setup("one_seed", cap, 1, 42)
        answers = yield from _answers(planner, seeded, prompt)
        if hits := [result for result in answers if result.in_text]:
            question = Question("seed_ignored", seeded, setup("greedy", cap, 0, None), ())
            yield from prober.confirm(
                Lead(question, hits, len(hits), LOGPROBS_ONLY), is_capped=True
            )


def _answers(planner: Planner, setup: Setup, prompt: Prompt) -> Steps[list[Result]]:
    results = yield from planner.send([PlannedBatch("anchor", setup, [prompt] * ENOUGH_TO_CLEAR)])
    return [result for result in results if is_answer(result.response)]


def _distinct(results: list[Result]) -> int:
    return len(
        {generated_text(result.response) for result in results if is_answer(result.response)}
    )


def _may_go_on(answers: list[Result], cap: int) -> bool:
    """Whether more tokens could show what these did not."""
    is_thinking = any(result.response.empty for result in answers)
    return any(result.response.capped for result in answers) and (is_thinking or cap < _CAPS[-2])
