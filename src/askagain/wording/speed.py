"""What a change costs in speed."""

from askagain.schema.findings import Against

NOTABLE = 1.2
"""Two timings of one server on a shared machine may be so far apart."""
_TELLING_SECONDS = 0.05


def cost_sentence(against: Against) -> str:
    """Empty where nothing was timed on both sides."""
    costs, (then, now) = [], against.request_seconds or (0, 0)
    if (ratio := against.throughput_ratio) and ratio * NOTABLE < 1:
        speeds = f"{against.tokens_per_second_before:,.1f} → {against.tokens_per_second_now:,.1f}"
        costs.append(f"it costs about {1 - ratio:.0%} of throughput ({speeds} tokens/s)")
    if (wait := against.first_token_ratio) and wait > NOTABLE:
        costs.append(f"the first token takes {times(wait)} as long")
    if now > NOTABLE * then and now - then > _TELLING_SECONDS:
        costs.append(f"one request alone takes {now:.2g} s, against {then:.2g}")
    if costs:
        return f"On your requests, {'; '.join(costs)}."
    return "No cost in speed was seen on your requests." if ratio else ""


def times(ratio: float) -> str:
    return f"{ratio:.{1 if ratio < 10 else 0}f} times"
