"""Tensors whose rows are grouped into sequences of different lengths."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from oarlock_client.errors import InvalidArgumentError


class LoDTensor:
    """An array with levels of offsets, outermost first.

    `LoDTensor(data, lod=[[0, 7, 20]])` holds two sequences, of 7 and 13 rows. The last level indexes rows, and each
    other level indexes the sequences of the level after it. `np.asarray()` gives the data.
    """

    __slots__ = ("data", "lod")

    data: NDArray[Any]
    lod: list[list[int]]

    def __init__(self, data: ArrayLike, lod: Sequence[ArrayLike] = ()) -> None:
        self.data = np.asarray(data)
        self.lod = [_parse_offsets(level) for level in lod]
        if self.lod and not self.data.ndim:
            raise InvalidArgumentError("data must have at least 1 dimension to have a LoD, got a scalar")
        for depth, level in enumerate(self.lod):
            is_last = depth + 1 == len(self.lod)
            count, unit = (len(self.data), "rows") if is_last else (len(self.lod[depth + 1]) - 1, "inner sequences")
            if level[0] != 0 or level[-1] != count or level != sorted(level):
                raise InvalidArgumentError(
                    f"LoD level {depth} must rise from 0 to {count}, the number of {unit}, got {_format_offsets(level)}"
                )

    @classmethod
    def unchecked(cls, data: NDArray[Any], lod: list[list[int]]) -> Self:
        """Construct without validation, from offsets that are known to be valid for `data`."""
        tensor = cls.__new__(cls)
        tensor.data, tensor.lod = data, lod
        return tensor

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.data.dtype

    @property
    def nbytes(self) -> int:
        return self.data.nbytes

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.data, dtype, copy=copy)

    def __repr__(self) -> str:
        return f"LoDTensor({self.data!r}, lod={self.lod})"


def _parse_offsets(level: ArrayLike) -> list[int]:
    offsets = np.asarray(level)
    if offsets.ndim != 1 or offsets.dtype.kind not in "iu" or not offsets.size:
        raise InvalidArgumentError("lod must be a list of non-empty lists of integer offsets, such as [[0, 7, 20]]")
    return offsets.tolist()


def _format_offsets(level: list[int]) -> str:
    return str(level) if len(level) <= 12 else f"{str(level[:8])[:-1]}, ..., {level[-1]}]"
