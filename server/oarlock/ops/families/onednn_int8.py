"""The int8 ops and attributes that Paddle's oneDNN passes and Oarlock's emit. Here quantised = real * scale."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from oarlock.ops import Builder, Unsupported, Value, lowers

QUANTISED_DTYPES = (np.int8, np.uint8)
_NEGLIGIBLE_BIAS = 1e-30  # a bias of zero would be optimised away


def quantise_tensor(g: Builder, x: Value, scale: float, dtype: DTypeLike, shift: float = 0) -> Value:
    """Rounds ties to even, and saturates."""
    if np.dtype(dtype) == np.int8:  # OpenVINO adds 128 before rounding, which loses the low bits that decide a near tie
        x, scale = g.Round(x * scale), 1
    return g.QuantizeLinear(x, np.float32(1 / scale), g.constant(shift, dtype))


def dequantise_tensor(g: Builder, x: Value, scale: float, shift: float = 0) -> Value:
    """OpenVINO uses an int8 kernel for an op whose operands all come from DequantizeLinear."""
    if x.dtype not in QUANTISED_DTYPES:
        return x
    return g.DequantizeLinear(x, np.float32(1 / (scale or 1)), g.constant(shift, x.dtype))


class Int8Scales:
    """The quantisation scales of one op. As in Paddle, they apply only if its first input is int8 or uint8."""

    def __init__(self, g: Builder, first_input: Value, scale_out: float, force_fp32_output: bool) -> None:
        self._g, self._is_quantised = g, first_input.dtype in QUANTISED_DTYPES
        self._scale_out, self._force_fp32_output = scale_out, force_fp32_output

    def prepare_weight(self, weight: Value, scales: Sequence[float], axis: int) -> Value:
        """Paddle stores weights as floats, and its kernel quantises them."""
        if not self._is_quantised:
            return weight
        if weight.const is None:
            raise Unsupported(f"the weight must be constant if the input is quantised, got a run-time {weight.type}")
        scale = np.broadcast_to(
            np.array([value if 0 < abs(value) < np.inf else 1 for value in scales], np.float32),
            weight.const.shape[axis],
        )
        if weight.dtype != np.int8:
            levels = np.rint(weight.const * scale.reshape(-1, *[1] * (weight.rank - axis - 1)))
            weight = self._g.constant(np.clip(levels, -128, 127), np.int8)
        return self._g.DequantizeLinear(weight, 1 / scale, np.zeros(len(scale), np.int8), axis=axis)

    def prepare_bias(self, bias: Value | None, channel_count: int | None) -> Value | None:
        """Without a bias, OpenVINO propagates the scales past later ops, and applies them twice after a mean."""
        bias = bias and self._g.flatten(bias)
        if not self._is_quantised or (bias is not None and (bias.const is None or bias.const.any())):
            return bias
        return self._g.constant(np.full(channel_count or 1, _NEGLIGIBLE_BIAS, np.float32))

    def quantise_result(self, y: Value, activation: str = "", residual: Value | None = None) -> Value:
        """Paddle adds the residual in place, so the result has the dtype of `residual`."""
        if not self._is_quantised or self._force_fp32_output:
            return y
        if residual is not None and residual.dtype in QUANTISED_DTYPES:
            return quantise_tensor(self._g, y, self._scale_out, residual.dtype)
        return quantise_tensor(self._g, y, self._scale_out, np.uint8 if activation in ("relu", "relu6") else np.int8)


@lowers("quantize", outputs=["Output"], ignores=["output_format"])
def quantize(
    g: Builder,
    input: Value,
    *,
    scale: float = 1.0,
    shift: float = 0.0,
    is_negative_input: bool = False,
    bfloat16: bool = False,
) -> Value:
    """Conversion to bfloat16 is skipped: precision is reduced only if the user enables that."""
    if bfloat16:
        return input
    return quantise_tensor(g, input, scale, np.int8 if is_negative_input and not shift else np.uint8, shift)


@lowers("dequantize", outputs=["Output"], ignores=["is_negative_input", "bfloat16", "output_format"])
def dequantize(g: Builder, input: Value, *, scale: float = 1.0, shift: float = 0.0) -> Value:
    return dequantise_tensor(g, input, scale, shift)


@lowers("requantize", outputs=["Output"])
def requantize(
    g: Builder,
    input: Value,
    *,
    scale_in: float = 1.0,
    scale_out: float = 1.0,
    shift_in: float = 0.0,
    shift_out: float = 0.0,
) -> Value:
    dtype = np.uint8 if shift_in or shift_out else input.dtype
    return quantise_tensor(g, dequantise_tensor(g, input, scale_in, shift_in), scale_out, dtype, shift_out)
