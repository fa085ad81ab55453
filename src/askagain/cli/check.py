import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from askagain.cli import arguments, options
from askagain.cli.command import PATH, Flag, OneOf, command, flag_for, flags_for
from askagain.endpoint.target import Endpoint
from askagain.errors import InputError
from askagain.options import FILES, SCHEDULE, PromptOptions, Settings, declared_in

if TYPE_CHECKING:
    from askagain.schema.baseline import CheckResult

_GATES = ("max_rate", "baseline", "exact", "level")


@command(
    "check",
    options.OPTIONAL_RUN_FILE,
    *flags_for(Endpoint),
    *flags_for(PromptOptions),
    *options.settings(),
    Flag(["--k"], "Requests in flight, for --max-rate.", SCHEDULE, 8, metavar="K"),
    Flag(["--n"], "The most repeats, for --max-rate.", SCHEDULE, type=int, metavar="N"),
    flag_for(declared_in(Settings)["cache"]),
    Flag(["--out"], "Keep the run, in this file.", FILES, type=PATH, metavar="FILE"),
    options.FORCE,
    options.VERBOSE,
    Flag(
        ["--max-rate"],
        "The largest rate allowed, as a fraction: 0.05 is 5%.",
        type=float,
        metavar="R",
    ),
    Flag(
        ["--baseline"],
        "Fail if the answers changed from this pin by more than noise.",
        type=PATH,
        metavar="FILE",
    ),
    Flag(["--exact"], "Fail on any change, rounding included.", is_flag=True),
    Flag(
        ["--level"],
        "By default, the headline level.",
        type=OneOf(["outcome", "text", "reasoning", "logprobs"]),
    ),
    options.ARM,
    Flag(["--junit"], "Also write JUnit XML here.", type=PATH, metavar="FILE"),
    Flag(["--markdown"], "Also write a Markdown summary here.", type=PATH, metavar="FILE"),
    example="askagain check --base-url localhost:8080 --baseline baseline.json\n"
    "askagain check --base-url localhost:8080 --max-rate 0.05",
    first="--base-url --baseline --max-rate --exact --junit --markdown".split(),
)
def check(run: Path | None, junit: Path | None, markdown: Path | None, **flags: Any) -> None:
    """Gate CI: check a server or a run file against a baseline, a largest rate, or both.

    Exits 0 to pass, 1 to fail, 3 if the server or the run is unusable, and 4 if undecided.
    """
    from askagain.cli import output
    from askagain.files.writing import refuse_unwritable, write_text
    from askagain.render import checks
    from askagain.render.markdown import markdown as as_markdown
    from askagain.render.screens.check import screen
    from askagain.render.screens.parts import BLANK, path_word

    baseline = flags["baseline"]
    inputs = {path.resolve() for path in (run, baseline) if path}
    outputs = (junit, markdown, flags["out"])
    if clash := next((path for path in outputs if path and path.resolve() in inputs), None):
        raise InputError(f"That would replace {clash}. Choose another file for it.")
    for summary in filter(None, (junit, markdown)):
        # It may be /dev/stdout.
        if summary.is_dir() or not summary.exists():
            refuse_unwritable(summary)
    result, pin = _of_a_run(run, flags) if run else _of_an_endpoint(flags)
    if flags["verbose"]:
        output.say([*checks.check_blocks(result), BLANK])
    output.say(screen(result, [*pin, f"--out {path_word(str(baseline))}"] if baseline else None))
    if junit:
        write_text(junit, checks.junit_xml(result))
    if markdown:
        write_text(markdown, as_markdown("askagain check", checks.check_blocks(result)))
    sys.exit(result.exit_code)


def _of_a_run(run: Path, flags: dict[str, Any]) -> "tuple[CheckResult, list[str]]":
    """With the words of the command that would pin it."""
    from askagain.api import gating
    from askagain.render.screens.parts import path_word, url_option
    from askagain.store.baselines import holds_answers

    arguments.refuse_live_options(flags, "and a run file was given. Use one or the other.")
    if flags["out"]:
        raise InputError("--out keeps the run of a check with --base-url. Leave it out.")
    result = gating.check(run, arm=flags["arm"], **{name: flags[name] for name in _GATES})
    if flags["baseline"] and holds_answers(flags["baseline"]):
        return result, [f"askagain pin {url_option(None)}", "--renew"]
    arm = [f"--arm {path_word(flags['arm'])}"] if flags["arm"] else []
    return result, [f"askagain pin {path_word(str(run))}", *arm]


def _of_an_endpoint(flags: dict[str, Any]) -> "tuple[CheckResult, list[str]]":
    from askagain.api.live_gating import check_endpoint_async
    from askagain.cli import live_run
    from askagain.cli.watcher import Watcher
    from askagain.prompts.builtin import DEFAULT
    from askagain.render.screens.parts import path_word, url_option

    if flags["arm"]:
        raise InputError("--arm picks from a run file. Give one, or leave it out.")
    endpoint = arguments.endpoint_from(flags, or_else="a run file")
    prompts = arguments.prompts_if_given(flags, DEFAULT)
    how: dict[str, Any] = {name: flags[name] for name in (*_GATES, "out", "force")}
    how |= arguments.settings_from(flags)
    result = live_run.result_of(
        lambda listen: check_endpoint_async(endpoint, prompts, on_event=listen, **how),
        Watcher(
            flags["verbose"],
            shows_plan=flags["verbose"] or flags["max_rate"] is not None,
            shows_spent=False,
        ),
    )
    return result, [
        f"askagain pin {url_option(endpoint.public_url)}",
        *arguments.options_as_typed(flags, Endpoint),
        *([f"--grader {path_word(flags['grader'])}"] if flags["grader"] else []),
        "--renew",
    ]
