"""Helpers that several tensor op families share."""

from collections.abc import Iterable, Sequence

from oarlock.ops import Builder, Ints, Unsupported, Value
from oarlock.ops.families.numeric import cast_to_bool


def normalise_axis(axis: int, rank: int) -> int:
    """The non-negative form of `axis`. As in Paddle, a 0-d tensor accepts the axes 0 and -1."""
    rank = max(rank, 1)
    if not -rank <= axis < rank:
        raise Unsupported(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def split_elements(g: Builder, vector: Ints, length: int | None = None) -> list[int | Value]:
    """Each element as an int if it is constant, and as a one-element vector otherwise."""
    if not isinstance(vector, Value):
        return list(vector)
    if vector.shape[0] is None and length is not None:
        vector = g.reshape(vector, [length])
    if vector.shape[0] is None:
        raise Unsupported(f"a list attribute supplied as a tensor must have a static length, got {vector.type}")
    items = [g.slice(vector, 0, index, index + 1) for index in range(vector.shape[0])]
    return [item if item.const is None else int(item.const[0]) for item in items]


def count_elements(g: Builder, x: Value, start: int = 0, end: int | None = None) -> Value:
    """The product of `x.shape[start:end]`, as a one-element vector."""
    dims = g.dims(x, start, end)
    return g.ints([1]) if dims.shape == (0,) else dims if dims.shape == (1,) else g.ReduceProd(dims)


def ensure_1d(g: Builder, x: Value) -> Value:
    return x if x.rank else g.unsqueeze(x, 0)


def expand_to_rank(g: Builder, x: Value, rank: int) -> Value:
    """`x` with leading axes of size 1, up to `rank`."""
    return g.unsqueeze(x, *range(rank - x.rank))


def get_declared_shape(g: Builder, x: Value, slot: str) -> tuple[int | None, ...]:
    """The shape that the program declares for the input `x` in `slot`, or else the inferred shape."""
    var = g.declared(g.op.inputs[slot][0])
    if var is None or var.shape is None or len(var.shape) != x.rank:
        return x.shape
    return tuple(None if size is None or size < 0 else size for size in var.shape)


def normalise_indexes(g: Builder, indexes: Value, size: Value, allow_negative: bool = True) -> Value:
    """Range-checked, non-negative int64 indexes. Most ops rejected negative indexes before Paddle 3."""
    if not allow_negative:
        return g.check_range(indexes, 0, size, "index")
    indexes = g.check_range(indexes, -size, size, "index")
    return g.Where(indexes < 0, indexes + g.scalar(size), indexes)


def ravel_coordinates(g: Builder, x: Value, coordinates: Sequence[Value], allow_negative: bool = True) -> Value:
    """Broadcast `coordinates` along the leading axes of `x` into flat indexes over those axes."""
    flat_indexes = normalise_indexes(g, coordinates[0], g.dim(x, 0), allow_negative)
    for axis, indexes in enumerate(coordinates[1:], 1):
        offsets = flat_indexes * g.scalar(g.dim(x, axis))
        flat_indexes = offsets + normalise_indexes(g, indexes, g.dim(x, axis), allow_negative)
    return flat_indexes


def unstack_last_axis(g: Builder, x: Value, slot: str) -> list[Value]:
    size = get_declared_shape(g, x, slot)[-1] if x.shape[-1] is None else x.shape[-1]
    if size is None:
        raise Unsupported(f"the last dimension of {slot} must be static, got {x.type}")
    parts = g.node("Split", x, [1] * size, axis=x.rank - 1, output_count=size) if size > 1 else [x] * size
    return [g.squeeze(part, x.rank - 1) for part in parts]


def find_nonzero_coordinates(g: Builder, x: Value) -> Value:
    """One row per axis and one column per non-zero element."""
    return g.NonZero(cast_to_bool(g, ensure_1d(g, x)))


def crop_like(g: Builder, x: Value, reference: Value, axes: Iterable[int]) -> Value:
    """`x`, cropped along `axes` to at most the size of `reference`."""
    axes = [axis for axis in axes if x.shape[axis] is None or x.shape[axis] != reference.shape[axis]]
    return g.Slice(x, [0] * len(axes), g.ints([g.dim(reference, axis) for axis in axes]), axes) if axes else x
