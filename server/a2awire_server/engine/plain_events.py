"""The events that every task has: its first, and the statuses that are only a state and a time.

They are put together from bytes, at a fraction of the cost of making a message.
"""

from functools import lru_cache

from google.protobuf.timestamp_pb2 import Timestamp

from a2awire_protocol import Message, StreamResponse, Task, TaskStatus, TaskStatusUpdateEvent
from a2awire_protocol.lifecycle import State
from a2awire_server.engine.records import field_head

_TASK_EVENT = StreamResponse.TASK_FIELD_NUMBER
_STATUS_EVENT = StreamResponse.STATUS_UPDATE_FIELD_NUMBER
# A Task has these three under the same numbers.
_TASK_ID = TaskStatusUpdateEvent.TASK_ID_FIELD_NUMBER
_CONTEXT_ID = TaskStatusUpdateEvent.CONTEXT_ID_FIELD_NUMBER
_STATUS = TaskStatusUpdateEvent.STATUS_FIELD_NUMBER
_HISTORY = Task.HISTORY_FIELD_NUMBER
_TIMESTAMP = TaskStatus.TIMESTAMP_FIELD_NUMBER


class BareStatus:
    """Tasks that enter a state in the same millisecond share one, so it must never be changed."""

    __slots__ = ("field", "state", "wire")

    def __init__(self, state: State, millis: int) -> None:
        time = _seconds_field(millis // 1000) + _nanos_field(millis % 1000)
        self.state = state
        self.wire = wire = _state_field(state) + field_head(_TIMESTAMP, len(time)) + time
        self.field = field_head(_STATUS, len(wire)) + wire

    def event(self, ids: bytes) -> bytes:
        """A serialized StreamResponse, for the task that has these `id_fields`."""
        return field_head(_STATUS_EVENT, len(ids) + len(self.field)) + ids + self.field


bare_status = lru_cache(maxsize=8)(BareStatus)


class NewTask:
    """Stands for a `first_event` where the engine has other records parsed."""


NEW_TASK = NewTask()


def first_event(ids: bytes, submitted: BareStatus, message: Message) -> bytes:
    """A serialized StreamResponse with a new task. A SendMessageResponse has the same bytes."""
    said = message.SerializeToString()
    start = ids + submitted.field + field_head(_HISTORY, len(said))
    return field_head(_TASK_EVENT, len(start) + len(said)) + start + said


def id_fields(task_id: str, context_id: str) -> bytes:
    """The start of each of a task's plain events."""
    task, context = task_id.encode(), context_id.encode()
    return field_head(_TASK_ID, len(task)) + task + field_head(_CONTEXT_ID, len(context)) + context


@lru_cache
def _state_field(state: State) -> bytes:
    return TaskStatus(state=state).SerializeToString()


@lru_cache(maxsize=1)
def _seconds_field(seconds: int) -> bytes:
    return Timestamp(seconds=seconds).SerializeToString()


@lru_cache(maxsize=1000)
def _nanos_field(millis: int) -> bytes:
    return Timestamp(nanos=millis * 1_000_000).SerializeToString()
