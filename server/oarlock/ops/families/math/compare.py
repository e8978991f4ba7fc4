"""Comparisons, logical and bitwise ops, and selection by a mask."""

from collections.abc import Callable

import numpy as np

from oarlock.ops import Builder, Scalar, TensorType, Value, kernel, lowers
from oarlock.ops.families.elementwise import align_operands
from oarlock.ops.families.numeric import (
    cast_to_bool,
    cast_to_float,
    get_reduction_axes,
    is_integer,
    reduce_axes,
    select_where,
    widen_dtype,
)
from oarlock.ops.families.type_rules import make_broadcast_rule
from oarlock.program import Array, Op

_COMPARISONS: dict[str, Callable[[Value, Value], Value]] = {
    "less_than": lambda x, y: x < y,
    "less_equal": lambda x, y: x <= y,
    "greater_than": lambda x, y: x > y,
    "greater_equal": lambda x, y: x >= y,
}
_EQUALITY_TOLERANCE = 1e-8  # Paddle 2's tolerance for float equality; PIR rows set `within` explicitly


def reduce_any(g: Builder, mask: Value, axes: list[int], keepdims: bool = False) -> Value:
    return reduce_axes(g, "ReduceMax", g.cast(mask, np.float32), axes, keepdims) > 0


def reduce_all(g: Builder, mask: Value, axes: list[int], keepdims: bool = False) -> Value:
    return ~reduce_any(g, ~mask, axes, keepdims)


def _prepare_operands(g: Builder, x: Value, y: Value, axis: int) -> tuple[Value, Value]:
    return align_operands(g, widen_dtype(g, x), widen_dtype(g, g.like(x, y)), axis)


@lowers("equal", "not_equal")
def equal(g: Builder, x: Value, y: Value, *, axis: int = -1, within: float = _EQUALITY_TOLERANCE) -> Value:
    x, y = _prepare_operands(g, x, y, axis)
    is_equal = g.Equal(x, y) if is_integer(x) else g.Equal(x, y) | (g.Abs(x - y) < within)
    return is_equal if g.op.type == "equal" else ~is_equal


@lowers(*_COMPARISONS)
def lower_comparison(g: Builder, x: Value, y: Value, *, axis: int = -1) -> Value:
    return _COMPARISONS[g.op.type](*_prepare_operands(g, x, y, axis))


@kernel("equal_all", types=lambda op, types: TensorType.of(bool, ()))
def equal_all(x: Array, y: Array, *, within: float = _EQUALITY_TOLERANCE) -> Array:
    """A host kernel, because a shape mismatch must return False, and would be an error in a graph."""
    if x.shape != y.shape or x.dtype.kind != "f":
        return np.asarray(np.array_equal(x, y))
    return np.asarray(np.allclose(x, y, rtol=0, atol=within))


@lowers("isclose", "allclose")
def lower_isclose(
    g: Builder, input: Value, other: Value, *, rtol: Scalar = 1e-5, atol: Scalar = 1e-8, equal_nan: bool = False
) -> Value:
    x, y = (widen_dtype(g, cast_to_float(g, operand)) for operand in (input, other))
    relative, absolute = (
        g.like(x, tolerance if isinstance(tolerance, Value) else float(tolerance)) for tolerance in (rtol, atol)
    )
    is_close = g.Equal(x, y) | (g.Abs(x - y) <= absolute + relative * g.Abs(y))
    if equal_nan:
        is_close = is_close | (g.IsNaN(x) & g.IsNaN(y))
    return is_close if g.op.type == "isclose" else reduce_all(g, is_close, get_reduction_axes(is_close))


@lowers("isnan_v2", "isinf_v2", "isfinite_v2")
def lower_float_predicate(g: Builder, x: Value) -> Value:
    x = widen_dtype(g, cast_to_float(g, x))
    if g.op.type.startswith("isfinite"):
        return ~(g.IsNaN(x) | g.IsInf(x))
    return g.IsNaN(x) if g.op.type.startswith("isnan") else g.IsInf(x)


@lowers("isnan", "isinf", "isfinite", lod=None)
def lower_reduced_float_predicate(g: Builder, x: Value) -> Value:
    """Paddle 1's ops return one value for the whole tensor."""
    return g.reshape(
        (reduce_all if g.op.type == "isfinite" else reduce_any)(g, lower_float_predicate(g, x), get_reduction_axes(x)),
        [1],
    )


@lowers("logical_and", "logical_or", "logical_xor")
def lower_logical_op(g: Builder, x: Value, y: Value) -> Value:
    return g.node(g.op.type.removeprefix("logical_").capitalize(), cast_to_bool(g, x), cast_to_bool(g, y))[0]


@lowers("logical_not")
def logical_not(g: Builder, x: Value) -> Value:
    return ~cast_to_bool(g, x)


@lowers("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not")
def lower_bitwise_op(g: Builder, x: Value, y: Value | None = None) -> Value:
    name = g.op.type.removeprefix("bitwise_").capitalize()
    return g.node(name if x.dtype.kind == "b" else f"Bitwise{name}", x, y)[0]


@kernel("bitwise_left_shift", "bitwise_right_shift", types=make_broadcast_rule("X", "Y"))
def shift_bits(op: Op, x: Array, y: Array, *, is_arithmetic: bool = True) -> Array:
    bits = x if is_arithmetic else x.view(f"u{x.itemsize}")
    shift = np.left_shift if op.type == "bitwise_left_shift" else np.right_shift
    return np.asarray(shift(bits, y.astype(bits.dtype))).view(x.dtype)


@lowers("where", lod="x")
def where(g: Builder, condition: Value, x: Value, y: Value) -> Value:
    return select_where(g, cast_to_bool(g, condition), x, y)
