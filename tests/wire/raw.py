"""Bytes on a socket, for requests that no client library would make."""

import asyncio
import json
from typing import NamedTuple
from urllib.parse import urlsplit

from a2awire_server import agent
from tests.support.wire import message


@agent(input_modes="*/*")
async def mirror(turn):
    for part in turn.message.parts:
        yield part


class Reply(NamedTuple):
    status: int
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def reason(self):
        error = self.json["error"]
        return (error.get("details") or error["data"])[0]["reason"]


class Connection:
    def __init__(self, server):
        self._address = urlsplit(server.url)

    async def __aenter__(self):
        address = self._address
        self.reader, self.writer = await asyncio.open_connection(address.hostname, address.port)
        return self

    async def __aexit__(self, *exception):
        self.writer.close()

    async def reply(self):
        status, *lines = (await self.reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        headers = dict(line.lower().split(": ", 1) for line in lines)
        body = await self.reader.readexactly(int(headers.get("content-length", 0)))
        return Reply(int(status.split()[1]), headers, body)

    async def ask(self, data):
        self.writer.write(data)
        return await self.reply()


def head(verb, path, *headers):
    return "\r\n".join([f"{verb} {path} HTTP/1.1", "Host: localhost", *headers, "", ""]).encode()


def post(path, body, *headers):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    return head("POST", path, f"Content-Length: {len(body)}", *headers) + body


def sending(*parts, **fields):
    return {"message": message(*parts, **fields)}


def rpc(method, params=None, **envelope):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params} | envelope


async def ask(server, data):
    async with Connection(server) as connection:
        return await connection.ask(data)
