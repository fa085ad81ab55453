"""The report as blocks, in two lengths: for -v in a terminal, and in full."""

from collections.abc import Iterator

from askagain.render import distances, tables, variation, wording
from askagain.render.blocks import Block, Code, Heading, Paragraph, Table, one_line
from askagain.render.checks import change_lines
from askagain.schema.formatting import clipped, counted, p_text, percent
from askagain.schema.report import Fork, Report

Blocks = Iterator[Block]

_ROWS_IN_TERMINAL = 8
_ROWS_IN_FULL = 200
# So that a fork's lines fit 80 columns.
_EXCERPT = 70
LEGEND = (
    "An arm is one condition. A level is what was compared: the outcome, the exact text, the"
    " reasoning, or the model's token probabilities (logprobs)."
)


def for_terminal(report: Report) -> Blocks:
    yield from _body(report, is_full=False)


def in_full(report: Report) -> Blocks:
    yield from _body(report, is_full=True)
    yield from _titled("Conditions", tables.conditions(report))
    yield Paragraph(FOOTNOTE, tone="quiet")


FINDINGS_NOTE = "Intervals and bounds in findings are 95%, on these prompts only."
FOOTNOTE = (
    "Intervals are two-sided 95%. Seeing no disagreement does not prove that there is none. "
    "A contrast is evidence about what was varied, not proof of a mechanism. "
    "The command askagain verify recomputes these figures from the run file."
)


def opening(report: Report) -> Blocks:
    yield Paragraph(wording.answer(report), tone="lead")
    arm = report.arms[report.headline.arm]
    sides = [("A" if report.comparison else "", report.conditions, wording.arm_conditions(arm))]
    if other := report.comparison:
        sides.append(("B", other.conditions, wording.schedule_text(other.conditions, other.cap_b)))
    if report.kind in ("trace", "function") and not report.comparison:
        sides = [("", report.conditions, f"{counted(arm.n, 'run')}, {arm.k} at a time")]
    if "written" in report.arms and report.findings and not report.comparison:
        sides = [("", report.conditions, counted(report.conditions["prompts"], "prompt"))]
    for side, conditions, schedule in sides:
        yield Paragraph(
            f"{distances.subject(conditions)}; set {conditions['set']}; {schedule}.", side
        )
    if not report.findings and not report.comparison:
        yield Paragraph(wording.explanation(report))
    yield from caveats(report)


def caveats(report: Report) -> Blocks:
    if report.simulated:
        yield Paragraph(wording.SIMULATED, tone="quiet")
    if wording.is_burst(report):
        yield Paragraph(wording.BURST, tone="quiet")
    yield from (Paragraph(note, tone="quiet") for note in report.notes)


def findings(report: Report) -> Blocks:
    if not report.findings:
        return
    yield Heading("Findings")
    yield Table(
        ["Finding", "Status", "Evidence"],
        [[f.code, wording.STATUS[f.status], f.evidence] for f in report.findings],
    )
    yield Paragraph(FINDINGS_NOTE, tone="quiet")
    yield from beyond_findings(report)
    if advised := [finding for finding in report.findings if finding.advice]:
        yield Heading("What to try")
        yield from (Paragraph(finding.advice, finding.code) for finding in advised)
        if command := advised[0].command:
            yield Paragraph("Then see whether it helped:")
            yield Code([command])


def beyond_findings(report: Report) -> Blocks:
    """A fix's verdict, the answers that show each finding, and what was left out."""
    if report.against:
        rows = [[f.code, f.verdict.replace("_", " "), f.evidence] for f in report.against.findings]
        yield Table(["Found before", "Now", "Evidence"], rows)
    for finding in report.findings:
        if pair := finding.pair:
            yield Paragraph(pair.prompt, f"{finding.code}, on the prompt")
            yield Code([f"{pair.usual_label}: {pair.usual}", f"{pair.odd_label}: {pair.odd}"])
    if report.not_tried:
        yield Paragraph("; ".join(report.not_tried) + ".", "Not tried")


def trace(report: Report) -> Blocks:
    if not (traced := report.trace) or report.comparison:
        return
    paths = [[f"{e.count:,}", variation.path_text(e)] for e in traced.all_paths]
    yield from _titled("Paths", Table(["Runs", "Path"], paths))
    if split := traced.split:
        yield Paragraph(variation.split_sentence(split))
        yield from [Paragraph(split.where, "The part that differs")] if split.where else []
        yield from [Code([f"{w.count}×  {w.text}" for w in split.ways])] if split.ways else []


