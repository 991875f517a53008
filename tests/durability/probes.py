"""Small things that several tests here ask of a server."""

import aiohttp
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.durability.waiting import eventually
from tests.support.wire import state_of


def hooked(receiver, **fields):
    """A send's configuration, with a webhook."""
    return {"taskPushNotificationConfig": {"url": receiver.url, **fields}}


def states(events):
    return [state_of(event) or "chunk" for event in events]


async def until_chunk(events):
    while "artifactUpdate" not in await events.next():
        pass


async def health(wire):
    """What /readyz and the gRPC health service say, given a gRPC Wire."""
    async with aiohttp.request("GET", wire.server.url + "/readyz") as response:
        status = response.status
    reply = await health_pb2_grpc.HealthStub(wire.channel).Check(health_pb2.HealthCheckRequest())
    return status, reply.ServingStatus.Name(reply.status)


async def until_health(wire, expected):
    async def reached():
        return await health(wire) == expected

    await eventually(reached)


READY, UNREADY = (200, "SERVING"), (503, "NOT_SERVING")
