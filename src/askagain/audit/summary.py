"""The summary of an audit, an import or a repeated function: how often answers differ.

An arm is one condition of sending, and a grid is a run with several to compare. The headline is the
arm and the level (outcome or text) that the verdict is about.
"""

from collections.abc import Iterator
from dataclasses import replace

from askagain.difference.size_words import in_brief, scale_sentences
from askagain.render.summary import MINOR, Caveat, Chart, Example, Section, Step, Summary
from askagain.schema.formatting import counted, percent, value_text
from askagain.schema.plan import SEED_FIELDS
from askagain.schema.rates import ArmReport, Contrast, LevelReport
from askagain.schema.report import Report
from askagain.wording import providers, rates, sections
from askagain.wording.commands import Names, diagnose_step, files_steps, needs
from askagain.wording.conditions import arm_titles, server_title
from askagain.wording.plots import plots_section
from askagain.wording.rates import first_divergence_example
from askagain.wording.sections import doubts_of, is_blind
from askagain.wording.sizes import gap_section

_FINER = {"text": "The wording", "reasoning": "Only the reasoning", "logprobs": "Only the logprobs"}
_BLIND = "Nothing can be told: no two answers differed, and a difference might not have shown."

_ABOUT = {
    "audit": "askagain sent this server each prompt several times, and counted how often two"
    " answers to the very same request differ.",
    "import": "askagain counted how often repeated answers in another tool's results differ.",
    "function": "askagain called a function several times, and counted how often results differ.",
}

_MAX_SIDE_BY_SIDE = 6
_ROWS = Caveat("Not tried", "Whether an item of a list gets another answer alone.", mark=MINOR)


def has_changed(report: Report) -> bool:
    """Tell whether the server's answers changed at one moment of the run."""
    return any(warning.code == "changed_during_run" for warning in report.warnings)


def verdict(report: Report) -> str:
    """State whether the answers vary, or why that cannot be told."""
    if report.is_grid:
        return _grid_verdict(report)
    headline = report.lead
    if headline.rate is None or headline.shown is None:
        return f"No rate can be given: {headline.withheld}."
    noun = "outcome" if report.headline.level == "outcome" else "answer"
    if has_changed(report):
        return "The server's answers changed at one moment of the run, and stayed changed."
    if headline.rate:
        return " ".join([f"{noun.capitalize()}s vary: {_varied(headline, noun)}.", *_why(report)])
    if is_blind(report.warnings):
        return _BLIND
    return " ".join(
        [_none_seen(headline, noun), *_finer_difference(report.arms[report.headline.arm])]
    )


def _why(report: Report) -> Iterator[str]:
    """Yield the cause of varying answers, where the run itself shows one."""
    if report.conditions.get("must_sample"):
        yield "The model takes no temperature, so it samples."
    if report.providers and (odd := report.providers.odd):
        yield providers.verdict(report.providers, odd)


def _varied(figures: LevelReport, noun: str) -> str:
    """Say how many prompts varied, or how many responses did if there is only one prompt."""
    if unusual := figures.unusual:
        if unusual.count == unusual.responses - 1:
            return f"all {unusual.responses:,} tries gave different {noun}s"
        were = "was" if unusual.count == 1 else "were"
        return f"{unusual.count:,} of {unusual.responses:,} {were} not the usual one"
    prompts = counted(figures.prompts, "prompt")
    return f"{figures.prompts_disagreeing:,} of {prompts} got more than one {noun}"


def _none_seen(headline: LevelReport, noun: str) -> str:
    """Say that no difference was seen, and how large a rate is still possible."""
    assert headline.shown
    opening = "No difference was seen" if noun == "answer" else "No outcome was seen to differ"
    if unusual := headline.unusual:
        return (
            f"{opening} in {unusual.responses:,} tries, though up to {percent(unusual.ci[1])} of"
            f" {noun}s may still be unusual."
        )
    scope = "on these prompts" if headline.these_prompts_only else "on prompts like these"
    return (
        f"{opening} on {counted(headline.prompts, 'prompt')}, though {scope} two identical"
        f" requests may still differ up to {percent(headline.shown[1])} of the time."
    )


def _finer_difference(arm: ArmReport) -> Iterator[str]:
    """Yield a sentence on the first finer level that differed, where the headline did not."""
    for level, figures in arm.levels.items():
        if level in _FINER and figures.rate:
            where = (
                ""
                if figures.unusual
                else f" on {counted(figures.prompts_disagreeing or 0, 'prompt')}"
            )
            yield f"{_FINER[level]} differed{where}."
            return


