"""Messages to a task that is running."""

import asyncio
import contextlib

import pytest

from a2awire_protocol import TooMany, UnsupportedOperation, names, text_of
from a2awire_server import agent
from tests.support.wire import Refusal, output_of
from tests.waiting.probes import started


async def test_messages_come_oldest_first_and_each_once(served, store, resume):
    @agent(inbox=True, resume=resume)
    async def reader(turn):
        for index in range(3):
            await turn.wait_for(f"look {index}")
            yield f"{[message.text for message in await turn.inbox()]}"

    remote = await served(reader, store=store)
    assert names.INBOX in [extension.uri for extension in remote.card.capabilities.extensions]
    task_id = await started(remote, "go")
    for index, texts in enumerate(("ab", "", "c")):
        for text in texts:
            await remote.send(text, task_id=task_id, wait=False)
        await remote.signal(task_id, f"look {index}")
        await remote.skip(0)
    done = await remote.wait(task_id)
    assert done.text == "['a', 'b'][]['c']"
    assert [text_of(message.parts) for message in done.task.history] == ["go", *"abc"]


async def test_a_function_that_leaves_messages_unread_is_called_for_each(served, store):
    may_return = asyncio.Event()

    @agent(inbox=True)
    async def deaf(turn):
        await may_return.wait()
        turn.state["calls"] = turn.state.get("calls", 0) + 1
        return f"{turn.state['calls']} {turn.text} {turn.headers.get('x-n')}"

    remote = await served(deaf, store=store, max_unread=2, client={"retries": 0})
    task_id = await started(remote, "a")
    for text in "bc":
        await remote.send(text, task_id=task_id, wait=False, headers={"x-n": text})
    with pytest.raises(TooMany, match="2 messages"):
        await remote.send("d", task_id=task_id)
    may_return.set()
    assert (await remote.wait(task_id)).text == "1 a None\n2 b b\n3 c c"


async def test_a_message_that_races_for_the_last_place_is_read_or_can_be_sent_again(
    serve, dial, store
):
    may_read = asyncio.Event()

    @agent(inbox=True)
    async def reader(turn):
        await may_read.wait()
        texts = []
        while len(texts) < 4:
            texts += [message.text for message in await turn.inbox()]
        return "".join(sorted(texts))

    wire = await dial(await serve(reader, store=store, max_unread=2))
    task_id = (await wire.submit("go"))["id"]

    async def send(text):
        while True:
            with contextlib.suppress(Refusal):
                return await wire.submit(text, taskId=task_id, messageId=f"message {text}")

    sends = [asyncio.create_task(send(text)) for text in "abcd"]
    await asyncio.wait(sends, return_when=asyncio.FIRST_COMPLETED)
    may_read.set()
    await asyncio.gather(*sends)
    assert output_of(await wire.finished(task_id)) == "abcd"


async def test_a_message_that_races_the_end_is_either_run_or_refused(serve, client_of, postgres):
    heard, gates = [], {}

    @agent(inbox=True)
    async def brief(turn):
        heard.append(turn.text)
        await gates[turn.text.removesuffix("!")].wait()

    url = postgres.new_database()
    one, other = [await client_of(await serve(brief, store=url)) for _ in range(2)]
    accepted = []
    for lap in range(12):
        gates[name := str(lap)] = asyncio.Event()
        task_id = await started(one, name)
        late = asyncio.create_task(other.send(f"{name}!", task_id=task_id))
        for _ in range(2**lap):
            await asyncio.sleep(0)
        gates[name].set()
        try:
            await late
            accepted.append(f"{name}!")
        except UnsupportedOperation:
            pass
    assert [text for text in heard if "!" in text] == accepted


async def test_a_message_that_came_before_a_question_is_not_its_answer(served, resume):
    @agent(inbox=True, resume=resume)
    async def careful(turn):
        await turn.wait_for("ask")
        answer = await turn.ask("Pay?")
        return f"{answer.text} {[message.text for message in await turn.inbox()]}"

    remote = await served(careful)
    task_id = await started(remote, "go")
    await remote.send("yes", task_id=task_id, wait=False)
    await remote.signal(task_id, "ask")
    assert (await remote.answer(await remote.wait(task_id), "no")).text == "no ['yes']"


async def test_without_an_inbox_a_message_to_a_waiting_task_is_refused(served, resume):
    remote = await served(agent(lambda turn: turn.wait_for("never"), resume=resume))
    with pytest.raises(UnsupportedOperation, match="still running"):
        await remote.send("more", task_id=await started(remote, "go"))
