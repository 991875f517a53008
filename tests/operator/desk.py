"""The operator's service through its generated stub, as any gRPC program would call it."""

import grpc
import pytest

from a2awire_generated import admin_pb2 as admin
from a2awire_generated.admin_pb2_grpc import OperatorServiceStub
from a2awire_server.service.operator_access import OPERATOR_METHODS
from tests.durability.waiting import eventually

KEYS = {name: f"{name}-key-0123456789abcdef" for name in ("root", "alice", "bob", "zq7marker")}


class Desk:
    """An operator at one server. `await desk("RetryTask", id=...)` makes a call."""

    def __init__(self, server, channel, key):
        self.server = server
        self._stub = OperatorServiceStub(channel)
        self._metadata = [("authorization", f"Bearer {key}")] if key else []

    async def __call__(self, method, **fields):
        request = OPERATOR_METHODS[method].request(**fields)
        return await getattr(self._stub, method)(request, metadata=self._metadata)

    async def refusal(self, method, **fields):
        """The status code's name, and the message."""
        with pytest.raises(grpc.aio.AioRpcError) as raised:
            await self(method, **fields)
        return raised.value.code().name, raised.value.details()

    async def ids(self, **filters):
        return [task.id for task in (await self("FindTasks", **filters)).tasks]

    async def until(self, task_id, holds):
        """The task's details, once they pass the test."""

        async def passes():
            return holds(await self("InspectTask", id=task_id))

        await eventually(passes)
        return await self("InspectTask", id=task_id)

    async def until_waiting(self, task_id):
        return await self.until(task_id, lambda d: d.task.run_state == admin.RUN_STATE_WAITING)


def activities_of(details):
    """As (name, outcome), such as ("pay", "timed_out")."""
    name = admin.Activity.Outcome.Name
    return [(a.name, name(a.outcome).removeprefix("OUTCOME_").lower()) for a in details.activities]
