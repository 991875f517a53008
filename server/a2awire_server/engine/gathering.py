"""Lets the calls that are already on their way join a commit. It waits for no clock."""

import asyncio
from collections.abc import Sized

# A batch of one costs the most, and gRPC takes about eight turns of the loop to hand over a call.
_QUIET_TURNS, _WORTHWHILE_BATCH = 10, 16


def gathered(batch: Sized) -> "asyncio.Future[None]":
    """Done when the batch is large enough, or has stopped growing."""
    loop = asyncio.get_running_loop()
    done = loop.create_future()

    def look(size_before: int, turns_left: int) -> None:
        size = len(batch)
        turns_left = turns_left - 1 if size == size_before else _QUIET_TURNS
        if turns_left and 0 < size < _WORTHWHILE_BATCH:
            loop.call_soon(look, size, turns_left)
        elif not done.done():  # or its committer has been stopped
            done.set_result(None)

    look(-1, 0)
    return done
