"""The protocol's datatype names, and tensors whose values are sent as lists."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from oarlock.program import Array
from oarlock_client import codec
from oarlock_client.errors import InvalidArgumentError

_DTYPES = {
    name.upper().replace("BFLOAT", "BF").replace("FLOAT", "FP"): dtype
    for name, dtype in codec.DTYPES.items()
    if dtype.kind != "c"
}
_DATATYPES = {dtype: name for name, dtype in _DTYPES.items()}
_VALUE_TYPES: dict[str, set[type]] = {"b": {bool}, "i": {int}, "u": {int}}


def get_dtype(name: str, datatype: str) -> np.dtype[Any]:
    dtype = _DTYPES.get(datatype)
    if dtype is None:
        raise InvalidArgumentError(f"tensor {name!r} has datatype {datatype!r}; expected one of {', '.join(_DTYPES)}")
    return dtype


def get_datatype(name: str, dtype: np.dtype[Any]) -> str:
    if dtype not in _DATATYPES:
        raise InvalidArgumentError(f"tensor {name!r} is {dtype}, which only the oarlock.v1 service supports")
    return _DATATYPES[dtype]


def decode_values(name: str, dtype: np.dtype[Any], shape: Sequence[int], values: list[Any]) -> Array:
    """`values` is flat, or nested according to `shape`. No value is coerced or wrapped around."""
    element_count = codec.element_count(name, shape)
    if values and type(values[0]) is list:
        values = [values]
        for size in shape:
            if any(type(row) is not list or len(row) != size for row in values):
                raise InvalidArgumentError(
                    f"the nested data of tensor {name!r} does not match its shape, {list(shape)}"
                )
            values = list(chain.from_iterable(values))
    if len(values) != element_count:
        raise InvalidArgumentError(
            f"tensor {name!r} of shape {list(shape)} needs {element_count} values, but {len(values)} were sent"
        )
    if invalid_types := set(map(type, values)) - _VALUE_TYPES.get(dtype.kind, {int, float}):
        type_names = " and ".join(sorted(invalid_type.__name__ for invalid_type in invalid_types))
        raise InvalidArgumentError(f"tensor {name!r} is {dtype}, but has values of type {type_names}")
    try:
        with np.errstate(over="raise"):
            array = np.array(values, dtype)
    except (OverflowError, FloatingPointError, TypeError):
        raise InvalidArgumentError(f"tensor {name!r} has a value outside the range of {dtype}") from None
    return codec.from_raw(name, dtype, shape, array.tobytes())


def reject_unsupported_parameters(name: str, parameters: Mapping[str, Any]) -> None:
    """These would change the meaning of the response, so they cannot be ignored."""
    for key in ("classification", "shared_memory_region"):
        if key in parameters:
            raise InvalidArgumentError(f"tensor {name!r} has the parameter {key!r}, which Oarlock does not support")
