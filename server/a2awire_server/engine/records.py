"""Private records: what the engine writes in a task's log for itself, and never shows.

Each is a JSON object whose member "is" names its kind. `Ledger` says what each kind means. The
members are part of the store format.
"""

import base64
import hashlib
import uuid
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, TypeVar

import orjson
from google.protobuf.message import Message as ProtoMessage
from google.protobuf.wrappers_pb2 import BytesValue

from a2awire_protocol import StreamResponse
from a2awire_server.stores.model import PRIVATE_TAG

Record = dict[str, Any]
M = TypeVar("M", bound=ProtoMessage)

# A BytesValue is a tag, a length and the bytes. A private record is that with another tag.
_PRIVATE_FIELD, _BYTES_VALUE_TAG = PRIVATE_TAG >> 3, b"\x0a"


def encode(record: Record) -> bytes:
    content = orjson.dumps(record)
    return field_head(_PRIVATE_FIELD, len(content)) + content


@lru_cache(maxsize=1024)
def field_head(number: int, length: int) -> bytes:
    """What protobuf writes before a field's content of this length. `number` is at most 15."""
    # Not by protobuf, which is slower: callers' messages vary in length, and so miss the cache.
    head = [number << 3 | 2]
    while length >= 0x80:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*head, length])


def decode(stored: bytes) -> Record | StreamResponse:
    """Reads any record of a log, public or private. It raises if the record is damaged."""
    if stored[0] == PRIVATE_TAG:
        record: Record = orjson.loads(BytesValue.FromString(_BYTES_VALUE_TAG + stored[1:]).value)
        return record
    event = StreamResponse.FromString(stored)
    if event.WhichOneof("payload") is None:
        raise ValueError("an event of no known kind")
    return event


def pack(message: ProtoMessage) -> str:
    """A protobuf message as a member of a record."""
    return base64.b64encode(message.SerializeToString()).decode()


def unpack(packed: str, kind: type[M]) -> M:
    return kind.FromString(base64.b64decode(packed))


def to_ranges(numbers: Iterable[int]) -> list[list[int]]:
    """Record numbers as [first, last] pairs, since a streamed answer has thousands in a row."""
    ranges: list[list[int]] = []
    for number in numbers:
        if ranges and ranges[-1][1] + 1 == number:
            ranges[-1][1] = number
        else:
            ranges.append([number, number])
    return ranges


def from_ranges(ranges: Iterable[list[int]]) -> list[int]:
    return [number for first, last in ranges for number in range(first, last + 1)]


def key_of(task_id: str, turn: int, name: str) -> str:
    """`turn.key`. It has the form of a UUID, which the strictest services ask of such a key."""
    digest = hashlib.sha256(f"{task_id}:{turn}:{name}".encode()).digest()
    return str(uuid.UUID(bytes=digest[:16], version=4))
