"""A list's total stays exact while its tallies are made, and while tasks change under them."""

import asyncio
import random

import pytest

from a2awire_protocol.lifecycle import COMPLETED, INPUT_REQUIRED, WORKING
from a2awire_server.stores import sql_listing
from a2awire_server.stores.model import Query
from tests.stores.changes import ALICE, BOB, change, new, put

STATES = [COMPLETED, INPUT_REQUIRED, WORKING]
LAST_TIME = 200


@pytest.fixture(autouse=True)
def small_tallies(monkeypatch):
    monkeypatch.setattr(sql_listing, "_TASKS_IN_A_TALLY", 4)
    monkeypatch.setattr(sql_listing, "_FEW_EXCLUDED", 2)


class Tasks:
    """Changes tasks at random, at times that are in no order, and remembers them."""

    def __init__(self, store, seed):
        self.store, self.choose, self.seed = store, random.Random(seed), seed
        self.known, self.made = {}, 0

    async def change_one(self):
        choose = self.choose
        now = {"state": choose.choice(STATES), "updated": choose.randint(1, LAST_TIME)}
        task_id = choose.choice([*self.known, *[None] * (len(self.known) + 1)])
        if task_id is None:
            task_id, self.made = f"{self.seed}.{self.made}", self.made + 1
            whose = {"owner": choose.choice([ALICE] * 5 + [BOB]), "context": choose.choice("xxy")}
            await put(self.store, new(task_id, **whose, **now))
            self.known[task_id] = whose, now, 1
        elif self.known[task_id][1]["state"] == COMPLETED:
            await self.store.oversight().erase([task_id])
            del self.known[task_id]
        else:
            whose, _, seq = self.known[task_id]
            await put(self.store, change(task_id, seq, **whose, **now))
            self.known[task_id] = whose, now, seq + 1

    def matching(self, query):
        return sum(
            whose["owner"] == ALICE
            and query.context_id in ("", whose["context"])
            and query.state in (0, now["state"])
            and now["updated"] >= (query.since or 0)
            for whose, now, _ in self.known.values()
        )


def queries(times):
    states = (0, INPUT_REQUIRED)
    return [Query(1, c, state, since) for c in ("", "x") for state in states for since in times]


async def marks_in(store):
    return len(await store.select("SELECT DISTINCT context_id, mark FROM a2awire_tallies"))


async def test_a_total_is_exact_after_every_change(open_at, durable_store):
    store = await open_at(durable_store)
    tasks = Tasks(store, seed=1)
    for step in range(200):
        await tasks.change_one()
        if step > 100:
            await store.compact()
        if step % 4 == 0:
            for query in queries([None, tasks.choose.randint(1, LAST_TIME)]):
                assert (await store.page(ALICE, query))[1] == tasks.matching(query), query
    assert await marks_in(store) > 8


async def test_replicas_make_tallies_while_others_write(open_at, postgres):
    url = postgres.new_database()
    replicas = [Tasks(await open_at(url), seed) for seed in range(3)]

    async def work(tasks):
        for step in range(100):
            await tasks.change_one()
            if step > 30:
                await tasks.store.page(ALICE, Query(1, "x" * (step % 2), since=1))
                await tasks.store.compact()

    await asyncio.gather(*map(work, replicas))
    store = replicas[0].store
    assert await marks_in(store) > 8
    for query in queries(range(0, LAST_TIME, 7)):
        total = sum(tasks.matching(query) for tasks in replicas)
        assert (await store.page(ALICE, query))[1] == total, query


async def add_and_tally(store, times):
    tasks = (new(f"t{n}", state=COMPLETED, updated=time) for n, time in enumerate(times))
    await put(store, *tasks)
    await store.page(ALICE, Query(1, "c"))
    while await store.compact():
        pass
    assert await marks_in(store)


async def test_many_tasks_may_have_the_same_time(open_at, durable_store):
    store = await open_at(durable_store)
    await add_and_tally(store, [5] * 20 + [6] * 20 + [7])
    totals = [(await store.page(ALICE, Query(1, "c", since=time)))[1] for time in range(5, 9)]
    assert totals == [41, 21, 1, 0]


@pytest.mark.parametrize("by", ["retention", "forgetting"])
async def test_tallies_go_with_their_tasks(open_at, durable_store, by):
    store = await open_at(durable_store, retention=3600)
    await add_and_tally(store, range(1, 21))
    if by == "retention":
        while await store.prune():
            pass
    else:
        await store.oversight().erase([f"t{n}" for n in range(20)])
        await store.oversight().erase_traces([ALICE.caller], None)
    assert await marks_in(store) == 0
