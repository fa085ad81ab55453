"""The time, memory and bytes that reports and run files take."""

import random
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import askagain
from askagain.analysis.divergence_points import divergence_points
from askagain.analysis.rates import level_report
from askagain.gate.checking import results_of_arm
from askagain.schema.tokens import Tokens
from tests.support import coverage
from tests.support.commands import ROOT
from tests.support.runs import make_run, traced

ASKAGAIN = str(Path(sys.executable).with_name("askagain"))
JSON_LOAD = (
    "import json, sys, numpy, scipy.special, pydantic; json.load(open(sys.argv[1],"
    " encoding='utf-8'))"
)
# A child inherits its parent's peak memory, so a small process starts and measures it.
METER = """
import resource, subprocess, sys, time
start = time.perf_counter()
assert subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode in (0, 4)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


def cost(*command, runs=3):
    """The least seconds and MiB of a few runs."""
    outputs = [
        subprocess.check_output([sys.executable, "-c", METER, *map(str, command)])
        for _ in range(runs)
    ]
    return np.min([list(map(float, output.split())) for output in outputs], axis=0)


def big_run(path, responses):
    """N=8 and a control at N=2; three prompts in ten vary."""
    chance, clock = random.Random(0), iter(range(responses))

    def arm(n):
        return [[response(prompt) for _ in range(n)] for prompt in range(responses // 10)]

    def response(prompt):
        variant = chance.randrange(3) if prompt % 10 < 3 else 0
        text, start = (
            f"answer {prompt} ".ljust(500, "a") + f" variant {variant} ".ljust(500, "b"),
            next(clock),
        )
        times = {"start": start, "first_token": start + 0.25, "end": start + 0.75}
        return {
            "content": text,
            "id": f"chatcmpl-{start}",
            "created": start,
            "model": "m",
            "prompt_tokens": 9,
            "completion_tokens": 250,
        } | times

    askagain.save(make_run(arm(8), arm(2)), path)
    return path


def large_report(folder):
    small, large = (big_run(folder / f"{size}.json", size) for size in (10_000, 100_000))
    ours = cost(ASKAGAIN, "report", large, "--json")
    for name, other in (
        ("json.load", cost(sys.executable, "-c", JSON_LOAD, large)),
        ("10,000", cost(ASKAGAIN, "report", small, "--json")),
    ):
        yield (
            f"report --json on 100,000: time against {name}",
            f"{ours[0]:.2f} s against {other[0]:.2f} s",
            f"{ours[0] / other[0]:.2f}",
        )
        yield (
            f"report --json on 100,000: memory against {name}",
            f"{ours[1]:.0f} MiB against {other[1]:.0f} MiB",
            f"{ours[1] / other[1]:.2f}",
        )


def one_large_prompt(_):
    def seconds(responses):
        chance = random.Random(0)
        forks = [chance.randrange(200, 1000) for _ in range(responses)]
        run = make_run(
            [
                [
                    traced(*[" same"] * at, *[f" {number}"] * (1000 - at))
                    for number, at in enumerate(forks)
                ]
            ],
            sealed=False,
        )
        times = []
        for _ in range(3):
            start, results = time.perf_counter(), results_of_arm(run, None)
            assert all(
                level_report(results, level).curve for level in results.levels
            ) and divergence_points(results)
            times.append(time.perf_counter() - start)
        return min(times)

    small, large = seconds(100), seconds(1000)
    yield (
        "Rates, forks and curve, 1,000 responses against 100",
        f"{large:.2f} s against {small:.2f} s",
        f"{large / small:.2f}",
    )


def help_time(_):
    commands = [ASKAGAIN, "--help"], [sys.executable, "-c", "import typer, rich.markdown"]
    turns = [[cost(*command, runs=1)[0] for command in commands] for _ in range(25)]
    ours, floor = np.median(turns, axis=0)
    yield "askagain --help", f"{ours:.3f} s against {floor:.3f} s", f"{ours / floor:.2f}"


def file_size(folder):
    path = ROOT / "examples" / "runs" / "llama-audit.json"
    run, size = askagain.load(path), path.stat().st_size
    tokens = sum(response.completion_tokens for response in run.responses)
    traces = [len(r.tokens.model_dump_json(exclude_defaults=True).encode()) for r in run.responses]
    distinct = {r.tokens.model_dump_json(exclude_defaults=True).encode() for r in run.responses}
    bare = size - sum(map(len, distinct))
    texts = [response.content.encode() for response in run.responses]
    for name, total in (
        ("As stored", size),
        ("Without logprobs", bare),
        ("If identical tokens were not stored once", bare + sum(traces)),
        (
            "If identical text were stored once too",
            size - sum(map(len, texts)) + sum(map(len, set(texts))),
        ),
    ):
        yield name, f"{total / tokens:.1f} bytes a token"


def interval_coverage(_):
    for design in coverage.DESIGNS:
        guarded, plain = np.min(
            [coverage.coverage(design, each, 1500) for each in coverage.POPULATIONS], axis=0
        )
        yield design, f"{plain:.1%}", f"{guarded:.1%}"


def reasoning_run(folder):
    """400 answers of 8,000 tokens. Their text repeats, and their logprobs never do."""
    chance = random.Random(0)

    def response(prompt):
        words = [f" w{word}" for word in random.Random(prompt).choices(range(999), k=8000)]
        logprobs = [-chance.random() for _ in words]
        top = [[(w, p), (" or", round(p - 2, 4))] for w, p in zip(words, logprobs, strict=True)]
        tokens = Tokens(text=words, logprob=logprobs, top=top)
        return {"content": "".join(words), "tokens": tokens, "completion_tokens": 8000}

    for prompts in (50, 1):
        path = folder / f"{prompts}.json"
        askagain.save(
            make_run([[response(p) for _ in range(400 // prompts)] for p in range(prompts)]), path
        )
        size = path.stat().st_size / 2**20
        floor, _ = cost(sys.executable, "-c", JSON_LOAD, path, runs=1)
        for command in (["report", path, "--json"], ["report", path], ["verify", path]):
            seconds, memory = cost(ASKAGAIN, *command, runs=1)
            yield (
                f"{command[0]} {' '.join(command[2:])}, {prompts} prompts, {size:.0f} MiB",
                f"{memory:.0f} MiB, {memory / size:.1f} of the file",
                f"{seconds:.1f} s against {floor:.1f} s",
            )


def many_variants(folder):
    a, b, baseline = (folder / name for name in ("a.json", "b.json", "baseline.json"))
    for copies in (1, 3):
        for path in (a, b):
            askagain.save(make_run([[str(v) for v in range(1000)] * copies]), path, force=True)
        askagain.pin(a, baseline)
        for name, command in (
            ("report --compare", ["report", a, "--compare", b, "--json"]),
            ("check --baseline", ["check", b, "--baseline", baseline]),
        ):
            yield (
                f"{name}, 1,000 shared variants × {copies}",
                f"{cost(ASKAGAIN, *command)[0]:.2f} s",
            )
