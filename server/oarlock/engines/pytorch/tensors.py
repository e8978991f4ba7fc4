"""Converts between NumPy arrays and PyTorch's CPU tensors, and PyTorch's exceptions to EngineError."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from onnx import helper

from oarlock.engines.base import EngineError
from oarlock.program import DTYPE_BY_CODE, Array

TORCH_DTYPES: dict[np.dtype[Any], torch.dtype] = {dtype: getattr(torch, dtype.name) for dtype in DTYPE_BY_CODE.values()}
NUMPY_DTYPES = {torch_dtype: dtype for dtype, torch_dtype in TORCH_DTYPES.items()}
TORCH_ERRORS = (RuntimeError, ArithmeticError, LookupError, TypeError, ValueError)


def get_torch_dtype(onnx_element_type: int) -> torch.dtype:
    return TORCH_DTYPES[np.dtype(helper.tensor_dtype_to_np_dtype(onnx_element_type))]


def copy_to_tensor(array: Array) -> torch.Tensor:
    tensor = torch.empty(array.shape, dtype=TORCH_DTYPES[array.dtype], device="cpu")
    np.copyto(view_as_array(tensor), array)
    return tensor


def view_as_array(tensor: torch.Tensor) -> Array:
    if tensor.dtype == torch.bfloat16:  # PyTorch does not know NumPy's extension type
        return tensor.view(torch.int16).numpy().view(NUMPY_DTYPES[tensor.dtype])
    return tensor.numpy()


@contextmanager
def convert_errors() -> Iterator[None]:
    try:
        yield
    except TORCH_ERRORS as error:
        raise EngineError(str(error)) from None
