"""Server-sent events, read from bytes as they arrive. No I/O."""

import codecs

from a2awire_protocol import TooLarge


class EventReader:
    """Gives the data of each event. Event names are dropped: an A2A payload says what it is."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._line = bytearray()  # one that has not ended yet
        self._data: list[bytes] = []
        self._size = 0
        self._after_cr = False
        self._is_first_line = True

    def feed(self, chunk: bytes) -> list[bytes]:
        events = []
        if chunk:
            # The two halves of a CRLF may come in different packets.
            skip, self._after_cr = self._after_cr and chunk[:1] == b"\n", chunk[-1:] == b"\r"
            chunk = chunk[1:] if skip else chunk
        for piece in chunk.splitlines(keepends=True):
            line = piece.rstrip(b"\r\n")
            if self._size + len(self._line) + len(line) > self._limit:
                raise TooLarge(f"an event of the stream is over {self._limit} bytes")
            if len(line) == len(piece):
                self._line += piece
                break
            if self._line:
                line, self._line = bytes(self._line) + line, bytearray()
            if self._is_first_line:
                line, self._is_first_line = line.removeprefix(codecs.BOM_UTF8), False
            if line.startswith(b"data:"):
                self._data.append(line[6:] if line[5:6] == b" " else line[5:])
                self._size += len(line)
            elif not line:
                data, self._data, self._size = b"\n".join(self._data), [], 0
                if data.strip():
                    events.append(data)
        return events
