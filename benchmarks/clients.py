"""What a call costs its caller: our client and a2a-sdk's, against the same server."""

import contextlib
import functools
import time

import grpc
import httpx
from a2a.client import ClientConfig, create_client
from a2a.helpers import new_text_message
from a2a.types import Role, SendMessageRequest

from a2awire_client import connect
from benchmarks import report
from benchmarks.load import TURNS, alternate, apply_load
from benchmarks.servers import CHUNK

BINDINGS = {"gRPC": "GRPC", "HTTP+JSON": "HTTP+JSON", "JSON-RPC": "JSONRPC"}


async def ours(stack, url, binding):
    remote = await stack.enter_async_context(connect(url, binding=binding))

    async def call():
        assert (await remote.send(CHUNK)).text == CHUNK

    return call


async def sdk(stack, url, binding):
    config = ClientConfig(
        streaming=False,
        supported_protocol_bindings=[binding],
        grpc_channel_factory=grpc.aio.insecure_channel,
        httpx_client=httpx.AsyncClient(timeout=60),
    )
    client = await create_client(url, config)
    stack.push_async_callback(client.close)

    async def call():
        request = SendMessageRequest(message=new_text_message(CHUNK, role=Role.ROLE_USER))
        [reply] = [reply async for reply in client.send_message(request)]
        assert reply.task.artifacts[0].parts[0].text == CHUNK

    return call


async def clients(lab, options):
    rows = []
    for label, binding in BINDINGS.items():
        async with lab.serve("ours", "memory") as server, contextlib.AsyncExitStack() as stack:
            measures = {
                make: functools.partial(
                    apply_load,
                    await make(stack, server.url, binding),
                    time.process_time,
                    options.seconds / TURNS,
                )
                for make in (ours, sdk)
            }
            cpu = [
                result.cpu for result in (await alternate(measures, options.rounds, TURNS)).values()
            ]
        rows.append([label, *map(report.micros, cpu), report.times(cpu[1] / cpu[0])])
    header = ["Binding", "a2awire", "a2a-sdk", "Less by"]
    report.table("Client CPU for an echo task, in µs", header, rows)
