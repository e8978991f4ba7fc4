"""What a variable can hold. Values are never changed in place, so scopes and requests can share them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from oarlock_client.errors import InvalidArgumentError
from oarlock_client.lod import LoDTensor

Array: TypeAlias = NDArray[Any]
Tensor: TypeAlias = Array | LoDTensor


@dataclass(frozen=True, eq=False)
class SelectedRows:
    """A sparse table of `height` rows, of which row `rows[i]` is `data[i]`."""

    rows: NDArray[np.int64]
    height: int
    data: Array

    @property
    def nbytes(self) -> int:
        return self.rows.nbytes + self.data.nbytes


class DeviceTensor:
    """A tensor in a device's memory. Only that device's engine reads `data`. The LoD stays on the host."""

    __slots__ = ("data", "dtype", "lod", "nbytes", "shape")

    def __init__(self, data: Any, shape: tuple[int, ...], dtype: np.dtype[Any], lod: list[list[int]] = []) -> None:  # noqa: B006
        self.data, self.shape, self.dtype, self.lod = data, shape, dtype, lod
        self.nbytes = math.prod(shape) * dtype.itemsize

    def with_lod(self, lod: list[list[int]]) -> "DeviceTensor":
        return DeviceTensor(self.data, self.shape, self.dtype, lod)


class TensorArray:
    """A list of tensors that a loop fills. An index that was skipped holds None.

    An array and those grown from it share one list, of which each sees a prefix, so appending takes constant time.
    """

    __slots__ = ("_length", "_shared", "nbytes")

    def __init__(self, items: Iterable[Tensor | None] = ()) -> None:
        self._shared = list(items)
        self._length = len(self._shared)
        self.nbytes = sum(map(_get_nbytes, self._shared))

    @property
    def items(self) -> tuple[Tensor | None, ...]:
        return tuple(self._shared[: self._length])

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> Tensor | None:
        return self._shared[range(self._length)[index]]

    def with_item(self, index: int, item: Tensor) -> "TensorArray":
        shared, length = self._shared, self._length
        if index == length == len(shared):
            shared.append(item)
            if shared[index] is item:  # or another thread was first
                return self._make_view(shared, length + 1, self.nbytes + item.nbytes)
        shared = shared[:length] + [None] * (index + 1 - length)
        replaced, shared[index] = shared[index], item
        return self._make_view(shared, len(shared), self.nbytes + item.nbytes - _get_nbytes(replaced))

    def without_item(self, index: int) -> "TensorArray":
        shared = self._shared if index + 1 == self._length else self._shared[:index] + self._shared[index + 1 :]
        return self._make_view(shared, self._length - 1, self.nbytes - _get_nbytes(self[index]))

    @classmethod
    def _make_view(cls, shared: list[Tensor | None], length: int, nbytes: int) -> "TensorArray":
        array = cls.__new__(cls)
        array._shared, array._length, array.nbytes = shared, length, nbytes
        return array


def _get_nbytes(item: Tensor | None) -> int:
    return 0 if item is None else item.nbytes


Stored: TypeAlias = Tensor | SelectedRows | TensorArray


def as_stored_value(name: str, value: Any) -> Stored:
    if isinstance(value, LoDTensor | SelectedRows | TensorArray):
        return value
    try:
        return np.asarray(value)
    except ValueError as error:
        raise InvalidArgumentError(f"{name!r} is not an array: {error}") from error
