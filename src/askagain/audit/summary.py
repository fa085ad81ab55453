"""An audit, an import or a repeated function: how often answers differ, and one that did."""

from collections.abc import Iterator

from askagain.difference.size_words import in_brief, too_small
from askagain.render.summary import MINOR, Caveat, Chart, Example, Section, Step, Summary
from askagain.schema.formatting import counted, percent, value_text
from askagain.schema.plan import SEED_FIELDS
from askagain.schema.rates import ArmReport, Contrast, LevelReport
from askagain.schema.report import Report
from askagain.wording import rates, sections
from askagain.wording.commands import Names, diagnose_step, files_steps
from askagain.wording.conditions import arm_titles, server_title
from askagain.wording.plots import plots_section
from askagain.wording.rates import first_fork
from askagain.wording.sections import doubts_of, is_blind

_FINER = {"text": "The wording", "reasoning": "Only the reasoning", "logprobs": "Only the logprobs"}
_BLIND = "Nothing can be told: no two answers differed, and a difference might not have shown."


def has_changed(report: Report) -> bool:
    return any(warning.code == "changed_during_run" for warning in report.warnings)


def verdict(report: Report) -> str:
    if report.is_grid:
        return _of_a_grid(report)
    lead = report.lead
    if lead.rate is None or lead.shown is None:
        return f"No rate can be given: {lead.withheld}."
    noun = "outcome" if report.headline.level == "outcome" else "answer"
    if has_changed(report):
        return "The server's answers changed at one moment of the run, and stayed changed."
    if lead.rate:
        return f"{noun.capitalize()}s vary: {_varied(lead, noun)}."
    if is_blind(report.warnings):
        return _BLIND
    return " ".join([_none_seen(lead, noun), *_beneath(report.arms[report.headline.arm])])


def _varied(lead: LevelReport, noun: str) -> str:
    if unusual := lead.unusual:
        if unusual.count == unusual.responses - 1:
            return f"all {unusual.responses:,} tries gave different {noun}s"
        were = "was" if unusual.count == 1 else "were"
        return f"{unusual.count:,} of {unusual.responses:,} {were} not the usual one"
    return f"{lead.prompts_disagreeing:,} of {counted(lead.prompts, 'prompt')} got more than one"


def _none_seen(lead: LevelReport, noun: str) -> str:
    assert lead.shown
    said = "No difference was seen" if noun == "answer" else "No outcome was seen to differ"
    if unusual := lead.unusual:
        return (
            f"{said} in {unusual.responses:,} tries, though up to {percent(unusual.ci[1])} of"
            f" {noun}s may still be unusual."
        )
    scope = "on these prompts" if lead.these_prompts_only else "on prompts like these"
    return (
        f"{said} on {counted(lead.prompts, 'prompt')}, though {scope} two identical requests may"
        f" still differ up to {percent(lead.shown[1])} of the time."
    )


def _beneath(arm: ArmReport) -> Iterator[str]:
    """The first thing that did differ, where the headline did not."""
    for level, each in arm.levels.items():
        if level in _FINER and each.rate:
            where = (
                "" if each.unusual else f" on {counted(each.prompts_disagreeing or 0, 'prompt')}"
            )
            yield f"{_FINER[level]} differed{where}."
            return


def _of_a_grid(report: Report) -> str:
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


_MAX_FACING = 6
_ROWS = Caveat("Not tried", "Whether an item of a list gets another answer alone.", mark=MINOR)


