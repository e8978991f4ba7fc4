"""Runs a layer on integer kernels when PaddleSlim has already quantised both its input and its weight to 8 bits.

With x = p / a and w = q / b for integers p and q, x @ w = (p @ q) / (a * b), so no further precision is lost. A level
is one of those integer values.
"""

from typing import NamedTuple

import numpy as np

from oarlock.passes.graph import Graph, is_exact_on_onednn
from oarlock.passes.matcher import Declined, check_op_versions
from oarlock.passes.registry import whole_graph
from oarlock.passes.rules.affine import CONVS
from oarlock.program import Array, Op
from oarlock.system.cpu import has_vnni

_MAX_LEVEL = 127
_LEVEL_TOLERANCE = 1e-3  # in levels; folding a batch_norm into a weight causes 1/100 of this error
_SAMPLE_SIZE = 64  # weights per channel on which a candidate scale is tested first
_WEIGHT_SLOTS = {"conv2d": "Filter", "depthwise_conv2d": "Filter", "fc": "W"}
_QUANTISE_DEQUANTISE_OP = "fake_quantize_dequantize_moving_average_abs_max"
_QUANTISE_ONLY_OPS = ("fake_quantize_moving_average_abs_max", "fake_quantize_range_abs_max")


class FakeQuantisation(NamedTuple):
    """A variable that `ops` compute by clipping `source` to [-limit, limit] and rounding it to 8 bits."""

    ops: tuple[Op, ...]  # in reverse program order
    source: str
    limit: float
    levels_per_unit: float  # the quantised value is the variable times this
    is_symmetric: bool  # the lowest level is -127, not -128


@whole_graph("int8_mkldnn_pass")
def rewrite_layers_to_int8(graph: Graph, declined: dict[str, str]) -> int:
    rewrite_count = 0
    int8_names: dict[str, str] = {}  # the int8 form of each fake-quantised variable, shared by its readers
    for op in graph.ops if graph.onednn else ():
        quantisation = _match_fake_quantisation(graph, op.inputs["Input"][0]) if op.type in _WEIGHT_SLOTS else None
        if quantisation is None:
            continue
        result = _check_preconditions(graph, op, quantisation) or _recover_quantised_weight(graph, op)
        if isinstance(result, Declined):
            declined[op.label] = result.reason
            continue
        input_name, slot = op.inputs["Input"][0], _WEIGHT_SLOTS[op.type]
        new_ops = []
        if input_name not in int8_names:
            new_ops = _make_quantise_ops(graph, quantisation)
            int8_names[input_name] = new_ops[-1].output_names[0]
        weight_levels, weight_scales = result
        layer = op.copy()
        layer.inputs |= {
            "Input": [int8_names[input_name]],
            slot: [graph.add_constant(op.inputs[slot][0], weight_levels)],
        }
        layer.attrs |= {
            "Scale_in": quantisation.levels_per_unit,
            "Scale_weights": weight_scales.tolist(),
            "force_fp32_output": True,
            "use_mkldnn": True,
        }
        graph.replace([op], [*new_ops, layer])
        rewrite_count += 1
        for old_op in quantisation.ops:
            if not any(graph.readers(name) or name in graph.kept for name in old_op.output_names):
                graph.replace([old_op], [])
    return rewrite_count


def _match_fake_quantisation(graph: Graph, name: str) -> FakeQuantisation | None:
    last_op = graph.producer(name)
    if last_op is None or last_op.type not in (_QUANTISE_DEQUANTISE_OP, *_QUANTISE_ONLY_OPS, "dequantize_linear"):
        return None
    ops = [last_op]
    if last_op.type == "dequantize_linear":
        first_op = graph.producer(last_op.inputs["X"][0])
        if first_op is None or first_op.type != "quantize_linear":
            return None
        ops.append(first_op)
    limits = []
    for op in ops:
        attrs, scale = graph.attrs(op), graph.constant(op.input("InScale") or op.input("Scale"))
        if attrs is None or scale is None or scale.size != 1 or not 1e-30 < scale.item() < np.inf:
            return None
        if attrs["bit_length"] != 8 or attrs.get("qmax", 0) not in (0, _MAX_LEVEL) or attrs.get("only_observer"):
            return None
        limits.append(float(scale.item()))
    levels_per_unit = 1.0 if last_op.type in _QUANTISE_ONLY_OPS else _MAX_LEVEL / limits[0]
    is_symmetric = bool((graph.attrs(ops[-1]) or {})["round_type"])
    return FakeQuantisation(tuple(ops), ops[-1].inputs["X"][0], limits[-1], levels_per_unit, is_symmetric)


