"""ProtoJSON, by readers and writers that are built once from the descriptors."""

import base64
import json
import re
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import cache, lru_cache
from typing import Any, TypeVar

import orjson
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message as ProtoMessage
from google.protobuf.timestamp_pb2 import Timestamp

from a2awire_protocol import fields, values
from a2awire_protocol.errors import ParseError
from a2awire_protocol.fields import Field, MessageType
from a2awire_protocol.values import Fault

M = TypeVar("M", bound=ProtoMessage)
Convert = Callable[[Any], Any]
Fill = Callable[[Any, Any], None]  # (message, JSON value)

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# A space stands for the "+" that an unescaped query string loses.
_RFC_3339 = re.compile(
    r"(\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d)(?:\.(\d{1,9}))?(Z|[-+ ]\d\d:\d\d)?", re.ASCII | re.I
)
_INTEGER = re.compile(r"-?\d{1,10}", re.ASCII)
_URL_SAFE_TO_STANDARD = str.maketrans("-_", "+/", "=\r\n")


def parse_json(body: bytes | str, max_values: int | None = None) -> Any:
    try:
        if max_values and len(body) > values.MIN_BYTES * max_values:
            body = body if isinstance(body, str) else body.decode(json.detect_encoding(body))
            if _has_more_values(body, max_values):
                raise values.too_many(max_values)
        # Not orjson: it turns integers past 64 bits into floats, and those must be refused.
        return json.loads(body)
    except RecursionError:
        raise ParseError(f"the JSON {values.TOO_DEEP}") from None
    except ValueError as error:
        raise ParseError(f"not valid JSON: {error}") from None


def _has_more_values(text: str, limit: int) -> bool:
    """Counts by the punctuation outside strings, which is far cheaper than making the values."""

    def count(text: str) -> int:
        return text.count(",") + text.count("[") + text.count("{")

    if count(text) <= limit:
        return False
    unescaped = text.replace("\\\\", "").replace('\\"', "")
    if unescaped.count('"') > 4 * limit:  # a member has at most two strings
        return True
    outside = "s".join(unescaped.split('"')[::2])
    return count(outside) - outside.count("[]") - outside.count("{}") > limit


def to_json(message: ProtoMessage) -> bytes:
    return orjson.dumps(_writer(message.DESCRIPTOR)(message))


def to_dict(message: ProtoMessage) -> dict[str, Any]:
    written: dict[str, Any] = _writer(message.DESCRIPTOR)(message)
    return written


def from_dict(kind: type[M], value: Any, *, lenient: bool = False) -> M:
    """Reads parsed JSON. Raises InvalidArgument with the path of the field at fault.

    `lenient` is for what a peer sends back: an unknown enum name reads as unspecified, and a
    time with no zone as UTC.
    """
    message = kind()
    try:
        _reader(kind.DESCRIPTOR, lenient)(message, value)
    except Fault as fault:
        raise fault.error() from None
    return message


def enum_problem(field: Field) -> str:
    return "must be one of " + ", ".join(v.name for v in field.enum_type.values if v.number)


@cache
def _writer(message_type: MessageType) -> Convert:
    known: dict[str, Convert] = {
        fields.STRUCT: values.from_struct,
        fields.VALUE: values.from_value,
        fields.TIMESTAMP: _write_timestamp,
    }
    if message_type.full_name in known:
        return known[message_type.full_name]
    plan = {field: (field.json_name, _field_writer(field)) for field in message_type.fields}

    def write(message: Any) -> dict[str, Any]:
        written: dict[str, Any] = {}
        for field, value in message.ListFields():
            name, convert = plan[field]
            written[name] = convert(value) if convert else value
        return written

    if message_type.name != "ListTasksResponse":
        return write
    # The specification wants every member of a page present, also when it is empty.
    return lambda page: (
        {"tasks": [], "nextPageToken": "", "pageSize": 0, "totalSize": 0} | write(page)
    )


def _field_writer(field: Field) -> Convert | None:
    item = fields.item_field(field)
    convert: Convert | None = None
    if item.message_type:
        convert = _writer(item.message_type)
    elif item.enum_type:
        names = {value.number: value.name for value in item.enum_type.values}
        convert = lambda number: names.get(number, number)  # noqa: E731
    elif item.type == FieldDescriptor.TYPE_BYTES:
        convert = lambda raw: base64.b64encode(raw).decode()  # noqa: E731
    if fields.is_map(field):
        each = convert or str
        return lambda entries: {key: each(entries[key]) for key in sorted(entries)}
    if fields.is_repeated(field):  # a slice, since iterating a container ends in an exception
        return (lambda items: [*map(convert, items[:])]) if convert else lambda items: items[:]
    return convert


@lru_cache(maxsize=64)
def _write_seconds(seconds: int) -> str:
    return "{:04}-{:02}-{:02}T{:02}:{:02}:{:02}".format(*time.gmtime(seconds))


def _write_timestamp(stamp: Timestamp) -> str:
    return f"{_write_seconds(stamp.seconds)}.{stamp.nanos // 1_000_000:03}Z"


