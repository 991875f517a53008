"""Our client against the servers of other implementations."""

import pytest

from a2awire_client import connect
from a2awire_protocol import File, TaskNotFound, UnsupportedOperation, state_name
from tests.interop.matrix import EXPECTED, JS, PEERS, SDK03


async def play(remote):
    seen = {}
    sent = await remote.send("Zürich")
    seen["send"] = [state_name(sent.state), sent.text]

    updates = [update async for update in remote.stream("Zürich")]
    seen["stream"] = [state_name(updates[-1].state), [u.text for u in updates if u.text]]

    asked = await remote.send("ask")
    answered = await remote.answer(asked, "blue")
    with pytest.raises(UnsupportedOperation, match="no longer at that question"):
        await remote.answer(asked, "red")
    seen["second turn"] = [
        state_name(asked.state),
        asked.question,
        state_name(answered.state),
        answered.text,
    ]

    started = await remote.send("hang", wait=False)
    seen["cancel"] = state_name((await remote.cancel(started.task.id)).status.state)

    try:
        await remote.get("missing")
    except TaskNotFound:
        seen["error"] = "task not found"
    return seen


async def check_following(remote):
    """Peers differ most in how a second turn's stream and a subscription begin."""
    asked = await remote.send("ask", timeout=30)
    assert (await remote.wait(asked.task.id)).question == "Which colour?"
    texts = [update.text async for update in remote.stream("blue", task_id=asked.task.id)]
    assert "".join(texts) == "echo: blue"
    assert (await remote.wait(asked.task.id)).text == "echo: blue"

    started = await remote.send("hang", wait=False)
    updates = remote.subscribe(started.task.id)
    await anext(updates)
    await remote.cancel(started.task.id)
    assert [state_name(update.state) async for update in updates][-1] == "canceled"


async def check_the_rest_of_0_3(remote):
    file = File("a.txt", b"hi", "text/plain")
    mirrored = await remote.send("mirror", file, {"seats": 3}, [1, 2])
    assert (mirrored.files, mirrored.data) == ([file], [{"seats": 3}, [1, 2]])

    task_id = mirrored.task.id
    made = await remote.create_push_config(task_id, "http://127.0.0.1/", id="c", credentials="s")
    assert (made.id, made.task_id, made.authentication.scheme) == ("c", task_id, "Bearer")
    assert await remote.get_push_config(task_id, "c") == made
    if remote.interface.binding == "JSONRPC":  # over HTTP+JSON, a2a-sdk 0.3 has neither
        assert await remote.list_push_configs(task_id) == [made]
        await remote.delete_push_config(task_id, "c")
        assert await remote.list_push_configs(task_id) == []

    assert (await remote.extended_card()).name == "peer, extended"
    with pytest.raises(UnsupportedOperation, match="has no ListTasks"):
        await remote.list_page()


async def check_files_are_encoded_once(url):
    """The content is valid base64 itself, so it cannot show how often it was encoded."""
    async with connect(url, binding="rest", version="0.3", cache_card=False) as remote:
        mirrored = await remote.send("mirror", File("", b"aGk=", "text/plain"))
    assert mirrored.text == b"aGk=".hex()  # as the agent got it
    assert [file.content for file in mirrored.files] == [b"aGk="]


# One test for each peer, so that parallel workers do not each start every server.
@pytest.mark.parametrize("peer", PEERS, ids=lambda peer: peer.name)
async def test_against_the_server_of(peer):
    seen = {}
    with peer.serving() as url:
        for binding in peer.bindings:
            async with connect(url, binding=binding, cache_card=False) as remote:
                seen[binding] = await play(remote)
                await check_following(remote)
                if peer is SDK03:
                    await check_the_rest_of_0_3(remote)
        if peer is JS:
            await check_files_are_encoded_once(url)
    assert seen == dict.fromkeys(peer.bindings, EXPECTED)
