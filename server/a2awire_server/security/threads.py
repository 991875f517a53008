"""A bound on the threads and the calls that callers can start in a function of the host's."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from typing import Any

from a2awire_protocol import TooMany
from a2awire_server.runtime.functions import awaitable

MAX_THREADS, MAX_CALLS = 32, 1000


def in_few_threads(function: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
    """Lets MAX_CALLS be under way, and refuses more. A plain function waits for a free thread.

    The limits on each caller cannot do this: until `authenticate` returns, there is no caller.
    """
    call, under_way = awaitable(function), 0
    places = asyncio.Semaphore(MAX_CALLS if inspect.iscoroutinefunction(function) else MAX_THREADS)

    async def call_in_turn(*arguments: Any) -> Any:
        nonlocal under_way
        if under_way >= MAX_CALLS:
            raise TooMany("the server is checking all the callers that it can", retry_after=1)
        under_way += 1
        try:
            async with places:
                return await call(*arguments)
        finally:
            under_way -= 1

    return call_in_turn
