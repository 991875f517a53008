"""Typed input and output, lifespans, `thread_id` and `conversation`."""

import asyncio
import contextlib
import functools
import subprocess
import sys
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import pytest
from pydantic import BaseModel

from a2awire_client import connect
from a2awire_protocol import File, InvalidArgument, names
from a2awire_protocol.values import from_struct
from a2awire_server import InputRequired, Server, Turn, agent


class Claim(BaseModel):
    purpose: str
    amount: float


@dataclass
class Receipt:
    claim: Claim
    on: date
    fee: Decimal


async def file_claim(turn: Turn, claim: Claim) -> Receipt:
    if claim.amount > 100 and turn.text != "sure":
        raise InputRequired("Sure?")
    return Receipt(claim, date(2030, 1, 2), Decimal("0.10"))


async def test_typed_input_comes_as_data_or_text_and_the_card_has_its_schema(served):
    remote = await served(agent(file_claim))
    claim = Claim(purpose="taxi", amount=8)
    receipt = {"claim": claim.model_dump(), "on": "2030-01-02", "fee": "0.10"}
    for content in (claim, claim.model_dump(), claim.model_dump_json()):
        assert (await remote.send(content)).data == [receipt]
    asked = await remote.send(Claim(purpose="hotel", amount=800))
    assert (await remote.answer(asked, "sure")).data[0]["claim"]["amount"] == 800
    [schemas] = [e.params for e in remote.card.capabilities.extensions if e.uri == names.SCHEMAS]
    assert from_struct(schemas)["input"]["propertyOrder"] == ["purpose", "amount"]
    assert from_struct(schemas)["result"]["title"] == "Receipt"


@pytest.mark.parametrize("greets", [False, True])
async def test_bad_input_names_its_field_and_makes_no_task(served, greets):
    typed = agent(file_claim)
    if greets:
        typed.quick_reply(lambda turn: "Hello." if turn.text == "hello" else None)
    remote = await served(typed)
    for _ in range(2):
        with pytest.raises(InvalidArgument) as refused:
            await remote.send({"purpose": "taxi", "amount": "much"}, message_id="the same")
        assert [field for field, _ in refused.value.violations] == ["amount"]
    for nan in ({"purpose": "taxi", "amount": "NaN"}, '{"purpose": "taxi", "amount": NaN}'):
        with pytest.raises(InvalidArgument, match="amount: must be a finite number"):
            await remote.send(nan)
    with pytest.raises(InvalidArgument, match=r"purpose \(text\), amount \(a number\)"):
        await remote.send("a taxi, please")
    assert not greets or (await remote.send("hello")).text == "Hello."
    assert (await remote.list_page()).total_size == 0


def test_a_partial_keeps_its_annotations_that_are_text():
    async def configured(rate, turn, claim: "Claim") -> "Receipt": ...

    [schemas] = agent(functools.partial(configured, 2)).card.capabilities.extensions
    titles = {key: schema["title"] for key, schema in from_struct(schemas.params).items()}
    assert titles == {"input": "Claim", "result": "Receipt"}


def test_pydantic_is_imported_only_when_it_is_used():
    program = """
import sys
from a2awire_server import Server, Turn, agent
@agent
async def echo(turn: Turn) -> str: ...
Server(echo)
sys.exit("pydantic" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


async def test_a_lifespan_surrounds_recovery_and_the_drain(tmp_path):
    story = []

    @contextlib.asynccontextmanager
    async def pool():
        story.append("open")
        yield story
        story.append("close")

    @agent(resume=True, lifespan=pool)
    async def user(turn):
        turn.resources.append(turn.reason)
        try:
            if turn.reason == "message":
                await turn.progress("begun")
                await asyncio.Event().wait()
        finally:
            turn.resources.append(turn.stop_reason)

    settings = {"store": f"sqlite:{tmp_path}/db", "port": 0, "grpc_port": "off", "drain_timeout": 0}
    async with (
        Server(user, tenant=["a", "b"], **settings) as server,
        connect(f"{server.url}/a") as remote,
    ):
        async for update in remote.stream("go"):
            if update.note:
                break
    async with (
        Server(user, tenant=["a", "b"], **settings) as server,
        connect(f"{server.url}/a") as remote,
    ):
        await remote.wait(update.task.id)
    assert story == ["open", "message", "suspended", "close", "open", "recovery", None, "close"]


async def test_a_thread_id_and_a_conversation_are_one_caller_s(serve, exits):
    @agent(input_modes=["*/*"])
    async def chat(turn):
        if turn.text == "recall":
            return [turn.thread_id, await turn.conversation(), await turn.conversation(2)]
        await turn.progress("a note")
        await turn.artifact("Hel", id="a")
        await turn.artifact("lo", id="a", append=True)
        return {"sure": await turn.ask("Sure?", form=bool)}

    server = await serve(chat, api_keys={"ada": "a" * 32, "bob": "b" * 32})
    ada, bob = [await exits.enter_async_context(connect(server.url, api_key=c * 32)) for c in "ab"]
    await ada.answer(await ada.send("hi", File("a.png", b"x"), context_id="c"), "yes")
    [[thread, whole, last]] = (await ada.send("recall", context_id="c")).data
    assert [(line["role"], line["content"]) for line in whole] == [
        ("user", "hi\n[file: a.png]"),
        ("assistant", "Hello"),
        ("assistant", "Sure?\nAnswer with yes or no."),
        ("user", "yes"),
        ("assistant", '{"sure": true}'),
        ("user", "recall"),
    ]
    assert last == whole[-2:]
    [[other_thread, other, _]] = (await bob.send("recall", context_id="c")).data
    assert (other, other_thread == thread) == (whole[-1:], False)
    assert (await ada.send("recall", context_id="c")).data[0][0] == thread
