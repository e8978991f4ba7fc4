"""Ops that move elements between the channel, spatial and temporal axes."""

from collections.abc import Sequence

import numpy as np

from oarlock.ops import Builder, Unsupported, Value, lowers
from oarlock.ops.families.windows import (
    AxisPadding,
    ChannelLayout,
    divide_size,
    extract_patches,
    get_size,
    pad_with_zeros,
)


@lowers("pixel_shuffle")
def pixel_shuffle(g: Builder, x: Value, *, upscale_factor: int = 1, data_format: str = "NCHW") -> Value:
    layout = ChannelLayout(data_format)
    return layout.from_channels_first(g.DepthToSpace(layout.to_channels_first(x), blocksize=upscale_factor, mode="CRD"))


@lowers("pixel_unshuffle")
def pixel_unshuffle(g: Builder, x: Value, *, downscale_factor: int = 1, data_format: str = "NCHW") -> Value:
    layout, factor = ChannelLayout(data_format), downscale_factor
    x = layout.to_channels_first(x)
    batch_size, channel_count = get_size(x, 0), get_size(x, 1)
    height, width = (divide_size(get_size(x, axis), factor) for axis in (2, 3))
    blocks = g.transpose(g.reshape(x, [batch_size, channel_count, height, factor, width, factor]), [0, 1, 3, 5, 2, 4])
    return layout.from_channels_first(g.reshape(blocks, [batch_size, channel_count * factor**2, height, width]))


@lowers("space_to_depth")
def space_to_depth(g: Builder, x: Value, *, blocksize: int = 2) -> Value:
    """Darknet's `reorg`: a depth-to-space whose result is reshaped to the space-to-depth output shape."""
    height, width = (divide_size(get_size(x, axis), blocksize) for axis in (2, 3))
    shape = [get_size(x, 0), get_size(x, 1) * blocksize**2, height, width]
    return g.reshape(g.DepthToSpace(x, blocksize=blocksize, mode="DCR"), shape)


@lowers("channel_shuffle")
def channel_shuffle(g: Builder, x: Value, *, groups: int, data_format: str = "NCHW") -> Value:
    axis = x.rank - 1 if ChannelLayout(data_format).is_channels_last else 1
    grouped = g.reshape(x, [g.dims(x, 0, axis), groups, divide_size(get_size(x, axis), groups), g.dims(x, axis + 1)])
    return g.reshape(g.move_axis(grouped, axis, axis + 1), g.dims(x))


@lowers("shuffle_channel")
def shuffle_channel(g: Builder, x: Value, *, group: int = 1) -> Value:
    return channel_shuffle(g, x, groups=group)


@lowers("temporal_shift")
def temporal_shift(
    g: Builder, x: Value, *, seg_num: int, shift_ratio: float = 0.25, data_format: str = "NCHW"
) -> Value:
    """One group of channels comes from the previous frame, and one from the next frame."""
    axis = x.rank if ChannelLayout(data_format).is_channels_last else 2
    clips = g.reshape(x, [divide_size(get_size(x, 0), seg_num), seg_num, g.dims(x, 1)])
    channel_count = g.cast(g.dim(clips, axis), np.float32)
    first_end, second_end = g.as_size(channel_count * shift_ratio), g.as_size(channel_count * 2 * shift_ratio)

    def shift_frames(channel_group: Value, frame_offset: int) -> Value:
        before, after = max(frame_offset, 0), max(-frame_offset, 0)
        padded = g.Pad(channel_group, [0, before, *[0] * x.rank, after, *[0] * (x.rank - 1)])
        return g.slice(padded, 1, after, after + seg_num)

    shifted_groups = (
        shift_frames(g.slice(clips, axis, 0, first_end), 1),
        shift_frames(g.slice(clips, axis, first_end, second_end), -1),
    )
    return g.reshape(g.Concat(*shifted_groups, g.slice(clips, axis, second_end), axis=axis), g.dims(x))


def _parse_paddings(paddings: Sequence[int]) -> list[AxisPadding]:
    if len(paddings) != 4:
        raise Unsupported(f"paddings must have 4 elements [top, left, bottom, right], got {paddings}")
    return list(map(AxisPadding, paddings[:2], paddings[2:]))


@lowers("unfold", outputs=["Y"])
def unfold(
    g: Builder, x: Value, *, kernel_sizes: list[int], strides: list[int], paddings: list[int], dilations: list[int]
) -> Value:
    patches = extract_patches(g, pad_with_zeros(g, x, _parse_paddings(paddings)), kernel_sizes, strides, dilations)
    patch_size = get_size(x, 1) * (kernel_sizes[0] * kernel_sizes[1])
    return g.reshape(patches, [get_size(x, 0), patch_size, get_size(patches, 4) * get_size(patches, 5)])


@lowers("fold", outputs=["Y"])
def fold(
    g: Builder,
    x: Value,
    *,
    output_sizes: list[int],
    kernel_sizes: list[int],
    strides: list[int],
    paddings: list[int],
    dilations: list[int],
) -> Value:
    """Each element is added at the position from which `unfold` would read it."""
    height, width = (
        size + before + after for size, (before, after) in zip(output_sizes, _parse_paddings(paddings), strict=True)
    )
    flat_indexes = extract_patches(
        g, g.reshape(g.arange(height * width), [1, 1, height, width]), kernel_sizes, strides, dilations
    )
    leading_dims = [get_size(x, 0), divide_size(get_size(x, 1), kernel_sizes[0] * kernel_sizes[1])]
    flat_indexes = g.flatten(flat_indexes)
    columns = g.reshape(x, [*leading_dims, get_size(flat_indexes, 0)])
    zeros = g.full([*leading_dims, height * width], 0, x.dtype)
    summed = g.ScatterElements(zeros, g.Expand(flat_indexes, g.dims(columns)), columns, axis=2, reduction="add")
    ends = [paddings[0] + output_sizes[0], paddings[1] + output_sizes[1]]
    return g.Slice(g.reshape(summed, [*leading_dims, height, width]), paddings[:2], ends, [2, 3])
