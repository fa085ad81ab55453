"""What was pinned, and what a check of it can tell."""

from collections.abc import Iterator, Sequence

from askagain.dialects import dialect_named
from askagain.render.summary import MINOR, Caveat, Check, Step, Summary
from askagain.schema.baseline import Baseline, PinSummary
from askagain.schema.formatting import counted, listed
from askagain.wording.commands import path_word
from askagain.wording.conditions import server_title
from askagain.wording.plan import spent_text
from askagain.wording.reach import reach_sentence

_CACHED = Caveat(
    "Warning",
    "The engine's prompt cache was in use, so a restart alone may change some answers, and a check"
    " cannot then decide.",
    "`askagain pin --base-url` avoids that.",
)


def of_a_run(baseline: Baseline, out: str, arm: str | None) -> Summary:
    pinned = counted(len(baseline.prompts), "prompt")
    varied = sum(len(prompt.variants["text"]) > 1 for prompt in baseline.prompts)
    check = ["askagain check run.json", f"--baseline {path_word(out)}"]
    check += [f"--arm {path_word(arm)}"] if arm else []
    return Summary(
        verdict=f"Pinned {pinned} in {out}; {varied:,} had more than one text.",
        labels=["Simulated"] if baseline.simulated else [],
        caveats=[_CACHED] if baseline.cached else [],
        steps=[Step("For a new run", words=check)],
    )


def of_an_endpoint(pinned: PinSummary, out: str, check: Sequence[str]) -> Summary:
    times = f", {pinned.pins} times over," if pinned.pins > 1 else ""
    return Summary(
        subject=[f"{server_title(pinned.conditions)} · {pinned.conditions['set']}"],
        verdict=f"Pinned {counted(pinned.prompts, 'prompt')}{times} in {out}. It holds them and"
        f" their answers as text, and no key or URL.{reach_sentence(pinned.reach)}",
        labels=["Simulated"] if pinned.simulated else [],
        caveats=list(_caveats(pinned)),
        steps=[Step("Check with", words=check)],
        checks=list(_checks(pinned)),
    )


def _checks(pinned: PinSummary) -> Iterator[Check]:
    if pinned.has_logprobs:
        gives = dialect_named(pinned.conditions["api"]).gives
        what = "Logprobs" if gives == "text" else gives.capitalize()
        yield Check("✓", what, "A check can tell rounding from a real change.")
    elif pinned.text_allowance is not None:
        allowed = counted(pinned.text_allowance, "steady answer")
        yield Check(
            MINOR, "No logprobs", f"So a check matches text, and allows {allowed} to change."
        )
    if pinned.outcome_allowance is not None:
        yield Check(MINOR, "Outcomes", f"A check allows {pinned.outcome_allowance:,} to change.")
    if pinned.varied and not pinned.is_sampled:
        yield Check(MINOR, "Noise", f"{counted(pinned.varied, 'prompt')} got more than one text.")
    yield Check(MINOR, "Spent", spent_text(pinned.spent))


def _caveats(pinned: PinSummary) -> Iterator[Caveat]:
    if pinned.is_sampled:
        yield Caveat("Sampled", "A check weighs the token probabilities, and not the sampler.")
    if pinned.dropped:
        yield Caveat("Dropped", f"These never repeated: {listed(pinned.dropped)}.")
    if pinned.pins < 3 and not (pinned.has_logprobs and pinned.is_cache_bypassed):
        said = "It may move answers here. After one, or on another day, pin again with --add."
        yield Caveat("A restart", said)
