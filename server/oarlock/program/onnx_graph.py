"""What ops are lowered to and engines compile."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from onnx import ModelProto

from oarlock.program.values import Array

Shapes: TypeAlias = Mapping[str, tuple[int | None, ...]]


@dataclass(frozen=True, eq=False)
class OnnxGraph:
    """An ONNX model whose large constants are stored separately, so that an engine can use them without a copy.

    The model's inputs are `inputs` followed by `weights`.
    """

    model: ModelProto
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    weights: dict[str, Array]
    is_static: bool  # every input has a fixed shape
    float_shapes: Shapes = field(default_factory=dict)  # of the float32 values outside subgraphs
    bfloat16_values: frozenset[str] = frozenset()  # the values that an engine may compute in bfloat16
