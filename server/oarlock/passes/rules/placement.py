"""Marks the ops that run on oneDNN with `use_mkldnn`."""

from collections.abc import Callable

import numpy as np

from oarlock.passes.graph import Graph, is_exact_on_onednn
from oarlock.passes.registry import whole_graph
from oarlock.program import Op

_INTERPOLATIONS = {
    f"{mode}_interp{version}"
    for mode in ("nearest", "linear", "bilinear", "trilinear", "bicubic")
    for version in ("", "_v2")
}


def _mark_ops(
    graph: Graph,
    ops: list[Op],
    declined: dict[str, str],
    get_rejection_reason: Callable[[Op], str | None] = lambda op: None,
) -> int:
    marked_count = 0
    for op in ops if graph.onednn else ():
        if op.attrs.get("use_mkldnn"):
            continue
        if not is_exact_on_onednn(graph.op_info[op]):
            declined[op.label] = "oneDNN would not compute it exactly"
        elif reason := get_rejection_reason(op):
            declined[op.label] = reason
        else:
            op.attrs["use_mkldnn"] = True
            marked_count += 1
    return marked_count


@whole_graph("mkldnn_placement_pass")
def mark_float_ops(graph: Graph, declined: dict[str, str]) -> int:
    """Marks the ops that compute on float32 data. Shape arithmetic stays unmarked, and joins either engine's region."""

    def is_float_computation(op: Op) -> bool:
        op_info = graph.op_info[op]
        # Quantised layers read 8-bit integers.
        dtypes = (np.float32, np.int8, np.uint8) if op_info.is_compute_intensive else (np.float32,)
        has_float_input = any(tensor.dtype in dtypes and tensor.data is None for tensor in op_info.inputs.values())
        return (
            op_info.is_lowered and has_float_input and any(tensor.data is None for tensor in op_info.outputs.values())
        )

    ops = [op for op in graph.ops if op.type != "fc" and op.type not in _INTERPOLATIONS and is_float_computation(op)]
    return _mark_ops(graph, ops, declined)


@whole_graph("fc_mkldnn_pass")
def mark_fc_ops(graph: Graph, declined: dict[str, str]) -> int:
    def get_rejection_reason(op: Op) -> str | None:
        input_type = graph.op_info[op].inputs[op.inputs["Input"][0]]
        is_supported = input_type.rank in (2, 3) or input_type.shape[2:] == (1, 1)
        return None if is_supported else f"Input must have rank 2 or 3, or rank 4 with H = W = 1, got {input_type}"

    return _mark_ops(graph, [op for op in graph.ops if op.type == "fc"], declined, get_rejection_reason)


@whole_graph("interpolate_mkldnn_pass")
def mark_interpolation_ops(graph: Graph, declined: dict[str, str]) -> int:
    return _mark_ops(graph, [op for op in graph.ops if op.type in _INTERPOLATIONS], declined)
