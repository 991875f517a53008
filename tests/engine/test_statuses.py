"""A status with no message is put together from bytes, which must not show."""

from hypothesis import given
from hypothesis import strategies as st

from a2awire_protocol import StreamResponse
from a2awire_protocol.lifecycle import TRANSITIONS
from a2awire_server.engine.statuses import BareStatus, id_fields

ids = st.text(min_size=1) | st.text("é😀x", min_size=100, max_size=256)
states = st.sampled_from([state for state in TRANSITIONS if state])


@given(ids, ids, states, st.integers(0, 2**42))
def test_its_event_is_what_protobuf_would_write(task_id, context_id, state, millis):
    event = StreamResponse(status_update={"task_id": task_id, "context_id": context_id})
    event.status_update.status.state = state
    event.status_update.status.timestamp.FromMilliseconds(millis)
    bare = BareStatus(state, millis)
    assert bare.status == event.status_update.status
    assert bare.event(id_fields(task_id, context_id)) == event.SerializeToString()