def summary(report: Report, names: Names) -> Summary:
    lead = report.headline
    contrast = next((c for c in report.contrasts if (c.a, c.level) == (lead.arm, lead.level)), None)
    # A grid has several controls, and where nothing varied there is no cause to name.
    has_load = report.arms[lead.arm].k != 1 and not report.is_grid and not has_changed(report)
    load = contrast if report.lead.rate and has_load else None
    said = _load_sentence(load) if load else ""
    unsure = Caveat("Unsure", "Too close to say that load is the cause.", mark="?")
    own = Summary(
        subject=[" · ".join(_facts(report))],
        verdict=verdict(report) + ("" if report.lead.rate is None else doubts_of(report.warnings)),
        caveats=[
            *_size_caveats(report),
            *([_ROWS] if report.has_rows else []),
            *([unsure] if load and not said else []),
        ],
        steps=[*_steps(report, names), *files_steps(names)],
        chart=_chart(report, said),
        checks=sections.retrieval_checks(report),
        examples=first_fork(report),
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
    """One that is beyond rounding has a warning."""
    size = report.size
    if size and size.kind == "unknown":
        yield Caveat("Size", f"{in_brief(size)} Unknown: {size.why}.", mark="?")
    elif size and size.kind == "rounding" and all(w.code != "corruption" for w in report.warnings):
        yield Caveat("Size", f"Like rounding. {in_brief(size)}", too_small(size), mark=MINOR)


def _facts(report: Report) -> list[str]:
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
    is_told = not report.is_grid and "temperature" in arm.parameters
    return [server_title(conditions), size, *([temperature] if is_told else [])]


def _load_sentence(contrast: Contrast) -> str:
    if contrast.noisier == "found":
        more = "under load than alone" if contrast.rate_difference.difference > 0 else "alone"
        return f"They vary more {more}."
    is_changed = contrast.changed == "found"
    return "Busy and idle answers also differ from each other." if is_changed else ""


def _chart(report: Report, note: str) -> Chart | None:
    level, titles = report.headline.level, arm_titles(report)
    rows = [(titles[n], arm.levels[level]) for n, arm in report.arms.items() if level in arm.levels]
    if level == "outcome" and not report.is_grid:
        rows.append(("in wording too", report.arms[report.headline.arm].levels["text"]))
    if all(each.rate is None for _, each in rows):
        return None
    if all(each.unusual or each.rate is None for _, each in rows):
        caption = f"not the usual {'outcome' if level == 'outcome' else 'answer'}"
        bars = [
            rates.share_bar(name, unusual.count / unusual.responses, unusual.ci)
            if (unusual := each.unusual)
            else rates.share_bar(name, None, None)
            for name, each in rows
        ]
    else:
        caption = "two outcomes differ" if level == "outcome" else "two identical requests differ"
        bars = [rates.share_bar(name, each.rate, each.shown) for name, each in rows]
        if within := report.within_conditions:
            bars.insert(0, rates.share_bar("within a condition", within.rate, within.shown))
    return Chart(caption, bars, note, _legend(report))


def _legend(report: Report) -> str:
    if report.headline.level == "outcome" and report.outcome:
        return f"Two responses differ when their outcomes ({report.outcome.name}) do."
    too_few = " The outcomes are too few to lead." if report.outcome else ""
    return f"Two responses differ when their text differs at all.{too_few}"


def _steps(report: Report, names: Names) -> Iterator[Step]:
    if report.redacted:
        return
    if report.kind == "fingerprint":
        yield Step("It is made for", words=[f"askagain compare {names.run_word}", '"$BASE_URL"'])
    arm = report.arms[report.headline.arm]
    is_sampled = bool(report.forks) and all(fork.reading == "sampling" for fork in report.forks)
    # Answers that were sampled with no seed were meant to differ.
    is_meant = is_sampled and arm.parameters.keys().isdisjoint(SEED_FIELDS)
    is_varied = any(each.rate for each in arm.levels.values()) and not has_changed(report)
    if report.kind == "audit" and ((is_varied and not is_meant) or report.has_rows):
        yield diagnose_step(names)


def _side_by_side(report: Report) -> Iterator[Example]:
    """An odd answer beside the control's usual one, or else beside its own arm's."""
    titles = arm_titles(report)
    varied = next((d for d in report.details if any(p.answers[1:] for p in d.prompts)), None)
    if varied is None:
        return
    controls = [d for d in report.details if report.arms[d.title].role == "control"]
    control = controls[0] if controls and not report.is_grid else varied
    usual = {prompt.id: prompt.answers[0] for prompt in control.prompts if prompt.answers}
    for prompt in [each for each in varied.prompts if each.answers[1:]][:_MAX_FACING]:
        calm, first = (
            (control, usual[prompt.id]) if prompt.id in usual else (varied, prompt.answers[0])
        )
        odd = next(each for each in prompt.answers if each.variant != first.variant)
        answers = [
            (f"{titles[detail.title]}, {answer.count:,}×", answer.text or "(no room on the page)")
            for detail, answer in ((calm, first), (varied, odd))
        ]
        yield Example(answers, prompt.prompt or prompt.id, rarer=prompt.distinct - 2)
