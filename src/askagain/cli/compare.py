"""The `compare` command. Each argument is a side: a file, or a URL with options of its own."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from string import ascii_uppercase
from typing import TYPE_CHECKING, Annotated, Any

import typer

import askagain
from askagain import limits
from askagain.cli import arguments
from askagain.cli.arguments import Flags, endpoint_from
from askagain.cli.command import CHANGES, Command, path_option, switch
from askagain.cli.options import (
    COLUMN_OPTIONS,
    TRIES_OPTION,
    Arm,
    CompareArm,
    DryRun,
    Verbose,
    columns_from,
    options_of,
    setting_options,
    takes,
)
from askagain.endpoint.target import Endpoint
from askagain.errors import InputError
from askagain.files.paths import name_to_share
from askagain.options import FILES, SCHEDULE, PromptOptions

if TYPE_CHECKING:
    from askagain.runner.events import Planned
    from askagain.schema.run import Run

app = typer.Typer()

_URL_OPTIONS = ("model", "api", "api_key_env", "provider", "label")
_OPTION_SEPARATOR = re.compile(r",(?=[a-z_-]+=)")
_URL = re.compile(r"://|^[^/\\]*:\d+(/|$)|^localhost(/|$)|^[\w-]+(\.[\w-]+)+/(.*/)?v\d\w*/?$")

_FOLDER = Path("compare.report")
_SCORING = ("outcome", "grader")
# The size of a default `askagain run`. Repeating a larger plan from a file needs --yes.
_DEFAULT_REQUESTS, _DEFAULT_K, _DEFAULT_TOKENS = 400, 8, 500_000


@dataclass(frozen=True)
class UrlSide:
    """A side of the comparison that is a live server."""

    endpoint: Endpoint
    label: str | None


def sides_from(
    words: Sequence[str], flags: Flags, labels: Sequence[str], dry_run: bool
) -> list[Path | UrlSide]:
    """Parse each argument as a file's path or as a server with its options.

    The default key, and any header, go to the first URL alone, however often it is given.
    """
    sides: list[Path | UrlSide] = []
    servers = 0
    for word in words:
        url, *pairs = _OPTION_SEPARATOR.split(word)
        # What may hold a password or a key must not be echoed as a missing file.
        is_like_a_url = _URL.search(url) or pairs or re.search(r"[@?]|^\d+(\.\d+){3}$", url)
        if not is_like_a_url or ("://" not in url and Path(word).exists()):
            sides.append(Path(word))
            continue
        url_options = {
            name.replace("-", "_"): value
            for name, _, value in (pair.partition("=") for pair in pairs)
        }
        if url_options.keys() - _URL_OPTIONS:
            raise InputError(
                f"A URL takes only {', '.join(_URL_OPTIONS)}, as in"
                " localhost:8080,model=smol,api_key_env=MY_KEY."
            )
        label = url_options.pop("label", None) or next(iter(labels[servers:]), None)
        endpoint = endpoint_from({**flags, **url_options, "base_url": url}, dry_run=dry_run)
        first = next((side.endpoint for side in sides if isinstance(side, UrlSide)), None)
        if first and first.base_url != endpoint.base_url:
            endpoint = replace(endpoint, api_key_env=url_options.get("api_key_env"), headers={})
        sides.append(UrlSide(endpoint, label))
        servers += 1
    if len(labels) > servers:
        raise InputError(
            "There are more labels than URLs. A run file keeps the --label that it was measured"
            " with."
        )
    return sides


@app.command(
    cls=Command,
    rich_help_panel=CHANGES,
    epilog="askagain compare localhost:8080 localhost:8081\n"
    "askagain compare before.json localhost:8080\n"
    "askagain compare localhost:8080 localhost:8081,model=smol,api_key_env=MY_KEY",
)
@takes(
    *options_of(Endpoint, without=["base_url"]),
    *options_of(PromptOptions),
    *setting_options("label"),
    TRIES_OPTION,
    *COLUMN_OPTIONS,
    most_used="--set --model --label --json".split(),
)
def compare(
    sides: Annotated[list[str] | None, typer.Argument(metavar="A B [C ...]")] = None,
    yes: Annotated[
        bool, switch("--yes", "Repeat a file's plan even if it is larger than usual.", SCHEDULE)
    ] = False,
    labels: Annotated[
        list[str] | None,
        typer.Option(
            "--label",
            metavar="TEXT",
            help="A note on each URL in turn, such as its flags.",
        ),
    ] = None,
    out_dir: Annotated[
        Path | None,
        path_option(
            "DIR",
            help=f"Where the report and the new runs go; {_FOLDER}/ by default.",
            rich_help_panel=FILES,
        ),
    ] = None,
    as_json: Annotated[
        bool,
        switch("--json", "Print report.json. Files are then written only to a given --out-dir."),
    ] = False,
    arm: Arm = None,
    compare_arm: CompareArm = None,
    dry_run: DryRun = False,
    verbose: Verbose = False,
    **flags: Any,
) -> None:
    """How do these servers or runs differ? Say how far apart their answers are.

    Use compare to look at a difference: it exits 0 whatever it finds. Use check to fail CI on one.

    Each side is a URL, a run file, a baseline or an evaluation's results. The first file's plan is
    repeated on the URLs. A URL can have its own model, api, api_key_env, provider and label, as in
    the last example. Otherwise only the first URL gets a key or headers.
    """
    from askagain.cli import results
    from askagain.wording.commands import Names

    if not sides or not 2 <= len(sides) <= limits.COMPARED_RUNS:
        raise InputError(
            f"Give 2 to {limits.COMPARED_RUNS} run files or URLs, as in: askagain compare"
            " localhost:8080 localhost:8081"
        )
    columns = columns_from(flags)
    parsed = sides_from(sides, flags, labels or [], dry_run)
    folder = out_dir or (None if as_json else _FOLDER)
    files = [side for side in parsed if isinstance(side, Path)]
    results.refuse_replacing(files, folder)
    runs = _load_or_measure(
        parsed, folder, flags, columns, dry_run=dry_run, yes=yes, verbose=verbose
    )
    scoring = {name: flags[name] for name in _SCORING} if files else {}
    report = askagain.compare(
        *runs, arm=arm, compare_arm=compare_arm, details=folder is not None, **scoring
    )
    report.file_names = [name_to_share(side) if isinstance(side, Path) else None for side in parsed]
    if folder:
        askagain.write_report(report, folder)
    if as_json:
        results.print_json(report)
    else:
        results.show(report, Names("", folder=str(folder), sides=_titles(parsed)), verbose)
    results.exit_if_unusable(
        [run for run, side in zip(runs, parsed, strict=True) if isinstance(side, UrlSide)]
    )


def _titles(sides: Sequence[Path | UrlSide]) -> list[str | None]:
    return [side.name if isinstance(side, Path) else side.endpoint.public_url for side in sides]


def _load_or_measure(
    sides: Sequence[Path | UrlSide],
    folder: Path | None,
    flags: arguments.Flags,
    columns: dict[str, str],
    *,
    dry_run: bool,
    yes: bool,
    verbose: bool,
) -> "list[Run]":
    """Return a run for each side, by loading the files and measuring the servers.

    The files are opened first, so that a bad one costs no request.
    """
    from askagain.api import storing
    from askagain.api.running import measure_alike_async, plan_alike
    from askagain.cli import live_run
    from askagain.cli.watcher import Watcher, show_plan

    named = dict(zip(ascii_uppercase, sides, strict=False))
    runs = {
        name: storing.for_comparison(side, columns)
        for name, side in named.items()
        if isinstance(side, Path)
    }
    servers = {name: side for name, side in named.items() if isinstance(side, UrlSide)}
    if not servers:
        arguments.refuse_live_options(flags, "and every side is a file. Leave it out.", _SCORING)
        return list(runs.values())
    like, endpoints = (
        next(iter(runs.values()), None),
        [server.endpoint for server in servers.values()],
    )
    prompts, settings = arguments.prompts_if_given(flags), arguments.settings_from(flags)
    if like:
        settings.pop("outcome", None)
    planned = plan_alike(endpoints[0], prompts, like, settings)
    if dry_run:
        live_run.show_dry_run(planned, len(servers))
        sys.exit(0)
    if like:
        show_plan(planned, "The file's plan", verbose)
        _refuse_a_large_plan(planned, yes)
    measured = live_run.result_of(
        lambda listen: measure_alike_async(
            endpoints,
            prompts,
            like=like,
            labels=[server.label for server in servers.values()],
            names=list(servers),
            out_dir=folder,
            on_event=listen,
            **settings,
        ),
        Watcher(verbose, sides=list(servers), shows_plan=like is None),
    )
    runs |= zip(servers, measured, strict=True)
    return [runs[name] for name in named]


def _refuse_a_large_plan(planned: "Planned", is_allowed: bool) -> None:
    """Raise InputError if a file's plan is larger than a default run, unless it is allowed."""
    k, cost = max(arm.k or 1 for arm in planned.run.arms), planned.cost
    excesses = {
        f"{cost.requests:,} requests": cost.requests > _DEFAULT_REQUESTS,
        f"{k:,} requests at once": k > _DEFAULT_K,
        "no token cap": cost.total_tokens is None,
        f"up to {cost.total_tokens or 0:,} tokens": (cost.total_tokens or 0) > _DEFAULT_TOKENS,
    }
    if not is_allowed and (found := [what for what, holds in excesses.items() if holds]):
        raise InputError(
            f"The file's plan has {' and '.join(found)}, which is more than a default run. Nothing"
            " was sent. To send it, add --yes."
        )
