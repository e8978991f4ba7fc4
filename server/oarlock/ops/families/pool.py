"""Pooling: ONNX's pooling nodes where they can express the windows, and Gather along one axis at a time otherwise."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from oarlock.ops import Builder, Ints, Unsupported, Value, lowers
from oarlock.ops.families.onednn_int8 import QUANTISED_DTYPES, dequantise_tensor, quantise_tensor
from oarlock.ops.families.windows import (
    AxisPadding,
    ChannelLayout,
    align_with_axis,
    clamp_size,
    divide_size,
    get_size,
    get_static_pads,
    resolve_paddings,
)


class PoolWindows(NamedTuple):
    """The windows along one axis. They may extend beyond the input, and none is longer than `max_length`."""

    starts: Value
    ends: Value
    max_length: int | Value


class SlidingWindow(NamedTuple):
    """Windows with a fixed size and stride along one axis."""

    size: int | Value
    kernel_size: int | Value
    stride: int
    padding: AxisPadding
    ceil_mode: bool

    @property
    def output_size(self) -> int | Value:
        """Paddle divides towards zero, so an input slightly shorter than the window still gives one output."""
        slack = self.size + (self.padding.before + self.padding.after - self.kernel_size)
        return divide_size(clamp_size(slack + self.stride - 1 if self.ceil_mode else slack, 0), self.stride) + 1

    @property
    def end_padding(self) -> int | Value:
        """The end padding with which ONNX's floor mode produces every window."""
        before, after = self.padding
        if isinstance(self.size, int):
            return clamp_size((self.output_size - 1) * self.stride + self.kernel_size - self.size - before, 0)
        if self.ceil_mode:
            return after + self.stride - 1
        missing_size = self.kernel_size - 1 - before - after
        return after + min(max(missing_size, 0), self.stride - 1) if isinstance(missing_size, int) else missing_size

    def make_windows(self, g: Builder) -> PoolWindows:
        starts = g.arange(self.output_size) * self.stride - self.padding.before
        # With `exclusive` false, the divisor counts at most as much end padding as there is start padding.
        return PoolWindows(
            starts, g.Min(starts + self.kernel_size, g.ints([self.size + self.padding.before])), self.kernel_size
        )


def _split_sizes(g: Builder, sizes: Ints, spatial_rank: int) -> list[int | Value]:
    if not isinstance(sizes, Value):
        return [*sizes] * (spatial_rank if len(sizes) == 1 else 1)
    items = [g.as_size(g.cast(g.slice(sizes, 0, axis, axis + 1), np.float32)) for axis in range(spatial_rank)]
    return [item if item.const is None else int(item.const[0]) for item in items]


def _make_sliding_windows(
    x: Value,
    kernel_sizes: Sequence[int | Value],
    strides: Sequence[int],
    paddings: Sequence[AxisPadding],
    ceil_mode: bool,
) -> list[SlidingWindow]:
    geometry = enumerate(zip(kernel_sizes, strides, paddings, strict=True), 2)
    return [SlidingWindow(get_size(x, axis), *parameters, ceil_mode) for axis, parameters in geometry]


def _make_adaptive_windows(g: Builder, size: int | Value, output_size: int | Value) -> PoolWindows:
    edges = g.arange(output_size) * size
    return PoolWindows(
        edges / output_size, (edges + (size + output_size - 1)) / output_size, g.ints([size - 1]) / output_size + 2
    )


def _gather_windows(g: Builder, x: Value, axis: int, windows: PoolWindows) -> tuple[Value, Value]:
    """`x` with `axis` replaced by [window, element], and a mask of the elements that are inside their window."""
    size = g.dim(x, axis)
    indexes = g.unsqueeze(g.Max(windows.starts, 0), 1) + g.arange(windows.max_length)
    is_inside = indexes < g.unsqueeze(g.Min(windows.ends, size), 1)
    return g.Gather(x, g.Min(indexes, size - 1), axis=axis), align_with_axis(is_inside, axis, x.rank + 1)


def _pool_axis(
    g: Builder, x: Value, axis: int, windows: PoolWindows, pooling_type: str, exclusive: bool = True
) -> Value:
    elements, is_inside = _gather_windows(g, x, axis, windows)
    if pooling_type == "max":
        return g.ReduceMax(g.Where(is_inside, elements, np.finfo(np.float32).min), [axis + 1], keepdims=False)
    total = g.ReduceSum(g.Where(is_inside, elements, 0), [axis + 1], keepdims=False)
    if pooling_type == "sum":
        return total
    starts, ends, _ = windows
    lengths = g.Min(ends, g.dim(x, axis)) - g.Max(starts, 0) if exclusive else ends - starts
    return total / align_with_axis(g.like(x, lengths), axis, x.rank)


def _pool_all_axes(
    g: Builder, x: Value, windows: Sequence[PoolWindows], pooling_type: str, exclusive: bool = True
) -> Value:
    for axis, axis_windows in enumerate(windows, 2):
        x = _pool_axis(g, x, axis, axis_windows, pooling_type, exclusive)
    return x


