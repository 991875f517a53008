"""A commit waits for calls that are on their way, and for nothing else."""

import asyncio

from a2awire_server.engine import gathering
from a2awire_server.engine.gathering import Gathering


async def gathered(turns_between_calls, enough):
    """The size of the batch at the end, and the turns of the loop that it took."""
    batch, turns = ["first"], 0
    done = Gathering(batch, enough).done
    while not done.done():
        if turns and turns % turns_between_calls == 0:
            batch.append("another")
        await asyncio.sleep(0)
        turns += 1
    return len(batch), turns


async def test_it_ends_when_the_batch_is_large_enough_or_has_stopped_growing(monkeypatch):
    monkeypatch.setattr(gathering, "_LONGEST_SECONDS", 3600)
    assert (await gathered(turns_between_calls=8, enough=20))[0] in (20, 21)
    assert await gathered(turns_between_calls=1000, enough=20) == (1, 1 + gathering._QUIET_TURNS)


async def test_one_slow_turn_ends_it(monkeypatch):
    monkeypatch.setattr(gathering, "_LONGEST_SECONDS", 0)
    assert await gathered(turns_between_calls=1, enough=20) == (1, 1)
