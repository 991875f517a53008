"""What an idle connection holds, after a small call and after a large one."""

import asyncio
import contextlib
import ssl
import tempfile
from pathlib import Path

import aiohttp
import grpc

from benchmarks import report
from benchmarks.load import HEADERS, GrpcCaller, HttpCaller
from benchmarks.report import number
from tests.client.certificates import Certificates

WARMING, COUNTED = 50, 200
SIZES = (20_000, 1_000_000)


async def connections(lab, options):
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        authority = Certificates(Path(folder))
        files = dict.fromkeys(("A2AWIRE_TLS_CERT", "A2AWIRE_TLS_KEY"), str(authority.server))
        for port, connect in (("HTTP", _http), ("gRPC", _grpc)):
            for ca, settings in ((None, {}), (authority.ca, files)):
                costs = [await _cost(lab, connect, ca, size, settings) for size in SIZES]
                rows.append([port + (", with TLS" if ca else ""), *costs])
    header = ["Port", *(f"After an echo of {size // 1000:,} KB" for size in SIZES)]
    report.table("Server memory for an idle connection, in KB", header, rows)


async def _cost(lab, connect, ca, size, settings):
    async with (
        lab.serve("ours", lab.new_store("SQLite"), **settings) as server,
        contextlib.AsyncExitStack() as stack,
    ):
        sizes = []
        for count in (WARMING, COUNTED):
            for _ in range(count):
                await (await stack.enter_async_context(connect(server, ca))).echo("x" * size)
            await asyncio.sleep(0.5)
            sizes.append(server.memory_bytes())
    return number(max(sizes[1] - sizes[0], 0) / COUNTED / 1000)


@contextlib.asynccontextmanager
async def _http(server, ca):
    url = server.url.replace("http:", "https:") if ca else server.url
    connector = aiohttp.TCPConnector(
        ssl=ssl.create_default_context(cafile=ca) if ca else True, keepalive_timeout=600
    )
    async with aiohttp.ClientSession(url, headers=HEADERS, connector=connector) as session:
        yield HttpCaller(session, jsonrpc=False)


@contextlib.asynccontextmanager
async def _grpc(server, ca):
    address, options = server.grpc_address, [("grpc.use_local_subchannel_pool", 1)]
    if ca:
        trust = grpc.ssl_channel_credentials(ca.read_bytes())
        opened = grpc.aio.secure_channel(address, trust, options)
    else:
        opened = grpc.aio.insecure_channel(address, options)
    async with opened as channel:
        yield GrpcCaller(channel)
