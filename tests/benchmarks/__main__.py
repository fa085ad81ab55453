"""Prints the tables of the docs: `python -m tests.benchmarks [NAME ...]`. Linux only."""

import sys
import tempfile
from pathlib import Path

from tests.benchmarks import analysis, diagnosis, gate, load, relay, scores, traces

BENCHMARKS = {
    "load": load.held_load,
    "logprobs": load.with_logprobs,
    "saturation": load.saturated,
    "memory": load.memory_while_measuring,
    "report": analysis.large_report,
    "reasoning": analysis.reasoning_run,
    "variants": analysis.many_variants,
    "forks": analysis.one_large_prompt,
    "help": analysis.help_time,
    "size": analysis.file_size,
    "coverage": analysis.interval_coverage,
    "mechanisms": diagnosis.mechanisms,
    "false_blame": diagnosis.false_blame,
    "gate": gate.live_gate,
    "scores": scores.score_noise,
    "blamed_steps": traces.blamed_steps,
    "relay": relay.pass_through,
}

for name in sys.argv[1:] or BENCHMARKS:
    with tempfile.TemporaryDirectory() as folder:
        for row in BENCHMARKS[name](Path(folder)):
            print("|", " | ".join(row), "|", flush=True)
