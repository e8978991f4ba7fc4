"""Ops that return a copy of a tensor, with the elements selected by indexes or a mask replaced.

All use ScatterElements, which applies duplicate indexes in order, as Paddle does. ScatterND guarantees no order.
"""

from oarlock.ops import Builder, Unsupported, Value, lowers
from oarlock.ops.families.numeric import select_where, widen_dtype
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

_REDUCTIONS = {"assign": "none", "add": "add", "mean": "add", "mul": "mul", "multiply": "mul"}
_REDUCTIONS |= {"amin": "min", "amax": "max"}


def _scatter_elements(
    g: Builder, x: Value, index: Value, updates: Value, axis: int = 0, reduction: str = "none"
) -> Value:
    target = x if reduction == "none" else widen_dtype(g, x)
    return g.like(x, g.ScatterElements(target, index, g.like(target, updates), axis=axis, reduction=reduction))


def write_blocks(
    g: Builder, x: Value, leading_rank: int, block_indexes: Value, updates: Value, reduction: str = "none"
) -> Value:
    """Write one block of the trailing axes of `x` per flat index over its first `leading_rank` axes."""
    block_size = count_elements(g, x, leading_rank)
    shape = g.ints([count_elements(g, block_indexes), block_size])
    index = g.Expand(g.unsqueeze(g.flatten(block_indexes), 1), shape)
    blocks = g.reshape(x, [count_elements(g, x, 0, leading_rank), block_size])
    return g.reshape(_scatter_elements(g, blocks, index, g.reshape(updates, shape), reduction=reduction), g.dims(x))


@lowers("scatter")
def scatter(
    g: Builder, x: Value, ids: Value, updates: Value, *, overwrite: bool = True, python_indexing: bool = False
) -> Value:
    """Without `overwrite`, each indexed row becomes the sum of its updates."""
    rows = normalise_indexes(g, g.flatten(ids), g.dim(x, 0), python_indexing)
    updates = crop_like(g, updates, rows, [0]) if updates.rank == x.rank else updates
    if overwrite:
        return write_blocks(g, x, 1, rows, updates)
    return write_blocks(g, write_blocks(g, x, 1, rows, g.full(g.dims(updates), 0, x.dtype)), 1, rows, updates, "add")


@lowers("scatter_nd_add")
def scatter_nd_add(g: Builder, x: Value, index: Value, updates: Value, *, python_indexing: bool = False) -> Value:
    coordinates = unstack_last_axis(g, index, "Index")
    block_indexes = (
        ravel_coordinates(g, x, coordinates, python_indexing) if coordinates else g.full(g.dims(index, 0, -1), 0, int)
    )
    return write_blocks(g, x, len(coordinates), block_indexes, updates, "add")


@lowers("index_add")
def index_add(
    g: Builder, x: Value, index: Value, add_value: Value, *, axis: int = 0, python_indexing: bool = False
) -> Value:
    axis = normalise_axis(axis, x.rank)
    axis_indexes = g.reshape(
        normalise_indexes(g, index, g.dim(x, axis), python_indexing), [g.dim(index, 0), *[1] * (x.rank - axis - 1)]
    )
    return _scatter_elements(g, x, g.Expand(axis_indexes, g.dims(add_value)), add_value, axis, "add")


@lowers("index_put", outputs=["out"])
def index_put(g: Builder, x: Value, indices: list[Value], value: Value, *, accumulate: bool = False) -> Value:
    """`x[indices] = value`, where a boolean mask is equivalent to the coordinates of its true elements."""
    first, value = indices[0], g.like(x, value)
    if len(indices) == 1 and first.dtype == bool and value.type.size == 1 and not accumulate:
        return select_where(g, g.unsqueeze(first, *range(first.rank, x.rank)), g.scalar(value), x)
    coordinates = []
    for index in indices:
        mask_coordinates = find_nonzero_coordinates(g, index) if index.dtype == bool else None
        coordinates += (
            [index] if mask_coordinates is None else [g.Gather(mask_coordinates, axis) for axis in range(index.rank)]
        )
    block_indexes = ensure_1d(g, ravel_coordinates(g, x, coordinates))
    updates = g.Expand(value, g.ints([g.dims(block_indexes), g.dims(x, len(coordinates))]))
    return write_blocks(g, x, len(coordinates), block_indexes, updates, "add" if accumulate else "none")


@lowers("put_along_axis", outputs=["Result"])
def put_along_axis(
    g: Builder,
    input: Value,
    index: Value,
    value: Value,
    *,
    axis: int,
    reduce: str = "assign",
    include_self: bool = True,
    python_indexing: bool = False,
) -> Value:
    if reduce not in _REDUCTIONS:
        raise Unsupported(f"Reduce must be one of {list(_REDUCTIONS)}, got {reduce!r}")
    x, axis, reduction = input, normalise_axis(axis, input.rank), _REDUCTIONS[reduce]
    index = normalise_indexes(g, index, g.dim(x, axis), python_indexing)
    updates = crop_like(g, value, index, range(x.rank))

    def make_constant_updates(fill_value: int) -> Value:
        return g.full(g.dims(index), fill_value, x.dtype)

    if not include_self and reduction != "none":
        x = _scatter_elements(
            g, x, index, updates if reduction in ("min", "max") else make_constant_updates(reduction == "mul"), axis
        )
    result = _scatter_elements(g, x, index, updates, axis, reduction)
    if reduce != "mean":
        return result
    term_counts = _scatter_elements(
        g, g.full(g.dims(x), int(include_self), x.dtype), index, make_constant_updates(1), axis, "add"
    )
    return result / g.Max(term_counts, 1)


@lowers("fill_diagonal")
def fill_diagonal(g: Builder, x: Value, *, value: float = 0.0, offset: int = 0, wrap: bool = False) -> Value:
    """With `wrap`, the diagonal of a tall matrix restarts after skipping one row."""
    width, element_count = g.dim(x, 1), count_elements(g, x)
    step = sum((count_elements(g, x, axis) for axis in range(1, x.rank)), g.ints([1]))
    end = element_count if wrap or x.rank > 2 else g.Min(element_count, width * width)
    diagonal_indexes = g.Range(0, g.scalar(end), g.scalar(step))
    columns = g.Mod(diagonal_indexes, width) + offset
    block_indexes = g.Compress(diagonal_indexes + offset, (columns >= 0) & (columns < width), axis=0)
    return write_blocks(g, x, x.rank, block_indexes, g.full(g.dims(block_indexes), value, x.dtype))


@lowers("fill_diagonal_tensor")
def fill_diagonal_tensor(g: Builder, x: Value, y: Value, *, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    """The last axis of `y` runs along the diagonal."""
    diagonal_axes = [normalise_axis(dim1, x.rank), normalise_axis(dim2, x.rank)]
    order = diagonal_axes + [axis for axis in range(x.rank) if axis not in diagonal_axes]
    transposed = g.transpose(x, order)
    diagonal_indexes = g.arange(g.dim(y, -1))
    block_indexes = ravel_coordinates(
        g, transposed, [diagonal_indexes + max(-offset, 0), diagonal_indexes + max(offset, 0)], allow_negative=False
    )
    written = write_blocks(g, transposed, 2, block_indexes, g.move_axis(y, y.rank - 1, 0))
    return g.transpose(written, [order.index(axis) for axis in range(x.rank)])
