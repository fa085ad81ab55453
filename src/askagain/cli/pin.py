from pathlib import Path
from typing import TYPE_CHECKING, Any

from askagain.cli import arguments, options
from askagain.cli.command import PATH, Flag, command, flags_for
from askagain.endpoint.target import Endpoint
from askagain.errors import InputError
from askagain.options import FILES, PromptOptions

if TYPE_CHECKING:
    from askagain.schema.baseline import Baseline


@command(
    "pin",
    options.OPTIONAL_RUN_FILE,
    *flags_for(Endpoint),
    *flags_for(PromptOptions),
    *options.settings("record_base_url"),
    options.TRIES,
    Flag(
        ["--out"],
        "Where the baseline goes. An older baseline is replaced.",
        FILES,
        type=PATH,
        default=Path("baseline.json"),
        metavar="FILE",
    ),
    Flag(["--add"], "Add another restart or day to the baseline at --out.", FILES, is_flag=True),
    Flag(["--renew"], "Pin afresh the prompts and settings of that baseline.", FILES, is_flag=True),
    Flag(["--force"], "Replace a file that is not a baseline.", FILES, is_flag=True),
    options.ARM,
    options.VERBOSE,
    example="askagain pin --base-url localhost:8080",
    first="--base-url --model --set --out --add --renew".split(),
)
def pin(run: Path | None, out: Path, arm: str | None, **flags: Any) -> None:
    """Record a server's answers as a baseline for `check`.

    With --base-url, the baseline holds the prompts, settings and answers as text, and no key or
    URL. From a RUN file, it holds only digests.
    """
    from askagain.analysis.gates.pinned_endpoints import summary_of
    from askagain.api import gating
    from askagain.cli import output
    from askagain.render.screens import pin as screens
    from askagain.render.screens.parts import path_word, url_option

    if run:
        arguments.refuse_live_options(flags, "and a run file was given. Use one or the other.")
        if flags["add"] or flags["renew"]:
            raise InputError(
                "--add and --renew ask a server. Give --base-url in place of the file."
            )
        baseline = gating.pin(run, out, arm=arm, force=flags["force"])
        output.say(screens.of_a_run(baseline, str(out), arm))
        return
    if arm:
        raise InputError("--arm picks from a run file. Give one, or leave it out.")
    endpoint = arguments.endpoint_from(flags, or_else="a run file")
    baseline = _pinned(endpoint, out, flags)
    check = [
        f"askagain check {url_option(endpoint.public_url)}",
        *arguments.options_as_typed(flags, Endpoint),
        *([f"--grader {path_word(flags['grader'])}"] if flags["grader"] else []),
        f"--baseline {path_word(str(out))}",
    ]
    output.say(screens.of_an_endpoint(summary_of(baseline), str(out), check))


def _pinned(endpoint: Endpoint, out: Path, flags: dict[str, Any]) -> "Baseline":
    from askagain.api.live_gating import pin_endpoint_async
    from askagain.cli import live_run
    from askagain.cli.watcher import Watcher
    from askagain.prompts.builtin import DEFAULT

    prompts, settings = arguments.prompts_if_given(flags, DEFAULT), arguments.settings_from(flags)
    return live_run.result_of(
        lambda listen: pin_endpoint_async(
            endpoint,
            prompts,
            out=out,
            add=flags["add"],
            renew=flags["renew"],
            force=flags["force"],
            on_event=listen,
            **settings,
        ),
        Watcher(flags["verbose"]),
    )
