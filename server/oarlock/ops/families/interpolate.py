"""Interpolation: one Resize node where that samples the same pixels as Paddle, and Gather nodes otherwise."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from oarlock.ops import Builder, Floats, Ints, Unsupported, Value, lowers
from oarlock.ops.families.windows import ChannelLayout, align_with_axis

_MODES = {"nearest": "nearest", "linear": "linear", "bilinear": "linear", "trilinear": "linear", "bicubic": "cubic"}
_HALF_PIXEL = "pytorch_half_pixel"  # aligns pixel centres, but samples an output of size 1 at the origin
_RADIX = 256  # its product with any size is exact in float32
_CUBIC_COEFFICIENT = -0.75  # the slope of the cubic kernel one pixel from its centre


class ResizeMode(NamedTuple):
    """Resize's `mode` and `coordinate_transformation_mode`."""

    mode: str
    coordinate_mode: str

    def get_attributes(self) -> dict[str, Any]:
        rounding = "round_prefer_ceil" if self.coordinate_mode == "align_corners" else "floor"
        mode_attributes = {"nearest_mode": rounding} if self.mode == "nearest" else {}
        return {"mode": self.mode, "coordinate_transformation_mode": self.coordinate_mode, **mode_attributes}


def _get_resize_mode(method: str, align_corners: bool, align_mode: int) -> ResizeMode:
    if method not in _MODES:
        raise Unsupported(f"interp_method must be one of {list(_MODES)}, got {method!r}")
    mode = _MODES[method]
    is_half_pixel = mode == "cubic" or (mode == "linear" and align_mode == 0)
    return ResizeMode(mode, "align_corners" if align_corners else _HALF_PIXEL if is_half_pixel else "asymmetric")


def _get_output_sizes_and_scale(
    g: Builder, x: Value, size_tensor: Ints, out_size: Ints, scale: Floats, attribute_sizes: Sequence[int]
) -> tuple[Value, Floats]:
    """The output's spatial sizes, and the scale of each axis if a scale applies."""
    spatial_rank = x.rank - 2
    if size_tensor:
        return _as_size_vector(g, size_tensor, spatial_rank), []
    if not isinstance(scale, Value):
        scale = (
            []
            if min(scale, default=0) <= 0
            else list(scale) * spatial_rank
            if len(scale) == 1
            else scale[:spatial_rank]
        )
    if out_size:
        return _as_size_vector(g, out_size, spatial_rank), scale
    if not scale:
        if min(attribute_sizes[-spatial_rank:]) <= 0:
            raise Unsupported(
                f"out_d, out_h and out_w must be positive without SizeTensor, OutSize or scale, got {attribute_sizes}"
            )
        return g.ints(attribute_sizes[-spatial_rank:]), []
    # Paddle 3.3 keeps scale as a float64, and the product can then round down where the float32 product does not.
    needs_float64 = not isinstance(scale, Value) and any(float(np.float32(factor)) != factor for factor in scale)
    dtype = np.float64 if needs_float64 else np.float32
    return _as_size_vector(g, g.as_size(g.cast(g.dims(x, 2), dtype) * g.cast(scale, dtype)), spatial_rank), scale


def _as_size_vector(g: Builder, sizes: Ints, length: int) -> Value:
    vector = g.reshape(g.ints(sizes), [length])
    return vector if vector.type.bound < math.inf else g.as_size(g.cast(vector, np.float32))


def _get_exact_factors(x: Value, sizes: Value, scale: Floats) -> list[float] | None:
    """Output size / input size for each axis, or None unless each is an integer or a power of two."""
    if isinstance(scale, Value):
        return None
    if not scale and sizes.const is not None and all(x.shape[2:]):
        scale = [int(size) / (input_size or 1) for size, input_size in zip(sizes.const, x.shape[2:], strict=True)]
    is_exact = all(factor % 1 == 0 or math.frexp(factor)[0] == 0.5 for factor in scale)
    return list(scale) if scale and is_exact else None


