"""Ops that read the elements selected by indexes or a mask."""

from oarlock.ops import Builder, Value, lowers
from oarlock.ops.families.numeric import cast_to_bool, select_where
from oarlock.ops.families.tensor.common import (
    count_elements,
    crop_like,
    ensure_1d,
    find_nonzero_coordinates,
    normalise_axis,
    normalise_indexes,
    ravel_coordinates,
    unstack_last_axis,
)


@lowers("gather", "index_select", ignores=["overwrite"])
def gather(g: Builder, x: Value, index: Value, *, axis: int = 0, dim: int = 0, python_indexing: bool = False) -> Value:
    axis = normalise_axis(axis or dim, x.rank)
    index = g.flatten(index) if index.rank > 1 else index
    return g.Gather(x, normalise_indexes(g, index, g.dim(x, axis), python_indexing), axis=axis)


@lowers("gather_nd")
def gather_nd(g: Builder, x: Value, index: Value, *, python_indexing: bool = False) -> Value:
    coordinates = unstack_last_axis(g, index, "Index")
    if not coordinates:
        return g.Expand(x, g.ints([g.dims(index, 0, -1), g.dims(x)]))
    blocks = g.reshape(x, [count_elements(g, x, 0, len(coordinates)), g.dims(x, len(coordinates))])
    return g.Gather(blocks, ravel_coordinates(g, x, coordinates, python_indexing))


def _gather_along_axis(g: Builder, x: Value, index: Value, axis: int, allow_negative: bool) -> Value:
    x = crop_like(g, x, index, (other for other in range(x.rank) if other != axis))
    return g.GatherElements(x, normalise_indexes(g, index, g.dim(x, axis), allow_negative), axis=axis)


@lowers("take_along_axis", outputs=["Result"], lod=None)
def take_along_axis(g: Builder, input: Value, index: Value, *, axis: int, python_indexing: bool = False) -> Value:
    return _gather_along_axis(g, input, index, normalise_axis(axis, input.rank), python_indexing)


@lowers("index_sample", lod="index")
def index_sample(g: Builder, x: Value, index: Value) -> Value:
    return _gather_along_axis(g, x, index, 1, allow_negative=False)


@lowers("multiplex", lod=None)
def multiplex(g: Builder, x: list[Value], ids: Value) -> Value:
    """Output row i is row i of `x[ids[i]]`."""
    input_indexes = g.check_range(g.flatten(ids), 0, len(x), "id")
    rows = g.check_range(g.arange(g.dim(input_indexes, 0)), 0, g.dim(x[0], 0), "row index")
    return g.Gather(g.Concat(*x, axis=0), input_indexes * g.dim(x[0], 0) + rows)


@lowers("where_index", lod=None)
def where_index(g: Builder, condition: Value) -> Value:
    rows = g.transpose(find_nonzero_coordinates(g, condition), [1, 0])
    return rows if condition.rank else g.slice(rows, 1, 0, 0)


@lowers("masked_select", outputs=["Y"], lod=None)
def masked_select(g: Builder, x: Value, mask: Value) -> Value:
    x, mask = ensure_1d(g, x), ensure_1d(g, mask)
    if None in x.shape or x.shape != mask.shape:
        x, mask = g.Expand(x, g.dims(mask)), g.Expand(mask, g.dims(x))
    return g.Compress(g.flatten(x), g.flatten(cast_to_bool(g, mask)), axis=0)


@lowers("masked_fill")
def masked_fill(g: Builder, x: Value, mask: Value, value: Value) -> Value:
    return select_where(g, cast_to_bool(g, mask), g.like(x, value), x)


@lowers("shard_index")
def shard_index(g: Builder, x: Value, *, index_num: int, nshards: int, shard_id: int, ignore_value: int = -1) -> Value:
    shard_size = -(-index_num // nshards)
    local_indexes = g.check_range(x, 0, index_num, "index") - shard_id * shard_size
    return g.like(x, g.Where((local_indexes >= 0) & (local_indexes < shard_size), local_indexes, ignore_value))
