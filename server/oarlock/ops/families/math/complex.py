"""Complex numbers. The engines do not support them, so ops that may receive them have host kernels here."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from oarlock.ops import TensorType, Unsupported, kernel
from oarlock.ops.families.type_rules import get_slot_type, make_broadcast_rule, make_same_type_rule
from oarlock.ops.registry import COMPLEX
from oarlock.program import Array, Op, dtype_of

_COMPONENT_FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "real": np.real,
    "imag": np.imag,
    "angle": np.angle,
    "abs": np.abs,
}
_UNARY_OPS = ("exp", "log", "sqrt", "square", "reciprocal", "sin", "cos", "tanh")
_BINARY_OPS = {
    "elementwise_add": np.add,
    "elementwise_sub": np.subtract,
    "elementwise_mul": np.multiply,
    "elementwise_div": np.divide,
}


def _infer_component_type(op: Op, types: Mapping[str, TensorType]) -> TensorType:
    x = get_slot_type(op, types, "X")
    return TensorType(np.finfo(x.dtype).dtype, (*x.shape, 2) if op.type == "as_real" else x.shape)


@kernel("real", "imag", "angle", types=_infer_component_type)
@kernel("abs", types=_infer_component_type, on=COMPLEX)
def get_component(op: Op, x: Array) -> Array:
    return np.asarray(_COMPONENT_FUNCTIONS[op.type](x))


@kernel("as_real", types=_infer_component_type)
def as_real(x: Array) -> Array:
    return np.stack([x.real, x.imag], -1)


def _infer_complex_type(op: Op, types: Mapping[str, TensorType]) -> TensorType:
    x = get_slot_type(op, types, "X")
    shape = x.shape[:-1] if op.type == "as_complex" else make_broadcast_rule("X", "Y")(op, types).shape
    return TensorType(np.result_type(x.dtype, np.complex64), shape)


@kernel("complex", types=_infer_complex_type)
def complex_(x: Array, y: Array) -> Array:
    result = np.empty(np.broadcast_shapes(x.shape, y.shape), np.result_type(x, np.complex64))
    result.real, result.imag = x, y
    return result


@kernel("as_complex", types=_infer_complex_type)
def as_complex(x: Array) -> Array:
    return complex_(*np.moveaxis(x, -1, 0))


@kernel("conj", types=make_same_type_rule("X"))
@kernel(*_UNARY_OPS, types=make_same_type_rule("X"), on=COMPLEX)
def apply_unary_op(op: Op, x: Array) -> Array:
    return np.asarray(getattr(np, op.type)(x))


def _infer_binary_type(op: Op, types: Mapping[str, TensorType]) -> TensorType:
    if (axis := op.attrs.get("axis", -1)) != -1:
        raise Unsupported(f"axis must be -1 for complex numbers, got {axis}")
    dtype = np.result_type(*(types[name].dtype for name in op.input_names))
    return TensorType(dtype, make_broadcast_rule("X", "Y")(op, types).shape)


@kernel(*_BINARY_OPS, types=_infer_binary_type, ignores=["axis"], on=COMPLEX)
def apply_binary_op(op: Op, x: Array, y: Array) -> Array:
    return np.asarray(_BINARY_OPS[op.type](x, y))


@kernel("scale", types=make_same_type_rule("X"), operands={"scale": ["ScaleTensor"]}, on=COMPLEX)
def scale(x: Array, *, scale: float = 1.0, bias: float = 0.0, bias_after_scale: bool = True) -> Array:
    return x * scale + bias if bias_after_scale else (x + bias) * scale


@kernel("cast", ignores=["in_dtype"], on=COMPLEX)
def cast(x: Array, *, out_dtype: int) -> Array:
    return (x if dtype_of(out_dtype).kind in "cb" else x.real).astype(dtype_of(out_dtype))


@kernel("assign", types=make_same_type_rule("X"), on=COMPLEX)
def assign(x: Array) -> Array:
    return x


@kernel("shape", "shape64", lod=None, on=COMPLEX)
def shape(op: Op, input: Array) -> Array:
    return np.array(input.shape, np.int32 if op.type == "shape" else np.int64)


@kernel("transpose2", ignores=["data_format"], lod=None, on=COMPLEX)
def transpose(x: Array, *, axis: Sequence[int]) -> Array:
    return x.transpose(axis)


@kernel("reshape2", operands={"shape": ["ShapeTensor"]}, on=COMPLEX)
def reshape(x: Array, *, shape: Sequence[int]) -> Array:
    return x.reshape([size or x.shape[axis] for axis, size in enumerate(shape)])


@kernel("squeeze2", on=COMPLEX)
def squeeze(x: Array, *, axes: Sequence[int] = ()) -> Array:
    return x.squeeze(tuple(axis for axis in axes or range(x.ndim) if x.shape[axis] == 1))


@kernel("unsqueeze2", operands={"axes": ["AxesTensorList", "AxesTensor"]}, on=COMPLEX)
def unsqueeze(x: Array, *, axes: Sequence[int] = ()) -> Array:
    for axis in axes:
        x = np.expand_dims(x, axis)
    return x
