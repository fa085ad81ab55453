"""What a diagnosis tells the user to do next: change a setting, confirm a fix, or report a bug."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from askagain.diagnosis.detectors.restart import RESTARTS_NOT_TRIED
from askagain.diagnosis.factor import TEXT_HELD
from askagain.diagnosis.factors.sampling import MUST_SAMPLE
from askagain.diagnosis.registry import cause_named
from askagain.diagnosis.state import EnginePath
from askagain.diagnosis.verdict import causes
from askagain.render.summary import Step
from askagain.schema.checks import HealthCheck, failed
from askagain.schema.findings import (
    Finding,
    Symptom,
    most_severe,
)
from askagain.schema.report import Report
from askagain.wording.checks import advice_steps
from askagain.wording.commands import (
    NEEDS_A_SERVER,
    Names,
    diagnose_step,
    files_steps,
    needs,
    path_word,
    pin_step,
    url_option,
)

_TUNE = "askagain tune -- YOUR SERVER COMMAND --port {port}"
_TUNE_NOTE = (
    "Put in the command that starts your server, and leave {port} as it is. askagain restarts the"
    " server, and finds the cheapest settings under which its answers repeat."
)
_NO_BUG = (
    "Rounding is no bug, so a report is only worth it where the engine promises equal answers."
)
_SETTINGS = "These are the server's own launch settings."
_IF_NEEDED = "They may cost speed, and you need them only if answers must be identical."


def next_steps(report: Report, symptom: Symptom, names: Names) -> Iterator[Step]:
    """Yield what to do next: change settings, confirm the fix, report the bug or search further."""
    found, against = causes(report), report.against
    advised, broken = most_severe(found, report.checks), failed(report.checks)
    yield from advice_steps(broken)
    # Dropping what reuses a twin's text is narrower than turning the whole cache off.
    is_narrowed = any(finding.twin and finding.setting for finding in advised)
    of_the_cache = (
        finding for finding in advised if cause_named(finding.code).engine_path is EnginePath.CACHE
    )
    wider = [
        finding.setting
        for finding in of_the_cache
        if is_narrowed and finding.setting and not finding.twin
    ]
    if settings := dict.fromkeys(
        finding.setting for finding in advised if finding.setting and finding.setting not in wider
    ):
        # A variable goes before the server's command, and a flag after.
        ordered = sorted(settings, key=lambda setting: "=" not in setting)
        note = f"{_SETTINGS} {_IF_NEEDED}" if symptom.kind == "rounding" else _SETTINGS
        yield Step("Restart with", words=[" ".join(ordered)], note=note)
    if wider:
        yield Step("If that is too little", f"Add {wider[0]}, which costs far more.")
    # Where only logprobs moved, there is nothing to do beside a setting.
    needed = [
        finding
        for finding in advised
        if not finding.setting and (finding.reaches_text is not False or not settings)
    ]
    advice = dict.fromkeys(finding.advice for finding in needed)
    if needed and all(
        finding.reaches_text is False and finding.kind == "rounding" for finding in needed
    ):
        remedies = (text.removeprefix(TEXT_HELD).strip() for text in advice)
        yield Step("What to do", TEXT_HELD, note=f"If you do: {' '.join(remedies)}")
    else:
        yield from map(Step, ("What to do", "And"), advice)
    if against and against.verdict == "fixed":
        if symptom.seen and symptom.kind != "rounding" and not report.redacted:
            yield diagnose_step(replace(names, after=_next_file(report, names)))
        else:
            yield pin_step(names)
    elif against or broken or any(map(_can_be_fixed, found)):
        yield from _confirmation(report, [*broken, *found], names)
    if (found or broken) and (names.folder or names.is_shared):
        files = "issue.md and repro.py" if report.reproduction else "issue.md"
        where = f", in {names.folder}" if names.folder else ", from this report"
        note = _NO_BUG if symptom.kind == "rounding" and not broken else ""
        yield Step("To report it", files + where, is_private=True, note=note)
    else:
        yield from files_steps(names, "To report it" if found or broken else "Everything")
    if broken:
        return
    if symptom.cut_short in ("time", "tokens") and not against:
        limit = "--max-time" if symptom.cut_short == "time" else "--max-total-tokens"
        yield Step("To go further", f"Diagnose again with a higher {limit}.")
    elif report.not_tried and not (
        found or against or symptom.cut_short or report.conditions.get("thorough")
    ):
        more = "That sends many more requests, with longer prompts and answers."
        yield Step("To go further", "Diagnose again with --thorough.", note=more)
    if RESTARTS_NOT_TRIED in report.not_tried and not report.conditions.get("hosted"):
        yield Step("Try restarts", words=[_TUNE], note=_TUNE_NOTE)
    elif not against and any(finding.setting for finding in advised):
        yield Step("Or tune it", words=[_TUNE], note=_TUNE_NOTE)


def _can_be_fixed(finding: Finding) -> bool:
    """Tell whether repeating the diagnosis could show a fix. A router still has its providers."""
    return finding.summary != MUST_SAMPLE and not finding.providers


def _confirmation(
    report: Report, found: list[HealthCheck | Finding], names: Names
) -> Iterator[Step]:
    """Yield the step whose command confirms a fix, if such a command can be given."""
    before = names.before or (report.against.file if report.against else names.run)
    if report.recheck_options is not None and (before or report.against):
        earlier = path_word(before) if before else '"$DIAGNOSIS_FILE"'
        words = [f"askagain diagnose {url_option(names.url)}", *report.recheck_options]
        words += [f"--against {earlier}", f"--out {path_word(_next_file(report, names))}"]
        yield Step("Then confirm", words=words, note=needs(before, "DIAGNOSIS_FILE"))
    elif found and found[0].command:
        yield Step("Then confirm", words=[found[0].command], is_private=True, note=NEEDS_A_SERVER)


def _next_file(report: Report, names: Names) -> str:
    """Return a name for the next run's file.

    It is never the run's own file, which the command would refuse to replace.
    """
    run = Path(names.run or "after.json")
    is_taken = report.against or (names.run and run.name == "after.json")
    return names.after or str(run.with_name(f"{run.stem}-2.json" if is_taken else "after.json"))
