"""Ops that return a view of their input's memory in Paddle."""

from collections.abc import Mapping, Sequence

import numpy as np

from oarlock.ops import Builder, TensorType, Value, kernel, lowers
from oarlock.ops.families.tensor.common import count_elements, normalise_axis
from oarlock.ops.families.type_rules import get_slot_type
from oarlock.program import Array, Op, dtype_of


@lowers("view_shape", outputs=["out"], lod=None)
def view_shape(g: Builder, input: Value, *, dims: Sequence[int] = ()) -> Value:
    return g.reshape(input, dims, copy_zeros=True)


@lowers("as_strided", outputs=["out"], lod=None)
def as_strided(
    g: Builder, input: Value, *, dims: Sequence[int] = (), stride: Sequence[int] = (), offset: int = 0
) -> Value:
    """`stride` is in elements, and `offset` in bytes."""
    flat_indexes = g.constant(offset // input.dtype.itemsize)
    for size, step in zip(dims, stride, strict=True):
        flat_indexes = g.unsqueeze(flat_indexes, flat_indexes.rank) + g.arange(size) * step
    return g.Gather(g.flatten(input), g.check_range(flat_indexes, 0, count_elements(g, input), "strided element index"))


@lowers("tensor_unfold", outputs=["out"], lod=None)
def tensor_unfold(g: Builder, input: Value, *, axis: int, size: int, step: int) -> Value:
    axis = normalise_axis(axis, input.rank)
    starts = g.Range(0, g.scalar(g.dim(input, axis) - (size - 1)), step)
    return g.move_axis(g.Gather(input, g.unsqueeze(starts, 1) + g.arange(size), axis=axis), axis + 1, input.rank)


def _infer_view_dtype_type(op: Op, types: Mapping[str, TensorType]) -> TensorType:
    shape = get_slot_type(op, types, "input").shape
    return TensorType.of(dtype_of(op.attrs["dtype"]), [*shape[:-1], None] if shape else [])


@kernel("view_dtype", outputs=["out"], types=_infer_view_dtype_type, lod=None)
def view_dtype(input: Array, *, dtype: int) -> Array:
    return np.asarray(input, order="C").view(dtype_of(dtype))
