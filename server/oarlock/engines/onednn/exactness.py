"""Which nodes oneDNN computes as exactly as Paddle does.

OpenVINO's CPU plugin narrows float64 to float32 and int64 to int32, and computes some integer ops in float32. So it
gets an integer only if that provably stays small, as sizes, masks and positions do and users' data does not.
"""

import numpy as np

from oarlock.program.graph_signature import MAX_EXACT_FLOAT32_INTEGER, NodeSignature, OperandSignature

# Missing from OpenVINO's ONNX reader, different in edge cases, or with a data-dependent output shape.
_UNSUPPORTED = {
    *("Bernoulli", "Compress", "Det", "If", "Loop", "Multinomial", "NonMaxSuppression", "NonZero", "RandomNormal"),
    *("RandomNormalLike", "RandomUniform", "RandomUniformLike", "RoiAlign", "TopK", "Unique"),
}
# These carry any int32, such as the open end of a slice beside a computed one.
_COPYING, _MAX_INT32 = {"Concat", "Reshape", "Slice", "Squeeze", "Unsqueeze"}, 2.0**31 - 1
# Arithmetic on 8 and 16 bits wraps in Paddle and saturates in oneDNN. These nodes do none.
_SAFE_FOR_SHORT_INTEGERS = {
    *("Abs", "Cast", "Ceil", "Floor", "Neg", "QuantizeLinear", "ReduceMax", "ReduceMin", "Round", "Trilu"),
    *("Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Identity", "Reshape", "Slice", "Split"),
    *("Squeeze", "Tile", "Transpose", "Unsqueeze"),
}


def is_node_exact(node: NodeSignature) -> bool:
    op_type, attrs, inputs, outputs = node
    if op_type in _UNSUPPORTED:
        return False
    if op_type == "Shape":
        return True
    if op_type == "Mod" and inputs[0].dtype.kind == "f":  # it rounds the quotient, so that 1e8 % 3 is 0
        return False
    if op_type == "GridSample" and len(inputs[0].shape) != 4:
        return False
    if op_type == "Resize" and attrs.get("antialias"):  # its filter has another shape
        return False
    if op_type == "Slice":  # an open end is written as the largest integer, which OpenVINO saturates
        inputs = (inputs[0], *(operand for operand in inputs[1:] if not operand.is_constant))
    if op_type not in _SAFE_FOR_SHORT_INTEGERS and any(map(_is_short_integer, outputs)):
        return False
    limit = _MAX_INT32 if op_type in _COPYING else MAX_EXACT_FLOAT32_INTEGER
    return all(_fits_32_bits(operand, limit) for operand in (*inputs, *outputs))


def _is_short_integer(operand: OperandSignature) -> bool:
    return operand.dtype.kind in "iu" and operand.dtype.itemsize < 4


def _fits_32_bits(operand: OperandSignature, integer_limit: float) -> bool:
    if 0 in operand.shape and None not in operand.shape:
        return False
    if operand.dtype.kind in "iub":
        return operand.bound <= integer_limit
    return bool(operand.dtype == np.float32)