def _grid_verdict(report: Report) -> str:
    level = report.headline.level
    rates = [arm.levels[level].rate for arm in report.arms.values() if level in arm.levels]
    known, varied = sum(rate is not None for rate in rates), sum(map(bool, rates))
    what = "Grades" if report.scores else "Outcomes" if level == "outcome" else "Answers"
    rest = f" {len(rates) - known:,} more have no rate." if 0 < known < len(rates) else ""
    if not known:
        return f"No rate can be given: {report.lead.withheld}."
    if varied:
        return f"{what} vary under {varied:,} of {counted(known, 'condition')}.{rest}"
    if is_blind(report.warnings):
        return _BLIND
    return (
        f"No difference was seen within any of {counted(known, 'condition')}, which does not prove"
        f" that there is none.{rest}"
    )


def summary(report: Report, names: Names) -> Summary:
    """Build the summary of the report: its verdict, chart, caveats, examples and next steps."""
    headline, size = report.headline, report.size
    contrast = next(
        (
            found
            for found in report.contrasts
            if (found.a, found.level) == (headline.arm, headline.level)
        ),
        None,
    )
    # A grid has several controls, and where nothing varied there is no cause to name.
    has_load = report.arms[headline.arm].k != 1 and not report.is_grid and not has_changed(report)
    has_a_cause = report.conditions.get("must_sample") or report.providers
    load = contrast if report.lead.rate and has_load and not has_a_cause else None
    load_note = _load_sentence(load) if load else ""
    unsure = Caveat("Unsure", "The ranges are too wide to say that load is the cause.", mark="?")
    own = Summary(
        subject=[" · ".join(_facts(report))],
        verdict=verdict(report) + ("" if report.lead.rate is None else doubts_of(report.warnings)),
        about=_ABOUT.get(report.kind, _ABOUT["audit"]),
        evidence=[gap_section({"These answers": size})]
        if size and size.kind == "corruption"
        else [],
        caveats=[
            *_size_caveats(report),
            *([_ROWS] if report.has_rows else []),
            *([unsure] if load and not load_note else []),
        ],
        steps=[*_steps(report, names), *files_steps(names)],
        chart=_chart(report, load_note),
        checks=[*providers.checks(report.providers), *sections.retrieval_checks(report)],
        examples=first_divergence_example(report),
        sections=[
            Section(
                "Side by side", list(_side_by_side(report)), is_open=True, is_for_the_page=True
            ),
            sections.every_response(report),
            plots_section(report),
            *sections.measurements(report),
        ],
    )
    return sections.completed(own, report, report.warnings)


def _size_caveats(report: Report) -> Iterator[Caveat]:
    """Yield a note on the size of the differences. A size beyond rounding has a warning instead."""
    # On a broken server, that the differences are small is no reassurance.
    size = None if report.checks or (report.providers and report.providers.odd) else report.size
    if size and size.kind == "unknown":
        remedy = "“askagain diagnose” measures more, and on more of the server's paths."
        yield Caveat(
            "Size", f"{in_brief(size)} It may or may not be rounding: {size.why}.", remedy, mark="?"
        )
    elif (
        size
        and size.kind == "rounding"
        and all(warning.code != "corruption" for warning in report.warnings)
    ):
        yield Caveat(
            "Size",
            f"Like rounding, which is harmless arithmetic noise. {in_brief(size)}",
            scale_sentences(size),
            mark=MINOR,
        )


def _facts(report: Report) -> list[str]:
    """Return the parts of the subject line, which says what was measured and how much."""
    arm, conditions = report.arms[report.headline.arm], report.conditions
    size = f"{counted(conditions['prompts'], 'prompt')} × {arm.n:,} tries"
    if report.kind == "function":
        return [f"{conditions['set']}()", f"{arm.n:,} calls"]
    if report.kind == "fingerprint":
        # A check stops once it is sure, so its plan overstates it.
        size = counted(sum(arm_report.requests for arm_report in report.arms.values()), "request")
    if report.kind == "import":
        return [conditions["set"], *filter(None, [conditions["model"]]), size]
    temperature = f"temperature {value_text(arm.parameters.get('temperature'))}"
    shows_temperature = not report.is_grid and "temperature" in arm.parameters
    return [server_title(conditions), size, *([temperature] if shows_temperature else [])]


def _load_sentence(contrast: Contrast) -> str:
    """Say how the answers under load differ from the idle ones, or nothing if that is unsure."""
    if contrast.noisier == "found":
        more = "under load than alone" if contrast.rate_difference.difference > 0 else "alone"
        return f"They vary more {more}."
    is_changed = contrast.changed == "found"
    return "Busy and idle answers also differ from each other." if is_changed else ""


