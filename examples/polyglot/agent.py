"""The agent that the clients in this folder call: a2awire serve examples/polyglot/agent.py"""

import asyncio
from collections.abc import AsyncIterator

from a2awire_server import Turn, agent


@agent
async def words(turn: Turn) -> AsyncIterator[str]:
    """Streams a message back word by word. Told to wait, it works until it is canceled."""
    if turn.text == "wait":
        await asyncio.Event().wait()
    for word in turn.text.split():
        yield f"[{word}]"
