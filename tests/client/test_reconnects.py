"""Real connections to our server, cut by a relay in mid-stream."""

import asyncio
from urllib.parse import urlsplit

import pytest

from a2awire_client import connect, fetch_card
from a2awire_server import Server, agent


class Relay:
    def __init__(self, port):
        self._port, self._writers = port, []
        self.cuts = 0

    async def join(self, reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._port)
        self._writers += [writer, far_writer]
        pumps = self._pump(reader, far_writer), self._pump(far_reader, writer)
        await asyncio.gather(*pumps, return_exceptions=True)

    def cut(self):
        self.cuts += 1
        while self._writers:
            self._writers.pop().transport.abort()

    async def _pump(self, reader, writer):
        while data := await reader.read(65536):
            writer.write(data)
        writer.close()


@pytest.mark.parametrize(
    ("binding", "version"),
    [("GRPC", "1.0"), ("HTTP+JSON", "1.0"), ("JSONRPC", "1.0"), ("JSONRPC", "0.3")],
)
async def test_no_text_is_lost_or_repeated(binding, version):
    allowed = asyncio.Semaphore(1)

    @agent
    async def counter(turn):
        for batch in range(4):
            await allowed.acquire()
            for number in range(batch * 10, batch * 10 + 10):
                yield f"{number} "

    async with Server(counter, port=0, grpc_port=0, store="memory") as server:
        address = f"//{server.grpc_address}" if binding == "GRPC" else server.url
        relay = Relay(urlsplit(address).port)
        async with await asyncio.start_server(relay.join, "127.0.0.1", 0) as listener:
            card = (await fetch_card(server.url)).card
            for interface in card.supported_interfaces:
                interface.url = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
            text = ""
            async with connect(card, binding=binding, version=version, backoff=0.02) as remote:
                async for update in remote.stream("go"):
                    text += update.text
                    if text.endswith(f"{relay.cuts * 10 + 9} "):
                        relay.cut()
                        allowed.release()
    assert text == "".join(f"{number} " for number in range(40))
    assert relay.cuts == 4
