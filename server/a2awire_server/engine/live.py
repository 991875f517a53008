"""A task while it is in memory, and the attempt that may write to it."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from google.protobuf.struct_pb2 import Struct

from a2awire_protocol import (
    A2AError,
    Message,
    SendMessageResponse,
    StreamResponse,
    TaskFold,
    TaskStatus,
    state_name,
)
from a2awire_protocol.lifecycle import RUNNING, SUBMITTED, TRANSITIONS, State
from a2awire_server.engine.streams import Event, Stop, Stream
from a2awire_server.stores.base import Change, Outcome, Owner, is_answer, is_artifact

NOT_STORED = State(0)


class LiveTask:
    """Holds only what is committed, so whatever is read from here may be shown."""

    __slots__ = (
        *("attempt", "fold", "id", "memo", "owner", "pins", "reply", "seq", "size", "state"),
        *("stale", "streams", "waiters"),
    )

    def __init__(self, owner: Owner, task_id: str) -> None:
        self.owner = owner
        self.id = task_id
        self.reply = SendMessageResponse()  # the task lies in it, which saves a send the copy
        self.fold = TaskFold(self.reply.task)
        self.state = NOT_STORED
        self.seq = 0
        self.size = 0
        self.memo: bytes | None = None
        self.stale = False  # the store may hold later events
        self.attempt: Attempt | None = None
        self.streams: set[Stream] = set()
        self.waiters: list[asyncio.Future[A2AError | None]] = []
        self.pins = 0  # calls, streams and attempts that keep it in memory

    def absorb(self, events: list[StreamResponse], wires: list[bytes], size: int) -> None:
        """Takes in committed events, and passes them on."""
        for event in events:
            self.fold.apply(event)
        self.seq += len(events)
        self.size += size
        self.state = self.fold.task.status.state
        if self.streams:
            shown = [
                Event(wire, Stop.NONE if is_artifact(wire) else Stop.at(event.status_update.status))
                for event, wire in zip(events, wires, strict=True)
                if not is_answer(wire)
            ]
            for stream in self.streams:
                stream.offer(shown)
        if self.state not in RUNNING:
            self.wake_waiters()

    def abandon_readers(self, error: A2AError) -> None:
        for stream in self.streams:
            stream.fail(error)
        self.wake_waiters(error)

    def wake_waiters(self, error: A2AError | None = None) -> None:
        for waiter in self.waiters:
            if not waiter.done():
                waiter.set_result(error)
        self.waiters.clear()

    def turn_over(self) -> "asyncio.Future[A2AError | None]":
        """Resolves when the task pauses or ends, its attempt ends, or its readers are abandoned."""
        waiter: asyncio.Future[A2AError | None] = asyncio.Future()
        self.waiters.append(waiter)
        return waiter


@dataclass(slots=True, eq=False)
class Staged(Change):
    """A change on its way to the store."""

    parsed: list[StreamResponse] = field(default_factory=list)
    waiters: list[asyncio.Future[Outcome]] = field(default_factory=list)

    def resolve(self, outcome: Outcome) -> None:
        for waiter in self.waiters:
            if not waiter.done():
                waiter.set_result(outcome)
        self.waiters.clear()


class Attempt:
    """The right to write to a task: from a message to the next pause or end, or for one cancel.

    Its first change claims the task in the store. If that fails, nothing has happened. Once it
    is stored, later changes are tried until they are stored too, or another attempt takes over.
    """

    __slots__ = (
        *("active", "context_id", "forced", "live", "opened", "seq", "sent", "size"),
        *("staged", "state", "submit", "token", "work"),
    )

    def __init__(
        self, live: LiveTask, context_id: str, token: str, submit: Callable[["Attempt"], None]
    ) -> None:
        self.live = live
        self.context_id = context_id
        self.token = token
        self.submit = submit
        # These three count staged events too.
        self.state, self.seq, self.size = live.state, live.seq, live.size
        self.forced = False
        self.opened = False
        self.active = live.state in RUNNING  # whether the agent may still add to the task
        self.staged: Staged | None = None
        self.sent: Staged | None = None  # given to the store, and not known to be stored
        self.work: asyncio.Task[None] | None = None

    def change(self) -> Staged:
        """The change that the next commit will take."""
        if self.staged is None:
            live, after = self.live, None if self.forced else self.seq
            opens = not self.opened and self.sent is None
            self.staged = Staged(live.owner, live.id, self.context_id, self.token, after, opens)
            self.submit(self)
        return self.staged

    def add(self, event: StreamResponse, wire: bytes = b"") -> Staged:
        change = self.staged or self.change()
        wire = wire or event.SerializeToString()
        change.parsed.append(event)
        change.events.append(wire)
        size = len(wire)
        change.size += size
        self.size += size
        self.seq += 1
        return change

    def create(self, message: Message) -> None:
        event = StreamResponse()
        task = event.task
        task.id, task.context_id = self.live.id, self.context_id
        task.history.append(message)
        self._add_status(event, task.status, SUBMITTED)

    def set_status(
        self, state: State, message: Message | None = None, metadata: Struct | None = None
    ) -> None:
        """The one way in which a task's state changes."""
        if state not in TRANSITIONS[self.state]:
            raise RuntimeError(f"a {state_name(self.state)} task cannot be {state_name(state)}")
        event = StreamResponse()
        update = event.status_update
        update.task_id, update.context_id = self.live.id, self.context_id
        if message is not None:
            said = update.status.message
            said.CopyFrom(message)
            said.task_id, said.context_id = self.live.id, self.context_id
        if metadata:
            update.metadata.CopyFrom(metadata)
        self._add_status(event, update.status, state)

    def _add_status(self, event: StreamResponse, status: TaskStatus, state: State) -> None:
        micros = time.time_ns() // 1000
        status.state = state
        stamp = status.timestamp
        # Whole milliseconds, as JSON writes them, so that every binding shows the same time.
        stamp.seconds, stamp.nanos = micros // 1_000_000, micros // 1000 % 1000 * 1_000_000
        change = self.add(event)
        self.state = change.state = state
        change.updated = micros
        self.active = state in RUNNING

    def committed(self) -> "asyncio.Future[Outcome]":
        """Resolves when all that is staged now has been stored, or refused."""
        waiter: asyncio.Future[Outcome] = asyncio.Future()
        if change := self.staged or self.sent:
            change.waiters.append(waiter)
        else:
            waiter.set_result(Outcome.STORED if self.live.attempt is self else Outcome.CONFLICT)
        return waiter

    def resolve(self, outcome: Outcome) -> None:
        """Answers all who wait for `committed`."""
        if self.sent:
            self.sent.resolve(outcome)
        if self.staged:
            self.staged.resolve(outcome)

    def stop_work(self) -> None:
        """Stops the agent, and leaves the task in the state that it has."""
        self.active = False
        if self.work:
            self.work.cancel()
            self.work = None
