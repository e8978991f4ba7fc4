"""Ops that read or write strided slices."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from oarlock.ops import Builder, Ints, Unsupported, Value, lowers
from oarlock.ops.families.tensor.common import (
    count_elements,
    ensure_1d,
    normalise_axis,
    normalise_indexes,
    split_elements,
)
from oarlock.ops.families.tensor.scattering import write_blocks

OPEN_BOUND = 2**31 - 1  # the engines do arithmetic on slice bounds, so the largest int64 would overflow
BOUND_SLOTS = {name.lower(): [f"{name}Tensor", f"{name}TensorList"] for name in ("Starts", "Ends", "Strides", "Steps")}


class AxisSlice(NamedTuple):
    axis: int
    start: int | Value
    end: int | Value
    step: int | Value


def _make_slices(
    g: Builder, rank: int, axes: Sequence[int], starts: Ints, ends: Ints, steps: Ints, python_indexing: bool
) -> list[AxisSlice]:
    """Slices with Python semantics. Before Paddle 3, end -1 with a negative step included the first element."""
    slices = []
    for axis, *slice_bounds in zip(
        axes, *(split_elements(g, vector, len(axes)) for vector in (starts, ends, steps)), strict=True
    ):
        start, end, step = (
            bound if isinstance(bound, Value) else max(-OPEN_BOUND, min(bound, OPEN_BOUND)) for bound in slice_bounds
        )
        if step == 0:
            raise Unsupported(f"the slice step must be non-zero, got 0 for axis {axis}")
        if not python_indexing and (isinstance(step, Value) or step < 0):
            reverse_end = g.Where(g.ints([step]) < 0, g.ints([end]), g.ints([0]))
            (end,) = split_elements(g, g.Where(g.Equal(reverse_end, -1), g.ints([-OPEN_BOUND]), g.ints([end])))
        slices.append(AxisSlice(normalise_axis(axis, rank), start, end, step))
    return slices


def _has_constant_bounds(axis_slice: AxisSlice) -> bool:
    return not any(isinstance(bound, Value) for bound in axis_slice)


def _apply_slices(g: Builder, x: Value, slices: Sequence[AxisSlice]) -> Value:
    slices = [axis_slice for axis_slice in slices if axis_slice[1:] != (0, OPEN_BOUND, 1)]
    # Constant bounds get a separate Slice node, so that the sizes along their axes stay static.
    for group in (
        [axis_slice for axis_slice in slices if _has_constant_bounds(axis_slice)],
        [axis_slice for axis_slice in slices if not _has_constant_bounds(axis_slice)],
    ):
        if group:
            axes, starts, ends, steps = (g.ints(column) for column in zip(*group, strict=True))
            x = g.Slice(x, starts, ends, axes, None if all(axis_slice.step == 1 for axis_slice in group) else steps)
    return x


def _fix_scalar_indexes(
    g: Builder, x: Value, slices: Sequence[AxisSlice], dropped_axes: Sequence[int]
) -> list[AxisSlice]:
    """`x[i]` is saved as `x[i:i+1]`, which is wrong for -1 and would hide an out-of-range `i`."""
    result = []
    for axis_slice in slices:
        if axis_slice.axis in dropped_axes and isinstance(axis_slice.start, Value):
            start = normalise_indexes(g, axis_slice.start, g.dim(x, axis_slice.axis))
            axis_slice = AxisSlice(axis_slice.axis, start, start + 1, 1)
        elif axis_slice.axis in dropped_axes and (axis_slice.start, axis_slice.end) == (-1, 0):
            axis_slice = AxisSlice(axis_slice.axis, -1, OPEN_BOUND, 1)
        result.append(axis_slice)
    return result


@lowers("slice", "strided_slice", operands=BOUND_SLOTS, ignores=["infer_flags"])
def slice_(
    g: Builder,
    input: Value,
    *,
    axes: Sequence[int] = (),
    starts: Ints = (),
    ends: Ints = (),
    strides: Ints = (),
    decrease_axis: Sequence[int] = (),
    python_indexing: bool = False,
) -> Value:
    x = ensure_1d(g, input) if axes else input
    steps = strides if isinstance(strides, Value) or strides else [1] * len(axes)
    dropped_axes = sorted({normalise_axis(axis, x.rank) for axis in decrease_axis})
    slices = _make_slices(g, x.rank, axes, starts, ends, steps, python_indexing)
    return g.squeeze(_apply_slices(g, x, _fix_scalar_indexes(g, x, slices, dropped_axes)), *dropped_axes)


@lowers("set_value", operands=BOUND_SLOTS, ignores=["dtype"])
def set_value(
    g: Builder,
    input: Value,
    value_tensor: Value | None = None,
    *,
    axes: Sequence[int] = (),
    starts: Ints = (),
    ends: Ints = (),
    steps: Ints = (),
    decrease_axes: Sequence[int] = (),
    none_axes: Sequence[int] = (),
    python_indexing: bool = False,
    shape: Sequence[int] = (),
    values: Any = (),
    bool_values: Any = (),
    int32_values: Any = (),
    int64_values: Any = (),
    fp16_values: Any = (),
    fp32_values: Any = (),
    fp64_values: Any = (),
) -> Value:
    x = input
    if value_tensor is None:
        value_lists = (values, bool_values, int32_values, int64_values, fp16_values, fp32_values, fp64_values)
        literal = np.asarray(next((value_list for value_list in value_lists if np.size(value_list)), ()))
        value_tensor = g.constant(literal.reshape(() if literal.size == 1 else shape), x.dtype)
    steps = steps if isinstance(steps, Value) or steps else [1] * len(axes)
    slices = _fix_scalar_indexes(
        g, x, _make_slices(g, x.rank, axes, starts, ends, steps, python_indexing), decrease_axes
    )

    # Enumerate the blocks formed by the trailing, unsliced axes. Slicing the enumeration gives the blocks to replace.
    leading_rank = max((axis_slice.axis + 1 for axis_slice in slices), default=0)
    block_indexes = _apply_slices(
        g, g.reshape(g.arange(count_elements(g, x, 0, leading_rank)), g.dims(x, 0, leading_rank)), slices
    )

    value_shape: list[int | Value] = []
    for axis in range(x.rank):
        value_shape += [1] * none_axes.count(axis)
        if axis not in decrease_axes:
            value_shape.append(g.dim(block_indexes if axis < leading_rank else x, axis))
    value_shape += [1 for axis in none_axes if axis >= x.rank]
    updates = g.Expand(ensure_1d(g, g.like(x, value_tensor)), g.ints(value_shape or [1]))
    return write_blocks(g, x, leading_rank, block_indexes, updates) if leading_rank else g.reshape(updates, g.dims(x))


@lowers("crop_tensor", "crop", operands={"shape": ["ShapeTensor"], "offsets": ["OffsetsTensor"]}, lod=None)
def crop(g: Builder, x: Value, y: Value | None = None, *, shape: Ints = (), offsets: Ints = ()) -> Value:
    """A size of -1 extends to the end of the axis."""
    sizes, starts = (
        split_elements(g, shape if y is None else g.dims(y), x.rank),
        split_elements(g, offsets, x.rank) or [0] * x.rank,
    )
    slices = []
    for axis, (size, start) in enumerate(zip(sizes, starts, strict=True)):
        (end,) = split_elements(g, g.Where(g.ints([size]) < 0, g.dim(x, axis), g.ints([size]) + start))
        if isinstance(start, Value) or isinstance(end, Value) or end > (x.shape[axis] or 0):
            g.check_range(g.ints([start, end]), 0, g.dim(x, axis) + 1, "crop bound")
        slices.append(AxisSlice(axis, start, end, 1))
    return _apply_slices(g, x, slices)


@lowers("flip", "reverse")
def flip(g: Builder, x: Value, *, axis: Sequence[int] = (), dims: Sequence[int] = ()) -> Value:
    axes = sorted({normalise_axis(flip_axis, x.rank) for flip_axis in axis or dims}) if x.rank else []
    return _apply_slices(g, x, [AxisSlice(flip_axis, -1, -OPEN_BOUND, -1) for flip_axis in axes])


@lowers("roll", operands={"shifts": ["ShiftsTensor"]})
def roll(g: Builder, x: Value, *, shifts: Ints = (), axis: Sequence[int] = (), dims: Sequence[int] = ()) -> Value:
    axis = axis or dims
    rolled = x if axis else g.flatten(x)
    for roll_axis, shift in zip(axis or [0], split_elements(g, shifts, len(axis) or 1), strict=True):
        roll_axis = normalise_axis(roll_axis, rolled.rank)
        size = rolled.shape[roll_axis]
        if size is None or isinstance(shift, Value):
            split_index: int | Value = g.Mod(-g.ints([shift]), g.Max(g.dim(rolled, roll_axis), 1))
        else:
            split_index = -shift % max(size, 1)
        if split_index != 0:
            rolled = g.Concat(
                g.slice(rolled, roll_axis, split_index), g.slice(rolled, roll_axis, 0, split_index), axis=roll_axis
            )
    return g.reshape(rolled, g.dims(x))
