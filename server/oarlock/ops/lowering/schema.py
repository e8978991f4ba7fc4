"""Queries ONNX's op schemas for a node's operand types, attribute types and result shapes."""

import functools
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from oarlock.ops.types import SMALL, Shape, TensorType, Unsupported

OPSET = 20
IR_VERSION = 9

_AttributeType = onnx.defs.OpSchema.AttrType
InferredType = tuple[np.dtype[Any], Shape | None]


@functools.cache
def get_schema(op_type: str) -> onnx.defs.OpSchema:
    return onnx.defs.get_schema(op_type, OPSET)


@functools.cache
def get_type_variable(op_type: str, index: int) -> str:
    """Operands with the same type variable must have the same dtype."""
    formals = get_schema(op_type).inputs
    return formals[min(index, len(formals) - 1)].type_str


def get_element_type(dtype: np.dtype[Any]) -> int:
    return helper.np_dtype_to_tensor_dtype(dtype)


def make_type_proto(dtype: np.dtype[Any], shape: Shape) -> onnx.TypeProto:
    return helper.make_tensor_type_proto(get_element_type(dtype), shape)


def make_node_proto(
    op_type: str, inputs: Sequence[str], outputs: Sequence[str], attrs: dict[str, Any]
) -> onnx.NodeProto:
    node = onnx.NodeProto(op_type=op_type, input=inputs, output=outputs)
    for name, value in attrs.items():
        node.attribute.append(_make_attribute_proto(op_type, name, value))
    return node


def _make_attribute_proto(op_type: str, name: str, value: Any) -> onnx.AttributeProto:
    match _get_attribute_type(op_type, name):
        case _AttributeType.FLOAT:
            return onnx.AttributeProto(name=name, type=onnx.AttributeProto.FLOAT, f=float(value))
        case _AttributeType.INT:
            return onnx.AttributeProto(name=name, type=onnx.AttributeProto.INT, i=int(value))
        case _AttributeType.FLOATS:
            return onnx.AttributeProto(name=name, type=onnx.AttributeProto.FLOATS, floats=map(float, value))
        case _AttributeType.INTS:
            return onnx.AttributeProto(name=name, type=onnx.AttributeProto.INTS, ints=map(int, value))
        case _AttributeType.TENSOR:
            return helper.make_attribute(name, numpy_helper.from_array(value))
        case _:
            return helper.make_attribute(name, value)


@functools.cache
def _get_attribute_type(op_type: str, name: str) -> Any:
    return get_schema(op_type).attributes[name].type


def infer_node(
    op_type: str, inputs: Sequence[TensorType | None], attrs: dict[str, Any], output_count: int
) -> tuple[InferredType, ...]:
    """The dtype and shape of each result. The shape is None where even the rank is unknown."""
    operands = tuple(operand and (operand.dtype, operand.shape, _get_shape_data(operand)) for operand in inputs)
    return _run_shape_inference(_InferenceKey(op_type, operands, attrs, output_count))


def _get_shape_data(operand: TensorType) -> bytes | None:
    data = operand.const
    return data.tobytes() if data is not None and data.ndim <= 1 and data.size <= SMALL else None


class _InferenceKey:
    """The cache key of shape inference. An op is lowered several times per load, and networks repeat layers."""

    def __init__(self, op_type: str, operands: tuple[Any, ...], attrs: dict[str, Any], output_count: int) -> None:
        self.op_type, self.operands, self.attrs, self.output_count = op_type, operands, attrs, output_count
        self._key: Hashable = (op_type, operands, repr(attrs), output_count)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _InferenceKey) and self._key == other._key


@functools.lru_cache(maxsize=4096)
def _run_shape_inference(key: _InferenceKey) -> tuple[InferredType, ...]:
    input_names = [f"i{index}" if operand else "" for index, operand in enumerate(key.operands)]
    output_names = [f"o{index}" for index in range(key.output_count)]
    types, data = {}, {}
    for name, operand in zip(input_names, key.operands, strict=True):
        if operand:
            dtype, shape, raw_data = operand
            types[name] = make_type_proto(dtype, shape)
            if raw_data is not None:
                data[name] = onnx.TensorProto(data_type=get_element_type(dtype), dims=shape, raw_data=raw_data)
    node = make_node_proto(key.op_type, input_names, output_names, key.attrs)
    opset = [helper.make_opsetid("", OPSET)]
    try:
        inferred = onnx.shape_inference.infer_node_outputs(get_schema(node.op_type), node, types, data, None, opset)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        operand_types = ", ".join(str(TensorType(*operand[:2])) for operand in key.operands if operand)
        raise Unsupported(f"{node.op_type} does not accept operands of types {operand_types}: {error}") from error
    return tuple(_unpack_tensor_type(inferred[name].tensor_type) for name in output_names)


def _unpack_tensor_type(tensor: onnx.TypeProto.Tensor) -> InferredType:
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    if not tensor.HasField("shape"):
        return dtype, None
    return dtype, tuple(dim.dim_value if dim.HasField("dim_value") else None for dim in tensor.shape.dim)
