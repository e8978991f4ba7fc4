"""Serialises with one copy, and parses with none, messages whose bulk is one top-level `repeated bytes` field.

The protobuf library copies a tensor three times in each direction. The wire format allows a message to be written in
parts, so the library handles the small fields and this module handles the payloads.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, TypeAlias, TypeVar

from google.protobuf.message import DecodeError, Message
from numpy.typing import NDArray

from oarlock_client.errors import InvalidArgumentError, TooLargeError

Payload: TypeAlias = bytes | memoryview
MessageT = TypeVar("MessageT", bound=Message)

MAX_FIELDS = 65_536
_MAX_PARSED_BYTES = 64 * 1024 * 1024  # small fields take many times their wire size once parsed
_MIN_ZERO_COPY_BYTES = 128 * 1024  # below this, protobuf's copy is faster than scanning the message in Python
_MIN_ALIGNED_BYTES = 16 * 1024
_ALIGNMENT = 16  # of the content of a `bytes` object
_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5


def join(header: Message, field_number: int, arrays: Iterable[NDArray[Any]], padding_field: int | None = None) -> bytes:
    """`header`, serialised, with the memory of each C-contiguous array as an entry of `field_number`.

    With a `padding_field`, large payloads are aligned, so that the receiver does not have to copy them.
    """
    parts: list[Any] = [header.SerializeToString()]
    position = len(parts[0])
    for array in arrays:
        size = array.nbytes
        entry_prefix = prefix(field_number, size)
        if padding_field and size >= _MIN_ALIGNED_BYTES:
            padding_size = -(position + len(prefix(padding_field, 0)) + len(entry_prefix)) % _ALIGNMENT
            entry_prefix = prefix(padding_field, padding_size) + bytes(padding_size) + entry_prefix
        parts += (entry_prefix, array)
        position += len(entry_prefix) + size
    return b"".join(parts)


def split(message_type: type[MessageT], message: bytes, field_number: int) -> tuple[MessageT, Sequence[Payload]]:
    """The parsed message, and the entries of `field_number`. For a large message, those are views of its bytes."""
    if len(message) < _MIN_ZERO_COPY_BYTES:
        header = parse(message_type, message)
        return header, getattr(header, header.DESCRIPTOR.fields_by_number[field_number].name)[:]
    try:
        other_fields, payloads = _extract_payloads(message, field_number << 3 | _DELIMITED)
    except (IndexError, DecodeError):
        raise _make_malformed_error(message_type) from None
    if len(other_fields) > _MAX_PARSED_BYTES:
        raise TooLargeError(
            f"the message's fields other than raw tensor data exceed {_MAX_PARSED_BYTES} bytes; "
            "send tensors as raw bytes"
        )
    return parse(message_type, other_fields), payloads


def parse(message_type: type[MessageT], message: bytes) -> MessageT:
    try:
        return message_type.FromString(message)
    except DecodeError:
        raise _make_malformed_error(message_type) from None


@lru_cache(maxsize=1024)
def prefix(field_number: int, size: int) -> bytes:
    """The tag and length that precede `size` bytes in a length-delimited field."""
    return _encode_varint(field_number << 3 | _DELIMITED) + _encode_varint(size)


def _extract_payloads(message: bytes, payload_tag: int) -> tuple[bytes, list[Payload]]:
    view = memoryview(message)
    other_fields: list[Payload] = []
    payloads: list[Payload] = []
    position = other_fields_start = 0
    for _ in range(MAX_FIELDS):
        if position >= len(message):
            break
        start = position
        tag, position = _read_varint(message, position)
        if tag & 7 == _DELIMITED:
            size, position = _read_varint(message, position)
            position += size
            if tag == payload_tag:
                other_fields.append(view[other_fields_start:start])
                payloads.append(view[position - size : position])
                other_fields_start = position
        elif tag & 7 == _VARINT:
            _, position = _read_varint(message, position)
        elif tag & 7 in (_FIXED64, _FIXED32):
            position += 8 if tag & 7 == _FIXED64 else 4
        else:
            raise DecodeError
    if position > len(message):
        raise DecodeError
    if position < len(message):
        raise TooLargeError(f"the message has more than {MAX_FIELDS} fields")
    return b"".join([*other_fields, view[other_fields_start:]]), payloads


def _read_varint(message: bytes, position: int) -> tuple[int, int]:
    value = message[position]
    if value < 0x80:
        return value, position + 1
    value &= 0x7F
    for index in range(1, 10):
        byte = message[position + index]
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, position + index + 1
    raise DecodeError


def _encode_varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _encode_varint(value >> 7)


def _make_malformed_error(message_type: type[Message]) -> InvalidArgumentError:
    return InvalidArgumentError(f"the message is not a valid {message_type.__name__}")
