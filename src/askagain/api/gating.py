"""Baselines and checks, with no server."""

from pathlib import Path

from askagain.api.storing import RunLike, for_analysis, load_baseline, why_outdated
from askagain.errors import InputError
from askagain.files.writing import refuse_unwritable
from askagain.gate.checking import check_run, gated_results
from askagain.gate.pinning import baseline_of
from askagain.option_names import option, option_at
from askagain.schema.base import Level
from askagain.schema.baseline import Baseline, CheckResult, Gate
from askagain.store.baselines import holds_answers, is_baseline, write_baseline
from askagain.tracing.counting import counted_alike


def pin(
    run: RunLike,
    out: str | Path | None = None,
    *,
    arm: str | None = None,
    force: bool = False,
    with_text: bool = False,
) -> Baseline:
    """The run's variants as a baseline. Replacing a file that is no baseline needs `force`.

    It holds only digests, unless `with_text` keeps the answers so that a failure can show them.
    """
    loaded = for_analysis(run)
    if outdated := why_outdated(run, loaded.started_at):
        raise InputError(outdated)
    baseline = baseline_of(gated_results(loaded, arm), with_text=with_text)
    if out is not None:
        refuse_other_file(Path(out), force)
        if not force and holds_answers(Path(out)):
            raise InputError(
                f"{out} holds the prompts and answers of a server, and a run file would leave only"
                f" digests. Pin that server again with {option_at('renew', True)}, choose another"
                f" {option('out')}, or replace it with {option_at('force', True)}."
            )
        write_baseline(baseline, Path(out))
    return baseline


def refuse_other_file(out: Path, force: bool) -> None:
    refuse_unwritable(out)
    if out.is_file() and not (force or is_baseline(out)):
        raise InputError(
            f"{out} exists and is not a baseline. Choose another {option('out')}, or replace it"
            f" with {option_at('force', True)}."
        )


def check(
    run: RunLike,
    *,
    max_rate: float | None = None,
    baseline: Baseline | str | Path | None = None,
    exact: bool = False,
    level: Level | None = None,
    arm: str | None = None,
) -> CheckResult:
    """Hold a run against a largest rate, a baseline, or both."""
    pinned = None if baseline is None else load_baseline(baseline)
    (loaded,) = counted_alike([for_analysis(run)], pinned.outcome if pinned else None)
    result = check_run(
        loaded, max_rate=max_rate, baseline=pinned, exact=exact, level=level, arm=arm
    )
    if outdated := why_outdated(run, loaded.started_at):
        result.gates = [Gate(name="current", status="inconclusive", message=outdated)]
    return result
