"""Elementwise functions of one tensor."""

import math
from collections.abc import Callable

import numpy as np

from oarlock.ops import Builder, Scalar, Value, lowers
from oarlock.ops.families.numeric import (
    atan,
    cast_to_bool,
    cast_to_float,
    erf,
    expm1,
    is_integer,
    log1p,
    round_towards_zero,
    widen_dtype,
)
from oarlock.program import dtype_of

Formula = Callable[[Builder, Value], Value]


def _compute_asinh(g: Builder, x: Value) -> Value:
    magnitude = g.Abs(x)
    small_result = log1p(g, magnitude + magnitude * magnitude / (g.Sqrt(magnitude * magnitude + 1) + 1))
    return g.Sign(x) * g.Where(magnitude > 1e8, g.Log(magnitude) + math.log(2), small_result)


# ONNX Runtime has these nodes for float32 only, so float64 uses explicit formulas.
_FLOAT64_FORMULAS: dict[str, Formula] = {
    "tan": lambda g, x: g.Sin(x) / g.Cos(x),
    "asin": lambda g, x: atan(g, x / g.Sqrt((1 - x) * (1 + x))),
    "acos": lambda g, x: atan(g, g.Sqrt((1 - x) / (1 + x))) * 2,
    "sinh": lambda g, x: (expm1(g, x) - expm1(g, -x)) * 0.5,
    "cosh": lambda g, x: (g.Exp(x) + g.Exp(-x)) * 0.5,
    "asinh": _compute_asinh,
    "acosh": lambda g, x: g.Log(x + g.Sqrt(x - 1) * g.Sqrt(x + 1)),
    "atanh": lambda g, x: (log1p(g, x) - log1p(g, -x)) * 0.5,
}
_FORMULAS: dict[str, Formula] = {
    "atan": atan,
    "erf": erf,
    "exp": lambda g, x: g.Where(g.IsNaN(x), x, g.Exp(x)),  # oneDNN's Exp returns infinity for NaN
    "expm1": expm1,
    "log1p": log1p,
    "log2": lambda g, x: g.Log(x) / math.log(2),
    "log10": lambda g, x: g.Log(x) / math.log(10),
    "rsqrt": lambda g, x: g.Reciprocal(g.Sqrt(x)),
}
_ROUNDING_FORMULAS: dict[str, Formula] = {
    "floor": lambda g, x: g.Floor(x),
    "ceil": lambda g, x: g.Ceil(x),
    "rint": lambda g, x: g.Round(x),
    "trunc": round_towards_zero,
}


@lowers("log", "sqrt", "reciprocal", "sin", "cos", "tanh", *_FLOAT64_FORMULAS, *_FORMULAS)
def lower_float_function(g: Builder, x: Value) -> Value:
    op_type, x = g.op.type, cast_to_float(g, x)
    formula = (_FORMULAS | _FLOAT64_FORMULAS if x.dtype == np.float64 else _FORMULAS).get(op_type)
    widened = widen_dtype(g, x)
    return g.like(x, formula(g, widened) if formula else g.node(op_type.capitalize(), widened)[0])


@lowers("abs", "sign")
def lower_abs_or_sign(g: Builder, x: Value) -> Value:
    return g.like(x, g.node(g.op.type.capitalize(), widen_dtype(g, x))[0])


@lowers("square")
def square(g: Builder, x: Value) -> Value:
    return x * x


@lowers(*_ROUNDING_FORMULAS)
def lower_rounding(g: Builder, x: Value) -> Value:
    return x if is_integer(x) else _ROUNDING_FORMULAS[g.op.type](g, x)


@lowers("round")
def round_(g: Builder, x: Value, *, decimals: int = 0, half_to_even: bool = False) -> Value:
    """Paddle 2 rounds ties away from zero, and Paddle 3 to even."""
    if is_integer(x):
        return x
    if decimals:
        factor = 10.0 ** abs(decimals)
        return g.Round(x * factor) / factor if decimals > 0 else g.Round(x / factor) * factor
    if half_to_even:
        return g.Round(x)
    integer_part = round_towards_zero(g, x)
    return g.Where(g.Abs(x - integer_part) >= 0.5, integer_part + g.Sign(x), integer_part)


@lowers("logit")
def logit(g: Builder, x: Value, *, eps: float = 1e-6) -> Value:
    x = g.Clip(x, eps, 1 - eps) if eps else x
    return g.Log(x / (1 - x))


@lowers("scale", operands={"scale": ["ScaleTensor"]})
def scale(g: Builder, x: Value, *, scale: Scalar = 1.0, bias: float = 0.0, bias_after_scale: bool = True) -> Value:
    result = widen_dtype(g, x)
    if bias and not bias_after_scale:
        result = result + bias
    if scale != 1:
        result = result * g.like(result, scale)
    return g.like(x, result + bias if bias and bias_after_scale else result)


@lowers("increment")
def increment(g: Builder, x: Value, *, step: float = 1.0) -> Value:
    return x + step


@lowers("clip")
def clip(g: Builder, x: Value, *, min: Scalar = -math.inf, max: Scalar = math.inf) -> Value:
    widened = widen_dtype(g, x)
    return g.like(x, g.Clip(widened, _cast_clip_limit(g, widened, min), _cast_clip_limit(g, widened, max)))


def _cast_clip_limit(g: Builder, x: Value, limit: Scalar) -> Value:
    """An unbounded side is saved as the largest float, which overflows integer dtypes."""
    if is_integer(x) and not isinstance(limit, Value):
        limit = min(max(limit, np.iinfo(x.dtype).min), np.iinfo(x.dtype).max)
    return g.like(x, limit)


@lowers("cast", "transfer_dtype", ignores=["in_dtype"])
def cast(g: Builder, x: Value, *, out_dtype: int) -> Value:
    dtype = dtype_of(out_dtype)
    return cast_to_bool(g, x) if dtype.kind == "b" else g.cast(x, dtype)
