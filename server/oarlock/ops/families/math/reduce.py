"""Reductions along axes."""

from collections.abc import Sequence

import numpy as np

from oarlock.ops import Builder, Value, lowers
from oarlock.ops.families.math.compare import reduce_all, reduce_any
from oarlock.ops.families.numeric import (
    cast_to_bool,
    count_reduced_elements,
    get_reduction_axes,
    is_integer,
    reduce_axes,
    reduce_mean,
    reduce_sum,
    widen_dtype,
)
from oarlock.program import dtype_of

_MAX_EXACT_FLOAT64_INTEGER = 2**53
_EXTREMUM_NODES = {
    "reduce_max": "ReduceMax",
    "reduce_amax": "ReduceMax",
    "reduce_min": "ReduceMin",
    "reduce_amin": "ReduceMin",
}


def _reduce_product(g: Builder, x: Value, axes: list[int], keepdims: bool) -> Value:
    result = reduce_axes(g, "ReduceProd", x, axes, keepdims)
    if is_integer(x) and x.type.data is None:  # not shape arithmetic
        limit = min(_MAX_EXACT_FLOAT64_INTEGER, np.iinfo(x.dtype).max)
        g.check_range(result, 1 - limit, limit, "a product of integers is exact only in a limited range: result")
    return result


def _apply_reduction(g: Builder, x: Value, axes: list[int], keepdims: bool) -> Value:
    match g.op.type:
        case "reduce_all":
            return reduce_all(g, cast_to_bool(g, x), axes, keepdims)
        case "reduce_any":
            return reduce_any(g, cast_to_bool(g, x), axes, keepdims)
        case "reduce_sum":
            result = reduce_sum(g, widen_dtype(g, x), axes, keepdims)
        case "reduce_mean":
            result = reduce_mean(g, widen_dtype(g, x), axes, keepdims)
        case "reduce_prod":
            result = _reduce_product(g, widen_dtype(g, x), axes, keepdims)
        case "frobenius_norm":
            result = g.Sqrt(reduce_sum(g, x * x, axes, keepdims))
        case op_type:
            result = reduce_axes(g, _EXTREMUM_NODES[op_type], widen_dtype(g, x), axes, keepdims)
    return g.like(x, result)


@lowers(
    *("reduce_sum", "reduce_mean", "reduce_prod", "reduce_all", "reduce_any", "frobenius_norm", *_EXTREMUM_NODES),
    operands={"dim": ["AxisTensor", "AxisTensorList"]},
    ignores=["in_dtype"],
)
def lower_reduction(
    g: Builder,
    x: Value,
    *,
    dim: Sequence[int] = (0,),
    keep_dim: bool = False,
    reduce_all: bool = False,
    out_dtype: int = -1,
) -> Value:
    if out_dtype >= 0:
        x = g.cast(x, dtype_of(out_dtype))
    elif g.op.type == "reduce_sum" and x.dtype in (np.bool_, np.int32):
        x = g.cast(x, np.int64)
    return _apply_reduction(g, x, get_reduction_axes(x, dim, reduce_all), keep_dim)


@lowers("mean", lod=None)
def mean(g: Builder, x: Value) -> Value:
    return reduce_mean(g, x, get_reduction_axes(x))


@lowers("nansum")
def nansum(g: Builder, x: Value, *, axis: Sequence[int] = (), keepdim: bool = False, dtype: int = -1) -> Value:
    x = g.cast(x, np.int64) if is_integer(x) else g.Where(g.IsNaN(x), 0, x)
    return reduce_sum(g, g.cast(x, dtype_of(dtype)) if dtype >= 0 else x, get_reduction_axes(x, axis), keepdim)


@lowers("reduce_as", lod=None)
def reduce_as(g: Builder, x: Value, target: Value) -> Value:
    """Sums `x` over the axes along which `target` would be broadcast."""
    x = reduce_sum(g, g.cast(x, np.int64) if x.dtype in (np.bool_, np.int32) else x, range(x.rank - target.rank))
    for axis, size in enumerate(target.shape):
        if size == 1:
            x = reduce_sum(g, x, [axis], keepdims=True)
        elif size is None:
            is_broadcast = g.Equal(g.dim(target, axis), 1)
            x = g.slice(g.Where(is_broadcast, reduce_sum(g, x, [axis], keepdims=True), x), axis, 0, g.dim(target, axis))
    return x


@lowers("logsumexp")
def logsumexp(
    g: Builder, x: Value, *, axis: Sequence[int] = (0,), keepdim: bool = False, reduce_all: bool = False
) -> Value:
    axes = get_reduction_axes(x, axis, reduce_all)
    maximum = reduce_axes(g, "ReduceMax", x, axes, keepdims=True)
    maximum = g.Where(g.IsInf(maximum), 0, maximum)
    result = g.Log(reduce_sum(g, g.Exp(x - maximum), axes, keepdims=True)) + maximum
    return result if keepdim else g.squeeze(result, *axes)


@lowers("var", "std", ignores=["unbiased"])
def lower_var_or_std(
    g: Builder, x: Value, *, axis: Sequence[int] = (), keepdim: bool = False, correction: float = 1.0
) -> Value:
    axes = get_reduction_axes(x, axis)
    deviation = x - reduce_mean(g, x, axes, keepdims=True)
    squared_sum = reduce_sum(g, deviation * deviation, axes, keepdim)
    variance = squared_sum / g.Relu(count_reduced_elements(g, x, axes) - correction)
    return g.Sqrt(variance) if g.op.type == "std" else variance


def _find_extremum_index(g: Builder, x: Value, largest: bool, axis: int, keepdims: bool, flatten: bool) -> Value:
    op_type, x = "ArgMax" if largest else "ArgMin", widen_dtype(g, x)
    if not x.rank and not flatten:
        return g.constant([0] if keepdims else 0)
    if flatten:
        return g.reshape(g.node(op_type, g.flatten(x), axis=0)[0], [1] * x.rank if keepdims else [])
    return g.node(op_type, x, axis=range(x.rank)[axis], keepdims=keepdims)[0]


@lowers("arg_max", "arg_min")
def lower_arg_extremum(
    g: Builder, x: Value, *, axis: int = 0, keepdims: bool = False, flatten: bool = False, dtype: int = -1
) -> Value:
    index = _find_extremum_index(g, x, g.op.type == "arg_max", axis, keepdims, flatten)
    return g.cast(index, dtype_of(dtype)) if dtype >= 0 else index
