"""What an audit, an import, a trace or a repeated function comes to, in words."""

from collections.abc import Iterator

from askagain.schema.formatting import counted, percent
from askagain.schema.rates import ArmReport, Interval, LevelReport, Rate
from askagain.schema.report import Report
from askagain.schema.scores import Score, ScoreDifference
from askagain.schema.traces import NO_TOOLS, PATH_JOINT, End, FailedRuns, Path, Split, TraceReport

_ENDS: dict[End, str] = {
    "finished": "finished",
    "crashed": "crashed",
    "hung": "hung",
    "no_call": "called no model",
    "call_failed": "lost a call",
    "interrupted": "interrupted",
}


def verdict(report: Report) -> str:
    if report.trace:
        return _of_a_trace(report.trace)
    if report.is_grid:
        return _of_a_grid(report)
    lead, arm = report.lead, report.arms[report.headline.arm]
    if lead.rate is None or lead.shown is None:
        return f"No rate can be given: {lead.withheld}."
    if report.score:
        return score_sentence(report.score)
    noun = "outcome" if report.headline.level == "outcome" else "answer"
    if lead.rate:
        return f"{noun.capitalize()}s vary: {_varied(lead, noun)}."
    return " ".join([_none_seen(lead, noun), *_beneath(arm)])


def range_text(interval: Interval) -> str:
    low, high = interval
    return f"{percent(low).removesuffix('%')}–{percent(high)}" if low else f"up to {percent(high)}"


def condition_name(report: Report, name: str) -> str:
    arm = report.arms[name]
    if arm.role not in ("main", "control"):
        return name
    if arm.k is None:
        return "these repeats"
    return f"{arm.k} at a time" if arm.k > 1 else "one at a time"


def shown_share(level: Rate) -> tuple[float, Interval] | None:
    """For one prompt, that of the responses that are not its usual one. Else that of the pairs."""
    if isinstance(level, LevelReport) and level.unusual:
        return level.unusual.count / level.unusual.responses, level.unusual.ci
    return None if level.rate is None or level.shown is None else (level.rate, level.shown)


def shares(report: Report) -> tuple[str, list[tuple[str, Rate]]]:
    """What is counted, and each condition's figures."""
    level, trace = report.headline.level, report.trace
    if trace:
        return "two runs differ", [
            ("in path", trace.path_rate),
            ("in final answer", trace.answer_rate),
        ]
    rows: list[tuple[str, Rate]] = [
        (condition_name(report, name), arm.levels[level])
        for name, arm in report.arms.items()
        if level in arm.levels
    ]
    if level == "outcome" and not report.is_grid:
        rows.append(("in wording too", report.arms[report.headline.arm].levels["text"]))
    if all(
        isinstance(rate, LevelReport) and (rate.unusual or rate.rate is None) for _, rate in rows
    ):
        return f"not the usual {'outcome' if level == 'outcome' else 'answer'}", rows
    rows = [(name, Rate(**{f: getattr(rate, f) for f in Rate.model_fields})) for name, rate in rows]
    if report.within_conditions:
        rows.insert(0, ("within a condition", report.within_conditions))
    return "two outcomes differ" if level == "outcome" else "two identical requests differ", rows


def points(share: float) -> str:
    return f"{100 * share:.1f} points"


def score_spread(score: Score) -> float:
    return score.observed_sd if score.runs_move_together and score.observed_sd else score.run_sd


def score_noise(score: Score) -> str:
    if score.run_sd_at_most is not None:
        return f"up to ± {points(score.run_sd_at_most)}"
    return f"± {points(score_spread(score))}"


def score_sentence(score: Score) -> str:
    said = f"The score is {percent(score.mean)}"
    if score.items == 1:
        return f"{said}, over {score.repeats:,} tries of one item."
    if score.run_sd_at_most is not None:
        return (
            f"{said}. No item flaked, but it may still move by up to"
            f" {points(score.run_sd_at_most)} from run to run."
        )
    return (
        f"{said}, give or take {points(score_spread(score))} from run to run. Two runs must"
        f" differ by {points(score.least_real_difference)} for that to be more than noise."
    )


def score_change(change: ScoreDifference, side: str) -> str:
    size = f"{points(abs(change.difference))} {'higher' if change.difference > 0 else 'lower'}"
    noise = points(change.ci[1] - change.difference)
    figures = f"{side} scores {percent(change.b)} and A {percent(change.a)}"
    if change.beyond_noise:
        return f"{figures}: {size}, which is beyond the noise of {noise}."
    return f"{figures}, which is within the noise of {noise}."


def path_text(path: Path) -> str:
    return PATH_JOINT.join(path_steps(path)) or NO_TOOLS


def path_steps(path: Path) -> list[str]:
    """With how it ended, where that was badly."""
    if not isinstance(path, FailedRuns):
        return path.steps
    return [*path.steps, f"({': '.join(filter(None, [_ENDS[path.end], path.detail]))})"]


def split_sentence(split: Split) -> str:
    if split.cause == "endpoint":
        return f"They part at step {split.step}, where the same request got another response."
    how = "the same things in another order" if split.is_reordered else "another request"
    return f"They part at step {split.step}, where the program itself sent {how}."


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
    finer = {
        "text": "The wording",
        "reasoning": "Only the reasoning",
        "logprobs": "Only the logprobs",
    }
    for level, each in arm.levels.items():
        if level in finer and each.rate:
            where = (
                "" if each.unusual else f" on {counted(each.prompts_disagreeing or 0, 'prompt')}"
            )
            yield f"{finer[level]} differed{where}."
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
    return (
        f"No difference was seen within any of {counted(known, 'condition')}, which does not prove"
        f" that there is none.{rest}"
    )


def _of_a_trace(trace: TraceReport) -> str:
    finished = sum(path.count for path in trace.paths)
    said = []
    if finished < trace.runs:
        said.append(
            f"{trace.runs - finished:,} of {counted(trace.runs, 'run')} did not finish well."
        )
    if trace.split:
        paths, answers = (
            counted(len(trace.paths), "path"),
            counted(trace.final_answers, "final answer"),
        )
        if len(trace.paths) > 1 or trace.final_answers > 1:
            said.append(f"Runs vary: {paths} and {answers} in {finished:,} runs.")
        elif finished > 1:
            said.append("Runs vary on the way, but came by one path to one answer.")
        said.append(split_sentence(trace.split))
    elif finished > 1:
        said.append(
            f"No difference was seen in {counted(finished, 'run')}, which does not prove that there"
            " is none."
        )
    return " ".join(said) or "Too few runs finished to be compared."
