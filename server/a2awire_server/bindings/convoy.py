"""Lets gRPC calls that arrive together go on together.

gRPC hands over one call in about eight turns of the loop, however many wait. Taken so, each call
gets a commit to itself, and finds the processor's caches full of gRPC's code.
"""

import asyncio

_QUIET_TURNS = 16
_MOST_CALLS = 32


class Convoy:
    """It counts turns of the loop, and never waits for a clock."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._waiting: list[asyncio.Future[None]] = []
        self._turns_left = 0  # in which another call would be close behind the last

    def join(self) -> "asyncio.Future[None] | None":
        """What a call must wait for, which is nothing unless it is close behind another."""
        close_behind, self._turns_left = self._turns_left, _QUIET_TURNS
        if not close_behind:
            self._loop.call_soon(self._count_turn)
            return None
        departure = self._loop.create_future()
        self._waiting.append(departure)
        return departure

    def _count_turn(self) -> None:
        self._turns_left -= 1
        if self._turns_left:
            self._loop.call_soon(self._count_turn)
        if not self._turns_left or len(self._waiting) >= _MOST_CALLS:
            for departure in self._waiting:
                if not departure.done():  # or its caller has hung up
                    departure.set_result(None)
            self._waiting.clear()
