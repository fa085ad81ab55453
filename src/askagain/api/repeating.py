"""Calling a Python function repeatedly, and recording its results as a run."""

import inspect
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from askagain import limits
from askagain.api.blocking import is_in_a_loop, wait_for
from askagain.api.conducting import Job, conduct
from askagain.errors import InputError
from askagain.option_names import option
from askagain.options import Grader
from askagain.outcomes.scoring import choose_scoring
from askagain.schema.run import Run
from askagain.tracing.function_target import FunctionTarget, result_of
from askagain.tracing.repeats import Repeats

_PROMPT = "function"


def repeat(
    function: Callable[[], object],
    n: int = 10,
    k: int = 1,
    *,
    outcome: str | None = None,
    grader: Grader | None = None,
    out: str | Path | None = None,
    resume: bool = False,
    force: bool = False,
) -> Run:
    """Call a plain or async function `n` times, `k` at once, and record what it returns.

    It may return text, JSON or a pydantic model. An exception is recorded by its type, as an error.
    With `out`, the run is journalled and written there, also when it is interrupted.
    """
    keywords = {"outcome": outcome, "grader": grader, "out": out, "resume": resume, "force": force}
    return repeated(FunctionTarget(function), n, k, **keywords)


async def repeat_async(
    function: Callable[[], object],
    n: int = 10,
    k: int = 1,
    *,
    outcome: str | None = None,
    grader: Grader | None = None,
    out: str | Path | None = None,
    resume: bool = False,
    force: bool = False,
) -> Run:
    """Do what `repeat` does, in the caller's own event loop."""
    return await _repeated(FunctionTarget(function), n, k, outcome, grader, out, resume, force)


def repeated(target: FunctionTarget, n: int = 10, k: int = 1, **keywords: Any) -> Run:
    """Repeat a target's function, and block until the run is done.

    With `k` at 1 and no event loop running, a plain function stays in the caller's thread.
    """
    work = _repeated(target, n, k, **keywords)
    return wait_for(work) if k != 1 or is_in_a_loop() else target.in_this_thread(work)


async def _repeated(
    target: FunctionTarget,
    n: int,
    k: int,
    outcome: str | None = None,
    grader: Grader | None = None,
    out: str | Path | None = None,
    resume: bool = False,
    force: bool = False,
) -> Run:
    """Run the repeats, and refuse a grader that expects the bare value in place of a Response."""
    _check_arguments(target.function, n, k)
    name = getattr(target.function, "__name__", _PROMPT)
    repeats = Repeats("function", name, _PROMPT, n, k, {})
    repeats.scoring = choose_scoring(outcome, grader)
    run = await conduct(Job(repeats, target, out), resume=resume, force=force)
    if callable(grader) and all(response.grade == 0 for response in run.responses):
        # A grader that compares a Response with a text is always false, which would look stable.
        verdicts = (result_of(partial(grader, value)) for value in target.values.values())
        if any(verdict is True for verdict in verdicts):
            raise InputError("A grader is given a Response, and not the value. Have it read .text.")
    return run


def _check_arguments(function: Any, n: int, k: int) -> None:
    if not (
        isinstance(n, int) and isinstance(k, int) and 2 <= n <= limits.N and 1 <= k <= limits.K
    ):
        raise InputError(
            f"{option('n')} is a whole number from 2 to {limits.N:,}, and {option('k')} one from"
            f" 1 to {limits.K:,}."
        )
    try:
        inspect.signature(function).bind()
    except TypeError:
        raise InputError(
            "Give a function that needs no arguments, such as lambda: agent(question), and not its"
            " result."
        ) from None
    except ValueError:
        return