def scores(report: Report) -> Blocks:
    yield from _titled("Scores", tables.scores(report))
    if score := report.score:
        rows = [
            [each.id, f"{each.passes:g} of {each.tries}", each.prompt] for each in score.flaky_items
        ]
        title = f"Items that flake ({len(rows)} of {score.flaky:,})"
        yield from _titled(title, Table(["Item", "Passed", "Prompt"], rows))
    if report.within_conditions and report.within_conditions.rate is not None:
        rate = wording.rate_text(report.within_conditions)
        yield Paragraph(f"Within a condition, {rate} of pairs differ on average.")


def warnings(report: Report) -> Blocks:
    found = {finding.code for finding in report.findings if finding.status == "found"}
    if shown := [warning for warning in report.warnings if warning.code not in found]:
        yield Heading("Warnings")
        yield from (Paragraph(warning.message, warning.code, "warning") for warning in shown)


def comparison(report: Report) -> Blocks:
    if not (other := report.comparison):
        return
    left_out = ""
    if other.only_in_a or other.only_in_b:
        left_out = f"; {other.only_in_a} only in A and {other.only_in_b} only in B are left out"
    yield Heading(f"A against B, by {other.level}")
    yield Paragraph(
        f"{counted(other.prompts, 'prompt')} in common{left_out}. Neither is ranked for quality.",
        tone="quiet",
    )
    yield Paragraph(distances.sentence(other), "Are they the same?")
    if other.kernel_p is not None:
        yield Paragraph(p_text(other.kernel_p), "The kernel test of the words")
    if change := other.score:
        said = variation.score_change(change, "B")
        if like := change.ci_like_items:
            low, high = (f"{100 * end:+.1f}" for end in like)
            said += f" On items like these, the difference may be {low} to {high} points."
        yield Paragraph(said, "Do the scores differ?")
    if report.trace and other.trace:
        header, *rows = distances.path_rows(report.trace, other.trace)
        yield Table([*header[:2], "Path"], rows)
    if other.gap is not None:
        yield Paragraph(distances.gap_text(other), "How far apart?")
    if contrast := wording.lead_contrast(report):
        yield Paragraph(wording.noisier_text(contrast), "Is one less repeatable?")
    speed = wording.speed_text(other.latency, other.tokens_per_second)
    yield Paragraph(
        f"{distances.speed(other)} {speed}" if other.throughput else speed,
        "How do they differ in speed?",
    )
    yield from _titled("Conditions that differ", tables.condition_differences(other))
    if report.comparisons:
        header, *rows = distances.series_rows(report, 200)
        yield from _titled("Each run against A", Table(header, rows))
        for each in report.comparisons[1:]:
            also = f" It also differs in: {distances.confounds(each)}." if each.confounds else ""
            yield Paragraph(distances.sentence(each) + also, each.side)
        history = [[h.prompt_id, h.prompt, ", ".join(h.changed_in)] for h in report.history]
        yield from _titled(
            "What changed when", Table(["Id", "Prompt", "Unlike the run before, in"], history)
        )


def changed_answers(report: Report) -> Blocks:
    for other in report.comparisons or filter(None, [report.comparison]):
        if other.changes:
            yield Heading(f"Changed answers, A against {other.side}")
        for change in other.changes:
            yield Paragraph(distances.READINGS[change.reading], change.prompt_id)
            yield Code(change_lines(change, ("A", other.side)))


def control(report: Report) -> Blocks:
    contrast = wording.lead_contrast(report)
    if contrast and not report.comparison and not report.findings:
        firsts = ", first responses left out" if contrast.without_first else ""
        yield Heading(f"{contrast.a} against {contrast.b}, by {contrast.level}{firsts}")
        yield Paragraph(wording.noisier_text(contrast), "Is one less repeatable?")
        yield Paragraph(
            wording.changed_text(contrast), "Do they answer differently, beyond their own noise?"
        )


def forks(report: Report, most: int, *, with_curl: bool) -> Blocks:
    drift = report.arms[report.headline.arm].drift
    if report.forks:
        of_a = " of A" if report.comparison else ""
        yield Heading(f"Where answers part, in arm {report.forks[0].arm}{of_a}")
    for index, fork in enumerate(report.forks[:most]):
        yield Paragraph(wording.fork_text(fork), fork.prompt_id)
        yield Code(fork_lines(fork))
        if fork.curl and (with_curl or (most > 1 and index == 0)):
            yield Code([fork.curl])
    if drift and drift.prompts:
        yield Paragraph(
            f"On {counted(drift.prompts, 'prompt')}, responses with the same text had different"
            f" logprobs, by up to {drift.largest:.2g} nats.",
            tone="quiet",
        )