def _is_rounding_exact(resize_mode: ResizeMode, factors: Sequence[float] | None) -> bool:
    """In nearest mode a 1-ulp error can select another pixel, so no sample position may be near a pixel boundary."""
    if resize_mode.mode != "nearest":
        return True
    if factors is None:
        return False
    if resize_mode.coordinate_mode == "align_corners":
        return all(factor == 1 or factor % 2 == 0 for factor in factors)
    return all(float(np.float32(1 / factor)) * factor >= 1 for factor in factors)


def _add_resize(
    g: Builder, x: Value, sizes: Value, factors: Sequence[float] | None, by_scale: bool, resize_mode: ResizeMode
) -> Value | None:
    """One Resize node, or None if it would differ from Paddle. `by_scale` derives positions from scale, not size."""
    if sizes.const is not None and tuple(sizes.const.tolist()) == x.shape[2:]:
        return x
    may_downsample = factors is None or min(factors) < 1
    # Paddle samples an output of size 1 half a pixel before the origin, which changes only a cubic result.
    has_single_pixel_mismatch = (
        resize_mode == ("cubic", _HALF_PIXEL) and may_downsample and (sizes.const is None or 1 in sizes.const)
    )
    if x.dtype != np.float32 or has_single_pixel_mismatch or not _is_rounding_exact(resize_mode, factors):
        return None
    if factors is not None and (by_scale or not may_downsample):
        return g.Resize(x, None, g.constant([1, 1, *factors], np.float32), **resize_mode.get_attributes())
    return (
        None if by_scale else g.Resize(x, None, None, g.ints([g.dims(x, 0, 2), sizes]), **resize_mode.get_attributes())
    )


def _compute_taps(g: Builder, position: Value, mode: str) -> list[tuple[Value, Value]]:
    """The source pixel indexes for each position, with their weights."""
    if mode == "linear":
        position = g.Max(position, 0)
    left = g.Floor(position)
    pixel, offset = g.as_size(left), position - left
    if mode == "linear":
        return [(pixel, 1 - offset), (pixel + 1, offset)]

    def compute_inner_weight(distance: Value) -> Value:
        return ((_CUBIC_COEFFICIENT + 2) * distance - (_CUBIC_COEFFICIENT + 3)) * distance * distance + 1

    def compute_outer_weight(distance: Value) -> Value:
        return (((distance - 5) * distance + 8) * distance - 4) * _CUBIC_COEFFICIENT

    weights = (
        compute_outer_weight(offset + 1),
        compute_inner_weight(offset),
        compute_inner_weight(1 - offset),
        compute_outer_weight(2 - offset),
    )
    return [(pixel + step, weight) for step, weight in enumerate(weights, -1)]


def _divide_exactly(g: Builder, dividend: Value, divisor: Value) -> Value:
    """The correctly rounded quotient of two sizes, by long division: OpenVINO's Div multiplies by the reciprocal."""
    quotient, remainder = g.like(dividend, 0), dividend
    for place_value in (_RADIX, _RADIX**2):
        digit = g.Floor(remainder * _RADIX / divisor)
        quotient, remainder = quotient + digit / place_value, remainder * _RADIX - digit * divisor
    return quotient + remainder / divisor / _RADIX**2


