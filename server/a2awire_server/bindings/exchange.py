"""One HTTP request and its response, over ASGI."""

import math
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any
from urllib.parse import quote

import orjson

from a2awire_protocol import A2AError, PermissionDenied, TooLarge, TooMany, Unauthenticated
from a2awire_server.call import joined_headers
from a2awire_server.security.authentication import challenge
from a2awire_server.settings import Settings

Scope = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[MutableMapping[str, Any]]]
Send = Callable[[MutableMapping[str, Any]], Awaitable[None]]


# The key in a scope under which our own listener puts a verified client certificate.
CERTIFICATE = "a2awire.client_certificate"


class Disconnected(Exception):
    """The caller hung up before its request was whole."""


class Exchange:
    __slots__ = ("headers", "path", "prefix", "receive", "reply_headers", "scope", "send", "verb")

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.scope, self.receive, self.send = scope, receive, send
        self.verb: str = scope["method"]
        self.reply_headers: list[tuple[bytes, bytes]] = []
        self.headers = joined_headers(
            [(name.decode("latin-1"), value.decode("latin-1")) for name, value in scope["headers"]]
        )
        # Still escaped, or an id that holds a slash would pass for two segments.
        raw = scope.get("raw_path")
        path: str = raw.decode("latin-1").partition("?")[0] if raw else quote(scope["path"], "/:")
        self.prefix = ""  # where the app is mounted
        if root := scope.get("root_path", "").rstrip("/"):
            self.prefix = quote(root)
            if f"{scope['path']}/".startswith(f"{root}/"):
                path = "/" + "/".join(path.split("/")[root.count("/") + 1 :])
        self.path = path

    @property
    def query(self) -> str:
        raw: bytes = self.scope.get("query_string", b"")
        return raw.decode(errors="replace")

    def add_header(self, name: str, value: str) -> None:
        self.reply_headers.append((name.encode(), value.encode("latin-1")))

    async def start(self, status: int, content_type: bytes) -> None:
        self.reply_headers.append((b"content-type", content_type))
        await self.send(
            {"type": "http.response.start", "status": status, "headers": self.reply_headers}
        )

    async def respond(self, status: int, content_type: bytes, body: bytes) -> None:
        self.reply_headers.append((b"content-length", b"%d" % len(body)))
        await self.start(status, content_type)
        await self.send({"type": "http.response.body", "body": body})

    async def refuse(self, error: A2AError, status: int, content_type: bytes, body: Any) -> None:
        if error.retry_after is not None:
            self.add_header("retry-after", str(math.ceil(error.retry_after)))
        if isinstance(error, Unauthenticated | PermissionDenied):
            self.add_header("www-authenticate", challenge(error))
        await self.respond(status, content_type, orjson.dumps(body))


class BodyReader:
    """Reads request bodies, within a limit for each and one for all that are arriving."""

    def __init__(self, settings: Settings) -> None:
        self._limit = settings.max_request_bytes
        self._budget = max(settings.max_pending_bytes, self._limit)

    async def read(self, exchange: Exchange) -> bytes:
        declared = exchange.headers.get("content-length", "")
        if declared.isdecimal() and (len(declared) > 18 or int(declared) > self._limit):
            raise self._too_large()
        chunks, size = [], 0
        try:
            while True:
                message = await exchange.receive()
                if message["type"] != "http.request":
                    raise Disconnected
                chunk = message.get("body", b"")
                chunks.append(chunk)
                size += len(chunk)
                self._budget -= len(chunk)
                if size > self._limit:
                    raise self._too_large()
                if not message.get("more_body"):
                    return b"".join(chunks)
                if self._budget < 0:
                    raise TooMany("the server is receiving all that it can hold", retry_after=1)
        finally:
            self._budget += size

    def _too_large(self) -> TooLarge:
        return TooLarge(f"the request is larger than the limit of {self._limit:,} bytes")
