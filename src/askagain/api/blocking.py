"""Waiting for a coroutine from ordinary code."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from functools import wraps
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


def wait_for(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine to its end and return its result.

    This also works in a notebook, whose own event loop is already running, by using another thread.
    """
    if not is_in_a_loop():
        return asyncio.run(coroutine)
    started: Future[asyncio.Task[T]] = Future()

    async def in_thread() -> T:
        task = asyncio.create_task(coroutine)
        started.set_result(task)
        return await task

    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(asyncio.run, in_thread())
        try:
            return result.result()
        except KeyboardInterrupt:
            task = started.result()
            task.get_loop().call_soon_threadsafe(task.cancel)
            raise


def blocking(function: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    """Return a synchronous version of an async function, named without its `_async` suffix."""

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        return wait_for(function(*args, **kwargs))

    call.__name__ = call.__qualname__ = function.__name__.removesuffix("_async")
    return call


def is_in_a_loop() -> bool:
    """Tell whether an event loop is running in this thread."""
    with contextlib.suppress(RuntimeError):
        return bool(asyncio.get_running_loop())
    return False
