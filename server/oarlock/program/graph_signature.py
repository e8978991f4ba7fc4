"""The node types, attributes and operand types of a lowered op. An engine declares from these what it supports."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

MAX_EXACT_FLOAT32_INTEGER = 2.0**24

_COMPUTE_INTENSIVE = {
    "Conv",
    "ConvTranspose",
    "DeformConv",
    "Einsum",
    "GRU",
    "Gemm",
    "LSTM",
    "MatMul",
    "RNN",
    "RoiAlign",
}


class OperandSignature(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]
    bound: float  # the largest possible magnitude of an element
    is_constant: bool


class NodeSignature(NamedTuple):
    op_type: str
    attrs: Mapping[str, Any]  # without subgraphs
    inputs: tuple[OperandSignature, ...]  # without absent operands
    outputs: tuple[OperandSignature, ...]


class GraphSignature(NamedTuple):
    nodes: tuple[NodeSignature, ...] = ()  # those of subgraphs included
    has_empty_output: bool = False  # an empty constant has no node
    requires_exact_division: bool = False  # a quotient decides an index, so x * (1 / y) may not replace x / y

    @property
    def is_compute_intensive(self) -> bool:
        """Whether the graph multiplies matrices or convolves."""
        return any(node.op_type in _COMPUTE_INTENSIVE for node in self.nodes)
