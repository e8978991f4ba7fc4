"""Static types: the information about a value that is available at load."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from oarlock.program import Array, SelectedRows, Stored, TensorArray, Var, VarKind
from oarlock_client.errors import ModelLoadError

Shape: TypeAlias = tuple[int | None, ...]

SMALL = 64  # elements; shape arithmetic is evaluated through tensors up to this size


class Unsupported(ModelLoadError):
    """Raised by an op's definition for a case it cannot compute exactly. The caller adds the op's name."""


class DynamicRankError(Unsupported):
    """The rank of an op's result depends on run-time sizes, which an ONNX graph cannot express."""


@dataclass(frozen=True, eq=False, slots=True)
class TensorType:
    """An element type and a shape, in which None is a dimension known only at run time.

    For a tensor array they describe its items, and for SelectedRows its data.
    """

    dtype: np.dtype[Any]
    shape: Shape
    kind: VarKind = VarKind.TENSOR
    data: Array | None = None  # the elements, if any are known
    known_mask: Array | None = None  # which elements of `data` are known; None means all
    bound: float = math.inf  # an upper bound on the magnitude of the elements

    @classmethod
    def of(cls, dtype: DTypeLike, shape: Sequence[int | None], kind: VarKind = VarKind.TENSOR) -> "TensorType":
        return cls(np.dtype(dtype), tuple(None if dim is None or dim < 0 else int(dim) for dim in shape), kind)

    @classmethod
    def constant(cls, data: Array) -> "TensorType":
        # Bounds are needed only for integers and for the small float tensors in shape arithmetic.
        computes_bound = data.dtype.kind in "iub" or (data.dtype.kind == "f" and data.size <= SMALL)
        bound = max(-float(data.min(initial=0)), float(data.max(initial=0))) if computes_bound else math.inf
        return cls(data.dtype, data.shape, data=data, bound=math.inf if math.isnan(bound) else bound)

    @classmethod
    def from_declaration(cls, var: Var | None) -> "TensorType | None":
        if var is not None and var.kind is VarKind.TENSOR_ARRAY:
            return cls.of(var.dtype or np.float32, var.shape or (), var.kind)
        if var is None or var.dtype is None or var.shape is None:
            return None
        return cls.of(var.dtype, var.shape, var.kind)

    @classmethod
    def like(cls, value: Stored) -> "TensorType":
        """The type of `value` without its data, for a variable that may be overwritten."""
        if isinstance(value, SelectedRows):
            return cls.of(value.data.dtype, value.data.shape, VarKind.SELECTED_ROWS)
        if isinstance(value, TensorArray):
            item = next((item for item in value.items if item is not None), np.empty(0, np.float32))
            return cls.of(item.dtype, [None] * len(item.shape), VarKind.TENSOR_ARRAY)
        return cls.of(value.dtype, value.shape)

    @classmethod
    def empty_array(cls, dtype: DTypeLike) -> "TensorType":
        """An empty tensor array, which takes the type of the first item written to it."""
        return cls(np.dtype(dtype), (0,), VarKind.TENSOR_ARRAY)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def const(self) -> Array | None:
        return self.data if self.known_mask is None else None

    @property
    def size(self) -> int | None:
        return None if None in self.shape else math.prod(dim or 0 for dim in self.shape)

    @property
    def nbytes(self) -> int:
        """0 if the size is unknown."""
        return (self.size or 0) * self.dtype.itemsize

    def dynamic(self) -> "TensorType":
        """This type with every dimension dynamic."""
        return TensorType(self.dtype, (None,) * self.rank, self.kind)

    def accepts(self, array: Any) -> bool:
        return (
            array.dtype == self.dtype
            and len(array.shape) == len(self.shape)
            and all(dim is None or dim == actual for dim, actual in zip(self.shape, array.shape, strict=True))
        )

    def join(self, other: "TensorType") -> "TensorType":
        """The most specific type that covers both. If dtype or rank differ there is none, and `other`'s are used."""
        if self.kind is other.kind is VarKind.TENSOR_ARRAY and (0,) in (self.shape, other.shape):
            return other if self.shape == (0,) else self
        if self.dtype != other.dtype or self.rank != other.rank:
            return other.dynamic()
        shape = tuple(
            size if size == other_size else None for size, other_size in zip(self.shape, other.shape, strict=True)
        )
        return TensorType(self.dtype, shape, other.kind, bound=self.bound if other.bound <= self.bound else math.inf)

    def with_shape(self, shape: Sequence[int | None]) -> "TensorType":
        return replace(self, shape=tuple(shape))

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join('?' if dim is None else str(dim) for dim in self.shape)}]"
