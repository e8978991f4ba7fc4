"""Cumulative sums, products, minima and maxima."""

from collections.abc import Mapping

import numpy as np

from oarlock.ops import Builder, TensorType, Value, kernel, lowers
from oarlock.ops.families.creation import INT64
from oarlock.ops.families.numeric import widen_dtype
from oarlock.ops.families.type_rules import get_slot_type, make_same_type_rule
from oarlock.program import Array, Op, dtype_of


@lowers("cumsum")
def cumsum(
    g: Builder, x: Value, *, axis: int = -1, flatten: bool = False, exclusive: bool = False, reverse: bool = False
) -> Value:
    operand = widen_dtype(g, g.flatten(x) if flatten or not x.rank else x)
    result = g.like(x, g.CumSum(operand, range(operand.rank)[axis], exclusive=exclusive, reverse=reverse))
    return result if flatten or x.rank else g.scalar(result)


def _scan_axis(ufunc: np.ufunc, x: Array, axis: int, exclusive: bool, reverse: bool) -> Array:
    operand = np.moveaxis(np.atleast_1d(x), axis, 0)[:: -1 if reverse else 1]
    if exclusive:
        operand = np.concatenate([np.full_like(operand[:1], ufunc.identity), operand])[: len(operand)]
    with np.errstate(all="ignore"):
        accumulated = ufunc.accumulate(operand, dtype=x.dtype)
    return np.moveaxis(accumulated[:: -1 if reverse else 1], 0, axis).reshape(x.shape)


@kernel("cumprod", types=make_same_type_rule("X"))
def cumprod(x: Array, *, dim: int, exclusive: bool = False, reverse: bool = False) -> Array:
    return _scan_axis(np.multiply, x, dim, exclusive, reverse)


def _infer_scan_type(op: Op, types: Mapping[str, TensorType]) -> TensorType:
    x = get_slot_type(op, types, "X")
    return x.with_shape([x.size]) if op.attrs.get("flatten") else x


@kernel("logcumsumexp", types=_infer_scan_type)
def logcumsumexp(
    x: Array, *, axis: int = -1, flatten: bool = False, exclusive: bool = False, reverse: bool = False
) -> Array:
    accumulated = _scan_axis(np.logaddexp, x.ravel() if flatten else x, axis, exclusive, reverse)
    return np.maximum(accumulated, np.finfo(x.dtype).min) if exclusive else accumulated  # Paddle's initial value


def _infer_extremum_types(op: Op, types: Mapping[str, TensorType]) -> tuple[TensorType, TensorType]:
    x = get_slot_type(op, types, "X")
    return x, TensorType(dtype_of(op.attrs.get("dtype", INT64)), x.shape)


@kernel("cummax", "cummin", outputs=["out", "indices"], types=_infer_extremum_types)
def compute_cumulative_extremum(op: Op, x: Array, *, axis: int = -1, dtype: int = INT64) -> tuple[Array, Array]:
    """Ties return the index of the last element."""
    values = _scan_axis(np.maximum if op.type == "cummax" else np.minimum, x, axis, exclusive=False, reverse=False)
    indexes = np.indices(x.shape, dtype_of(dtype), sparse=True)[axis] if x.ndim else dtype_of(dtype).type(0)
    extremum_indexes = np.where((x == values) | (x != x), indexes, 0)
    return values, _scan_axis(np.maximum, extremum_indexes, axis, exclusive=False, reverse=False)
