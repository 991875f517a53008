"""a2a-sdk at its fastest: uvloop, httptools, no tracing, no access log, no authentication."""

import asyncio
import os
import sys
import time

import grpc
import uvicorn
import uvloop
from a2a.helpers import new_task_from_user_message
from a2a.server import cluster, routes
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler, GrpcHandler
from a2a.server.tasks import DatabaseTaskStore, InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCard, Part, a2a_pb2_grpc
from sqlalchemy.ext.asyncio import create_async_engine
from starlette.applications import Starlette

from benchmarks.servers import CHUNK, TICK_SECONDS


class Bench(AgentExecutor):
    """Emits the events that ours does: submitted, working, the output, completed."""

    async def execute(self, context, event_queue):
        await event_queue.enqueue_event(new_task_from_user_message(context.message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        await task.start_work()
        text = context.get_user_input()
        if text.startswith(("chunks ", "ticks ")):
            kind, count = text.split()
            for number in range(int(count)):
                if kind == "ticks":
                    await asyncio.sleep(TICK_SECONDS)
                chunk = CHUNK if kind == "chunks" else str(time.time())
                await task.add_artifact([Part(text=chunk)], "out", append=number > 0)
        else:
            await task.add_artifact([Part(text=text)], "out", last_chunk=True)
        await task.complete()

    async def cancel(self, context, event_queue):
        pass


async def storage(location):
    if location == "memory":
        return {"task_store": InMemoryTaskStore()}
    if location.startswith("sqlite:"):
        # Its writers collide, and with the default wait of 5 s some of them fail.
        url = location.replace("sqlite:", "sqlite+aiosqlite:///") + "?timeout=600"
    else:
        url = location.replace("postgresql:", "postgresql+asyncpg:")
    engine = create_async_engine(url, pool_timeout=600)
    parts = {"task_store": DatabaseTaskStore(engine)}
    if os.environ.get("CLUSTER"):
        parts["task_store"] = cluster.VersionedDatabaseTaskStore(engine)
        parts["event_stream"] = cluster.DatabaseTaskEventStream(engine)
    for part in parts.values():
        await part.initialize()
    return parts


async def main(port, grpc_port, store):
    card = AgentCard(
        name="bench",
        description="Echoes.",
        version="1",
        capabilities={"streaming": True},
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[{"id": "echo", "name": "echo", "description": "Echoes.", "tags": ["echo"]}],
        supported_interfaces=[{"url": "-", "protocol_binding": "GRPC", "protocol_version": "1.0"}],
    )
    handler = DefaultRequestHandler(Bench(), agent_card=card, **await storage(store))
    grpc_server = grpc.aio.server()
    grpc_server.add_insecure_port(f"127.0.0.1:{grpc_port}")
    a2a_pb2_grpc.add_A2AServiceServicer_to_server(GrpcHandler(handler), grpc_server)
    await grpc_server.start()
    served = [*routes.create_jsonrpc_routes(handler, "/"), *routes.create_rest_routes(handler)]
    options = {"http": "httptools", "access_log": False, "proxy_headers": False}
    config = uvicorn.Config(
        Starlette(routes=served), port=int(port), timeout_keep_alive=600, **options
    )
    await uvicorn.Server(config).serve()


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
