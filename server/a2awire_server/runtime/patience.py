"""A time-out that does not blame the other side for a blocked event loop."""

import asyncio

_LATE_SECONDS = 0.25
_GRACE_SECONDS, _GRACES = 1, 3


class Patience:
    """As `asyncio.timeout`. But if the loop was blocked when the time ran out, the answer may be
    lying unread, and gets a moment more.

    It is not built on that one, which would add a twentieth to a lone task's cost on PostgreSQL.
    """

    def __init__(self, seconds: float) -> None:
        task = asyncio.current_task()
        assert task
        self._task, self._loop = task, task.get_loop()
        self._seconds = seconds
        self._earlier_cancels = task.cancelling()
        self._has_run_out = False

    def __enter__(self) -> None:
        self._allow(self._seconds, _GRACES)

    def _allow(self, seconds: float, graces: int) -> None:
        due = self._loop.time() + seconds
        self._timer = self._loop.call_later(seconds, self._expire, due, graces)

    def _expire(self, due: float, graces: int) -> None:
        if graces and self._loop.time() - due > _LATE_SECONDS:
            self._allow(_GRACE_SECONDS, graces - 1)
        else:
            self._has_run_out = True
            self._task.cancel()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._timer.cancel()
        # A cancel from elsewhere, also one that came at the same time, stays a cancel.
        only_ours = self._has_run_out and self._task.uncancel() <= self._earlier_cancels
        if only_ours and kind is asyncio.CancelledError:
            raise TimeoutError
