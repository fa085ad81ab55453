"""The `check` command, which gates CI on a baseline of pinned answers or on a maximum rate."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import askagain
from askagain.cli import arguments
from askagain.cli.command import IN_CI, Command, choice_option, path_option, switch
from askagain.cli.options import (
    Arm,
    Force,
    OptionalRunFile,
    Verbose,
    option_of,
    options_of,
    reworded,
    setting_options,
    takes,
)
from askagain.endpoint.target import Endpoint
from askagain.errors import AskagainError, InputError
from askagain.options import FILES, PromptOptions, Settings

if TYPE_CHECKING:
    from askagain.schema.baseline import CheckResult

app = typer.Typer()

_LEVELS = ("outcome", "text", "reasoning", "logprobs")


@app.command(
    cls=Command,
    rich_help_panel=IN_CI,
    epilog="askagain check --base-url localhost:8080 --baseline baseline.json\n"
    "askagain check --base-url localhost:8080 --max-rate 0.05",
)
@takes(
    *options_of(Endpoint),
    *options_of(PromptOptions),
    *setting_options(),
    reworded(Settings, "k", "Requests in flight, for --max-rate.", default=8),
    reworded(Settings, "n", "The most repeats, for --max-rate."),
    option_of(Settings, "cache"),
    most_used="--base-url --max-rate --baseline --exact --junit --markdown".split(),
)
def check(
    run: OptionalRunFile = None,
    out: Annotated[
        Path | None, path_option(help="Keep the run, in this file.", rich_help_panel=FILES)
    ] = None,
    force: Force = False,
    verbose: Verbose = False,
    max_rate: Annotated[
        float | None,
        typer.Option(metavar="R", help="The largest rate allowed, as a fraction: 0.05 is 5%."),
    ] = None,
    baseline: Annotated[
        Path | None,
        path_option(help="Fail if the answers changed from this pin by more than noise."),
    ] = None,
    exact: Annotated[bool, switch("--exact", "Fail on any change, rounding included.")] = False,
    bisect: Annotated[
        bool, switch("--bisect", "Exit 125 for whatever is no pass or fail, for git bisect run.")
    ] = False,
    level: Annotated[
        str | None, choice_option("--level", _LEVELS, help="By default, the headline level.")
    ] = None,
    arm: Arm = None,
    junit: Annotated[Path | None, path_option(help="Also write JUnit XML here.")] = None,
    markdown: Annotated[
        Path | None, path_option(help="Also write a Markdown summary here.")
    ] = None,
    **flags: Any,
) -> None:
    """Gate CI: check a server or a run file against a baseline, a largest rate, or both.

    Use check where a change must fail a job, and compare to look at how two servers differ. It
    exits 0 to pass, 1 to fail, 3 if the server or the run is unusable, and 4 if undecided.
    """
    from askagain.cli import output
    from askagain.files.writing import refuse_unwritable
    from askagain.gate.summary import summary_of_a_check
    from askagain.wording.commands import path_word

    inputs = {path.resolve() for path in (run, baseline) if path}
    outputs = (junit, markdown, out)
    if clash := next((path for path in outputs if path and path.resolve() in inputs), None):
        raise InputError(f"That would replace {clash}. Choose another file for it.")
    for summary in filter(None, (junit, markdown)):
        # It may be /dev/stdout.
        if summary.is_dir() or not summary.exists():
            refuse_unwritable(summary)
    gates = {"max_rate": max_rate, "baseline": baseline, "exact": exact, "level": level}
    with _fresh_summaries(junit, markdown):
        arguments.refuse_mixing(flags, run, arm)
        if run and out:
            raise InputError("--out keeps the run of a check with --base-url. Leave it out.")
        if run:
            result, pin = _check_run_file(run, arm, gates)
        else:
            result, pin = _check_endpoint(flags, gates, out, force, verbose)
    pin_again = [*pin, f"--out {path_word(str(baseline))}"] if baseline else []
    output.say_summary(summary_of_a_check(result, pin_again), verbose)
    _write_summaries(result, junit, markdown)
    sys.exit(result.exit_code)


@contextmanager
def _fresh_summaries(junit: Path | None, markdown: Path | None) -> Iterator[None]:
    """Keep the summary files from showing an earlier result if the check does not finish.

    CI reads them whatever the exit code, so from the start they say that nothing passed.
    """
    from askagain.schema.baseline import CheckResult, Gate
    from askagain.secrecy.scrubber import Scrubber

    def unusable(message: str) -> CheckResult:
        gate = Gate(name="finished", status="unusable", message=message)
        return CheckResult(run_sha256="", simulated=False, arm="main", level="text", gates=[gate])

    stale = (path if path and path.is_file() else None for path in (junit, markdown))
    _write_summaries(unusable("The check did not get to its end."), *stale)
    try:
        yield
    except AskagainError as error:
        _write_summaries(unusable(Scrubber.of_environment().text(str(error))), junit, markdown)
        raise


def _write_summaries(result: "CheckResult", junit: Path | None, markdown: Path | None) -> None:
    from askagain.files.writing import write_text
    from askagain.gate.summary import summary_of_a_check
    from askagain.render.junit import junit_xml
    from askagain.render.markdown import markdown_summary

    # The command to pin again is left out, because it may hold the server's address.
    summary = summary_of_a_check(result)
    if junit:
        write_text(junit, junit_xml(summary))
    if markdown:
        write_text(markdown, markdown_summary("askagain check", summary))


def _check_run_file(
    run: Path, arm: str | None, gates: dict[str, Any]
) -> "tuple[CheckResult, list[str]]":
    """Check a run file. Return the result, and the words of the command that would pin it."""
    from askagain.store.baselines import holds_answers
    from askagain.wording.commands import path_word, url_option

    result = askagain.check(run, arm=arm, **gates)
    if gates["baseline"] and holds_answers(gates["baseline"]):
        return result, [f"askagain pin {url_option(None)}", "--renew"]
    arm_option = [f"--arm {path_word(arm)}"] if arm else []
    return result, [f"askagain pin {path_word(str(run))}", *arm_option]


def _check_endpoint(
    flags: arguments.Flags, gates: dict[str, Any], out: Path | None, force: bool, verbose: bool
) -> "tuple[CheckResult, list[str]]":
    """Check a live server. Return the result, and the words of the command that would pin it."""
    from askagain.cli import live_run
    from askagain.cli.watcher import Watcher

    endpoint = arguments.endpoint_from(flags, or_else="a run file")
    prompts = arguments.prompts_if_given(flags)
    keywords: dict[str, Any] = {
        "out": out,
        "force": force,
        **gates,
        **arguments.settings_from(flags),
    }
    result = live_run.result_of(
        lambda listen: askagain.check_endpoint_async(
            endpoint, prompts, on_event=listen, **keywords
        ),
        Watcher(verbose, shows_plan=verbose or gates["max_rate"] is not None, shows_spent=False),
    )
    return result, [*arguments.command_for("pin", endpoint, flags), "--renew"]
