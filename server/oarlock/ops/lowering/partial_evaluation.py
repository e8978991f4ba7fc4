"""Evaluates shape arithmetic at load, element by element.

In `shape(x)`, the channel count is usually known and the batch size is not. Propagating the known elements through
slices, concats and casts keeps dimensions static after a reshape, and folds all shape arithmetic into constants once
the input shapes are fixed.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock.ops.types import SMALL, Shape, TensorType
from oarlock.program import Array

Operands = Sequence[TensorType | None]


def _divide_arrays(x: Array, y: Array) -> Array:
    return x / y if x.dtype.kind == "f" else (x - np.fmod(x, y)) // y


_ELEMENTWISE_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": _divide_arrays,
    "Neg": np.negative,
    "Abs": np.abs,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Min": lambda *xs: functools.reduce(np.minimum, xs),
    "Max": lambda *xs: functools.reduce(np.maximum, xs),
    "Equal": np.equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Where": np.where,
    "Cast": lambda x: x,
}
_RESHAPE_NODES = ("Reshape", "Squeeze", "Unsqueeze", "Flatten", "Identity")


def evaluate_node(
    op_type: str, inputs: Operands, attrs: dict[str, Any], result: TensorType
) -> tuple[Array, Array] | None:
    """The result's elements and a mask of the known ones, or None if the node cannot be evaluated."""
    first = inputs[0] if inputs else None
    if first is None or result.size is None:
        return None
    shape = tuple(dim or 0 for dim in result.shape)
    if op_type in _RESHAPE_NODES and first.const is not None:
        return first.const.reshape(shape), np.ones((), bool)
    if result.size > SMALL:
        return None
    if op_type == "Shape":
        dims = first.shape[attrs.get("start", 0) : attrs.get("end")]
        return np.array([dim or 0 for dim in dims], np.int64), np.array([dim is not None for dim in dims], bool)
    if op_type == "ConstantOfShape":
        return np.full(shape, attrs["value"][0]), np.ones((), bool)
    operands = [operand for operand in inputs if operand is not None]
    if all(operand.data is None for operand in operands) or any(
        operand.size is None or operand.size > SMALL for operand in operands
    ):
        return None
    data, known_masks = zip(*map(_get_data_and_known_mask, operands), strict=True)
    if op_type in _ELEMENTWISE_FUNCTIONS:
        with np.errstate(all="ignore"):
            elements = np.asarray(_ELEMENTWISE_FUNCTIONS[op_type](*data)).astype(result.dtype)
        return elements, functools.reduce(np.minimum, known_masks)
    if op_type == "Concat":
        return np.concatenate(data, attrs["axis"]), np.concatenate(known_masks, attrs["axis"])
    if op_type == "ReduceProd" and result.size == 1 and known_masks[0].all():
        return data[0].prod(dtype=result.dtype).reshape(shape), np.ones((), bool)
    rearrange = make_rearrange_function(op_type, inputs, attrs, shape)
    return None if rearrange is None else (np.asarray(rearrange(data[0])), np.asarray(rearrange(known_masks[0])))


def _get_data_and_known_mask(operand: TensorType) -> tuple[Array, Array]:
    shape = tuple(dim or 0 for dim in operand.shape)
    if operand.data is None:
        return np.ones(shape, operand.dtype), np.zeros(shape, bool)
    return operand.data, np.ones(shape, bool) if operand.known_mask is None else operand.known_mask


def make_rearrange_function(
    op_type: str, inputs: Operands, attrs: dict[str, Any], shape: tuple[int, ...]
) -> Callable[[Array], Any] | None:
    """The NumPy equivalent of a node that only rearranges its first operand, or None for any other node."""
    if op_type in _RESHAPE_NODES:
        return lambda x: x.reshape(shape)
    if op_type == "Expand":
        return lambda x: np.broadcast_to(x, shape).copy()
    constants = [operand.const for operand in inputs[1:] if operand is not None and operand.const is not None]
    if len(constants) != len(inputs) - 1:
        return None
    if op_type == "Gather":
        return lambda x: np.take(x, constants[0], attrs.get("axis", 0))
    if op_type == "Slice" and len(shape) == 1 and (len(constants) < 4 or constants[3][0] > 0):
        return lambda x: x[constants[0][0] : constants[1][0] : constants[3][0] if len(constants) == 4 else 1]
    return None


def refine_shape(op_type: str, inputs: Operands, attrs: dict[str, Any], shape: Shape | None) -> Shape | None:
    """Add the dimensions that ONNX's shape inference misses when a shape operand is only partly known."""
    first = inputs[0] if inputs else None
    if first is None:
        return shape
    if op_type == "ConstantOfShape":
        return get_known_sizes(first)
    if op_type == "Reshape" and (target := get_known_sizes(inputs[1])) is not None:
        return _infer_reshape(first, target, copy_zeros=not attrs.get("allowzero"))
    if op_type == "Expand" and (target := get_known_sizes(inputs[1])) is not None:
        rank = max(first.rank, len(target))
        pairs = zip((1,) * (rank - first.rank) + first.shape, (1,) * (rank - len(target)) + target, strict=True)
        return tuple(size if target_size == 1 or size not in (1, None) else target_size for size, target_size in pairs)
    if op_type == "Resize" and len(inputs) == 4 and "axes" not in attrs:
        return get_known_sizes(inputs[3])
    if op_type == "Slice" and len(inputs) > 3 and inputs[3] is not None and inputs[3].const is not None:
        axes = {axis % first.rank for axis in inputs[3].const.tolist()}
        return tuple((shape[axis] if shape else None) if axis in axes else dim for axis, dim in enumerate(first.shape))
    if op_type == "Range" and shape is None:
        return (None,)
    if op_type in ("Pad", "Tile", "Resize", "Slice", "Split", "TopK") and shape is None:
        return (None,) * first.rank
    return shape


def get_known_sizes(operand: TensorType | None) -> Shape | None:
    if operand is None or operand.size is None or operand.size > SMALL:
        return None
    data, known_mask = _get_data_and_known_mask(operand)
    return tuple(
        size if is_known else None for size, is_known in zip(data.ravel().tolist(), known_mask.ravel(), strict=True)
    )


def _infer_reshape(source: TensorType, target: Shape, *, copy_zeros: bool) -> Shape:
    copied_axes = {axis for axis, dim in enumerate(target) if dim == 0 and copy_zeros}
    dims = [source.shape[axis] if axis in copied_axes else dim for axis, dim in enumerate(target)]
    if -1 in dims:
        source_dims = [dim for axis, dim in enumerate(source.shape) if axis not in copied_axes]
        other_dims = [dim for axis, dim in enumerate(dims) if axis not in copied_axes and dim != -1]
        is_solvable = None not in source_dims and all(other_dims)
        source_size, other_size = math.prod(dim or 0 for dim in source_dims), math.prod(dim or 1 for dim in other_dims)
        dims[dims.index(-1)] = source_size // other_size if is_solvable else None
    return tuple(dims)
