"""An audit or an import on one screen: how often answers differ, and one that did."""

from collections.abc import Iterator

from askagain.render import distances, variation, wording
from askagain.render.blocks import Block, Code, Paragraph, Row, Rows
from askagain.render.screens import parts
from askagain.schema.formatting import clipped, counted, percent, value_text
from askagain.schema.plan import SEED_FIELDS
from askagain.schema.report import Fork, Reading, Report
from askagain.schema.scores import Score

_READINGS: dict[Reading, str] = {
    "near_tie": "a near tie: looks like rounding",
    "wide_margin": "a wide margin: not rounding",
    "sampling": "sampled, so meant to differ",
}
_NAME_WIDTH = 30
_VARIANTS = 3


def screen(report: Report, names: parts.Names, room: int) -> Iterator[Block]:
    yield parts.heading(*facts(report))
    yield parts.BLANK
    if report.scores:
        yield from _score_table(report, room)
    elif report.score:
        yield from _score(report.score, room)
    else:
        yield from share_bars(report, room)
        if said := load_sentence(report):
            yield Code([said])
    if report.score or any(level.rate is not None for _, level in variation.shares(report)[1]):
        yield parts.BLANK
    fork = next((each for each in report.forks if each.reading != "drift_only"), None)
    if fork and room > 1 and not report.score:
        yield from (Code(fork_lines(fork)), parts.BLANK)
    # The range beside the rate says as much.
    warnings = [each for each in report.warnings if each.code != "few_prompts"]
    notes = [Row("·", "Note", note) for note in report.notes[: max(room - 3, 0)]]
    if report.kind == "import":
        notes = [Row("·", "Note", note) for note in report.notes[: max(room, 1)]]
    if rows := [*parts.warning_rows(warnings, room), *notes]:
        yield from (Rows(rows), parts.BLANK)
    yield Paragraph(wording.answer(report), tone="lead")
    why = [diagnose_row(names)] if is_worth_diagnosing(report) and not report.redacted else []
    if report.kind == "fingerprint" and not report.redacted:
        why = [
            parts.command_row(
                "It is made for", f"askagain compare {parts.path_word(names.run)}", '"$BASE_URL"'
            )
        ]
    yield Rows([*why, parts.everything_row(names)])


def facts(report: Report) -> list[str]:
    arm, conditions = report.arms[report.headline.arm], report.conditions
    size = f"{counted(conditions['prompts'], 'prompt')} × {arm.n:,} tries"
    if report.kind == "function":
        return [f"{conditions['set']}()", f"{arm.n:,} calls"]
    if report.kind == "fingerprint":
        # A check stops once it is sure, so its plan overstates it.
        size = counted(sum(each.requests for each in report.arms.values()), "request")
    if report.kind == "import":
        return [conditions["set"], *filter(None, [conditions["model"]]), size]
    temperature = f"temperature {value_text(arm.parameters.get('temperature'))}"
    return [distances.side_title(conditions), size, *([] if report.is_grid else [temperature])]


def share_bars(report: Report, room: int) -> Iterator[Block]:
    counts, rows = variation.shares(report)
    shown = [(name, variation.shown_share(rate)) for name, rate in rows[: 3 + 2 * room]]
    highest = max((share[1][1] for _, share in shown if share), default=1)
    table = [
        [clipped(name, _NAME_WIDTH), _bar(share[0], highest), variation.range_text(share[1])]
        if share
        else [clipped(name, _NAME_WIDTH), "no rate", ""]
        for name, share in shown
    ]
    if any(share for _, share in shown):
        yield parts.columns([["", counts, "95% range"], *table])
    if rest := rows[len(shown) :]:
        yield Code([f"and {len(rest):,} more, which -v shows"])


def load_sentence(report: Report) -> str | None:
    contrast = wording.lead_contrast(report)
    if not contrast or report.is_grid or not report.lead.rate:
        return None
    if contrast.noisier == "found":
        more = "under load than alone" if contrast.rate_difference.difference > 0 else "alone"
        return f"They vary more {more}."
    if contrast.changed == "found":
        return "Busy and idle answers also differ from each other."
    return "Too close to say that load is the cause."


def fork_lines(fork: Fork) -> list[str]:
    variants = fork.variants[:_VARIANTS]
    texts = [fork.shared_prefix + variant.text for variant in variants]
    labels = [f"{variant.count:,}×" for variant in variants]
    lines = parts.answer_lines(fork.prompt, labels, texts)
    notes = (
        [f"and {fork.distinct - len(variants):,} rarer"] if fork.distinct > len(variants) else []
    )
    if fork.unit == "items":
        return [*lines, f"  They part at item {fork.position}.", *notes]
    if fork.reading in _READINGS:
        column = 4 + max(map(len, labels)) + parts.parting(texts)[1]
        lines.append(f"{'  ' + ''.join(notes) + ' ':{column}}^ {_READINGS[fork.reading]}")
        return lines
    return lines + [f"  {note}" for note in notes]


def is_worth_diagnosing(report: Report) -> bool:
    """Not where answers differ only because they were sampled with no seed, as was meant."""
    if report.kind != "audit":
        return False
    arm = report.arms[report.headline.arm]
    is_sampled = bool(report.forks) and all(fork.reading == "sampling" for fork in report.forks)
    is_meant = is_sampled and arm.parameters.keys().isdisjoint(SEED_FIELDS)
    return any(level.rate for level in arm.levels.values()) and not is_meant


def diagnose_row(names: parts.Names) -> Row:
    return parts.command_row(
        "Find out why",
        f"askagain diagnose {parts.url_option(names.url)}",
        *names.again,
        f"--set {parts.path_word(names.run)}",
        *([f"--out {parts.path_word(names.after)}"] if names.after else []),
    )


def _bar(share: float, highest: float) -> str:
    return f"{percent(share):>6}  {parts.bar(share, highest)}"


def _score(score: Score, room: int) -> Iterator[Block]:
    always = round(score.always_pass * score.items)
    rows = [
        ["always pass", f"{always:,} of {counted(score.items, 'item')}"],
        ["flake", f"{score.flaky:,} of {counted(score.items, 'item')}"],
    ]
    if score.run_scores:
        rows.append(["each run's score", ", ".join(map(percent, score.run_scores))])
    yield parts.columns(rows)
    if score.runs_move_together:
        yield Code(["Whole runs move together, so the noise is that of their own scores."])
    if flaky := score.flaky_items[:room]:
        table = [[f"{e.passes:g} of {e.tries}", clipped(e.id, 24), e.prompt] for e in flaky]
        yield from (parts.BLANK, parts.columns([["passed", "item", ""], *table]))
        if score.flaky > len(flaky):
            yield Code([f"and {score.flaky - len(flaky):,} more, which -v shows"])


def _score_table(report: Report, room: int) -> Iterator[Block]:
    rows = [
        [
            clipped(name, _NAME_WIDTH),
            percent(score.mean),
            variation.score_noise(score),
            f"{score.flaky:,} of {score.items:,}",
        ]
        for name, score in report.scores.items()
    ]
    yield parts.columns([["", "score", "from run to run", "flake"], *rows[: 3 + 2 * room]])
    if rest := rows[3 + 2 * room :]:
        yield Code([f"and {len(rest):,} more, which -v shows"])
