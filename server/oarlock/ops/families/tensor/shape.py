"""Ops that read or change a tensor's shape, and identity ops."""

from collections.abc import Mapping, Sequence

from oarlock.ops import Builder, Ints, TensorType, Unsupported, Value, kernel, lowers
from oarlock.ops.families.tensor.common import count_elements, get_declared_shape, normalise_axis
from oarlock.ops.registry import DYNAMIC_RANK
from oarlock.ops.types import DynamicRankError
from oarlock.program import Array, Op


@lowers("shape", "shape64", lod=None)
def shape(g: Builder, input: Value) -> Value:
    return g.cast(g.dims(input), "int32" if g.op.type == "shape" else "int64")


@lowers("size", lod=None)
def size(g: Builder, input: Value) -> Value:
    return g.scalar(count_elements(g, input))


@lowers("assign", "share_data", "memcpy", "memcpy_d2h", "memcpy_h2d", "depend", ignores=["dst_place_type", "Dep"])
def assign(g: Builder, x: Value) -> Value:
    return x


@lowers(
    "print",
    ignores=[
        *("first_n", "message", "summarize", "print_phase", "is_forward"),
        *(f"print_tensor_{field}" for field in ("name", "type", "shape", "layout", "lod")),
    ],
)
def print_(g: Builder, in_: Value) -> Value:
    """Prints nothing, so that request data never reaches the server's log."""
    return in_


@lowers("reshape2", "reshape", operands={"shape": ["ShapeTensor"]})
def reshape(g: Builder, x: Value, *, shape: Ints = ()) -> Value:
    if 0 in x.shape and not isinstance(shape, Value) and -1 not in shape and 0 in shape:
        return g.reshape(x, shape)  # for an empty input, Paddle treats 0 as a literal size
    return g.reshape(x, shape, copy_zeros=True)


def _merge_axes(g: Builder, x: Value, start: int, stop: int) -> Value:
    if stop - start == 1:
        return x
    if all(x.shape[start:]):  # a constant target, which the engines fuse best
        return g.reshape(x, [*[0] * start, count_elements(g, x, start, stop), g.dims(x, stop)], copy_zeros=True)
    return g.reshape(x, [g.dims(x, 0, start), count_elements(g, x, start, stop), g.dims(x, stop)])


@lowers("flatten_contiguous_range")
def flatten_contiguous_range(g: Builder, x: Value, *, start_axis: int = 1, stop_axis: int = 1) -> Value:
    if x.rank == 0:
        return g.unsqueeze(x, 0)
    return _merge_axes(g, x, normalise_axis(start_axis, x.rank), normalise_axis(stop_axis, x.rank) + 1)


@lowers("flatten2", "flatten")
def flatten(g: Builder, x: Value, *, axis: int = 1) -> Value:
    return g.reshape(x, [count_elements(g, x, 0, axis), count_elements(g, x, axis)])


@lowers("squeeze2", "squeeze")
def squeeze(g: Builder, x: Value, *, axes: Sequence[int] = ()) -> Value:
    """An axis whose size is not 1 is kept. An axis in `axes` with an undeclared dynamic size must have size 1."""
    if not axes:
        if None in x.shape:
            raise DynamicRankError(f"axes is empty, and any dynamic axis of X ({x.type}) may have size 1")
        return g.squeeze(x, *(axis for axis, size in enumerate(x.shape) if size == 1))
    declared = get_declared_shape(g, x, "X")
    sizes = [
        declared_size if inferred_size is None else inferred_size
        for inferred_size, declared_size in zip(x.shape, declared, strict=True)
    ]
    requested_axes = {normalise_axis(axis, x.rank) for axis in axes}
    return g.squeeze(x, *(axis for axis in range(x.rank) if axis in requested_axes and sizes[axis] in (1, None)))


def _infer_squeeze_all_type(op: Op, types: Mapping[str, TensorType]) -> TensorType:
    x = types[op.inputs["X"][0]]
    return TensorType.of(x.dtype, [None for size in x.shape if size != 1])


@kernel("squeeze2", "squeeze", on=DYNAMIC_RANK, types=_infer_squeeze_all_type, ignores=["axes"])
def squeeze_all(x: Array) -> Array:
    return x.squeeze()


@lowers("unsqueeze2", "unsqueeze", operands={"axes": ["AxesTensorList", "AxesTensor"]})
def unsqueeze(g: Builder, x: Value, *, axes: Sequence[int] = ()) -> Value:
    is_new = [False] * x.rank
    for axis in axes:  # each axis is relative to the result of the previous insertions
        is_new.insert(normalise_axis(axis, len(is_new) + 1), True)
    return g.unsqueeze(x, *(axis for axis, is_inserted in enumerate(is_new) if is_inserted))


@lowers("transpose2", "transpose", lod=None, ignores=["data_format"])
def transpose(g: Builder, x: Value, *, axis: Sequence[int] = ()) -> Value:
    if len(axis) != x.rank:
        raise Unsupported(f"axis must have {x.rank} elements, the rank of X, got {axis}")
    return g.transpose(x, axis)
