"""Normalisation and dropout. As in Paddle Inference, all run in inference mode regardless of `is_test`."""

import math
from collections.abc import Sequence

import numpy as np

from oarlock.ops import Builder, Scalar, Unsupported, Value, lowers
from oarlock.ops.families.windows import ChannelLayout, align_with_axis, divide_size, get_size


def _standardise_axes(g: Builder, x: Value, axes: Sequence[int], epsilon: float) -> Value:
    centred = x - g.ReduceMean(x, list(axes))
    return centred / g.Sqrt(g.ReduceMean(centred * centred, list(axes)) + epsilon)


def _apply_channel_affine(g: Builder, x: Value, scale: Value | None, bias: Value | None, axis: int) -> Value:
    if scale is not None:
        x = x * align_with_axis(g.like(x, g.flatten(scale)), axis, x.rank)
    return x if bias is None else x + align_with_axis(g.like(x, g.flatten(bias)), axis, x.rank)


def _get_channel_axis(data_layout: str) -> int:
    return -1 if ChannelLayout(data_layout).is_channels_last else 1


@lowers(
    "batch_norm", "sync_batch_norm", "inplace_abn", outputs=["Y"], ignores=["momentum", "MomentumTensor", "use_sync_bn"]
)
def batch_norm(
    g: Builder,
    x: Value,
    mean: Value,
    variance: Value,
    scale: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-5,
    data_layout: str = "NCHW",
    use_global_stats: bool = False,
    trainable_statistics: bool = False,
    fuse_with_relu: bool = False,
    activation: str = "",
    alpha: float = 0.1,
) -> Value:
    axis = _get_channel_axis(data_layout) % x.rank
    if trainable_statistics and not use_global_stats:
        other_axes = [other for other in range(x.rank) if other != axis]
        y = _apply_channel_affine(g, _standardise_axes(g, x, other_axes, epsilon), scale, bias, axis)
    elif axis == 1 and scale is not None and bias is not None and x.dtype == scale.dtype == np.float32:
        y = g.BatchNormalization(x, scale, bias, mean, variance, epsilon=epsilon)
    else:
        gain = (1 if scale is None else scale) / g.Sqrt(variance + epsilon)
        y = _apply_channel_affine(g, x, gain, (0 if bias is None else bias) - mean * gain, axis)
    match "relu" if fuse_with_relu else activation:
        case "" | "identity":
            return y
        case "relu":
            return g.Relu(y)
        case "leaky_relu" | "leaky-relu":
            return g.LeakyRelu(y, alpha=alpha)
        case "elu":
            return g.Elu(y, alpha=alpha)
    raise Unsupported(f"activation must be 'identity', 'relu', 'leaky_relu' or 'elu', got {activation!r}")


@lowers("affine_channel")
def affine_channel(g: Builder, x: Value, scale: Value, bias: Value, *, data_layout: str = "AnyLayout") -> Value:
    """Unlike batch_norm, this op treats an unspecified `data_layout` as channels-last."""
    return _apply_channel_affine(g, x, scale, bias, 1 if data_layout == "NCHW" else -1)


@lowers("layer_norm", outputs=["Y"])
def layer_norm(
    g: Builder,
    x: Value,
    scale: Value | None = None,
    bias: Value | None = None,
    *,
    begin_norm_axis: int = 1,
    epsilon: float = 1e-5,
) -> Value:
    axis = begin_norm_axis % x.rank
    shape = [-1] if axis == x.rank - 1 else g.dims(x, axis)
    scale, bias = (
        parameter and g.like(x, parameter if parameter.rank == 1 == x.rank - axis else g.reshape(parameter, shape))
        for parameter in (scale, bias)
    )
    if scale is not None and x.dtype == np.float32:
        return g.LayerNormalization(x, scale, bias, axis=axis, epsilon=epsilon)
    y = _standardise_axes(g, x, range(axis, x.rank), epsilon)
    y = y if scale is None else y * scale
    return y if bias is None else y + bias


@lowers("rms_norm", outputs=["Y"])
def rms_norm(
    g: Builder, x: Value, scale: Value | None = None, *, normalized_shape: Sequence[int] = (), epsilon: float = 1e-5
) -> Value:
    axes = list(range(x.rank - max(len(normalized_shape), 1), x.rank))
    y = x / g.Sqrt(g.ReduceMean(x * x, axes) + epsilon)
    return y if scale is None else y * g.like(x, scale)


