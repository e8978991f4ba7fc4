"""Converts the attributes of a ProgramDesc op to and from plain Python values."""

import enum
from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock.formats import program_file_pb2 as pb
from oarlock.program import BlockRef
from oarlock_client.errors import ModelLoadError


class AttrType(enum.IntEnum):
    INT = 0
    FLOAT = 1
    STRING = 2
    INTS = 3
    FLOATS = 4
    STRINGS = 5
    BOOLEAN = 6
    BOOLEANS = 7
    BLOCK = 8
    LONG = 9
    BLOCKS = 10
    LONGS = 11
    FLOAT64S = 12
    VAR = 13
    VARS = 14
    FLOAT64 = 15
    SCALAR = 16
    SCALARS = 17


def _decode_scalar(scalar: pb.Scalar) -> complex:
    match scalar.type:
        case 1:
            return scalar.flag
        case 2:
            return scalar.integer
        case 3:
            return scalar.real
        case 4:
            return complex(scalar.complex.real, scalar.complex.imag)
    raise ModelLoadError(f"unknown scalar type {scalar.type}")


DECODERS: dict[int, Callable[[pb.Attribute], Any]] = {
    AttrType.INT: lambda attr: attr.int32_value,
    AttrType.FLOAT: lambda attr: attr.float32_value,
    AttrType.STRING: lambda attr: attr.text.decode(errors="replace"),
    AttrType.INTS: lambda attr: attr.int32_values[:],
    AttrType.FLOATS: lambda attr: attr.float32_values[:],
    AttrType.STRINGS: lambda attr: [text.decode(errors="replace") for text in attr.texts],
    AttrType.BOOLEAN: lambda attr: attr.flag,
    AttrType.BOOLEANS: lambda attr: attr.flags[:],
    AttrType.BLOCK: lambda attr: BlockRef(attr.block),
    AttrType.LONG: lambda attr: attr.int64_value,
    AttrType.BLOCKS: lambda attr: [BlockRef(index) for index in attr.blocks],
    AttrType.LONGS: lambda attr: attr.int64_values[:],
    AttrType.FLOAT64S: lambda attr: attr.float64_values[:],
    AttrType.FLOAT64: lambda attr: attr.float64_value,
    AttrType.SCALAR: lambda attr: _decode_scalar(attr.scalar),
    AttrType.SCALARS: lambda attr: [_decode_scalar(scalar) for scalar in attr.scalars],
}


def encode_attribute(name: str, value: Any) -> pb.Attribute:
    """Encode `value` in the narrowest attribute type that represents it exactly."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        items = [item.item() if isinstance(item, np.generic) else item for item in value]
        return pb.Attribute(name=name, **_encode_list(items))
    return pb.Attribute(name=name, **_encode_single_value(value))


def _encode_single_value(value: Any) -> dict[str, Any]:
    match value:
        case bool():
            return {"type": AttrType.BOOLEAN, "flag": value}
        case int() if _is_within_int32([value]):
            return {"type": AttrType.INT, "int32_value": value}
        case int():
            return {"type": AttrType.LONG, "int64_value": value}
        case float() if _is_exact_in_float32([value]):
            return {"type": AttrType.FLOAT, "float32_value": value}
        case float():
            return {"type": AttrType.FLOAT64, "float64_value": value}
        case str():
            return {"type": AttrType.STRING, "text": value.encode()}
        case BlockRef():
            return {"type": AttrType.BLOCK, "block": value.index}
    return {"type": AttrType.SCALAR, "scalar": _encode_scalar(value)}


def _encode_list(items: list[Any]) -> dict[str, Any]:
    types = set(map(type, items))
    if types <= {int}:
        if _is_within_int32(items):
            return {"type": AttrType.INTS, "int32_values": items}
        return {"type": AttrType.LONGS, "int64_values": items}
    if types == {float}:
        if _is_exact_in_float32(items):
            return {"type": AttrType.FLOATS, "float32_values": items}
        return {"type": AttrType.FLOAT64S, "float64_values": items}
    if types == {bool}:
        return {"type": AttrType.BOOLEANS, "flags": items}
    if types == {str}:
        return {"type": AttrType.STRINGS, "texts": [item.encode() for item in items]}
    if types == {BlockRef}:
        return {"type": AttrType.BLOCKS, "blocks": [item.index for item in items]}
    return {"type": AttrType.SCALARS, "scalars": [_encode_scalar(item) for item in items]}


def _encode_scalar(value: Any) -> pb.Scalar:
    match value:
        case bool():
            return pb.Scalar(type=1, flag=value)
        case int():
            return pb.Scalar(type=2, integer=value)
        case float():
            return pb.Scalar(type=3, real=value)
        case complex():
            return pb.Scalar(type=4, complex=pb.Scalar.Complex(real=value.real, imag=value.imag))
    raise TypeError(f"a program file cannot store a value of type {type(value).__name__}")


def _is_within_int32(values: list[int]) -> bool:
    return all(-(2**31) <= value < 2**31 for value in values)


def _is_exact_in_float32(values: list[float]) -> bool:
    with np.errstate(over="ignore"):
        return np.array_equal(np.array(values, np.float32), values, equal_nan=True)