def _find_max_indexes(g: Builder, x: Value, windows: Sequence[PoolWindows]) -> Value:
    """The flat index, within its channel, of the first maximum of each window."""
    plane_size = math.prod((get_size(x, axis) for axis in range(3, x.rank)), start=get_size(x, 2))
    flat_indexes = g.reshape(g.arange(plane_size), [1, 1, g.dims(x, 2)])
    for axis, axis_windows in enumerate(windows, 2):
        elements, is_inside = _gather_windows(g, x, axis, axis_windows)
        candidates, _ = _gather_windows(g, flat_indexes, axis, axis_windows)
        x = _pool_axis(g, x, axis, axis_windows, "max")
        is_maximum = is_inside & g.Equal(elements, g.unsqueeze(x, axis + 1))
        flat_indexes = g.ReduceMin(g.Where(is_maximum, candidates, g.ints([plane_size])), [axis + 1], keepdims=False)
    return g.cast(flat_indexes, np.int32)


def _pool_sliding(
    g: Builder, x: Value, windows: Sequence[SlidingWindow], pooling_type: str, exclusive: bool = True
) -> Value:
    pads = get_static_pads([AxisPadding(window.padding.before, window.end_padding) for window in windows])
    kernel_sizes = [window.kernel_size for window in windows if isinstance(window.kernel_size, int)]
    if pads is not None and len(kernel_sizes) == len(windows) and x.dtype != np.float64 and pooling_type != "sum":
        before, after = pads[: len(windows)], pads[len(windows) :]
        counts_padding = pooling_type == "avg" and not exclusive and any(before)
        overlaps_input = all(0 <= pad < kernel_size for pad, kernel_size in zip(pads, kernel_sizes * 2, strict=True))
        if overlaps_input and not (counts_padding and any(np.greater(after, before))):
            window_attrs = {
                "kernel_shape": kernel_sizes,
                "strides": [window.stride for window in windows],
                "pads": pads,
            }
            y = (
                g.MaxPool(x, **window_attrs)
                if pooling_type == "max"
                else g.AveragePool(x, count_include_pad=counts_padding, **window_attrs)
            )
            return _trim_extra_outputs(g, y, windows)
    return _pool_all_axes(g, x, [window.make_windows(g) for window in windows], pooling_type, exclusive)


def _trim_extra_outputs(g: Builder, y: Value, windows: Sequence[SlidingWindow]) -> Value:
    """End padding added for inputs shorter than the window can give a longer input one extra output."""
    output_sizes = {
        axis: window.output_size
        for axis, window in enumerate(windows, 2)
        if isinstance(window.size, Value) and not window.ceil_mode and window.end_padding != window.padding.after
    }
    if not output_sizes:
        return y
    return g.Slice(y, [0] * len(output_sizes), g.ints(list(output_sizes.values())), list(output_sizes))


def _pool_globally(g: Builder, x: Value, pooling_type: str, axes: Sequence[int]) -> Value:
    if pooling_type == "avg" and len(axes) == x.rank - 2 and x.dtype == np.float32:
        return g.GlobalAveragePool(x)
    return g.ReduceMax(x, list(axes)) if pooling_type == "max" else g.ReduceMean(x, list(axes))


