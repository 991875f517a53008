"""`a2awire mcp`, called by the client of the `mcp` package."""

import asyncio
import base64
import re
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters, types
from mcp.client.stdio import stdio_client

from a2awire_cli.mcp.bridge import Bridge
from a2awire_client import connect
from a2awire_protocol import File, data_of, lifecycle, names
from a2awire_server import InputRequired, agent
from tests.cli.agents import puppet
from tests.client.test_tools import ORDER
from tests.support.processes import A2AWIRE

RECEIPT = {"type": "object", "properties": {"total": {"type": "integer"}}, "required": ["total"]}
eras = pytest.mark.parametrize("mode", ["legacy", "auto"])


@agent(extensions=[{"uri": names.SCHEMAS, "params": {"input": ORDER, "result": RECEIPT}}])
async def shop(turn):
    [order] = data_of(turn.message.parts)
    if order["count"] > 9:
        raise InputRequired("So many? Order again.", {names.FORM_KEY: ORDER})
    return {"total": order["count"] * 3, "order": order}


@agent(input_modes=["*/*"])
async def mirror(turn):
    await turn.artifact(*turn.files, File("dot.png", b"\x89PNG"))


@pytest.fixture
def bridge(serve, exits):
    """`await bridge(agent)` gives the MCP server, and a Remote to look at the agent's tasks."""

    async def start(agent, files_from=None, **options):
        remote = await exits.enter_async_context(connect((await serve(agent)).url, **options))
        return (await exits.enter_async_context(Bridge([remote], files_from))).server, remote

    return start


def words(result):
    return "\n".join(block.text for block in result.content if block.type == "text")


def quoted(name, result):
    return re.search(rf'{name}="(.*?)"', words(result))[1]


def user(*replies):
    """An elicitation callback that gives these replies in turn, and keeps what it was asked."""

    async def reply(context, params):
        reply.asked.append(params)
        given = replies[len(reply.asked) - 1]
        is_action = isinstance(given, str)
        return types.ElicitResult(
            **{"action": given} if is_action else {"action": "accept", "content": given}
        )

    reply.asked = []
    return reply


async def test_the_command_serves_several_agents_over_stdio(serve):
    urls = [(await serve(each)).url for each in (puppet, puppet, shop)]
    command = StdioServerParameters(command=str(A2AWIRE), args=["mcp", *urls])
    notes = []

    async def note(progress, total, message):
        notes.append(message)

    async with Client(stdio_client(command), elicitation_callback=user({"answer": "blue"})) as host:
        listed = [tool.name for tool in (await host.list_tools()).tools]
        said = await host.call_tool("puppet_2", {"message": "chunks"}, progress_callback=note)
        answered = await host.call_tool("puppet", {"message": "ask"})
    assert listed[:3] == ["puppet", "puppet_2", "shop"]
    assert said.content[0].text == "one two\r\n\nthree" and "Thinking" in notes
    assert "So it is blue." in words(answered)


async def test_a_typed_agent_has_typed_arguments_and_a_structured_result(bridge):
    server, _ = await bridge(shop)
    async with Client(server) as host:
        tool = (await host.list_tools()).tools[0]
        bought = await host.call_tool("shop", {"size": "s", "count": 2})
        asked = await host.call_tool("shop", {"size": "s", "count": 10})
    assert list(tool.input_schema["properties"]) == ORDER["propertyOrder"]
    assert (tool.output_schema, bought.structured_content["total"]) == (RECEIPT, 6)
    assert asked.is_error and "So many?" in words(asked) and quoted("question_id", asked)


@eras
async def test_a_form_is_put_to_the_user_as_often_as_it_is_asked(bridge, mode):
    server, remote = await bridge(shop)
    filled = {"size": "m", "count": 1, "note": "", "to": '{"city": "Bern"}'}
    person = user({"size": "m", "count": 11}, filled)
    async with Client(server, mode=mode, elicitation_callback=person) as host:
        bought = await host.call_tool("shop", {"size": "s", "count": 10})
    assert bought.structured_content["order"] == {"size": "m", "count": 1, "to": {"city": "Bern"}}
    fields = person.asked[0].requested_schema["properties"]
    assert (fields["size"]["enum"], fields["to"]["type"]) == (["s", "m"], "string")
    assert len((await remote.list_page()).tasks) == 1


