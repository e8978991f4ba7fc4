"""Algebraic rewrites of convolutions that save multiplications, and that neither CPU engine performs."""

from typing import NamedTuple

import numpy as np

from oarlock.passes.graph import Graph
from oarlock.passes.matcher import Chain, Declined, RuleResult, check_op_versions
from oarlock.passes.registry import rewrite
from oarlock.passes.rules.affine import LINEAR_PARAMETERS, get_conv_parameters
from oarlock.program import Array, Op

_CONVS = {"conv2d": 1}
_TRANSPOSED_CONVS = {"conv2d_transpose": 2}
_POINTWISE_ACTIVATIONS = {"relu": 0, "relu6": 0, "leaky_relu": 1, "swish": 0, "hard_swish": 0}
_SIMD_LANE_COUNT = 16  # float32 lanes of the widest SIMD register; fewer output channels leave lanes unused


class PlainConv(NamedTuple):
    """An ungrouped, channels-first convolution with constant weights, symmetric padding and no fused operations."""

    source: str
    weight: Array
    bias: Array
    strides: list[int]
    paddings: list[int]

    @property
    def kernel_shape(self) -> list[int]:
        return list(self.weight.shape[2:])

    @property
    def is_pointwise(self) -> bool:
        return self.kernel_shape == self.strides == [1, 1] and not any(self.paddings)

    def to_op(self, graph: Graph, op_type: str, output_name: str) -> Op:
        dtype = self.weight.dtype
        inputs = {"Input": [self.source], "Filter": [graph.add_constant(f"{output_name}.w", self.weight)]}
        if self.bias.any():
            inputs["Bias"] = [graph.add_constant(f"{output_name}.b", self.bias.astype(dtype))]
        attrs = {"strides": self.strides, "paddings": self.paddings, "dilations": [1, 1], "groups": 1}
        return Op(op_type, inputs, {"Output": [output_name]}, attrs)


def _as_plain_conv(graph: Graph, op: Op) -> PlainConv | None:
    attrs, parameters = op.attrs, get_conv_parameters(graph, op)
    if (
        isinstance(parameters, Declined)
        or graph.extras(op, LINEAR_PARAMETERS)
        or op.inputs.keys() - {"Input", "Filter", "Bias"}
    ):
        return None
    if attrs.get("output_size") or any(attrs.get("output_padding", ())):
        return None
    strides, paddings = list(attrs.get("strides", [1, 1])), list(attrs.get("paddings", [0, 0]))
    if len(paddings) == 4 and paddings[::2] == paddings[1::2]:
        paddings = paddings[::2]
    is_dense = (
        attrs.get("groups", 1) == 1 and set(attrs.get("dilations", ())) <= {1} and attrs.get("data_format") != "NHWC"
    )
    has_symmetric_padding = (
        attrs.get("padding_algorithm", "EXPLICIT") == "EXPLICIT" and len(paddings) == len(strides) == 2
    )
    return (
        PlainConv(op.inputs["Input"][0], *parameters, strides, paddings) if is_dense and has_symmetric_padding else None
    )


@rewrite("conv_conv_fuse_pass", Chain(_CONVS, _CONVS), _CONVS)
def merge_linear_convs(graph: Graph, first_op: Op, second_op: Op) -> RuleResult:
    """conv(conv(x, a), b) = conv(x, b @ a), when one of the two is 1x1 and no op lies between them."""
    first, second = _as_plain_conv(graph, first_op), _as_plain_conv(graph, second_op)
    if first is None or second is None or second.source != first_op.output_names[0]:
        return None
    if not second.is_pointwise and not (first.is_pointwise and not (any(second.paddings) and first.bias.any())):
        return Declined("neither conv is 1x1, or the first has a bias and the second has padding")
    spatial_conv = first if second.is_pointwise else second
    merged_size = len(second.weight) * first.weight.shape[1] * np.prod(spatial_conv.kernel_shape)
    if merged_size >= first.weight.size + second.weight.size:
        return Declined("the merged filter would not be smaller than the two filters")
    second_weight, first_weight = second.weight.astype(np.float64), first.weight.astype(np.float64)
    if second.is_pointwise:
        weight = np.tensordot(second_weight[:, :, 0, 0], first_weight, 1)
    else:
        weight = np.tensordot(second_weight, first_weight[:, :, 0, 0], (1, 0)).transpose(0, 3, 1, 2)
    bias = second.bias + second_weight.sum((2, 3)) @ first.bias
    merged = spatial_conv._replace(source=first.source, weight=weight.astype(first.weight.dtype), bias=bias)
    return merged.to_op(graph, "conv2d", second_op.output_names[0])


