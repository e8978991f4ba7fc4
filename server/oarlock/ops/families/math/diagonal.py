"""Diagonals and triangles of matrices."""

import numpy as np

from oarlock.ops import Builder, Value, lowers
from oarlock.ops.families.creation import INT64
from oarlock.ops.families.numeric import reduce_sum, select_where, widen_dtype
from oarlock.program import dtype_of


def _make_diagonal_offsets(g: Builder, row_count: Value | int, column_count: Value | int) -> Value:
    """The diagonal offset (column - row) of each element of a matrix."""
    return g.arange(column_count) - g.unsqueeze(g.arange(row_count), 1)


@lowers("tril_triu")
def tril_triu(g: Builder, x: Value, *, diagonal: int = 0, lower: bool = False) -> Value:
    offsets = _make_diagonal_offsets(g, g.dim(x, -2), g.dim(x, -1))
    return select_where(g, offsets <= diagonal if lower else offsets >= diagonal, x, 0)


def _find_true_indexes(g: Builder, mask: Value, dtype: int) -> Value:
    return g.cast(g.NonZero(mask), dtype_of(dtype))


@lowers("tril_indices", outputs=["out"])
def tril_indices(g: Builder, *, rows: int = 0, cols: int = 0, offset: int = 0, dtype: int = INT64) -> Value:
    return _find_true_indexes(g, _make_diagonal_offsets(g, rows, cols) <= offset, dtype)


@lowers("triu_indices", outputs=["out"])
def triu_indices(g: Builder, *, row: int = 0, col: int = 0, offset: int = 0, dtype: int = INT64) -> Value:
    return _find_true_indexes(g, _make_diagonal_offsets(g, row, col) >= offset, dtype)


@lowers("diagonal", lod=None)
def diagonal(g: Builder, input: Value, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    axes = [range(input.rank)[axis] for axis in (axis1, axis2)]
    x = g.transpose(input, [*(axis for axis in range(input.rank) if axis not in axes), *axes])
    row_count, column_count, top, left = g.dim(x, -2), g.dim(x, -1), max(-offset, 0), max(offset, 0)
    indexes = g.arange(g.Max(g.Min(row_count - top, column_count - left), 0))
    flat = g.reshape(x, [g.dims(x, 0, -2), row_count * column_count])
    return g.Gather(flat, (indexes + top) * column_count + indexes + left, axis=flat.rank - 1)


@lowers("trace", lod=None)
def trace(g: Builder, input: Value, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    return reduce_sum(g, diagonal(g, input, offset=offset, axis1=axis1, axis2=axis2), [input.rank - 2])


def _embed_diagonal(g: Builder, x: Value, offset: int, fill_value: float) -> Value:
    """Matrices with the last axis of `x` on diagonal `offset`, and `fill_value` elsewhere."""
    padded = g.Pad(widen_dtype(g, x), [max(-offset, 0), max(offset, 0)], None, [x.rank - 1]) if offset else x
    size = g.dim(padded, -1)
    return g.like(
        x,
        select_where(
            g, g.Equal(_make_diagonal_offsets(g, size, size), offset), g.unsqueeze(padded, x.rank), fill_value
        ),
    )


@lowers("diag_embed", lod=None)
def diag_embed(g: Builder, input: Value, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Value:
    axes = range(input.rank + 1)
    destinations = [*(axis for axis in axes if axis not in (axes[dim1], axes[dim2])), axes[dim1], axes[dim2]]
    return g.transpose(_embed_diagonal(g, input, offset, 0), np.argsort(destinations).tolist())


@lowers("diag", "diag_v2", operands={"x": ["Diagonal"]}, lod=None)
def diag(g: Builder, x: Value, *, offset: int = 0, padding_value: float = 0.0) -> Value:
    if x.rank == 2:
        return diagonal(g, x, offset=offset)
    return _embed_diagonal(g, g.flatten(x), offset, padding_value)
