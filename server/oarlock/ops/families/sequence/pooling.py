"""`sequence_pool`, which reduces each sequence to one row."""

import numpy as np

from oarlock.ops import Builder, Unsupported, Value, lowers
from oarlock.ops.families.sequence.padding import PaddedLayout, SequenceBounds
from oarlock.ops.lowering.subgraphs import add_if

POOLINGS = ("SUM", "AVERAGE", "SQRT", "MAX", "FIRST", "LAST")


@lowers("sequence_pool", lod=None)
def sequence_pool(g: Builder, x: Value, *, pooltype: str = "AVERAGE", pad_value: float = 0.0) -> Value:
    if pooltype not in POOLINGS:
        raise Unsupported(f"pooltype must be one of {list(POOLINGS)}, got {pooltype!r}")
    sequences = SequenceBounds.from_tensor(g, x)
    can_pad, layout = sequences.make_padded_layout(max_cells_per_row=4)
    (pooled,) = add_if(
        g,
        can_pad,
        lambda: [_pool_padded(g, x, sequences, layout, pooltype)],
        lambda: [_pool_scattered(g, x, sequences, pooltype, pad_value)],
    )
    return pooled.with_lod(x.lod and x.lod._replace(dropped=x.lod.dropped + 1))


def _pool_padded(g: Builder, x: Value, sequences: SequenceBounds, layout: PaddedLayout, pooltype: str) -> Value:
    if pooltype in ("FIRST", "LAST"):
        return g.Gather(x, _get_boundary_rows(sequences, pooltype))
    padded = g.Gather(x, layout.rows)
    if pooltype == "MAX":
        return g.ReduceMax(padded, [0], keepdims=0)
    is_valid = g.unsqueeze(layout.is_valid, *range(2, padded.rank))
    return _normalise_by_length(g, g.ReduceSum(g.Where(is_valid, padded, 0), [0], keepdims=0), sequences, pooltype)


def _pool_scattered(g: Builder, x: Value, sequences: SequenceBounds, pooltype: str, pad_value: float) -> Value:
    """Slower per row, but needs no padding and supports empty sequences."""
    row_count, is_nonempty = g.dim(x, 0), sequences.lengths > 0
    if pooltype in ("FIRST", "LAST"):
        padding = g.full([1, g.dims(x, 1)], pad_value, x.dtype)
        return g.Gather(
            g.Concat(x, padding, axis=0), g.Where(is_nonempty, _get_boundary_rows(sequences, pooltype), row_count)
        )
    sequence_indexes = g.Expand(_align_with_rows(g, sequences.compute_sequence_indexes(), x), g.dims(x))
    identity, reduction = (-np.inf, "max") if pooltype == "MAX" else (0, "add")
    pooled = g.ScatterElements(
        g.full([sequences.sequence_count, g.dims(x, 1)], identity, x.dtype), sequence_indexes, x, reduction=reduction
    )
    return g.Where(_align_with_rows(g, is_nonempty, x), _normalise_by_length(g, pooled, sequences, pooltype), pad_value)


def _get_boundary_rows(sequences: SequenceBounds, pooltype: str) -> Value:
    return sequences.starts if pooltype == "FIRST" else sequences.ends - 1


def _normalise_by_length(g: Builder, pooled: Value, sequences: SequenceBounds, pooltype: str) -> Value:
    if pooltype not in ("AVERAGE", "SQRT"):
        return pooled
    lengths = _align_with_rows(g, g.like(pooled, sequences.lengths), pooled)
    return pooled / (g.Sqrt(lengths) if pooltype == "SQRT" else lengths)


def _align_with_rows(g: Builder, vector: Value, target: Value) -> Value:
    return g.unsqueeze(vector, *range(1, target.rank))
