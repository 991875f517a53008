"""Hypothesis strategies for any message, made from its descriptor."""

from functools import cache

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message_factory import GetMessageClass
from google.protobuf.struct_pb2 import Struct, Value
from google.protobuf.timestamp_pb2 import Timestamp
from hypothesis import strategies as st

from a2awire_generated import a2a_pb2
from a2awire_protocol import fields

MESSAGE_TYPES = list(a2a_pb2.DESCRIPTOR.message_types_by_name.values())

texts = st.text(max_size=6)
json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**53), 2**53)
    | st.floats(allow_nan=False, allow_infinity=False).map(lambda n: n + 0.0)  # -0 is written 0
    | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=5,
)


def _struct(members):
    struct = Struct()
    struct.update(members)
    return struct


_WELL_KNOWN = {
    fields.STRUCT: st.dictionaries(texts, json_values, max_size=2).map(_struct),
    fields.VALUE: json_values.map(lambda v: Value.FromString(_wire_of_value(v))),
    # In whole milliseconds, which is what the codec writes.
    fields.TIMESTAMP: st.builds(
        Timestamp,
        seconds=st.integers(-62_135_596_800, 253_402_300_799),
        nanos=st.integers(0, 999).map(lambda millis: millis * 10**6),
    ),
}
_SCALARS = {
    FieldDescriptor.TYPE_STRING: texts,
    FieldDescriptor.TYPE_BOOL: st.booleans(),
    FieldDescriptor.TYPE_INT32: st.integers(-(2**31), 2**31 - 1),
    FieldDescriptor.TYPE_BYTES: st.binary(max_size=6),
}


def _wire_of_value(value):
    return _struct({"v": value}).fields["v"].SerializeToString()


def _field_values(field):
    item = fields.item_field(field)
    if item.message_type:
        one = messages(item.message_type)
    elif item.enum_type:
        one = st.sampled_from([*item.enum_type.values_by_number, 99])
    else:
        one = _SCALARS[item.type]
    if fields.is_map(field):
        return st.dictionaries(texts, one, max_size=2)
    return st.lists(one, max_size=2) if fields.is_repeated(field) else one


@cache
def messages(message_type):
    if message_type.full_name in _WELL_KNOWN:
        return _WELL_KNOWN[message_type.full_name]
    optional = {field.name: _field_values(field) for field in message_type.fields}
    kind = GetMessageClass(message_type)
    return st.fixed_dictionaries({}, optional=optional).map(lambda given: kind(**given))


@st.composite
def spliced(draw, data):
    """Bytes with a few short runs replaced."""
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(data)))
        data = data[:at] + draw(st.binary(max_size=3)) + data[at + draw(st.integers(0, 3)) :]
    return data
