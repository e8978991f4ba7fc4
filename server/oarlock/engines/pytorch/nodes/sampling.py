"""Nodes that read an image between its pixels."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from oarlock.engines.pytorch.nodes.registry import ALL_BUT_FIRST, has_float_input, translates
from oarlock.program.graph_signature import NodeSignature

_ALIGNMENTS = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
_LINEAR_MODES = {3: "linear", 4: "bilinear", 5: "trilinear"}  # by rank
_CUBIC_COEFFICIENT = -0.75


def _is_supported_resize(node: NodeSignature) -> bool:
    return has_float_input(node) and node.attrs.get("coordinate_transformation_mode", "half_pixel") in _ALIGNMENTS


@translates("Resize", host_operands=ALL_BUT_FIRST, may_grow=True, supports=_is_supported_resize)
def resize_image(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    alignment = coordinate_transformation_mode
    if sizes is None:
        assert scales is not None
        factors = scales.tolist()
        shape = [int(np.float32(size) * np.float32(factor)) for size, factor in zip(x.shape, factors, strict=True)]
    else:
        shape = sizes.tolist()
        factors = [1 if new_size == size else new_size / size for size, new_size in zip(x.shape, shape, strict=True)]
    is_spatial = x.ndim in _LINEAR_MODES and factors[:2] == [1, 1] and min(shape[2:]) > 1
    if is_spatial and (sizes is not None or all(factor % 1 == 0 for factor in factors)):
        if mode == "linear" and alignment != "asymmetric":
            return F.interpolate(x, shape[2:], mode=_LINEAR_MODES[x.ndim], align_corners=alignment == "align_corners")
        has_exact_reciprocals = all(factor in (1, 2, 4, 8, 16, 32) for factor in factors)
        if (mode, alignment, nearest_mode) == ("nearest", "asymmetric", "floor") and has_exact_reciprocals:
            return F.interpolate(x, shape[2:], mode="nearest")
    for axis in reversed(range(x.ndim)):
        if factors[axis] != 1:
            positions = _find_source_positions(x.shape[axis], shape[axis], factors[axis], alignment, x.device)
            x = _interpolate_axis(x, axis, positions, mode, nearest_mode)
    return x


def _find_source_positions(size: int, new_size: int, factor: float, alignment: str, device: torch.device) -> Tensor:
    if not size and new_size:
        raise ValueError(f"cannot resize an empty axis to {new_size}")
    pixels = torch.arange(new_size, dtype=torch.float64, device=device)
    if new_size == 1 and alignment != "half_pixel":
        return pixels.float()
    if alignment == "align_corners":
        return (pixels * (size - 1) / (new_size - 1)).float()
    return (pixels / factor if alignment == "asymmetric" else (pixels + 0.5) / factor - 0.5).float()


def _interpolate_axis(x: Tensor, axis: int, positions: Tensor, mode: str, nearest_mode: str) -> Tensor:
    def read_pixels(indexes: Tensor) -> Tensor:
        return x.index_select(axis, indexes.clamp(0, x.shape[axis] - 1).long())

    if mode == "nearest":
        shift = 0.5 if nearest_mode.startswith("round") else 0.0
        rounds_up = nearest_mode in ("ceil", "round_prefer_floor")
        return read_pixels((positions - shift).ceil() if rounds_up else (positions + shift).floor())
    left = positions.floor()
    offsets = (positions - left).to(x.dtype).reshape(-1, *[1] * (x.ndim - axis - 1))
    if mode == "linear":
        return read_pixels(left) * (1 - offsets) + read_pixels(left + 1) * offsets
    taps = [read_pixels(left + step) * _evaluate_cubic_kernel((offsets - step).abs()) for step in range(-1, 3)]
    return taps[0] + taps[1] + taps[2] + taps[3]


def _evaluate_cubic_kernel(distance: Tensor) -> Tensor:
    a = _CUBIC_COEFFICIENT
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    return torch.where(distance <= 1, near, (((distance - 5) * distance + 8) * distance - 4) * a)


def _is_supported_grid_sample(node: NodeSignature) -> bool:
    return has_float_input(node) and len(node.inputs[0].shape) in (4, 5) and node.attrs.get("mode") != "cubic"


@translates("GridSample", supports=_is_supported_grid_sample)
def sample_grid(
    x: Tensor, grid: Tensor, *, mode: str = "linear", padding_mode: str = "zeros", align_corners: int = 0
) -> Tensor:
    return F.grid_sample(x, grid, "nearest" if mode == "nearest" else "bilinear", padding_mode, bool(align_corners))


@translates("DeformConv", supports=lambda node: len(node.inputs[0].shape) == 4)
def convolve_deformable(
    x: Tensor,
    weight: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    strides: Sequence[int] = (1, 1),
    pads: Sequence[int] = (0, 0, 0, 0),
    dilations: Sequence[int] = (1, 1),
    group: int = 1,
    offset_group: int = 1,
    kernel_shape: Sequence[int] = (),
) -> Tensor:
    """Samples the input once for each kernel element, and convolves the samples with a 1x1 kernel."""
    kernel, (batch_size, channel_count) = weight.shape[2:], x.shape[:2]
    output_shape = [
        (x.shape[2 + axis] + pads[axis] + pads[2 + axis] - dilations[axis] * (kernel[axis] - 1) - 1) // strides[axis]
        + 1
        for axis in range(2)
    ]
    if list(offset.shape[2:]) != output_shape:
        raise ValueError(f"the offsets have the size {list(offset.shape[2:])}, and the output {output_shape}")
    offsets = offset.reshape(batch_size * offset_group, *kernel, 2, *output_shape)
    coordinates = []
    for axis in (1, 0):  # grid_sample takes x before y
        taps = torch.arange(kernel[axis], device=x.device).reshape(-1, *[1] * (3 - axis)) * dilations[axis]
        origins = torch.arange(output_shape[axis], device=x.device).reshape(-1, *[1] * (1 - axis)) * strides[axis]
        pixels = offsets[:, :, :, axis] + (taps + origins - pads[axis])
        coordinates.append((2 * pixels + 1) / x.shape[2 + axis] - 1)
    grid = torch.stack(coordinates, -1).flatten(1, 3)
    planes = x.reshape(batch_size * offset_group, channel_count // offset_group, *x.shape[2:])
    samples = F.grid_sample(planes, grid, align_corners=False)
    if mask is not None:
        samples = samples * mask.reshape(len(samples), 1, *samples.shape[2:])
    columns = samples.reshape(batch_size, channel_count * kernel.numel(), *output_shape)
    return F.conv2d(columns, weight.flatten(1)[:, :, None, None], bias, groups=group)
