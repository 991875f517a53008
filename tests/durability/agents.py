"""Agents for servers in other processes. They tell what they do on standard output."""

import asyncio
from pathlib import Path

from a2awire_server import InputRequired, agent
from a2awire_server.push import delivery

# A stopping server's last deliveries must reach a test's receiver also on a machine that stalls.
delivery._FLUSH_SECONDS = 30


async def _until_exists(name):
    while not Path(name).exists():
        await asyncio.sleep(0.02)


@agent
async def worker(turn):
    """Asks, hangs or echoes."""
    print(f"run: {turn.text}", flush=True)
    if turn.text == "ask":
        turn.state["kept"] = "remembered "
        raise InputRequired("what?")
    yield turn.state.get("kept", "") + turn.text
    if turn.text == "hang":
        try:
            await _until_exists("release")
        except asyncio.CancelledError:
            print("stopped", flush=True)
            raise
        yield " and more"
        print("emitted", flush=True)


@agent(resume=True)
async def resumable(turn):
    """Saves after its first chunk, and waits halfway through the rest."""
    if not turn.state:
        print("first step", flush=True)
        yield "a"
        await turn.artifact("saved", id="notes")
        turn.state["step"] = 2
        await turn.save()
    await turn.artifact(" unsaved", id="notes", append=True)
    await turn.artifact("draft", id="scratch", append=True)
    yield "b"
    await turn.progress("halfway")
    await _until_exists("release")
    yield "c"
