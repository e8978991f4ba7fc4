"""Serialises a Builder's nodes as an ONNX model."""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from oarlock.ops.lowering import schema
from oarlock.ops.lowering.builder import Builder
from oarlock.ops.lowering.value import Node, Subgraph, Value
from oarlock.program import Array
from oarlock.program.onnx_graph import OnnxGraph

_MAX_EMBEDDED_BYTES = 4096  # engines read shape constants while parsing, and those are all small


def needed_nodes(builder: Builder, outputs: Sequence[Value]) -> list[Node]:
    needed_names = {value.name for value in outputs}
    nodes = []
    for node in reversed(builder.nodes):
        if any(value.name in needed_names for value in node.outputs):
            needed_names.update(value.name for value in node.inputs if value is not None)
            nodes.append(node)
    return nodes[::-1]


def export(builder: Builder, outputs: Sequence[Value]) -> OnnxGraph:
    """Export the nodes that `outputs` depend on. Each node is named after its source Paddle op."""
    nodes = needed_nodes(builder, outputs)
    used_values = {value.name: value for node in nodes for value in node.inputs if value is not None}
    used_values |= {value.name: value for value in outputs}
    model = onnx.ModelProto(ir_version=schema.IR_VERSION, opset_import=[helper.make_opsetid("", schema.OPSET)])
    model.graph.name = "region"

    inputs = [value for value in builder.inputs.values() if value.name in used_values]
    weights: dict[str, Array] = {}
    for name, value in used_values.items():
        if value.const is not None and value.const.nbytes > _MAX_EMBEDDED_BYTES:
            weights[name] = np.ascontiguousarray(value.const)
        elif value.const is not None:
            model.graph.initializer.append(numpy_helper.from_array(value.const, name))
    for value in (*inputs, *(used_values[name] for name in weights)):
        model.graph.input.add(name=value.name, type=schema.make_type_proto(value.dtype, value.shape))

    output_names = _write_graph(model.graph, nodes, outputs, "out")
    has_static_shapes = all(value.type.size is not None for value in inputs)
    shapes = {name: value.shape for name, value in used_values.items() if value.dtype == np.float32}
    return OnnxGraph(model, tuple(value.name for value in inputs), output_names, weights, has_static_shapes, shapes)


def _write_graph(
    proto: onnx.GraphProto, nodes: Sequence[Node], outputs: Sequence[Value], output_prefix: str
) -> tuple[str, ...]:
    """Add the nodes and the outputs, and return the outputs' names."""
    for index, node in enumerate(nodes):
        operands = [
            "" if value is None else value.name for value in node.inputs[: len(node.inputs) - node.captured_count]
        ]
        bodies = {
            name: _make_subgraph_proto(body, f"{node.outputs[0].name}.{name}") for name, body in node.subgraphs.items()
        }
        node_proto = schema.make_node_proto(
            node.op_type, operands, [value.name for value in node.outputs], node.attrs | bodies
        )
        node_proto.name = f"{node.origin}/{index}"
        proto.node.append(node_proto)
    # Identity gives each output its own buffer, even if it aliases an input, a constant or another output.
    names = tuple(f"{output_prefix}{index}" for index in range(len(outputs)))
    for name, value in zip(names, outputs, strict=True):
        proto.node.add(op_type="Identity", input=[value.name], output=[name], name=name)
        proto.output.add(name=name, type=schema.make_type_proto(value.dtype, value.shape))
    return names


def _make_subgraph_proto(body: Subgraph, name: str) -> onnx.GraphProto:
    proto = onnx.GraphProto(name=name)
    for value in body.inputs:
        proto.input.add(name=value.name, type=schema.make_type_proto(value.dtype, value.shape))
    _write_graph(proto, body.nodes, body.outputs, name)
    return proto
