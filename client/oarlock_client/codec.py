"""The tensor codec that server and client share: arrays to raw little-endian bytes and back."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from oarlock_client import executor_pb2 as pb
from oarlock_client import wire
from oarlock_client.errors import InvalidArgumentError
from oarlock_client.lod import LoDTensor

Array: TypeAlias = NDArray[Any]
Tensor: TypeAlias = Array | LoDTensor

MAX_RANK = 32
DATA_FIELD = pb.RunRequest.DATA_FIELD_NUMBER  # RunResponse uses the same two field numbers
_PADDING_FIELD = pb.RunRequest.PADDING_FIELD_NUMBER

_INTEGER_NAMES = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
_FLOAT_NAMES = ("float16", "float32", "float64", "complex64", "complex128")
DTYPES: dict[str, np.dtype[Any]] = {name: np.dtype(name) for name in ("bool", *_INTEGER_NAMES, *_FLOAT_NAMES)}
with contextlib.suppress(ImportError):
    import ml_dtypes

    DTYPES["bfloat16"] = np.dtype(ml_dtypes.bfloat16)
_NAME_BY_DTYPE = {dtype: name for name, dtype in DTYPES.items()}
_BOOL = DTYPES["bool"]


def to_raw(name: str, value: ArrayLike) -> Array:
    """`value` as an array whose memory is in the wire format. An array that already is in it is not copied."""
    try:
        array = np.asarray(value, order="C")
    except ValueError as error:
        raise InvalidArgumentError(f"tensor {name!r} is not an array: {error}") from None
    if array.dtype in _NAME_BY_DTYPE:
        return array
    native_dtype = array.dtype.newbyteorder("=")
    if native_dtype not in _NAME_BY_DTYPE:
        raise InvalidArgumentError(f"tensor {name!r} has dtype {array.dtype}; expected one of {', '.join(DTYPES)}")
    return array.astype(native_dtype)


def from_raw(name: str, dtype: np.dtype[Any], shape: Sequence[int], payload: wire.Payload) -> Array:
    """A read-only view of `payload`, or a copy if `payload` is not aligned for `dtype`, which the engines require."""
    if len(shape) > MAX_RANK or math.prod(shape) * dtype.itemsize != len(payload):
        expected_bytes = element_count(name, shape) * dtype.itemsize
        raise InvalidArgumentError(
            f"tensor {name!r} of {dtype} {list(shape)} needs {expected_bytes} bytes, but {len(payload)} came"
        )
    try:
        array = np.ndarray(shape, dtype, payload)
    except (ValueError, TypeError):
        raise _make_shape_error(name, shape) from None
    if dtype is _BOOL:
        return np.asarray(array.view(np.uint8) != 0)  # engines treat a byte above 1 as neither true nor false
    return array if type(payload) is bytes or array.flags.aligned else array.copy()


def element_count(name: str, shape: Sequence[int]) -> int:
    if len(shape) > MAX_RANK:
        raise InvalidArgumentError(f"tensor {name!r} has {len(shape)} dimensions; the limit is {MAX_RANK}")
    if min(shape, default=0) < 0:
        raise _make_shape_error(name, shape)
    return math.prod(shape)


def with_lod(name: str, array: Array, lod: list[list[int]]) -> LoDTensor:
    if len(lod) == 1 and array.ndim:  # a fast path without NumPy: a request may have hundreds of LoD inputs
        level = lod[0]
        if level and level[0] == 0 and level[-1] == len(array) and level == sorted(level):
            return LoDTensor.unchecked(array, lod)
    try:
        return LoDTensor(array, lod)
    except InvalidArgumentError as error:
        raise InvalidArgumentError(f"tensor {name!r}: {error}") from None


def encode(
    message: pb.RunRequest | pb.RunResponse,
    tensors: Mapping[str, ArrayLike | LoDTensor],
    layouts: Mapping[str, str] | None = None,
) -> bytes:
    """Serialise `message` with `tensors` as its feeds or outputs."""
    add_header = (message.feeds if isinstance(message, pb.RunRequest) else message.outputs).add
    arrays = []
    for name, value in tensors.items():
        array = to_raw(name, value.data if isinstance(value, LoDTensor) else value)
        header = add_header(name=name, dtype=_NAME_BY_DTYPE[array.dtype], shape=array.shape)
        if isinstance(value, LoDTensor):
            for level in value.lod:
                header.lod.add(offsets=level)
        if layouts and name in layouts:
            header.layout = layouts[name]
        arrays.append(array)
    return wire.join(message, DATA_FIELD, arrays, _PADDING_FIELD)


def decode(
    headers: Sequence[pb.Tensor], payloads: Sequence[wire.Payload], *, writable: bool = False
) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors of a message that `wire.split` returned, and the layouts of those that specify one.

    Set `writable` only if nothing else references the message, because the arrays may share its memory.
    """
    if len(headers) != len(payloads):
        raise InvalidArgumentError(f"the message has {len(headers)} tensor headers but {len(payloads)} data entries")
    tensors: dict[str, Tensor] = {}
    layouts = {}
    for header, payload in zip(headers, payloads, strict=True):
        name = header.name
        dtype = DTYPES.get(header.dtype)
        if dtype is None:
            raise InvalidArgumentError(
                f"tensor {name!r} has dtype {header.dtype!r}; expected one of {', '.join(DTYPES)}"
            )
        if name in tensors:
            raise InvalidArgumentError(f"tensor {name!r} appears more than once")
        array = from_raw(name, dtype, header.shape[:], payload)
        if writable and not array.flags.writeable:
            array = array.copy() if type(payload) is bytes else np.asarray(_WritableView(array)).view(dtype)
        lod = header.lod
        if len(lod) > MAX_RANK:
            raise InvalidArgumentError(f"tensor {name!r} has {len(lod)} LoD levels; the limit is {MAX_RANK}")
        tensors[name] = with_lod(name, array, [level.offsets[:] for level in lod]) if lod else array
        if header.layout:
            layouts[name] = header.layout
    return tensors, layouts


class _WritableView:
    """Exposes a read-only array's memory to NumPy as writable, to avoid copying a buffer that has no other owner."""

    def __init__(self, array: Array) -> None:
        self._owner = array
        interface = array.__array_interface__
        self.__array_interface__ = interface | {"data": (interface["data"][0], False)}


def _make_shape_error(name: str, shape: Sequence[int]) -> InvalidArgumentError:
    return InvalidArgumentError(f"tensor {name!r} has the invalid shape {list(shape)}")
