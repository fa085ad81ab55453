"""The card: one picture of a result, made to be posted. It holds no URL and no prompt text."""

import re

from askagain.render import distances, verdicts, wording
from askagain.render.canvas import BLUE, GREY, LEFT, RIGHT, RULE, Canvas
from askagain.schema.formatting import counted, percent
from askagain.schema.rates import Rate
from askagain.schema.report import Report

_AXIS_ENDS = (0.02, 0.04, 0.1, 0.2, 0.4, 0.6, 0.8, 1.0)
_TRACK = (290, 770)
_COLUMN = 520


def card_png(report: Report) -> bytes:
    canvas = Canvas()
    canvas.text(LEFT, 36, "askagain", 22, bold=True, colour=GREY)
    marks = "  ·  ".join(label.upper() for label in wording.labels(report))
    canvas.text(RIGHT, 36, marks, 22, bold=True, align="right")
    if report.comparison:
        _comparison(canvas, report)
    else:
        _single(canvas, report)
    canvas.line(LEFT, 596, RIGHT, 596, RULE)
    if codes := dict.fromkeys(warning.code for warning in report.warnings):
        canvas.text(LEFT, 606, "Warnings: " + ", ".join(codes), 17, bold=True)
    hashes = [
        report.run_sha256[:12],
        *([report.comparison.run_sha256[:12]] if report.comparison else []),
    ]
    canvas.text(RIGHT, 636, "run " + ", ".join(hashes), 16, colour=GREY, align="right")
    canvas.text(
        LEFT,
        636,
        "Bars are 95% intervals. Seeing no difference does not prove that there is none.",
        16,
        colour=GREY,
    )
    return canvas.png()


def _single(canvas: Canvas, report: Report) -> None:
    name, lead = report.headline.arm, report.lead
    arm = report.arms[name]
    canvas.text(LEFT, 78, _subject(report.conditions), 28, bold=True, height=68)
    differing = wording.DIFFERING[report.headline.level]
    if report.findings:
        found, _, rest = verdicts.verdict(report).partition(". ")
        canvas.text(LEFT, 160, found.removesuffix("."), 54, bold=True, height=100)
        fix = " ".join(dict.fromkeys(f.setting for f in verdicts.causes(report) if f.setting))
        canvas.text(LEFT, 268, f"{rest} Try: {fix}" if fix else rest, 20, colour=GREY)
        canvas.text(LEFT, 306, f"Pairs of identical requests that got {differing}:", 24)
    elif lead.rate is None:
        canvas.text(LEFT, 150, "No rate", 100, bold=True)
        canvas.text(LEFT, 280, f"Withheld: {lead.withheld}.", 28, height=70)
    else:
        canvas.text(LEFT, 146, _figure(lead), 104, bold=True)
        said = (
            "of pairs of identical requests got"
            if lead.rate
            else f"0 of {counted(lead.pairs, 'pair')} of identical requests got"
        )
        canvas.text(LEFT, 274, f"{said} {differing}", 30)
        canvas.text(
            LEFT,
            316,
            f"95% {'interval' if lead.rate else 'bound'}: {wording.interval_text(lead)}",
            22,
            colour=GREY,
        )
    rows: list[tuple[str, Rate]] = [(_arm_label(report, name), lead)]
    references = [contrast.b for contrast in report.contrasts if contrast.a == name]
    controls = [other for other, each in report.arms.items() if each.role == "control"]
    other = next(iter(references + controls), "")
    if other in report.arms and report.headline.level in report.arms[other].levels:
        rows.append((_arm_label(report, other), report.arms[other].levels[report.headline.level]))
    _intervals(canvas, rows, 392)
    facts = [
        f"{report.conditions['set']}, {counted(report.conditions['prompts'], 'prompt')}",
        wording.arm_conditions(arm),
    ]
    facts += [f"{arm.in_flight_mean:.1f} in flight"] if arm.in_flight_mean is not None else []
    facts += [f"outcome {report.outcome.name.partition(':')[0]}"] if report.outcome else []
    canvas.text(LEFT, 542, "  ·  ".join(facts), 18, colour=GREY, height=48)


