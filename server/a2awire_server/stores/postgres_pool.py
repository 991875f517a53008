"""Connections to PostgreSQL: never more than a set number, and never a wait without an end.

From outside, a silent connection looks like a slow statement. So a statement first gets a short
time. If that runs out, it is run again on a connection that has just answered, and there it gets
a long time. The database is given the same limits, so it stops what nobody waits for any more.
"""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import asyncpg

from a2awire_server.runtime.patience import Patience
from a2awire_server.stores.postgres_url import FAILURES, PostgresUrl

T = TypeVar("T")
Work = Callable[[Any, bool], Awaitable[T]]  # gets a connection, and whether this is the long try

_SESSION = {
    # A prepared statement keeps its plan, and one made for a small table would go on scanning it.
    "enable_seqscan": "off",
    "jit": "off",
    # The functions lock what they change, and must then see its newest version.
    "default_transaction_isolation": "read committed",
    # So that the database, too, lets go of a connection that has gone silent.
    "tcp_keepalives_idle": "10",
    "tcp_keepalives_interval": "5",
    "tcp_keepalives_count": "3",
}
_IDLE_SECONDS = 10
_CROWDED_SECONDS, _CROWDED_PAUSE_SECONDS = 10, 0.05
# After these, the statement is known to have changed nothing.
_UNDONE = (asyncpg.QueryCanceledError, asyncpg.ReadOnlySQLTransactionError)
_BROKEN = (
    *(OSError, asyncpg.PostgresConnectionError),
    *(asyncpg.AdminShutdownError, asyncpg.IdleInTransactionSessionTimeoutError),
)


class Unreachable(ConnectionError):
    """No connection to the database was to be had."""


@dataclass(frozen=True)
class Limits:
    """The seconds that the two tries get. The defaults tell a caller of an outage within five."""

    short: float = 2.5
    long: float = 30

    @property
    def reach(self) -> float:
        """From the start of the first try until the second must have its connection."""
        return self.short * 1.8

    def for_database(self, seconds: float) -> dict[str, str]:
        """A little shorter than ours, so that a database that is there answers with the reason."""
        limits = {
            "statement_timeout": seconds - self.short * 0.2,
            "lock_timeout": self.short * 0.6,
            "idle_in_transaction_session_timeout": self.short,
        }
        return {name: str(max(round(limit * 1000), 1)) for name, limit in limits.items()}


@dataclass(frozen=True)
class Route:
    """What was found out, at the start, about the way to a database."""

    url: PostgresUrl
    pooled: bool  # a pooler takes no session settings, and may change backends between statements
    read_committed: bool  # whether that is the database's default isolation level


