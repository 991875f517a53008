"""The memory store's byte budget."""

import pytest

from a2awire_protocol import TooMany
from a2awire_protocol.lifecycle import CANCELED, COMPLETED, INPUT_REQUIRED
from a2awire_server import InputRequired, agent
from a2awire_server.stores.model import Outcome, Query, SealedConfig
from tests.stores.changes import ALICE, change, chunk, log_of, new, outcome, put
from tests.support.wire import Refusal, refusal, state_of, words_of

BUDGET = 100_000
FIFTH = chunk("x" * 18_000)  # with its record, just under a fifth of the budget


@pytest.fixture
async def store(open_at):
    return await open_at("memory", memory_budget=BUDGET)


async def kept(store, **filters):
    heads, total = await store.page(ALICE, Query(100, **filters))
    assert total == len(heads)
    return [head.task_id for head in reversed(heads)]


async def test_the_oldest_finished_tasks_make_room(store):
    await put(store, new("open", FIFTH, state=INPUT_REQUIRED))
    await put(store, new("owing", FIFTH, state=COMPLETED, hook=SealedConfig("h", b"x")))
    for name in "abcdef":
        await put(store, new(name, FIFTH, state=COMPLETED, send_key=name.encode()))
    assert await kept(store) == await kept(store, context_id="c") == ["open", "owing", *"def"]
    assert (await log_of(store, "c"), await store.find_send(b"c")) == (None, None)


async def test_the_feed_keeps_its_newest_entries_and_says_how_many_are_gone(store):
    await put(store, *(new(f"t{number}") for number in range(1, 61)))
    moves, dropped = await store.feed(0, 100)
    assert 0 < dropped < 50
    assert [move[:2] for move in moves] == [(n, f"t{n}") for n in range(dropped + 1, 61)]
    assert (await store.feed(50, 2)).moves == moves[-10:-8]
    assert (await store.feed(60, 2)).moves == (await store.feed(10**30, 2)).moves == []


async def test_open_tasks_are_never_dropped_and_can_always_end(store):
    await put(store, *(new(name) for name in "abcde"), new("small", state=COMPLETED))
    await put(store, *(change(name, 1, FIFTH) for name in "abcde"))
    large = SealedConfig("h", FIFTH)
    for refused in (new("f", FIFTH), change("a", 2, FIFTH), new("f", hook=large)):
        assert await outcome(store, refused) is Outcome.FULL
    with pytest.raises(TooMany):
        await store.put_hook(ALICE, "a", large)
    assert await kept(store) == [*"abcde", "small"]

    await put(store, *(change(name, 2, state=CANCELED) for name in "ab"))
    await put(store, new("f", FIFTH))
    assert await kept(store) == [*"cdebf"]


@agent
async def hoarder(turn):
    if turn.text == "flood":
        while True:
            await turn.artifact("x" * 10_000)
    raise InputRequired("and then?")


async def test_a_full_server_refuses_new_work_until_a_task_ends(start):
    wire = await start(hoarder, memory_budget=BUDGET)
    flooded = await wire.send("flood")
    assert (state_of(flooded), "no room" in words_of(flooded)) == ("failed", True)

    parked = [await wire.send("x" * 18_000) for _ in range(4)]
    error = await refusal(wire.send("x" * 18_000))
    assert (error.reason, bool(error.retry_delay)) == ("TOO_MANY", True)
    assert (await wire.list(status="TASK_STATE_INPUT_REQUIRED"))["totalSize"] == 4
    await wire.cancel(parked[0]["id"])
    assert state_of(await wire.send("x" * 18_000)) == "input-required"


@pytest.mark.parametrize("size", [10, 3000, 9000])
async def test_a_store_nearly_full_of_paused_tasks_fails_none_that_it_takes(serve, dial, size):
    @agent
    async def talker(turn):
        await turn.artifact("y" * size)
        if turn.text != "enough":
            raise InputRequired("and then?")

    wire, taken = await dial(await serve(talker, memory_budget=2 * BUDGET)), []
    with pytest.raises(Refusal, match="full of open tasks"):
        while True:
            taken.append(await wire.send("x" * size))
    assert set(map(state_of, taken)) == {"input-required"}
    assert state_of(await wire.send("enough", taskId=taken[0]["id"])) == "completed"