def _comparison(canvas: Canvas, report: Report) -> None:
    other, contrast = report.comparison, wording.lead_contrast(report)
    assert other
    canvas.text(LEFT, 78, distances.verdict(report), 32, bold=True, height=82)
    sides = [
        (
            "A",
            LEFT,
            report.conditions,
            wording.arm_conditions(report.arms[other.arm_a]),
            contrast.within_a if contrast else None,
            other.latency and other.latency.a,
        ),
        (
            "B",
            RIGHT - _COLUMN,
            other.conditions,
            wording.schedule_text(other.conditions, other.cap_b),
            contrast.within_b if contrast else None,
            other.latency and other.latency.b,
        ),
    ]
    for side, x, conditions, schedule, rate, latency in sides:
        canvas.line(x, 170, x + _COLUMN, 170, RULE)
        canvas.text(
            x, 180, f"{side}: {_subject(conditions)}", 22, bold=True, width=_COLUMN, height=56
        )
        canvas.text(
            x,
            236,
            _figure(rate),
            60,
            bold=True,
        )
        canvas.text(
            x, 310, f"Its own pairs that got {wording.DIFFERING[other.level]}", 20, width=_COLUMN
        )
        speed = f"; {latency:.3g}\u00a0s\u00a0a\u00a0response" if latency else ""
        canvas.text(x, 340, schedule + speed, 16, colour=GREY, width=_COLUMN, height=44)
    if contrast:
        rows = [
            ("Within A", contrast.within_a),
            ("Within B", contrast.within_b),
            (f"Across, {counted(other.prompts, 'prompt')}", contrast.cross),
        ]
        _intervals(canvas, rows, 420)


def _intervals(canvas: Canvas, rows: list[tuple[str, Rate]], top: int) -> None:
    left, right = _TRACK
    highest = max((rate.shown[1] for _, rate in rows if rate.shown), default=1)
    end = next(end for end in _AXIS_ENDS if end >= highest)
    step = 52 if len(rows) < 3 else 48
    bottom = top + step * (len(rows) - 1) + 26
    for quarter in range(5):
        x = left + (right - left) * quarter / 4
        canvas.line(x, top - 22, x, bottom, RULE)
        canvas.text(x, bottom + 6, f"{100 * end * quarter / 4:g}%", 16, colour=GREY, align="centre")
    for index, (label, rate) in enumerate(rows):
        y, colour = top + step * index, GREY if index == 1 and len(rows) == 2 else BLUE
        canvas.text(LEFT, y - 13, label, 20, width=left - LEFT - 24, height=44)
        if rate.rate is not None and rate.shown:
            low, high, at = (
                left + (right - left) * share / end for share in (*rate.shown, rate.rate)
            )
            canvas.interval(low, high, at, y, colour)
        canvas.text(
            right + 26,
            y - 12,
            wording.rate_text(rate),
            18,
            width=RIGHT - right - 26,
        )


def _figure(rate: Rate | None) -> str:
    """A large 0% would be read as a claim that nothing ever differs."""
    if rate is None or rate.rate is None:
        return "No rate"
    return percent(rate.rate) if rate.rate else "None seen"


def _arm_label(report: Report, name: str) -> str:
    role, k = report.arms[name].role, report.arms[name].k
    if k is None:
        return "Imported"
    if role in ("main", "load"):
        return f"Under load, K={k}" if k > 1 else "Main, K=1"
    return {"control": "Control, K=1", "reference": "Alone, K=1"}.get(role or "", name)


def _subject(conditions: dict[str, object]) -> str:
    return re.sub(r"\w+://[^/\s]*/?", "", distances.subject(conditions))
