"""The values of `full` and `full_int_array`, through which PIR passes most attributes."""

import math
from typing import Any

import numpy as np

from oarlock.formats.pir.document import PirOp
from oarlock.program import dtype_of

_MAX_INLINED_ELEMENTS = 64  # far more than any shape or list of axes


def cast_element(value: Any, dtype_code: int) -> Any:
    """`value` as a tensor of dtype `dtype_code` would store it. PIR stores every fill value as a double."""
    dtype = dtype_of(dtype_code)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        if dtype.itemsize == 8 or not math.isfinite(value):  # 2**63 - 1 is stored rounded up
            return limits.min if math.isnan(value) else int(min(max(value, limits.min), limits.max))
        return (int(value) - limits.min) % 2**limits.bits + limits.min
    with np.errstate(over="ignore"):
        return np.array(value).astype(dtype).item()


def get_constant_elements(op: PirOp) -> list[Any] | None:
    """The elements of the op's result, if it is a constant that can be inlined as an attribute."""
    if op.name == "1.full_int_array":
        return list(op.attrs["value"])
    if op.name == "1.full" and len(shape := op.attrs["shape"]) <= 1 and 0 <= math.prod(shape) <= _MAX_INLINED_ELEMENTS:
        return [cast_element(op.attrs["value"], op.attrs["dtype"])] * math.prod(shape)
    return None
