"""PaddleSlim's quantisation, in floats and with Paddle's rounding. A scale is the maximum magnitude, not the step."""

from collections.abc import Sequence

import numpy as np

from oarlock.ops import Builder, Unsupported, Value, lowers
from oarlock.ops.families.windows import align_with_axis

TIES_TO_EVEN, TIES_AWAY = 0, 1
_LARGEST_BELOW_HALF = np.nextafter(np.float32(0.5), np.float32(0))  # adding 0.5 would round 0.49999997 up to 1
_RUNNING_STATISTICS = ["InAccum", "InState", "Iter", "moving_rate", "window_size"]


def get_max_level(bit_length: int) -> int:
    return (1 << (bit_length - 1)) - 1


def _broadcast_scale(g: Builder, scale: Value, x: Value, axis: int = -1) -> Value:
    """`scale` shaped to broadcast against `x`: per channel along `axis`, or per tensor if `axis` is negative."""
    return (
        align_with_axis(g.flatten(scale), axis, x.rank) if axis >= 0 else g.scalar(g.slice(g.flatten(scale), 0, 0, 1))
    )


def _round_to_levels(g: Builder, x: Value, scale: Value, max_level: int, round_type: int) -> Value:
    scale = g.like(x, scale)
    gain = max_level * (1 / g.Where(scale <= 1e-30, scale + 1e-6, scale))
    if round_type == TIES_TO_EVEN:
        return g.Clip(g.Round(x * gain), -max_level - 1, max_level)
    magnitude = g.Floor(g.Min(g.Abs(x), scale) * gain + float(_LARGEST_BELOW_HALF))
    return g.Where(x < 0, -magnitude, magnitude)  # oneDNN cannot fuse Sign


def _dequantise_levels(g: Builder, levels: Value, scale: Value, max_level: float) -> Value:
    return g.like(scale, levels) * scale / max_level


def _fake_quantise(g: Builder, x: Value, scale: Value, bit_length: int, round_type: int) -> Value:
    levels = _round_to_levels(g, x, scale, get_max_level(bit_length), round_type)
    return (
        _dequantise_levels(g, levels, g.like(x, scale), get_max_level(bit_length))
        if "dequantize" in g.op.type
        else levels
    )


@lowers("fake_quantize_abs_max", "fake_quantize_dequantize_abs_max", outputs=["Out", "OutScale"])
def lower_abs_max_quantise(
    g: Builder, x: Value, *, bit_length: int = 8, round_type: int = TIES_AWAY
) -> tuple[Value, Value]:
    scale = g.ReduceMax(g.Abs(g.flatten(x)))
    return _fake_quantise(g, x, g.scalar(scale), bit_length, round_type), scale


@lowers(
    "fake_channel_wise_quantize_abs_max", "fake_channel_wise_quantize_dequantize_abs_max", outputs=["Out", "OutScale"]
)
def lower_channel_wise_quantise(
    g: Builder, x: Value, *, bit_length: int = 8, round_type: int = TIES_AWAY, quant_axis: int = 0
) -> tuple[Value, Value]:
    other_axes = [axis for axis in range(x.rank) if axis != quant_axis]
    scale = g.ReduceMax(g.Abs(x), other_axes) if other_axes else g.Abs(x)
    return _fake_quantise(g, x, scale, bit_length, round_type), g.flatten(scale)


@lowers(
    "fake_quantize_range_abs_max",
    "fake_quantize_moving_average_abs_max",
    "fake_quantize_dequantize_moving_average_abs_max",
    ignores=_RUNNING_STATISTICS,
)
def lower_calibrated_quantise(
    g: Builder, x: Value, in_scale: Value, *, bit_length: int = 8, round_type: int = TIES_AWAY
) -> Value:
    return _fake_quantise(g, x, _broadcast_scale(g, in_scale, x), bit_length, round_type)


@lowers("moving_average_abs_max_scale", ignores=_RUNNING_STATISTICS)
def moving_average_abs_max_scale(g: Builder, x: Value) -> Value:
    return x


@lowers("fake_dequantize_max_abs", "dequantize_abs_max")
def lower_abs_max_dequantise(g: Builder, x: Value, scale: Value, *, max_range: float) -> Value:
    return _dequantise_levels(g, x, _broadcast_scale(g, scale, x), max_range)


@lowers("fake_channel_wise_dequantize_max_abs")
def fake_channel_wise_dequantize_max_abs(
    g: Builder,
    x: Value,
    scales: list[Value],
    *,
    quant_bits: Sequence[int] = (8,),
    quant_axis: int = 0,
    x_num_col_dims: int = 1,
) -> Value:
    """With one scale, `x` is a weight. With two, `x` is a product, and they scale its weight and its input."""
    if len(scales) == 1:
        return _dequantise_levels(g, x, _broadcast_scale(g, scales[0], x, quant_axis), get_max_level(quant_bits[0]))
    max_level = get_max_level(quant_bits[0]) * get_max_level(quant_bits[1])
    return _dequantise_levels(
        g, x * _broadcast_scale(g, scales[0], x, x_num_col_dims), _broadcast_scale(g, scales[1], x), max_level
    )


@lowers("dequantize_log")
def dequantize_log(g: Builder, x: Value, dict_: Value) -> Value:
    """The low seven bits index a magnitude in `dict_`, and the high bit is the sign."""
    codes = g.cast(x, np.int32)
    is_negative = codes < 0
    magnitudes = g.Gather(dict_, g.check_range(g.Where(is_negative, codes + 128, codes), 0, g.dim(dict_, 0), "X"))
    return g.Where(is_negative, -magnitudes, magnitudes)


@lowers("quantize_linear", "dequantize_linear", outputs=["Y"], ignores=["ZeroPoint", "qmin", *_RUNNING_STATISTICS])
def lower_linear_quantisation(
    g: Builder,
    x: Value,
    scale: Value,
    *,
    quant_axis: int = 0,
    bit_length: int = 8,
    qmax: int = 0,
    round_type: int = TIES_TO_EVEN,
    only_observer: bool = False,
) -> Value:
    """Paddle's kernels are symmetric: they read neither ZeroPoint nor `qmin`."""
    if only_observer:
        return x
    if qmax in (448, 57344):
        raise Unsupported(f"qmax {qmax} selects float8, which is not supported")
    scale, max_level = _broadcast_scale(g, scale, x, quant_axis), qmax or get_max_level(bit_length)
    if g.op.type == "dequantize_linear":
        return _dequantise_levels(g, x, scale, max_level)
    return _round_to_levels(g, x, scale, max_level, round_type)
