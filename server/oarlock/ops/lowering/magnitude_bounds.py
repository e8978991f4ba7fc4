"""Upper bounds on the magnitude of each value, which show whether an engine with 32-bit integers is exact."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.ops.types import TensorType
from oarlock.program.graph_signature import MAX_EXACT_FLOAT32_INTEGER

MAX_DIMENSION = 2.0**16  # assumed maximum of a dimension; int32 leaves a margin of 2^7 over the limit
_DIMENSION_PRODUCT_DIVISOR = 2.0**12  # multiplied dimensions belong to one tensor, so not all can be large

_INDEX_OR_SIZE_NODES = {"ArgMax", "ArgMin", "NonZero", "Shape", "Size"}
_BOUNDED_BY_FIRST_OPERAND = {
    *("Abs", "Cast", "Ceil", "Floor", "Neg", "ReduceMax", "ReduceMin", "Round", "TopK", "Trilu"),
    *("Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Identity", "Reshape", "Slice", "Split"),
    *("Squeeze", "Tile", "Transpose", "Unsqueeze"),
}
_BOUNDED_BY_ALL_OPERANDS = {"Clip", "Concat", "Max", "Min", "Mod", "Pad", "Range", "Where"}


def compute_result_bound(op_type: str, inputs: Sequence[TensorType], attrs: dict[str, Any], output_index: int) -> float:
    """The largest magnitude that a node's result can have."""
    if op_type in _INDEX_OR_SIZE_NODES or (op_type == "TopK" and output_index == 1):
        return MAX_DIMENSION
    if op_type == "ConstantOfShape":
        return abs(float(attrs["value"][0]))
    operand_bounds = [get_operand_bound(operand) for operand in inputs]
    if op_type in _BOUNDED_BY_FIRST_OPERAND:
        return operand_bounds[0]
    if op_type in _BOUNDED_BY_ALL_OPERANDS:
        return max(operand_bounds)
    if op_type in ("Add", "Sub"):
        return sum(operand_bounds)
    if op_type == "Mul" and max(operand_bounds) < math.inf:
        multiplies_dimensions = min(operand_bounds) >= MAX_DIMENSION and all(
            operand.const is None for operand in inputs
        )
        return math.prod(operand_bounds) / (_DIMENSION_PRODUCT_DIVISOR if multiplies_dimensions else 1)
    if op_type == "Div" and inputs[0].dtype.kind in "iu":
        return operand_bounds[0]
    if op_type == "Div" and max(operand_bounds) < math.inf and (divisor := inputs[1].const) is not None:
        return operand_bounds[0] / max(float(np.abs(divisor).min(initial=math.inf)), 1e-30)
    if op_type in ("ReduceSum", "CumSum") and operand_bounds[0] <= 1:
        return MAX_DIMENSION
    if op_type == "ReduceProd" and inputs[0].data is not None and operand_bounds[0] <= MAX_DIMENSION:
        return MAX_EXACT_FLOAT32_INTEGER
    return math.inf


def get_operand_bound(operand: TensorType) -> float:
    if operand.dtype.kind == "b":
        return 1.0
    if operand.dtype.kind in "iu":
        return min(operand.bound, 2.0 ** (8 * operand.dtype.itemsize))
    return operand.bound
