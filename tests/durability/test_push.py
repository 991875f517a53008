"""Push configs, and deliveries to the tests' own receivers."""

import asyncio
import logging
import subprocess

import aiohttp
import pytest
from aiohttp import web

from a2awire_server import InputRequired, agent
from a2awire_server.push import delivery
from tests.durability.probes import hooked, states
from tests.durability.waiting import eventually
from tests.support.postgres import free_port
from tests.support.webhooks import Receiver
from tests.support.wire import refusal, state_of

LOOPBACK = {"webhook_allow": "127.0.0.1"}
SECRETS = {"token": "s3cret-token", "authentication": {"scheme": "Bearer", "credentials": "s3cret"}}
WHOLE = ["submitted", "working", "chunk", "chunk", "completed"]
CREATE, GET = "CreateTaskPushNotificationConfig", "GetTaskPushNotificationConfig"
LIST, DELETE = "ListTaskPushNotificationConfigs", "DeleteTaskPushNotificationConfig"


@agent
async def talker(turn):
    if turn.text == "ask":
        raise InputRequired("what?")
    assert "s3cret" not in str(turn.request)
    yield "one "
    yield "two"


@pytest.fixture
def open_wire(serve, dial):
    async def start(**settings):
        return await dial(await serve(talker, **LOOPBACK | settings))

    return start


def logged(caplog, words):
    async def seen():
        return words in caplog.text

    return eventually(seen)


async def test_the_four_operations_and_the_inline_config(start, store, receiver):
    inline, added, deleted = await receiver(), await receiver(), await receiver()
    wire = await start(talker, store=store, max_push_configs=3, **LOOPBACK)
    task = {"taskId": (await wire.send("ask", configuration=hooked(inline, id="a")))["id"]}

    mine = task | {"id": "b/é", "url": added.url} | SECRETS
    await wire.call(CREATE, **mine | {"url": deleted.url})
    assert await wire.call(CREATE, **mine) == mine
    unnamed = await wire.call(CREATE, **task, url=deleted.url)
    assert await wire.call(GET, **task, id="b/é") == mine
    first = await wire.call(LIST, **task, pageSize=2)
    second = await wire.call(LIST, **task, pageToken=first["nextPageToken"])
    everything = [unnamed, task | {"id": "a", "url": inline.url}, mine]
    assert (first["configs"], second["configs"]) == (everything[:2], everything[2:])

    for call in (
        wire.call(CREATE, **task, url=deleted.url),
        wire.send("go", **task, configuration=hooked(deleted)),
    ):
        assert (await refusal(call)).reason == "TOO_MANY"
    for _ in range(2):
        await wire.call(DELETE, **task, id=unnamed["id"])
    for call in (
        wire.call(GET, **task, id=unnamed["id"]),
        wire.call(CREATE, taskId="never", url=added.url),
        wire.call(GET, taskId="never", id="a"),
        wire.call(LIST, taskId="never"),
        wire.call(DELETE, taskId="never", id="a"),
    ):
        assert (await refusal(call)).reason == "TASK_NOT_FOUND"

    await wire.send("go", **task)
    assert states(await added.until("completed")) == WHOLE[1:]
    assert states(await inline.until("completed")) == [*WHOLE[:2], "input-required", *WHOLE[1:]]
    assert not deleted.attempts


async def test_a_delivery_is_the_streams_event_with_its_headers(open_wire, receiver):
    webhook, wire = await receiver(), await open_wire()
    events = await wire.stream("go", configuration=hooked(webhook, id="mine", **SECRETS))
    assert await webhook.until("completed") == [events.first, *await events.rest()]
    for number, (headers, _) in enumerate(webhook.attempts, 1):
        assert headers["webhook-id"] == f"{events.task_id}:mine:{number}"
        assert headers["content-type"] == "application/a2a+json"
        assert headers["authorization"] == "Bearer s3cret"
        assert headers["x-a2a-notification-token"] == "s3cret-token"


