"""What a model is in memory, whichever file format it came from."""

from oarlock.program.desc import Block, BlockRef, Op, Program, Var, VarKind
from oarlock.program.device import HOST, Device
from oarlock.program.dtypes import DTYPE_BY_CODE, code_of, dtype_of
from oarlock.program.values import Array, DeviceTensor, LoDTensor, SelectedRows, Stored, Tensor, TensorArray

__all__ = [
    "DTYPE_BY_CODE",
    "HOST",
    "Array",
    "Block",
    "BlockRef",
    "Device",
    "DeviceTensor",
    "LoDTensor",
    "Op",
    "Program",
    "SelectedRows",
    "Stored",
    "Tensor",
    "TensorArray",
    "Var",
    "VarKind",
    "code_of",
    "dtype_of",
]
