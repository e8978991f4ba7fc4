"""The declared type of a model's input or output."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from oarlock.ops.types import TensorType
from oarlock.program import Stored, TensorArray, Var, VarKind
from oarlock.program.messages import format_list
from oarlock.program.values import as_stored_value
from oarlock_client.errors import InvalidArgumentError, ModelLoadError


@dataclass(frozen=True)
class TensorSpec:
    """A dimension of -1 may have any size."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    lod_level: int = 0
    kind: VarKind = VarKind.TENSOR

    @staticmethod
    def is_declared(var: Var | None) -> bool:
        return var is not None and var.dtype is not None and var.shape is not None

    @classmethod
    def from_declaration(cls, name: str, var: Var | None) -> "TensorSpec":
        if var is None or var.dtype is None or var.shape is None:
            raise ModelLoadError(f"the program declares no dtype and shape for its input {name!r}")
        shape = tuple(max(dim, -1) for dim in var.shape)
        if var.kind is VarKind.SELECTED_ROWS:  # declared by its height, but it may hold any number of rows
            shape = (-1, *shape[1:])
        return cls(name, var.dtype, shape, var.lod_level, var.kind)

    @classmethod
    def for_feed(cls, name: str, var: Var | None, value: Any) -> "TensorSpec":
        """The declared type, or else that of `value`, with float32 in place of float64."""
        if cls.is_declared(var):
            return cls.from_declaration(name, var)
        spec = cls.for_value(name, None, as_stored_value(name, value))
        if var is not None and var.dtype is not None:
            return replace(spec, dtype=var.dtype)
        return replace(spec, dtype=np.dtype(np.float32)) if spec.dtype == np.float64 else spec

    @classmethod
    def for_value(cls, name: str, var: Var | None, value: Stored) -> "TensorSpec":
        """The declared type if the value is of it, so that one context serves every size; else the value's own."""
        value_type = TensorType.like(value)
        if cls.is_declared(var) and not isinstance(value, TensorArray):
            spec = replace(cls.from_declaration(name, var), lod_level=0)
            if spec.kind is value_type.kind and spec.type.accepts(
                value if isinstance(value, np.ndarray) else value.data
            ):
                return spec
        return cls.from_type(name, value_type, None)

    @classmethod
    def from_type(cls, name: str, tensor: TensorType, var: Var | None) -> "TensorSpec":
        shape = tuple(-1 if dim is None else dim for dim in tensor.shape)
        return cls(name, tensor.dtype, shape, var.lod_level if var else 0, tensor.kind)

    @property
    def type(self) -> TensorType:
        return TensorType.of(self.dtype, self.shape, self.kind)

    def __str__(self) -> str:
        lod = f" with {self.lod_level} LoD level(s)" if self.lod_level else ""
        return f"{self.dtype}{list(self.shape)}{lod}"


def make_feed_name_error(specs: Sequence[TensorSpec], feed_names: Collection[str]) -> InvalidArgumentError:
    names = [spec.name for spec in specs]
    missing = [f"{spec.name!r} ({spec})" for spec in specs if spec.name not in feed_names]
    unknown = [repr(name)[:80] for name in feed_names if name not in names]
    parts = [f"missing feed {format_list(missing)}"] if missing else []
    if unknown:
        parts.append(
            f"unknown feed {format_list(unknown)}; the inputs are {format_list([repr(name) for name in names])}"
        )
    return InvalidArgumentError("; ".join(parts))
