"""Calls a user's function, whichever of the four kinds it is."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from types import FunctionType
from typing import Any

_ASYNC = inspect.CO_COROUTINE


def awaitable(function: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
    """An `async def` as it is. A plain one will run in a thread, and a generator is only made."""
    # The first test is a shortcut to the second, for each step of an agent.
    is_async_def = type(function) is FunctionType and function.__code__.co_flags & _ASYNC
    if is_async_def or inspect.iscoroutinefunction(function):
        return function

    async def make_generator(*args: Any) -> Any:
        return function(*args)

    async def call_in_thread(*args: Any) -> Any:
        result = await in_thread(function, *args)
        # A decorator or a callable object can hide that it is asynchronous.
        return await result if inspect.isawaitable(result) else result

    return make_generator if inspect.isasyncgenfunction(function) else call_in_thread


async def in_thread(function: Callable[..., Any], *args: Any) -> Any:
    # Not an executor: its few workers would cap the running tasks, and block the exit.
    done: Future[tuple[Any, BaseException | None]] = Future()
    context = contextvars.copy_context()

    def run() -> None:
        try:
            done.set_result((context.run(function, *args), None))
        except BaseException as error:
            done.set_result((None, error))  # as a value, since a future cannot carry every kind

    threading.Thread(target=run, name="a2awire-agent", daemon=True).start()
    finished = asyncio.wrap_future(done)
    try:
        result, error = await asyncio.shield(finished)
    except asyncio.CancelledError:
        await asyncio.shield(finished)  # a thread cannot be stopped, so it keeps its running slot
        raise
    if error:
        raise error
    return result
