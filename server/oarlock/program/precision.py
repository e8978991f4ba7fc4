"""The layers of a program that may run at a lower precision than float32."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

Precision: TypeAlias = Literal["bfloat16", "int8"]


@dataclass(frozen=True)
class LowerPrecision:
    """All names are variables of the program as read from disk, so they also apply to a program that wraps it."""

    precision: Precision
    layers: frozenset[str]  # identified by their output variables after fusion
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)  # for int8: (min, max) by layer input
