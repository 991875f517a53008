"""An agent as a function tool, as frameworks read it and as models call it."""

import asyncio
import inspect
import itertools
import re
from typing import Literal

import pytest

from a2awire_client import connect, connect_sync
from a2awire_protocol import File, lifecycle, names
from a2awire_server import Failed, InputRequired, agent
from tests.client.scripted import GET, STREAM, respond, snapshot, task

ORDER = {
    "$defs": {"Place": {"type": "object", "properties": {"city": {"type": "string"}}}},
    "type": "object",
    "properties": {
        "note": {"anyOf": [{"type": "string"}, {"type": "null"}], "default": None},
        "size": {"type": "string", "enum": ["s", "m"], "description": "How large."},
        "count": {"type": "integer"},
        "to": {"$ref": "#/$defs/Place"},
    },
    "propertyOrder": ["note", "size", "count", "to"],
    "required": ["size", "count"],
}


@agent(name="Café desk")
async def desk(turn):
    """Knows the
    opening hours."""
    if turn.text == "hang":
        await asyncio.Event().wait()
    if turn.text == "fail":
        raise Failed("Closed for good.")
    if turn.text in ("book", "Monday"):
        raise InputRequired("Which day?" if turn.text == "book" else "Pay 80?")
    yield File("menu.pdf", b"%PDF") if turn.text == "menu" else f"Heard {turn.text}."


@agent(extensions=[{"uri": names.SCHEMAS, "params": {"input": ORDER}}])
async def shop(turn):
    """Takes orders."""
    if turn.text:
        return f"Heard {turn.text}."
    if turn.message.parts[0].data.struct_value["count"] > 9:
        raise InputRequired("So many?")
    return turn.message.parts[0]


def id_in(words):
    return re.search(r'question_id="(.*?)"', words)[1]


@pytest.fixture
async def remote(serve):
    async with connect((await serve(desk)).url) as remote:
        yield remote


async def test_it_is_a_function_with_a_name_a_docstring_and_annotations(remote):
    tool = remote.as_tool()
    assert inspect.iscoroutinefunction(tool) and tool.__name__ == "cafe_desk"
    assert tool.__doc__.startswith("Knows the opening hours.\n\nArgs:\n    message: ")
    assert tool.__annotations__ == {"message": str, "question_id": str | None, "return": str}
    assert await tool("hi") == "Heard hi."
    assert await tool(message="menu") == "[File menu.pdf, application/pdf, 4 bytes]"
    assert "Closed for good." in await tool("fail")


async def test_an_answer_reaches_its_own_question_alone_also_through_another_tool(remote):
    asked = await remote.as_tool()("book")
    assert "The agent asks: Which day?" in asked
    tool = remote.as_tool()
    second = await tool("Monday", question_id=id_in(asked))
    late = await tool("yes", question_id=id_in(asked))
    assert "was not sent" in late and "Pay 80?" in late and id_in(late) == id_in(second)
    assert await tool("yes", question_id=id_in(second)) == "Heard yes."
    assert "question_id: must be given exactly" in await tool("yes", question_id="7")


@pytest.mark.parametrize(
    ("words", "ids", "is_sent"),
    [
        ("Pay 80?", itertools.count, True),
        ("Pay 5000?", itertools.count, False),
        ("Pay 80?", lambda: itertools.repeat("second"), False),
    ],
    ids=["a new id at every read", "and other words", "the same words asked again"],
)
async def test_a_question_is_known_by_its_words_where_ids_are_made_up(peer, words, ids, is_sent):
    message_ids = map(str, ids())

    def stored(request):
        asking = task("input-required", words=words)
        asking["status"]["message"]["messageId"] = next(message_ids)
        return respond(body=asking)(request)

    peer.on(GET, stored)
    peer.on(STREAM, snapshot("input-required", words="Pay 80?"), snapshot("completed", "paid"))
    async with peer.connect() as remote:
        tool = remote.as_tool()
        said = await tool("yes", question_id=id_in(await tool("pay")))
    assert (said == "paid", len(peer.seen(STREAM))) == (is_sent, 1 + is_sent)


async def test_a_call_that_is_cancelled_cancels_its_task(remote):
    calling = asyncio.create_task(remote.as_tool()("hang"))
    while not (tasks := (await remote.list_page()).tasks):
        pass
    calling.cancel()
    assert (await remote.wait(tasks[0].id)).state == lifecycle.CANCELED


async def test_a_typed_agents_fields_are_the_parameters(serve):
    async with connect((await serve(shop)).url) as remote:
        tool = remote.as_tool()
        parameters = inspect.signature(tool).parameters
        assert list(parameters) == ["size", "count", "note", "to", "question_id", "answer"]
        assert parameters["size"].annotation == Literal["s", "m"]
        assert '"city": "Bern"' in await tool("s", 2, to='{"city": "Bern"}')
        asked = await tool("s", 10)
        assert await tool("s", 10, question_id=id_in(asked), answer="yes") == "Heard yes."


async def test_frameworks_take_both_kinds_of_function(serve):
    from langchain_core.tools import tool as langchain_tool
    from pydantic_ai import Agent
    from pydantic_ai.models.test import TestModel

    url = (await serve(shop)).url
    async with connect(url) as remote:
        with await asyncio.to_thread(connect_sync, url) as blocking:
            for function in (remote.as_tool(), blocking.as_tool()):
                tool = langchain_tool(function, parse_docstring=True)
                assert (tool.name, tool.args["size"]["description"]) == ("shop", "How large.")
                assert '"count": 2' in await tool.ainvoke({"size": "m", "count": 2})
                run = await Agent(TestModel(), tools=[function]).run("Order.")
                assert "count" in run.output and "size" in run.output
