"""The judge of sizes, on logprobs that others recorded on GPUs. They are played back, not served.

    python -m tests.benchmarks.gpu_logprobs FOLDER

FOLDER holds `qwen38_27b.jsonl.gz` and `deepseek_v4_flash.jsonl.gz`, which docs/validation.md
credits. Each line is a pair: `label` says what differs between the readings `a` and `b`, which are
lists of `{"token", "top": {token: logprob}}`. Where greedy answers diverged, that position is in
`fork`. A label that starts with REAL CHANGE is a fault.
"""

import gzip
import json
import sys
from pathlib import Path

from askagain import limits
from askagain.difference.divergence import difference_of
from askagain.difference.floor import NO_FLOOR, Floor
from askagain.difference.gaps import Series
from askagain.difference.judge import Allowances, judge, verdict
from askagain.difference.positions import positions_between
from askagain.difference.size import size_of
from askagain.schema.response import Response
from askagain.schema.tokens import Tokens

MODELS = ("qwen38_27b", "deepseek_v4_flash")


def response_of(positions, *, is_greedy=False):
    """A reading, cut to as many logprobs as askagain asks for."""
    tops = [
        sorted(position["top"].items(), key=lambda entry: -entry[1])[: limits.TOP_LOGPROBS]
        for position in positions
    ]
    chosen = [
        top[0] if is_greedy else (position["token"], position["top"].get(position["token"], -99))
        for position, top in zip(positions, tops, strict=True)
    ]
    text, logprob = map(list, zip(*chosen, strict=True))
    return Response(content="|".join(text), tokens=Tokens(text=text, logprob=logprob, top=tops))


def sides_of(pair):
    return [[*pair[side], *([pair["fork"][side]] if "fork" in pair else [])] for side in "ab"]


def series_of(pair):
    return Series.of(pair["prompt"], positions_between(*map(response_of, sides_of(pair))))


def judged(pairs, floor):
    """The size, and the verdict from that and from each choice at which greedy answers part."""
    size = size_of(map(series_of, pairs), floor)
    greedy = ([response_of(side, is_greedy=True) for side in sides_of(pair)] for pair in pairs)
    differences = [difference_of(a, b, samples=False, floor=floor) for a, b in greedy]
    kinds = [judge(each, Allowances(loops=True)) for each in differences if each.in_text]
    return size, verdict(kinds, size)


def rows(folder):
    for model in MODELS:
        by_label = {}
        with gzip.open(folder / f"{model}.jsonl.gz", "rt") as lines:
            for pair in map(json.loads, lines):
                by_label.setdefault(pair["label"], []).append(pair)
        harmless = {
            label: list(map(series_of, pairs))
            for label, pairs in by_label.items()
            if not label.startswith("REAL CHANGE")
        }
        for label, pairs in by_label.items():
            size, kind = judged(pairs, Floor.of(harmless).without(label))
            low, high = size.ratio_ci
            yield [
                model,
                label,
                f"{size.gap:.3f}",
                f"{size.floor:.3f}",
                f"{size.ratio:.1f} ({low:.1f} to {high:.1f})",
                f"{size.kl or 0:.4f}",
                kind,
                judged(pairs, NO_FLOOR)[1],
            ]


if __name__ == "__main__":
    print("| Model | What differs | Gap | Floor | Ratio | KL | Verdict | With no floor |")
    for row in rows(Path(sys.argv[1])):
        print("|", " | ".join(row), "|")
