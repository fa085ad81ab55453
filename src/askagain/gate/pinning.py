"""From a run to a baseline of its variants' digests."""

from collections import Counter

from askagain.analysis.arm_results import ArmResults
from askagain.analysis.backends import replay_evidence
from askagain.analysis.blind_spots import Observed, false_answers, is_one_right_answer
from askagain.analysis.conditions import comparable_conditions
from askagain.analysis.resumes import change_on_resume
from askagain.analysis.warnings.faults import not_finite
from askagain.comparison.answers import used_cache
from askagain.comparison.hidden_text import hidden_spans
from askagain.comparison.matching import content_keys
from askagain.errors import EndpointError, InputError
from askagain.gate.pins import digested
from askagain.option_names import option_at
from askagain.schema.baseline import Baseline, PinnedPrompt
from askagain.schema.response import Response


def baseline_of(results: ArmResults, *, with_text: bool = False) -> Baseline:
    run = results.run
    if reason := results.withheld("text"):
        raise EndpointError(f"This run cannot be pinned: {reason}. Measure again.")
    if sighting := not_finite(run):
        raise EndpointError(f"This run cannot be pinned. {sighting.evidence} {sighting.remedy}")
    observed = Observed.of(results)
    if (false := false_answers(observed)) and not is_one_right_answer(observed):
        raise EndpointError(f"This run cannot be pinned: {false.evidence}. {false.remedy}")
    faults = {
        "it is redacted": run.redacted,
        "it does not match its digest": not run.intact,
        f"it is partial, so finish it with {option_at('resume', True)}": run.status != "complete",
        "most of its responses are empty": (
            2 * sum(r.empty for r in results.scorable) > len(results.scorable)
        ),
        "a response cache answered": replay_evidence(results),
        "the server's answers changed when it was resumed": change_on_resume(
            run, {results.arm.name: results}
        ),
    }
    if fault := next((fault for fault, holds in faults.items() if holds), None):
        raise InputError(
            f"This run cannot be pinned: {fault}. A baseline needs a sound, complete run."
        )
    keys = content_keys(results.prompts.values())
    hidden = hidden_spans(run.model_copy(update={"responses": results.scorable}))
    levels = [level for level in results.levels if not results.withheld(level)]
    return Baseline(
        simulated=run.simulated,
        outcome=run.outcome,
        conditions=comparable_conditions(run, results.arm),
        cached=used_cache(run, results.arm),
        prompts=[
            PinnedPrompt(
                id=prompt_id,
                key=keys[prompt_id].neutral,
                sent_key=keys[prompt_id].sent if results.prompts[prompt_id].neutral else None,
                variants={
                    level: dict(
                        sorted(
                            digested(map(results.key(level), results.by_prompt[prompt_id])).items()
                        )
                    )
                    for level in levels
                    if prompt_id in results.counts(level)
                },
                texts=_texts(results.by_prompt[prompt_id]) if with_text else {},
                hidden=hidden.get(prompt_id, []),
            )
            for prompt_id in results.counts("text")
        ],
    )


def _texts(responses: list[Response]) -> dict[str, int]:
    return dict(Counter(response.text for response in responses).most_common())
