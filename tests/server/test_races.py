"""Send, cancel and subscribe in every order."""

import asyncio
import contextlib
import random
from collections import Counter, defaultdict

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, RuleBasedStateMachine, invariant, rule

from a2awire_server import InputRequired, Server, agent
from tests.support.wire import BINDINGS, Refusal, chunks_of, open_wire, output_of, refusal, state_of


async def test_cancel_against_completion(start, store):
    seeded, gates = random.Random(1), defaultdict(asyncio.Event)

    @agent
    async def racer(turn):
        await gates[turn.text].wait()
        return "done"

    wire = await start(racer, store=store)

    async def race(name):
        sent = await wire.stream(name)
        cancel = asyncio.create_task(wire.cancel(sent.task_id))
        # From well before the cancel arrives to well after it.
        for _ in range(int(2 ** seeded.uniform(0, 7))):
            if not cancel.done():
                await asyncio.sleep(0)
        if seeded.random() < 0.1:
            await asyncio.wait([cancel])
        gates[name].set()
        try:
            replied = state_of(await cancel)
        except Refusal as lost:
            assert lost.reason == "TASK_NOT_CANCELABLE"
            replied = "completed"
        streamed, stored = (await sent.rest())[-1], await wire.get(sent.task_id)
        assert replied == state_of(streamed) == state_of(stored)
        assert output_of(stored) == ("done" if replied == "completed" else "")
        return replied

    outcomes = Counter()
    for batch in range(100):
        outcomes.update(await asyncio.gather(*(race(f"{batch}.{n}") for n in range(5))))
    assert outcomes.keys() == {"completed", "canceled"}


bindings = st.sampled_from(BINDINGS)
ENDED = ("completed", "failed", "canceled")


class Tasks(RuleBasedStateMachine):
    """A server whose agent does as it is told, beside a model of what each task must be."""

    tasks = Bundle("tasks")

    def __init__(self):
        super().__init__()
        self.runner, self.exits = asyncio.Runner(), contextlib.AsyncExitStack()
        self.orders = defaultdict(asyncio.Queue)
        self.states, self.texts, self.readers = {}, {}, defaultdict(list)
        self.run = self.runner.run
        self.run(self.start())

    async def start(self):
        @agent
        async def puppet(turn):
            while (order := await self.orders[turn.message.task_id].get()) == "chunk":
                await turn.artifact("x", id="out", append=True)
            if order == "input-required":
                raise InputRequired("?")
            if order == "failed":
                raise RuntimeError

        options = {"port": 0, "grpc_port": 0, "store": "memory", "drain_timeout": 0}
        self.server = await self.exits.enter_async_context(Server(puppet, **options))
        self.wires = {
            b: await self.exits.enter_async_context(open_wire(self.server, b)) for b in BINDINGS
        }

    def teardown(self):
        self.run(self.exits.aclose())
        self.runner.close()

    async def expect(self, task_id, state):
        """Every reader of the task must now be told of this state, and of nothing else."""
        self.states[task_id] = state
        for reader, _ in self.readers[task_id]:
            assert state_of(await reader.next()) == state
        for reader, is_send in list(self.readers[task_id]):
            # A send's stream ends at a pause too, and a subscription only with the task.
            if state in ENDED or (is_send and state != "working"):
                assert await reader.rest() == []
                self.readers[task_id].remove((reader, is_send))

    @rule(target=tasks, binding=bindings)
    def send(self, binding):
        sent = self.run(self.wires[binding].stream("go"))
        self.texts[sent.task_id] = ""
        self.readers[sent.task_id].append((sent, True))
        self.run(self.expect(sent.task_id, "working"))
        return sent.task_id

    @rule(task_id=tasks, binding=bindings)
    def answer(self, task_id, binding):
        call = self.wires[binding].stream("more", taskId=task_id)
        if self.states[task_id] != "input-required":
            assert self.run(refusal(call)).reason == "UNSUPPORTED_OPERATION"
            return
        sent = self.run(call)
        self.run(self.expect(task_id, "working"))
        self.readers[task_id].append((sent, True))

    @rule(task_id=tasks, order=st.sampled_from(["chunk", "input-required", "completed", "failed"]))
    def agent_acts(self, task_id, order):
        if self.states[task_id] != "working":
            return
        self.orders[task_id].put_nowait(order)
        if order != "chunk":
            self.run(self.expect(task_id, order))
            return
        self.texts[task_id] += "x"
        for reader, _ in self.readers[task_id]:
            assert chunks_of([self.run(reader.next())]) == ["x"]

    @rule(task_id=tasks, binding=bindings)
    def cancel(self, task_id, binding):
        before, call = self.states[task_id], self.wires[binding].cancel(task_id)
        if before in ("completed", "failed"):
            assert self.run(refusal(call)).reason == "TASK_NOT_CANCELABLE"
        else:
            assert state_of(self.run(call)) == "canceled"
            self.run(self.expect(task_id, "canceled"))

    @rule(task_id=tasks, binding=bindings)
    def subscribe(self, task_id, binding):
        call = self.wires[binding].subscribe(task_id)
        if self.states[task_id] in ENDED:
            assert self.run(refusal(call)).reason == "UNSUPPORTED_OPERATION"
            return
        reader = self.run(call)
        snapshot = reader.first["task"]
        assert (state_of(snapshot), output_of(snapshot)) == (
            self.states[task_id],
            self.texts[task_id],
        )
        self.readers[task_id].append((reader, False))

    @invariant()
    def the_listing_is_the_model(self):
        page = self.run(self.wires["rest"].list(includeArtifacts=True, pageSize=100))
        listed = {task["id"]: (state_of(task), output_of(task)) for task in page["tasks"]}
        assert listed == {key: (state, self.texts[key]) for key, state in self.states.items()}


TestTasks = Tasks.TestCase
TestTasks.settings = settings(max_examples=25, stateful_step_count=40)
