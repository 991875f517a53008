"""Lets the calls that are already on their way join a commit. It never leaves the loop idle."""

import asyncio
from collections.abc import Callable, Sized

# A batch of one costs the most, and gRPC takes about eight turns of the loop to hand over a call.
_QUIET_TURNS = 10
_LONGEST_SECONDS = 0.015  # turns are slow while an agent computes between its awaits


class Gathering:
    """`done` resolves when the batch is large enough, or has stopped growing."""

    def __init__(self, batch: Sized, enough: int) -> None:
        self._batch = batch
        self._enough = enough
        self._loop = asyncio.get_running_loop()
        self._give_up_at = self._loop.time() + _LONGEST_SECONDS
        self.done = self._loop.create_future()
        self._loop.call_soon(self._look, 0)  # one turn is enough to show that they are slow

    def _look(self, size_before: int) -> None:
        size = len(self._batch)
        if size_before < size < self._enough and self._loop.time() < self._give_up_at:
            # Each `call_soon` schedules the next, so the turns between looks run no Python code.
            soon: Callable[..., object] = self._loop.call_soon
            soon(*[soon] * (_QUIET_TURNS - 1), self._look, size)
        elif not self.done.done():  # or its committer has been stopped
            self.done.set_result(None)
