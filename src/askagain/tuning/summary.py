"""The summary of a tuning: one table of the settings that were tried, and the command to use."""

import shlex
from collections.abc import Iterator
from dataclasses import replace

from askagain.diagnosis import summary as diagnosis
from askagain.diagnosis.verdict import causes, title_of
from askagain.difference.size_words import in_brief
from askagain.engines.catalogue import engine_named
from askagain.render.blocks import Table
from askagain.render.summary import MINOR, Caveat, Check, Step, Summary
from askagain.schema.checks import failed
from askagain.schema.findings import Finding, Symptom, TuningReport, TuningRow
from askagain.schema.formatting import counted, listed
from askagain.schema.report import Report
from askagain.tuning.commands import PORT
from askagain.wording.commands import Names, files_steps
from askagain.wording.conditions import coverage_sentence
from askagain.wording.speed import longer_wait, lost_throughput, timing_caveat, under_load

_ABOUT = (
    "askagain diagnosed the server as it was given, and then restarted it with one setting after"
    " another, to find the cheapest under which identical requests get identical answers."
)
_AS_GIVEN = "as given"
_DEFAULT_PORT = 8000


def summary(report: Report, tuning: TuningReport, symptom: Symptom, names: Names) -> Summary:
    """Build the summary of a tuning, on top of the summary of its first diagnosis."""
    diagnosed = diagnosis.summary(report, symptom, names)
    if failed(report.checks):
        return replace(diagnosed, verdict=f"{diagnosed.verdict} Fix that before you tune it.")
    rows = [_cells(row, tuning) for row in tuning.rows]
    is_severe = symptom.kind in ("leak", "corruption") or (not tuning.codes and symptom.seen)
    found = list(map(_as_given, causes(report)))
    return replace(
        diagnosed,
        verdict=_verdict(tuning, symptom, diagnosed.verdict),
        labels=[*diagnosed.labels, *([] if tuning.is_finished else ["Partial run"])],
        about=_ABOUT,
        chart=None,
        evidence=[],
        sections=[
            replace(section, title=f"The server as given: {section.title.lower()}", is_open=False)
            for section in (*diagnosed.evidence, *diagnosed.sections)
        ],
        checks=found,
        table=Table(["settings", "answers", "throughput", "first token"], rows),
        is_table_shareable=True,
        examples=[],
        caveats=[
            *(
                [Caveat("As given", diagnosed.verdict, mark="✗", is_severe=True)]
                if is_severe and tuning.codes
                else []
            ),
            *_details(tuning),
            # Once a setting has passed, how far the first diagnosis went no longer matters.
            *(diagnosed.warnings if tuning.best else diagnosed.caveats),
        ],
        steps=[*_steps(report, tuning, names, diagnosed), *files_steps(names)],
    )


def _as_given(finding: Finding) -> Check:
    """Return the line for a cause that was found before any setting was added."""
    size = in_brief(finding.size) if finding.size and finding.size.gap else ""
    harmless = "That looks like rounding." if finding.kind == "rounding" else ""
    note = " ".join(filter(None, [size, harmless, finding.how_sure]))
    return Check(MINOR, "As given", finding.summary or finding.evidence, note=note)


def _cells(row: TuningRow, tuning: TuningReport) -> list[str]:
    """Return a row's cells: its settings, its answers, its throughput and its first-token time."""
    codes = dict.fromkeys([*tuning.codes, *row.new])
    remaining = listed([title_of(code).lower() for code in codes if code not in row.mended])
    answers = {
        "fixed": "steady" if row.settings == tuning.best else "held",
        "partly": f"vary with {remaining}" if remaining else "vary by start",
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
    """Return the words for a ratio that is missing or within the noise, or else an empty string."""
    if ratio is None:
        return "not timed"
    return "no change" if max(ratio, 1 / ratio) <= noise else ""


def _slower(ratio: float) -> str:
    """Word a ratio of times as so many times slower or faster."""
    times = max(ratio, 1 / ratio)
    return f"{times:.{1 if times < 10 else 0}f} × {'slower' if ratio > 1 else 'faster'}"


def _verdict(tuning: TuningReport, symptom: Symptom, diagnosed: str) -> str:
    """Name the cheapest steady setting, or say why there is none."""
    coverage = coverage_sentence(tuning.reach or symptom.reach)
    if tuning.best:
        count = f", in {counted(tuning.comparisons, 'comparison')}" if tuning.comparisons else ""
        proof = f"It passed a diagnosis on a fresh start{count}.{coverage}"
        sentences = [f"Cheapest steady setting: {tuning.best}.", _cost(tuning), proof]
        return " ".join(filter(None, sentences))
    if tuning.best == "":
        return f"No difference was seen as given, nor across a restart.{coverage}"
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
    fixed = listed([title_of(code).lower() for code in nearest.mended])
    return f"No setting held. Nearest: {nearest.settings}, which fixes {fixed}."


def _cost(tuning: TuningReport) -> str:
    """Say what the best setting costs in speed, or nothing if it was not timed."""
    row = next(row for row in tuning.rows if row.settings == tuning.best)
    given, costs = tuning.speed_as_given, []
    if (ratio := row.throughput_ratio) and ratio * tuning.noise < 1:
        costs.append(lost_throughput(ratio, given.tokens_per_second if given else None))
    elif ratio and ratio < 1:
        costs.append(f"any loss of throughput is under {_hidden_loss(tuning)}")
    if (wait := row.first_token_ratio) and wait > tuning.first_token_noise:
        costs.append(longer_wait(wait, given.first_token_seconds if given else None))
    return under_load(costs, tuning.timed_load) if costs or ratio else ""


def _hidden_loss(tuning: TuningReport) -> str:
    """Return the largest loss of throughput that the timing could not tell from noise."""
    return f"{1 - 1 / tuning.noise:.0%}"


def _details(tuning: TuningReport) -> Iterator[Caveat]:
    """Yield each row's detail as a caveat, and then how the rows were timed."""
    for row in (row for row in tuning.rows if row.detail):
        title = "Did not start" if row.verdict == "not_started" else "Not steady"
        name = row.settings or _AS_GIVEN
        yield Caveat(title, f"{name}: {row.detail}", mark=MINOR, unquoted=f"{name}.")
    if tuning.rows[1:] and tuning.timed_load:
        noise = f"“No change” may hide a loss of {_hidden_loss(tuning)} in throughput."
        yield timing_caveat(tuning.timed_load, noise)


def _steps(
    report: Report, tuning: TuningReport, names: Names, diagnosed: Summary
) -> Iterator[Step]:
    """Yield what to do next: resume, start the server with the best setting, or try others."""
    if not tuning.is_finished:
        yield Step("To go on", "Repeat the command with --resume.")
    elif tuning.best and (words := names.server_command or tuning.command):
        engine = engine_named(report.conditions["engine"])
        port = str(engine.port if engine else _DEFAULT_PORT)
        quoted = [_quoted(word.replace(PORT, port)) for word in words]
        note = "Folders and keys are left out of this command, so put yours back."
        yield Step("Start it with", words=quoted, note="" if names.server_command else note)
    elif tuning.best is None:
        yield from (step for step in diagnosed.steps if step.title == "What to do")
        if tuning.codes:
            yield Step("To try others", "Give each with --try, as in --try='-fa off'.")


def _quoted(word: str) -> str:
    """Quote a word for a shell, which takes NAME=value for a variable only if the name is bare."""
    name, equals, value = word.partition("=")
    return f"{name}={shlex.quote(value)}" if equals and name.isidentifier() else shlex.quote(word)
