"""For a change that gives no signal, such as a health check turning."""

import asyncio


async def eventually(condition):
    """Gives the first true result of an async function. The test's time-out bounds the wait."""
    while not (result := await condition()):
        await asyncio.sleep(0.02)
    return result
