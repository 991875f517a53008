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
    """Once its `seq` is above 0, it holds only what is committed, and all of that may be shown."""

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

    def absorb(self, events: list[bytes], size: int, to_fold: list[StreamResponse]) -> None:
        """Takes in committed events, and passes them on."""
        for event in to_fold:
            self.fold.apply(event)
        self.seq += len(events)
        self.size += size
        self.state = self.fold.task.status.state
        if self.streams:
            shown = [Event(wire, _stop_of(wire)) for wire in events if not is_answer(wire)]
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


def _stop_of(event: bytes) -> Stop:
    if is_artifact(event):
        return Stop.NONE
    return Stop.at(StreamResponse.FromString(event).status_update.status)


@dataclass(slots=True, eq=False)
class Staged(Change):
    """A change on its way to the store."""

    to_fold: list[StreamResponse] = field(default_factory=list)
    bare_status: StreamResponse | None = None  # its last status, if that has no content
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

    def add(self, wire: bytes, event: StreamResponse | None) -> Staged:
        """Stages an event. It needs no parsed form if folding it would add nothing."""
        change, size = self.staged or self.change(), len(wire)
        if event is not None:
            change.to_fold.append(event)
        change.events.append(wire)
        change.size += size
        self.size += size
        self.seq += 1
        return change

    def create(self, message: Message) -> None:
        """Makes the task where it will live. Nothing shows it while its `seq` is 0."""
        task = self.live.fold.task
        task.id, task.context_id = self.live.id, self.context_id
        task.history.append(message)
        self._stamp(task.status, SUBMITTED)
        # A StreamResponse holds a task in the same field, so these are the bytes of the event.
        self.add(self.live.reply.SerializeToString(), None)

    def set_status(
        self, state: State, message: Message | None = None, metadata: Struct | None = None
    ) -> None:
        """The one way in which a task's state changes."""
        if state not in TRANSITIONS[self.state]:
            raise RuntimeError(f"a {state_name(self.state)} task cannot be {state_name(state)}")
        change = self.staged or self.change()
        # The fold keeps no trace of a bare status once another follows, and artifacts between
        # the two do not depend on either. So this one can take its place in `to_fold`.
        spare = change.bare_status
        event = StreamResponse() if spare is None else spare
        update = event.status_update
        if spare is None:
            update.task_id, update.context_id = self.live.id, self.context_id
        if message is not None:
            said = update.status.message
            said.CopyFrom(message)
            said.task_id, said.context_id = self.live.id, self.context_id
        if metadata:
            update.metadata.CopyFrom(metadata)
        change.bare_status = event if message is None and not metadata else None
        self._stamp(update.status, state)
        self.add(event.SerializeToString(), event if spare is None else None)

    def _stamp(self, status: TaskStatus, state: State) -> None:
        change = self.staged or self.change()
        change.updated = micros = time.time_ns() // 1000
        self.state = change.state = status.state = state
        self.active = state in RUNNING
        stamp = status.timestamp
        # Whole milliseconds, as JSON writes them, so that every binding shows the same time.
        stamp.seconds, stamp.nanos = micros // 1_000_000, micros // 1000 % 1000 * 1_000_000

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