def _match_upsampling(graph: Graph, name: str) -> tuple[Op, int] | None:
    """If `name` is produced by repeating each pixel s x s times, that op and s."""
    op = graph.producer(name)
    if op is None or op.type not in ("nearest_interp", "nearest_interp_v2") or not graph.has_single_use(name):
        return None
    attrs, scales = op.attrs, set(np.ravel(op.attrs.get("scale", ())).tolist())
    if op.inputs.keys() != {"X"} or not graph.is_stable(op.inputs["X"][0]) or check_op_versions(graph, [op], {}):
        return None
    if attrs.get("align_corners", True) or attrs.get("data_layout") == "NHWC" or len(scales) != 1:
        return None
    # Paddle computes the source pixel's index in float32, which is exact only for powers of two.
    return (op, int(scale)) if (scale := scales.pop()) in (2, 4, 8, 16) else None


def _make_low_resolution_conv(conv: PlainConv, source: str, weight: Array, scale: int) -> PlainConv:
    """The equivalent transposed conv of the low-resolution map: the flipped kernel, summed over all s x s offsets."""
    height, width = conv.kernel_shape
    summed_kernel = np.zeros((*weight.shape[1::-1], height + scale - 1, width + scale - 1))
    for row, column in np.ndindex(scale, scale):
        summed_kernel[:, :, row : row + height, column : column + width] += weight[:, :, ::-1, ::-1].swapaxes(0, 1)
    paddings = [size - 1 - padding for size, padding in zip(conv.kernel_shape, conv.paddings, strict=True)]
    return PlainConv(source, summed_kernel.astype(weight.dtype), np.zeros(len(weight)), [scale, scale], paddings)


@rewrite("upsample_conv_fuse_pass", Chain("concat", _CONVS), _CONVS)
def convolve_before_upsampling(graph: Graph, concat: Op, conv_op: Op) -> RuleResult:
    """conv(concat(a, up(b)), [u, v]) = conv(a, u) + conv_transpose(b, v'), where `up` repeats pixels.

    With a k x k kernel and an upsampling factor s, this takes (k + s - 1)^2 products per source pixel, not (k * s)^2.
    """
    conv, parts = _as_plain_conv(graph, conv_op), concat.inputs["X"]
    upsampled = {name: match for name in parts if (match := _match_upsampling(graph, name))}
    if conv is None or not upsampled or conv.source != concat.output_names[0]:
        return None
    channel_counts = [graph.type(name).shape[1] or 0 for name in parts]
    if (graph.attrs(concat) or {}).get("axis") not in (1, -3) or not all(channel_counts):
        return Declined("the concat is not along the channel axis, or a channel count is unknown")
    if conv.strides != [1, 1] or min(conv.kernel_shape) < 3 or max(conv.paddings) >= min(conv.kernel_shape):
        return Declined("the conv must have strides of 1, a kernel of at least 3x3, and paddings below the kernel size")
    if not graph.onednn or any(graph.block_by_op[op] is not graph.block_by_op[concat] for op, _ in upsampled.values()):
        return Declined("the engine must be oneDNN, whose transposed convs are fast, and the ops must be in one block")

    output_name = conv_op.output_names[0]
    weights = np.split(conv.weight, np.cumsum(channel_counts)[:-1], axis=1)
    ops, terms = [], []
    for name, weight in zip(parts, weights, strict=True):
        if name in upsampled:
            interpolation, scale = upsampled[name]
            terms.append(
                ("conv2d_transpose", _make_low_resolution_conv(conv, interpolation.inputs["X"][0], weight, scale))
            )
    if full_size_parts := [
        (name, weight) for name, weight in zip(parts, weights, strict=True) if name not in upsampled
    ]:
        source = full_size_parts[0][0]
        if len(full_size_parts) > 1:
            source = graph.make_unique_name(conv.source)
            ops.append(Op("concat", {"X": [name for name, _ in full_size_parts]}, {"Out": [source]}, {"axis": 1}))
        full_size_weight = np.concatenate([weight for _, weight in full_size_parts], axis=1)
        terms.append(("conv2d", conv._replace(source=source, weight=full_size_weight)))
    terms[-1] = terms[-1][0], terms[-1][1]._replace(bias=conv.bias)

    total = None
    for term_number, (op_type, term) in enumerate(terms, 1):
        running_total = output_name if term_number == len(terms) else graph.make_unique_name(output_name)
        ops.append(term.to_op(graph, op_type, graph.make_unique_name(output_name) if total else running_total))
        if total:
            ops.append(Op("elementwise_add", {"X": ops[-1].output_names, "Y": [total]}, {"Out": [running_total]}))
        total = running_total
    return ops


