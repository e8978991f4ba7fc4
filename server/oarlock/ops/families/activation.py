"""Activations, including those that oneDNN fusion names in `fuse_activation`.

Each lowers to the ONNX node that the engines can fuse, if there is one, and to an explicit formula for float64.
"""

import math

import numpy as np

from oarlock.ops import Builder, Unsupported, Value, lowers
from oarlock.ops.families import numeric

_MIN_SHIFTED_LOGIT = -64  # Paddle clamps logit - max(logits) to this minimum, for masked logits too
_SOFTPLUS_LINEAR_THRESHOLD = 17  # at and above this x, log(1 + exp(x)) rounds to x in float32


def _is_float64(x: Value) -> bool:
    return x.dtype == np.float64


@lowers("relu")
def relu(g: Builder, x: Value) -> Value:
    return g.Max(x, 0) if numeric.is_integer(x) else g.Relu(x)


@lowers("relu6")
def relu6(g: Builder, x: Value, *, threshold: float = 6.0) -> Value:
    return g.Clip(x, 0, threshold)


@lowers("brelu")
def brelu(g: Builder, x: Value, *, t_min: float = 0.0, t_max: float = 24.0) -> Value:
    return g.Clip(x, t_min, t_max)


@lowers("leaky_relu")
def leaky_relu(g: Builder, x: Value, *, alpha: float = 0.02) -> Value:
    return g.Where(x < 0, x * alpha, x) if _is_float64(x) else g.LeakyRelu(x, alpha=alpha)


@lowers("prelu")
def prelu(g: Builder, x: Value, alpha: Value, *, mode: str = "all", data_format: str = "NCHW") -> Value:
    if mode == "element":
        slope = g.reshape(alpha, [1, g.dims(x, 1)])
    elif mode == "channel" and x.rank > 1:
        channel_axis = 1 if data_format.startswith("NC") else x.rank - 1
        slope = g.reshape(alpha, [-1 if axis == channel_axis else 1 for axis in range(x.rank)])
    else:
        slope = g.reshape(alpha, [1] * x.rank)
    return g.Where(x > 0, x, x * slope) if _is_float64(x) or not x.rank else g.PRelu(x, slope)


@lowers("rrelu", ignores=["seed"])
def rrelu(g: Builder, x: Value, *, lower: float = 1 / 8, upper: float = 1 / 3, is_test: bool = False) -> Value:
    if not is_test:
        raise Unsupported("is_test must be true, got false: the op was saved in training mode")
    return leaky_relu(g, x, alpha=(lower + upper) / 2)


@lowers("thresholded_relu")
def thresholded_relu(g: Builder, x: Value, *, threshold: float = 1.0, value: float = 0.0) -> Value:
    return g.Where(x > threshold, x, value)


@lowers("elu")
def elu(g: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return g.Where(x > 0, x, numeric.expm1(g, x) * alpha) if _is_float64(x) else g.Elu(x, alpha=alpha)


@lowers("celu")
def celu(g: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return g.Where(x > 0, x, numeric.expm1(g, x / alpha) * alpha)


@lowers("selu")
def selu(g: Builder, x: Value, *, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772) -> Value:
    return elu(g, x, alpha=alpha) * scale


@lowers("gelu")
def gelu(g: Builder, x: Value, *, approximate: bool = False) -> Value:
    if not _is_float64(x):
        return g.Gelu(x, approximate="tanh" if approximate else "none")
    if approximate:
        return x * 0.5 * (g.Tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)) + 1)
    return x * 0.5 * (numeric.erf(g, x * math.sqrt(0.5)) + 1)


@lowers("sigmoid")
def sigmoid(g: Builder, x: Value) -> Value:
    return g.Sigmoid(numeric.cast_to_float(g, x))


@lowers("logsigmoid")
def logsigmoid(g: Builder, x: Value) -> Value:
    return -numeric.softplus(g, -x)


@lowers("swish", "silu")
def swish(g: Builder, x: Value, *, beta: float = 1.0) -> Value:
    return x * g.Sigmoid(x if beta == 1 else x * beta)


@lowers("swiglu")
def swiglu(g: Builder, x: Value, y: Value | None = None) -> Value:
    if y is None:
        x, y = g.node("Split", x, output_count=2, axis=-1, num_outputs=2)
    return swish(g, x) * y


@lowers("hard_sigmoid")
def hard_sigmoid(g: Builder, x: Value, *, slope: float = 0.2, offset: float = 0.5) -> Value:
    return g.Clip(x * slope + offset, 0, 1) if _is_float64(x) else g.HardSigmoid(x, alpha=slope, beta=offset)


