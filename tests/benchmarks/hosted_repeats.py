"""The gate's false alarms on answers that others recorded from hosted APIs. They are played back.

    python -m tests.benchmarks.hosted_repeats FOLDER

FOLDER holds `hosted_text_repeats.jsonl.gz`, which docs/validation.md credits. Each line has one
prompt's `answers`. A trial shuffles them, pins on the first few, and checks on the others.
"""

import gzip
import json
import random
import re
import sys
from collections import Counter
from itertools import cycle
from pathlib import Path

import askagain
from tests.support.clock import on_test_clock
from tests.support.scripted import Scripted, completion, refusal

TRIALS, PROMPTS = 20, 42


def sets_in(folder):
    """Each model's and task's answers, by prompt."""
    sets = {}
    with gzip.open(folder / "hosted_text_repeats.jsonl.gz", "rt") as lines:
        for row in map(json.loads, lines):
            task = (
                row["prompt"].split(":")[0]
                if ":" in row["prompt"]
                else row["label"].split(", ")[-1]
            )
            sets.setdefault((row["model"], task), []).append(row["answers"])
    return sets


def trial(rows, seed):
    """The check's status, or "not pinned". Five answers are three to pin and two to check."""
    chance, must_sample = random.Random(seed), len(rows[0]) > 5
    rows = [chance.sample(row, len(row)) for row in chance.sample(rows, min(PROMPTS, len(rows)))]
    pinned = 7 if must_sample else 3
    answers = [cycle(row[:pinned]) for row in rows]

    def reply(body):
        if must_sample and "temperature" in body:
            return refusal("`temperature` is deprecated for this model.")
        number = re.search(r"Item (\d+)", body["messages"][-1]["content"])
        return completion(next(answers[int(number[1])]) if number else "A cork.")

    with on_test_clock(Scripted(reply)) as server:
        try:
            baseline = askagain.pin_endpoint(server.url, [f"Item {n}" for n in range(len(rows))])
        except askagain.AskagainError:
            return "not pinned"
        answers[:] = [cycle(row[pinned:]) for row in rows]
        return askagain.check_endpoint(server.url, baseline=baseline).status


if __name__ == "__main__":
    for (model, task), rows in sets_in(Path(sys.argv[1])).items():
        varied = sum(len(set(row)) > 1 for row in rows)
        statuses = Counter(trial(rows, seed) for seed in range(TRIALS))
        print(f"| {model} | {task} | {varied} of {len(rows)} | {dict(statuses)} |", flush=True)
