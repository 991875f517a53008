import json

import pytest

from a2awire_client import read_webhook
from a2awire_protocol import InvalidArgument, Unauthenticated, lifecycle
from tests.client.scripted import chunk, status

BODY = json.dumps(status("completed")).encode()
HEADERS = {"X-A2A-Notification-Token": "t", "Authorization": "bearer c", "Webhook-Id": "7"}


def test_a_delivery_is_checked_and_read():
    delivery = read_webhook(BODY, HEADERS, token="t", credentials="c")
    assert (delivery.task_id, delivery.state, delivery.id) == ("t1", lifecycle.COMPLETED, "7")
    assert read_webhook(json.dumps(chunk("x")).encode(), HEADERS, token="t").state is None


def test_a_0_3_delivery_is_a_task():
    body = json.dumps({"kind": "task", "id": "t1", "status": {"state": "input-required"}}).encode()
    delivery = read_webhook(body, HEADERS, token="t")
    assert (delivery.event.task.id, delivery.state) == ("t1", lifecycle.INPUT_REQUIRED)


@pytest.mark.parametrize("headers", [HEADERS, {}, {"x-a2a-notification-token": "é\udcff"}])
@pytest.mark.parametrize(
    "secrets",
    [{"token": "x"}, {"token": "t", "credentials": "x"}, {"credentials": "c", "scheme": "Basic"}],
)
def test_a_wrong_secret_is_refused(headers, secrets):
    with pytest.raises(Unauthenticated):
        read_webhook(BODY, headers, **secrets)


def test_the_check_cannot_be_left_out():
    with pytest.raises(ValueError, match="anyone can post"):
        read_webhook(BODY, {}, token="")


@pytest.mark.parametrize("body", [b"", b"[]", b"{}", b'{"status": 1}'])
def test_a_body_that_is_no_event_is_refused(body):
    with pytest.raises(InvalidArgument):
        read_webhook(body, HEADERS, token="t")
