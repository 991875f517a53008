"""Typed input and forms: a Python type as a JSON Schema, and a message as a value of that type."""

import contextlib
import json
import math
import re
from functools import lru_cache
from typing import Any

from a2awire_protocol import Content, InvalidArgument, Message, data_of, names, text_of
from a2awire_protocol.form_fields import VALUE, Field, Schema, fields_of, has_properties
from a2awire_server.settings import SetupError

_MOST_PROBLEMS = 10
_NUMBERS = ("number", "integer")
_CODE_FENCE = re.compile(r"```\w*\s(.*)```", re.DOTALL)
_NAMED_VALUE = re.compile(r"\s*([^:=\n]+?)\s*[:=]\s*(.*?)\s*")
_TYPE_WORDS = {
    "boolean": "yes or no",
    "integer": "a whole number",
    "number": "a number",
    "string": "text",
}


class Shape:
    """A type that Pydantic can check. Pydantic is imported when the first one is made."""

    def __init__(self, annotation: Any, mode: Any = "validation") -> None:
        try:
            import pydantic
        except ModuleNotFoundError as error:
            raise SetupError.missing_extra("Checking a type", "pydantic") from error
        self._mismatch = pydantic.ValidationError
        self._adapter = pydantic.TypeAdapter(annotation)
        self.schema: Schema = self._adapter.json_schema(mode=mode)
        # The wire keeps no order of keys, so the order of the fields is sent as a list.
        for schema in (self.schema, *self.schema.get("$defs", {}).values()):
            if "properties" in schema:
                schema["propertyOrder"] = list(schema["properties"])
        self._fields = fields_of(self.schema)
        self._is_record = has_properties(self.schema)
        self._numeric = [field.name for field in self._fields if field.type in _NUMBERS]
        self.required = sorted((field.name, field.type) for field in self._fields if field.required)

    def read(self, message: Message) -> Any:
        """The message's data, or its text read as JSON. InvalidArgument names what does not fit."""
        if data := data_of(message.parts):
            if len(data) > 1:
                raise InvalidArgument.at("message.parts", "must have one data part, not several")
            return self._check(data[0])
        text = _bare_text(message)
        if not self._is_record and self._fields[0].type == "string":
            return self._check(_value_of(self._fields[0], text))
        try:
            return self._check(json.loads(text))
        except (ValueError, RecursionError):
            wanted = ", ".join(map(_describe, self._fields))
            problem = f"must be a data part or JSON text, with {wanted}"
            raise InvalidArgument.at("message.parts", problem) from None

    def read_answer(self, message: Message) -> Any:
        """As `read`, but text may also be what a person would type into the form."""
        text = _bare_text(message)
        is_json = text.startswith("{") and (self._is_record or self._fields[0].type != "string")
        if data_of(message.parts) or not text or is_json:
            return self.read(message)
        if not self._is_record:
            return self._check(_value_of(self._fields[0], text))
        return self._check(self._filled_in(text))

    def as_question(self) -> tuple[Content, Content]:
        """What to type, for a caller that shows only text; and the form, for one that draws it."""
        if not self._is_record:
            hint = f"Answer with {_expected(self._fields[0])}."
        elif only := self._only_field():
            hint = f"Answer with {_describe(only)}."
        else:
            listed = ", ".join(map(_describe, self._fields))
            hint = f"Answer with a line of 'name: value' for each of: {listed}."
        return hint, {names.FORM_KEY: self.schema}

    def _only_field(self) -> Field | None:
        needed = [field for field in self._fields if field.required] or self._fields
        return needed[0] if len(needed) == 1 else None

    def _filled_in(self, text: str) -> dict[str, Any]:
        by_name = {field.name.casefold(): field for field in self._fields}
        lines = [_NAMED_VALUE.fullmatch(line) for line in text.splitlines() if line.strip()]
        named = [(by_name.get(line[1].casefold()), line[2]) for line in lines if line]
        filled = {field.name: _value_of(field, value) for field, value in named if field}
        if len(filled) == len(lines):
            return filled
        if only := self._only_field():
            return {only.name: _value_of(only, text)}
        raise InvalidArgument("each line must name one of the fields, once")

    def _check(self, value: Any) -> Any:
        wrapped = isinstance(value, dict) and [*value] == [VALUE]
        if wrapped and not self._is_record and self._fields[0].type != "object":
            value = value[VALUE]
        try:
            # As JSON, so that a strict model takes a date as text, the only way that it can come.
            return self._adapter.validate_json(self._finite_json(value))
        except self._mismatch as error:
            problems = error.errors()[:_MOST_PROBLEMS]
            violations = [(".".join(map(str, p["loc"]))[:80], p["msg"][:200]) for p in problems]
            raise InvalidArgument.of(violations) from None

    def _finite_json(self, value: Any) -> str:
        """Pydantic takes NaN for a float, also as text, and NaN passes a test like `n > 100`."""
        given = value if self._is_record else {VALUE: value}
        for name in self._numeric if isinstance(given, dict) else ():
            if _is_not_finite(given.get(name)):
                raise InvalidArgument.at(name, "must be a finite number")
        try:
            return json.dumps(value, allow_nan=False)
        except ValueError:
            raise InvalidArgument("every number must be finite") from None


def shape_of(annotation: Any) -> Shape:
    """The shape of a form. It is cached, since a rerun asks for the same ones again."""
    if isinstance(annotation, list | tuple | set | dict | str):
        raise TypeError("a form is a type, such as bool, Literal['a', 'b'] or a Pydantic model")
    try:
        return _cached_shape(annotation)
    except TypeError:  # some annotations have no hash
        return Shape(annotation)


_cached_shape = lru_cache(maxsize=256)(Shape)


def _bare_text(message: Message) -> str:
    """Its text without a byte order mark, outer space or a code fence around it."""
    text = text_of(message.parts, "\n").removeprefix("\ufeff").strip()
    fenced = _CODE_FENCE.fullmatch(text)
    return fenced[1].strip() if fenced else text


def _value_of(field: Field, text: str) -> Any:
    """The value that a person meant by this text. Pydantic judges whatever is left as text."""
    word = text.rstrip(".!").casefold()
    meant = [choice for choice in field.choices if str(choice).casefold() == word]
    if len(meant) == 1:
        return meant[0]
    if field.type == "string":
        return text
    if field.type == "boolean" or field.type in _NUMBERS:
        return word
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text)
    return text


def _is_not_finite(given: Any) -> bool:
    try:
        return isinstance(given, str | float) and not math.isfinite(float(given))
    except ValueError:
        return False


def _expected(field: Field) -> str:
    if field.choices:
        return "one of " + ", ".join(map(str, field.choices))
    if field.schema.get("format") == "date":
        return "a date as YYYY-MM-DD"
    return _TYPE_WORDS.get(field.type, "JSON")


def _describe(field: Field) -> str:
    return f"{field.name} ({_expected(field)}{'' if field.required else ', optional'})"
