"""Ops that broadcast, tile or repeat a tensor's elements."""

import numpy as np

from oarlock.ops import Builder, Ints, Value, lowers
from oarlock.ops.families.tensor.common import expand_to_rank, normalise_axis, split_elements


@lowers("expand_v2", operands={"shape": ["Shape", "expand_shapes_tensor"]})
def expand_v2(g: Builder, x: Value, *, shape: Ints = ()) -> Value:
    """An unchanged dimension is -1 in Paddle and 1 in ONNX."""
    sizes = g.ints(shape)
    return x if sizes.shape == (0,) else g.Expand(x, g.Abs(sizes))


@lowers("expand_as_v2", operands={"y": ["target_tensor"]})
def expand_as_v2(g: Builder, x: Value, y: Value | None = None, *, target_shape: Ints = ()) -> Value:
    return expand_v2(g, x, shape=target_shape if y is None else g.dims(y))


@lowers("broadcast_tensors", lod=None)
def broadcast_tensors(g: Builder, x: list[Value]) -> list[Value]:
    rank = max(operand.rank for operand in x)
    sizes = g.dims(expand_to_rank(g, x[0], rank))
    for operand in x[1:] if rank else ():
        sizes = g.Where(g.Equal(sizes, 1), g.dims(expand_to_rank(g, operand, rank)), sizes)
    return [expand_v2(g, operand, shape=sizes) for operand in x]


def _add_tile(g: Builder, x: Value, repeat_times: Ints) -> Value:
    repeats = split_elements(g, repeat_times)
    x = expand_to_rank(g, x, len(repeats))
    repeats = [1] * (x.rank - len(repeats)) + repeats
    if all(count == 1 for count in repeats):
        return x
    shape = [
        None if size is None or isinstance(n, Value) else size * n for size, n in zip(x.shape, repeats, strict=True)
    ]
    return g.Tile(x, g.ints(repeats), result_shape=shape)


@lowers("tile", operands={"repeat_times": ["RepeatTimes", "repeat_times_tensor"]})
def tile(g: Builder, x: Value, *, repeat_times: Ints = ()) -> Value:
    return _add_tile(g, x, repeat_times)


@lowers("expand", operands={"expand_times": ["ExpandTimes", "expand_times_tensor"]})
def expand(g: Builder, x: Value, *, expand_times: Ints = ()) -> Value:
    return _add_tile(g, x, expand_times)


@lowers("expand_as", lod=None)
def expand_as(g: Builder, x: Value, target_tensor: Value) -> Value:
    return _add_tile(g, x, g.dims(target_tensor) / g.Max(g.dims(x), 1))


@lowers("repeat_interleave")
def repeat_interleave(
    g: Builder, x: Value, repeats_tensor: Value | None = None, *, repeats: int = 0, dim: int = 0
) -> Value:
    axis = normalise_axis(dim, x.rank)
    size = g.dim(x, axis)
    if repeats_tensor is None:
        copies = _add_tile(g, g.unsqueeze(x, axis + 1), [repeats, *[1] * (x.rank - axis - 1)])
        return g.reshape(copies, [g.dims(x, 0, axis), size * repeats, g.dims(x, axis + 1)])
    # Mark where each element's copies end; the cumulative sum of the markers is then the source index of each output.
    counts = g.Expand(g.check_range(g.flatten(repeats_tensor), 0, 2**31, "repeat count"), size)
    ends, output_size = g.CumSum(counts, np.array(0)), g.ReduceSum(counts)
    end_markers = g.ScatterElements(
        g.full(output_size + 1, 0, np.int64), ends, g.full(size, 1, np.int64), reduction="add"
    )
    return g.Gather(x, g.slice(g.CumSum(end_markers, np.array(0)), 0, 0, -1), axis=axis)
