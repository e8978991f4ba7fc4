"""Tensor arrays. An array's type describes its items."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from oarlock.ops import TensorType, kernel
from oarlock.ops.families.type_rules import get_slot_type, make_same_type_rule
from oarlock.program import Array, Op, Tensor, TensorArray, VarKind, dtype_of

Types = Mapping[str, TensorType]
_MAX_SKIPPED_ITEMS = 1 << 20  # a skipped item takes memory, and the index may come from a request


def _get_item_type(array: TensorType) -> TensorType:
    return replace(array, kind=VarKind.TENSOR)


def _check_index(array: TensorArray, index: int, *, allow_negative: bool = False) -> int:
    low = -len(array) if allow_negative else 0
    if not low <= index < len(array):
        raise ValueError(f"index {index} is outside the range [{low}, {len(array)})")
    return index % len(array)


def _read_item(array: TensorArray, index: int) -> Tensor:
    if (item := array[index]) is None:
        raise ValueError(f"item {index} of the tensor array was never written")
    return item


def read_all_items(array: TensorArray) -> list[Tensor]:
    if not len(array):
        raise ValueError("the tensor array is empty")
    return [_read_item(array, index) for index in range(len(array))]


@kernel("create_array", types=lambda op, types: TensorType.empty_array(dtype_of(op.attrs.get("dtype", 5))))
def create_array(*, dtype: int = 5) -> TensorArray:
    return TensorArray()


def _infer_write_type(op: Op, types: Types) -> TensorType:
    return get_slot_type(op, types, "Array").join(replace(get_slot_type(op, types, "X"), kind=VarKind.TENSOR_ARRAY))


@kernel("write_to_array", types=_infer_write_type, lod=None)
def write_to_array(x: Tensor, i: Array, array: TensorArray) -> TensorArray:
    """Paddle's op modifies its output in place, so the compiler also passes that array as the input `Array`."""
    if not 0 <= (index := int(i.item())) < len(array) + _MAX_SKIPPED_ITEMS:
        raise ValueError(f"index {index} is outside the range [0, {len(array) + _MAX_SKIPPED_ITEMS})")
    return array.with_item(index, x)


@kernel("read_from_array", types=lambda op, types: _get_item_type(get_slot_type(op, types, "X")), ignores=["X_W"])
def read_from_array(x: TensorArray, i: Array) -> Tensor:
    return _read_item(x, _check_index(x, int(i.item())))


@kernel("lod_array_length", types=lambda op, types: TensorType.of(np.int64, [1]))
def lod_array_length(x: TensorArray) -> Array:
    return np.array([len(x)], np.int64)


def _infer_pop_types(op: Op, types: Types) -> tuple[TensorType, TensorType]:
    return get_slot_type(op, types, "X"), _get_item_type(get_slot_type(op, types, "X"))


@kernel("array_pop", outputs=["ArrayOut", "Out"], types=_infer_pop_types)
def array_pop(x: TensorArray, *, index: int = -1) -> tuple[TensorArray, Tensor]:
    index = _check_index(x, index, allow_negative=True)
    return x.without_item(index), _read_item(x, index)


@kernel(
    "assign",
    "share_data",
    "memcpy",
    on=VarKind.TENSOR_ARRAY,
    types=make_same_type_rule("X"),
    ignores=["dst_place_type"],
)
def assign(x: TensorArray) -> TensorArray:
    return x


def _infer_concat_types(op: Op, types: Types) -> tuple[TensorType, TensorType, TensorType]:
    item, is_stack = get_slot_type(op, types, "X"), op.type == "stack" or op.attrs.get("use_stack", False)
    shape, axis = list(item.shape), op.attrs.get("axis", 0) % (item.rank + is_stack)
    shape[axis : axis + (not is_stack)] = [None]
    return TensorType.of(item.dtype, shape), TensorType.of(item.dtype, shape), TensorType.of(np.int32, [None])


@kernel(
    "tensor_array_to_tensor",
    "concat",
    "stack",
    on=VarKind.TENSOR_ARRAY,
    outputs=["Out", "Y", "OutIndex"],
    types=_infer_concat_types,
)
def tensor_array_to_tensor(x: TensorArray, op: Op, *, axis: int = 0, use_stack: bool = False) -> tuple[Array, ...]:
    items = [np.asarray(item) for item in read_all_items(x)]
    result = (np.stack if use_stack or op.type == "stack" else np.concatenate)(items, axis)
    sizes = [item.shape[axis] if -item.ndim <= axis < item.ndim else 1 for item in items]
    return result, result, np.array(sizes, np.int32)


def _infer_slice_type(op: Op, types: Types) -> TensorType:
    array = get_slot_type(op, types, "Input")
    return _get_item_type(array) if op.attrs.get("decrease_axis") else array


@kernel(
    "slice",
    "strided_slice",
    on=VarKind.TENSOR_ARRAY,
    types=_infer_slice_type,
    operands={name: [f"{name}Tensor", f"{name}TensorList"] for name in ("starts", "ends", "strides")},
    ignores=["axes", "infer_flags"],
)
def slice_array(
    input: TensorArray,
    *,
    starts: Sequence[int],
    ends: Sequence[int],
    strides: Sequence[int] = (),
    decrease_axis: Sequence[int] = (),
) -> TensorArray | Tensor:
    if decrease_axis:
        return _read_item(input, _check_index(input, starts[0], allow_negative=True))
    return TensorArray(input.items[starts[0] : ends[0] : strides[0] if strides else 1])
