"""Parses PIR JSON into typed ops with positional operands and numbered values.

Versions 1 to 4 differ only in the bit widths of numeric attributes, which Python numbers do not have, and in new
attributes whose defaults preserve behaviour. One parser therefore reads them all.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from oarlock.formats.validation import MAX_NESTING
from oarlock.program import DTYPE_BY_CODE, Var, VarKind, dtype_of
from oarlock_client.errors import ModelLoadError

T = TypeVar("T")

VERSIONS = range(1, 5)
ABSENT_ID = 0

_METADATA_ATTRIBUTES = frozenset(
    {"struct_name", "place", "stop_gradient", "persistable", "op_role", "chunk_id", "op_callstack"}
)
_CODE_BY_NAME = {dtype.name: code for code, dtype in DTYPE_BY_CODE.items()} | {"Undefined(ALL_DTYPE)": -1}
_DTYPE_NAME_BY_TAG = {
    "0.t_bool": "bool",
    "0.t_i8": "int8",
    "0.t_ui8": "uint8",
    "0.t_i16": "int16",
    "0.t_i32": "int32",
    "0.t_i64": "int64",
    "0.t_bf16": "bfloat16",
    "0.t_f16": "float16",
    "0.t_f32": "float32",
    "0.t_f64": "float64",
    "0.t_c64": "complex64",
    "0.t_c128": "complex128",
}
_DTYPE_BY_TAG = {tag: dtype_of(_CODE_BY_NAME[name]) for tag, name in _DTYPE_NAME_BY_TAG.items()}
_VAR_KIND_BY_TAG = {
    "0.t_dtensor": VarKind.TENSOR,
    "1.t_selected_rows": VarKind.SELECTED_ROWS,
    "1.t_dense_tensor_array": VarKind.TENSOR_ARRAY,
}


@dataclass
class PirValue:
    """A result or a block argument. `type` is an unnamed Var, a list of them, or None if it is never produced."""

    id: int
    type: Var | list[Var] | None


@dataclass(eq=False)
class PirOp:
    name: str  # with its dialect's prefix: "1.conv2d"
    operands: list[int]
    results: list[PirValue]
    attrs: dict[str, Any]
    bodies: list["PirBlock"] = field(default_factory=list)


@dataclass(eq=False)
class PirBlock:
    arguments: list[PirValue]
    ops: list[PirOp]

    def walk(self) -> Iterator[PirOp]:
        for op in self.ops:
            yield op
            for body in op.bodies:
                yield from body.walk()


def parse_document(content: bytes) -> PirBlock:
    """Return the main block."""
    try:
        document = json.loads(content)
    except ValueError as error:
        raise ModelLoadError(f"the JSON is truncated or corrupt ({error})") from error
    header = document.get("base_code", {})
    if header.get("magic") != "pir":
        raise ModelLoadError("the JSON is not a PIR program: base_code.magic is not 'pir'")
    if header["version"] not in VERSIONS:
        raise ModelLoadError(f"PIR version {header['version']!r:.20} is not supported; expected 1 to {VERSIONS[-1]}")
    return _parse_block(document["program"]["regions"][0]["blocks"][0], depth=0)


def _parse_block(node: Any, depth: int) -> PirBlock:
    if depth > MAX_NESTING:
        raise ModelLoadError(f"control flow is nested more than {MAX_NESTING} blocks deep")
    arguments = [_parse_value(argument, "#") for argument in node.get("args", ())]
    return PirBlock(arguments, [_parse_op(op, depth) for op in _require_type(list, node["ops"])])


def _parse_op(node: Any, depth: int) -> PirOp:
    name = _parse_string(node["#"])
    if name == "p":
        attrs = {"parameter_name": _parse_string(node["A"][3]), "is_saved": node.get("OA", [])[:1] != [0]}
        return PirOp("0.parameter", [], [_parse_value(node["O"], "%")], attrs)
    op = PirOp(
        name,
        [_parse_integer(operand["%"]) for operand in node["I"]],
        [_parse_value(result, "%") for result in node["O"]],
        {
            _parse_string(attr["N"]): _parse_attribute(attr["AT"])
            for attr in node["A"]
            if attr["N"] not in _METADATA_ATTRIBUTES
        },
        [_parse_block(block, depth + 1) for region in node.get("regions", ()) for block in region["blocks"]],
    )
    if name == "1.data" and _is_persistable(node):  # a buffer, which is saved among the parameters
        return PirOp("0.parameter", [], op.results, {"parameter_name": op.attrs["name"]})
    return op


def _is_persistable(node: Any) -> bool:
    return any(attr["N"] == "persistable" and _parse_attribute(attr["AT"]) == [True] for attr in node.get("OA", ()))


def _parse_value(node: Any, key: str) -> PirValue:
    type_node = node["TT"]
    if type_node["#"] == "NULL":
        return PirValue(_parse_integer(node[key]), None)
    is_list = type_node["#"] == "0.t_vec"
    return PirValue(
        _parse_integer(node[key]), [_parse_type(item) for item in type_node["D"]] if is_list else _parse_type(type_node)
    )


def _parse_type(node: Any) -> Var:
    kind = _VAR_KIND_BY_TAG.get(node["#"], VarKind.OTHER)
    if kind is VarKind.OTHER:
        return Var("", kind=kind)
    dtype_node, dims, *rest = node["D"]
    lod_level = len(rest[1]) if len(rest) > 1 else 0
    return Var("", _DTYPE_BY_TAG.get(dtype_node["#"]), tuple(map(_parse_integer, dims)), lod_level, kind=kind)


def _parse_attribute(node: Any) -> Any:
    tag = node["#"]
    if tag in ("0.a_f32", "0.a_f64") and "VD" in node:
        return {"INF": float("inf"), "-INF": float("-inf"), "NaN": float("nan")}[node["VD"]]
    if tag not in _ATTRIBUTE_PARSERS:
        raise ModelLoadError(f"an attribute has the unknown type {tag!r:.60}")
    return _ATTRIBUTE_PARSERS[tag](node["D"])


def _require_type(expected_type: type[T], value: Any) -> T:
    if type(value) is not expected_type:
        raise TypeError(f"expected {expected_type.__name__}, got {value!r:.60}")
    return value


def _parse_integer(value: Any) -> int:
    if not -(2**63) <= _require_type(int, value) < 2**63:
        raise ValueError(f"the integer {value!r:.60} is outside the int64 range")
    return value


def _parse_float(value: Any) -> float:
    return float(value) if type(value) is int else _require_type(float, value)


def _parse_string(value: Any) -> str:
    _require_type(str, value).encode()  # JSON can encode a lone surrogate, which could not be printed later
    return value


def _parse_dtype(name: Any) -> int:
    if name not in _CODE_BY_NAME:
        raise ModelLoadError(f"the dtype {name!r:.60} is not supported")
    return _CODE_BY_NAME[name]


def _parse_scalar(node: Any) -> complex:
    _, *parts = node
    if len(parts) == 2:
        return complex(*map(_parse_float, parts))
    (number,) = parts
    return number if type(number) in (bool, float) else _parse_integer(number)


_ATTRIBUTE_PARSERS: dict[str, Callable[[Any], Any]] = {
    "0.a_bool": lambda value: _require_type(bool, value),
    "0.a_i32": _parse_integer,
    "0.a_i64": _parse_integer,
    "0.a_index": _parse_integer,
    "0.a_f32": _parse_float,
    "0.a_f64": _parse_float,
    "0.a_c64": lambda parts: complex(*map(_parse_float, parts)),
    "0.a_c128": lambda parts: complex(*map(_parse_float, parts)),
    "0.a_str": _parse_string,
    "0.a_tensorname": _parse_string,
    "0.a_array": lambda items: [_parse_attribute(item) for item in items],
    "1.a_intarray": lambda items: [_parse_integer(item) for item in items],
    "1.a_scalar": _parse_scalar,
    "1.a_dtype": _parse_dtype,
    "1.a_layout": _parse_string,
}
