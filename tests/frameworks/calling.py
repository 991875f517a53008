"""The scenarios, as a caller of a framework's agent goes through them."""

import asyncio
import contextlib
import uuid

import httpx
from a2a import helpers
from a2a.client import ClientConfig, create_client
from a2a.types import CancelTaskRequest, Part, Role, SendMessageRequest

from a2awire_client import connect
from a2awire_protocol import File, TaskState
from tests.frameworks import script
from tests.frameworks.peer import API_KEYS
from tests.support.processes import A2AWIRE


def _confirm_adk_s_tool(asked):
    [call] = asked.task.status.message.parts[-1:]
    confirmation = call.data.struct_value
    assert confirmation["args"]["originalFunctionCall"]["args"]["question"] == script.QUESTION
    answer = type(call)(metadata={"adk_type": "function_response"})
    answer.data.struct_value.update(
        {"id": confirmation["id"], "name": confirmation["name"], "response": {"confirmed": True}}
    )
    return answer


def _answer_strands_interrupt(asked):
    assert asked.question == f"Agent requires input:\n- ask: {script.QUESTION}"
    [interrupt] = asked.task.status.message.parts[1].data.struct_value["interrupts"]
    return {"interruptResponse": {"interruptId": interrupt["interruptId"], "response": script.DAY}}


def _approve_openai_s_tool(asked):
    assert asked.question == "Awaiting application approval"
    return "yes"


def answer_in_words(asked):
    assert asked.question == script.QUESTION
    return script.DAY


# A framework's own pause has its own words, and some take their answer only as data.
OWN_ANSWERS = {
    "adk": _confirm_adk_s_tool,
    "strands": _answer_strands_interrupt,
    "openai_agents": _approve_openai_s_tool,
    "langgraph": answer_in_words,
}


class Caller:
    """a2awire's client. Each scenario is a method, which asserts the exact outcome."""

    def __init__(self, url, model, answer, key=None):
        self._url, self._model, self._answer, self._key = url, model, answer, key

    def _connect(self, key=None):
        return connect(self._url, api_key=key or self._key, reconnects=2)

    async def reply(self):
        async with self._connect() as remote:
            assert (await remote.send(script.HOURS)).text == script.ANSWER
            assert (await remote.send(script.HOURS, timeout=30)).text == script.ANSWER
        credentials = ["--api-key", self._key] if self._key else []
        command = [A2AWIRE, "send", "-a", self._url, *credentials, script.HOURS]
        process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
        lines = (await process.communicate())[0].decode().splitlines()
        assert [line for line in lines if line.startswith("  ")] == [f"  {script.ANSWER}"]
        assert process.returncode == 0

    async def stream(self):
        async with self._connect() as remote:
            updates = [update async for update in remote.stream(script.HOURS)]
        assert "".join(update.text for update in updates) == script.ANSWER
        assert updates[-1].result.text == script.ANSWER
        return [update.text for update in updates if update.text]

    async def question(self):
        async with self._connect() as remote:
            asked = await remote.send(script.BOOK)
            assert asked.state == TaskState.TASK_STATE_INPUT_REQUIRED
            assert (await remote.answer(asked, self._answer(asked))).text == script.BOOKED

    async def file(self):
        image = File(name="dot.png", media_type="image/png", content=script.IMAGE)
        async with self._connect() as remote:
            assert (await remote.send(script.LOOK, image)).text == script.SEEN

    async def cancel(self):
        """Gives the event that is set when the framework drops its call to the model."""
        async with self._connect() as remote:
            async with contextlib.aclosing(remote.stream(script.HANG)) as updates:
                task = (await anext(updates)).task
                dropped = await self._model.hanging.get()
                canceled = await remote.cancel(task.id)
            assert canceled.status.state == TaskState.TASK_STATE_CANCELED
            assert (await remote.get(task.id)).status.state == TaskState.TASK_STATE_CANCELED
        return dropped

    async def memory(self):
        context = {"context_id": str(uuid.uuid4())}
        async with self._connect() as ann, self._connect(API_KEYS["bob"]) as bob:
            await ann.send(script.HOURS, **context)
            assert (await bob.send(script.RECALL, **context)).text == script.FORGOTTEN
            assert (await ann.send(script.RECALL, **context)).text == script.REMEMBERED


class SdkCaller:
    """a2a-sdk's client, in the scenarios that some framework's server fails."""

    def __init__(self, url, model):
        self._url, self._model = url, model

    @contextlib.asynccontextmanager
    async def _sending(self, *parts):
        message = helpers.new_message(list(parts), role=Role.ROLE_USER)
        async with httpx.AsyncClient(timeout=30) as http:
            client = await create_client(self._url, ClientConfig(httpx_client=http))
            yield client, client.send_message(SendMessageRequest(message=message))

    async def file(self):
        image = Part(raw=script.IMAGE, media_type="image/png", filename="dot.png")
        async with self._sending(Part(text=script.LOOK), image) as (_, events):
            texts = [helpers.get_stream_response_text(event) async for event in events]
        assert "".join(texts).count(script.SEEN), texts

    async def cancel(self):
        async with self._sending(Part(text=script.HANG)) as (client, events):
            first = await anext(events)
            await self._model.hanging.get()
            task_id = first.task.id or first.status_update.task_id
            canceled = await client.cancel_task(CancelTaskRequest(id=task_id))
        assert canceled.status.state == TaskState.TASK_STATE_CANCELED
