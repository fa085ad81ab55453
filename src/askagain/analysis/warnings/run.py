"""The warnings of a whole run, with those of its arms gathered by code."""

from collections.abc import Callable, Iterator

from askagain.analysis.arm_results import ArmResults
from askagain.analysis.warnings import Seen, answers, unmet_conditions, warning
from askagain.engines.catalogue import advice_for, engine_named
from askagain.schema.formatting import clipped, listed, percent
from askagain.schema.rates import ArmReport
from askagain.schema.report import RunWarning
from askagain.schema.run import Run

_ARM_CHECKS: dict[str, Callable[[ArmResults, ArmReport], Seen]] = {
    "unscorable": answers.unscorable,
    "replayed": answers.replayed,
    "empty_responses": answers.empty_responses,
    "no_outcome": answers.no_outcome,
    "grader_errors": answers.grader_errors,
    "same_answer_everywhere": answers.same_answer_everywhere,
    "low_concurrency": unmet_conditions.low_concurrency,
    "client_bottleneck": unmet_conditions.client_bottleneck,
    "queued": unmet_conditions.queued,
    "cache_not_bypassed": unmet_conditions.cache_not_bypassed,
    "first_response_differs": answers.first_response_differs,
    "mostly_censored": answers.mostly_censored,
    "few_prompts": answers.few_prompts,
}
# A diagnosis uses few prompts and short outputs on purpose, and tests first responses itself.
_NOT_IN_A_DIAGNOSIS = (
    "same_answer_everywhere",
    "first_response_differs",
    "mostly_censored",
    "few_prompts",
)


def run_warnings(
    run: Run, by_arm: dict[str, ArmResults], arms: dict[str, ArmReport]
) -> list[RunWarning]:
    warnings = list(_of_the_whole(run, arms))
    order = sorted(by_arm, key=lambda name: name != run.headline_arm)
    for code, check in _ARM_CHECKS.items():
        if run.kind == "diagnosis" and code in _NOT_IN_A_DIAGNOSIS:
            continue
        seen = {name: found for name in order if (found := check(by_arm[name], arms[name]))}
        if seen:
            name, (evidence, remedy) = next(iter(seen.items()))
            where = (
                f"In arm {name}, {evidence}"
                if len(arms) > 1
                else evidence[0].upper() + evidence[1:]
            )
            also = f" Also in: {listed(list(seen)[1:])}." if len(seen) > 1 else ""
            warnings.append(warning(code, f"{where}.{also}", remedy, list(seen)))
    return warnings


def _of_the_whole(run: Run, arms: dict[str, ArmReport]) -> Iterator[RunWarning]:
    if not run.intact:
        yield warning(
            "digest_mismatch",
            "The run file's content does not match its digest, so it was edited or damaged.",
            "Get an unedited copy before you trust these figures.",
        )
    if run.status != "complete":
        done, planned = (
            sum(a.requests for a in arms.values()),
            sum(a.planned for a in arms.values()),
        )
        yield warning(
            "partial_run",
            f"The run is partial ({run.status}): {done:,} of {planned:,} requests have a result."
            f" {run.status_detail}".strip(),
            "Repeat its command with --resume to finish it.",
        )
    if run.server.model_listed is False:
        yield warning(
            "model_not_listed",
            "The server does not list the model that was asked for, and answered anyway. "
            "The report names the model that the responses name.",
            "Check --model: llama-server answers for any name.",
        )
    engine = engine_named(run.server.engine)
    sent = {key for arm in run.arms for group in arm.requests for key in group.parameters}
    ignored = [name for name in engine.ignored_fields if name in sent] if engine else []
    dropped = {c.field: c.reason for c in run.preflight if c.action == "dropped"}
    if dropped or ignored:
        causes = [
            f"The server refused {field}, so it was left out"
            + (f" ({clipped(why, 160)})." if why else ".")
            for field, why in dropped.items()
        ]
        causes += [f"{run.server.engine} ignores {name} on this API." for name in ignored]
        remedy = "The figures hold for the requests without that."
        remedy += (
            " For logprobs, try --no-stream."
            if "logprobs" in dropped and "stream" not in dropped
            else ""
        )
        yield warning("parameter_dropped", " ".join(causes), remedy)
    if mixed := {name: arm for name, arm in arms.items() if arm.backends}:
        names = list(dict.fromkeys(b.backend for arm in mixed.values() for b in arm.backends))
        arm_name = run.headline_arm if run.headline_arm in mixed else next(iter(mixed))
        rates = [
            f"{clipped(b.backend, 80)}: "
            + (
                "no rate"
                if b.text.rate is None or not b.text.shown
                else f"{percent(b.text.rate)} (at most {percent(b.text.shown[1])})"
            )
            for b in mixed[arm_name].backends
        ]
        yield warning(
            "backends",
            f"The fingerprint, model or provider changed, so {len(names)} backends answered. "
            f"Text rate within each, in arm {arm_name}: {listed(rates, 4)}.",
            advice_for("backends", run.server.engine),
            list(mixed),
        )
