"""The HTTP port: uvicorn's protocol, with the limits and the client certificate that it lacks."""

import asyncio
import socket
import ssl
import time
from collections.abc import Awaitable, Callable
from email.utils import formatdate
from http import HTTPStatus
from typing import Any

import orjson
from uvicorn import Config
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

from a2awire_protocol import A2AError, RequestTimeout, TooLarge, errors, names
from a2awire_server.bindings.exchange import CERTIFICATE, Receive, Scope, Send
from a2awire_server.settings import Settings, SetupError

MAX_HEADER_BYTES = 64 << 10
# Longer than the minute for which load balancers reuse a connection.
_IDLE_SECONDS = 75
_STOP_GRACE_SECONDS = 1
_H2C_OFFER = b"\r\nUpgrade: h2c\r\n"


class _Connection(HttpToolsProtocol):
    receiving_since: float | None = None
    _header_bytes: int | None = 0  # None while a body is arriving
    _certificate: bytes | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self.access_log = False
        self.receiving_since = time.monotonic()
        if tls := transport.get_extra_info("ssl_object"):
            self._certificate = tls.getpeercert(binary_form=True)

    def data_received(self, data: bytes) -> None:
        if self._header_bytes is not None:
            if self._header_bytes > MAX_HEADER_BYTES:
                self.refuse(TooLarge(f"the headers pass the limit of {MAX_HEADER_BYTES:,} bytes"))
                return
            self._header_bytes += len(data)
            self.receiving_since = self.receiving_since or time.monotonic()
            # Java's client offers HTTP/2 on every request, and httptools would then drop the body.
            if 0 < data.find(_H2C_OFFER) < data.find(b"\r\n\r\n"):
                data = data.replace(_H2C_OFFER, b"\r\n", 1)
        super().data_received(data)

    def on_headers_complete(self) -> None:
        self._header_bytes = None
        self.receiving_since = self.receiving_since or time.monotonic()
        self.scope[CERTIFICATE] = self._certificate  # type: ignore[literal-required]
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._header_bytes, self.receiving_since = 0, None
        super().on_message_complete()

    def refuse(self, error: A2AError) -> None:
        answered = self._header_bytes is None and self.cycle.response_started
        if not answered and not self.transport.is_closing():
            status, body = HTTPStatus(error.http_status), orjson.dumps(errors.to_http(error))
            head = f"HTTP/1.1 {status.value} {status.phrase}\r\ncontent-type: {names.A2A_JSON}\r\n"
            head += f"content-length: {len(body)}\r\nconnection: close\r\n\r\n"
            self.transport.write(head.encode() + body)
        self.transport.close()


class HttpListener:
    def __init__(
        self,
        settings: Settings,
        app: Callable[[Scope, Receive, Send], Awaitable[None]],
        tls: ssl.SSLContext | None,
    ) -> None:
        self._timeout = settings.request_timeout
        self._tls = tls
        self._state = ServerState()
        self._config = Config(
            app,
            interface="asgi3",
            ws="none",
            lifespan="off",
            log_config=None,
            proxy_headers=False,
            timeout_keep_alive=_IDLE_SECONDS,
        )

    async def start(self, listening: socket.socket) -> None:
        self._server = await asyncio.get_running_loop().create_server(
            lambda: _Connection(self._config, self._state, {}),
            sock=listening,
            ssl=self._tls,
            backlog=4096,
        )
        self._ticker = asyncio.create_task(self._tick())

    async def _tick(self) -> None:
        """One clock for all connections, since a timer for each request would cost more."""
        while True:
            self._state.default_headers = [(b"date", formatdate(usegmt=True).encode())]
            overdue = time.monotonic() - self._timeout
            for connection in self._connections():
                if connection.receiving_since and connection.receiving_since < overdue:
                    connection.refuse(RequestTimeout.after(self._timeout))
            await asyncio.sleep(min(1, self._timeout))

    def _connections(self) -> list[_Connection]:
        return [c for c in self._state.connections if isinstance(c, _Connection)]

    async def stop(self) -> None:
        self._ticker.cancel()
        self._server.close()
        for connection in self._connections():
            connection.shutdown()
        if self._state.tasks:
            await asyncio.wait(self._state.tasks, timeout=_STOP_GRACE_SECONDS)
        # A response that is written may still be in its connection's buffer.
        for _ in range(100 * _STOP_GRACE_SECONDS):
            if not any(c.transport.get_write_buffer_size() for c in self._connections()):
                break
            await asyncio.sleep(0.01)
        for connection in self._connections():
            connection.transport.abort()
        for task in self._state.tasks:
            task.cancel()


def tls_context(settings: Settings) -> ssl.SSLContext | None:
    if not (settings.tls_cert or settings.tls_key or settings.client_ca):
        return None
    if not (settings.tls_cert and settings.tls_key):
        raise SetupError("TLS needs both --tls-cert and --tls-key")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
    except OSError as error:
        problem = "--tls-cert and --tls-key must be a PEM certificate and its unencrypted key"
        raise SetupError(f"{problem}: {error}") from None
    if settings.client_ca:
        try:
            context.load_verify_locations(settings.client_ca)
        except OSError as error:
            raise SetupError(f"--client-ca must be a PEM certificate: {error}") from None
        # The gate requires it of calls; the card and the health checks need none.
        context.verify_mode = ssl.CERT_OPTIONAL
    return context
