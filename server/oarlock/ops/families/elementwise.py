"""Elementwise arithmetic on two or more tensors, with Paddle's broadcasting rules."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from oarlock.ops import Builder, Scalar, Unsupported, Value, lowers
from oarlock.ops.families.activation import apply_fused_activation
from oarlock.ops.families.numeric import atan, cast_to_float, has_sign_bit, is_integer, round_towards_zero, widen_dtype
from oarlock.ops.families.onednn_int8 import QUANTISED_DTYPES, dequantise_tensor, quantise_tensor

_MAX_UNROLLED_EXPONENT = 64  # a higher power of any integer but 0 and ±1 overflows


def align_operands(g: Builder, x: Value, y: Value, axis: int) -> tuple[Value, Value]:
    """Paddle aligns the lower-rank operand at `axis`; ONNX aligns the trailing axes."""
    if x.rank < y.rank:
        return align_operands(g, y, x, axis)[::-1]
    start_axis = axis + x.rank - y.rank + 1 if axis < 0 else axis
    if start_axis < 0:
        raise Unsupported(f"axis {axis} is out of range for operands of ranks {x.rank} and {y.rank}")
    excess_rank = start_axis + y.rank - x.rank
    if excess_rank <= 0:
        return x, g.unsqueeze(y, *range(y.rank, y.rank - excess_rank)) if y.rank else y
    # Paddle 1 drops the trailing dimensions of size 1 from Y, so that [C, 1] matches [N, C] at axis 1.
    if set(y.shape[-excess_rank:]) == {1} and (x.rank > y.rank or set(x.shape[-excess_rank:]) != {1}):
        return x, g.squeeze(y, *range(max(y.rank - excess_rank, 0), y.rank))
    return x, y


def _guard_integer_division(g: Builder, x: Value, y: Value) -> tuple[Value, Value]:
    """Operands with the same integer quotient that cannot cause a CPU trap. A zero divisor rejects the run."""
    if y.const is not None and not np.isin(y.const, (0, -1)).any():
        return x, y
    g.reject_if(g.Equal(y, 0), "integer division by zero")
    if x.type.bound < np.iinfo(x.dtype).max:
        return x, g.Where(g.Equal(y, 0), 1, y)
    return g.Where(g.Equal(y, -1), -x, x), g.Where(g.Abs(g.Clip(y, -2, 2)) < 2, 1, y)


def divide_tensors(g: Builder, x: Value, y: Value) -> Value:
    return g.Div(*_guard_integer_division(g, x, y)) if is_integer(x) else x / y


def _truncate_divide(g: Builder, x: Value, y: Value) -> Value:
    return divide_tensors(g, x, y) if is_integer(x) else round_towards_zero(g, x / y)


def _compute_remainder(g: Builder, x: Value, y: Value) -> Value:
    """The result has the sign of the divisor, as in Python."""
    if is_integer(x):
        return g.Mod(*_guard_integer_division(g, x, y))
    remainder = g.Mod(x, y, fmod=1)
    return g.Where(g.Sign(remainder) * g.Sign(y) < 0, remainder + y, remainder)


def _floor_divide(g: Builder, x: Value, y: Value) -> Value:
    if not is_integer(x):
        return g.Round((x - _compute_remainder(g, x, y)) / y)
    x, y = _guard_integer_division(g, x, y)
    return (x - g.Mod(x, y)) / y


def compute_power(g: Builder, x: Value, y: Value) -> Value:
    if not is_integer(x):
        return g.Pow(x, y)
    if y.const is not None and y.rank == 0 and 0 < y.const <= _MAX_UNROLLED_EXPONENT:
        return functools.reduce(g.Mul, [x] * int(y.const))
    return g.like(x, g.Round(g.Pow(g.cast(x, np.float64), g.cast(y, np.float64))))  # as Paddle does


def _apply_ignoring_nan(op_type: str, g: Builder, x: Value, y: Value) -> Value:
    if not is_integer(x):
        x, y = g.Where(g.IsNaN(x), y, x), g.Where(g.IsNaN(y), x, y)
    return g.node(op_type, x, y)[0]


def _copy_sign(g: Builder, x: Value, y: Value) -> Value:
    return g.Abs(x) * g.like(x, g.Where(has_sign_bit(g, cast_to_float(g, y)), -1, 1))


_BINARY_OPS: dict[str, Callable[[Builder, Value, Value], Value]] = {
    "elementwise_add": lambda g, x, y: x + y,
    "elementwise_sub": lambda g, x, y: x - y,
    "elementwise_mul": lambda g, x, y: x * y,
    "elementwise_div": divide_tensors,
    "elementwise_floordiv": _floor_divide,
    "elementwise_mod": _compute_remainder,
    "elementwise_pow": compute_power,
    "elementwise_max": lambda g, x, y: g.Max(x, y),
    "elementwise_min": lambda g, x, y: g.Min(x, y),
    "elementwise_fmax": functools.partial(_apply_ignoring_nan, "Max"),
    "elementwise_fmin": functools.partial(_apply_ignoring_nan, "Min"),
    "elementwise_heaviside": lambda g, x, y: g.Where(g.Equal(x, 0), y, g.like(x, x > 0)),
    "grad_add": lambda g, x, y: x + y,
    "minus": lambda g, x, y: x - y,
    "trunc_divide": _truncate_divide,
    "copysign": _copy_sign,
}


def _apply_binary_op(g: Builder, op_type: str, x: Value, y: Value, axis: int) -> Value:
    first, second = align_operands(g, widen_dtype(g, x), widen_dtype(g, g.like(x, y)), axis)
    return g.like(x, _BINARY_OPS[op_type](g, first, second))


@lowers(*_BINARY_OPS, ignores=["x_data_format", "y_data_format"])
def lower_binary_op(g: Builder, x: Value, y: Value, *, axis: int = -1) -> Value:
    return _apply_binary_op(g, g.op.type, x, y, axis)


@lowers(*(f"fused_elementwise_{name}" for name in ("add", "sub", "mul", "div")))
def lower_fused_binary_op(
    g: Builder,
    x: Value,
    y: Value,
    *,
    axis: int = -1,
    fuse_activation: str = "",
    fuse_alpha: float = 0.0,
    fuse_beta: float = 0.0,
    fused_output_scale: float = 1.0,
    fused_unsqueeze2_axes: Sequence[int] = (),
    scale_x: float = 1.0,
    scale_y: float = 1.0,
    scale_out: float = 1.0,
) -> Value:
    result = _apply_binary_op(
        g, g.op.type.removeprefix("fused_"), dequantise_tensor(g, x, scale_x), dequantise_tensor(g, y, scale_y), axis
    )
    result = apply_fused_activation(g, result, fuse_activation, fuse_alpha, fuse_beta)
    if fused_output_scale != 1:
        result = result * fused_output_scale
    if x.dtype in QUANTISED_DTYPES:
        result = quantise_tensor(g, result, scale_out, x.dtype)
    return functools.reduce(g.unsqueeze, fused_unsqueeze2_axes, result)


@lowers("fused_elemwise_activation", "fused_elemwise_add_activation", outputs=["Out", "IntermediateOut"],
        ignores=["save_intermediate_out"])  # fmt: skip
def fused_elemwise_activation(
    g: Builder, x: Value, y: Value, *, functor_list: Sequence[str], axis: int = -1, scale: float = 0.0
) -> tuple[Value, Value]:
    """`functor_list` is [outer, inner]: either binary(x, unary(y)) or unary(binary(x, y))."""

    def apply_unary(name: str, operand: Value) -> Value:
        return operand * scale if name == "scale" else apply_fused_activation(g, operand, name)

    outer, inner = functor_list
    if "gelu" in functor_list:
        raise Unsupported(
            f"gelu is not supported in functor_list, since this op approximates it differently; got {functor_list}"
        )
    if outer in _BINARY_OPS:
        intermediate = apply_unary(inner, y)
        return _apply_binary_op(g, outer, x, intermediate, axis), intermediate
    intermediate = _apply_binary_op(g, inner, x, y, axis)
    return apply_unary(outer, intermediate), intermediate


@lowers("pow", operands={"factor": ["FactorTensor"]})
def pow_(g: Builder, x: Value, *, factor: Scalar = 1.0) -> Value:
    return compute_power(g, x, g.like(x, factor))


@lowers("atan2")
def atan2(g: Builder, x1: Value, x2: Value) -> Value:
    y, x = (g.cast(operand, np.float64) if is_integer(operand) else operand for operand in (x1, x2))
    abs_y, abs_x = g.Abs(y), g.Abs(x)
    diagonal_angle = g.Sign(g.Min(abs_y, 1)) * (math.pi / 4)  # 0 / 0 and inf / inf are NaN
    angle = g.Where(g.Equal(abs_y, abs_x), diagonal_angle, atan(g, abs_y / abs_x))
    return _copy_sign(g, g.Where(has_sign_bit(g, x), math.pi - angle, angle), y)


@lowers("lerp")
def lerp(g: Builder, x: Value, y: Value, weight: Value) -> Value:
    return x + g.like(x, weight) * (y - x)


@lowers("sum")
def sum_(g: Builder, x: list[Value]) -> Value:
    return functools.reduce(g.Add, [operand for operand in x if operand.type.size != 0] or x)
