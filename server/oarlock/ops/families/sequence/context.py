"""Ops that depend on each row's position in its sequence, or on the adjacent rows."""

import numpy as np

from oarlock.ops import Builder, Scalar, Unsupported, Value, lowers
from oarlock.ops.families.sequence.cells import apply_activation, get_static_size
from oarlock.ops.families.sequence.padding import SequenceBounds, check_one_row_per_sequence
from oarlock.program import dtype_of


def _gather_context_windows(
    g: Builder, x: Value, context_start: int, context_length: int, padding: Value | None = None
) -> Value:
    """For each row, the `context_length` rows from offset `context_start`, as [rows, context_length, width].

    Positions outside the row's sequence hold zeros, or rows of `padding`.
    """
    sequences, row_count = SequenceBounds.from_tensor(g, x), g.dim(x, 0)
    sequence_indexes = g.unsqueeze(sequences.compute_sequence_indexes(), 1)
    starts, ends = g.Gather(sequences.starts, sequence_indexes), g.Gather(sequences.ends, sequence_indexes)
    window_rows = g.unsqueeze(g.arange(row_count), 1) + np.arange(context_start, context_start + context_length)
    if padding is None:
        padding, rows_before, rows_after = g.full([1, g.dim(x, 1)], 0, x.dtype), row_count, row_count
    else:
        end_padding_start = row_count + max(-context_start, 0)
        rows_before, rows_after = end_padding_start + window_rows - starts, end_padding_start + window_rows - ends
    source_rows = g.Where(window_rows < starts, rows_before, g.Where(window_rows < ends, window_rows, rows_after))
    return g.Gather(g.Concat(x, padding, axis=0), source_rows)


@lowers("sequence_conv", "fusion_seqconv_eltadd_relu")
def sequence_conv(
    g: Builder,
    x: Value,
    filter: Value,
    padding_data: Value | None = None,
    bias: Value | None = None,
    *,
    context_length: int,
    context_start: int = 0,
    context_stride: int = 1,
    padding_trainable: bool = False,
) -> Value:
    if context_stride != 1:
        raise Unsupported(f"contextStride must be 1, as in Paddle, got {context_stride}")
    windows = _gather_context_windows(g, x, context_start, context_length, padding_data if padding_trainable else None)
    product = g.MatMul(g.Flatten(windows, axis=1), filter)
    return product if bias is None else g.Relu(product + bias)


@lowers("fusion_seqexpand_concat_fc")
def fusion_seqexpand_concat_fc(
    g: Builder, x: list[Value], fc_weight: Value, fc_bias: Value | None = None, *, fc_activation: str = "identity"
) -> Value:
    """The first input has a LoD, and each other input has one row per sequence of it."""
    sequence_indexes = SequenceBounds.from_tensor(g, x[0]).compute_sequence_indexes()
    check_one_row_per_sequence(g, x[0], x[1:])
    product = g.MatMul(g.Concat(x[0], *(g.Gather(operand, sequence_indexes) for operand in x[1:]), axis=1), fc_weight)
    return apply_activation(g, fc_activation, product if fc_bias is None else product + fc_bias)


@lowers("row_conv")
def row_conv(g: Builder, x: Value, filter: Value) -> Value:
    """Lookahead convolution, over the sequences of a LoD or over a dense [batch, steps, width] tensor."""
    length = get_static_size(filter, 0)
    if x.rank == 2:
        windows = _gather_context_windows(g, x, 0, length)
    else:
        window_rows = g.unsqueeze(g.arange(g.dim(x, 1)), 1) + np.arange(length)
        windows = g.Gather(g.Pad(x, [0, 0, 0, 0, length, 0]), window_rows, axis=1)
    return g.ReduceSum(windows * filter, [-2], keepdims=0)


@lowers("add_position_encoding")
def add_position_encoding(g: Builder, x: Value, *, alpha: float = 1.0, beta: float = 1.0) -> Value:
    positions = g.arange(g.dim(x, -2))
    if x.rank == 2:
        sequences = SequenceBounds.from_tensor(g, x)
        positions = positions - g.Gather(sequences.starts, sequences.compute_sequence_indexes())
    half_width = g.dim(x, -1) / 2
    channel_count, channels = g.cast(half_width, np.float64), g.cast(g.arange(half_width), np.float64)
    exponents = g.Where(half_width > 1, channels / (channel_count - 1), 1)
    angles = g.unsqueeze(g.cast(positions, np.float64), 1) / g.Pow(g.constant(10000, np.float64), exponents)
    return x * alpha + g.like(x, g.Concat(g.Sin(angles), g.Cos(angles), axis=1)) * beta


@lowers("sequence_mask", outputs=["Y"], operands={"maxlen": ["MaxLenTensor"]}, lod=None)
def sequence_mask(g: Builder, x: Value, *, maxlen: Scalar = -1, out_dtype: int = 3) -> Value:
    lengths, step_count = g.cast(x, np.int64), g.cast(maxlen, np.int64)
    if step_count.const is None or step_count.const < 0:
        max_length = g.Max(g.ReduceMax(g.flatten(lengths), keepdims=0), 0)
        step_count = g.Where(step_count < 0, max_length, step_count)
    return g.cast(g.like(x, g.arange(step_count)) < g.unsqueeze(x, -1), dtype_of(out_dtype))