class Pool:
    """Runs work on up to `size` connections of one event loop. One is kept for `urgent` work."""

    def __init__(self, route: Route, size: int, limits: Limits) -> None:
        self._route = route
        self._limits = limits
        self._size = self._ceiling = size
        self._crowded_until = 0.0
        self._taken = 0  # connections that are in use, or are being opened
        self._waiting: dict[bool, deque[asyncio.Future[None]]] = {True: deque(), False: deque()}
        self._idle: deque[tuple[Any, float]] = deque()  # the last to be used is at the right
        self._busy: set[Any] = set()
        self._on_long_try: set[Any] = set()

    async def run(self, work: Work[T], repeatable: bool = True, urgent: bool = False) -> T:
        """Raises one of FAILURES. Work that is not `repeatable` never takes effect twice."""
        limits, started = self._limits, time.monotonic()
        try:
            return await self._try(work, urgent, limits.reach, long=False)
        except FAILURES as error:
            if not (isinstance(error, _UNDONE) or (repeatable and is_lost(error))):
                raise
        left = max(started + limits.reach - time.monotonic(), limits.short / 2)
        return await self._try(work, urgent, left, long=True)

    async def _try(self, work: Work[T], urgent: bool, reach: float, long: bool) -> T:
        route, limits, reach_by = self._route, self._limits, time.monotonic() + reach
        seconds = limits.long if long else limits.short
        connection = await self._take(urgent, reach)
        try:
            if not long and (route.read_committed or not route.pooled):
                with Patience(seconds):
                    return await work(connection, long)
            with Patience(min(reach_by - time.monotonic(), limits.short)):
                await self._begin(connection, seconds)
            if long:
                self._on_long_try.add(connection)
            with Patience(seconds):
                result = await work(connection, long)
                await connection.execute("COMMIT")
            return result
        except FAILURES as error:
            if is_lost(error) or isinstance(error, asyncpg.ReadOnlySQLTransactionError):
                self._close_idle()  # whatever befell this one has most likely befallen them
                await self._discard(connection)
            raise
        finally:
            self._give_back(connection)

    async def _begin(self, connection: Any, seconds: float) -> None:
        limits = self._limits.for_database(seconds).items()
        settings = "".join(f"; SET LOCAL {name} = {limit}" for name, limit in limits)
        await connection.execute(f"BEGIN ISOLATION LEVEL READ COMMITTED{settings}")

    async def _discard(self, connection: Any) -> None:
        """asyncpg is now asking the database to cancel the statement, and gets a moment for that.

        Nothing else ends a commit that waits for a standby, or a wait behind a pooler.
        """
        try:
            with contextlib.suppress(*FAILURES):
                async with asyncio.timeout(self._limits.short * 0.2):
                    await connection.close()
        finally:
            connection.terminate()

    async def _take(self, urgent: bool, seconds: float) -> Any:
        if self._idle and self._has_room(urgent) and not self._idle[-1][0].is_closed():
            self._taken += 1
            connection = self._idle.pop()[0]
        else:
            try:
                with Patience(seconds):
                    while not (connection := await self._take_in_turn(urgent)):
                        await asyncio.sleep(_CROWDED_PAUSE_SECONDS)
            except OSError as error:
                crowded = time.monotonic() < self._crowded_until
                why = "it allows no more connections" if crowded else "no connection to it in time"
                raise Unreachable(str(error) or why) from error
        self._busy.add(connection)
        return connection

    async def _take_in_turn(self, urgent: bool) -> Any:
        """None if the database has all the connections that it allows."""
        turn: asyncio.Future[None] = asyncio.Future()
        self._waiting[urgent].append(turn)
        self._call_next()
        connection = None
        try:
            await turn
            while self._idle and not connection:
                idle = self._idle.pop()[0]
                connection = None if idle.is_closed() else idle
            connection = connection or await self._connect()
        except asyncpg.TooManyConnectionsError:
            # One fewer than it has, which leaves room for a replica that must renew its leases.
            self._ceiling = max(len(self._busy) + len(self._idle) - 1, 1)
            self._crowded_until = time.monotonic() + _CROWDED_SECONDS
        finally:
            if not connection and not turn.cancelled():
                self._taken -= 1
                self._call_next()
        return connection

    async def _connect(self) -> Any:
        route, limits, started = self._route, self._limits, time.monotonic()
        try:
            if route.pooled:
                return await route.url.connect(statement_cache_size=0)
            settings = _SESSION | limits.for_database(limits.short)
            return await route.url.connect(server_settings=settings)
        except asyncio.CancelledError:
            if time.monotonic() - started > limits.short / 2:
                # The database is out of reach, so the long tries would only wait out their time.
                for connection in list(self._on_long_try):
                    connection.terminate()
            raise

    def _has_room(self, urgent: bool) -> bool:
        return self._taken < (self._ceiling if urgent else max(self._ceiling - 1, 1))

    def _call_next(self) -> None:
        for urgent, turns in self._waiting.items():
            while turns and (turns[0].cancelled() or self._has_room(urgent)):
                if not (turn := turns.popleft()).cancelled():
                    self._taken += 1
                    turn.set_result(None)

    def _give_back(self, connection: Any) -> None:
        self._busy.discard(connection)
        surplus = len(self._busy) + len(self._idle) >= self._ceiling
        self._on_long_try.discard(connection)
        if surplus or connection.is_closed() or connection.is_in_transaction():
            connection.terminate()
        else:
            self._idle.append((connection, time.monotonic()))
        self._taken -= 1
        self._call_next()

    def tidy(self) -> None:
        """Closes what a burst opened, and tries again for more than the database last allowed."""
        now = time.monotonic()
        while len(self._idle) > 1 and self._idle[0][1] < now - _IDLE_SECONDS:
            self._idle.popleft()[0].terminate()
        if self._ceiling < self._size and now > self._crowded_until:
            self._ceiling += 1
            self._call_next()

    def _close_idle(self) -> None:
        while self._idle:
            self._idle.pop()[0].terminate()

    def close(self) -> None:
        self._ceiling = self._size = 0  # so whatever is given back is closed
        self._close_idle()
        for connection in list(self._busy):
            connection.terminate()


def is_lost(error: Exception) -> bool:
    """Whether a connection broke or went silent, which leaves its statement's fate unknown."""
    return isinstance(error, _BROKEN) and not isinstance(error, Unreachable)
