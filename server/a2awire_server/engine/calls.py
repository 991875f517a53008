"""What every step and wait of a run goes through: its name, its records, and its turn to go on."""

import asyncio
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any, TypeVar

from a2awire_server.authoring.endings import Failed
from a2awire_server.engine import records
from a2awire_server.engine.attempt import CLOSING, WAITING, Attempt
from a2awire_server.engine.idling import Idling
from a2awire_server.engine.ordering import Ordering
from a2awire_server.engine.output import Step, check_room, current_step
from a2awire_server.engine.records import Record
from a2awire_server.stores.base import StoreError

if TYPE_CHECKING:
    from a2awire_server.engine.run import Run

T = TypeVar("T")

_LONGEST_NAME = 256
_STORE_RETRY_SECONDS = 0.5


def check_name(name: str) -> None:
    if not isinstance(name, str):
        raise TypeError(f"the first argument is a name, such as 'pay', not a {type(name).__name__}")
    if not 0 < len(name) <= _LONGEST_NAME or not name.isprintable():
        raise ValueError(f"a name has 1 to {_LONGEST_NAME} printable characters")


class Calls:
    """A call goes: `enter`; if it has no outcome yet, `before_new`, its work and `end`; then
    `hand_out`; and `leave`.
    """

    def __init__(self, run: "Run", attempt: Attempt) -> None:
        self.run = run
        self.attempt = attempt
        self.ledger = attempt.ledger
        self.turn = attempt.ledger.turn
        self.parts = run.parts
        self.idling = Idling(run, attempt)
        self.ordering = Ordering(self.ledger.outcomes, run.work)
        self.steps: set[Step] = set()  # those in flight
        self.protected: set[asyncio.Task[Any]] = set()
        self.children = 0
        self.polls = 0  # calls of `turn.inbox` so far
        self.has_recorded = False  # in this run, which so has gone beyond what earlier ones did
        self._names: set[str] = set()

    def enter(self, method: str, name: str | None = None) -> str:
        """Checks that the call may be made here, and gives the key of its records."""
        if (step := current_step.get()) in self.steps:
            assert step
            raise RuntimeError(
                f"turn.{method} cannot be used inside the step {step.name!r}, since a rerun skips "
                "that step; call it before or after"
            )
        if name is not None:
            check_name(name)
            if name in self._names:
                raise ValueError(
                    f"the name {name!r} is used twice in this turn; in a loop, add the loop's "
                    f'index to it, as in f"{name}-{{index}}"'
                )
            self._names.add(name)
        self.idling.calls += 1
        return f"{method}:{name}"

    def leave(self) -> None:
        self.idling.calls -= 1
        if self.idling.waits or self.attempt.phase is WAITING:
            self.idling.review()

    def check(self) -> None:
        if self.run.over:
            raise asyncio.CancelledError("this turn is over")

    @property
    def is_writable(self) -> bool:
        """Protected work outlasts its run, but must add nothing to the turn that follows."""
        return self.attempt.phase < CLOSING and self.ledger.turn == self.turn

    def check_writable(self) -> None:
        if not self.is_writable:
            raise asyncio.CancelledError("this turn is over")

    async def before_new(self) -> None:
        """Comes before anything that no earlier run has finished.

        A rerun first gets through what is recorded. A branch that lost a race then is canceled
        again before it does anything.
        """
        if self.ordering.is_replaying:
            await self.ordering.await_the_rest()
            self.check()
        limit = self.parts.settings.max_records
        if len(self.ledger.ended) + self.idling.calls > limit:
            raise Failed(f"The turn passed this server's limit of {limit:,} steps and waits.")

    def write(self, record: Record) -> Record:
        self.check_writable()
        record["at"] = self.parts.now_as_recorded()
        if self.polls:
            record["polls"] = self.polls
        stored = records.encode(record)
        check_room(self.attempt.size + len(stored), self.parts.settings.max_task_bytes)
        self.has_recorded = True
        return self.attempt.write(record, stored)

    def begin(self, key: str, timeout: float | None) -> float | None:
        """Records the start of a wait, unless an earlier run has. Gives its deadline."""
        if key not in self.ledger.begun:
            deadline = None if timeout is None else self.parts.now() + timeout
            self.write({"is": "begin", "key": key, "deadline": deadline})
        found: float | None = self.ledger.begun[key]["deadline"]
        return found

    def end(self, key: str, **outcome: Any) -> Record:
        return self.write({"is": "end", "key": key, **outcome})

    async def hand_out(self, outcome: Record) -> None:
        """Returns when the function may have this outcome: it is stored, and next in order."""
        if outcome["seq"] > self.attempt.live.seq:
            await self.attempt.stored()
        if self.attempt.phase is WAITING:
            await self.idling.wake_up()
        if turn := self.ordering.turn_of(outcome["seq"]):
            await turn
        self.check()

    async def wait(
        self, key: str, deadline: float | None, child: Record | None = None, pinned: bool = False
    ) -> bool:
        """Waits until `key` is woken, perhaps for nothing. False if the deadline has passed.

        The caller must then look once more, since the inbox has been read again.
        """
        self.check()
        if deadline is None or self.parts.now() < deadline:
            await self.idling.wait(key, deadline, child, pinned)
            self.check()
            return True
        while True:
            try:
                await self.parts.committer.sync(self.attempt.live)
            except StoreError:
                await asyncio.sleep(_STORE_RETRY_SECONDS)
            else:
                self.check()
                return False

    async def protect(self, work: Coroutine[Any, Any, T]) -> T:
        """Runs work that a cancel or a drain lets finish."""

        def on_done(task: asyncio.Task[T]) -> None:
            self.protected.remove(task)
            self.parts.protected.remove(task)
            self.leave()

        task = self.parts.capacity.background(work)
        self.protected.add(task)
        self.parts.protected.add(task)
        self.idling.calls += 1
        task.add_done_callback(on_done)
        return await asyncio.shield(task)
