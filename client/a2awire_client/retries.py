"""Which failures pass, and how long to pause before the next attempt."""

import asyncio
import random

from a2awire_protocol import A2AError, TooMany, Unavailable

_DOUBLINGS = 5
_LONGEST_HINT = 30  # seconds; a longer wait is for the caller to decide on


def is_transient(error: A2AError) -> bool:
    return isinstance(error, Unavailable | TooMany)


class Backoff:
    def __init__(self, first: float, attempts: int) -> None:
        self._first, self._attempts = first, attempts
        self._used = 0

    def reset(self) -> None:
        self._used = 0

    async def pause(self, error: A2AError | None = None) -> bool:
        """Waits for the next attempt, or returns False at once if there should be none."""
        hint = (error.retry_after if error else None) or 0
        if self._used >= self._attempts or hint > _LONGEST_HINT:
            return False
        # Jitter keeps the clients of a restarted server from all coming back at once.
        delay = self._first * 2 ** min(self._used, _DOUBLINGS) * random.uniform(0.75, 1.25)
        self._used += 1
        await asyncio.sleep(max(delay, hint))
        return True
