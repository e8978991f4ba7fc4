"""Row index arithmetic on LoD tensors, for host kernels."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from oarlock.ops import TensorType
from oarlock.ops.families.type_rules import get_slot_type
from oarlock.ops.registry import TypeRule
from oarlock.program import Array, LoDTensor, Op, Tensor


def bounds(x: LoDTensor, level: int = -1) -> tuple[Array, Array]:
    """The start and length of each sequence of `level`, in units of the next level."""
    offsets = np.array(x.lod[level], np.int64)
    return offsets[:-1], offsets[1:] - offsets[:-1]


def compute_offsets(lengths: ArrayLike) -> list[int]:
    return [0, *np.cumsum(lengths, dtype=np.int64).tolist()]


def with_lengths(data: Array, *levels: ArrayLike) -> LoDTensor:
    return LoDTensor.unchecked(data, [compute_offsets(lengths) for lengths in levels])


def compute_positions(lengths: Array) -> Array:
    """For each row, its position within its sequence."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


def spans(starts: Array, lengths: Array) -> Array:
    """The ranges [start, start + length), concatenated."""
    return np.repeat(starts, lengths) + compute_positions(lengths)


def get_lod(x: Tensor) -> list[list[int]]:
    return x.lod if isinstance(x, LoDTensor) else []


def attach_lod(data: Array, levels: list[list[int]]) -> Tensor:
    return LoDTensor.unchecked(data, levels) if levels else data


def take_sequences(x: Tensor, indexes: Array, level: int = 0) -> Tensor:
    """The sequences of `level` at `indexes`, or the rows if `x` has no such level. The outer levels are dropped."""
    levels = []
    for offsets in map(np.array, get_lod(x)[level:]):
        lengths = offsets[indexes + 1] - offsets[indexes]
        levels.append(compute_offsets(lengths))
        indexes = spans(offsets[indexes], lengths)
    return attach_lod(np.asarray(x)[indexes], levels)


def concatenate_sequences(parts: Sequence[Tensor]) -> Tensor:
    """All `parts` must have the same number of LoD levels."""
    by_level = zip(*map(get_lod, parts), strict=True)
    levels = [compute_offsets(np.concatenate([np.diff(offsets) for offsets in level])) for level in by_level]
    return attach_lod(np.concatenate([np.asarray(part) for part in parts]), levels)


def count_outer_sequences(x: Tensor) -> int:
    """The number of outermost sequences, or of rows if `x` has no LoD."""
    return len(x.lod[0]) - 1 if isinstance(x, LoDTensor) else len(x)


def check_lengths(lengths: Array, sequence_count: int, max_length: int) -> Array:
    lengths = lengths.ravel().astype(np.int64)
    if len(lengths) != sequence_count:
        raise ValueError(f"expected {sequence_count} lengths, one per sequence, got {len(lengths)}")
    if (invalid_lengths := lengths[(lengths < 0) | (lengths > max_length)]).size:
        raise ValueError(f"length {invalid_lengths[0]} is outside the range [0, {max_length}]")
    return lengths


def make_dynamic_rows_rule(slot: str) -> TypeRule:
    """A rule that returns the type of the input in `slot`, with a dynamic row count."""

    def infer_type(op: Op, types: Mapping[str, TensorType]) -> TensorType:
        source = get_slot_type(op, types, slot)
        return TensorType.of(source.dtype, (None, *source.shape[1:]))

    return infer_type
