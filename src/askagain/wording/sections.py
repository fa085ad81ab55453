"""The caveats and sections that every summary has, besides what its own feature says.

A feature, such as an audit or a diagnosis, builds its part of a `Summary` and passes it to
`completed`.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from askagain.difference.size_words import retrieval_sentence
from askagain.render.blocks import Code, Paragraph
from askagain.render.summary import MINOR, Caveat, Check, Part, Section, Summary
from askagain.schema.pages import Detail
from askagain.schema.report import Report, RunWarning
from askagain.wording import tables
from askagain.wording.conditions import arm_titles
from askagain.wording.rates import divergence_example, divergence_text
from askagain.wording.similarity import similarity_parts
from askagain.wording.terms import TERMS

SIMULATED = "Simulated: these figures come from askagain's simulator, not from a real model."
BURST = (
    "Burst mode sends a prompt's copies together, which the default mode never does, so the rates"
    " of the two are not comparable."
)

# The next four tables hold the codes of warnings.
_SEVERE = ("leak", "digest_mismatch", "partial_run")
_NAMES_A_CAUSE = ("prompt_tokens_differ", "penalty_differs")
# The shareable card may show these warnings. Any other may quote a server or name a prompt.
_IN_OUR_OWN_WORDS = (
    *_NAMES_A_CAUSE,
    *"digest_mismatch model_not_listed empty_responses no_outcome same_answer_everywhere".split(),
    *"first_response_differs mostly_censored low_concurrency client_bottleneck queued".split(),
    *"cache_not_bypassed false_answers no_load rows_differ changed_during_run".split(),
)
_TOPICS = {
    "unscorable": "failed requests",
    "replayed": "a response cache",
    "partial_run": "a run that did not finish",
    "parameter_dropped": "a parameter that was left out",
    "backends": "several backends",
    "resent": "requests that were sent again",
}

_MAX_ROWS = 200
_LEGEND = (
    "The other tables call each condition by its name here. They compare responses by their"
    " outcome, their exact text, their reasoning or their logprobs."
)
_FOOTNOTE = (
    "Intervals are two-sided 95%. Seeing no disagreement does not prove that there is none. "
    "A difference between conditions is evidence about what was varied, not proof of a mechanism. "
    "The command askagain verify recomputes these figures from the run file."
)


def caveats_of(warnings: Sequence[RunWarning], own: Sequence[Caveat] = ()) -> list[Caveat]:
    """Turn warnings into caveats, the most severe first.

    A feature's `own` caveats follow the warnings that bear on the verdict, and precede the rest.
    """
    # The range beside a rate says how few the prompts were.
    shown = [warning for warning in warnings if warning.code != "few_prompts"]
    shown.sort(
        key=lambda warning: (warning.code not in _SEVERE, warning.code not in _NAMES_A_CAUSE)
    )
    important = [
        warning
        for warning in shown
        if warning.blocks or warning.doubt or warning.code in (*_SEVERE, *_NAMES_A_CAUSE)
    ]
    others = [warning for warning in shown if warning not in important]
    return [*map(_caveat, important), *own, *map(_caveat, others)]


def doubts_of(warnings: Sequence[RunWarning]) -> str:
    """Return the sentence that a verdict must end with if warnings cast doubt on it, or ""."""
    doubts = dict.fromkeys(warning.doubt for warning in warnings if warning.doubt)
    return f" But {' and '.join(doubts)}: see the warnings." if doubts else ""


def is_blind(warnings: Sequence[RunWarning]) -> bool:
    """Tell whether a warning blocks every gate, in which case agreement is no evidence."""
    return any(warning.blocks == "gates" for warning in warnings)


def labels_of(report: Report) -> dict[str, str | None]:
    """Return the labels that qualify a verdict, each with the note that explains it, if any."""
    labels: dict[str, str | None] = {"Simulated": SIMULATED} if report.simulated else {}
    if any(warning.code == "partial_run" for warning in report.warnings):
        labels["Partial run"] = None
    other = report.comparison.conditions.get("mode") if report.comparison else None
    if other == "burst" or any(arm.mode == "burst" and arm.k != 1 for arm in report.arms.values()):
        labels["Burst mode"] = BURST
    return labels


def _caveat(warning: RunWarning) -> Caveat:
    topic = _TOPICS.get(warning.code, warning.code.replace("_", " "))
    return Caveat(
        "Warning",
        warning.summary or warning.evidence,
        warning.remedy,
        unquoted="" if warning.code in _IN_OUR_OWN_WORDS else f"The report warns of {topic}.",
        is_severe=warning.code in _SEVERE,
    )


def completed(own: Summary, report: Report, warnings: Sequence[RunWarning]) -> Summary:
    """Return a feature's `own` summary with the labels, caveats and sections that all have.

    `warnings` are those of the report that the feature does not put in words of its own.
    """
    labels = labels_of(report)
    evidence = [Paragraph(warning.message, warning.code, "warning") for warning in report.warnings]
    explained = [Paragraph(note) for note in labels.values() if note]
    sections = [
        *own.sections,
        Section("Similarity", list(similarity_parts(report)), is_open=True),
        table_section("One condition against another", tables.contrasts(report)),
        Section("Warnings", evidence),
        Section("What was measured", [*explained, tables.conditions(report), quiet(_FOOTNOTE)]),
    ]
    return replace(
        own,
        labels=list(labels),
        caveats=caveats_of(warnings, own.caveats),
        notes=[*own.notes, *report.notes],
        sections=[section for section in sections if section.parts],
        evidence=[section for section in own.evidence if section.parts],
        terms=TERMS,
        digests=[report.run_sha256, *own.digests],
    )


def retrieval_checks(report: Report) -> list[Check]:
    """Return a check on how differing vectors or rerank scores affect a search, if any differ."""
    retrieval, size = report.retrieval, report.size or (report.symptom and report.symptom.size)
    if not (retrieval and size):
        return []
    return [Check("✗" if retrieval.changed else MINOR, "A search", retrieval_sentence(retrieval))]


def quiet(text: str) -> Paragraph:
    """Return a paragraph that is shown dimmed."""
    return Paragraph(text, tone="quiet")


def table_section(title: str, rows: Iterable[tables.Cells], *after: Part) -> Section:
    """Return a section with a table of the rows, followed by the parts in `after`.

    With no rows, the section has no parts, and is left out of the summary.
    """
    table = tables.table_of(rows)
    return Section(title, [table, *after] if table else [])


def every_response(report: Report) -> Section:
    """Return the HTML page's section that shows every response, under a title for each arm."""
    titles = arm_titles(report)

    def titled(detail: Detail) -> Detail:
        meaning, name = titles[detail.title], detail.title
        title = meaning if len(titles) == 1 or meaning == name else f"{meaning} ({name})"
        return detail.model_copy(update={"title": title})

    return Section("Every response", list(map(titled, report.details)), is_open=True)


