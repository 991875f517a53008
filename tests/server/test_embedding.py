"""A server inside someone else's program."""

import asyncio

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from a2awire_protocol import Unavailable
from a2awire_server import AuthRequired, Server, SetupError, agent
from tests.support.wire import message, output_of


@agent
async def echo(turn):
    return turn.text


def test_a_mount_with_no_lifespan_starts_at_its_first_request():
    host = FastAPI()
    host.mount("/agent", Server(echo, store="memory").app)

    def send(client):
        return client.post("/agent/message:send", json={"message": message("hi")}).json()["task"]

    with TestClient(host, "http://localhost") as client:
        assert [output_of(send(client)) for _ in range(2)] == ["hi", "hi"]
    with pytest.raises(SetupError, match="another event loop"):
        send(TestClient(host, "http://localhost"))


def test_the_app_alone_starts_and_stops_by_the_lifespan():
    server = Server(echo, store="memory", grpc_port=0)
    with TestClient(server.app, "http://localhost") as client:
        card = client.get("/.well-known/agent-card.json").json()
    urls = [interface["url"] for interface in card["supportedInterfaces"]]
    assert urls[:2] == [server.grpc_address, "http://localhost"]


async def test_a_stopping_or_stopped_server_resumes_nothing(serve, dial, tmp_path):
    release = asyncio.Event()

    @agent
    async def guarded(turn):
        if turn.text == "pause":
            raise AuthRequired
        await release.wait()

    server = await serve(guarded, store=f"sqlite:{tmp_path}/tasks.db", drain_timeout=60)
    wire = await dial(server)
    paused, _ = await wire.send("pause"), await wire.submit("work")
    stopping = asyncio.create_task(server.__aexit__())
    with pytest.raises(Unavailable, match="shutting down"):
        await server.resume(paused["id"])
    release.set()
    await stopping
    with pytest.raises(Unavailable, match="has stopped"):
        await server.resume(paused["id"])