@lowers("hard_swish")
def hard_swish(g: Builder, x: Value, *, threshold: float = 6.0, scale: float = 6.0, offset: float = 3.0) -> Value:
    if (threshold, scale, offset) == (6, 6, 3) and x.dtype == np.float32:
        return g.HardSwish(x)
    return x * g.Clip(x + offset, 0, threshold) / scale


@lowers("softplus", "fused_softplus")
def softplus(
    g: Builder,
    x: Value,
    *,
    beta: float = 1.0,
    threshold: float = 20.0,
    fuse_activation: str = "",
    fuse_alpha: float = 0.0,
    fuse_beta: float = 0.0,
) -> Value:
    scaled = x if beta == 1 else x * beta
    result = numeric.softplus(g, scaled) if beta == 1 else numeric.softplus(g, scaled) / beta
    if threshold < _SOFTPLUS_LINEAR_THRESHOLD or _is_float64(x):
        result = g.Where(scaled > threshold, x, result)
    return apply_fused_activation(g, result, fuse_activation, fuse_alpha, fuse_beta)


@lowers("soft_relu")
def soft_relu(g: Builder, x: Value, *, threshold: float = 40.0) -> Value:
    return numeric.softplus(g, g.Clip(x, -threshold, threshold))


@lowers("mish")
def mish(g: Builder, x: Value, *, threshold: float = 20.0) -> Value:
    return x * g.Tanh(softplus(g, x, threshold=threshold))


@lowers("softsign")
def softsign(g: Builder, x: Value) -> Value:
    return x / (g.Abs(x) + 1)


@lowers("stanh")
def stanh(g: Builder, x: Value, *, scale_a: float = 0.67, scale_b: float = 1.7159) -> Value:
    return g.Tanh(x * scale_a) * scale_b


@lowers("tanh_shrink")
def tanh_shrink(g: Builder, x: Value) -> Value:
    return x - g.Tanh(x)


@lowers("hard_shrink")
def hard_shrink(g: Builder, x: Value, *, threshold: float = 0.5) -> Value:
    return g.Where(g.Abs(x) <= threshold, 0, x)


@lowers("softshrink")
def softshrink(g: Builder, x: Value, *, lambda_: float = 0.5) -> Value:
    return x - g.Clip(x, -lambda_, lambda_)


@lowers("maxout")
def maxout(g: Builder, x: Value, *, groups: int, axis: int = 1) -> Value:
    axis %= x.rank
    grouped = g.reshape(x, [g.dims(x, 0, axis), g.dim(x, axis) / groups, groups, g.dims(x, axis + 1)])
    return g.ReduceMax(grouped, [axis + 1], keepdims=0)


@lowers("softmax", ignores=["data_format"])
def softmax(g: Builder, x: Value, *, axis: int = -1) -> Value:
    return g.Softmax(x, axis=axis) if x.rank else g.constant(1, x.dtype)


@lowers("fused_softmax_mask")
def fused_softmax_mask(g: Builder, x: Value, mask: Value) -> Value:
    return softmax(g, x + g.like(x, mask))


@lowers("log_softmax")
def log_softmax(g: Builder, x: Value, *, axis: int = -1) -> Value:
    if not x.rank:
        return g.constant(0, x.dtype)
    return g.LogSoftmax(g.Max(x - g.ReduceMax(x, [axis]), _MIN_SHIFTED_LOGIT), axis=axis)


def apply_fused_activation(g: Builder, x: Value, name: str, alpha: float = 0.0, beta: float = 0.0) -> Value:
    match name:
        case "" | "identity":
            return x
        case "relu" | "sigmoid" | "tanh" | "abs" | "sqrt":
            return g.node(name.capitalize(), x)[0]
        case "leaky_relu":
            return leaky_relu(g, x, alpha=alpha)
        case "relu6":  # the threshold is in alpha, in beta, or omitted, depending on the Paddle version
            return relu6(g, x, threshold=alpha or beta or 6.0)
        case "clip":
            return g.Clip(x, alpha, beta)
        case "swish":
            return swish(g, x, beta=alpha)
        case "hard_swish" | "hardswish":
            return hard_swish(g, x)
        case "hard_sigmoid" | "hardsigmoid":
            return hard_sigmoid(g, x, slope=alpha, offset=beta)
        case "gelu" | "gelu_erf" | "gelu_tanh":
            return gelu(g, x, approximate=name == "gelu_tanh")
        case "mish":
            return mish(g, x)
    raise Unsupported(f"unsupported fused activation {name!r}")