def measurements(report: Report, *, of_these_prompts: bool = False) -> Iterator[Section]:
    """Yield the sections with a report's detailed figures.

    With `of_these_prompts`, the intervals cover only the prompts that were sent, and not others
    like them.
    """
    levels = tables.levels_of(report, of_these_prompts=of_these_prompts)
    yield table_section("How each condition was sent", tables.arms(report), quiet(_LEGEND))
    yield table_section("Rates", tables.rates(levels))
    if not of_these_prompts:
        yield table_section("All intervals", tables.all_intervals(levels))
    yield table_section("Rates with some pairs left out", tables.partial_rates(levels))
    yield table_section("Divergence curve (descriptive, no interval)", tables.curves(levels))
    yield table_section("Outcomes", tables.outcomes(report))
    yield table_section(
        "Rates within each backend or resumed part", tables.rates_by_backend_and_part(report)
    )
    yield table_section("Load and speed", tables.load(report))
    yield Section("Least stable prompts", list(_least_stable(report)))
    yield Section("Where answers diverge", list(_divergences(report)))


def _least_stable(report: Report) -> Iterator[Part]:
    """Yield tables of the prompts, and families of prompts, whose answers differ most often."""
    for name, arm in report.arms.items():
        for level, level_report in arm.levels.items():
            if not level_report.rate or (
                name != report.headline.arm and level != report.headline.level
            ):
                continue
            count = min(_MAX_ROWS, level_report.prompts_disagreeing or 0)
            text = f"by {level}, {count:,} of its {level_report.prompts:,} prompts."
            yield Paragraph(text, f"Under the condition {name}")
            families = (
                tables.families(level_report, _MAX_ROWS)
                if level_report.families < level_report.prompts
                else ()
            )
            yield from filter(
                None, map(tables.table_of, (tables.prompts(level_report, count), families))
            )


def _divergences(report: Report) -> Iterator[Part]:
    """Yield a description of each divergence, with its answers and any curl command for it."""
    if report.forks:
        arm = report.forks[0].arm
        yield quiet(f"Under the condition {arm}: {arm_titles(report)[arm]}.")
    for divergence in report.forks:
        yield Paragraph(divergence_text(divergence), divergence.prompt_id)
        yield from [divergence_example(divergence)] if divergence.reading != "drift_only" else []
        yield from [Code([divergence.curl])] if divergence.curl else []
    if (drift := report.arms[report.headline.arm].drift) and drift.prompts:
        yield quiet(
            f"Responses with the same text had different logprobs on {drift.prompts:,} of the"
            f" prompts, by up to {drift.largest:.2g} nats."
        )
