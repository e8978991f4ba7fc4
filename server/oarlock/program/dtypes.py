"""Paddle's dtype codes, which both model files and `dtype` attributes use."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from oarlock_client.errors import ModelLoadError

DTYPE_BY_CODE: dict[int, np.dtype[Any]] = {
    0: np.dtype("bool"),
    1: np.dtype("int16"),
    2: np.dtype("int32"),
    3: np.dtype("int64"),
    4: np.dtype("float16"),
    5: np.dtype("float32"),
    6: np.dtype("float64"),
    20: np.dtype("uint8"),
    21: np.dtype("int8"),
    22: np.dtype(ml_dtypes.bfloat16),
    23: np.dtype("complex64"),
    24: np.dtype("complex128"),
}
_CODE_BY_DTYPE = {dtype: code for code, dtype in DTYPE_BY_CODE.items()}


def dtype_of(code: int) -> np.dtype[Any]:
    if code not in DTYPE_BY_CODE:
        raise ModelLoadError(f"unknown dtype code {code}")
    return DTYPE_BY_CODE[code]


def code_of(dtype: DTypeLike) -> int:
    return _CODE_BY_DTYPE[np.dtype(dtype)]
