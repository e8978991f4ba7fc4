"""Rewrites the ONNX patterns that ONNX Runtime computes slowly or inaccurately. oneDNN is better with the originals."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, helper, numpy_helper

from oarlock.program import Array
from oarlock.program.onnx_graph import Shapes

_ACTIVATIONS = ("Relu", "HardSwish", "HardSigmoid", "LeakyRelu", "Clip")
_MAX_DECOMPOSED_SOFTMAX_SIZE = 32
_IMAGE_RANK = 4


class _GraphEditor:
    """Builds a graph's new node list. A node's replacement ends in a node that has the same output name."""

    def __init__(self, graph: GraphProto, shapes: Shapes) -> None:
        self.graph, self.shapes = graph, shapes
        self.nodes: list[NodeProto] = []
        self._producers = {node.output[0]: node for node in graph.node}
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        self.reader_types: defaultdict[str, list[str]] = defaultdict(list)
        for node in graph.node:
            for name in _iter_input_names(node):
                self.reader_types[name].append(node.op_type)

    def find_producer(self, name: str, *op_types: str) -> NodeProto | None:
        node = self._producers.get(name)
        return node if node and node.op_type in op_types else None

    def split_constant_operand(self, node: NodeProto) -> tuple[str, Array | None]:
        """The non-constant operand of a binary node, and the other operand's value if it is an initializer."""
        computed, other = sorted(node.input, key=self._constants.__contains__)
        return computed, numpy_helper.to_array(self._constants[other]) if other in self._constants else None

    def add_node(
        self, replaced: NodeProto, op_type: str, *operands: str | Array, is_last: bool = False, **attrs: Any
    ) -> str:
        prefix = f"{replaced.output[0]}.{len(self.nodes)}"
        names = [operand if isinstance(operand, str) else f"{prefix}.{index}" for index, operand in enumerate(operands)]
        for name, operand in zip(names, operands, strict=True):
            if not isinstance(operand, str):
                self.graph.initializer.append(numpy_helper.from_array(operand, name))
        output, node_name = (
            (replaced.output[0], replaced.name) if is_last else (prefix, f"{replaced.name}.{len(self.nodes)}")
        )
        self.nodes.append(helper.make_node(op_type, names, [output], node_name, **attrs))
        return output


def rewrite(graph: GraphProto, shapes: Shapes) -> None:
    editor = _GraphEditor(graph, shapes)
    for node in graph.node:
        if not any(rule(editor, node) for rule in _RULES.get(node.op_type, ())):
            editor.nodes.append(node)
    live_names, live_nodes = {value.name for value in graph.output}, []
    for node in reversed(editor.nodes):  # remove dead nodes, which ONNX Runtime would still run
        if not live_names.isdisjoint(node.output):
            live_names.update(_iter_input_names(node))
            live_nodes.append(node)
    del graph.node[:]
    graph.node.extend(reversed(live_nodes))


def _iter_input_names(node: NodeProto) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _iter_input_names(inner)


def _decompose_sigmoid(editor: _GraphEditor, node: NodeProto) -> str | None:
    """sigmoid(x) = 1 / (1 + exp(-x)).

    ONNX Runtime's Sigmoid has an absolute error of up to 1e-7, which makes small probabilities meaningless. It is kept
    only for gates, whose readers are all Mul nodes.
    """
    if set(editor.reader_types[node.output[0]]) <= {"Mul"}:
        return None
    one = editor.add_node(node, "CastLike", np.ones((), np.float32), node.input[0])
    exponential = editor.add_node(node, "Exp", editor.add_node(node, "Neg", node.input[0]))
    return editor.add_node(node, "Reciprocal", editor.add_node(node, "Add", exponential, one), is_last=True)


def _replace_affine_with_batch_norm(editor: _GraphEditor, node: NodeProto) -> str | None:
    """x * gain + shift after a conv and its activation = BatchNormalization(x).

    BatchNormalization makes one pass over x, in the convs' blocked layout. Mul and Add make four, with the conversions
    out of that layout and back.
    """
    scaled, shift = editor.split_constant_operand(node)
    product = editor.find_producer(scaled, "Mul")
    x, gain = editor.split_constant_operand(product) if product else ("", None)
    activation, shape = editor.find_producer(x, *_ACTIVATIONS), editor.shapes.get(x, ())
    if gain is None or shift is None or not (activation and editor.find_producer(activation.input[0], "Conv")):
        return None
    if len(shape) != _IMAGE_RANK or editor.shapes.get(node.output[0]) != shape or not (channel_count := shape[1]):
        return None
    if not (_is_per_channel(gain, channel_count) and _is_per_channel(shift, channel_count)):
        return None
    parameters = (np.broadcast_to(np.ravel(value), channel_count).astype(np.float32) for value in (gain, shift, 0, 1))
    return editor.add_node(node, "BatchNormalization", x, *parameters, epsilon=0.0, is_last=True)


def _is_per_channel(operand: Array, channel_count: int) -> bool:
    return operand.size == 1 or operand.shape[-3:] == (channel_count, 1, 1) == (operand.size, 1, 1)


def _factor_residual_gate(editor: _GraphEditor, node: NodeProto) -> str | None:
    """x + x * gate = x * (gate + 1), which reads x once. The gate is in [0, 1], so there is no cancellation error."""
    for x, other in (node.input, node.input[::-1]):
        product = editor.find_producer(other, "Mul")
        if product and x in product.input and x in editor.shapes:
            gate = product.input[product.input[0] == x]
            if editor.find_producer(gate, "HardSigmoid", "Sigmoid"):
                return editor.add_node(
                    node, "Mul", x, editor.add_node(node, "Add", gate, np.ones((), np.float32)), is_last=True
                )
    return None


def _decompose_softmax(editor: _GraphEditor, node: NodeProto) -> str | None:
    """Decompose a softmax over a short axis that is not the last, such as the classes of a segmentation mask.

    ONNX Runtime would transpose the tensor twice, and make one kernel call per pixel.
    """
    x, shape = node.input[0], editor.shapes.get(node.input[0], ())
    axis = next((attr.i for attr in node.attribute if attr.name == "axis"), -1) % max(len(shape), 1)
    if axis >= len(shape) - 1 or not 0 < (shape[axis] or 0) <= _MAX_DECOMPOSED_SOFTMAX_SIZE:
        return None
    axes = np.array([axis], np.int64)
    exponentials = editor.add_node(
        node, "Exp", editor.add_node(node, "Sub", x, editor.add_node(node, "ReduceMax", x, axes))
    )
    return editor.add_node(
        node, "Div", exponentials, editor.add_node(node, "ReduceSum", exponentials, axes), is_last=True
    )


def _reshape_vector_to_column(editor: _GraphEditor, node: NodeProto) -> str | None:
    """Reshape the vector to a column matrix: for a vector, ONNX Runtime makes one kernel call per matrix row."""
    matrix, vector = node.input
    if len(editor.shapes.get(matrix, ())) < 2 or len(editor.shapes.get(vector, ())) != 1:
        return None
    last_axis = np.array([-1], np.int64)
    product = editor.add_node(node, "MatMul", matrix, editor.add_node(node, "Unsqueeze", vector, last_axis))
    return editor.add_node(node, "Squeeze", product, last_axis, is_last=True)


_RULES: dict[str, list[Callable[[_GraphEditor, NodeProto], str | None]]] = {
    "Sigmoid": [_decompose_sigmoid],
    "Add": [_replace_affine_with_batch_norm, _factor_residual_gate],
    "MatMul": [_reshape_vector_to_column],
    "Softmax": [_decompose_softmax],
}
