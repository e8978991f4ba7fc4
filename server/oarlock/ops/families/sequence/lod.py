"""Ops that regroup the rows of sequences. They operate on the innermost LoD level and preserve the outer levels."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from oarlock.ops import TensorType, kernel
from oarlock.ops.families.sequence.ragged import (
    bounds,
    check_lengths,
    compute_offsets,
    compute_positions,
    get_lod,
    make_dynamic_rows_rule,
    spans,
    take_sequences,
    with_lengths,
)
from oarlock.ops.families.type_rules import get_slot_type, make_same_type_rule
from oarlock.ops.registry import TypeRule
from oarlock.program import Array, LoDTensor, Op, Tensor

Types = Mapping[str, TensorType]


def _replace_inner_lod(x: LoDTensor, data: Array, lengths: Array) -> LoDTensor:
    return LoDTensor.unchecked(data, [*x.lod[:-1], compute_offsets(lengths)])


def _check_sequence_count(subject: str, entry_count: int, sequence_count: int) -> None:
    if entry_count != sequence_count:
        raise ValueError(f"{subject} has {entry_count} entries for {sequence_count} sequences")


def _make_row_width_rule(attribute: str) -> TypeRule:
    return lambda op, types: TensorType.of(get_slot_type(op, types, "X").dtype, (None, op.attrs[attribute]))


@kernel("lod_reset", types=make_same_type_rule("X"))
def lod_reset(x: Tensor, y: Tensor | None = None, *, target_lod: Sequence[int] = (), append: bool = False) -> LoDTensor:
    if isinstance(y, LoDTensor):
        return LoDTensor(np.asarray(x), y.lod)
    return LoDTensor(np.asarray(x), [*(get_lod(x) if append else ()), target_lod if y is None else y.ravel()])


@kernel("sequence_concat", types=make_dynamic_rows_rule("X"))
def sequence_concat(x: list[LoDTensor]) -> LoDTensor:
    starts, lengths = zip(*map(bounds, x), strict=True)
    for input_lengths in lengths:
        _check_sequence_count("an input in X", len(input_lengths), len(lengths[0]))
    source_starts = np.stack(starts, 1) + compute_offsets([len(tensor.data) for tensor in x[:-1]])
    rows = spans(source_starts.ravel(), np.stack(lengths, 1).ravel())
    return _replace_inner_lod(x[0], np.concatenate([tensor.data for tensor in x])[rows], np.sum(lengths, 0))


@kernel("sequence_expand", types=make_dynamic_rows_rule("X"), lod=None)
def sequence_expand(x: Tensor, y: LoDTensor, *, ref_level: int = -1) -> Tensor:
    """Repeats each sequence of `x` (each row, without a LoD) by the length of the matching sequence of `y`."""
    repeats = bounds(y, ref_level)[1]
    if not repeats.size:
        return x
    _check_sequence_count("X", len(x.lod[0]) - 1 if isinstance(x, LoDTensor) else len(x), len(repeats))
    return take_sequences(x, np.repeat(np.arange(len(repeats)), repeats))


@kernel("sequence_expand_as", types=make_dynamic_rows_rule("X"), lod="y")
def sequence_expand_as(x: Array, y: LoDTensor) -> Array:
    repeats = bounds(y)[1]
    _check_sequence_count("X", len(x), len(repeats))
    return np.repeat(x, repeats, 0)


def _infer_pad_types(op: Op, types: Types) -> tuple[TensorType, TensorType]:
    source = get_slot_type(op, types, "X")
    shape = (None, op.attrs.get("padded_length", -1), *source.shape[1:])
    return TensorType.of(source.dtype, shape), TensorType.of(np.int64, [None])


@kernel("sequence_pad", outputs=["Out", "Length"], types=_infer_pad_types, lod=None)
def sequence_pad(x: LoDTensor, pad_value: Array, *, padded_length: int = -1) -> tuple[Array, Array]:
    lengths = bounds(x)[1]
    step_count = lengths.max(initial=0) if padded_length < 0 else padded_length
    padded = np.empty((len(lengths), step_count, *x.shape[1:]), x.dtype)
    padded[...] = pad_value.reshape(() if pad_value.size == 1 else x.shape[1:])
    padded[np.arange(step_count) < check_lengths(lengths, len(lengths), step_count)[:, None]] = x.data
    return padded, lengths


def _infer_unpad_type(op: Op, types: Types) -> TensorType:
    source = get_slot_type(op, types, "X")
    return TensorType.of(source.dtype, (None, *(source.shape[2:] or [1])))


@kernel("sequence_unpad", types=_infer_unpad_type)
def sequence_unpad(x: Array, length: Array) -> LoDTensor:
    lengths = check_lengths(length, *x.shape[:2])
    rows = x[np.arange(x.shape[1]) < lengths[:, None]]
    return with_lengths(rows if x.ndim > 2 else rows[:, None], lengths)


@kernel("sequence_reshape", types=_make_row_width_rule("new_dim"))
def sequence_reshape(x: LoDTensor, *, new_dim: int) -> LoDTensor:
    lengths, remainders = np.divmod(bounds(x)[1] * x.shape[1], new_dim)
    if remainders.any():
        raise ValueError(f"the element count of sequence {remainders.argmax()} must be a multiple of new_dim {new_dim}")
    return _replace_inner_lod(x, x.data.reshape(-1, new_dim), lengths)


@kernel("sequence_reverse", outputs=["Y"], types=make_same_type_rule("X"))
def sequence_reverse(x: LoDTensor) -> Array:
    starts, lengths = bounds(x)
    return x.data[np.repeat(starts + lengths - 1, lengths) - compute_positions(lengths)]


@kernel("sequence_slice", types=make_dynamic_rows_rule("X"))
def sequence_slice(x: LoDTensor, offset: Array, length: Array) -> LoDTensor:
    starts, lengths = bounds(x)
    slice_offsets, slice_lengths = (check_lengths(operand, len(starts), len(x.data)) for operand in (offset, length))
    if (is_out_of_range := slice_offsets + slice_lengths > lengths).any():
        raise ValueError(f"Offset + Length exceeds the length of sequence {is_out_of_range.argmax()}")
    return _replace_inner_lod(x, x.data[spans(starts + slice_offsets, slice_lengths)], slice_lengths)


@kernel("sequence_erase", types=make_dynamic_rows_rule("X"))
def sequence_erase(x: LoDTensor, *, tokens: Sequence[int] = ()) -> LoDTensor:
    is_kept = ~np.isin(x.data.reshape(len(x.data)), tokens)
    return _replace_inner_lod(x, x.data[is_kept], np.diff(np.array(compute_offsets(is_kept))[x.lod[-1]]))


@kernel("sequence_enumerate", types=_make_row_width_rule("win_size"))
def sequence_enumerate(x: LoDTensor, *, win_size: int, pad_value: int = 0) -> Array:
    starts, lengths = bounds(x)
    rows = np.arange(len(x.data))[:, None] + np.arange(win_size)
    is_inside = rows < np.repeat(starts + lengths, lengths)[:, None]
    return np.where(is_inside, x.data.reshape(len(x.data)).take(rows, mode="clip"), pad_value)


@kernel("sequence_scatter", types=make_same_type_rule("X"), lod=None)
def sequence_scatter(x: Array, ids: LoDTensor, updates: Array) -> Array:
    lengths, columns = bounds(ids)[1], ids.data.ravel()
    _check_sequence_count("X", len(x), len(lengths))
    result = x.reshape(len(x), -1).copy()
    if (invalid_ids := columns[(columns < 0) | (columns >= result.shape[1])]).size:
        raise ValueError(f"index {invalid_ids[0]} is outside the range [0, {result.shape[1]})")
    np.add.at(result, (np.repeat(np.arange(len(x)), lengths), columns), updates.ravel())
    return result.reshape(x.shape)


@kernel("sequence_softmax", types=make_same_type_rule("X"), ignores=["data_format"])
def sequence_softmax(x: LoDTensor) -> Array:
    scores, (starts, lengths) = x.data.reshape(len(x.data)), bounds(x)
    starts, lengths = starts[lengths > 0], lengths[lengths > 0]
    exponentials = np.exp(scores - np.repeat(np.maximum.reduceat(scores, starts), lengths))
    return (exponentials / np.repeat(np.add.reduceat(exponentials, starts), lengths)).reshape(x.shape)


@kernel("match_matrix_tensor", types=lambda op, types: TensorType.of(get_slot_type(op, types, "X").dtype, (None, 1)))
def match_matrix_tensor(x: LoDTensor, y: LoDTensor, w: Array, *, dim_t: int = 1) -> LoDTensor:
    """For each pair of sequences, the [channel, row of x, row of y] map of x @ w[:, channel] @ y.T, as one column."""
    projected = (x.data @ w.reshape(len(w), -1)).reshape(len(x.data), dim_t, y.shape[1]).swapaxes(0, 1)
    _check_sequence_count("Y", len(y.lod[-1]) - 1, len(x.lod[-1]) - 1)
    pairs = zip(np.split(projected, x.lod[-1][1:], 1), np.split(y.data, y.lod[-1][1:]), strict=True)
    maps = [(left @ right.T).reshape(-1, 1) for left, right in pairs]
    return with_lengths(np.concatenate(maps), [len(match_map) for match_map in maps[:-1]])


def _infer_topk_pooling_type(op: Op, types: Types) -> TensorType:
    return TensorType.of(get_slot_type(op, types, "X").dtype, (None, op.attrs["channel_num"] * len(op.attrs["topks"])))


@kernel("sequence_topk_avg_pooling", types=_infer_topk_pooling_type, lod="row")
def sequence_topk_avg_pooling(
    x: LoDTensor, row: LoDTensor, column: LoDTensor, *, topks: Sequence[int], channel_num: int
) -> Array:
    """Each sequence of `x` is a [channel, row, column] map. Averages each row's top k, padded with zeros to k."""
    results, counts = [np.empty((0, channel_num, len(topks)), x.dtype)], np.array(topks)
    for start, size, row_count, column_count in zip(*bounds(x), bounds(row)[1], bounds(column)[1], strict=True):
        ranked = -np.sort(-x.data[start : start + size].reshape(channel_num, row_count, column_count))
        sums = np.pad(ranked.cumsum(2), [(0, 0), (0, 0), (1, 0)])[..., np.minimum(counts, column_count)]
        results.append((sums / counts.astype(x.dtype)).swapaxes(0, 1))
    return np.concatenate(results).reshape(-1, channel_num * len(topks))


