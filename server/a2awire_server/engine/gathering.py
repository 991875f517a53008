"""Lets the calls that are already on their way join a commit. It never leaves the loop idle."""

import asyncio
from collections.abc import Sized

# A batch of one costs the most, and gRPC takes about eight turns of the loop to hand over a call.
_QUIET_TURNS = 10
_ENOUGH, _ENOUGH_FOR_A_FLUSH = 16, 32
_LONGEST_SECONDS = 0.015  # turns are slow while an agent computes between its awaits


def gathered(batch: Sized, is_flushed: bool) -> "asyncio.Future[None]":
    """Done when the batch is large enough, or has stopped growing."""
    loop = asyncio.get_running_loop()
    done, give_up_at = loop.create_future(), loop.time() + _LONGEST_SECONDS
    enough = _ENOUGH_FOR_A_FLUSH if is_flushed else _ENOUGH

    def look(size_before: int, turns_left: int) -> None:
        size = len(batch)
        turns_left = turns_left - 1 if size == size_before else _QUIET_TURNS
        if turns_left and 0 < size < enough and loop.time() < give_up_at:
            loop.call_soon(look, size, turns_left)
        elif not done.done():  # or its committer has been stopped
            done.set_result(None)

    look(-1, 0)
    return done
