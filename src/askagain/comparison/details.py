"""All the figures of one side against A."""

from askagain.comparison import distances
from askagain.render.blocks import Table
from askagain.render.summary import Section
from askagain.schema.comparisons import Comparison
from askagain.schema.formatting import clipped, value_text
from askagain.schema.rates import Difference
from askagain.wording.sections import quiet
from askagain.wording.tables import NONE


def details(other: Comparison) -> Section:
    figures = {"verdict": distances.sentence(other), **distances.figures(other)}
    if other.score and (like := other.score.ci_like_items):
        points = " to ".join(f"{100 * end:+.1f}" for end in like)
        figures["difference in score, on items like these"] = f"{points} points"
    figures["seconds a response"] = _both(other.latency, other.side)
    figures["tokens a second, for one request"] = _both(other.tokens_per_second, other.side)
    for each in (*other.differences, *other.confounds):
        a, b = (NONE if v is None else clipped(value_text(v), 80) for v in (each.a, each.b))
        figures[f"condition {each.name}"] = f"A {a}, {other.side} {b}"
    figures[f"run {other.side} sha256"] = other.run_sha256
    table = Table(["Figure", "Value"], [list(row) for row in figures.items()])
    return Section(f"A against {other.side}", [table, quiet("Neither is ranked for quality.")])


def _both(speed: Difference | None, side: str) -> str:
    if speed is None:
        return "unknown"
    less = f"{speed.difference:+.3g} ({speed.ci[0]:+.3g} to {speed.ci[1]:+.3g})"
    return f"A {speed.a:.3g}, {side} {speed.b:.3g}; A minus {side} is {less}"
