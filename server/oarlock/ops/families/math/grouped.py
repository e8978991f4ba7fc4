"""Medians and segment reductions."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from oarlock.ops import TensorType, kernel
from oarlock.ops.families.type_rules import get_slot_type
from oarlock.program import Array, Op
from oarlock_client.errors import InvalidArgumentError

_UFUNC_BY_POOL_TYPE: dict[str, np.ufunc] = {"SUM": np.add, "MEAN": np.add, "MAX": np.maximum, "MIN": np.minimum}


def _normalise_axes(rank: int, axes: Sequence[int]) -> list[int]:
    return [range(rank)[axis] for axis in axes] if axes and rank else list(range(rank))


def _get_reduced_shape(shape: Sequence[int | None], axes: Sequence[int], keepdims: bool) -> list[int | None]:
    return [1 if axis in axes else size for axis, size in enumerate(shape) if keepdims or axis not in axes]


def _infer_median_types(op: Op, types: Mapping[str, TensorType]) -> tuple[TensorType, TensorType, TensorType]:
    x = get_slot_type(op, types, "X")
    shape = _get_reduced_shape(
        x.shape, _normalise_axes(x.rank, op.attrs.get("axis", ())), op.attrs.get("keepdim", True)
    )
    index_type = TensorType.of(np.int64, shape if op.attrs.get("mode") == "min" else [*shape, 2])
    return x.with_shape(shape), index_type, index_type


@kernel("median", "nanmedian", outputs=["Out", "Medians", "MedianIndex"], types=_infer_median_types)
def median(
    op: Op, x: Array, *, axis: Sequence[int] = (), keepdim: bool = True, mode: str = "avg"
) -> tuple[Array, Array, Array]:
    """Also returns the index of the lower middle element or, if the two middle elements are averaged, of both."""
    axes = _normalise_axes(x.ndim, axis)
    shape = [size or 0 for size in _get_reduced_shape(x.shape, axes, keepdim)]
    rows = np.moveaxis(x, axes, range(-len(axes), 0)).reshape(math.prod(shape), -1)
    is_nan = np.isnan(rows)
    valid_counts = (~is_nan).sum(1, keepdims=True)
    ranks = np.maximum(np.hstack([valid_counts - 1, valid_counts]) // 2, 0)
    indexes = np.take_along_axis(rows.argsort(1, kind="stable"), ranks, 1)
    if op.type == "median":
        indexes = np.where(is_nan.any(1, keepdims=True), is_nan.argmax(1, keepdims=True), indexes)
    lower, upper = np.take_along_axis(rows, indexes, 1).T
    indexes = np.where(valid_counts | (op.type == "median"), indexes, -1)
    indexes = indexes[:, 0].reshape(shape) if mode == "min" else indexes.reshape([*shape, 2])
    values = lower if mode == "min" else np.where(lower == upper, lower, ((lower + upper) / 2).astype(x.dtype))
    return values.reshape(shape), indexes, indexes


def _infer_segment_pool_type(op: Op, types: Mapping[str, TensorType]) -> TensorType:
    x = get_slot_type(op, types, "X")
    return x.with_shape([None, *x.shape[1:]])


@kernel("segment_pool", types=_infer_segment_pool_type, lod=None)
def segment_pool(x: Array, segment_ids: Array, *, pooltype: str = "SUM") -> Array:
    """An empty segment gives zeros."""
    ids = segment_ids.ravel()
    if len(ids) != len(x) or (np.diff(ids, prepend=0) < 0).any():
        raise InvalidArgumentError(
            f"SegmentIds must be {len(x)} sorted, non-negative ids (one per row of X), got {len(ids)} starting with "
            f"{ids[:16].tolist()}"
        )
    unique_ids, starts, sizes = np.unique(ids, return_index=True, return_counts=True)
    pooled = np.zeros((ids.max(initial=-1) + 1, *x.shape[1:]), x.dtype)
    reduced = _UFUNC_BY_POOL_TYPE[pooltype].reduceat(x, starts)
    pooled[unique_ids] = (reduced.T / sizes).T if pooltype == "MEAN" else reduced
    return pooled
