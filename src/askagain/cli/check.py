import sys
from pathlib import Path
from typing import Any

from askagain.cli import options
from askagain.cli.command import PATH, Flag, OneOf, command
from askagain.errors import InputError


@command(
    "check",
    options.RUN_FILE,
    Flag(
        ["--max-rate"],
        "The largest rate allowed, as a fraction: 0.05 is 5%.",
        type=float,
        metavar="R",
    ),
    Flag(
        ["--baseline"],
        "Fail if the answers changed from this pin, or vary more.",
        type=PATH,
        metavar="FILE",
    ),
    Flag(["--exact"], "Fail on any response that is not a pinned variant.", is_flag=True),
    Flag(
        ["--level"],
        "By default, the headline level.",
        type=OneOf(["outcome", "text", "reasoning", "logprobs"]),
    ),
    options.ARM,
    Flag(["--junit"], "Also write JUnit XML here.", type=PATH, metavar="FILE"),
    Flag(["--markdown"], "Also write a Markdown summary here.", type=PATH, metavar="FILE"),
)
def check(
    run: Path, baseline: Path | None, junit: Path | None, markdown: Path | None, **gates: Any
) -> None:
    """Gate CI on a run file. Exits 0 to pass, 1 to fail, 3 if unscorable, 4 if inconclusive."""
    from askagain.api import gating
    from askagain.cli import output
    from askagain.files.writing import write_text
    from askagain.render import checks
    from askagain.render.markdown import markdown as as_markdown

    inputs = {path.resolve() for path in (run, baseline) if path}
    if clash := next(
        (path for path in (junit, markdown) if path and path.resolve() in inputs), None
    ):
        raise InputError(f"The summary would replace {clash}. Choose another file for it.")
    result = gating.check(run, baseline=baseline, **gates)
    output.say(checks.check_blocks(result))
    if junit:
        write_text(junit, checks.junit_xml(result))
    if markdown:
        write_text(markdown, as_markdown("askagain check", checks.check_blocks(result)))
    sys.exit(result.exit_code)