@eras
@pytest.mark.parametrize(
    ("action", "state"), [("decline", lifecycle.CANCELED), ("cancel", lifecycle.INPUT_REQUIRED)]
)
async def test_declining_cancels_the_task_and_closing_leaves_it(bridge, mode, action, state):
    server, remote = await bridge(puppet)
    async with Client(server, mode=mode, elicitation_callback=user(action)) as host:
        assert "The user" in words(await host.call_tool("puppet", {"message": "ask"}))
    assert [task.status.state async for task in remote.list()] == [state]


async def test_a_host_with_no_forms_answers_by_a_tool_and_only_once(bridge):
    server, _ = await bridge(puppet)
    async with Client(server) as host:
        asked = await host.call_tool("puppet", {"message": "ask"})
        answer = {"agent": "puppet", "question_id": quoted("question_id", asked), "answer": "blue"}
        answered = await host.call_tool("answer_question", answer)
        again = await host.call_tool("answer_question", answer | {"answer": "red"})
    assert "Which colour?" in words(asked) and not asked.is_error
    assert "So it is blue." in words(answered)
    assert "was not sent" in words(again) and "So it is blue." in words(again)


async def test_a_sign_in_is_never_a_form(bridge):
    server, _ = await bridge(puppet)
    async with Client(server, elicitation_callback=user()) as host:
        assert "Sign in first." in words(await host.call_tool("puppet", {"message": "sign-in"}))


@eras
async def test_a_call_that_is_cancelled_cancels_its_task(bridge, mode):
    server, remote = await bridge(puppet)
    busy = asyncio.Event()

    async def note(progress, total, message):
        busy.set()

    async with Client(server, mode=mode) as host:
        call = host.call_tool("puppet", {"message": "hang"}, progress_callback=note)
        calling = asyncio.create_task(call)
        await busy.wait()
        calling.cancel()
        [task] = (await remote.list_page()).tasks
        assert (await remote.wait(task.id)).state == lifecycle.CANCELED


async def test_a_task_that_outlasts_the_timeout_can_be_awaited_and_canceled(bridge, skip_time):
    server, _ = await bridge(puppet, timeout=30)
    busy = asyncio.Event()

    async def note(progress, total, message):
        busy.set()

    async with Client(server) as host:
        call = host.call_tool("puppet", {"message": "hang"}, progress_callback=note)
        calling = asyncio.create_task(call)
        await busy.wait()
        await skip_time(30)
        begun = await calling
        task = {"agent": "puppet", "task_id": quoted("task_id", begun)}
        assert "canceled" in words(await host.call_tool("cancel_task", task))
        assert (await host.call_tool("wait_for_task", task)).is_error


async def test_files_go_both_ways_and_only_from_the_folder_allowed(bridge):
    Path("shared").mkdir()
    Path("shared/a.txt").write_text("é")
    Path("secret.txt").write_text("no")
    Path("shared/link.txt").symlink_to("../secret.txt")
    server, _ = await bridge(mirror, Path("shared"))
    sent = ["a.txt", "data:application/pdf;base64,JVBERg==", "http://127.0.0.1/far.csv"]
    async with Client(server) as host:
        text, blob, link, image, _ = (
            await host.call_tool("mirror", {"message": "", "files": sent})
        ).content
        for outside in ("../secret.txt", "link.txt", Path("secret.txt").resolve().as_uri()):
            refused = await host.call_tool("mirror", {"message": "", "files": [outside]})
            assert refused.is_error and "is no file in" in words(refused)
    assert (text.resource.text, base64.b64decode(blob.resource.blob)) == ("é", b"%PDF")
    assert (link.uri, image.mime_type) == (sent[2], "image/png")


@pytest.mark.parametrize(
    ("tool", "arguments", "cause"),
    [
        ("puppet", {"message": "fail"}, "Out of paint."),
        ("puppet", {}, "message: must be given"),
        ("puppet", {"message": "hi", "files": ["a.txt"]}, "only with --files-from"),
        ("wait_for_task", {"agent": "other", "task_id": "t"}, "must be one of puppet"),
        ("wait_for_task", {"agent": "puppet", "task_id": "t"}, "TaskNotFound"),
    ],
)
async def test_a_failure_is_an_error_that_the_model_can_read(bridge, tool, arguments, cause):
    server, _ = await bridge(puppet)
    async with Client(server) as host:
        result = await host.call_tool(tool, arguments)
    assert result.is_error and cause in words(result)


async def test_one_agents_credentials_do_not_go_to_another_host(cli):
    refused = await cli("mcp", "http://127.0.0.1:1", "http://127.0.0.2:1", "--api-key", "k")
    refused.failed_with(2, "different hosts")
