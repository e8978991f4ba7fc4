"""Matrix products, convolutions, pooling and normalisation."""

import functools
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from oarlock.engines.pytorch.nodes.registry import has_float_input, translates
from oarlock.program.graph_signature import NodeSignature

# By the number of spatial axes.
_CONVOLUTIONS = {1: F.conv1d, 2: F.conv2d, 3: F.conv3d}
_TRANSPOSED_CONVOLUTIONS = {1: F.conv_transpose1d, 2: F.conv_transpose2d, 3: F.conv_transpose3d}
_MAX_POOLS = {1: F.max_pool1d, 2: F.max_pool2d, 3: F.max_pool3d}
_AVERAGE_POOLS = {1: F.avg_pool1d, 2: F.avg_pool2d, 3: F.avg_pool3d}


def _is_spatial_layer(node: NodeSignature) -> bool:
    has_known_padding = node.attrs.get("auto_pad", "NOTSET") in ("NOTSET", "SAME_UPPER")
    return (
        has_float_input(node) and 3 <= len(node.inputs[0].shape) <= 5 and has_known_padding and len(node.outputs) == 1
    )


translates("MatMul", supports=has_float_input)(torch.matmul)


@translates("Einsum", supports=has_float_input)
def contract_tensors(*operands: Tensor, equation: str) -> Tensor:
    return torch.einsum(equation, *operands)


@translates("Conv", supports=_is_spatial_layer)
def convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    strides: Sequence[int] = (),
    pads: Sequence[int] = (),
    dilations: Sequence[int] = (),
    group: int = 1,
    auto_pad: str = "NOTSET",
    kernel_shape: Sequence[int] = (),
) -> Tensor:
    rank = x.ndim - 2
    strides, dilations, pads = strides or [1] * rank, dilations or [1] * rank, pads or [0] * 2 * rank
    if auto_pad == "SAME_UPPER":
        geometry = zip(x.shape[2:], weight.shape[2:], strides, dilations, strict=True)
        totals = [max((span - 1) * dilation - (size - 1) % stride, 0) for size, span, stride, dilation in geometry]
        pads = [total // 2 for total in totals] + [total - total // 2 for total in totals]
    if pads[:rank] != pads[rank:]:
        x, pads = _pad_spatial_axes(x, pads), [0] * rank
    return _CONVOLUTIONS[rank](x, weight, bias, strides, pads[:rank], dilations, group)


@translates("ConvTranspose", supports=_is_spatial_layer)
def convolve_transposed(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    strides: Sequence[int] = (),
    pads: Sequence[int] = (),
    dilations: Sequence[int] = (),
    group: int = 1,
    output_padding: Sequence[int] = (),
    kernel_shape: Sequence[int] = (),
) -> Tensor:
    rank = x.ndim - 2
    pads = pads or [0] * 2 * rank
    is_symmetric = pads[:rank] == pads[rank:]
    padding = pads[:rank] if is_symmetric else 0
    y = _TRANSPOSED_CONVOLUTIONS[rank](
        x, weight, bias, strides or 1, padding, output_padding or 0, group, dilations or 1
    )
    return y if is_symmetric else _pad_spatial_axes(y, [-width for width in pads])


@translates("MaxPool", supports=_is_spatial_layer)
def pool_maximum(
    x: Tensor, *, kernel_shape: Sequence[int], strides: Sequence[int] = (), pads: Sequence[int] = ()
) -> Tensor:
    rank = x.ndim - 2
    if not _is_native_padding(pads, kernel_shape):
        x, pads = _pad_spatial_axes(x, pads, -torch.inf), ()
    return _MAX_POOLS[rank](x, kernel_shape, strides or 1, pads[:rank] or 0)


@translates("AveragePool", supports=_is_spatial_layer)
def pool_average(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (),
    pads: Sequence[int] = (),
    count_include_pad: int = 0,
) -> Tensor:
    rank = x.ndim - 2
    pool = functools.partial(_AVERAGE_POOLS[rank], kernel_size=kernel_shape, stride=strides or 1)
    if _is_native_padding(pads, kernel_shape) and rank < 3:  # avg_pool3d rejects an input smaller than its window
        return pool(x, padding=pads[:rank] or 0, count_include_pad=bool(count_include_pad))
    means = pool(_pad_spatial_axes(x, pads))
    return means if count_include_pad else means / pool(_pad_spatial_axes(x.new_ones(1, 1, *x.shape[2:]), pads))


@translates("GlobalAveragePool")
def pool_global_average(x: Tensor) -> Tensor:
    return x.mean(tuple(range(2, x.ndim)), keepdim=True)


@translates("BatchNormalization", supports=lambda node: len(node.inputs[0].shape) > 1)
def normalise_batch(
    x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, *, epsilon: float = 1e-5
) -> Tensor:
    gain = scale * torch.rsqrt(variance + epsilon)
    shape = (-1, *[1] * (x.ndim - 2))
    return torch.addcmul(bias.reshape(shape), x - mean.reshape(shape), gain.reshape(shape)).to(x.dtype)


@translates("LayerNormalization", supports=lambda node: len(node.outputs) == 1)
def normalise_layer(
    x: Tensor, scale: Tensor, bias: Tensor | None = None, *, axis: int = -1, epsilon: float = 1e-5
) -> Tensor:
    shape = x.shape[axis:]
    return F.layer_norm(x, shape, scale.reshape(shape), None if bias is None else bias.reshape(shape), epsilon)


@translates("InstanceNormalization")
def normalise_instance(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    shape = (-1, *[1] * (x.ndim - 2))
    return torch.addcmul(bias.reshape(shape), F.layer_norm(x, x.shape[2:], eps=epsilon), scale.reshape(shape))


@translates("LRN", supports=lambda node: node.attrs["size"] % 2 == 1)
def normalise_local_response(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    return F.local_response_norm(x, size, alpha, beta, bias)


def _is_native_padding(pads: Sequence[int], kernel_shape: Sequence[int]) -> bool:
    """PyTorch's pooling pads both sides equally, by at most half a window."""
    rank = len(kernel_shape)
    return pads[:rank] == pads[rank:] and all(2 * pad <= span for pad, span in zip(pads, kernel_shape, strict=False))


def _pad_spatial_axes(x: Tensor, pads: Sequence[int], value: float = 0.0) -> Tensor:
    """`pads` is in ONNX's order: before each axis, then after each. A negative one crops."""
    rank = len(pads) // 2
    return F.pad(x, [pads[side + axis] for axis in reversed(range(rank)) for side in (0, rank)], value=value)
