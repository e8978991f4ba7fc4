"""The values and nodes of a graph under construction."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from oarlock.ops.types import Shape, TensorType
from oarlock.program import Array

Operand: TypeAlias = "Value | float | Array"


class LodSource(NamedTuple):
    """The LoD of the input `variable`, or of `parts` concatenated, without its `dropped` innermost levels."""

    variable: str
    dropped: int = 0
    parts: tuple["LodSource", ...] = ()

    def resolve(self, get_lod: Callable[[str], list[list[int]]]) -> list[list[int]]:
        lod = joined_lod([part.resolve(get_lod) for part in self.parts]) if self.parts else get_lod(self.variable)
        return lod[: max(len(lod) - self.dropped, 0)] if self.dropped else lod


def joined_lod(lods: list[list[list[int]]]) -> list[list[int]]:
    """The LoD of tensors concatenated on axis 0, or an empty LoD if their level counts differ."""
    if len({len(lod) for lod in lods}) > 1:
        return []
    lengths = (
        [end - start for level in levels for start, end in pairwise(level)] for levels in zip(*lods, strict=True)
    )
    return [[0, *accumulate(level)] for level in lengths]


class NodeFactory(Protocol):
    """The methods of Builder that are called through a Value. Builder imports this module."""

    def __getattr__(self, op_type: str) -> Callable[..., "Value"]: ...

    def dim(self, x: "Value", axis: int) -> "Value": ...

    def move_axis(self, x: "Value", source: int, destination: int) -> "Value": ...

    def unsqueeze(self, x: "Value", *axes: int) -> "Value": ...


@dataclass(frozen=True, eq=False, slots=True)
class Value:
    """Arithmetic and comparison operators add nodes. A Python number takes the dtype of the other operand."""

    builder: NodeFactory
    name: str
    type: TensorType
    lod: LodSource | None = None

    __array_ufunc__ = None  # makes `array * value` call __rmul__

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return len(self.type.shape)

    @property
    def const(self) -> Array | None:
        """The elements, if they are all known at load."""
        return self.type.const

    def with_lod(self, lod: LodSource | None) -> "Value":
        return self if lod == self.lod else replace(self, lod=lod)

    def __add__(self, other: Operand) -> "Value":
        return self.builder.Add(self, other)

    def __radd__(self, other: Operand) -> "Value":
        return self.builder.Add(self, other)

    def __sub__(self, other: Operand) -> "Value":
        return self.builder.Sub(self, other)

    def __rsub__(self, other: Operand) -> "Value":
        return self.builder.Sub(other, self)

    def __mul__(self, other: Operand) -> "Value":
        return self.builder.Mul(self, other)

    def __rmul__(self, other: Operand) -> "Value":
        return self.builder.Mul(self, other)

    def __truediv__(self, other: Operand) -> "Value":
        """Integers divide towards zero, as in C."""
        return self.builder.Div(self, other)

    def __rtruediv__(self, other: Operand) -> "Value":
        return self.builder.Div(other, self)

    def __neg__(self) -> "Value":
        return self.builder.Neg(self)

    def __lt__(self, other: "Value | float") -> "Value":
        return self.builder.Less(self, other)

    def __le__(self, other: "Value | float") -> "Value":
        return self.builder.LessOrEqual(self, other)

    def __gt__(self, other: "Value | float") -> "Value":
        return self.builder.Less(other, self)  # OpenVINO's Greater returns true for NaN

    def __ge__(self, other: "Value | float") -> "Value":
        return self.builder.LessOrEqual(other, self)

    def __and__(self, other: "Value") -> "Value":
        return self.builder.And(self, other)

    def __or__(self, other: "Value") -> "Value":
        return self.builder.Or(self, other)

    def __invert__(self) -> "Value":
        return self.builder.Not(self)


@dataclass(frozen=True, eq=False, slots=True)
class Node:
    op_type: str
    inputs: tuple[Value | None, ...]
    outputs: tuple[Value, ...]
    attrs: dict[str, Any]
    origin: str  # the label of the source Paddle op
    captured_count: int = 0  # the number of trailing inputs that are not operands, but values that the subgraphs read

    @property
    def subgraphs(self) -> dict[str, "Subgraph"]:
        return {name: attribute for name, attribute in self.attrs.items() if type(attribute) is Subgraph}


@dataclass(frozen=True, eq=False, slots=True)
class Subgraph:
    """The body of an If or a Loop."""

    inputs: tuple[Value, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Value, ...]