def _infer_im2sequence_type(op: Op, types: Types) -> TensorType:
    source, (height, width) = get_slot_type(op, types, "X"), op.attrs["kernels"]
    return TensorType.of(source.dtype, (None, source.shape[1] and source.shape[1] * height * width))


@kernel("im2sequence", types=_infer_im2sequence_type)
def im2sequence(
    x: Array,
    y: Array | None = None,
    *,
    kernels: Sequence[int],
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0, 0, 0),
    out_stride: Sequence[int] = (1, 1),
) -> LoDTensor:
    """Each image's patches as a sequence. For a batch size above 1, `y` has each image's size before `out_stride`."""
    top, left, bottom, right = paddings
    padded = np.pad(x, [(0, 0), (0, 0), (top, bottom), (left, right)])
    patches = np.moveaxis(sliding_window_view(padded, tuple(kernels), (2, 3))[:, :, :: strides[0], :: strides[1]], 1, 3)
    grids = np.broadcast_to(patches.shape[1:3], (len(x), 2))
    if y is not None and len(x) > 1:
        sizes = -(-y.reshape(len(x), 2).astype(np.int64) // out_stride)
        grids = (sizes + np.array([top + bottom, left + right]) - kernels) // strides + 1
    is_valid_row, is_valid_column = (np.arange(patches.shape[1 + axis]) < grids[:, axis, None] for axis in (0, 1))
    is_inside = is_valid_row[:, :, None] & is_valid_column[:, None]
    return with_lengths(patches[is_inside].reshape(-1, np.prod(patches.shape[3:])), is_inside.sum((1, 2)))
