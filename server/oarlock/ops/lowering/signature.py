"""Summarises a Builder's nodes for the engines, without their constants' data."""

from collections.abc import Iterable, Iterator

from oarlock.ops.lowering.builder import Builder
from oarlock.ops.lowering.magnitude_bounds import get_operand_bound
from oarlock.ops.lowering.value import Node, Value
from oarlock.program.graph_signature import GraphSignature, NodeSignature, OperandSignature


def make_signature(builder: Builder, outputs: Iterable[Value]) -> GraphSignature:
    has_empty_output = any(value.type.size == 0 for value in outputs)
    return GraphSignature(tuple(_describe_nodes(builder.nodes)), has_empty_output, builder.requires_exact_division)


def _describe_nodes(nodes: Iterable[Node]) -> Iterator[NodeSignature]:
    for node in nodes:
        subgraphs = node.subgraphs
        attrs = {name: value for name, value in node.attrs.items() if name not in subgraphs}
        yield NodeSignature(node.op_type, attrs, _describe_operands(node.inputs), _describe_operands(node.outputs))
        for body in subgraphs.values():
            yield from _describe_nodes(body.nodes)


def _describe_operands(values: Iterable[Value | None]) -> tuple[OperandSignature, ...]:
    types = [value.type for value in values if value is not None]
    return tuple(OperandSignature(t.dtype, t.shape, get_operand_bound(t), t.const is not None) for t in types)
