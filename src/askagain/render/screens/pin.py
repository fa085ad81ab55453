"""What was pinned, and what a check of it can tell."""

from collections.abc import Iterator

from askagain.render import checks, distances
from askagain.render.blocks import Block, Paragraph, Row, Rows
from askagain.render.screens import parts
from askagain.schema.baseline import Baseline, PinSummary
from askagain.schema.formatting import counted, listed


def of_a_run(baseline: Baseline, out: str, arm: str | None) -> Iterator[Block]:
    if baseline.cached:
        said = (
            "The engine's prompt cache was in use, so a restart alone may change some answers, and"
            " a check cannot then decide. `askagain pin --base-url` avoids that."
        )
        yield Rows([Row("!", "Warning", said)])
    varied = sum(len(prompt.variants["text"]) > 1 for prompt in baseline.prompts)
    said = (
        f"Pinned {counted(len(baseline.prompts), 'prompt')} in {out}; {varied:,} had more than one"
        " text."
    )
    yield Paragraph(f"[Simulated] {said}" if baseline.simulated else said, tone="lead")
    check = "askagain check run.json", f"--baseline {parts.path_word(out)}"
    chosen = [f"--arm {parts.path_word(arm)}"] if arm else []
    yield Rows([parts.command_row("For a new run", *check, *chosen)])


def of_an_endpoint(pinned: PinSummary, out: str, check: list[str]) -> Iterator[Block]:
    yield parts.heading(distances.side_title(pinned.conditions), pinned.conditions["set"])
    yield parts.BLANK
    yield Rows(list(_rows(pinned)))
    yield parts.BLANK
    times = f", {pinned.pins} times over," if pinned.pins > 1 else ""
    said = (
        f"Pinned {counted(pinned.prompts, 'prompt')}{times} in {out}. It holds them and their"
        " answers as text, and no key or URL."
    )
    yield Paragraph(f"[Simulated] {said}" if pinned.simulated else said, tone="lead")
    yield Rows([parts.command_row("Check with", *check)])


def _rows(pinned: PinSummary) -> Iterator[Row]:
    if pinned.has_logprobs:
        yield Row("✓", "Logprobs", "A check can tell rounding from a real change.")
    elif pinned.text_allowance is not None:
        said = (
            f"So a check matches text, and allows {counted(pinned.text_allowance, 'new answer')}."
        )
        yield Row("·", "No logprobs", said)
    if pinned.outcome_allowance is not None:
        yield Row("·", "Outcomes", f"A check allows {pinned.outcome_allowance:,} to change.")
    if pinned.is_sampled:
        yield Row("!", "Sampled", "A check weighs the token probabilities, and not the sampler.")
    elif pinned.varied:
        yield Row("·", "Noise", f"{counted(pinned.varied, 'prompt')} got more than one text.")
    if pinned.dropped:
        yield Row("!", "Dropped", f"These never repeated: {listed(pinned.dropped)}.")
    if pinned.pins < 3 and not (pinned.has_logprobs and pinned.is_cache_bypassed):
        said = "It may move answers here. After one, or on another day, pin again with --add."
        yield Row("!", "A restart", said)
    yield Row("·", "Spent", checks.spent_text(pinned.spent))
