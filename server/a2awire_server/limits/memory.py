"""The ledger of the memory that callers make the server hold. Its limit is --max-pending-bytes.

    Who holds it   What, and for how long
    a connection   what has come on it and no call has taken yet
    a call         its headers; its request until a task has it; its answer until that is read
    a run          its request, from the queue until its function returns
    a live task    its history and artifacts, for as long as anything refers to it

What cannot be measured before it is held waits for one of a few places instead: a gRPC request
that is arriving, a read from the store, and a conversion to or from JSON.
"""

import asyncio
import math
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Any, Protocol, TypeVar
from weakref import WeakValueDictionary

from a2awire_protocol import TooMany
from a2awire_server.limits import shares
from a2awire_server.limits.shares import Account, Place, WaitingLine
from a2awire_server.limits.weights import HEAVY
from a2awire_server.settings import MIB, Settings

T = TypeVar("T")

_GRPC_READS, _STORE_READS = 16, 4
_STORE_PATIENCE_SECONDS = 10
_SWITCH_SECONDS = 0.0002
_FIRST_LOOK_SECONDS, _LAST_LOOK_SECONDS = 0.005, 0.25


def no_room() -> TooMany:
    return TooMany("the server holds all that it can for this caller", retry_after=1)


class Holder(Protocol):
    """A call, as the ledger sees it."""

    account: Account
    hold: "Hold | None"


class Memory:
    """Says what fits, and keeps the count. Whoever asks then adds what it takes."""

    def __init__(self, settings: Settings) -> None:
        self.limit = max(settings.max_pending_bytes, MIB)
        # New tasks stop short, so that those who have them can still read and cancel them.
        self.task_limit = self.limit * 3 // 4
        self.total = 0
        self.passing = 0  # the part of the total that is on its way in or out
        self.grpc_reads = WaitingLine(_GRPC_READS)
        self._store_reads = WaitingLine(_STORE_READS)
        self._conversions = WaitingLine(1)
        self._thread = ThreadPoolExecutor(1, "a2awire-convert")
        self._accounts: WeakValueDictionary[str, Account] = WeakValueDictionary()
        self.account: Callable[[str], Account] = lru_cache(maxsize=128)(self._account)

    def _account(self, name: str) -> Account:
        return self._accounts.setdefault(name, Account())

    def fits(self, account: Account, size: int, own: int = 0, limit: int | None = None) -> bool:
        """`size` is on top of `own`, which is counted already for the same purpose."""
        # A thing that is larger than the limit is still served, when little else is held.
        size = min(own + size, self.limit // 2) - own
        return (
            self.total + size <= (limit or self.limit)
            or shares.fits_reserve(size, account.bytes, self.total, self.limit)
            # Agents' output cannot be refused, and may use up the reserve.
            or account.bytes + size <= self.limit // 16 // len(self._accounts)
        )

    def is_minor(self, account: Account) -> bool:
        """Whether the caller holds less than half of all that is held."""
        return 2 * account.bytes < self.total

    def hold(self, call: Holder, size: int) -> None:
        """Sets what is held for a call's request or answer, whether it fits or not."""
        call.hold = call.hold or Hold(self, call.account, passing=True)
        call.hold.resize(size)

    def take(self, call: Holder, size: int) -> None:
        """As `hold`, but it raises TooMany for what does not fit."""
        own = call.hold.size if call.hold else 0
        if size > own and not self._has_room(call.account, size - own, own):
            raise no_room()
        self.hold(call, size)

    def _has_room(self, account: Account, size: int, own: int = 0) -> bool:
        """Tasks that fill the ledger may be waiting to be read, so one thing can always pass."""
        return self.passing == own or self.fits(account, size, own)

    async def wait_for_room(
        self, account: Account, size: int, seconds: float = math.inf, own: int = 0
    ) -> None:
        deadline, pause = time.monotonic() + seconds, _FIRST_LOOK_SECONDS
        while not self._has_room(account, size, own) and time.monotonic() < deadline:
            await asyncio.sleep(pause := min(pause * 2, _LAST_LOOK_SECONDS))

    async def take_within(self, call: Holder, size: int, seconds: float) -> None:
        """As `take`, but it first waits that long for room."""
        own = call.hold.size if call.hold else 0
        if size > own:
            await self.wait_for_room(call.account, size - own, seconds, own)
        self.take(call, size)

    def store_read(self, account: Account) -> Place:
        """Enter it to read a task of unknown size, and stay until that is counted."""
        return Place(self._store_reads, account, _STORE_PATIENCE_SECONDS)

    async def convert(self, account: Account, function: Callable[..., T], *arguments: Any) -> T:
        """Runs a long conversion in a thread. Nothing may change its arguments meanwhile."""
        async with Place(self._conversions, account):
            loop = asyncio.get_running_loop()
            return await loop.run_in_executor(self._thread, _politely, function, *arguments)

    async def write(self, call: Holder, encode: Callable[[T], bytes], answer: T) -> bytes:
        """Encodes what is held for a call, and holds the bytes in its place."""
        if call.hold and call.hold.size > 2 * HEAVY:
            encoded = await self.convert(call.account, encode, answer)
        else:
            encoded = encode(answer)
        self.hold(call, 2 * len(encoded))  # the transport has a copy
        return encoded


def _politely(function: Callable[..., T], *arguments: Any) -> T:
    """After each system call, the event loop must wait for this thread to let go of Python."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(min(usual, _SWITCH_SECONDS))
    try:
        return function(*arguments)
    finally:
        sys.setswitchinterval(usual)


class Hold:
    """An entry of the ledger. It is given back at the latest when nothing refers to it."""

    __slots__ = ("_account", "_memory", "_passing", "size")

    def __init__(self, memory: Memory, account: Account, passing: bool = False) -> None:
        self.size = 0
        self._memory = memory
        self._account = account
        self._passing = passing

    def resize(self, size: int) -> None:
        more, self.size = size - self.size, size
        self._account.bytes += more
        self._memory.total += more
        if self._passing:
            self._memory.passing += more

    def keep_until(self, future: "asyncio.Future[Any]") -> None:
        future.add_done_callback(lambda _: self.resize(0))

    def __del__(self) -> None:
        self.resize(0)
