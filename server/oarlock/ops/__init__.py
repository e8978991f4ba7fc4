"""Op semantics. `families/` holds the op definitions; the other modules register, bind, lower and call them."""

from oarlock.ops.arguments import Floats, Ints, Scalar
from oarlock.ops.lowering.builder import Builder
from oarlock.ops.lowering.value import Value
from oarlock.ops.registry import kernel, lowers
from oarlock.ops.types import TensorType, Unsupported

__all__ = ["Builder", "Floats", "Ints", "Scalar", "TensorType", "Unsupported", "Value", "kernel", "lowers"]