@rewrite(
    "deconv_pair_fuse_pass",
    Chain(_TRANSPOSED_CONVS, _POINTWISE_ACTIVATIONS, _TRANSPOSED_CONVS),
    _TRANSPOSED_CONVS | _POINTWISE_ACTIVATIONS,
)
def fuse_transposed_conv_pair(graph: Graph, first_op: Op, activation: Op, second_op: Op) -> RuleResult:
    """A transposed conv with kernel size = stride = s is a 1x1 conv to s^2 times the channels, then a pixel shuffle.

    Two consecutive ones can share one final shuffle. A head with one or two output channels then fills the SIMD lanes.
    """
    first, second = _as_plain_conv(graph, first_op), _as_plain_conv(graph, second_op)
    if first is None or second is None or second.source != activation.output_names[0]:
        return None
    if any(
        conv.kernel_shape != conv.strides or len(set(conv.kernel_shape)) > 1 or any(conv.paddings)
        for conv in (first, second)
    ):
        return Declined("each kernel must be square and equal to its strides, with no padding")
    first_scale, scale = first.kernel_shape[0], first.kernel_shape[0] * second.kernel_shape[0]
    if len(second.bias) * scale**2 > 2 * _SIMD_LANE_COUNT:
        return Declined("the output channels already fill the SIMD lanes")

    output_name = second_op.output_names[0]
    expanded, activated, shuffled = (graph.make_unique_name(output_name) for _ in range(3))
    first_weight = first.weight.reshape(len(first.weight), -1).T  # to the channels (c, i, j)
    identity = np.eye(first_scale, dtype=first_weight.dtype)
    second_weight = np.einsum("coab,ik,jl->oiajbckl", second.weight, identity, identity).reshape(-1, len(first_weight))
    new_activation = activation.copy()
    new_activation.inputs["X"], new_activation.outputs = [expanded], {"Out": [activated]}

    def make_pointwise_conv(source: str, weight: Array, bias: Array, name: str) -> Op:
        repeated_bias = np.repeat(bias, len(weight) // len(bias))
        return PlainConv(source, weight[:, :, None, None], repeated_bias, [1, 1], [0, 0]).to_op(graph, "conv2d", name)

    return [
        make_pointwise_conv(first.source, first_weight, first.bias, expanded),
        new_activation,
        make_pointwise_conv(activated, second_weight, second.bias, shuffled),
        Op("pixel_shuffle", {"X": [shuffled]}, {"Out": [output_name]}, {"upscale_factor": scale}),
    ]