def _check_preconditions(graph: Graph, layer: Op, quantisation: FakeQuantisation) -> Declined | None:
    if not has_vnni():
        return Declined("this CPU's int8 kernels can overflow")
    if not is_exact_on_onednn(graph.op_info[layer]) or graph.type(quantisation.source).dtype != np.float32:
        return Declined("the layer is not computed in float32")
    if not graph.is_stable(quantisation.source) or any(
        graph.block_by_op[op] is not graph.block_by_op[layer] for op in quantisation.ops
    ):
        return Declined(f"{quantisation.source} is written more than once, or in another block")
    if layer.input("ResidualData") or layer.attrs.get("padding_weights"):
        return Declined("the layer has ResidualData or padding_weights")
    return check_op_versions(graph, [layer], CONVS)


def _recover_quantised_weight(graph: Graph, layer: Op) -> tuple[Array, Array] | Declined:
    """The weight as int8 levels, and the scale (levels per unit) of each output channel.

    They are recovered from the weight's values, because earlier passes have folded its fake quantisation and other
    scales into it.
    """
    weight = graph.constant(layer.input(_WEIGHT_SLOTS[layer.type]))
    if weight is None or not weight.size or not np.isfinite(weight).all():
        return Declined("the weight is not a finite constant")
    rows = weight.T if layer.type == "fc" else weight.reshape(len(weight), -1)
    max_magnitudes = np.abs(rows).max(axis=1).astype(np.float64)
    is_nonzero = max_magnitudes > 1e-30  # pruning leaves channels of zeros and denormals
    scales, pending = np.ones(len(rows)), np.flatnonzero(is_nonzero)
    for top_level in (_MAX_LEVEL, _MAX_LEVEL + 1, *range(_MAX_LEVEL - 1, 0, -1)):
        sample_levels = rows[pending, :_SAMPLE_SIZE] * (top_level / max_magnitudes[pending, None])
        matched = pending[_is_8_bit_integral(sample_levels)]
        matched = matched[_is_8_bit_integral(rows[matched] * (top_level / max_magnitudes[matched, None]))]
        scales[matched] = top_level / max_magnitudes[matched]
        pending = np.setdiff1d(pending, matched, assume_unique=True)
        if not pending.size:
            break
    else:
        return Declined("the weight is not quantised to 8 bits")
    levels = np.rint(rows * scales[:, None])
    scales[levels.max(axis=1) > _MAX_LEVEL] *= -1  # a level of -128, in a channel that was later negated
    levels = (levels * np.sign(scales)[:, None]).astype(np.int8)
    return levels.T if layer.type == "fc" else levels.reshape(weight.shape), scales


def _is_8_bit_integral(rows: Array) -> Array:
    is_integral: Array = (np.abs(rows - np.rint(rows)) < _LEVEL_TOLERANCE).all(axis=1) & (np.ptp(rows, axis=1) < 255.5)
    return is_integral


def _make_quantise_ops(graph: Graph, quantisation: FakeQuantisation) -> list[Op]:
    source, ops = quantisation.source, []
    producer = graph.producer(source)
    is_unsigned = producer is not None and (producer.attrs.get("fuse_activation") or producer.type) in ("relu", "relu6")
    if quantisation.is_symmetric or is_unsigned:
        limits = {"min": 0.0 if is_unsigned else -quantisation.limit, "max": quantisation.limit, "use_mkldnn": True}
        ops.append(Op("clip", {"X": [source]}, {"Out": [source := graph.make_unique_name(source)]}, limits))
    attrs = {"Scale": _MAX_LEVEL / quantisation.limit, "is_negative_input": not is_unsigned, "use_mkldnn": True}
    return [*ops, Op("quantize", {"Input": [source]}, {"Output": [graph.make_unique_name(source)]}, attrs)]
