"""A Python function as a target: each repeat calls it once."""

import asyncio
import copy
import inspect
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any

from pydantic_core import to_jsonable_python

from askagain.errors import InputError
from askagain.evaluations.importing.api_replies import unwrapped
from askagain.outcomes.builtin import normal_form
from askagain.runner.events import Listener
from askagain.runner.experiment import Experiment
from askagain.runner.recorder import Recorder
from askagain.schema.response import Failure, Response
from askagain.schema.run import Run
from askagain.tracing.repeats import RepeatedTarget


class FunctionTarget(RepeatedTarget):
    """A target that calls a function.

    It also keeps the returned values and the exceptions by repeat number, since a run does not hold
    those objects.
    """

    def __init__(self, function: Callable[[], object]) -> None:
        self.function = function
        self.values: dict[int, Any] = {}
        self.errors: dict[int, Exception] = {}
        self._pending_calls: asyncio.Queue[asyncio.Future[object] | None] | None = None

    @asynccontextmanager
    async def started(
        self, experiment: Experiment, draft: Run, listener: Listener
    ) -> AsyncIterator[None]:
        """Keep a pool of threads open for the run, one for each concurrent call."""
        async with super().started(experiment, draft, listener):
            self._threads = ThreadPoolExecutor(draft.arms[0].k)
            try:
                yield
            finally:
                self._threads.shutdown(wait=False)

    def in_this_thread(self, work: Coroutine[Any, Any, Run]) -> Run:
        """Carry out a run of this target in this thread, pausing the event loop for each call.

        A plain function may be bound to its thread, or start an event loop of its own. Whatever
        ends this early, such as Ctrl-C, cancels the run, which then writes what it has.
        """
        pending = self._pending_calls = asyncio.Queue()
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            task = runner.get_loop().create_task(work)
            task.add_done_callback(lambda _: pending.put_nowait(None))
            while call := runner.run(pending.get()):
                call.set_result(result_of(self.function))
            return task.result()

    async def once(self, repeat: int, recorder: Recorder) -> Response:
        """Call the function once, and turn its value or its exception into a response."""
        loop, start = asyncio.get_running_loop(), time.monotonic()
        if self._pending_calls is None:
            call = loop.run_in_executor(self._threads, result_of, self.function)
        else:
            self._pending_calls.put_nowait(call := loop.create_future())
        value = await call
        if inspect.isawaitable(value):
            try:
                value = await value
            except Exception as error:
                value = error
        end = time.monotonic()
        if isinstance(value, Exception):
            # Its message may quote a key that nothing here knows of.
            response = Response(error=Failure(reason="crashed", message=type(value).__name__))
            self.errors[repeat] = value
        else:
            response, self.values[repeat] = _response_of(value), _copy(value)
        response.start, response.end = start, end
        # The function may have loaded a .env file.
        self.scrubber.learn_environment()
        self.scrubber.clean(response)
        return response

    def finish(self, run: Run) -> Run:
        """Finish the run, but refuse a complete one in which the function only returned None."""
        texts = {response.text for response in run.responses if not response.error}
        is_none = self.values and all(value is None for value in self.values.values())
        if is_none and len(texts) == 1 and run.status == "complete":
            raise InputError("The function only ever returned None. Have it return its answer.")
        return super().finish(run)


def result_of(function: Callable[[], object]) -> object:
    """Call the function, and return its value or the exception that it raised."""
    try:
        return function()
    except Exception as error:
        return error


def _copy(value: Any) -> Any:
    """Copy a value if possible, since the function may go on changing what it returned."""
    try:
        return copy.deepcopy(value)
    except (TypeError, copy.Error):
        return value


def _response_of(value: Any) -> Response:
    """Turn a function's value into a response that can be compared."""
    if isinstance(value, str):
        # Not validated: it may hold half a surrogate pair until it is scrubbed.
        return Response().model_copy(update={"content": value})
    try:
        plain = to_jsonable_python(_ordered(value), fallback=lambda other: other.tolist())
    except (AttributeError, TypeError, ValueError):
        raise InputError(
            f"The function returned a {type(value).__name__}, which cannot be compared. Return"
            " text, JSON or a pydantic model."
        ) from None
    return unwrapped(plain) or Response(content=normal_form(plain))


def _ordered(value: Any) -> Any:
    """Sort every set within a value, so that a set's arbitrary order is no difference."""
    if hasattr(value, "model_dump"):
        value = value.model_dump()
    if isinstance(value, dict):
        return {key: _ordered(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(_ordered, value), key=repr)
    return [_ordered(item) for item in value] if isinstance(value, list | tuple) else value
