"""The time-out on the database, which allows for a blocked event loop."""

import asyncio

import pytest

from a2awire_server.runtime.patience import Patience


async def wait_for(answer, began):
    with Patience(30):
        began.set()
        return await answer


@pytest.fixture
async def waiting():
    """A task that waits with patience, and the answer that it waits for."""
    answer, began = asyncio.Future(), asyncio.Event()
    task = asyncio.create_task(wait_for(answer, began))
    await began.wait()
    return task, answer


async def test_it_runs_out_and_leaves_no_cancel_behind():
    with pytest.raises(TimeoutError), Patience(0):
        await asyncio.Future()
    assert asyncio.current_task().cancelling() == 0


async def test_an_answer_that_lay_unread_while_the_loop_was_blocked_is_taken(
    waiting, skip_time, monkeypatch
):
    monkeypatch.setattr("a2awire_server.runtime.patience._GRACE_SECONDS", 1000)
    task, answer = waiting
    await skip_time(60)
    answer.set_result("late")
    assert await task == "late"


async def test_a_cancel_from_elsewhere_stays_a_cancel(waiting):
    task, _ = waiting
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