def fork_lines(fork: Fork) -> list[str]:
    lines = [f"prompt: {clipped(one_line(fork.prompt), _EXCERPT)}"] if fork.prompt else []
    if fork.reading == "drift_only":
        return lines
    prefix = one_line(fork.shared_prefix)
    lines += [f"shared: {clipped(prefix[::-1], _EXCERPT)[::-1]}"] if prefix else []
    for variant in fork.variants:
        token = f"[{one_line(variant.token)}]" if variant.token else ""
        rest = variant.text.removeprefix(variant.token or "")
        lines.append(
            f"{variant.count:>5}×  {clipped(token + one_line(rest), _EXCERPT) or '(ends here)'}"
        )
    if fork.distinct > len(fork.variants):
        lines.append(f"        and {counted(fork.distinct - len(fork.variants), 'rarer variant')}")
    return lines


def similarity(report: Report) -> Blocks:
    if not report.similarity:
        if report.options.similarity:
            yield Paragraph("There is no text to measure similarity on.", tone="quiet")
        return
    yield Heading("Similarity")
    yield tables.similarity(report.similarity)
    for name, each in report.similarity.items():
        said = f"On {each.basis}" + (f", revision {each.revision[:12]}." if each.revision else ".")
        if each.p_value is not None and each.probability_same_higher is not None:
            t = "undefined" if each.welch_t is None else f"{each.welch_t:.1f}"
            said += (
                f" A same-prompt pair is the more similar {percent(each.probability_same_higher)}"
                f" of the time; KS {each.ks:.2f}, Welch t {t}, {p_text(each.p_value)} by permuting"
                " prompt labels."
            )
        yield Paragraph(" ".join([said, *each.notes]), name)
    yield Paragraph(
        "Similar is not the same: a sentence and its negation can score higher than a true"
        " paraphrase.",
        tone="quiet",
    )


def breakdown(report: Report, limit: int, *, every_arm: bool) -> Blocks:
    for name in report.arms if every_arm else [report.headline.arm]:
        levels = report.arms[name].levels
        for level in (
            levels if every_arm and name == report.headline.arm else [report.headline.level]
        ):
            each = levels.get(level)
            if each is None or not each.rate:
                continue
            most = limit if every_arm else min(limit, each.prompts_disagreeing or 0)
            if each.families < each.prompts:
                yield from _titled(
                    f"Least stable families, arm {name}, by {level} ({min(most, each.families)} of"
                    f" {each.families:,})",
                    tables.families(each, most),
                )
            yield from _titled(
                f"Least stable prompts, arm {name}, by {level} ({min(most, each.prompts)} of"
                f" {each.prompts:,})",
                tables.prompts(each, most),
            )


def _body(report: Report, *, is_full: bool) -> Blocks:
    of_a = " of A" if report.comparison else ""
    yield from opening(report)
    yield from findings(report)
    yield from trace(report)
    yield from scores(report)
    yield from comparison(report)
    yield from changed_answers(report)
    yield from warnings(report)
    if report.is_grid:
        yield from _titled(f"Conditions compared, by {report.headline.level}", tables.grid(report))
    yield from _titled("Rates" + of_a, tables.rates(report))
    yield Paragraph(LEGEND, tone="quiet")
    yield from control(report)
    if is_full:
        yield from _titled("All intervals" + of_a, tables.all_intervals(report))
        yield from _titled("Contrasts", tables.contrasts(report))
    if is_full or not report.findings:
        yield from _titled("Rates with some pairs left out", tables.partial_rates(report))
        yield from _titled("Divergence curve (descriptive, no interval)", tables.curves(report))
    yield from _titled("Outcomes", tables.outcome_classes(report))
    yield from _titled("Backends", tables.backends(report))
    yield from _titled("Parts of the resumed run", tables.parts(report))
    yield from _titled("Load and speed" + of_a, tables.load(report))
    yield from similarity(report)
    yield from breakdown(report, _ROWS_IN_FULL if is_full else _ROWS_IN_TERMINAL, every_arm=is_full)
    yield from forks(report, len(report.forks) if is_full else 3, with_curl=is_full)


def _titled(title: str, table: Table) -> Blocks:
    if table.rows:
        yield Heading(title)
        yield table
