"""Converts a column to a tensor. A cell of the column is one row's value for one input."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oarlock.datasets.sources import Column
from oarlock.program import Array, LoDTensor, Tensor
from oarlock.runtime import TensorSpec
from oarlock_client.errors import InvalidArgumentError

_LIST_TYPES = (pa.ListArray, pa.LargeListArray, pa.FixedSizeListArray)
_BINARY_TYPES = (pa.BinaryArray, pa.LargeBinaryArray, pa.FixedSizeBinaryArray)
_EXACT_INTEGER_LIMITS = {2: 2**11, 4: 2**24, 8: 2**53}  # by item size; from this value, a float may have been rounded


def has_batch_axis(spec: TensorSpec) -> bool:
    """Otherwise a cell holds the whole tensor, as for a scalar."""
    return bool(spec.lod_level) or spec.shape[:1] in ((-1,), (1,))


def stack_cells(column: Column, spec: TensorSpec) -> Tensor:
    """Raises InvalidArgumentError if a cell is invalid, or if two cells differ in shape."""
    try:
        values, lengths = _flatten_lists(column if isinstance(column, pa.Array) else pa.array(column), spec)
        values = _cast_values(values, spec.dtype)
        if spec.lod_level:
            return _build_lod_tensor(values, lengths, spec, len(column))
        return values.reshape(len(column), *_resolve_shape(_get_uniform_shape(lengths), _get_cell_shape(spec)))
    except InvalidArgumentError as error:
        raise InvalidArgumentError(f"column {spec.name!r}: {error}") from None
    except (pa.ArrowException, OverflowError, TypeError) as error:
        raise InvalidArgumentError(f"column {spec.name!r} is not an array of numbers: {error!s:.120}") from None


def slice_batch(tensor: Tensor, start: int, stop: int) -> Tensor:
    """Rows of an array, or outermost sequences of a LoD tensor."""
    if not isinstance(tensor, LoDTensor):
        return tensor[start:stop]
    lod = []
    for level in tensor.lod:
        lod.append([offset - level[start] for offset in level[start : stop + 1]])
        start, stop = level[start], level[stop]
    return LoDTensor.unchecked(tensor.data[start:stop], lod)


def _get_cell_shape(spec: TensorSpec) -> tuple[int, ...]:
    return spec.shape[1:] if has_batch_axis(spec) else spec.shape


def _flatten_lists(array: pa.Array, spec: TensorSpec) -> tuple[Array, list[Array]]:
    """The numbers in order, and for each nesting level the lengths of its lists."""
    lengths: list[Array] = []
    while not array.null_count:
        if isinstance(array, pa.FixedShapeTensorArray):
            dense = array.to_numpy_ndarray()
            inner_lengths = [np.full(math.prod(dense.shape[:axis]), dense.shape[axis]) for axis in range(1, dense.ndim)]
            return dense.ravel(), lengths + inner_lengths
        if isinstance(array, _LIST_TYPES):
            lengths.append(pc.list_value_length(array).to_numpy())
            array = array.flatten()
        elif isinstance(array, pa.ExtensionArray):
            array = array.storage
        elif isinstance(array, _BINARY_TYPES) and not lengths:
            return _decode_raw_bytes(array, spec)
        elif pa.types.is_primitive(array.type) or not len(array):
            return (array.to_numpy(zero_copy_only=False) if len(array) else np.empty(0, spec.dtype)), lengths
        else:
            raise InvalidArgumentError(f"expected numbers, got {array.type!s:.80}")
    raise InvalidArgumentError("a value is null")


def _decode_raw_bytes(array: pa.Array, spec: TensorSpec) -> tuple[Array, list[Array]]:
    """Requires a fixed shape, so that a cell of another dtype, or an encoded image, is detected by its length."""
    shape = _get_cell_shape(spec)
    if -1 in shape or spec.lod_level:
        raise InvalidArgumentError(f"raw bytes need an input of a fixed shape, but the input is {spec}")
    element_count = math.prod(shape)
    cell_bytes = element_count * spec.dtype.itemsize
    if invalid_sizes := set(pc.binary_length(array).to_pylist()) - {cell_bytes}:
        raise InvalidArgumentError(
            f"expected {cell_bytes} bytes for {spec.dtype}{list(shape)}, got {min(invalid_sizes)}"
        )
    packed = array.cast(pa.binary(cell_bytes))
    values = np.frombuffer(packed.buffers()[1], spec.dtype, element_count * len(array), packed.offset * cell_bytes)
    return values, [np.full(len(array), element_count)]


def _cast_values(values: Array, dtype: np.dtype[Any]) -> Array:
    """A float may be rounded to the precision of `dtype`. Any other change of a value is an error."""
    if values.dtype == dtype:
        return values
    if values.dtype.kind not in "biuf":
        raise InvalidArgumentError(f"expected numbers, got {values.dtype}")
    with np.errstate(all="ignore"):
        converted = values.astype(dtype)
    is_lossy = converted != values if dtype.kind in "biu" else np.isinf(converted) & np.isfinite(values)
    if dtype.kind in "iu" and values.dtype.kind == "f":
        is_lossy |= np.abs(values) >= _EXACT_INTEGER_LIMITS[values.itemsize]
    if is_lossy.any():
        raise InvalidArgumentError(f"{values[is_lossy.argmax()]} is not representable as {dtype}")
    return converted


def _get_uniform_shape(lengths: Sequence[Array]) -> tuple[int, ...]:
    for level in lengths:
        if level.size and level.min() != level.max():
            raise InvalidArgumentError(f"lists of one nesting level differ in length, {level.min()} to {level.max()}")
    return tuple(int(level[0]) if level.size else 0 for level in lengths)


def _resolve_shape(shape: tuple[int, ...], declared: tuple[int, ...]) -> tuple[int, ...]:
    """`declared` with its dynamic dimensions taken from `shape`, which may be flat or differ by axes of size 1."""
    while len(shape) > len(declared) and 1 in (shape[0], shape[-1]):
        shape = shape[1:] if shape[0] == 1 else shape[:-1]
    for pattern in (declared, tuple(size for size in declared if size != 1)):
        if len(shape) == len(pattern) and all(size in (-1, dim) for size, dim in zip(pattern, shape, strict=True)):
            dynamic_dims = (dim for size, dim in zip(pattern, shape, strict=True) if size == -1)
            return tuple(next(dynamic_dims) if size == -1 else size for size in declared)
    element_count, static_count = math.prod(shape), math.prod(size for size in declared if size != -1)
    is_divisible = declared.count(-1) == 1 and element_count and static_count and not element_count % static_count
    if len(shape) <= 1 and (element_count == static_count or is_divisible):
        return tuple(element_count // static_count if size == -1 else size for size in declared)
    raise InvalidArgumentError(f"expected shape {list(declared)}, got {list(shape)}")


def _build_lod_tensor(values: Array, lengths: list[Array], spec: TensorSpec, cell_count: int) -> LoDTensor:
    """The outer lists of a cell are its LoD. The time steps of a sequence may be nested lists, or concatenated."""
    level_count, step_shape = spec.lod_level, spec.shape[1:]
    lengths = lengths or [np.ones(cell_count, int)]
    if len(lengths) < level_count:
        raise InvalidArgumentError(f"expected lists nested {level_count} deep, one for each level of LoD")
    lod_lengths, step_lengths = lengths[:level_count], lengths[level_count:]
    if step_lengths and step_lengths[0].size:
        step_shape = _resolve_shape(_get_uniform_shape(step_lengths), step_shape)
    else:
        step_shape = tuple(map(abs, step_shape))
        step_size = math.prod(step_shape)
        if (lod_lengths[-1] % step_size).any():
            raise InvalidArgumentError(
                f"the number of values is not a multiple of {step_size}, the size of a time step"
            )
        lod_lengths[-1] = lod_lengths[-1] // step_size
    lod = [[0, *level.cumsum().tolist()] for level in lod_lengths]
    return LoDTensor.unchecked(values.reshape(lod[-1][-1], *step_shape), lod)
