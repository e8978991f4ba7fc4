"""Convolutions: standard, transposed and deformable. Paddle saves a 1-D convolution as a 2-D one."""

import math
from collections.abc import Sequence

import numpy as np

from oarlock.ops import Builder, Ints, Unsupported, Value, lowers
from oarlock.ops.families.activation import apply_fused_activation
from oarlock.ops.families.onednn_int8 import Int8Scales, dequantise_tensor
from oarlock.ops.families.windows import (
    ChannelLayout,
    align_with_axis,
    extract_patches,
    get_size,
    get_static_pads,
    pad_with_zeros,
    resolve_paddings,
)


def _add_convolution(
    g: Builder,
    x: Value,
    filter: Value,
    bias: Value | None,
    strides: Sequence[int],
    paddings: Sequence[int],
    algorithm: str,
    dilations: Sequence[int],
    groups: int,
) -> Value:
    kernel_sizes = [get_size(filter, axis) for axis in range(2, filter.rank)]
    axis_paddings = resolve_paddings(x, paddings, algorithm, kernel_sizes, strides)
    if x.dtype == np.float64:
        return _convolve_by_matmul(g, pad_with_zeros(g, x, axis_paddings), filter, bias, strides, dilations, groups)
    window_attrs = {"strides": strides, "dilations": dilations, "group": groups}
    if (pads := get_static_pads(axis_paddings)) is not None:
        return g.Conv(x, filter, bias, pads=pads, **window_attrs)
    if all(
        isinstance(kernel_size, int) and kernel_size >= stride
        for kernel_size, stride in zip(kernel_sizes, strides, strict=True)
    ):
        return g.Conv(x, filter, bias, auto_pad="SAME_UPPER", **window_attrs)
    return g.Conv(pad_with_zeros(g, x, axis_paddings), filter, bias, **window_attrs)  # ONNX's SAME would crop here


def _convolve_by_matmul(
    g: Builder,
    x: Value,
    filter: Value,
    bias: Value | None,
    strides: Sequence[int],
    dilations: Sequence[int],
    groups: int,
) -> Value:
    """im2col and MatMul: neither CPU engine has a float64 Conv, but ONNX Runtime has a float64 MatMul."""
    kernel_sizes = [kernel_size for kernel_size in filter.shape[2:] if kernel_size is not None]
    if len(kernel_sizes) != filter.rank - 2:
        raise Unsupported(f"a float64 Filter must have static spatial dimensions, got {filter.type}")
    patches = extract_patches(g, x, kernel_sizes, strides, dilations)
    patch_size = get_size(filter, 1) * math.prod(kernel_sizes)
    product = g.MatMul(
        g.reshape(filter, [groups, -1, patch_size]), g.reshape(patches, [g.dim(x, 0), groups, patch_size, -1])
    )
    y = g.reshape(product, [g.dim(x, 0), g.dim(filter, 0), g.dims(patches, x.rank)])
    return y if bias is None else y + align_with_axis(bias, 1, y.rank)


@lowers(
    "conv2d",
    "conv3d",
    "depthwise_conv2d",
    "fused_conv2d",
    "fused_conv3d",
    outputs=["Output"],
    ignores=["fuse_residual_connection"],
)
def lower_conv(
    g: Builder,
    input: Value,
    filter: Value,
    bias: Value | None = None,
    residual_data: Value | None = None,
    *,
    strides: Sequence[int] = (),
    paddings: Sequence[int] = (),
    dilations: Sequence[int] = (),
    groups: int = 1,
    padding_algorithm: str = "EXPLICIT",
    data_format: str = "NCHW",
    fuse_activation: str = "",
    fuse_alpha: float = 0.0,
    fuse_beta: float = 0.0,
    fuse_relu: bool = False,
    fuse_brelu: bool = False,
    fuse_brelu_threshold: float = 6.0,
    fuse_relu_before_depthwise_conv: bool = False,
    scale_in: float = 1.0,
    scale_weights: Sequence[float] = (1.0,),
    scale_in_eltwise: float = 1.0,
    scale_out: float = 1.0,
    force_fp32_output: bool = False,
) -> Value:
    if fuse_brelu:
        fuse_activation, fuse_alpha = "relu6", fuse_brelu_threshold
    activation = fuse_activation or ("relu" if fuse_relu else "")
    int8 = Int8Scales(g, input, scale_out, force_fp32_output)
    layout, ones = ChannelLayout(data_format), [1] * (input.rank - 2)
    x = layout.to_channels_first(dequantise_tensor(g, input, scale_in))
    y = _add_convolution(
        g,
        g.Relu(x) if fuse_relu_before_depthwise_conv else x,
        int8.prepare_weight(filter, scale_weights, axis=0),
        int8.prepare_bias(bias, filter.shape[0]),
        strides or ones,
        paddings,
        padding_algorithm,
        ones if padding_algorithm == "SAME" else dilations or ones,
        max(groups, 1),
    )
    y = layout.from_channels_first(y)
    if residual_data is not None:
        y = y + dequantise_tensor(g, residual_data, scale_in_eltwise)
    y = apply_fused_activation(g, y, activation, fuse_alpha, fuse_beta)
    return int8.quantise_result(y, activation, residual_data)


