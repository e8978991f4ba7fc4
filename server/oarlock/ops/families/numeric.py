"""Helpers that match Paddle's result for every dtype, where ONNX Runtime's kernel is missing or inexact."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.ops import Builder, Value
from oarlock.program.graph_signature import MAX_EXACT_FLOAT32_INTEGER


def is_integer(x: Value) -> bool:
    return x.dtype.kind in "iub"


def get_compute_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Dtypes narrower than 32 bits are computed in 32 bits and cast back, which gives the same rounding or wrapping."""
    return dtype if dtype.itemsize >= 4 else np.dtype(np.int32 if dtype.kind in "iub" else np.float32)


def widen_dtype(g: Builder, x: Value) -> Value:
    return g.cast(x, get_compute_dtype(x.dtype))


def cast_to_float(g: Builder, x: Value) -> Value:
    """Paddle's floating-point functions return float32 for integer inputs."""
    return g.cast(x, np.float32) if is_integer(x) else x


def cast_to_bool(g: Builder, x: Value) -> Value:
    """Avoids Cast, in which oneDNN first truncates to a byte, so that 0.5 and 256 become false."""
    return x if x.dtype.kind == "b" else ~g.Equal(widen_dtype(g, x), 0)


def select_where(g: Builder, condition: Value, if_true: Value, if_false: Value | float) -> Value:
    widened = widen_dtype(g, if_true)
    return g.like(if_true, g.Where(condition, widened, g.like(widened, if_false)))


def round_towards_zero(g: Builder, x: Value) -> Value:
    return g.Where(x < 0, g.Ceil(x), g.Floor(x))


def evaluate_polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Horner's method. `coefficients` starts with the highest power."""
    result = x * coefficients[0] + coefficients[1]
    for coefficient in coefficients[2:]:
        result = result * x + coefficient
    return result


def log1p(g: Builder, x: Value) -> Value:
    """Near zero, where 1 + x loses the precision of x, this uses the Taylor series."""
    term_count = 8 if x.dtype == np.float64 else 4
    series = x * evaluate_polynomial(-x, [1 / power for power in range(term_count, 0, -1)])
    return g.Where(g.Abs(x) < 1 / 64, series, g.Log(x + 1))


def expm1(g: Builder, x: Value) -> Value:
    return g.Tanh(x * 0.5) * (g.Exp(x) + 1)


def softplus(g: Builder, x: Value) -> Value:
    return g.Relu(x) + log1p(g, g.Exp(-g.Abs(x))) if x.dtype == np.float64 else g.Softplus(x)


def erf(g: Builder, x: Value) -> Value:
    if x.dtype != np.float64:
        return g.Erf(x)
    # Numerical integration: 48-point Gauss-Legendre reaches float64 precision for |x| <= 6, beyond which |erf| is 1.
    points, weights = (values[24:] for values in np.polynomial.legendre.leggauss(48))
    x = g.Clip(x, -6, 6)
    integrand = g.Exp(g.unsqueeze(x * x, -1) * -(points**2))
    return x * g.ReduceSum(integrand * (weights * 2 / math.sqrt(math.pi)), [x.rank], keepdims=0)


def atan(g: Builder, x: Value) -> Value:
    if x.dtype != np.float64:
        return g.Atan(x)
    # One refinement step triples the correct digits of the float32 estimate: the correction is tan(estimate - atan(x)).
    x = g.Clip(x, -1e30, 1e30)
    estimate = g.like(x, g.Atan(g.cast(x, np.float32)))
    sine, cosine = g.Sin(estimate), g.Cos(estimate)
    return estimate - (sine - x * cosine) / (cosine + x * sine)


def has_sign_bit(g: Builder, x: Value) -> Value:
    """Unlike `x < 0`, this distinguishes -0.0 from 0.0."""
    return (x < 0) | (g.Reciprocal(x) < 0)


def get_reduction_axes(x: Value, axes: Sequence[int] = (), reduce_all: bool = False) -> list[int]:
    """The non-negative axes to reduce. An empty `axes` means all axes, and a 0-d tensor has none."""
    if reduce_all or not axes or not x.rank:
        return list(range(x.rank))
    return sorted({range(x.rank)[axis] for axis in axes})


def reduce_axes(g: Builder, op_type: str, x: Value, axes: Sequence[int], keepdims: bool = False) -> Value:
    return g.node(op_type, x, list(axes), keepdims=keepdims)[0] if axes else x


def reduce_sum(g: Builder, x: Value, axes: Sequence[int], keepdims: bool = False) -> Value:
    """ReduceSum accumulates integers in float64, so integers that may be large are summed with CumSum."""
    if not is_integer(x) or x.type.bound <= MAX_EXACT_FLOAT32_INTEGER:
        return reduce_axes(g, "ReduceSum", x, axes, keepdims)
    for axis in axes:
        padded = g.Pad(x, [1, 0], None, [axis]) if not x.shape[axis] else x
        x = g.Gather(g.CumSum(padded, axis, reverse=True), [0], axis=axis)
    return x if keepdims else g.squeeze(x, *axes)


def count_reduced_elements(g: Builder, x: Value, axes: Sequence[int]) -> Value:
    """The number of elements that a reduction over `axes` combines, as a scalar of the dtype of `x`."""
    sizes = g.Gather(g.dims(x), list(axes)) if axes else g.ints([1])
    return g.like(x, g.ReduceProd(sizes, keepdims=0))


def reduce_mean(g: Builder, x: Value, axes: Sequence[int], keepdims: bool = False) -> Value:
    if is_integer(x):
        return reduce_sum(g, x, axes, keepdims) / g.Max(count_reduced_elements(g, x, axes), 1)
    mean = reduce_axes(g, "ReduceMean", x, axes, keepdims)
    if all(x.shape[axis] for axis in axes):
        return mean
    return mean / g.Min(count_reduced_elements(g, x, axes), 1)  # an empty mean is NaN, but the engines return 0