def _interpolate_by_gather(g: Builder, x: Value, sizes: Value, scale: Floats, resize_mode: ResizeMode) -> Value:
    """Paddle's arithmetic, one axis at a time. The last axis is first, while an upsampled image is still small."""
    input_sizes, output_sizes = g.cast(g.dims(x, 2), np.float32), g.cast(sizes, np.float32)
    if resize_mode.coordinate_mode == "align_corners":
        steps = _divide_exactly(g, input_sizes - 1, g.Max(output_sizes - 1, 1))
    elif scale:
        inverse = 1 / g.cast(scale, np.float32) if isinstance(scale, Value) else g.constant([1 / s for s in scale])
        changes_size = g.ReduceMax(g.Abs(input_sizes - output_sizes)) > 0
        steps = g.Where(changes_size, inverse, g.like(input_sizes, 1))  # Paddle copies the input if no size changes
    else:
        steps = _divide_exactly(g, input_sizes, output_sizes)
    steps = g.Where(output_sizes > 1, steps, 0)
    y = x if resize_mode.mode == "nearest" or x.dtype == np.float64 else g.cast(x, np.float32)
    for axis in reversed(range(2, x.rank)):
        output_size, step = (g.slice(vector, 0, axis - 2, axis - 1) for vector in (sizes, steps))
        index, last_index = g.cast(g.arange(output_size), np.float32), g.dim(x, axis) - 1
        position = (index + 0.5) * step - 0.5 if resize_mode.coordinate_mode == _HALF_PIXEL else index * step
        if resize_mode.mode == "nearest":
            if (
                resize_mode.coordinate_mode == "align_corners"
            ):  # `+ 0.5` would be fused, skipping the product's rounding
                position = (g.Floor(index * (step * 2)) + 1) * 0.5
            y = g.Gather(y, g.Min(g.as_size(g.Floor(position)), last_index), axis=axis)
        else:
            terms = [
                g.Gather(y, g.Min(g.Max(pixel, 0), last_index), axis=axis)
                * align_with_axis(g.like(y, weight), axis, x.rank)
                for pixel, weight in _compute_taps(g, position, resize_mode.mode)
            ]
            y = sum(terms[1:], terms[0])
    return g.like(x, y)


@lowers(*(f"{method}_interp{version}" for method in _MODES for version in ("", "_v2")))
def lower_interpolate(
    g: Builder,
    x: Value,
    *,
    size_tensor: Ints = (),
    out_size: Ints = (),
    scale: Floats = (),
    out_d: int = 0,
    out_h: int = 0,
    out_w: int = 0,
    interp_method: str = "",
    align_corners: bool = True,
    align_mode: int = 1,
    data_layout: str = "NCHW",
) -> Value:
    layout = ChannelLayout(data_layout)
    # OpenVINO's Gather corrupts int8 data.
    source = layout.to_channels_first(g.cast(x, np.float32) if x.dtype == np.int8 else x)
    resize_mode = _get_resize_mode(interp_method or g.op.type.partition("_")[0], align_corners, align_mode)
    sizes, scale = _get_output_sizes_and_scale(g, source, size_tensor, out_size, scale, [out_d, out_h, out_w])
    factors = _get_exact_factors(source, sizes, [] if out_size else scale)
    if align_corners or not g.op.type.endswith("_v2"):
        scale = []  # scale determines only the output sizes, not the sample positions
    y = None if scale and out_size else _add_resize(g, source, sizes, factors, bool(scale), resize_mode)
    return g.like(x, layout.from_channels_first(y or _interpolate_by_gather(g, source, sizes, scale, resize_mode)))


@lowers("interp_antialias", ignores=["align_mode"])
def interp_antialias(
    g: Builder,
    x: Value,
    *,
    size_tensor: Ints = (),
    out_size: Ints = (),
    scale: Floats = (),
    out_d: int = 0,
    out_h: int = 0,
    out_w: int = 0,
    interp_method: str = "bilinear",
    align_corners: bool = True,
    data_layout: str = "NCHW",
) -> Value:
    if align_corners:
        raise Unsupported("align_corners must be false with antialiasing, got true")
    layout = ChannelLayout(data_layout)
    x = layout.to_channels_first(x)
    sizes, scale = _get_output_sizes_and_scale(g, x, size_tensor, out_size, scale, [out_d, out_h, out_w])
    target = (
        [g.Concat([1.0, 1.0], g.cast(scale, np.float32), axis=0)] if scale else [None, g.ints([g.dims(x, 0, 2), sizes])]
    )
    attributes = _get_resize_mode(interp_method, False, 0).get_attributes()
    return layout.from_channels_first(
        g.Resize(x, None, *target, antialias=True, exclude_outside=True, cubic_coeff_a=-0.5, **attributes)
    )
