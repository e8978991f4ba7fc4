"""The table from ONNX node types to PyTorch calls."""

from oarlock.engines.pytorch.nodes import (
    control,
    elementwise,
    indexing,
    layers,
    recurrent,
    reductions,
    sampling,
    shapes,
)
from oarlock.engines.pytorch.nodes.registry import NODE_RULES, NodeRule, supports_node

__all__ = [
    "NODE_RULES",
    "NodeRule",
    "control",
    "elementwise",
    "indexing",
    "layers",
    "recurrent",
    "reductions",
    "sampling",
    "shapes",
    "supports_node",
]
