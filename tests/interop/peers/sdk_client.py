"""Plays the matrix's scenarios with a2a-sdk 1.x, and prints what it saw on each binding."""

import asyncio
import json
import sys
import uuid

import grpc
from a2a import types
from a2a.client import ClientConfig, create_client


async def play(url, binding):
    async def client(**settings):
        config = ClientConfig(
            supported_protocol_bindings=[binding],
            grpc_channel_factory=grpc.aio.insecure_channel,
            **settings,
        )
        return await create_client(url, config)

    async def send(through, text, task_id=""):
        message = types.Message(
            message_id=str(uuid.uuid4()), role="ROLE_USER", task_id=task_id, parts=[{"text": text}]
        )
        return [e async for e in through.send_message(types.SendMessageRequest(message=message))]

    def state(holder):
        name = types.TaskState.Name(holder.status.state)
        return name.removeprefix("TASK_STATE_").lower().replace("_", "-")

    def output(task):
        return "".join(part.text for artifact in task.artifacts for part in artifact.parts)

    blocking, streaming = await client(streaming=False), await client(streaming=True)
    hasty = await client(streaming=False, polling=True)
    seen = {}

    [sent] = await send(blocking, "Zürich")
    seen["send"] = [state(sent.task), output(sent.task)]

    events = await send(streaming, "Zürich")
    chunks = [part.text for event in events for part in event.artifact_update.artifact.parts]
    seen["stream"] = [state(events[-1].status_update), chunks]

    [asked] = await send(blocking, "ask")
    [answered] = await send(blocking, "blue", asked.task.id)
    question = asked.task.status.message.parts[0].text
    seen["second turn"] = [state(asked.task), question, state(answered.task), output(answered.task)]

    [started] = await send(hasty, "hang")
    seen["cancel"] = state(await blocking.cancel_task(types.CancelTaskRequest(id=started.task.id)))

    try:
        await blocking.get_task(types.GetTaskRequest(id="missing"))
    except types.TaskNotFoundError:
        seen["error"] = "task not found"

    for each in (blocking, streaming, hasty):
        await each.close()
    return seen


async def main(url, *bindings):
    print(json.dumps({binding: await play(url, binding) for binding in bindings}))


asyncio.run(main(*sys.argv[1:]))