@cache
def _reader(message_type: MessageType, lenient: bool) -> Fill:
    known: dict[str, Fill] = {
        fields.STRUCT: values.set_struct,
        fields.VALUE: values.set_value,
        fields.TIMESTAMP: lambda stamp, text: _read_timestamp(stamp, text, lenient),
    }
    if message_type.full_name in known:
        return known[message_type.full_name]
    plan = {
        spelling: (field.json_name, _oneof_of(field), _field_reader(field, lenient))
        for spelling, field in fields.fields_by_spelling(message_type).items()
    }
    # For a Value, null is content: unless a sibling has content, which makes it a mere blank.
    nullable = [
        (field.name, field.containing_oneof.name)
        for field in message_type.fields
        if field.message_type and field.message_type.full_name == fields.VALUE
    ]

    def read(message: Any, source: Any) -> None:
        if not isinstance(source, dict):
            raise Fault("must be a JSON object")
        message.SetInParent()
        for key, value in source.items():
            if value is None or key not in plan:
                continue
            name, oneof, fill = plan[key]
            try:
                if oneof and len(source) > 1 and (other := message.WhichOneof(oneof)):
                    raise Fault(f"cannot be given together with {other}")
                if key != name and source.get(name) is not None:
                    raise Fault(f"is given twice, also as {key}")
                fill(message, value)
            except Fault as fault:
                raise fault.under(name) from None
        for name, oneof in nullable:
            if name in source and not message.WhichOneof(oneof):
                values.set_value(getattr(message, name), None)

    return read


def _oneof_of(field: Field) -> str | None:
    oneof = field.containing_oneof
    return oneof.name if oneof and len(oneof.fields) > 1 else None


def _field_reader(field: Field, lenient: bool) -> Fill:
    name, item = field.name, fields.item_field(field)
    if item.message_type:
        fill = _reader(item.message_type, lenient)
        if fields.is_map(field):
            return _read_each(name, dict, lambda into, key, v: fill(into[_read_string(key)], v))
        if fields.is_repeated(field):
            return _read_each(name, list, lambda into, _, value: fill(into.add(), value))
        return lambda message, value: fill(getattr(message, name), value)
    convert = _enum_reader(item, lenient) if item.enum_type else _SCALAR_READERS[item.type]
    if fields.is_map(field):
        return _read_each(name, dict, lambda into, k, v: into.update({_read_string(k): convert(v)}))
    if fields.is_repeated(field):
        return _read_each(name, list, lambda into, _, value: into.append(convert(value)))
    return lambda message, value: setattr(message, name, convert(value))


def _read_each(name: str, shape: type[Any], add: Callable[[Any, Any, Any], None]) -> Fill:
    def read(message: Any, source: Any) -> None:
        if not isinstance(source, shape):
            raise Fault("must be an array" if shape is list else "must be a JSON object")
        container = getattr(message, name)
        for key, value in enumerate(source) if shape is list else source.items():
            try:
                add(container, key, value)
            except Fault as fault:
                raise fault.under_key(key) from None

    return read


def _enum_reader(field: Field, lenient: bool) -> Convert:
    numbers = {value.name: value.number for value in field.enum_type.values}

    def read(value: Any) -> int:
        if isinstance(value, str) and value in numbers:
            return int(numbers[value])
        try:
            return _read_int32(value)
        except Fault:
            if lenient:
                return 0
            raise Fault(enum_problem(field)) from None

    return read


def _read_string(value: Any) -> str:
    if not isinstance(value, str):
        raise Fault("must be a string")
    if not value.isascii():
        try:
            value.encode()
        except UnicodeError:
            raise Fault(values.NOT_UNICODE) from None
    return value


def _read_bool(value: Any) -> bool:
    if not isinstance(value, bool):
        raise Fault("must be true or false")
    return value


def _read_int32(value: Any) -> int:
    if (isinstance(value, str) and _INTEGER.fullmatch(value)) or (
        isinstance(value, float) and value.is_integer()
    ):
        value = int(value)
    if type(value) is not int or not -(2**31) <= value < 2**31:
        raise Fault("must be a 32-bit integer")
    return value


def _read_bytes(value: Any) -> bytes:
    text = _read_string(value).translate(_URL_SAFE_TO_STANDARD)
    try:
        return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        raise Fault("must be base64") from None


def _read_timestamp(stamp: Timestamp, value: Any, lenient: bool) -> None:
    problem = "must be a date and time with its zone, such as 2026-01-31T09:30:00Z"
    match = _RFC_3339.fullmatch(value) if isinstance(value, str) else None
    if not match or not (match[3] or lenient):
        raise Fault(problem)
    try:
        moment = datetime.fromisoformat(match[1] + (match[3] or "Z").upper().replace(" ", "+"))
    except ValueError:
        raise Fault(problem) from None
    stamp.seconds = (moment - _EPOCH) // timedelta(seconds=1)
    stamp.nanos = int((match[2] or "").ljust(9, "0"))


_SCALAR_READERS: dict[int, Convert] = {
    FieldDescriptor.TYPE_STRING: _read_string,
    FieldDescriptor.TYPE_BOOL: _read_bool,
    FieldDescriptor.TYPE_INT32: _read_int32,
    FieldDescriptor.TYPE_BYTES: _read_bytes,
}
