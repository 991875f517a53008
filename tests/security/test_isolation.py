"""A task belongs to one caller under one tenant, on every method, door and store."""

import asyncio

import pytest

from a2awire_server import InputRequired, agent
from tests.security.doors import ALICE, BOB, DOORS, KEYS, methods_at, request_about
from tests.support.wire import message, output_of, refusal, state_of

# Every other method must name a task, and is tried on someone else's.
ABOUT_NO_TASK = {"ListTasks", "GetExtendedAgentCard"}


@pytest.mark.parametrize(
    ("headers", "tenant"), [(BOB, "a"), (ALICE, "b"), ({}, "a")], ids=["caller", "tenant", "nobody"]
)
async def test_nothing_of_a_task_is_revealed_or_changed(
    serve, knock, receiver, store, headers, tenant
):
    release = asyncio.Event()

    @agent
    async def keeper(turn):
        if turn.text == "ask":
            raise InputRequired("private question")
        if turn.caller.name == "alice" and turn.tenant == "a":
            await release.wait()
        return str([task.id for task in await turn.earlier_tasks()])

    server = await serve(
        keeper,
        store=store,
        api_keys=KEYS,
        allow_anonymous=True,
        tenant="a,b",
        webhook_allow="127.0.0.1",
    )
    owner = await knock(server, "grpc", ALICE, tenant="a")
    own_hook, foreign_hook = await receiver(), await receiver()
    sent = message("slow", contextId="shared")
    running = await owner.open("SendStreamingMessage", message=sent)
    await running.until("working")
    ids = [running.task_id, (await owner.send("ask", contextId="shared"))["id"]]
    for task_id in ids:
        await owner.call(
            "CreateTaskPushNotificationConfig", taskId=task_id, id="hook", url=own_hook.url
        )

    async def holdings():
        configs = [await owner.call("ListTaskPushNotificationConfigs", taskId=id) for id in ids]
        return configs, await owner.list(includeArtifacts=True)

    before = await holdings()
    for door in [*DOORS, "path"]:
        other = await knock(server, door, headers, tenant=tenant)

        async def answer(method, task_id, other=other):
            request = request_about(method, task_id, foreign_hook.url)
            return str(vars(await refusal(other.call(method, **request)))).replace(task_id, "ID")

        for method in set(methods_at(other)) - ABOUT_NO_TASK:
            absent = await answer(method, "never-made")
            assert "TASK_NOT_FOUND" in absent, (door, method)
            assert [await answer(method, id) for id in ids] == [absent] * 2, (door, method)

        copy = await other.call("SendMessage", message=sent)
        copy = copy.get("task", copy)
        assert copy["id"] not in ids
        assert output_of(copy) == "[]"
        if door != "0.3":
            page = await other.list(contextId="shared")
            assert ([task["id"] for task in page["tasks"]], page["totalSize"]) == ([copy["id"]], 1)
            if headers:
                assert await other.list() == page

    assert await holdings() == before
    release.set()
    assert state_of((await running.rest())[-1]) == "completed"
    await own_hook.until("completed")
    assert not foreign_hook.attempts
