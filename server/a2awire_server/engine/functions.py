"""Calls a user's function, whichever of the four kinds it is."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import aclosing, closing
from typing import Any

from a2awire_server.endings import Ending
from a2awire_server.engine.emitter import Emitter


async def call(function: Callable[..., Any], *args: Any) -> Any:
    """Awaits an `async def`, and runs a plain one in a thread."""
    if inspect.iscoroutinefunction(function):
        return await function(*args)
    if inspect.isasyncgenfunction(function):
        return function(*args)
    result = await _in_thread(function, *args)
    # A decorator or a callable object can hide that it is asynchronous.
    return await result if inspect.isawaitable(result) else result


async def emit_result(result: Any, emitter: Emitter) -> None:
    if inspect.isasyncgen(result):
        async with aclosing(result):
            async for chunk in result:
                if pause := emitter.output(chunk, last=False):
                    await pause
    elif inspect.isgenerator(result):
        await _in_thread(_drain, result, emitter, asyncio.get_running_loop())
    elif isinstance(result, Ending):
        raise result  # returned, where it was plainly meant to be raised
    elif pause := emitter.output(result, last=True):
        await pause


def _drain(chunks: Any, emitter: Emitter, loop: asyncio.AbstractEventLoop) -> None:
    async def emit(chunk: Any) -> None:
        if pause := emitter.output(chunk, last=False):
            await pause

    def with_return_value() -> Iterator[Any]:
        yield (yield from chunks)

    with closing(chunks):
        for chunk in with_return_value():
            asyncio.run_coroutine_threadsafe(emit(chunk), loop).result()


async def _in_thread(function: Callable[..., Any], *args: Any) -> Any:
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
