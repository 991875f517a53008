"""Lets the calls that are already on their way join a commit. It never leaves the loop idle."""

import asyncio
from collections.abc import Callable, Sized
from time import perf_counter

# A batch of one costs the most, and gRPC takes about eight turns of the loop to hand over a call.
_QUIET_TURNS = 10
_LONGEST_SECONDS = 0.015  # turns are slow while an agent computes between its awaits


class Gathering:
    """`done` resolves when the batch is large enough, or has stopped growing."""

    def __init__(self, batch: Sized, enough: int) -> None:
        loop = asyncio.get_running_loop()
        self.done = loop.create_future()
        self._batch = batch
        self._enough = enough
        self._began = perf_counter()
        self._size = 0  # at the last look
        self._quiet_at = 0  # the turn by which it must have grown again
        self._soon: Callable[..., object] = loop.call_soon
        self._soon(self._look, 1)

    def _look(self, turn: int) -> None:
        if (size := len(self._batch)) != self._size:
            self._size, self._quiet_at = size, turn + _QUIET_TURNS
        seconds_a_turn = (perf_counter() - self._began) / turn or 1e-9  # a test may freeze time
        next_look = min(self._quiet_at, int(_LONGEST_SECONDS / seconds_a_turn))
        if next_look > turn and size < self._enough:
            # Each `call_soon` schedules the next, so the turns between looks run no Python code.
            self._soon(*[self._soon] * (next_look - turn - 1), self._look, next_look)
        elif not self.done.done():  # or its committer has been stopped
            self.done.set_result(None)