@lowers("instance_norm", outputs=["Y"], ignores=["momentum", "data_format"])
def instance_norm(
    g: Builder, x: Value, scale: Value | None = None, bias: Value | None = None, *, epsilon: float = 1e-5
) -> Value:
    if x.rank == 2:  # each instance is one element, which equals its mean
        return _apply_channel_affine(g, x * 0, scale, bias, 1)
    if x.dtype != np.float32:
        return _apply_channel_affine(g, _standardise_axes(g, x, range(2, x.rank), epsilon), scale, bias, 1)
    scale, bias = scale or g.full(g.dim(x, 1), 1, x.dtype), bias or g.full(g.dim(x, 1), 0, x.dtype)
    return g.InstanceNormalization(x, scale, bias, epsilon=epsilon)


@lowers("group_norm", outputs=["Y"])
def group_norm(
    g: Builder,
    x: Value,
    scale: Value | None = None,
    bias: Value | None = None,
    *,
    groups: int,
    epsilon: float = 1e-5,
    data_layout: str = "NCHW",
) -> Value:
    layout = ChannelLayout(data_layout)
    x = layout.to_channels_first(x)
    group_size = math.prod((get_size(x, axis) for axis in range(2, x.rank)), start=divide_size(get_size(x, 1), groups))
    grouped = instance_norm(g, g.reshape(x, [get_size(x, 0), groups, group_size]), epsilon=epsilon)
    return layout.from_channels_first(_apply_channel_affine(g, g.reshape(grouped, g.dims(x)), scale, bias, 1))


@lowers("lrn")
def lrn(
    g: Builder,
    x: Value,
    *,
    n: int = 5,
    k: float = 2.0,
    alpha: float = 1e-4,
    beta: float = 0.75,
    data_format: str = "NCHW",
) -> Value:
    """ONNX divides `alpha` by the window's size, and Paddle does not."""
    layout = ChannelLayout(data_format)
    return layout.from_channels_first(g.LRN(layout.to_channels_first(x), size=n, bias=k, alpha=alpha * n, beta=beta))


@lowers("data_norm", outputs=["Y"], ignores=["epsilon", "summary_decay_rate", "sync_stats", "data_layout"])
def data_norm(
    g: Builder,
    x: Value,
    batch_size: Value,
    batch_sum: Value,
    batch_square_sum: Value,
    scale_w: Value | None = None,
    bias: Value | None = None,
    *,
    slot_dim: int = -1,
    enable_scale_and_shift: bool = False,
) -> Value:
    y = (x - batch_sum / batch_size) * g.Sqrt(batch_size / batch_square_sum)
    if enable_scale_and_shift:
        y = _apply_channel_affine(g, y, scale_w, bias, 1)
    if slot_dim <= 0:
        return y
    # The first column of a slot is its show count. A slot whose show count is zero outputs zeros.
    show_counts = g.Gather(x, g.arange(g.dim(x, 1)) / slot_dim * slot_dim, axis=1)
    return g.Where(g.Abs(show_counts) < 1e-7, 0, y)


@lowers("spectral_norm")
def spectral_norm(
    g: Builder, weight: Value, u: Value, v: Value, *, dim: int = 0, power_iters: int = 1, eps: float = 1e-12
) -> Value:
    def normalise_vector(vector: Value) -> Value:
        return vector / (g.Sqrt(g.ReduceSum(vector * vector)) + eps)

    matrix = g.Flatten(g.move_axis(weight, dim, 0), axis=1)
    u, v = g.flatten(u), g.flatten(v)
    for _ in range(power_iters):
        v = normalise_vector(g.MatMul(u, matrix))
        u = normalise_vector(g.MatMul(matrix, v))
    return weight / g.ReduceSum(u * g.MatMul(matrix, v))


@lowers("dropout", "dropout_nd", ignores=["Seed", "seed", "fix_seed", "axis"])
def dropout(
    g: Builder, x: Value, *, dropout_prob: Scalar = 0.5, dropout_implementation: str = "downgrade_in_infer"
) -> Value:
    return x if dropout_implementation == "upscale_in_train" else x * g.like(x, 1 - dropout_prob)
