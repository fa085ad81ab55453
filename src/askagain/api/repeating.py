"""Repeating a Python function."""

import asyncio
import copy
import inspect
import time
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from askagain import limits
from askagain.api.blocking import is_in_a_loop, wait_for
from askagain.api.storing import save, with_figures
from askagain.errors import InputError
from askagain.files.writing import refuse_existing
from askagain.measuring.recorder import now
from askagain.option_names import option
from askagain.options import Grader
from askagain.outcomes.scoring import choose_scoring, scored
from askagain.outcomes.structured import normal_form
from askagain.schema.plan import Arm, Prompt
from askagain.schema.response import Failure, Response
from askagain.schema.run import Run
from askagain.schema.sealing import seal
from askagain.schema.unicode import well_formed
from askagain.store.importing.envelopes import unwrapped
from askagain.version import __version__

_PROMPT = "function"


def repeat(
    function: Callable[[], object],
    n: int = 10,
    k: int = 1,
    *,
    outcome: str | None = None,
    grader: Grader | None = None,
    out: str | Path | None = None,
    force: bool = False,
) -> Run:
    """Call a plain or async function `n` times, `k` at once, and record what it returns.

    That is text, JSON or a pydantic model. An exception is recorded by its type, as an error.
    """
    calls = Calls(function, n, k, outcome, grader, out, force)
    calls.make()
    return calls.run()


async def repeat_async(
    function: Callable[[], object],
    n: int = 10,
    k: int = 1,
    *,
    outcome: str | None = None,
    grader: Grader | None = None,
    out: str | Path | None = None,
    force: bool = False,
) -> Run:
    """As `repeat`, in the caller's own event loop."""
    calls = Calls(function, n, k, outcome, grader, out, force)
    await calls.make_async()
    return calls.run()


class Calls:
    """By repeat, it also keeps the values and exceptions themselves, which no run holds."""

    def __init__(
        self,
        function: Callable[[], object],
        n: int = 10,
        k: int = 1,
        outcome: str | None = None,
        grader: Grader | None = None,
        out: str | Path | None = None,
        force: bool = False,
    ) -> None:
        _check(function, n, k)
        if out:
            refuse_existing(Path(out), force)
        self._function, self._n, self._k, self._out, self._force = (
            function,
            n,
            min(k, n),
            out,
            force,
        )
        self._scoring, self._grader = choose_scoring(outcome, grader), grader
        self._started_at, self._zero = now(), time.monotonic()
        self._responses: dict[int, Response] = {}
        self.values: dict[int, Any] = {}
        self.errors: dict[int, Exception] = {}

    def make(self) -> None:
        """One at a time, a plain function stays in the caller's thread."""
        if self._k > 1 or is_in_a_loop():
            wait_for(self.make_async())
            return
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            for number in range(self._n):
                start = time.monotonic()
                value = _outcome_of(self._function)
                if inspect.isawaitable(value):
                    value = runner.run(_awaited(value))
                self._keep(number, value, start)

    async def make_async(self) -> None:
        numbers, loop = iter(range(self._n)), asyncio.get_running_loop()

        async def work(pool: ThreadPoolExecutor) -> None:
            for number in numbers:
                start = time.monotonic()
                value = await loop.run_in_executor(pool, partial(_outcome_of, self._function))
                self._keep(
                    number, await _awaited(value) if inspect.isawaitable(value) else value, start
                )

        with ThreadPoolExecutor(self._k) as pool:
            await asyncio.gather(*(work(pool) for _ in range(self._k)))

    def run(self) -> Run:
        if self.values and all(value is None for value in self.values.values()):
            raise InputError("The function only ever returned None. Have it return its answer.")
        run = Run(
            tool_version=__version__,
            kind="function",
            status="complete",
            ending="planned",
            started_at=self._started_at,
            ended_at=now(),
            set_name=getattr(self._function, "__name__", _PROMPT),
            headline_arm="main",
            arms=[Arm(name="main", role="main", n=self._n, k=self._k)],
            prompts=[Prompt(id=_PROMPT, family=_PROMPT, body={})],
            responses=[self._responses[number] for number in range(self._n)],
        )
        run = with_figures(scored(run, self._scoring))
        if callable(self._grader) and all(response.grade == 0 for response in run.responses):
            _refuse_a_grader_of_values(self._grader, self.values.values())
        seal(run)
        if self._out:
            save(run, self._out, force=self._force)
        return run

    def _keep(self, number: int, value: Any, start: float) -> None:
        end = time.monotonic()
        if isinstance(value, Exception):
            # Its message may quote a key, and a run is made to be shared.
            response = Response(error=Failure(reason="crashed", message=type(value).__name__))
            self.errors[number] = value
        else:
            response, self.values[number] = _response_of(value), _copy(value)
        response.arm, response.prompt_id, response.repeat = "main", _PROMPT, number
        response.start, response.end = start - self._zero, end - self._zero
        self._responses[number] = response


def _check(function: Any, n: int, k: int) -> None:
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


def _refuse_a_grader_of_values(grader: Callable[[Any], object], values: Iterable[Any]) -> None:
    """One that compares a Response with a text is always false, which would read as steady."""
    if any(_outcome_of(partial(grader, value)) is True for value in values):
        raise InputError("A grader is given a Response, and not the value. Have it read .text.")


def _copy(value: Any) -> Any:
    """The function may go on changing what it returned."""
    try:
        return copy.deepcopy(value)
    except (TypeError, copy.Error):
        return value


def _outcome_of(function: Callable[[], object]) -> object:
    try:
        return function()
    except Exception as error:
        return error


async def _awaited(value: Awaitable[object]) -> object:
    try:
        return await value
    except Exception as error:
        return error


def _response_of(value: Any) -> Response:
    if isinstance(value, str):
        return Response(content=well_formed(value))
    try:
        plain = to_jsonable_python(_ordered(value), fallback=lambda other: other.tolist())
    except (AttributeError, TypeError, ValueError):
        raise InputError(
            f"The function returned a {type(value).__name__}, which cannot be compared. Return"
            " text, JSON or a pydantic model."
        ) from None
    return unwrapped(plain) or Response(content=normal_form(plain))


def _ordered(value: Any) -> Any:
    """A set has no order, so none may show as a difference."""
    if hasattr(value, "model_dump"):
        value = value.model_dump()
    if isinstance(value, dict):
        return {key: _ordered(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(_ordered, value), key=repr)
    return [_ordered(item) for item in value] if isinstance(value, list | tuple) else value
