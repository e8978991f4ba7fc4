"""Lowers the precision of selected layers, after the passes. It is not registered as a pass, as it changes results."""

import re
from collections.abc import Mapping

import numpy as np

from oarlock.ops.inference import InferredOpInfo
from oarlock.passes.graph import Graph, is_exact_on_onednn
from oarlock.program import Array, Op, Program
from oarlock.program.precision import LowerPrecision

_WEIGHT_SLOTS = {"conv2d": "Filter", "depthwise_conv2d": "Filter", "fc": "W"}
_GENERATED_SUFFIX = re.compile(r"([~#]\d+)+$")


def layer_name(op: Op) -> str:
    """The layer's output name without generated suffixes, so layers that a pass split from one share its name."""
    return _GENERATED_SUFFIX.sub("", op.output_names[0])


def is_layer(op_info: InferredOpInfo) -> bool:
    """Whether the op is a float32 matrix multiplication or convolution that can run on oneDNN."""
    return (
        op_info.is_compute_intensive
        and is_exact_on_onednn(op_info)
        and bool(_list_float_inputs(op_info))
        and not reads_quantised_input(op_info)
    )


def reads_quantised_input(op_info: InferredOpInfo) -> bool:
    return op_info.is_compute_intensive and any(
        tensor.dtype in (np.int8, np.uint8) and tensor.const is None for tensor in op_info.inputs.values()
    )


def bfloat16_ops(program: Program, op_info: Mapping[Op, InferredOpInfo], layers: frozenset[str]) -> set[Op]:
    """The selected layers, and the ops on a path from one of them to another.

    Ops before the first layer or after the last, and values computed from shapes, stay in float32.
    """
    ops = list(program.walk())
    selected_ops = {op for op in ops if is_layer(op_info[op]) and layer_name(op) in layers}
    downstream_names: set[str] = set()
    downstream_ops = set()
    for op in ops:
        if op in selected_ops or (
            not op_info[op].is_compute_intensive and downstream_names.intersection(_list_float_inputs(op_info[op]))
        ):
            downstream_ops.add(op)
            downstream_names.update(op.output_names)
    upstream_names: set[str] = set()
    for op in reversed(ops):
        if op in selected_ops or (op in downstream_ops and upstream_names.intersection(op.output_names)):
            selected_ops.add(op)
            upstream_names.update(_list_float_inputs(op_info[op]))
    return selected_ops


def int8_input(op: Op, op_info: InferredOpInfo) -> str | None:
    """The input variable whose range the layer needs to run in int8, or None if the layer does not support int8."""
    if op.type not in _WEIGHT_SLOTS or not is_layer(op_info) or op.input("ResidualData"):
        return None
    has_constant_parameters = all(
        op_info.inputs[name].const is not None for slot in op.inputs.keys() - {"Input"} for name in op.inputs[slot]
    )
    is_plain = not any(op.attrs.get(name) for name in ("padding_weights", "fuse_relu_before_depthwise_conv"))
    source = op.inputs["Input"][0]
    return source if has_constant_parameters and is_plain and not _GENERATED_SUFFIX.search(source) else None


def quantise_layers(graph: Graph, config: LowerPrecision) -> None:
    """Rewrite the selected layers to the form that `int8_mkldnn_pass` produces, so that they get the same kernels."""
    for op in graph.ops:
        source = int8_input(op, graph.op_info[op])
        if source and source in config.ranges and layer_name(op) in config.layers and graph.is_stable(source):
            graph.replace([op], _make_int8_ops(graph, op, *config.ranges[source]))
    graph.commit_replacements()


def _make_int8_ops(graph: Graph, op: Op, low: float, high: float) -> list[Op]:
    """With x = (q - shift) / scale, layer(x) = layer(q / scale) - sum(w) * shift / scale, for each output channel.

    With padding, that holds only if the padding value is `shift`, not 0. So a padded layer whose input can be negative
    uses signed int8 and no shift.
    """
    [source], inputs = op.inputs["Input"], graph.op_info[op].inputs
    weight = np.asarray(inputs[op.inputs[_WEIGHT_SLOTS[op.type]][0]].const, np.float64)
    channel_weights = weight.T if op.type == "fc" else weight.reshape(len(weight), -1)
    max_magnitudes = np.abs(channel_weights).max(axis=1)
    weight_scales: Array = 127 / np.where(max_magnitudes > 1e-30, max_magnitudes, 127)

    low, high = min(low, 0.0), max(high, 0.0)
    is_signed = low < 0 and (any(op.attrs.get("paddings", ())) or op.attrs.get("padding_algorithm") == "SAME")
    scale = 127 / max(-low, high) if is_signed else 255 / (high - low)
    shift = 0 if is_signed else round(-low * scale)

    layer, quantised_name = op.copy(), graph.make_unique_name(source)
    layer.inputs["Input"] = [quantised_name]
    layer.attrs |= {"Scale_in": scale, "Scale_weights": weight_scales.tolist(), "force_fp32_output": True}
    layer.attrs["use_mkldnn"] = True
    if shift:
        bias = np.ravel(np.asarray(inputs[name].const)) if (name := op.input("Bias")) else 0
        weight_sums = np.rint(channel_weights * weight_scales[:, None]).sum(axis=1) / weight_scales
        layer.inputs["Bias"] = [
            graph.add_constant(quantised_name, (bias - weight_sums * shift / scale).astype(np.float32))
        ]
    attrs = {"Scale": scale, "Shift": float(shift), "is_negative_input": is_signed, "use_mkldnn": True}
    return [Op("quantize", {"Input": [source]}, {"Output": [quantised_name]}, attrs), layer]


def _list_float_inputs(op_info: InferredOpInfo) -> list[str]:
    return [name for name, tensor in op_info.inputs.items() if tensor.dtype == np.float32 and tensor.data is None]
