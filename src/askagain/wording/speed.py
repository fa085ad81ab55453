"""Words for what a fix costs in speed, and for the load under which that was timed."""

from askagain.render.summary import MINOR, Caveat
from askagain.schema.findings import Against, TimedLoad
from askagain.schema.formatting import counted

NOTABLE = 1.2
"""The ratio by which two timings of one server on a shared machine may differ from noise alone."""
_NOTABLE_SECONDS = 0.05


def cost_sentence(against: Against) -> str:
    """Say what speed was lost since an earlier diagnosis, or nothing if neither run was timed."""
    costs, (then, now) = [], against.request_seconds or (0, 0)
    if (ratio := against.throughput_ratio) and ratio * NOTABLE < 1:
        costs.append(lost_throughput(ratio, against.tokens_per_second_before))
    if (wait := against.first_token_ratio) and wait > NOTABLE:
        before, _ = against.first_token_seconds or (None, None)
        costs.append(longer_wait(wait, before))
    if now > NOTABLE * then and now - then > _NOTABLE_SECONDS:
        costs.append(f"one request alone takes {_seconds(now)} s, against {_seconds(then)}")
    return under_load(costs, against.timed_load) if costs or ratio else ""


def lost_throughput(ratio: float, before: float | None) -> str:
    """Return a clause on how much throughput is lost."""
    speeds = f" ({before:,.1f} → {before * ratio:,.1f} tokens/s)" if before else ""
    return f"the change costs about {1 - ratio:.0%} of throughput{speeds}"


def longer_wait(ratio: float, before: float | None) -> str:
    """Return a clause on how much longer the first token takes."""
    waits = f" ({_seconds(before)} → {_seconds(before * ratio)} s)" if before else ""
    return f"the first token takes {ratio:.{1 if ratio < 10 else 0}f} times as long{waits}"


def under_load(costs: list[str], load: TimedLoad | None) -> str:
    """Join clauses on costs into a sentence that begins with the load at which they were timed."""
    how = "On your requests"
    if load:
        how = f"With {load.at_once:,} requests at once" if load.at_once > 1 else "One at a time"
    return f"{how}, {'; '.join(costs) or 'no cost in speed was seen'}."


def timing_caveat(load: TimedLoad, more: str = "") -> Caveat:
    """Say what traffic was timed, since a cost depends on that as much as on the setting."""
    text = f"{counted(load.at_once, 'request')} at once"
    if load.prompt_tokens and load.answer_tokens:
        text += f", with prompts of {load.prompt_tokens:,} tokens"
        text += f" and answers of {load.answer_tokens:,}"
    if load.cached_share:
        text += f". Before the change, {load.cached_share:.0%} of prompt tokens were cached"
    return Caveat("Timed with", f"{text}. {more}".strip(), mark=MINOR)


def _seconds(value: float) -> str:
    return f"{value:.2g}" if value < 10 else f"{value:,.0f}"