async def test_a_webhook_that_is_down_gets_everything_later(open_wire, store, exits, caplog):
    port, wire = free_port(), await open_wire(store=store)
    config = {"taskPushNotificationConfig": {"url": f"http://127.0.0.1:{port}/"}}
    assert state_of(await wire.send("go", configuration=config)) == "completed"
    await logged(caplog, "will retry event 1")
    webhook = await exits.enter_async_context(Receiver(port=port))
    assert states(await webhook.until("completed")) == WHOLE


@pytest.mark.parametrize("fault", ["503", "silence"])
async def test_a_failed_delivery_is_repeated_with_its_id_before_the_next(
    open_wire, store, receiver, fault, monkeypatch
):
    async def answer(attempt):
        if attempt.headers["webhook-id"].endswith(":3") and not failed:
            failed.append(attempt)
            return 503 if fault == "503" else await asyncio.Event().wait()
        return 200

    failed = []
    monkeypatch.setattr(delivery, "TIMEOUT_SECONDS", 1)
    webhook, wire = await receiver(answer=answer), await open_wire(store=store)
    await wire.send("go", configuration=hooked(webhook))
    assert states(await webhook.until("completed")) == WHOLE
    assert webhook.attempts.count(failed[0]) >= 2


async def test_a_slow_webhook_delays_neither_its_task_nor_another(open_wire, store, receiver):
    release = asyncio.Event()

    async def stall(attempt):
        await release.wait()
        return 200

    slow, quick = await receiver(answer=stall), await receiver()
    wire = await open_wire(store=store)
    task = await wire.send("ask", configuration=hooked(slow))
    await slow.wait_for(lambda: slow.attempts)
    await wire.send("go", taskId=task["id"], configuration=hooked(quick))
    assert states(await quick.until("completed")) == WHOLE[1:]
    assert set(states(attempt.body for attempt in slow.attempts)) == {"submitted"}
    release.set()
    assert len(await slow.until("completed")) == 7


async def test_giving_up_is_logged_without_secrets_and_no_redirect_is_followed(
    open_wire, receiver, caplog
):
    caplog.set_level(logging.DEBUG, "a2awire")
    elsewhere = await receiver()

    async def redirect(attempt):
        if state_of(attempt.body) == "completed":
            return 200
        return web.Response(status=307, headers={"location": elsewhere.url})

    webhook, wire = await receiver(answer=redirect), await open_wire(webhook_attempts=2)
    config = {"taskPushNotificationConfig": {"url": webhook.url + "?key=s3cret"} | SECRETS}
    task = await wire.send("go", configuration=config)
    assert states(await webhook.until("completed")) == ["completed"]
    assert states(attempt.body for attempt in webhook.attempts) == ["submitted", *WHOLE]
    assert f"gave up on event 1 of task {task['id']}" in caplog.text
    assert "HTTP status 307" in caplog.text
    assert ("s3cret" in caplog.text, elsewhere.attempts) == (False, [])


async def test_by_default_a_webhook_on_loopback_is_refused(start, receiver):
    webhook, wire = await receiver(), await start(talker)
    inline = await refusal(wire.send("go", configuration=hooked(webhook)))
    assert inline.fields == ["configuration.taskPushNotificationConfig.url"]
    assert (await wire.list())["totalSize"] == 0
    task = await wire.send("ask")
    assert (await refusal(wire.call(CREATE, taskId=task["id"], url=webhook.url))).fields == ["url"]
    await wire.send("go", taskId=task["id"])
    assert not (await wire.call(LIST, taskId=task["id"])).get("configs")
    assert not webhook.attempts


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
async def test_the_address_is_checked_again_on_connecting(
    serve, dial, postgres, receiver, caplog, host
):
    """The config is taken while its host is allowed, and delivered once it no longer is."""
    webhook, url = await receiver(), postgres.new_database()
    async with await serve(talker, store=url, webhook_allow=host) as lenient:
        wire = await dial(lenient)
        task = {"taskId": (await wire.send("ask"))["id"]}
        await wire.call(CREATE, **task, url=webhook.url.replace("127.0.0.1", host))
    async with await serve(talker, store=url) as strict:
        await (await dial(strict)).send("go", **task)
        await logged(caplog, "is internal, and --webhook-allow does not name it")
    assert not webhook.attempts
    await serve(talker, store=url, webhook_allow=host)
    assert states(await webhook.until("completed")) == WHOLE[1:]


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"url": "ftp://127.0.0.1/s3cret"}, "url"),
        ({"url": "http://127.0.0.1:s3cret/"}, "url"),
        ({"token": "s3cret\r\nx: y"}, "token"),
        ({"authentication": {"scheme": "Bearer s3cret"}}, "authentication.scheme"),
    ],
)
async def test_a_config_that_cannot_be_delivered_is_refused(open_wire, receiver, fields, named):
    webhook, wire = await receiver(), await open_wire()
    task = await wire.send("go")
    error = await refusal(wire.call(CREATE, taskId=task["id"], **{"url": webhook.url} | fields))
    assert (error.fields, "s3cret" in error.message) == ([named], False)


