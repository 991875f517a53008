"""One request on our own HTTP port, and how its response is framed."""

import asyncio
from collections.abc import Callable
from http import HTTPStatus
from typing import TYPE_CHECKING

import httptools

from a2awire_server.bindings.http.exchange import Disconnected, Exchange

if TYPE_CHECKING:
    from a2awire_server.bindings.http.connection import Connection

_SLICE_BYTES, _BYTES_IN_A_TURN = 32 << 10, 1 << 20
_STATUS_LINES = {s.value: f"HTTP/1.1 {s.value} {s.phrase}\r\n".encode() for s in HTTPStatus}


class Request(Exchange):
    """Its connection fills it as bytes arrive, while its handler reads it and answers."""

    def __init__(
        self, connection: "Connection", verb: str, url: bytes, headers: dict[str, str]
    ) -> None:
        target = httptools.parse_url(url)
        self.connection = connection
        self.verb = verb
        self.path = (target.path or b"/").decode("ascii")
        self.query = (target.query or b"").decode(errors="replace")
        self.headers = headers
        self.peer, self.scheme, self.address, self.certificate = connection.ends
        self.reply_headers = []
        self.unread = bytearray()
        self.whole = False  # all its body has come
        self.expects_continue = "expect" in headers and headers["expect"].lower() == "100-continue"
        self.chunks_known = True  # to its sender, which they are not in HTTP/1.0
        self.keep_alive = True
        self.answered = False  # its response has begun
        self.gone = False
        self._is_mid_piece = False
        self.on_hang_up: Callable[[], None] | None = None

    async def receive(self) -> tuple[bytes, bool]:
        while not (self.whole or self.unread or self.gone):
            if self.expects_continue:
                self.expects_continue = False
                self._send(_STATUS_LINES[100] + b"\r\n")
            await self.connection.changed()
        if self.gone and not self.whole:
            raise Disconnected
        piece = bytes(self.unread)
        self.unread.clear()
        if not self.whole:
            self.connection.pace()
        return piece, not self.whole

    async def respond(self, status: int, content_type: bytes, body: bytes) -> None:
        # The length in a 304 would be that of the cached page.
        length = b"content-length: %d\r\n" % len(body) if status != 304 else b""
        head = self._head(status, content_type, length)
        if self.verb == "HEAD":
            body = b""
        if len(body) > _SLICE_BYTES:
            await self._send_in_slices(head, body, b"")
        else:
            self._send(head + body)
        if self.connection.caller_behind:
            await self._until_read()

    async def start_stream(self, content_type: bytes, on_hang_up: Callable[[], None]) -> None:
        self.on_hang_up = on_hang_up
        if self.gone:
            on_hang_up()
        framing = b"transfer-encoding: chunked\r\n" if self.chunks_known else b""
        self._send(self._head(200, content_type, framing))

    async def write(self, piece: bytes, last: bool = False) -> None:
        before = after = b""
        if self.chunks_known:
            before, after = (b"%x\r\n" % len(piece), b"\r\n") if piece else (b"", b"")
            after += b"0\r\n\r\n" if last else b""
        if len(piece) > _SLICE_BYTES:
            await self._send_in_slices(before, piece, after)
        else:
            self._send(before + piece + after)
        if self.connection.caller_behind:
            await self._until_read()

    def write_now(self, piece: bytes) -> bool:
        if self.connection.caller_behind or not self.chunks_known:
            return False
        self._send(b"%x\r\n%b\r\n" % (len(piece), piece))
        return True

    async def _until_read(self) -> None:
        """What was written is counted to the call, so the call lasts until it has gone out."""
        while self.connection.caller_behind and not self.gone:
            await self.connection.changed()

    def write_filler(self) -> None:
        """Writes something that means nothing to its caller: a blank line, or an interim status."""
        if self._is_mid_piece:
            return  # it would land inside that piece, whose next slice shows a hang-up anyway
        if self.on_hang_up:  # it is a stream of events
            self._send(b"1\r\n\n\r\n" if self.chunks_known else b"\n")
        elif self.chunks_known and not self.answered:
            self._send(_STATUS_LINES[100] + b"\r\n")

    def hang_up(self) -> None:
        self.gone = True
        if self.on_hang_up:
            self.on_hang_up()

    def _head(self, status: int, content_type: bytes, more: bytes) -> bytes:
        self.answered = True
        if self.unread:  # no one will read it, or the rest
            self.unread.clear()
            self.connection.pace()
        if self.expects_continue and not self.whole:
            self.keep_alive = False  # there is no telling whether its body will follow
        if self.connection.is_swollen:
            self.keep_alive = False
        for header in self.reply_headers:
            more += b"%b: %b\r\n" % header
        return response_head(status, self.connection.port.date, content_type, more, self.keep_alive)

    async def _send_in_slices(self, before: bytes, body: bytes, after: bytes) -> None:
        """TLS would keep a buffer as large as its largest write, for as long as the connection."""
        self._is_mid_piece = True
        self._send(before)
        for start in range(0, len(body), _SLICE_BYTES):
            await self._until_read()
            if self.gone or self.connection.transport.is_closing():
                return
            self._send(body[start : start + _SLICE_BYTES])
            if not start % _BYTES_IN_A_TURN:
                await asyncio.sleep(0)
        self._send(after)
        self._is_mid_piece = False

    def _send(self, data: bytes) -> None:
        if not (self.gone or self.connection.transport.is_closing()):
            self.connection.transport.write(data)


def response_head(
    status: int, date: bytes, content_type: bytes, more: bytes, keep_alive: bool
) -> bytes:
    end = b"\r\n" if keep_alive else b"connection: close\r\n\r\n"
    fields = _STATUS_LINES[status], date, content_type, more, end
    return b"%bdate: %b\r\ncontent-type: %b\r\n%b%b" % fields
