"""uvicorn in this process, for an app that has a server mounted in it."""

import asyncio
import contextlib
import socket

import uvicorn


class _Host(uvicorn.Server):
    def __init__(self, app):
        super().__init__(uvicorn.Config(app, log_config=None, ws="none"))
        self.up = asyncio.Event()

    async def startup(self, sockets=None):
        await super().startup(sockets)
        self.up.set()


@contextlib.asynccontextmanager
async def hosted(app, listening=None):
    """Gives the URL."""
    with listening or socket.create_server(("127.0.0.1", 0)) as listening:
        url, host = f"http://127.0.0.1:{listening.getsockname()[1]}", _Host(app)
        serving = asyncio.create_task(host.serve([listening]))
        await host.up.wait()
        try:
            yield url
        finally:
            host.should_exit = True
            await serving
