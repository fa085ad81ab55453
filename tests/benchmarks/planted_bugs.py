"""The default diagnosis of a real model with each planted bug, and with none.

    python -m tests.benchmarks.planted_bugs FOLDER [BUG ...] [--seeds 1,2,3,4,5]

It needs the test extras and huggingface.co, and takes a few minutes of one core for each diagnosis.
The run files go into FOLDER, and one that is there already is only judged again.
"""

import argparse
from pathlib import Path

import askagain
from askagain.analysis.traffic import spent_in
from tests.engine.flawed.bugs import BUGS
from tests.engine.servers import flawed_server


def diagnosed(bug, seed, folder):
    out = folder / f"{bug}-{seed}.json"
    if not out.exists():
        with flawed_server(bug) as url:
            askagain.diagnose(url, out=out, shuffle_seed=seed, force=True, on_event=print_estimate)
    return askagain.analyse(out, details=False)


def print_estimate(event):
    if isinstance(event, askagain.Estimated):
        print(f"Likely: {event.tokens:,} tokens, {event.seconds:.0f} s. {event.reach}", flush=True)
    elif isinstance(event, askagain.Finished):
        spent = spent_in(event.run)
        print(f"Spent: {spent.tokens:,} tokens, {spent.seconds:.0f} s.", flush=True)


def described(finding):
    size = finding.size
    ratio = f" {size.ratio:.1f}" if size and size.ratio else ""
    if size and size.ratio and size.stretch:
        ratio += f" ({size.stretch.gap / size.floor:.1f} from token {size.stretch.begins_at})"
    ratio += f", from {finding.from_tokens:,} prompt tokens" if finding.from_tokens else ""
    return f"`{finding.code}` {finding.kind or finding.status}{ratio}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("bugs", nargs="*", default=list(BUGS))
    parser.add_argument("--seeds", default="1,2,3,4,5")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for seed in map(int, arguments.seeds.split(",")):
        for bug in arguments.bugs:
            report = diagnosed(bug, seed, arguments.folder)
            findings = [each for each in report.findings if each.status == "found" or each.size]
            failed = [check.code for check in report.checks if check.status == "failed"]
            cells = [bug, seed, report.symptom.kind, "; ".join(map(described, findings)), *failed]
            print("|", " | ".join(map(str, cells)), "|", flush=True)
