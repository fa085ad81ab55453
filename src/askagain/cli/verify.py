import sys
from pathlib import Path
from typing import Any

from askagain.cli import arguments, options
from askagain.cli.command import PATH, Flag, command


@command(
    "verify",
    options.RUN_FILE,
    Flag(
        ["--report"],
        "Also check that this report.json follows from the run.",
        type=PATH,
        metavar="FILE",
    ),
    Flag(
        ["--compare"],
        "The other run, if the report compares runs. Repeatable.",
        type=PATH,
        multiple=True,
        metavar="RUN_B",
    ),
    options.GRADER,
    *options.EMBEDDER,
    example="askagain verify run.json --report run.report/report.json",
)
def verify(
    run: Path, report: Path | None, compare: tuple[Path, ...], grader: str | None, **flags: Any
) -> None:
    """Check a run file's digest, schedule and figures. Exits 1 if any differs, 4 if it cannot."""
    from askagain.api import analysing
    from askagain.cli import output
    from askagain.render.checks import verification_blocks

    chosen = arguments.embedder_from(flags)
    result = analysing.verify(run, report, compare_with=compare, grader=grader, embedder=chosen)
    output.say(verification_blocks(result))
    sys.exit(result.exit_code)
