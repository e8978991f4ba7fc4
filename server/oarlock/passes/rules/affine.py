"""Folds per-channel scaling and shifting into the convolution before or after it."""

from typing import Any, NamedTuple

import numpy as np

from oarlock.passes.graph import Graph
from oarlock.passes.matcher import Chain, Declined, RuleResult
from oarlock.passes.registry import rewrite
from oarlock.program import Array, Op

# Op types, each with the newest version that the rules support.
CONVS = {"conv2d": 1, "depthwise_conv2d": 1}
_TRANSPOSED_CONVS = {"conv2d_transpose": 2}
_BIAS_OPS = {"elementwise_add": 1}
_NORM_OPS = {"batch_norm": 1}
_SCALING_OPS = {"elementwise_mul": 1, "elementwise_div": 1, "elementwise_sub": 1, "scale": 0, "affine_channel": 1}
_AFFINE_OPS = _BIAS_OPS | _NORM_OPS | _SCALING_OPS

# The conv inputs and attributes that the rules handle: its linear part, and fused operations before and after it.
LINEAR_PARAMETERS = (
    *("Input", "Filter", "Bias", "strides", "paddings", "dilations", "groups", "padding_algorithm", "data_format"),
    *("output_padding", "output_size", "fuse_alpha", "fuse_beta", "fuse_brelu_threshold"),
)
_PRE_OP_PARAMETERS = ("fuse_relu_before_depthwise_conv",)
_POST_OP_PARAMETERS = ("ResidualData", "fuse_activation", "fuse_relu", "fuse_brelu")
_BATCH_NORM_PARAMETERS = (
    "X",
    "Scale",
    "Bias",
    "Mean",
    "Variance",
    "epsilon",
    "data_layout",
    "use_global_stats",
    "alpha",
)


class Affine(NamedTuple):
    """y = x * gain + shift, with one float64 gain and shift per channel."""

    gain: Array
    shift: Array


def _is_channels_last(op: Op) -> bool:
    if op.type == "affine_channel":
        return op.attrs.get("data_layout") != "NCHW"
    return "NHWC" in (op.attrs.get("data_format"), op.attrs.get("data_layout"))


def _get_affine(graph: Graph, op: Op, name: str, channel_count: int, channels_last: bool) -> Affine | Declined | None:
    """The affine map that `op` applies to the 4-d variable `name`, or None if another operand is not constant."""
    attrs = graph.attrs(op)
    other_inputs = [other for other in op.input_names if other != name]
    if attrs is None or graph.constants(*other_inputs) is None:
        return None
    constants = {
        slot: np.asarray(graph.constant(op.input(slot)), np.float64) for slot in op.inputs if op.input(slot) != name
    }
    gain: Any
    shift: Any
    if op.type == "scale":
        gain, shift = attrs["scale"], attrs["bias"] * (1 if attrs["bias_after_scale"] else attrs["scale"])
    elif op.type in ("batch_norm", "affine_channel"):
        if _is_channels_last(op) != channels_last or op.input("X") != name:
            return Declined(f"the {op.type} and the conv have different channel axes")
        gain, shift = constants.get("Scale", 1.0), constants.get("Bias", 0.0)
        if op.type == "batch_norm":
            if extras := graph.extras(op, _BATCH_NORM_PARAMETERS):
                return Declined(f"the batch_norm has {extras[0]}")
            gain = gain / np.sqrt(constants["Variance"] + attrs["epsilon"])
            shift = shift - constants["Mean"] * gain
    else:
        if len(other_inputs) != 1 or (op.type == "elementwise_div" and "X" in constants):
            return None
        operand = _flatten_per_channel(next(iter(constants.values())), attrs["axis"], channel_count, channels_last)
        if operand is None:
            return Declined(f"{other_inputs[0]} is neither a scalar nor a per-channel constant")
        with np.errstate(divide="ignore"):
            gain, shift = {
                "elementwise_add": (1.0, operand),
                "elementwise_sub": (-1.0, operand) if "X" in constants else (1.0, -operand),
                "elementwise_mul": (operand, 0.0),
                "elementwise_div": (1 / operand, 0.0),
            }[op.type]
    if not (np.isfinite(gain).all() and np.isfinite(shift).all()):
        return Declined("the gain or the shift is not finite")
    return Affine(np.broadcast_to(np.ravel(gain), channel_count), np.broadcast_to(np.ravel(shift), channel_count))


def _flatten_per_channel(operand: Array, axis: int, channel_count: int, channels_last: bool) -> Array | None:
    if operand.ndim > 4:
        return None
    if operand.size == 1:
        return operand.ravel()
    first_axis = axis if axis >= 0 else axis + 5 - operand.ndim
    if not 0 <= first_axis <= 4 - operand.ndim:
        return None
    channel_axis = (3 if channels_last else 1) - first_axis
    is_per_channel = 0 <= channel_axis < operand.ndim and operand.shape[channel_axis] == operand.size == channel_count
    return operand.ravel() if is_per_channel else None


