"""A commit waits for calls that are on their way, and for nothing else."""

import asyncio

import pytest

from a2awire_server.engine import gathering
from a2awire_server.engine.gathering import Gathering


@pytest.fixture
def gathered(monkeypatch):
    async def gather(turns_between_calls, seconds_a_turn):
        """The size of the batch at the end, and the turns of the loop that it took."""
        batch, turns, clock = ["first"], 0, [0]
        monkeypatch.setattr(gathering, "perf_counter", lambda: clock[0])
        done = Gathering(batch, enough=20).done
        while not done.done():
            if turns and turns % turns_between_calls == 0:
                batch.append("another")
            clock[0] += seconds_a_turn
            await asyncio.sleep(0)
            turns += 1
        return len(batch), turns

    return gather


async def test_it_ends_when_the_batch_is_large_enough(gathered):
    size, _ = await gathered(turns_between_calls=8, seconds_a_turn=0)
    assert size in (20, 21)


async def test_it_ends_when_the_batch_has_stopped_growing(gathered):
    assert await gathered(turns_between_calls=1000, seconds_a_turn=1e-6) == (1, 11)


@pytest.mark.parametrize(("seconds", "turns"), [(0.0011, 13), (0.004, 3), (0.014, 1), (1, 1)])
async def test_slow_turns_do_not_make_it_last_longer(gathered, seconds, turns):
    assert (await gathered(turns_between_calls=4, seconds_a_turn=seconds))[1] == turns
