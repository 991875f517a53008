"""Errors from servers that attach no ErrorInfo."""

import pytest

from a2awire_protocol import errors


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
