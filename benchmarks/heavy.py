"""Callers that send large things cheaply, and can leave an answer unread."""

import asyncio
import contextlib
import uuid

import aiohttp
import grpc
import orjson

from a2awire_protocol import from_dict
from a2awire_protocol.routes import METHODS
from benchmarks.load import HEADERS
from tests.support.wire import ROUTES

BINDINGS = ("gRPC", "HTTP+JSON", "JSON-RPC")
MOST_BYTES = (16 << 20) - 1000
MOST_VALUES = 50_000 - 100
_ID = b"0" * 32  # in a request that is encoded once, and sent with many ids


class Refused(Exception):
    """The server is too busy. Any other error ends the benchmark."""


def sending(*parts, wait=True, **fields):
    parts = [{"text": part} if isinstance(part, str) else part for part in parts]
    message = {"messageId": _ID.decode(), "role": "ROLE_USER", "parts": parts, **fields}
    return {"message": message, "configuration": {"returnImmediately": not wait}}


def records(values):
    return {"data": [{"id": number, "ok": True} for number in range(values // 3)]}


class _Caller:
    def prepare(self, method, request):
        """Gives a function that makes the call, with a new message id each time."""
        head, marked, tail = self._encode(method, request).partition(_ID)

        def call(read=True):
            pieces = [head, uuid.uuid4().hex.encode(), tail] if marked else [head]
            return self._call(method, request, pieces, read)

        return call

    async def call(self, method, **request):
        """Gives the answer's first piece, unparsed."""
        return await self.prepare(method, request)()


class GrpcCaller(_Caller):
    def __init__(self, channel, headers):
        self._channel, self._metadata, self.unread = channel, tuple(headers.items()), []

    def add_header(self, name, value):
        self._metadata += ((name, value),)

    def _encode(self, method, request):
        return from_dict(METHODS[method].request, request).SerializeToString()

    async def _call(self, method, request, pieces, read):
        # As a stream, since the library itself would read a single answer.
        stub = self._channel.unary_stream(METHODS[method].grpc_path)
        call = stub(b"".join(pieces), metadata=self._metadata)
        try:
            if read:
                return [answer async for answer in call]
            self.unread.append(call)
            await call.initial_metadata()
            if call.done() and await call.code() is not grpc.StatusCode.OK:
                await call.read()
        except grpc.aio.AioRpcError as error:
            if error.code() in (grpc.StatusCode.RESOURCE_EXHAUSTED, grpc.StatusCode.UNAVAILABLE):
                raise Refused(error.details()) from None
            raise


class HttpCaller(_Caller):
    def __init__(self, session, jsonrpc):
        self._session, self._jsonrpc, self.unread = session, jsonrpc, []

    def _encode(self, method, request):
        envelope = {"jsonrpc": "2.0", "id": 1, "method": method, "params": request}
        return orjson.dumps(envelope if self._jsonrpc else request)

    async def _call(self, method, request, pieces, read):
        verb, path = ("POST", "/") if self._jsonrpc else ROUTES[method]
        options = {"params": {name: str(value) for name, value in request.items()}}
        if verb == "POST":
            options = {"data": _in_slices(pieces) if len(pieces[-1]) > 2**16 else b"".join(pieces)}
            options["headers"] = {"content-length": str(sum(map(len, pieces)))}
        response = await self._session.request(verb, path.format_map(request), **options)
        if response.status in (429, 503):
            raise Refused(await response.text())
        assert response.status == 200, await response.text()
        if not read:
            return self.unread.append(response)
        body = await response.read()
        if b'"error":' in body[:40]:
            assert b"retryDelay" in body, body
            raise Refused(body)
        return [body]


async def _in_slices(pieces):
    for piece in map(memoryview, pieces):
        for start in range(0, len(piece), 2**18):
            yield piece[start : start + 2**18]
            await asyncio.sleep(0)  # or one upload would keep the others from starting


@contextlib.asynccontextmanager
async def heavy_caller(server, binding, key=None, **more_headers):
    headers = HEADERS | more_headers | ({"x-api-key": key} if key else {})
    if binding == "gRPC":
        options = [
            ("grpc.max_receive_message_length", -1),
            ("grpc.http2.bdp_probe", 0),  # or it would take in megabytes of an unread answer
            ("grpc.use_local_subchannel_pool", 1),
        ]
        async with grpc.aio.insecure_channel(server.grpc_address, options) as channel:
            yield GrpcCaller(channel, headers)
        return
    async with aiohttp.ClientSession(
        server.url, headers=headers, connector=aiohttp.TCPConnector(limit=0)
    ) as session:
        caller = HttpCaller(session, jsonrpc=binding == "JSON-RPC")
        try:
            yield caller
        finally:
            for unread in caller.unread:
                unread.close()


async def start_task(server, *parts, **fields):
    """Sends by JSON, and gives the task without its history."""
    request = sending(*parts, **fields)
    request["configuration"]["historyLength"] = 0
    async with heavy_caller(server, "HTTP+JSON") as caller:
        [answer] = await caller.call("SendMessage", **request)
    return orjson.loads(answer)["task"]


async def flood(call, count, at_once, seconds):
    """Makes so many calls, and gives them after at most so long, done or not."""
    places = asyncio.Semaphore(at_once)

    async def one():
        async with places:
            with contextlib.suppress(Refused):
                await call()

    calls = [asyncio.create_task(one()) for _ in range(count)]
    for done in (await asyncio.wait(calls, timeout=seconds))[0]:
        done.result()
    return calls
