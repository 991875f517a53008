"""A status with no message: only a state and a time. Most of a task's are such.

Its event is put together from bytes, at a fraction of the cost of making a message.
"""

from functools import lru_cache

from a2awire_protocol import StreamResponse, TaskStatus, TaskStatusUpdateEvent
from a2awire_protocol.lifecycle import State
from a2awire_server.engine.records import field_head

_EVENT = StreamResponse.STATUS_UPDATE_FIELD_NUMBER
_TASK_ID = TaskStatusUpdateEvent.TASK_ID_FIELD_NUMBER
_CONTEXT_ID = TaskStatusUpdateEvent.CONTEXT_ID_FIELD_NUMBER


def stamp(status: TaskStatus, state: State, millis: int) -> None:
    status.state, time = state, status.timestamp
    time.seconds, time.nanos = divmod(millis * 1_000_000, 1_000_000_000)


class BareStatus:
    """Tasks that enter a state in the same millisecond share one, so it must never be changed."""

    __slots__ = ("_field", "status")

    def __init__(self, state: State, millis: int) -> None:
        update = TaskStatusUpdateEvent()
        self.status: TaskStatus = update.status
        stamp(self.status, state, millis)
        self._field = update.SerializeToString()

    def event(self, ids: bytes) -> bytes:
        """A serialized StreamResponse, for the task that has these `id_fields`."""
        return field_head(_EVENT, len(ids) + len(self._field)) + ids + self._field


bare_status = lru_cache(maxsize=8)(BareStatus)


def id_fields(task_id: str, context_id: str) -> bytes:
    """The start of each of a task's status events."""
    task, context = task_id.encode(), context_id.encode()
    return field_head(_TASK_ID, len(task)) + task + field_head(_CONTEXT_ID, len(context)) + context
