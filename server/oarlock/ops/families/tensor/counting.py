"""Ops that find unique values and count them. Their output sizes depend on the data."""

from collections.abc import Mapping, Sequence

import numpy as np

from oarlock.ops import TensorType, kernel
from oarlock.ops.families.tensor.common import normalise_axis
from oarlock.ops.families.type_rules import get_slot_type
from oarlock.program import Array, Op, dtype_of

_INT64 = 3  # Paddle's dtype code


def _infer_unique_types(op: Op, types: Mapping[str, TensorType]) -> tuple[TensorType, ...]:
    x, axes = get_slot_type(op, types, "X"), op.attrs.get("axis")
    shape = (
        [None if axis == normalise_axis(axes[0], x.rank) else size for axis, size in enumerate(x.shape)]
        if axes
        else [None]
    )
    index_type = TensorType.of(dtype_of(op.attrs.get("dtype", _INT64)), [None])
    return TensorType.of(x.dtype, shape), *[index_type] * (3 if op.type == "unique" else 2)


def _find_unique_unsorted(x: Array) -> tuple[Array, ...]:
    values, first_indexes, inverse, counts = np.unique(x.ravel(), True, True, True, equal_nan=False)
    order = np.argsort(first_indexes)
    return values[order], first_indexes[order], np.argsort(order)[inverse], counts[order]


@kernel(
    "unique",
    outputs=["Out", "Indices", "Index", "Counts"],
    types=_infer_unique_types,
    ignores=["return_index", "return_inverse", "return_counts"],
    lod=None,
)
def unique(x: Array, *, axis: Sequence[int] = (), dtype: int = _INT64, is_sorted: bool = False) -> tuple[Array, ...]:
    if is_sorted:
        values, *index_outputs = np.unique(x, True, True, True, axis[0] if axis else None, equal_nan=False)
    else:
        values, *index_outputs = _find_unique_unsorted(x)
    return values, *(output.ravel().astype(dtype_of(dtype)) for output in index_outputs)


@kernel("unique_with_counts", outputs=["Out", "Index", "Count"], types=_infer_unique_types, lod=None)
def unique_with_counts(x: Array, *, dtype: int = _INT64) -> tuple[Array, ...]:
    values, _, inverse, counts = unique(x, dtype=dtype)
    return values, inverse, counts


@kernel(
    "unique_consecutive",
    outputs=["Out", "Index", "Counts"],
    types=_infer_unique_types,
    ignores=["return_inverse", "return_counts"],
    lod=None,
)
def unique_consecutive(x: Array, *, axis: Sequence[int] = (), dtype: int = _INT64) -> tuple[Array, ...]:
    x, unique_axis = (x, axis[0]) if axis else (x.ravel(), 0)
    items = np.moveaxis(x, unique_axis, 0)
    is_new = np.ones(len(items), bool)
    is_new[1:] = (items[1:] != items[:-1]).any(axis=tuple(range(1, x.ndim)))
    index_outputs = np.cumsum(is_new) - 1, np.diff(np.flatnonzero(is_new), append=len(items))
    return x.compress(is_new, unique_axis), *(output.astype(dtype_of(dtype)) for output in index_outputs)


def _get_bincount_dtype(weights: Array | TensorType | None) -> np.dtype:
    return np.dtype(np.int64 if weights is None else np.float32 if weights.dtype == np.float32 else np.float64)


def _infer_bincount_type(op: Op, types: Mapping[str, TensorType]) -> TensorType:
    return TensorType.of(
        _get_bincount_dtype(get_slot_type(op, types, "Weights") if op.inputs.get("Weights") else None), [None]
    )


@kernel("bincount", types=_infer_bincount_type, lod=None)
def bincount(x: Array, weights: Array | None = None, *, minlength: int = 0) -> Array:
    if x.min(initial=0) < 0:
        raise ValueError(f"X must be non-negative, got {x.min()}")
    sums = np.zeros(max(int(x.max(initial=-1)) + 1, minlength), _get_bincount_dtype(weights))
    np.add.at(sums, x, 1 if weights is None else weights)
    return sums


def _infer_histogram_type(op: Op, types: Mapping[str, TensorType]) -> TensorType:
    return TensorType.of(np.float32 if op.inputs.get("Weight") or op.attrs.get("density") else np.int64, [None])


@kernel("histogram", types=_infer_histogram_type, lod=None)
def histogram(
    x: Array, weight: Array | None = None, *, bins: int = 100, min: float = 0, max: float = 0, density: bool = False
) -> Array:
    """If `min` equals `max`, the range is that of the data."""
    x = x.ravel()
    low, high = np.array([x.min(), x.max()] if min == max and x.size else [min, max]).astype(x.dtype)
    low, high = (low - 1, high + 1) if low == high else (low, high)
    if not np.isfinite([low, high]).all() or low > high:
        raise ValueError(f"the histogram range must be finite with min <= max, got [{low}, {high}]")
    is_in_range = (low <= x) & (x <= high)
    bin_indexes = np.minimum(((x[is_in_range] - low) * bins / (high - low)).astype(np.int64), bins - 1)
    sums = np.bincount(bin_indexes, None if weight is None else weight.ravel()[is_in_range], bins)
    if density:
        return (sums / sums.sum() * bins / (high - low)).astype(np.float32)
    return sums.astype(np.int64 if weight is None else np.float32)
