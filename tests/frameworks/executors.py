"""One executor with the habits of many, for whichever a2a-sdk is installed.

The text of a message names the method that handles it.
"""

import base64
import json
import uuid

from a2a import types
from a2a.server.agent_execution import AgentExecutor
from a2a.server.tasks import TaskUpdater
from google.protobuf.json_format import MessageToDict

from tests.frameworks.sdk_apps import IS_0_3


def state(name):
    return types.TaskState[name] if IS_0_3 else types.TaskState.Value(f"TASK_STATE_{name.upper()}")


def text(words, **fields):
    return types.TextPart(text=words, **fields) if IS_0_3 else types.Part(text=words, **fields)


def picture():
    if not IS_0_3:
        return types.Part(raw=b"\xff\0", media_type="image/png", filename="a.png")
    content = base64.b64encode(b"\xff\0").decode()
    return types.FilePart(
        file=types.FileWithBytes(bytes=content, mime_type="image/png", name="a.png")
    )


def as_json(value):
    if IS_0_3:
        return value.model_dump(mode="json", exclude_none=True)
    return MessageToDict(value)


class Habits(AgentExecutor):
    async def execute(self, context, event_queue):
        habit = context.get_user_input().split("\n")[0]
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        if habit not in ("direct", "all_at_once", "only_history") and not context.current_task:
            await event_queue.enqueue_event(self._task(context, "submitted"))
        await getattr(self, habit)(context, task)

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()

    def _task(self, context, name, *said, **fields):
        return types.Task(
            id=context.task_id,
            context_id=context.context_id,
            status=types.TaskStatus(state=state(name)),
            history=[context.message, *said],
            **fields,
        )

    async def _say(self, task, name, words, **fields):
        message = task.new_agent_message([text(words)], **fields)
        final = {"final": name != "working"} if IS_0_3 else {}
        await task.update_status(state(name), message, **final)

    async def direct(self, context, task):
        role = types.Role.agent if IS_0_3 else types.Role.ROLE_AGENT
        reply = types.Message(message_id=str(uuid.uuid4()), role=role, parts=[text("Hi.")])
        await task.event_queue.enqueue_event(reply)

    async def all_at_once(self, context, task):
        made = types.Artifact(artifact_id="a", name="result", parts=[text("Done.")])
        await task.event_queue.enqueue_event(self._task(context, "completed", artifacts=[made]))

    async def only_history(self, context, task):
        said = task.new_agent_message([text("Done.")])
        await task.event_queue.enqueue_event(self._task(context, "completed", said))

    async def answer_while_working(self, context, task):
        await self._say(task, "working", "Looking.")
        await self._say(task, "working", "We open at nine.", metadata={"author": "host"})
        await task.complete()

    async def closing_words(self, context, task):
        await self._say(task, "working", "Looking.")
        await self._say(task, "completed", "We open at nine.")

    async def chunks(self, context, task):
        await task.add_artifact([text("We op")], "a", name="hours", metadata={"n": "1"})
        await task.add_artifact([text("en.")], "a", append=True, last_chunk=True)
        await task.complete()

    async def several_parts(self, context, task):
        parts = [text("Title"), text("Body"), text("Aside", metadata={"thought": True}), picture()]
        await task.add_artifact(parts, "a", last_chunk=True)
        await task.add_artifact([text("Draft")], "b")
        await task.add_artifact([text("Final")], "b", last_chunk=True)
        await task.update_status(state("working"), metadata={"model": "small"})
        await task.complete()

    async def fail(self, context, task):
        await self._say(task, "failed", "No luck.")

    async def reject(self, context, task):
        await self._say(task, "rejected", "Not here.")

    async def ask(self, context, task):
        await self._say(task, "working", "Thinking.")
        await self._say(task, "input_required", "Which day?")

    async def sign_in(self, context, task):
        await self._say(task, "auth_required", "Sign in.")

    async def tell(self, context, task):
        """Answers with all that an executor can see of its call."""
        seen = {
            "parts": [as_json(part) for part in context.message.parts],
            "message metadata": as_json(context.message).get("metadata"),
            "request metadata": context.metadata,
            "extensions": sorted(context.requested_extensions),
            "output modes": list(context.configuration.accepted_output_modes),
            "header": context.call_context.state["headers"].get("x-shop"),
            "authenticated": context.call_context.user.is_authenticated,
        }
        if context.current_task:
            current = as_json(context.current_task)
            seen["state"] = current["status"]["state"]
            seen["question"] = current["status"].get("message", {}).get("parts")
            seen["history"] = [[said["role"], said["parts"]] for said in current["history"]]
        await task.add_artifact([text(json.dumps(seen, sort_keys=True))], "seen", last_chunk=True)
        await task.complete()
