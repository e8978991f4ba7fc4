"""Sorting and searching ops. NaN is larger than any number, and equal elements keep their order."""

import math
from collections.abc import Mapping

import numpy as np

from oarlock.ops import Builder, Scalar, TensorType, Value, kernel, lowers
from oarlock.ops.families.numeric import widen_dtype
from oarlock.ops.families.tensor.common import normalise_axis
from oarlock.ops.families.type_rules import get_slot_type
from oarlock.program import Array, Op


def _select_top_k(g: Builder, x: Value, k: int | Value, axis: int, largest: bool) -> tuple[Value, Value]:
    if not x.rank:
        return x, g.constant(0)
    axis, keys = normalise_axis(axis, x.rank), widen_dtype(g, x)
    if keys.dtype.kind == "f":  # map NaN to infinity, and infinity to the largest finite value
        keys = g.Where(g.IsNaN(keys), math.inf, g.Min(keys, np.finfo(keys.dtype).max))
    sizes = g.ints([k])
    shape = [*x.shape[:axis], None if sizes.const is None else int(sizes.const[0]), *x.shape[axis + 1 :]]
    _, order = g.node("TopK", keys, sizes, axis=axis, largest=largest, output_count=2)
    order = g.Identity(order, result_shape=shape) if order.shape != tuple(shape) else order
    return g.GatherElements(x, order, axis=axis), order


@lowers("top_k", "top_k_v2", outputs=["Out", "Indices"], ignores=["sorted"])
def top_k(g: Builder, x: Value, *, k: Scalar = 1, axis: int = -1, largest: bool = True) -> tuple[Value, Value]:
    return _select_top_k(g, x, k if isinstance(k, Value) else int(k), axis, largest)


@lowers("argsort", outputs=["Out", "Indices"], ignores=["stable"])
def argsort(g: Builder, x: Value, *, axis: int = -1, descending: bool = False) -> tuple[Value, Value]:
    return _select_top_k(g, x, g.dim(x, axis) if x.rank else 1, axis, descending)


@lowers("kthvalue", outputs=["Out", "Indices"])
def kthvalue(g: Builder, x: Value, *, k: int = 1, axis: int = -1, keepdim: bool = False) -> tuple[Value, Value]:
    values, order = _select_top_k(g, x, k, axis, largest=False)
    if not x.rank:
        return values, order
    kth_index = [k - 1] if keepdim else k - 1
    return g.Gather(values, kth_index, axis=axis), g.Gather(order, kth_index, axis=axis)


def _infer_mode_types(op: Op, types: Mapping[str, TensorType]) -> tuple[TensorType, TensorType]:
    x = get_slot_type(op, types, "X")
    axis = normalise_axis(op.attrs.get("axis", -1), x.rank)
    shape = [*x.shape[:axis], *([1] if op.attrs.get("keepdim") and x.rank else []), *x.shape[axis + 1 :]]
    return TensorType.of(x.dtype, shape), TensorType.of(np.int64, shape)


@kernel("mode", outputs=["Out", "Indices"], types=_infer_mode_types)
def mode(x: Array, *, axis: int = -1, keepdim: bool = False) -> tuple[Array, Array]:
    """The smallest of the most frequent values, and the index of its last occurrence."""
    if not x.ndim:
        return x, np.array(0, np.int64)
    rows = np.moveaxis(x, axis, -1)
    order = np.argsort(rows, kind="stable")
    sorted_rows, positions = np.take_along_axis(rows, order, -1), np.arange(rows.shape[-1])
    run_starts = np.maximum.accumulate(np.where(sorted_rows != np.roll(sorted_rows, 1, -1), positions, 0), -1)
    index = np.moveaxis(np.take_along_axis(order, (positions - run_starts).argmax(-1, keepdims=True), -1), -1, axis)
    values = np.take_along_axis(x, index, axis)
    return (values, index) if keepdim else (values.squeeze(axis), index.squeeze(axis))


def _infer_searchsorted_type(op: Op, types: Mapping[str, TensorType]) -> TensorType:
    return TensorType.of(np.int32 if op.attrs.get("out_int32") else np.int64, get_slot_type(op, types, "Values").shape)


@kernel("searchsorted", types=_infer_searchsorted_type, lod=None)
def searchsorted(sorted_sequence: Array, values: Array, *, out_int32: bool = False, right: bool = False) -> Array:
    if sorted_sequence.ndim > 1 and sorted_sequence.shape[:-1] != values.shape[:-1]:
        raise ValueError(
            f"SortedSequence {list(sorted_sequence.shape)} and Values {list(values.shape)} must have the same "
            "leading dimensions"
        )
    indexes = np.empty(values.shape, np.int32 if out_int32 else np.int64)
    for row in np.ndindex(sorted_sequence.shape[:-1]):
        indexes[row] = np.searchsorted(sorted_sequence[row], values[row], "right" if right else "left")
    return indexes
