"""What the parts of one delegation share: its name, its deadline, and its way to the child."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import Any, TypeVar

from a2awire_client import CardNotFound, Remote
from a2awire_protocol import A2AError
from a2awire_server.delegation.reach import connected, is_out_of_reach
from a2awire_server.engine.calls import Calls
from a2awire_server.engine.records import Record, key_of

log = logging.getLogger("a2awire.delegation")

T = TypeVar("T")

# A child that is out of reach is tried again after a tenth of the time since it was delegated.
_SOONEST_RETRY_SECONDS, _LATEST_RETRY_SECONDS = 0.1, 60


class Ended(Exception):
    """Ends a delegation. The keywords become the members of its "end" record."""

    def __init__(self, **outcome: Any) -> None:
        self.outcome = outcome


class Contact:
    """The records of one child, and the connection to it.

    It connects on first use, since a rerun that has the child's result needs no connection.
    """

    def __init__(self, calls: Calls, name: str, target: str) -> None:
        self.calls = calls
        self.name = name
        self.key = f"delegate:{name}"
        # A child stays where it was sent, although a deploy may have changed the target since.
        self.target: str = self.record["target"] if self.record else target
        self.deadline: float | None = None
        self._connection = AsyncExitStack()
        self._remote: Remote | None = None
        self._warned = False  # that the child is out of reach

    @property
    def record(self) -> Record | None:
        """The child's newest record, for as long as it may be running."""
        return self.calls.ledger.child(self.key)

    @property
    def is_connected(self) -> bool:
        return self._remote is not None

    def write(self, **members: Any) -> Record:
        return self.calls.write({"is": "child", "key": self.key, "target": self.target, **members})

    def end(self, outcome: Record) -> None:
        """The first outcome stands: a send may return after its time-out has been recorded."""
        if self.key not in self.calls.ledger.ended:
            self.calls.end(self.key, **outcome)
        elif outcome.get("closed") and self.record:
            self.write(closed=True)

    def id_for(self, purpose: str) -> str:
        """An id that is the same in every rerun. Its line break sets it apart from `turn.key`."""
        return key_of(self.calls.attempt.live.id, self.calls.turn, f"{self.name}\n{purpose}")

    async def connect(self) -> Remote:
        if self._remote is None:
            reaching = connected(self.calls.run.agent, self.target)
            self._remote = await self._connection.enter_async_context(reaching)
        return self._remote

    async def hang_up(self) -> None:
        await self._connection.aclose()

    def retry_pause(self, error: BaseException) -> float:
        if not self._warned:
            log.warning("the child %r is out of reach, and is waited for: %s", self.name, error)
            self._warned = True
        waited = self.calls.parts.now() - self.calls.ledger.begun[self.key]["at"]
        return float(min(max(waited / 10, _SOONEST_RETRY_SECONDS), _LATEST_RETRY_SECONDS))

    async def until_reached(self, call: Callable[[], Awaitable[T]]) -> T:
        """Makes a call from the function's branch, and again while the child is out of reach."""
        calls, deadline = self.calls, self.deadline
        while deadline is None or calls.parts.now() < deadline:
            try:
                async with asyncio.timeout(deadline and deadline - calls.parts.now()) as limit:
                    return await call()
            except (A2AError, OSError) as error:
                if limit.expired():
                    break
                # If nothing was ever sent there, a missing card is a wrong URL and not a deploy.
                is_typo = isinstance(error, CardNotFound) and not self.record
                if is_typo or not is_out_of_reach(error):
                    raise Ended(error=str(error)) from None
                retry_at = calls.parts.now() + self.retry_pause(error)
            await calls.wait(self.key, min(retry_at, deadline or retry_at))
        raise Ended(timeout=True)
