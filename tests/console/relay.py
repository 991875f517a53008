"""A TCP relay on loopback, between the browser and a server, whose connections can be cut."""

import asyncio
import contextlib
from urllib.parse import urlsplit


class Relay:
    """Open the page at its `url`, and set its attributes to spoil the network."""

    def __init__(self, server):
        self.server = server  # None refuses every connection
        self.lose_streams = False  # the server gets the call, but its answer is cut off
        self.hangs = False  # the server's answers are swallowed
        self._writers = set()

    async def __aenter__(self):
        self._listener = await asyncio.start_server(self._connect, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self._listener.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *exception):
        self._listener.close()
        self.cut()

    def cut(self):
        self.server = None
        while self._writers:
            self._writers.pop().transport.abort()

    async def _connect(self, reader, writer):
        self._writers.add(writer)
        with contextlib.closing(writer), contextlib.suppress(OSError):
            if self.server:
                port = urlsplit(self.server.url).port
                from_server, to_server = await asyncio.open_connection("127.0.0.1", port)
                await asyncio.gather(self._copy(reader, to_server), self._copy(from_server, writer))

    async def _copy(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(65536):
                if self.lose_streams and b"text/event-stream" in data:
                    return
                if not self.hangs:
                    writer.write(data)
