"""Steps' results and signals' values as JSON, such that each comes back with its own type.

Whatever JSON cannot hold as it is becomes {"$": kind, "v": ...}. That is part of the store format.
Nothing is unpickled or imported: a class is looked up among those that are already loaded.
"""

import base64
import dataclasses
import datetime
import decimal
import enum
import functools
import marshal
import math
import pathlib
import sys
import typing
import uuid
import zoneinfo
from collections.abc import Callable, Iterator
from typing import Any

import orjson
from google.protobuf.message import Message as ProtoMessage

from a2awire_server.engine import records

_MARK = b'"$"'
_JSON_INTEGERS = range(-(2**63), 2**63)
_COLLECTIONS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}
# For each type: its kind, how it is written, and how it is read.
_SIMPLE: dict[type, tuple[str, Callable[[Any], Any], Callable[[Any], Any]]] = {
    int: ("int", hex, lambda text: int(text, 16)),
    float: ("float", repr, float),
    bytes: ("bytes", lambda value: base64.b64encode(value).decode(), base64.b64decode),
    decimal.Decimal: ("decimal", str, decimal.Decimal),
    uuid.UUID: ("uuid", str, uuid.UUID),
    type(pathlib.Path()): ("path", str, pathlib.Path),
    datetime.date: ("date", str, datetime.date.fromisoformat),
    datetime.time: ("time", str, datetime.time.fromisoformat),
    datetime.timedelta: (
        "timedelta",
        lambda span: [span.days, span.seconds, span.microseconds],
        lambda parts: datetime.timedelta(*parts),
    ),
    datetime.datetime: (
        "datetime",
        lambda moment: [moment.isoformat(), getattr(moment.tzinfo, "key", None)],
        lambda pair: _in_zone(datetime.datetime.fromisoformat(pair[0]), pair[1]),
    ),
}
_READERS = {kind: read for kind, _, read in _SIMPLE.values()}


def _in_zone(moment: datetime.datetime, zone: str | None) -> datetime.datetime:
    return moment.astimezone(zoneinfo.ZoneInfo(zone)) if zone else moment


def _copy_if_plain(values: list[Any]) -> list[Any] | None:
    """A quick way for what is JSON already, as most results are.

    Equality would not tell 1 from an enum of that value, but marshal's bytes do. They are only
    compared, and its version 2 writes nothing but types and values.
    """
    try:
        text = orjson.dumps(values)
        copied: list[Any] = orjson.loads(text)
        is_same = marshal.dumps(values, 2) == marshal.dumps(copied, 2)
    except (TypeError, ValueError):
        return None
    return copied if is_same and _MARK not in text else None


class Values:
    """`source` is the function that gave the values. Its annotation may name a local class."""

    def __init__(self, source: Any = None) -> None:
        self._source = source

    def write(self, value: Any) -> Any:
        """Raises TypeError for a value that would not come back as it is."""
        if (copied := _copy_if_plain([value])) is not None:
            return copied[0]
        try:
            stored = self._write(value)
            orjson.dumps([stored])  # it refuses text that is not Unicode, and very deep nesting
        except (ValueError, RecursionError) as error:
            raise TypeError(str(error)) from None
        return stored

    def _write(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind is bool or kind is str:
            return value
        if (kind is int and value in _JSON_INTEGERS) or (kind is float and math.isfinite(value)):
            return value
        if kind is list:
            return [self._write(item) for item in value]
        if kind is dict:
            if "$" not in value and all(type(key) is str for key in value):
                return {key: self._write(item) for key, item in value.items()}
            return {"$": "dict", "v": [self._write(list(pair)) for pair in value.items()]}
        if kind in _COLLECTIONS.values():
            return {"$": kind.__name__, "v": [self._write(item) for item in value]}
        if simple := _SIMPLE.get(kind):
            return {"$": simple[0], "v": simple[1](value)}
        content, name = self._write_object(value), f"{kind.__module__}:{kind.__qualname__}"
        if self._find(name) is not kind:
            raise TypeError(
                f"a rerun could not find the class {kind.__qualname__}; define it at the top of a "
                "module, or name it in the function's return annotation"
            )
        return {"$": name, "v": content}

    def _write_object(self, value: Any) -> Any:
        if isinstance(value, enum.Enum):
            return self._write(value.value)
        if isinstance(value, ProtoMessage):
            return records.pack(value)
        if hasattr(value, "model_dump_json"):
            text = value.model_dump_json(round_trip=True, by_alias=True)
            if type(value).model_validate_json(text) != value:
                raise TypeError(f"this {type(value).__name__} is not the same after a trip as JSON")
            return text
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return {f.name: self._write(getattr(value, f.name)) for f in dataclasses.fields(value)}
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return self._write(list(value))
        raise TypeError(
            f"it holds a {type(value).__name__}; give JSON values, bytes, dates, decimals, enums, "
            "dataclasses or Pydantic models"
        )

    def read(self, stored: Any) -> Any:
        """A copy, which its reader may change."""
        text = orjson.dumps(stored)
        return self._read(stored) if _MARK in text else orjson.loads(text)

    def _read(self, stored: Any) -> Any:
        if type(stored) is list:
            return [self._read(item) for item in stored]
        if type(stored) is not dict:
            return stored
        if "$" not in stored:
            return {key: self._read(item) for key, item in stored.items()}
        kind, content = stored["$"], stored["v"]
        if kind in _READERS:
            return _READERS[kind](content)
        if kind == "dict" or kind in _COLLECTIONS:
            return _COLLECTIONS.get(kind, dict)(self._read(content))
        return self._read_object(kind, content)

    def _read_object(self, name: str, content: Any) -> Any:
        kind: Any = self._find(name)
        if kind is None:
            raise TypeError(f"a stored result is of the class {name}, which no longer exists")
        if issubclass(kind, enum.Enum):
            return kind(self._read(content))
        if issubclass(kind, ProtoMessage):
            return records.unpack(content, kind)
        if hasattr(kind, "model_validate_json"):
            return kind.model_validate_json(content)
        if issubclass(kind, tuple):
            return kind(*self._read(content))
        # Not through its __init__, which has already done its work on these values.
        value = object.__new__(kind)
        for field in dataclasses.fields(kind):
            object.__setattr__(value, field.name, self._field_value(field, content))
        return value

    def _field_value(self, field: "dataclasses.Field[Any]", content: dict[str, Any]) -> Any:
        if field.name in content:
            return self._read(content[field.name])
        if field.default_factory is not dataclasses.MISSING:
            return field.default_factory()
        if field.default is dataclasses.MISSING:
            raise TypeError(f"a stored result lacks the field {field.name}; give that a default")
        return field.default

    def _find(self, name: str) -> type | None:
        module, _, path = name.partition(":")
        found = functools.reduce(
            lambda holder, step: getattr(holder, step, None),
            path.split("."),
            sys.modules.get(module),
        )
        if isinstance(found, type):
            return found
        # Also if it has moved to another module since it was stored.
        declared = _classes_in(_return_annotation(self._source))
        return next((kind for kind in declared if kind.__qualname__ == path), None)


def _return_annotation(function: Any) -> Any:
    if isinstance(function, type):
        return function
    try:
        return typing.get_type_hints(getattr(function, "func", function)).get("return")
    except (NameError, TypeError):
        return None


def _classes_in(annotation: Any) -> Iterator[type]:
    if isinstance(annotation, type):
        yield annotation
    for inner in typing.get_args(annotation):
        yield from _classes_in(inner)
