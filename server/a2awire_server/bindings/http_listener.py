"""The HTTP port: uvicorn's protocol, with the limits and the client certificate that it lacks."""

import asyncio
import socket
import ssl
import time
from collections.abc import Awaitable, Callable
from email.utils import formatdate
from http import HTTPStatus
from typing import Any

import httptools
import orjson
from uvicorn import Config
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

from a2awire_protocol import A2AError, InvalidArgument, RequestTimeout, TooLarge, errors, names
from a2awire_server.bindings.exchange import CERTIFICATE, Receive, Scope, Send
from a2awire_server.settings import MAX_HEADER_BYTES, Settings, SetupError

# Longer than the minute for which load balancers reuse a connection.
_IDLE_SECONDS = 75
_STOP_GRACE_SECONDS = 1


class _Connection(HttpToolsProtocol):
    _receiving_since: float | None = None
    _in_body = False
    _framing_bytes = 0  # of headers or trailers, which the parser would collect without end
    _certificate: bytes | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self.access_log = False
        self._receiving_since = time.monotonic()
        if tls := transport.get_extra_info("ssl_object"):
            self._certificate = tls.getpeercert(binary_form=True)

    def data_received(self, data: bytes) -> None:
        room = MAX_HEADER_BYTES - self._framing_bytes
        if len(data) > room > 0 and not self._in_body:
            self.data_received(data[:room])  # the headers must end within this much
            if not self.transport.is_closing():
                self.data_received(data[room:])
            return
        self._unset_keepalive_if_required()
        self._receiving_since = self._receiving_since or time.monotonic()
        self._framing_bytes += len(data)
        while data:
            try:
                self.parser.feed_data(data)
                break
            except httptools.HttpParserUpgrade as offer:
                data = self._decline_upgrade(data[offer.args[0] :])
            except httptools.HttpParserError:
                self._refuse(InvalidArgument("the request is not valid HTTP/1.1"))
                return
        if self._framing_bytes >= MAX_HEADER_BYTES:
            self._refuse(TooLarge(f"the headers pass the limit of {MAX_HEADER_BYTES:,} bytes"))

    def _decline_upgrade(self, rest: bytes) -> bytes:
        """The request again, without its offer of another protocol.

        Java's client offers HTTP/2 on every request, and httptools then drops the body.
        """
        verb, version = self.parser.get_method(), self.parser.get_http_version().encode()
        kept = [header for header in self.headers if header[0] != b"upgrade"]
        if kept == self.headers:  # a CONNECT, which has no other reading
            self._refuse(InvalidArgument("this server is not a proxy"))
            return b""
        lines = [b"%b %b HTTP/%b" % (verb, self.url, version)]
        lines += [b"%b: %b" % header for header in kept]
        self.parser = httptools.HttpRequestParser(self)
        return b"\r\n".join([*lines, b"", rest])

    def on_headers_complete(self) -> None:
        if self.parser.should_upgrade():
            return
        self._framing_bytes = 0
        self._receiving_since = self._receiving_since or time.monotonic()
        self.scope[CERTIFICATE] = self._certificate  # type: ignore[literal-required]
        super().on_headers_complete()
        self._in_body = True
        self.headers = []  # or trailers, which a proxy does not vet, would pass for headers

    def on_body(self, body: bytes) -> None:
        self._framing_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self._in_body:
            return  # the end of an offer to upgrade
        self._in_body, self._framing_bytes, self._receiving_since = False, 0, None
        super().on_message_complete()
        if self.cycle.response_complete:  # refused early, and its body has stopped the idle timer
            self.timeout_keep_alive_task = self.loop.call_later(
                self.timeout_keep_alive, self.timeout_keep_alive_handler
            )

    def refuse_if_slow(self, timeout: float, now: float) -> None:
        if self._receiving_since is None:
            return
        if not self._in_body and self.cycle and not self.cycle.response_complete:
            self._receiving_since = now  # what came ahead of its turn must not cut a stream short
        elif now - self._receiving_since > timeout:
            self._refuse(RequestTimeout.after(timeout))

    def _refuse(self, error: A2AError) -> None:
        cycle = self.cycle
        answered = (
            cycle and cycle.response_started and (self._in_body or not cycle.response_complete)
        )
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
        # Connections inherit this. Without it, on asyncio's own loop, each body would wait 40 ms
        # for its headers to be acknowledged.
        listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._server = await asyncio.get_running_loop().create_server(
            lambda: _Connection(self._config, self._state, {}),
            sock=listening,
            ssl=self._tls,
            ssl_handshake_timeout=self._timeout if self._tls else None,
            backlog=4096,
        )
        self._ticker = asyncio.create_task(self._tick())

    async def _tick(self) -> None:
        """One clock for all connections, since a timer for each request would cost more."""
        while True:
            self._state.default_headers = [(b"date", formatdate(usegmt=True).encode())]
            now = time.monotonic()
            for connection in self._connections():
                connection.refuse_if_slow(self._timeout, now)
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
