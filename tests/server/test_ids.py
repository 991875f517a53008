import time
import uuid

from a2awire_server.runtime.ids import new_id


def test_ids_are_distinct_version_7_uuids_of_the_present():
    began = time.time_ns() // 10**6
    ids = [new_id() for _ in range(1000)]
    assert len({each[15:] for each in ids}) == 1000
    for each in ids:
        parsed = uuid.UUID(each)
        assert (str(parsed), parsed.version) == (each, 7)
        assert began <= parsed.int >> 80 <= time.time_ns() // 10**6