async def test_configs_are_encrypted_at_rest_under_keys_that_can_rotate(
    serve, dial, durable_store, receiver, monkeypatch, tmp_path
):
    def stored():
        if durable_store.startswith("sqlite:"):
            return b"".join(path.read_bytes() for path in tmp_path.glob("tasks.db*")).hex()
        return subprocess.check_output(["pg_dump", "--data-only", durable_store], text=True)

    async def restart(keys):
        monkeypatch.setenv("A2AWIRE_SECRET_KEY", keys)
        return await serve(talker, store=durable_store, **LOOPBACK)

    old, new, webhook = "old" * 11, "new" * 11, await receiver()
    async with await restart(old) as server:
        wire = await dial(server)
        task = {"taskId": (await wire.send("ask"))["id"]}
        config = await wire.call(CREATE, **task, url=webhook.url, **SECRETS)
    assert [word.hex() in stored() for word in (b"what?", b"s3cret", b"/hook")] == [1, 0, 0]
    async with await restart(new) as server:
        assert "lacks the key" in (await refusal((await dial(server)).call(LIST, **task))).message
    wire = await dial(await restart(f"{new},{old}"))
    assert (await wire.call(LIST, **task))["configs"] == [config]
    await wire.send("go", **task)
    await webhook.until("completed")
    assert webhook.accepted[0].headers["authorization"] == "Bearer s3cret"


async def test_a_0_3_caller_gets_whole_tasks_in_its_own_form(serve, store, receiver):
    async def refuse_the_first_ending(attempt):
        ended = [a for a in webhook.attempts if a.body["status"]["state"] == "completed"]
        return 503 if len(ended) == 1 else 200

    webhook = await receiver(answer=refuse_the_first_ending)
    server = await serve(talker, store=store, **LOOPBACK)
    said = {"messageId": "m", "role": "user", "parts": [{"kind": "text", "text": "go"}]}
    options = {"blocking": True, "pushNotificationConfig": {"url": webhook.url}}
    params = {"message": said, "configuration": options}
    body = {"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": params}
    async with aiohttp.request("POST", server.url, json=body) as response:
        task = (await response.json())["result"]
    await webhook.wait_for(lambda: len(webhook.accepted) == 3)
    heard = [(d.body["kind"], d.body["status"]["state"]) for d in webhook.accepted]
    assert heard == [("task", state) for state in ("submitted", "working", "completed")]
    assert webhook.accepted[-1].body == task
    assert webhook.accepted[-1].headers["content-type"] == "application/json"


async def test_a_config_that_comes_with_every_turn_is_added_once(open_wire, receiver):
    hook, wire = await receiver(), await open_wire(max_push_configs=1)
    task = await wire.send("ask", configuration=hooked(hook))
    await wire.send("go", taskId=task["id"], configuration=hooked(hook))
    assert states(await hook.until("completed")) == [*WHOLE[:2], "input-required", *WHOLE[1:]]
