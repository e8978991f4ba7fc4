"""Fused ops that only Paddle's optimiser emits. Those with an unfused form are defined together with it."""

import functools
from collections.abc import Sequence

from oarlock.ops import Builder, Value, lowers
from oarlock.ops.families.onednn_int8 import dequantise_tensor, quantise_tensor


@lowers("fused_transpose", ignores=["data_format"])
def fused_transpose(
    g: Builder,
    x: Value,
    *,
    axis: list[int],
    fused_squeeze2_axes: Sequence[int] = (),
    fused_unsqueeze2_axes: Sequence[int] = (),
    fused_reshape2_shape: Sequence[int] = (),
    scale: float = 1.0,
    shift: float = 0.0,
    output_data_type: str = "",
) -> Value:
    y = g.transpose(g.squeeze(x, *fused_squeeze2_axes), axis)
    if fused_unsqueeze2_axes:
        y = functools.reduce(g.unsqueeze, fused_unsqueeze2_axes, y)
    elif fused_reshape2_shape:
        y = g.reshape(y, fused_reshape2_shape, copy_zeros=True)
    if output_data_type in ("int8", "uint8"):
        return quantise_tensor(g, y, scale, output_data_type, shift)
    return dequantise_tensor(g, y, 1 / scale, shift) if output_data_type == "fp32" else y


@lowers("fusion_repeated_fc_relu")
def fusion_repeated_fc_relu(g: Builder, x: Value, w: list[Value], bias: list[Value]) -> Value:
    for weight, layer_bias in zip(w, bias, strict=True):
        x = g.Relu(g.MatMul(x, weight) + g.flatten(layer_bias))
    return x


@lowers("fusion_squared_mat_sub")
def fusion_squared_mat_sub(g: Builder, x: Value, y: Value, *, scalar: float = 1.0) -> Value:
    """The pairwise term of a factorisation machine."""
    product = g.MatMul(x, y)
    return (product * product - g.MatMul(x * x, y * y)) * scalar