@lowers("conv2d_transpose", "conv3d_transpose", "depthwise_conv2d_transpose", outputs=["Output"])
def lower_conv_transpose(
    g: Builder,
    input: Value,
    filter: Value,
    bias: Value | None = None,
    *,
    strides: Sequence[int] = (),
    paddings: Sequence[int] = (),
    dilations: Sequence[int] = (),
    groups: int = 1,
    output_padding: Sequence[int] = (),
    output_size: Ints = (),
    padding_algorithm: str = "EXPLICIT",
    data_format: str = "NCHW",
    fuse_activation: str = "",
    fuse_alpha: float = 0.0,
    fuse_beta: float = 0.0,
    fuse_relu: bool = False,
) -> Value:
    if input.dtype == np.float64:
        raise Unsupported("Input has dtype float64, for which no engine has ConvTranspose")
    layout, spatial_rank = ChannelLayout(data_format), input.rank - 2
    x, bias = layout.to_channels_first(input), bias and g.flatten(bias)
    strides = strides or [1] * spatial_rank
    dilations = [1] * spatial_rank if padding_algorithm == "SAME" or not dilations else dilations
    kernel_sizes = [get_size(filter, axis) for axis in range(2, filter.rank)]
    axis_paddings = resolve_paddings(x, paddings, padding_algorithm, kernel_sizes, strides)
    window_attrs = {"strides": strides, "dilations": dilations, "group": max(groups, 1)}

    pads, extra_sizes = get_static_pads(axis_paddings), g.ints(output_padding or [0] * spatial_rank)
    if output_size or pads is None:
        default_sizes = g.ints(
            [
                (get_size(x, axis) - 1) * stride + (kernel_size - 1) * dilation + 1 - before - after
                for axis, (stride, kernel_size, dilation, (before, after)) in enumerate(
                    zip(strides, kernel_sizes, dilations, axis_paddings, strict=True), 2
                )
            ]
        )
        if output_size:
            extra_sizes = g.check_range(
                g.ints(output_size) - default_sizes, 0, max(strides), "output_size - default output size ="
            )
    if pads is not None and extra_sizes.const is not None:
        y = g.ConvTranspose(x, filter, bias, pads=pads, output_padding=extra_sizes.const.tolist(), **window_attrs)
    else:  # compute the largest possible result, then crop it
        y = g.ConvTranspose(x, filter, bias, output_padding=[stride - 1 for stride in strides], **window_attrs)
        starts = g.ints([padding.before for padding in axis_paddings])
        y = g.Slice(y, starts, starts + default_sizes + extra_sizes, list(range(2, x.rank)))
    return apply_fused_activation(
        g, layout.from_channels_first(y), fuse_activation or ("relu" if fuse_relu else ""), fuse_alpha, fuse_beta
    )


@lowers("deformable_conv", "deformable_conv_v1", outputs=["Output"], ignores=["im2col_step"], lod=None)
def deformable_conv(
    g: Builder,
    input: Value,
    offset: Value,
    filter: Value,
    mask: Value | None = None,
    *,
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0),
    dilations: Sequence[int] = (1, 1),
    groups: int = 1,
    deformable_groups: int = 1,
) -> Value:
    return g.DeformConv(
        *(input, filter, offset, None, mask),
        kernel_shape=filter.shape[2:],
        strides=strides,
        pads=[*paddings, *paddings],
        dilations=dilations,
        group=groups,
        offset_group=deformable_groups,
    )
