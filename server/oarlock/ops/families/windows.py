"""Helpers for sliding-window ops: channel layout, padding and patch extraction."""

from collections.abc import Sequence
from typing import NamedTuple

from oarlock.ops import Builder, Unsupported, Value


class ChannelLayout:
    """ONNX requires channels first. The engines cancel the transposes between consecutive channels-last ops."""

    def __init__(self, data_format: str) -> None:
        self.is_channels_last = data_format.endswith("C")

    def to_channels_first(self, x: Value) -> Value:
        return x.builder.move_axis(x, -1, 1) if self.is_channels_last else x

    def from_channels_first(self, x: Value) -> Value:
        return x.builder.move_axis(x, 1, -1) if self.is_channels_last else x


class AxisPadding(NamedTuple):
    """The padding of one axis. An amount that depends on a dynamic size is a one-element vector."""

    before: int | Value
    after: int | Value


def get_size(x: Value, axis: int) -> int | Value:
    size = x.shape[axis]
    return x.builder.dim(x, axis) if size is None else size


def clamp_size(size: int | Value, minimum: int) -> int | Value:
    return size.builder.Max(size, minimum) if isinstance(size, Value) else max(size, minimum)


def divide_size(size: int | Value, divisor: int) -> int | Value:
    """Floor division. `size` must be non-negative, since the engines round negative quotients differently."""
    return size / divisor if isinstance(size, Value) else size // divisor


def resolve_paddings(
    x: Value, paddings: Sequence[int], algorithm: str, kernel_sizes: Sequence[int | Value], strides: Sequence[int]
) -> list[AxisPadding]:
    """The padding of each spatial axis of `x`, which is channels-first."""
    spatial_rank = x.rank - 2
    if algorithm == "SAME":
        return [
            _compute_same_padding(get_size(x, 2 + axis), kernel_sizes[axis], strides[axis])
            for axis in range(spatial_rank)
        ]
    if algorithm == "VALID" or not paddings:
        return [AxisPadding(0, 0)] * spatial_rank
    if len(paddings) == spatial_rank:
        return [AxisPadding(amount, amount) for amount in paddings]
    if len(paddings) == 2 * spatial_rank:
        return list(map(AxisPadding, paddings[::2], paddings[1::2]))
    raise Unsupported(f"paddings must have {spatial_rank} or {2 * spatial_rank} elements, got {paddings}")


def _compute_same_padding(size: int | Value, kernel_size: int | Value, stride: int) -> AxisPadding:
    if kernel_size == 1:
        return AxisPadding(0, 0)
    total = (
        kernel_size - 1 if stride == 1 else clamp_size(divide_size(size - 1, stride) * stride + kernel_size - size, 0)
    )
    return AxisPadding(divide_size(total, 2), total - divide_size(total, 2))


def get_static_pads(paddings: Sequence[AxisPadding]) -> list[int] | None:
    """ONNX's `pads` attribute, or None if any amount is dynamic."""
    amounts = [padding.before for padding in paddings] + [padding.after for padding in paddings]
    static_amounts = [amount for amount in amounts if isinstance(amount, int)]
    return static_amounts if len(static_amounts) == len(amounts) else None


def pad_with_zeros(g: Builder, x: Value, paddings: Sequence[AxisPadding]) -> Value:
    if get_static_pads(paddings) == [0, 0] * len(paddings):
        return x
    amounts = g.ints([0, 0, *(padding.before for padding in paddings), 0, 0, *(padding.after for padding in paddings)])
    if amounts.const is not None:
        return g.Pad(x, amounts)
    return g.Pad(x, amounts, result_shape=(*x.shape[:2], *[None] * len(paddings)))


def align_with_axis(vector: Value, axis: int, rank: int) -> Value:
    """`vector` with trailing axes of size 1, so that it broadcasts along `axis` of a tensor of `rank`."""
    trailing_rank = rank - axis % rank - vector.rank
    return vector.builder.unsqueeze(vector, *range(vector.rank, vector.rank + trailing_rank))


def extract_patches(
    g: Builder, x: Value, kernel_sizes: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> Value:
    """im2col: [N, C, *sizes] to [N, C, *kernel_sizes, *output_sizes]."""
    spatial_rank = len(kernel_sizes)
    for axis in reversed(range(spatial_rank)):
        dilated_size = dilations[axis] * (kernel_sizes[axis] - 1) + 1
        output_size = divide_size(get_size(x, 2 + axis) - dilated_size + strides[axis], strides[axis])
        taps = g.constant([[tap * dilations[axis]] for tap in range(kernel_sizes[axis])])
        x = g.Gather(x, taps + g.arange(output_size) * strides[axis], axis=2 + axis)
    return g.transpose(x, [0, 1, *range(2, x.rank, 2), *range(3, x.rank, 2)])