def get_conv_parameters(graph: Graph, conv: Op) -> tuple[Array, Array] | Declined:
    """The filter and the bias, which is zeros if the conv has none."""
    weight = graph.constant(conv.input("Filter"))
    if weight is None or (conv.input("Bias") and graph.constant(conv.input("Bias")) is None):
        return Declined("the filter or the bias is not constant")
    if weight.dtype not in (np.float32, np.float64):
        return Declined(f"the filter must be float32 or float64 to be rescaled, got {weight.dtype}")
    if graph.type(conv.inputs["Input"][0]).dtype.kind != "f":
        return Declined("the input is quantised, so the filter is quantised at run time")
    channel_count = (
        weight.shape[1] * max(conv.attrs.get("groups", 1), 1) if conv.type in _TRANSPOSED_CONVS else len(weight)
    )
    bias = graph.constant(conv.input("Bias"))
    return weight, np.zeros(channel_count) if bias is None else bias.ravel()


def _replace_parameters(graph: Graph, conv: Op, weight: Array | None, bias: Array) -> Op:
    """A copy of the conv with a new bias and, unless it is None, a new filter."""
    rewritten, filter_name = conv.copy(), conv.inputs["Filter"][0]
    dtype = graph.type(filter_name).dtype
    if weight is not None:
        rewritten.inputs["Filter"] = [graph.add_constant(filter_name, weight.astype(dtype))]
    rewritten.inputs["Bias"] = [graph.add_constant(f"{filter_name.partition('~')[0]}.bias", bias.astype(dtype))]
    return rewritten


@rewrite("conv_bias_fuse_pass", Chain(CONVS | _TRANSPOSED_CONVS, _BIAS_OPS), CONVS | _TRANSPOSED_CONVS | _BIAS_OPS)
@rewrite("conv_bn_fuse_pass", Chain(CONVS | _TRANSPOSED_CONVS, _NORM_OPS), CONVS | _TRANSPOSED_CONVS | _NORM_OPS)
@rewrite(
    "conv_affine_fuse_pass", Chain(CONVS | _TRANSPOSED_CONVS, _SCALING_OPS), CONVS | _TRANSPOSED_CONVS | _SCALING_OPS
)
def fold_into_preceding_conv(graph: Graph, conv: Op, op: Op) -> RuleResult:
    """(conv(x, w) + b) * gain + shift = conv(x, w * gain) + (b * gain + shift), per output channel."""
    if extras := graph.extras(conv, LINEAR_PARAMETERS + _PRE_OP_PARAMETERS):
        return Declined(f"the conv has {extras[0]}, so its output is not linear in its filter")
    parameters = get_conv_parameters(graph, conv)
    if isinstance(parameters, Declined):
        return parameters
    weight, bias = parameters
    affine = _get_affine(graph, op, conv.output_names[0], len(bias), _is_channels_last(conv))
    if not isinstance(affine, Affine):
        return affine
    scaled_weight = None
    if (affine.gain != 1).any():
        if conv.type in _TRANSPOSED_CONVS:  # [in, out / groups, h, w]
            gain = affine.gain.reshape(-1, weight.shape[1])
            scaled_weight = weight * np.repeat(gain, len(weight) // len(gain), axis=0)[:, :, None, None]
        else:
            scaled_weight = weight * affine.gain[:, None, None, None]
    fused = _replace_parameters(graph, conv, scaled_weight, bias * affine.gain + affine.shift)
    fused.outputs = {"Output": op.output_names}
    return fused


@rewrite("affine_conv_fuse_pass", Chain(_AFFINE_OPS, CONVS), CONVS | _AFFINE_OPS)
def fold_into_following_conv(graph: Graph, op: Op, conv: Op) -> RuleResult:
    """conv(x * gain + shift, w) = conv(x, w * gain) + sum(w * shift), per input channel.

    With a non-zero shift, this holds only if the conv has no padding.
    """
    sources = [name for name in op.input_names if graph.constant(name) is None]
    if len(sources) != 1 or graph.type(sources[0]).rank != 4 or conv.input("Input") != op.output_names[0]:
        return None
    if extras := graph.extras(conv, LINEAR_PARAMETERS + _POST_OP_PARAMETERS):
        return Declined(f"the conv has {extras[0]}, so it is not linear in its input")
    parameters = get_conv_parameters(graph, conv)
    if isinstance(parameters, Declined):
        return parameters
    weight, bias = parameters
    group_count = max(conv.attrs.get("groups", 1), 1)
    channel_count, channels_last = weight.shape[1] * group_count, _is_channels_last(conv)
    if graph.type(sources[0]).shape[3 if channels_last else 1] != channel_count:
        return Declined(f"{sources[0]} may be broadcast over the channels")
    affine = _get_affine(graph, op, sources[0], channel_count, channels_last)
    if not isinstance(affine, Affine):
        return affine
    if affine.shift.any() and _has_padding(conv, weight):
        return Declined("the conv pads its input, and the padding would be shifted too")
    gain, shift = (np.repeat(values.reshape(group_count, -1), len(weight) // group_count, axis=0) for values in affine)
    fused = _replace_parameters(
        graph, conv, weight * gain[:, :, None, None], bias + (weight.sum((2, 3)) * shift).sum(1)
    )
    fused.inputs["Input"] = sources
    return fused


def _has_padding(conv: Op, weight: Array) -> bool:
    algorithm = conv.attrs.get("padding_algorithm", "EXPLICIT")
    if algorithm == "SAME":
        return weight.shape[2:] != (1, 1)
    return algorithm != "VALID" and any(conv.attrs.get("paddings", ()))