def _pool_adaptively(g: Builder, x: Value, output_sizes: Sequence[int | Value], pooling_type: str) -> Value:
    if global_axes := [axis for axis, output_size in enumerate(output_sizes, 2) if output_size == 1]:
        x = _pool_globally(g, x, pooling_type, global_axes)
    kernel_sizes = []
    for axis, output_size in enumerate(output_sizes, 2):
        size = get_size(x, axis)
        if isinstance(size, int) and isinstance(output_size, int) and size % output_size == 0:
            kernel_sizes.append(size // output_size)
        else:
            x = _pool_axis(g, x, axis, _make_adaptive_windows(g, size, output_size), pooling_type)
            kernel_sizes.append(1)
    if max(kernel_sizes) == 1:
        return x
    windows = _make_sliding_windows(x, kernel_sizes, kernel_sizes, [AxisPadding(0, 0)] * len(kernel_sizes), False)
    return _pool_sliding(g, x, windows, pooling_type)


@lowers("pool2d", "pool3d", "lp_pool2d")
def lower_pool(
    g: Builder,
    x: Value,
    *,
    pooling_type: str,
    ksize: Ints,
    strides: Sequence[int] = (),
    paddings: Sequence[int] = (),
    global_pooling: bool = False,
    adaptive: bool = False,
    ceil_mode: bool = False,
    exclusive: bool = True,
    padding_algorithm: str = "EXPLICIT",
    data_format: str = "NCHW",
    norm_type: float = 2.0,
) -> Value:
    if pooling_type not in ("max", "avg", "lp"):
        raise Unsupported(f"pooling_type must be 'max', 'avg' or 'lp', got {pooling_type!r}")
    layout = ChannelLayout(data_format)
    source, spatial_rank = layout.to_channels_first(dequantise_tensor(g, x, 1)), x.rank - 2
    if global_pooling:
        y = _pool_globally(g, source, pooling_type, range(2, x.rank))
    elif adaptive:
        y = _pool_adaptively(g, source, _split_sizes(g, ksize, spatial_rank), pooling_type)
    else:
        kernel_sizes, strides = _split_sizes(g, ksize, spatial_rank), strides or [1] * spatial_rank
        axis_paddings = resolve_paddings(source, paddings, padding_algorithm, kernel_sizes, strides)
        windows = _make_sliding_windows(source, kernel_sizes, strides, axis_paddings, ceil_mode)
        if pooling_type != "lp":
            y = _pool_sliding(g, source, windows, pooling_type, exclusive)
        elif norm_type == math.inf:
            y = _pool_sliding(g, source, windows, "max")
        else:
            y = g.Pow(_pool_sliding(g, g.Pow(source, g.like(x, norm_type)), windows, "sum"), g.like(x, 1 / norm_type))
    return layout.from_channels_first(quantise_tensor(g, y, 1, x.dtype) if x.dtype in QUANTISED_DTYPES else y)


@lowers("max_pool2d_with_index", "max_pool3d_with_index", outputs=["Out", "Mask"])
def max_pool_with_index(
    g: Builder,
    x: Value,
    *,
    ksize: list[int],
    strides: Sequence[int] = (),
    paddings: Sequence[int] = (),
    global_pooling: bool = False,
    adaptive: bool = False,
    ceil_mode: bool = False,
) -> tuple[Value, Value]:
    spatial_rank = x.rank - 2
    if global_pooling or adaptive:
        output_sizes = [1] * spatial_rank if global_pooling else ksize
        windows = [_make_adaptive_windows(g, get_size(x, axis), size) for axis, size in enumerate(output_sizes, 2)]
        return _pool_adaptively(g, x, output_sizes, "max"), _find_max_indexes(g, x, windows)
    strides = strides or [1] * spatial_rank
    axis_paddings = resolve_paddings(x, paddings, "EXPLICIT", ksize, strides)
    sliding_windows = _make_sliding_windows(x, ksize, strides, axis_paddings, ceil_mode)
    maxima = _pool_sliding(g, x, sliding_windows, "max")
    return maxima, _find_max_indexes(g, x, [window.make_windows(g) for window in sliding_windows])


@lowers("fractional_max_pool2d", "fractional_max_pool3d", outputs=["Out", "Mask"], ignores=["return_mask"])
def fractional_max_pool(
    g: Builder, x: Value, *, output_size: list[int], kernel_size: Sequence[int] = (), random_u: float = 0.0
) -> tuple[Value, Value]:
    """Without `random_u`, Paddle samples it on each run. This uses 0.5, so that outputs are deterministic."""
    g.requires_exact_division = True  # an inexact quotient would shift the window boundaries
    geometry = enumerate(zip(output_size, kernel_size or [0] * len(output_size), strict=True), 2)
    windows = [
        _make_fractional_windows(g, g.dim(x, axis), size, window_size, random_u or 0.5)
        for axis, (size, window_size) in geometry
    ]
    return _pool_all_axes(g, x, windows, "max"), _find_max_indexes(g, x, windows)


def _make_fractional_windows(
    g: Builder, size: Value, output_size: int, kernel_size: int, random_u: float
) -> PoolWindows:
    step = g.cast(size - kernel_size, np.float32) / max(output_size - (kernel_size > 0), 1)
    phase = g.constant([random_u])
    if not kernel_size:
        base = size / output_size
        limits = g.like(step, base + 2) / step - 1, g.like(step, size + 1 - base) / step - (output_size - 1)
        phase = phase * g.Min(*limits)
    edges = g.as_size((np.arange(output_size + 1, dtype=np.float32) + phase) * step) - g.as_size(phase * step)
    starts = g.slice(edges, 0, 0, output_size)
    return (
        PoolWindows(starts, starts + kernel_size, kernel_size)
        if kernel_size
        else PoolWindows(starts, g.slice(edges, 0, 1), size / output_size + 2)
    )


@lowers("unpool", "unpool3d", ignores=["unpooling_type", "data_format"])
def unpool(
    g: Builder,
    x: Value,
    indices: Value,
    *,
    ksize: list[int],
    strides: list[int],
    paddings: list[int],
    output_size: Ints = (),
) -> Value:
    if isinstance(output_size, Value) or (output_size and min(output_size) > 0):
        sizes = _split_sizes(g, output_size, x.rank - 2)
    else:
        geometry = enumerate(zip(ksize, strides, paddings, strict=True), 2)
        sizes = [
            (get_size(x, axis) - 1) * stride - 2 * pad + kernel_size for axis, (kernel_size, stride, pad) in geometry
        ]
    plane_size, leading_dims = math.prod(sizes[1:], start=sizes[0]), g.dims(x, 0, 2)
    flat_indexes = g.check_range(g.reshape(indices, [leading_dims, -1]), 0, plane_size, "Indices")
    scattered = g.ScatterElements(
        g.full([leading_dims, plane_size], 0, x.dtype), flat_indexes, g.reshape(x, [leading_dims, -1]), axis=2
    )
    return g.reshape(scattered, [leading_dims, *sizes])
