"""Nodes that read shapes, create tensors, or rearrange elements without an index operand."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from oarlock.engines.pytorch.nodes.registry import ALL_BUT_FIRST, translates
from oarlock.engines.pytorch.tensors import TORCH_DTYPES
from oarlock.program import Array


@translates("Shape", reads_only_shape=True)
def get_shape(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return torch.tensor(x.shape[start:end], dtype=torch.int64, device="cpu")


@translates("Size", reads_only_shape=True)
def get_size(x: Tensor) -> Tensor:
    return torch.tensor(x.numel(), device="cpu")


@translates("ConstantOfShape", host_operands=[0], may_grow=True, supports=lambda node: "value" in node.attrs)
def fill_shape(shape: Tensor, *, value: Array, device: torch.device) -> Tensor:
    return torch.full((), value.item(), dtype=TORCH_DTYPES[value.dtype], device=device).expand(_read_sizes(shape))


@translates("Range", host_operands=[0, 1, 2], may_grow=True)
def make_range(start: Tensor, limit: Tensor, delta: Tensor, *, device: torch.device) -> Tensor:
    first, step = start.item(), delta.item()
    count = max(
        int(-((first - limit.item()) // step)) if isinstance(step, int) else math.ceil((limit.item() - first) / step), 0
    )
    positions = torch.arange(count, dtype=start.dtype, device=device)
    return positions if (first, step) == (0, 1) else positions * step + first


@translates("EyeLike")
def make_identity_matrix(x: Tensor) -> Tensor:
    return torch.eye(*x.shape, dtype=x.dtype, device=x.device)


@translates("Reshape", host_operands=[1])
def reshape_tensor(x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    sizes = shape.tolist()
    if not allowzero and 0 in sizes:
        sizes = [size or x.shape[axis] for axis, size in enumerate(sizes)]
    return x.reshape(sizes)


@translates("Flatten")
def flatten_tensor(x: Tensor, *, axis: int = 1) -> Tensor:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@translates("Squeeze", host_operands=[1])
def squeeze_axes(x: Tensor, axes: Tensor | None = None) -> Tensor:
    if axes is None:
        return x.squeeze()
    result = x.squeeze(axes.tolist())
    if result.ndim != x.ndim - axes.numel():
        raise ValueError(f"cannot squeeze the axes {axes.tolist()} of the shape {list(x.shape)}")
    return result


@translates("Unsqueeze", host_operands=[1])
def unsqueeze_axes(x: Tensor, axes: Tensor) -> Tensor:
    rank = x.ndim + axes.numel()
    for axis in sorted(axis % rank for axis in axes.reshape(-1).tolist()):
        x = x.unsqueeze(axis)
    return x


@translates("Transpose")
def transpose_tensor(x: Tensor, *, perm: Sequence[int] | None = None) -> Tensor:
    return x.permute(tuple(reversed(range(x.ndim))) if perm is None else tuple(perm))


@translates("Expand", host_operands=[1], may_grow=True)
def expand_tensor(x: Tensor, shape: Tensor) -> Tensor:
    sizes = _read_sizes(shape)
    sizes = [1] * (x.ndim - len(sizes)) + sizes
    own_sizes = [1] * (len(sizes) - x.ndim) + list(x.shape)
    return x.expand([own if size == 1 else size for own, size in zip(own_sizes, sizes, strict=True)])


@translates("Tile", host_operands=[1], may_grow=True)
def tile_tensor(x: Tensor, repeats: Tensor) -> Tensor:
    return x.repeat(_read_sizes(repeats))


@translates("Concat")
def concatenate_tensors(*operands: Tensor, axis: int) -> Tensor:
    return torch.cat(operands, axis)


@translates("Split", host_operands=[1])
def split_tensor(x: Tensor, sizes: Tensor | None = None, *, axis: int = 0, num_outputs: int = 1) -> Sequence[Tensor]:
    if sizes is not None:
        return x.split_with_sizes(sizes.tolist(), axis)
    size = -(-x.shape[axis] // num_outputs)
    return x.split_with_sizes([size] * (num_outputs - 1) + [x.shape[axis] - size * (num_outputs - 1)], axis)


@translates("Slice", host_operands=ALL_BUT_FIRST)
def slice_tensor(
    x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None
) -> Tensor:
    count = starts.numel()
    axis_list = range(count) if axes is None else axes.tolist()
    step_list = [1] * count if steps is None else steps.tolist()
    for axis, start, end, step in zip(axis_list, starts.tolist(), ends.tolist(), step_list, strict=True):
        size = x.shape[axis]
        if step < 0:  # PyTorch slices only forwards, so count from the other end of a reversed copy
            x, start, end, step = x.flip(axis), -1 - max(start, -size), -1 - end, -step
        x = x[(slice(None),) * (axis % x.ndim) + (slice(*slice(start, end).indices(size)[:2], min(step, size + 1)),)]
    return x


@translates("Pad", host_operands=ALL_BUT_FIRST, may_grow=True)
def pad_tensor(
    x: Tensor, pads: Tensor, value: Tensor | None = None, axes: Tensor | None = None, *, mode: str = "constant"
) -> Tensor:
    widths = pads.tolist()
    axis_list = range(x.ndim) if axes is None else [axis % x.ndim for axis in axes.tolist()]
    by_axis = dict(zip(axis_list, zip(widths[: len(axis_list)], widths[len(axis_list) :], strict=True), strict=True))
    if mode == "constant":
        last_axis_first = [width for axis in reversed(range(x.ndim)) for width in by_axis.get(axis, (0, 0))]
        return torch.constant_pad_nd(x, last_axis_first, 0 if value is None else value.item())
    for axis, (before, after) in by_axis.items():
        if before or after:
            x = x.index_select(axis, _find_padding_sources(x.shape[axis], before, after, mode, x.device))
    return x


def _find_padding_sources(size: int, before: int, after: int, mode: str, device: torch.device) -> Tensor:
    if not size or (mode == "reflect" and max(before, after) >= size):
        raise ValueError(f"cannot pad an axis of size {size} by {before} and {after} in the mode {mode!r}")
    positions = torch.arange(-before, size + after, device=device)
    if mode == "reflect":
        return (size - 1) - (positions.abs() - (size - 1)).abs()
    return positions.clamp(0, size - 1) if mode == "edge" else positions.remainder(size)


@translates("DepthToSpace")
def move_depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    if mode == "DCR":
        x = x.unflatten(1, (blocksize**2, x.shape[1] // blocksize**2)).transpose(1, 2).flatten(1, 2)
    return torch.pixel_shuffle(x, blocksize)


@translates("Trilu", host_operands=[1])
def keep_triangle(x: Tensor, diagonal: Tensor | None = None, *, upper: int = 1) -> Tensor:
    return (torch.triu if upper else torch.tril)(x, 0 if diagonal is None else int(diagonal))


def _read_sizes(shape: Tensor) -> list[int]:
    """PyTorch would take -1 to mean an unchanged size."""
    sizes = shape.tolist()
    if min(sizes, default=0) < 0:
        raise ValueError(f"sizes must not be negative, got {sizes}")
    return sizes
