"""Tells whether a serialized message is large only because of a long text or a file.

It steps over each field's content, so it copies nothing and takes the same time at any size.
"""

from a2awire_protocol.fields import MessageType

FEW_FIELDS = 64
# Protobuf's wire types.
_VARINT, _DELIMITED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}


def has_few_fields(root: MessageType, data: bytes) -> bool:
    """Whether it has at most FEW_FIELDS, at all its levels together.

    False too for anything unknown or malformed, which is left to protobuf's own parser.
    """
    count, unread = 0, [(root, memoryview(data))]
    try:
        while unread:
            message_type, rest = unread.pop()
            while rest:
                if (count := count + 1) > FEW_FIELDS:
                    return False
                number, content, rest = _first_field(rest)
                if inner := message_type.fields_by_number[number].message_type:
                    unread.append((inner, content))
    except (KeyError, ValueError):
        return False
    return True


def _first_field(data: memoryview) -> tuple[int, memoryview, memoryview]:
    """Its number, its content, and what follows it."""
    tag, data = _varint(data)
    number, wire_type = divmod(tag, 8)
    if wire_type == _VARINT:
        size, data = 0, _varint(data)[1]
    elif wire_type == _DELIMITED:
        size, data = _varint(data)
    else:
        size = _FIXED_BYTES[wire_type]
    if size > len(data):
        raise ValueError("the field is cut short")
    return number, data[:size], data[size:]


def _varint(data: memoryview) -> tuple[int, memoryview]:
    """The number at the start, and what follows it."""
    number = 0
    for place, byte in enumerate(data[:10]):
        number |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return number, data[place + 1 :]
    raise ValueError("the number has no end")
