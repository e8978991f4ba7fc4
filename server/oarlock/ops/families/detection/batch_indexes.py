"""Maps each box to the index of its image in the batch, from a LoD or from a tensor of box counts."""

import itertools
from collections.abc import Iterable

import numpy as np

from oarlock.ops import Builder, Value
from oarlock.program import Array, LoDTensor, Tensor


def compute_offsets(counts: Iterable[int]) -> list[int]:
    return [0, *itertools.accumulate(map(int, counts))]


def get_image_offsets(boxes: Tensor, counts: Array | None) -> list[int]:
    if counts is None:
        if not isinstance(boxes, LoDTensor):
            raise ValueError("the boxes must have a LoD, or RoisNum must give the box count of each image")
        return boxes.lod[-1]
    if counts.min(initial=0) < 0 or counts.sum() != boxes.shape[0]:
        raise ValueError(
            f"the box counts in RoisNum must be non-negative and sum to {boxes.shape[0]}, got "
            f"{counts.ravel().tolist()[:16]}"
        )
    return compute_offsets(counts.ravel())


def compute_batch_indexes(offsets: list[int]) -> Array:
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def lower_batch_indexes(g: Builder, boxes: Value, counts: Value | None, images: Value) -> Value:
    """For each row of `boxes`, its index along axis 0 of `images`."""
    row_count, batch_size = g.dim(boxes, 0), g.dim(images, 0)
    if counts is None:
        ends = g.slice(g.offsets(boxes), 0, 1)
    else:
        ends = g.CumSum(g.check_range(g.flatten(counts), 0, row_count + 1, "RoisNum element"), np.array(0))
        g.check_range(g.slice(ends, 0, -1), row_count, row_count + 1, "sum of RoisNum")
    g.check_range(g.dim(ends, 0), batch_size, batch_size + 1, "image count of the boxes")
    is_past_end = g.cast(g.unsqueeze(g.arange(row_count), 1) >= ends, np.int64)
    return g.Min(g.ReduceSum(is_past_end, [1], keepdims=False), batch_size - 1)
