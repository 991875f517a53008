"""A webhook receiver on loopback."""

import asyncio
from typing import NamedTuple

from aiohttp import web

from tests.support.wire import state_of


class Delivery(NamedTuple):
    headers: dict
    body: dict


class Receiver:
    """`answer(delivery)` may be given: an async function for the status, or a whole response."""

    def __init__(self, answer=None, port=0):
        self.attempts = []
        self.accepted = []
        self._answer, self.port = answer, port
        self._changed = asyncio.Condition()

    async def __aenter__(self):
        app = web.Application(client_max_size=2**27)
        app.router.add_post("/{path:.*}", self._receive)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port).start()
        self.port = self._runner.addresses[0][1]
        self.url = f"http://127.0.0.1:{self.port}/hook"
        return self

    async def __aexit__(self, *exception):
        await self._runner.cleanup()

    async def _receive(self, request):
        headers = {name.lower(): value for name, value in request.headers.items()}
        delivery = Delivery(headers, await request.json())
        await self._record(self.attempts, delivery)
        answer = await self._answer(delivery) if self._answer else 200
        response = web.Response(status=answer) if isinstance(answer, int) else answer
        if response.status == 200:
            await self._record(self.accepted, delivery)
        return response

    async def _record(self, deliveries, delivery):
        async with self._changed:
            deliveries.append(delivery)
            self._changed.notify_all()

    async def wait_for(self, condition):
        async with self._changed:
            await self._changed.wait_for(condition)

    async def until(self, state):
        """The events accepted, without repeats, once one has this state."""
        await self.wait_for(lambda: any(state_of(d.body) == state for d in self.accepted))
        return list({d.headers["webhook-id"]: d.body for d in self.accepted}.values())