def _chart(report: Report, note: str) -> Chart | None:
    """Chart the rate of each arm, or return None if no arm has one."""
    level, titles = report.headline.level, arm_titles(report)
    rows = [
        (titles[name], arm.levels[level])
        for name, arm in report.arms.items()
        if level in arm.levels
    ]
    if report.kind == "fingerprint":
        # Its other conditions send each prompt once, only to measure the server's rounding.
        rows = [("one at a time", report.lead)]
    if level == "outcome" and not report.is_grid:
        rows.append(("in wording too", report.arms[report.headline.arm].levels["text"]))
    if all(figures.rate is None for _, figures in rows):
        return None
    legend = _legend(report)
    if all(figures.unusual or figures.rate is None for _, figures in rows):
        caption = f"not the usual {'outcome' if level == 'outcome' else 'answer'}"
        bars = [
            rates.share_bar(name, unusual.count / unusual.responses, unusual.ci)
            if (unusual := figures.unusual)
            else rates.share_bar(name, None, None)
            for name, figures in rows
        ]
    else:
        caption = "two outcomes differ" if level == "outcome" else "two identical requests differ"
        bars = [rates.share_bar(name, figures.rate, figures.shown) for name, figures in rows]
        legend += " The rate is a share of pairs of responses to one prompt, not of prompts."
        if within := report.within_conditions:
            bars.insert(0, rates.share_bar("within a condition", within.rate, within.shown))
    return Chart(caption, bars, note, legend)


def _legend(report: Report) -> str:
    if report.headline.level == "outcome" and report.outcome:
        return f"Two responses differ when their outcomes ({report.outcome.name}) do."
    too_few = " The outcomes are too few to lead." if report.outcome else ""
    return f"Two responses differ when their text differs at all.{too_few}"


def _steps(report: Report, names: Names) -> Iterator[Step]:
    """Yield the commands that are worth running next."""
    if report.redacted:
        return
    if report.kind == "fingerprint":
        words = [f"askagain compare {names.run_word}", '"$BASE_URL"']
        yield Step("It is made for", words=words, note=needs(names.run, "RUN_FILE"))
    arm = report.arms[report.headline.arm]
    is_sampled = bool(report.forks) and all(fork.reading == "sampling" for fork in report.forks)
    # Answers that were sampled with no seed were meant to differ.
    is_meant = is_sampled and arm.parameters.keys().isdisjoint(SEED_FIELDS)
    is_sampled_freely = is_meant and not report.conditions.get("must_sample")
    if report.conditions.get("must_sample"):
        is_meant = True
        if report.headline.level == "text" and report.lead.rate:
            yield Step("To learn more", "Compare what matters and not the wording, with --outcome.")
    if report.providers and (odd := report.providers.odd):
        is_meant = True
        yield providers.exclusion_step(odd.name)
    is_varied = any(figures.rate for figures in arm.levels.values()) and not has_changed(report)
    if report.kind == "audit" and (
        (is_varied and not is_meant) or report.has_rows or report.checks
    ):
        yield diagnose_step(names)
    elif report.kind == "audit" and is_sampled_freely:
        yield Step("To steady it", "Send temperature 0, or a seed.")
    elif report.kind == "audit" and report.lead.rate == 0:
        yield replace(diagnose_step(names), title="To look harder")


def _side_by_side(report: Report) -> Iterator[Example]:
    """Yield outliers beside the control's most common answer, or else beside their own arm's."""
    titles = arm_titles(report)
    varied = next(
        (
            detail
            for detail in report.details
            if any(prompt.answers[1:] for prompt in detail.prompts)
        ),
        None,
    )
    if varied is None:
        return
    controls = [detail for detail in report.details if report.arms[detail.title].role == "control"]
    control = controls[0] if controls and not report.is_grid else varied
    references = {prompt.id: prompt.answers[0] for prompt in control.prompts if prompt.answers}
    for prompt in [prompt for prompt in varied.prompts if prompt.answers[1:]][:_MAX_SIDE_BY_SIDE]:
        reference_detail, reference = (
            (control, references[prompt.id])
            if prompt.id in references
            else (varied, prompt.answers[0])
        )
        outlier = next(answer for answer in prompt.answers if answer.variant != reference.variant)
        answers = [
            (
                f"{titles[detail.title]}: {answer.count:,} of {detail.repeats:,} tries",
                answer.text or "(no room on the page)",
            )
            for detail, answer in ((reference_detail, reference), (varied, outlier))
        ]
        yield Example(answers, prompt.prompt or prompt.id, rarer=prompt.distinct - 2)
