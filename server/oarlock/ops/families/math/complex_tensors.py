"""Host kernels that slice, concatenate, reduce and multiply complex tensors. Elementwise ops are in `complex.py`."""

from collections.abc import Sequence

import numpy as np

from oarlock.ops import kernel
from oarlock.ops.families.math.complex import cast
from oarlock.ops.families.tensor.slicing import BOUND_SLOTS
from oarlock.ops.families.type_rules import make_same_type_rule
from oarlock.ops.registry import COMPLEX
from oarlock.program import Array, Op


@kernel("slice", "strided_slice", operands=BOUND_SLOTS, ignores=["infer_flags"], on=COMPLEX)
def slice_(
    input: Array,
    *,
    axes: Sequence[int] = (),
    starts: Sequence[int] = (),
    ends: Sequence[int] = (),
    strides: Sequence[int] = (),
    decrease_axis: Sequence[int] = (),
    python_indexing: bool = False,
) -> Array:
    slices = [slice(None)] * input.ndim
    for axis, start, end, step in zip(axes, starts, ends, strides or [1] * len(axes), strict=True):
        is_last = axis in decrease_axis and start == -1
        has_open_end = step < 0 and end == -1 and not python_indexing
        slices[axis] = slice(-1, None) if is_last else slice(start, None if has_open_end else end, step)
    return np.asarray(input[tuple(slices)]).squeeze(tuple(decrease_axis))


@kernel("concat", operands={"axis": ["AxisTensor"]}, lod=None, on=COMPLEX)
def concat(x: list[Array], *, axis: int = 0) -> Array:
    return np.concatenate(x, axis)


@kernel("stack", outputs=["Y"], on=COMPLEX)
def stack(x: list[Array], *, axis: int = 0) -> Array:
    return np.stack(x, axis)


@kernel("flip", types=make_same_type_rule("X"), on=COMPLEX)
def flip(x: Array, *, axis: Sequence[int] = ()) -> Array:
    return np.flip(x, tuple(axis))


@kernel("roll", types=make_same_type_rule("X"), operands={"shifts": ["ShiftsTensor"]}, on=COMPLEX)
def roll(x: Array, *, shifts: Sequence[int] = (), axis: Sequence[int] = ()) -> Array:
    return np.roll(x, tuple(shifts), tuple(axis) or None)


@kernel(
    "reduce_sum",
    "reduce_mean",
    operands={"dim": ["AxisTensor", "AxisTensorList"]},
    ignores=["in_dtype"],
    on=COMPLEX,
)
def reduce_sum_or_mean(
    op: Op,
    x: Array,
    *,
    dim: Sequence[int] = (0,),
    keep_dim: bool = False,
    reduce_all: bool = False,
    out_dtype: int = -1,
) -> Array:
    x = x if out_dtype < 0 else cast(x, out_dtype=out_dtype)
    axes = None if reduce_all or not dim else tuple(dim)
    return np.asarray((x.sum if op.type == "reduce_sum" else x.mean)(axes, keepdims=keep_dim))


@kernel("matmul_v2", on=COMPLEX)
def matmul(x: Array, y: Array, *, trans_x: bool = False, trans_y: bool = False) -> Array:
    x, y = (
        operand.swapaxes(-1, -2) if is_transposed and operand.ndim > 1 else operand
        for operand, is_transposed in ((x, trans_x), (y, trans_y))
    )
    return np.asarray(x @ y)
