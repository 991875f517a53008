"""Gives a function the outcomes of its steps and waits in the order in which they were recorded.

Records are found by name, so this is not needed to match them. It makes concurrent branches
interleave in a rerun as they first did: the same one wins a race, and output has the same order.
"""

import asyncio
import heapq
import itertools
import math
from bisect import bisect_right
from typing import Any

# Turns of the event loop between two outcomes: enough for the first to reach a parent that waits
# for it through a few levels of `gather`.
_SPACING = 10


class Ordering:
    """It does not wait for an outcome that no one asks for, since the code may have changed."""

    def __init__(self, outcomes: list[int], first_task: "asyncio.Task[Any] | None") -> None:
        self._outcomes = outcomes  # their numbers in the log; the ledger adds to it
        self._recorded = len(outcomes)  # by earlier runs
        self._next = 0
        self._last_task = first_task
        self._parked: list[tuple[float, int, asyncio.Future[None], Any]] = []
        self._arrivals = itertools.count()

    @property
    def is_replaying(self) -> bool:
        return self._next < self._recorded

    def turn_of(self, seq: int) -> "asyncio.Future[None] | None":
        """What a branch must wait for before it is given this outcome, if anything."""
        is_next = self._next < len(self._outcomes) and self._outcomes[self._next] == seq
        if is_next and not self._parked and asyncio.current_task() is self._last_task:
            self._next += 1  # straight-line code, with no other branch to keep in step
            return None
        return self._park(seq)

    async def await_the_rest(self) -> None:
        """Lets every outcome that is asked for go first."""
        await self._park(math.inf)

    def _park(self, seq: float) -> "asyncio.Future[None]":
        loop = asyncio.get_running_loop()
        if not self._parked:
            loop.call_soon(self._count_turn, _SPACING)
        turn = loop.create_future()
        heapq.heappush(self._parked, (seq, next(self._arrivals), turn, asyncio.current_task()))
        return turn

    def _count_turn(self, left: int) -> None:
        if not left:
            self._release()
        if self._parked:
            asyncio.get_running_loop().call_soon(self._count_turn, left - 1 if left else _SPACING)

    def _release(self) -> None:
        seq, _, turn, self._last_task = heapq.heappop(self._parked)
        reached = self._recorded if seq == math.inf else bisect_right(self._outcomes, seq)
        if not turn.done():
            self._next = max(self._next, reached)
            turn.set_result(None)
        if seq == math.inf and self._parked:
            self._release()  # the others are new work too, which has no order to keep
