import copy
import pickle

import pytest

from a2awire_client import CardError, ConnectionLost, DeadlineExceeded, TaskFailed, Unreachable
from a2awire_protocol import Task, errors

DETAILS = {"metadata": {"a": "b"}, "violations": [("id", "is required")], "retry_after": 2}


@pytest.mark.parametrize(
    "error",
    [
        *(
            kind("no", **DETAILS)
            for kind in (*errors._TABLE, CardError, ConnectionLost, Unreachable)
        ),
        DeadlineExceeded(3, "t1"),
        TaskFailed(Task(id="t1", status={"state": "TASK_STATE_FAILED"})),
    ],
    ids=lambda error: type(error).__name__,
)
def test_an_error_can_cross_to_another_process(error):
    for twin in (pickle.loads(pickle.dumps(error)), copy.copy(error)):
        assert (type(twin), str(twin), vars(twin)) == (type(error), str(error), vars(error))


@pytest.mark.parametrize(
    ("status", "kind"),
    [
        (200, errors.A2AError),
        (400, errors.InvalidArgument),
        (401, errors.Unauthenticated),
        (404, errors.MethodNotFound),
        (429, errors.TooMany),
        (500, errors.Internal),
        (502, errors.Unavailable),
    ],
)
def test_json_rpcs_general_server_error_goes_by_its_http_status(status, kind):
    assert type(errors.from_jsonrpc({"code": -32000, "message": "no"}, status)) is kind
    assert type(errors.from_http(status, None)) is kind
