"""What the engine shares between calls and between events must not show."""

import asyncio
import itertools

from a2awire_server import Completed, agent
from tests.support.wire import output_of, state_of


async def test_calls_that_arrive_together_each_get_their_own_answer(start):
    @agent
    async def echo(turn):
        return turn.text

    wire, texts = await start(echo), [str(number) for number in range(200)]
    assert list(map(output_of, await asyncio.gather(*map(wire.send, texts)))) == texts


STEPS = {
    "bare": lambda turn: turn.progress(),
    "words": lambda turn: turn.progress("a note"),
    "metadata": lambda turn: turn.progress(metadata={"seen": True}),
    "artifact": lambda turn: turn.artifact("output"),
}


async def test_the_reply_to_a_send_is_the_stored_task_whatever_shared_its_commit(serve, dial):
    @agent
    async def scripted(turn):
        *steps, ending = turn.text.split()
        for step in steps:
            await STEPS[step](turn)
        if ending == "farewell":
            raise Completed("goodbye")

    wire = await dial(await serve(scripted))
    for *steps, ending in itertools.product(STEPS, STEPS, STEPS, ("silence", "farewell")):
        task = await wire.send(" ".join([*steps, ending]))
        assert state_of(task) == "completed"
        assert ("message" in task["status"]) == (ending == "farewell")
        assert task == await wire.get(task["id"])
