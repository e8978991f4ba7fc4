"""Nodes that read or write elements at computed positions."""

import math

import torch
from torch import Tensor

from oarlock.engines.pytorch.indexes import Indexes
from oarlock.engines.pytorch.nodes.registry import translates

_REDUCTIONS = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin"}


@translates("Gather", index_operand=1)
def gather_slices(x: Tensor, indexes: Indexes, *, axis: int = 0) -> Tensor:
    axis, positions = axis % x.ndim, indexes.normalise(x.shape[axis])
    shape = (*x.shape[:axis], *positions.shape, *x.shape[axis + 1 :])
    return x.index_select(axis, positions.reshape(-1)).reshape(shape) if math.prod(shape) else x.new_empty(shape)


@translates("GatherElements", index_operand=1)
def gather_elements(x: Tensor, indexes: Indexes, *, axis: int = 0) -> Tensor:
    return x.gather(axis, indexes.normalise(x.shape[axis]))


@translates("GatherND", index_operand=1)
def gather_at_coordinates(x: Tensor, indexes: Indexes) -> Tensor:
    rows, positions = _flatten_indexed_axes(x, indexes)
    return rows.index_select(0, positions).reshape(*indexes.tensor.shape[:-1], *x.shape[indexes.tensor.shape[-1] :])


@translates("ScatterElements", index_operand=1)
def scatter_elements(x: Tensor, indexes: Indexes, updates: Tensor, *, axis: int = 0, reduction: str = "none") -> Tensor:
    if updates.shape != indexes.tensor.shape:
        raise ValueError(f"updates have the shape {list(updates.shape)}, and indexes {list(indexes.tensor.shape)}")
    return _scatter_along_axis(x, axis % x.ndim, indexes.normalise(x.shape[axis]), updates, reduction)


@translates("ScatterND", index_operand=1)
def scatter_at_coordinates(x: Tensor, indexes: Indexes, updates: Tensor, *, reduction: str = "none") -> Tensor:
    rows, positions = _flatten_indexed_axes(x, indexes)
    updates = updates.reshape(len(positions), rows.shape[1])
    return _scatter_along_axis(rows, 0, positions[:, None].expand(updates.shape), updates, reduction).reshape(x.shape)


@translates("NonZero", synchronises=True, supports=lambda node: bool(node.inputs[0].shape))
def find_nonzero(x: Tensor) -> Tensor:
    return x.nonzero().T


@translates("Compress", synchronises=True)
def select_where(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    x, axis = (x.reshape(-1), 0) if axis is None else (x, axis)
    return x.index_select(axis, condition[: x.shape[axis]].nonzero().reshape(-1))


def _flatten_indexed_axes(x: Tensor, indexes: Indexes) -> tuple[Tensor, Tensor]:
    """`x` as a matrix with a row for each coordinate, and the row of each coordinate in `indexes`."""
    sizes = x.shape[: indexes.tensor.shape[-1]]
    positions = indexes.tensor.new_zeros(indexes.tensor.shape[:-1], dtype=torch.int64)
    for axis, size in enumerate(sizes):
        positions = positions * size + indexes.select_column(axis).normalise(size)
    return x.reshape(math.prod(sizes), math.prod(x.shape[len(sizes) :])), positions.reshape(-1)


def _scatter_along_axis(x: Tensor, axis: int, positions: Tensor, updates: Tensor, reduction: str) -> Tensor:
    if not positions.numel():
        return x
    if reduction != "none":
        return x.scatter_reduce(axis, positions, updates, _REDUCTIONS[reduction])
    # Of several updates to one element, the last must win. A GPU writes them in any order, so all write that value.
    order = torch.arange(positions.shape[axis], device=x.device).reshape(-1, *[1] * (x.ndim - axis - 1))
    last = positions.new_zeros(x.shape).scatter_reduce_(axis, positions, order.expand(positions.shape), "amax")
    return x.scatter(axis, positions, updates.gather(axis, last.gather(axis, positions)))
