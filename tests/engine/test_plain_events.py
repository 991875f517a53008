"""The events that every task has are put together from bytes, which must not show."""

from hypothesis import given
from hypothesis import strategies as st

from a2awire_protocol import Message, SendMessageResponse, StreamResponse, Task, TaskStatus
from a2awire_protocol.lifecycle import SUBMITTED, TRANSITIONS
from a2awire_server.engine.plain_events import BareStatus, first_event, id_fields

ids = st.text(min_size=1) | st.text("é😀x", min_size=100, max_size=256)
states = st.sampled_from([state for state in TRANSITIONS if state])
times = st.integers(0, 2**42) | st.integers(0, 2**32).map(lambda seconds: seconds * 1000)


def status_at(state, millis):
    status = TaskStatus(state=state)
    status.timestamp.FromMilliseconds(millis)
    return status


@given(ids, ids, states, times)
def test_a_status_is_what_protobuf_would_write(task_id, context_id, state, millis):
    status, bare = status_at(state, millis), BareStatus(state, millis)
    update = {"task_id": task_id, "context_id": context_id, "status": status}
    event = StreamResponse(status_update=update)
    assert bare.wire == status.SerializeToString()
    assert bare.event(id_fields(task_id, context_id)) == event.SerializeToString()


@given(ids, ids, times, st.integers(0, 300) | st.integers(16_000, 17_000) | st.just(2**21))
def test_a_new_task_is_what_protobuf_would_write(task_id, context_id, millis, length):
    message, status = Message(parts=[{"text": "x" * length}]), status_at(SUBMITTED, millis)
    task = Task(id=task_id, context_id=context_id, status=status, history=[message])
    event = first_event(id_fields(task_id, context_id), BareStatus(SUBMITTED, millis), message)
    assert event == StreamResponse(task=task).SerializeToString()
    assert event == SendMessageResponse(task=task).SerializeToString()
