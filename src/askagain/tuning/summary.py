"""A tuning: one table of settings, and the command line to use."""

import shlex
from collections.abc import Iterator
from dataclasses import replace

from askagain.diagnosis import summary as diagnosis
from askagain.diagnosis.verdict import causes, title_of
from askagain.engines.catalogue import engine_named
from askagain.render.blocks import Table
from askagain.render.summary import MINOR, Caveat, Check, Step, Summary
from askagain.schema.findings import Symptom, TuningReport, TuningRow
from askagain.schema.formatting import listed
from askagain.schema.report import Report
from askagain.tuning.commands import PORT
from askagain.wording.commands import Names, files_steps
from askagain.wording.conditions import coverage_sentence

_AS_GIVEN = "as given"
_USUAL_PORT = 8000


def summary(report: Report, tuning: TuningReport, symptom: Symptom, names: Names) -> Summary:
    diagnosed = diagnosis.summary(report, symptom, names)
    rows = [_cells(row, tuning) for row in tuning.rows]
    is_severe = symptom.kind in ("leak", "corruption") or (not tuning.codes and symptom.seen)
    found = [
        Check("✗", title_of(each.code), each.summary or each.evidence) for each in causes(report)
    ]
    return replace(
        diagnosed,
        verdict=_verdict(tuning, symptom, diagnosed.verdict),
        labels=[*diagnosed.labels, *([] if tuning.is_finished else ["Partial run"])],
        checks=found,
        table=Table(["", "answers", "throughput", "first token"], rows),
        is_table_shareable=True,
        examples=[],
        caveats=[
            *(
                [Caveat("As given", diagnosed.verdict, mark="✗", is_severe=True)]
                if is_severe and tuning.codes
                else []
            ),
            *_details(tuning),
            *(each for each in diagnosed.caveats if each.title != "Too small"),
        ],
        steps=[*_steps(report, tuning, names, diagnosed), *files_steps(names)],
    )


def _cells(row: TuningRow, tuning: TuningReport) -> list[str]:
    codes = dict.fromkeys([*tuning.codes, *row.new])
    left = listed([title_of(code).lower() for code in codes if code not in row.mended])
    answers = {
        "fixed": "steady" if row.settings == tuning.best else "held",
        "partly": f"vary: {left}" if left else "vary by start",
        "not_fixed": "vary",
        "undecided": "undecided",
        "not_started": "did not start",
    }
    if not row.settings:
        return [_AS_GIVEN, answers[row.verdict], "", ""]
    throughput, wait = row.throughput_ratio, row.first_token_ratio
    return [
        row.settings,
        answers[row.verdict],
        _unless_noise(throughput, tuning.noise)
        or f"{(throughput or 1) - 1:+.0%}".replace("-", "−"),
        _unless_noise(wait, tuning.first_token_noise) or _slower(wait or 1),
    ]


def _unless_noise(ratio: float | None, noise: float) -> str:
    if ratio is None:
        return "not timed"
    return "the same" if max(ratio, 1 / ratio) <= noise else ""


def _slower(ratio: float) -> str:
    times = max(ratio, 1 / ratio)
    return f"{times:.{1 if times < 10 else 0}f} × {'slower' if ratio > 1 else 'faster'}"


def _verdict(tuning: TuningReport, symptom: Symptom, diagnosed: str) -> str:
    reach = coverage_sentence(symptom.reach)
    if tuning.best:
        proof = f"It passed a diagnosis on a fresh start.{reach}"
        return f"Cheapest steady setting: {tuning.best}. {proof}"
    if tuning.best == "":
        return f"No difference was seen as given, nor across a restart.{reach}"
    if not tuning.is_finished:
        return "Stopped before any setting had held on two starts."
    if not tuning.codes and not symptom.seen:
        return "Undecided: nothing differed, but a restart was not seen to hold."
    if not tuning.codes:
        return f"{diagnosed} No launch setting bears on that."
    if len(tuning.rows) == 1:
        return f"{diagnosed} No setting is known for that on this engine."
    nearest = max(tuning.rows, key=lambda row: len(row.mended))
    if not nearest.mended:
        return "No setting held, and none fixed anything."
    mended = listed([title_of(code).lower() for code in nearest.mended])
    return f"No setting held. Nearest: {nearest.settings}, which fixes {mended}."


def _details(tuning: TuningReport) -> Iterator[Caveat]:
    for row in (row for row in tuning.rows if row.detail):
        title = "Did not start" if row.verdict == "not_started" else "Not steady"
        name = row.settings or _AS_GIVEN
        yield Caveat(title, f"{name}: {row.detail}", mark=MINOR, unquoted=f"{name}.")
    if tuning.rows[1:]:
        said = (
            f"The same: within {tuning.noise - 1:.0%} in throughput, or"
            f" {tuning.first_token_noise - 1:.0%} to the first token."
        )
        yield Caveat("Timings", said, mark=MINOR)


def _steps(
    report: Report, tuning: TuningReport, names: Names, diagnosed: Summary
) -> Iterator[Step]:
    if not tuning.is_finished:
        yield Step("To go on", "Repeat the command with --resume.")
    elif tuning.best and (words := names.server_command or tuning.command):
        engine = engine_named(report.conditions["engine"])
        port = str(engine.port if engine else _USUAL_PORT)
        yield Step("Start it with", words=[_quoted(word.replace(PORT, port)) for word in words])
    elif tuning.best is None:
        yield from (step for step in diagnosed.steps if step.title == "What to do")
        if tuning.codes:
            yield Step("To try others", "Give each with --try, as in --try='-fa off'.")


def _quoted(word: str) -> str:
    """A shell takes NAME=value for a variable only if the name is bare."""
    name, equals, value = word.partition("=")
    return f"{name}={shlex.quote(value)}" if equals and name.isidentifier() else shlex.quote(word)
