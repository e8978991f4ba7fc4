"""If and Loop nodes. They run on ONNX Runtime, and cannot be interrupted."""

from collections.abc import Callable, Sequence

import numpy as np

from oarlock.ops.lowering.builder import Builder
from oarlock.ops.lowering.export import needed_nodes
from oarlock.ops.lowering.value import Node, Subgraph, Value
from oarlock.ops.types import TensorType, Unsupported

Results = Sequence[Value]


def add_if(
    g: Builder, condition: Value, then_branch: Callable[[], Results], else_branch: Callable[[], Results]
) -> list[Value]:
    """The results of `then_branch` or `else_branch`. Only the nodes of the selected branch run."""
    if condition.const is not None:
        return list(then_branch() if condition.const.item() else else_branch())
    then_graph, else_graph = _trace_subgraph(g, (), then_branch), _trace_subgraph(g, (), else_branch)
    types = [
        then_value.type.join(else_value.type)
        for then_value, else_value in zip(then_graph.outputs, else_graph.outputs, strict=True)
    ]
    return _add_control_flow_node(g, "If", [condition], types, then_branch=then_graph, else_branch=else_graph)


def add_loop(
    g: Builder, trip_count: Value, initial_values: Results, step: Callable[..., Results], condition: Value | None = None
) -> list[Value]:
    """`step(iteration, *carried)` returns the next loop-carried values, with unchanged types, then any scan outputs.

    Returns the final loop-carried values, then each scan output stacked over the iterations. With `condition`, the loop
    also ends once it is false, and `step` returns its next value first.
    """
    iteration, condition_input = g.make_value(TensorType.of(np.int64, ())), g.make_value(TensorType.of(bool, ()))
    carried = [g.make_value(TensorType(value.dtype, value.shape)) for value in initial_values]
    unchanged_condition = [condition_input] if condition is None else []
    body = _trace_subgraph(
        g, (iteration, condition_input, *carried), lambda: [*unchanged_condition, *step(iteration, *carried)]
    )
    stacked = [TensorType(value.dtype, (None, *value.shape)) for value in body.outputs[1 + len(carried) :]]
    operands = [g.scalar(trip_count), g.constant(True) if condition is None else condition, *initial_values]
    return _add_control_flow_node(g, "Loop", operands, [value.type for value in carried] + stacked, body=body)


def _trace_subgraph(g: Builder, inputs: Results, function: Callable[[], Results]) -> Subgraph:
    outer_nodes, check_count = g.nodes, len(g.checks)
    g.nodes = []
    try:
        outputs = tuple(function())
        if len(g.checks) > check_count:
            raise Unsupported("range checks are not supported inside an If or Loop subgraph")
        return Subgraph(tuple(inputs), tuple(needed_nodes(g, outputs)), outputs)
    finally:
        g.nodes = outer_nodes


def _add_control_flow_node(
    g: Builder, op_type: str, operands: Results, types: Sequence[TensorType], **bodies: Subgraph
) -> list[Value]:
    captured: dict[str, Value] = {}
    for body in bodies.values():
        local_names = {
            value.name for value in (*body.inputs, *(value for node in body.nodes for value in node.outputs))
        }
        read_values = (*(value for node in body.nodes for value in node.inputs), *body.outputs)
        captured |= {value.name: value for value in read_values if value is not None and value.name not in local_names}
    results = [g.make_value(TensorType(tensor.dtype, tensor.shape)) for tensor in types]
    g.nodes.append(Node(op_type, (*operands, *captured.values()), tuple(results), bodies, g.op.label, len(captured)))
    return results
